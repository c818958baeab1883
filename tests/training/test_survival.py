"""Forecasts start from the survival curve, and so are right about desks with many open cases."""

import numpy as np
import pytest
from making import at, table, until

import cbr
from cbr.cases.cases import Cases
from cbr.data.reading.read import read_log
from cbr.sla.rules import CLASSES, Rules
from cbr.training.curve import kaplan_meier, train_curve

HOUR = 3_600_000_000


def desk(starts, hours):
    """The events of cases with these starts and durations. An infinite one never closes."""
    events = [(f"t{n}", "open", start) for n, start in enumerate(starts)]
    ends = enumerate(starts + hours)
    return events + [(f"t{n}", "close", end) for n, end in ends if np.isfinite(end)]


def morning_list(base, starts, hours, now, deadline):
    """Load a desk as it stood, and return the verdicts not yet due, with whether each is late."""
    base.load(table(*until(desk(starts, hours), now)), end="close", deadline=f"{deadline}h")
    verdicts = base.classify(at=at(now), state=["at_risk", "on_track", "no_estimate"])
    return verdicts, np.array([hours[int(verdict.case[1:])] > deadline for verdict in verdicts])


@pytest.mark.parametrize(("count", "seed"), [(900, 0), (900, 1), (900, 2), (600, 3)])
def test_a_young_desk_s_mean_chance_is_near_its_share_late(base, count, seed):
    rng = np.random.default_rng(seed)
    starts, hours = rng.uniform(0, 365, count), rng.lognormal(np.log(170), 1, count)
    verdicts, late = morning_list(base, starts, hours, 270, 130)
    assert late.mean() > 0.6
    assert abs(np.mean([verdict.p_late for verdict in verdicts]) - late.mean()) < 0.08


def test_so_is_that_of_desks_that_are_too_small_for_trees(tmp_path):
    rng, errors = np.random.default_rng(0), []
    for number in range(8):
        starts, hours = rng.uniform(0, 270, 150), rng.lognormal(np.log(170), 1, 150)
        verdicts, late = morning_list(cbr.CaseBase(tmp_path / str(number)), starts, hours, 270, 130)
        errors += list([verdict.p_late for verdict in verdicts] - late.astype(float))
    assert abs(np.mean(errors)) < 0.08


def test_a_backlog_that_never_closes_counts_as_late_but_not_in_the_time_left(base):
    rng = np.random.default_rng(0)
    starts, hours = rng.uniform(0, 3000, 1500), rng.gamma(4, 5, 1500)
    hours[rng.random(1500) < 0.4] = np.inf
    morning_list(base, starts, hours, 3000, 60)
    (new,) = base.classify(table(("new", "open", 3000)))
    assert 0.3 < new.p_late < 0.5 and 12 < new.remaining_s / 3600 < 28  # truly 0.4, and 18
    assert new.remaining_high_s > 1000 * 3600


@pytest.mark.parametrize(("factor", "word"), [(2.5, "slower"), (0.4, "quicker")])
def test_a_changed_pace_outweighs_the_older_history(base, factor, word):
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 2000, 2000)
    hours = rng.gamma(4, 10, 2000) * np.where(starts > 1500, factor, 1)
    morning_list(base, starts, hours, 2000, 40)
    explanation = base.explain("new", table(("new", "open", 2000)))
    assert abs(explanation.verdict.p_late - (hours[starts > 1500] > 40).mean()) < 0.2
    assert any(f"lately been {word}" in reason for reason in explanation.reasons)


def test_an_export_without_open_cases_is_not_taken_for_a_quicker_pace(base):
    rng = np.random.default_rng(0)
    starts, hours = rng.uniform(0, 1000, 1500), rng.lognormal(3.5, 0.8, 1500)
    closed = starts + hours < 1000
    base.load(table(*desk(starts[closed], hours[closed])), end="close", deadline="40h")
    explanation = base.explain("new", table(("new", "open", 1000)))
    assert abs(explanation.verdict.p_late - (hours > 40).mean()) < 0.12
    assert not any("lately" in reason for reason in explanation.reasons)


def test_a_case_that_has_outwaited_all_precedents_rests_on_the_curve(base):
    hours = np.array([2.0] * 10 + [np.inf] * 30)
    morning_list(base, np.arange(40.0), hours, 60, 100)
    explanation = base.explain("t12")
    assert not explanation.precedents and explanation.verdict.state == "at_risk"
    assert explanation.verdict.p_late == explanation.curve_p_late > 0.7
    assert "rests only on the survival curve" in explanation.reasons[1]


