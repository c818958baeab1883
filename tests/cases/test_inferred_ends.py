"""Logs without `end`, and rules that name what the log lacks."""

import numpy as np
import pytest
from chunking import in_small_chunks
from making import table
from ticketing import LIST, ends, export, finished, history

import cbr

EVENTS = ["case", "activity", "time"]


def orders(courses, until=None, count=200):
    """Each order takes one of the courses. The log is cut off at a time."""
    rng, rows = np.random.default_rng(0), []
    for i in range(count):
        course = courses[rng.integers(len(courses))].split()
        times = i + rng.uniform(1, 30, len(course)).cumsum()
        rows += [(f"o{i}", *event) for event in zip(course, times.tolist(), strict=True)]
    return export(EVENTS, *(row for row in rows if until is None or row[2] < until))


def test_running_cases_are_not_stored_as_finished(base, caplog):
    caplog.set_level("INFO", "cbr")
    log = orders(["take pack ship", "take pack pack ship", "take refund"], until=200)
    unfinished = log.groupby("case")["activity"].last().isin(["take", "pack"]).sum()
    assert base.load(log).open == unfinished > 20
    assert base.config()["end"] == ["refund", "ship"] and "end=['refund', 'ship']" in caplog.text


def test_a_log_of_whole_cases_needs_no_end_until_a_load_brings_running_ones(base):
    base.load(orders(["take pack ship"]))
    assert base.config()["end"] == []
    assert base.load(export(EVENTS, ("new", "take", 400), ("new", "pack", 401))).open == 1


def test_running_cases_with_an_end_in_doubt_are_refused(base):
    log = orders(["take pack a b", "take pack b a", "take pack a b c", "take pack c a b a"], 200)
    with pytest.raises(cbr.InputError, match=r"still running.*end="):
        base.load(log)
    assert not base.path.exists()
    assert base.load(log, end="").open == 0
    assert base.load(log).open == 0


def test_a_list_of_any_kind_ends_at_its_closing_time(base):
    base.load(export(["id", "opened", "closed"], ("a", 0, 5), ("b", 1, None)))
    assert ends(base) == {"a": 5, "b": None}


def test_a_large_first_load_infers_the_same_ends(base, tmp_path, monkeypatch):
    in_small_chunks(monkeypatch, 5000)
    orders(["take pack ship"], until=200).to_csv(tmp_path / "log.csv", index=False)
    assert base.load(tmp_path / "log.csv").open > 20 and base.config()["end"] == ["ship"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"end": ["Done", "Shiped"]}, "end= 'Shiped' never occurs: did you mean 'Shipped'"),
        ({"end": "Delivered"}, "end= 'Delivered' never occurs; there are 'Done'"),
        ({"pause": ["Open", "Waiting for custmer"]}, "did you mean 'Waiting for customer'"),
        ({"pause": "Lunch"}, "pause= 'Lunch' never occurs"),
        ({"start": "Begin"}, "start= 'Begin' never occurs"),
        ({"ticket_system": "Jura"}, "did you mean 'Jira'"),
    ],
)
def test_a_slip_in_a_name_is_refused(base, rules, message):
    with pytest.raises(cbr.InputError, match=message):
        base.load(history(a="Open,Waiting for customer,Done", b="Open,Shipped"), **rules)


def test_a_name_that_may_occur_later_is_kept_and_blocks_no_load(base):
    rules = {"pause": ["WAITING for customer", "Waiting for vendor"], "deadline": "2h"}
    base.load(history(a="Open,Waiting for customer,Done"), **rules)
    base.load(history(b="Open,Waiting for vendors"), **rules)
    base.load(history(c="Open,waiting for vendor"))
    assert {verdict.case for verdict in base.classify() if verdict.paused} == {"c"}


def test_an_end_may_be_named_before_any_case_has_one(base):
    assert base.load(history(EVENTS, a="take,pack", b="take"), end="ship").open == 2


def test_the_values_in_every_rule_match_in_any_letter_case(base):
    rows = [*finished(), ("a", "Pending", "Blue", 0, 1, None), ("b", "Open", "Blue", 0, 0, None)]
    sla = {"first": {"to": "PENDING", "where": "team=BLUE", "deadline": "1h"}}
    rules = {"deadline": "team: BLUE=3h, RED=1h", "hours": "team: blue=24/7, *=Mon-Fri 9-17"}
    base.load(export(LIST, *rows), end="resolved", start="CREATED", sla=sla, **rules)
    assert {(v.case, v.sla, v.due.hour) for v in base.classify(sla="all")} == {
        ("a", "default", 3),
        ("b", "default", 3),
        ("b", "first", 1),
    }


def test_an_end_is_inferred_although_some_cases_go_on_after_it(base):
    steps = [["Receive", "Check", "Ship"] + ["Return", "Ship"] * (i % 4 == 0) for i in range(100)]
    events = [(f"c{i}", x, 5 * i + 9 * j) for i in range(100) for j, x in enumerate(steps[i])]
    assert base.load(table(*(event for event in events if event[2] < 480))).open == 3
    assert base.config()["end"] == ["Ship"]
