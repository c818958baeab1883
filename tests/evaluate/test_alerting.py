"""What alerts were worth, in counts and in sentences."""

import numpy as np
import pytest

from cbr.evaluate.metrics import CaseChecks, compare_alerts, per_100, summarise_alerts
from cbr.sla.clock import Clock

HOUR = 3600e6


def said(*kinds, alert_at=0.8):
    """Each kind is so many cases, their hours of 10 allowed, and the chance given after 4."""
    count, hours, chance = np.array(kinds).T
    took_us, p_late = (np.repeat(one, count.astype(int)) for one in (hours * HOUR, chance))
    allowed_us = np.full(len(took_us), 10 * HOUR)
    looks = CaseChecks(np.arange(len(took_us)), p_late, 0.4 * allowed_us, allowed_us)
    found = compare_alerts(
        took_us > allowed_us, took_us, allowed_us, looks, p_late >= alert_at, alert_at
    )
    return summarise_alerts(found, Clock())


def test_the_sentences_give_the_counts_the_rule_and_a_threshold():
    assert said((30, 12, 0.9), (15, 12, 0.55), (5, 12, 0.1), (5, 8, 0.85), (95, 5, 0.45)) == [
        "Of 100 late cases, cbr flagged 60 in time, usually 6 hours before the deadline, and "
        "raised 10 false alarms per 100 late cases. In actual cases, that is 30 of the 50 late "
        "ones, and 5 of the 100 on-time ones.",
        "A simple rule, to flag every case that has used 40% of its time, flags 100 of 100, "
        "usually 6 hours before the deadline, with 200 false alarms per 100 late cases. In actual "
        "cases, that is 50 of the 50 late ones, and 100 of the 100 on-time ones.",
        "You can rely on the alerts as an early warning: 30 of 35 were right (86%), against 33% "
        "of the rule's.",
        "Try --alert-at 0.5 in place of 0.8: it flags 90 of 100, with 10 false alarms per 100 "
        "late cases. That does best, if a late case that is flagged is worth two false alarms.",
    ]


@pytest.mark.parametrize(
    ("kinds", "advice"),
    [
        ([(10, 12, 0.9), (100, 5, 0.1)], "too soon"),
        ([(100, 5, 0.9)], "too soon"),
        ([(50, 12, 0.1), (100, 5, 0.1)], "hardly any"),
        ([(50, 12, 0.9), (100, 5, 0.9)], "not clearly better"),
        ([(50, 12, 0.9), (60, 5, 0.9), (400, 5, 0.1)], "hints only"),
        ([(20, 12, 0.9), (40, 12, 0.1), (100, 5, 0.1)], "not on silence"),
    ],
)
def test_it_says_when_not_to_rely_on_the_alerts(kinds, advice):
    sentences = " ".join(said(*kinds))
    assert advice in sentences and "You can rely" not in sentences


def test_shares_round_as_usual_but_never_to_all_or_none():
    shares = [(71, 82), (29, 30), (1, 8), (999, 1000), (1, 1000), (5, 5), (0, 5), (0, 0)]
    assert [per_100(*one) for one in shares] == [87, 97, 13, 99, 1, 100, 0, 0]


def test_no_threshold_is_suggested_that_does_not_beat_the_simple_rule():
    *_, reliance, suggestion = said((40, 12, 0.9), (20, 12, 0.75), (40, 5, 0.9))
    assert "not clearly better" in reliance and suggestion.startswith("No --alert-at would help")


def test_no_threshold_is_said_to_do_best_if_the_table_has_a_better_one():
    # At 0.4 and below, all cases are flagged. That is worth most, but no better than the timer.
    *_, suggestion = said((30, 12, 0.9), (70, 12, 0.45), (50, 5, 0.45))
    assert suggestion.startswith("No --alert-at would help much: 0.3 does best")
    *_, suggestion = said((50, 12, 0.95), (100, 5, 0.1))
    assert suggestion.startswith("Keep --alert-at 0.8: it does best")