@pytest.mark.parametrize(("count", "never"), [(60, 0), (150, 0.5), (700, 0), (700, 0.3)])
def test_the_chance_the_class_and_the_range_agree(base, count, never):
    rng = np.random.default_rng(count)
    starts, hours = rng.uniform(0, 400, count), rng.lognormal(4, 0.9, count)
    hours[rng.random(count) < never] = np.inf
    verdicts, _ = morning_list(base, starts, hours, 400, 90)
    assert len(verdicts) > 5
    for verdict in verdicts:
        assert verdict.finish_low <= verdict.expected_finish <= verdict.finish_high
        assert (verdict.p_late > 0.5) == (verdict.expected_finish > verdict.due)
        ratio = (verdict.expected_finish - verdict.started) / (verdict.due - verdict.started)
        assert verdict.delay == CLASSES[np.searchsorted([1, 1.25, 2], ratio)]
        assert verdict.p_late < 0.25 or verdict.finish_high > verdict.due


def test_kaplan_meier_on_a_worked_example():
    lasted, ended = np.array([1.0, 2, 2, 3, 4, 5]), np.array([1, 1, 0, 0, 1, 0], bool)
    times, chances = kaplan_meier(lasted, ended)
    assert times.tolist() == [1, 2, 4] and np.allclose(chances, [5 / 6, 2 / 3, 1 / 3])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("window", [0, 2500])
def test_the_curve_recovers_the_true_one_from_a_censored_window(seed, window):
    rng = np.random.default_rng(seed)
    starts, hours = rng.uniform(0, 3000, 12_000), rng.exponential(300, 12_000)
    active = starts + hours > window
    log = read_log([table(*until(desk(starts[active], hours[active]), 3000))])
    curve = train_curve(Cases.at(log, Rules(end=("close",)), int(log.time_us.max())))
    ahead = np.array([50, 200, 400, 800])
    for recent in (False, True):
        assert np.allclose(
            curve.outlasting(0, ahead * HOUR, recent), np.exp(-ahead / 300), atol=0.05
        )
    assert (np.diff(curve.ages_us) > 0).all() and (np.diff(curve.usual) <= 0).all()
    assert min(curve.usual) > 0


def test_the_self_test_gives_the_curve_more_where_nothing_else_helps(tmp_path):
    rng, shares = np.random.default_rng(0), []
    for name, effect in (("noise", 1), ("signal", 6)):
        kinds, events = rng.integers(2, size=900), []
        for n, kind in enumerate(kinds):
            end = n + rng.exponential(10) * effect**kind
            events += [(f"t{n}", "open", n, {"kind": f"k{kind}"}), (f"t{n}", "close", end)]
        base = cbr.CaseBase(tmp_path / name)
        base.load(table(*until(events, 900)), end="close")
        shares.append(base.info().self_test.curve_share)
    assert shares[0] > 0.3 > shares[1]


@pytest.mark.parametrize("seed", range(3))
def test_a_desk_younger_than_its_deadline_is_neither_gloomy_nor_hasty(base, seed):
    rng = np.random.default_rng(seed)
    starts, hours = rng.uniform(0, 72, 600), rng.lognormal(np.log(90), 0.9, 600)
    verdicts, late = morning_list(base, starts, hours, 72, 240)
    assert abs(np.mean([verdict.p_late for verdict in verdicts]) - late.mean()) < 0.15
    left = starts + hours - 72
    sooner = [left[int(v.case[1:])] * 3600 < v.remaining_s for v in verdicts]
    assert 0.3 < np.mean(sooner) < 0.7


def test_an_old_desk_with_a_long_tail_gives_the_time_of_the_cases_that_finish(base):
    rng = np.random.default_rng(0)
    starts, hours = rng.uniform(0, 5000, 1500), rng.lognormal(np.log(400), 3.5, 1500)
    morning_list(base, starts, hours, 5000, 10**6)
    waiting = [v for v in base.classify() if 500 < 5000 - starts[int(v.case[1:])] < 1500]
    assert np.median([verdict.remaining_s for verdict in waiting]) < 3000 * 3600
