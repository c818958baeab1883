"""`cbr backtest`."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from making import at, table, tickets

import cbr
from cbr.cycle import Moment, forecast
from cbr.data.markup.chart import Axis, draw_chart
from cbr.data.reading.read import read_log
from cbr.evaluate.backtest import scores
from cbr.evaluate.backtest.protocol import Estimates, split_log
from cbr.retrieve.search import LocalIndex
from cbr.sla.rules import Rules
from cbr.training.train import train

RULES = Rules(end=("close",))


def test_a_backtest_reports_each_method_and_warns_of_hindsight(run, tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 20)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.RIVAL_MOMENTS", 1000)
    events = tickets(330)
    ends = {case: hours for case, _, hours, _ in events}
    told = [(*e[:3], e[3] | {"<b>": ends[e[0]] - e[2]}) if e[1] == "open" else e for e in events]
    pyarrow.parquet.write_table(table(*told), tmp_path / "log.parquet")
    page = tmp_path / "report.html"
    flags = "--queries=500", "--html", page, "--format=json", "--all-methods"
    ran = run("backtest", tmp_path / "log.parquet", *flags)
    found = json.loads(ran.out)
    for kind in ("at_events", "at_moments"):
        assert list(found[kind]) == [
            "learned",
            "igsl",
            "graph",
            "elapsed",
            "kaplan_meier",
            "boosting",
            "precedents",
            "trees",
            "boosting_plus",
        ]
        learned = found[kind]["learned"]
        low, high = learned["intervals"]["auc"]
        assert found[kind]["elapsed"]["auc"] < learned["auc"] < 0.99 and low < learned["auc"] < high
    assert "'<b>' looks like hindsight" in ran.err and "too short" in ran.err
    assert page.read_text().count("<svg") == 4 and "<b>" not in page.read_text()
    watched, ours = found["alerting"], found["at_moments"]["learned"]
    assert watched["ours"]["flagged"] == round(ours["recall"] * watched["late"]) > 0
    assert watched["ours"]["lead_s"] == ours["lead_s"] and watched["late"] == ours["late_cases"]
    opening = ["log.parquet</h1>", "Of 100 late cases", "A simple rule", "Do not rely on these"]
    rest = ["--alert-at", "ends with its last event", "learned (cbr)", "<dt>Brier"]
    places = [page.read_text().index(text) for text in opening + rest]
    assert places == sorted(places)


def test_a_log_too_short_to_split_is_refused():
    with pytest.raises(cbr.InputError, match="too short"):
        cbr.backtest(table(("a", "open", 0), ("a", "close", 1)))


def test_scores_of_an_oracle_and_of_a_coin(monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 5)
    _, test, watch = split_log(read_log([table(*tickets(200))]), RULES).draw_trials(300)[
        "at_moments"
    ]
    exact = Estimates(1.0 * test.late, np.repeat(test.left_us[:, None], 3, 1))
    best, _ = scores.score_lateness(test, exact, watch, 1.0 * watch.late, 0.8)
    assert (best.auc, best.brier, best.mae_s, best.coverage) == (1, 0, 0, 1)
    assert (best.precision, best.recall, best.lead_s) == (1, 1, test.deadline.usual_us / 1e6)
    assert sum(row[name] for name, row in best.confusion.items()) == len(test)
    off = Estimates(np.full(len(test), 0.5), exact.remaining_us + 2e6)
    coin, _ = scores.score_lateness(test, off, watch, np.full(len(watch), 0.5), 0.8)
    assert (coin.auc, coin.brier, coin.mae_s, coin.coverage) == (0.5, 0.25, 2, 0)
    assert (coin.precision, coin.recall) == (None, 0)


def altered(events, hours):
    """Every later event comes at another time, by another hand, and with another kind."""
    other = {"resource": "z", "kind": "hard"}
    return [e if e[2] <= hours else (e[0], e[1], 3 * e[2] - 2 * hours, other) for e in events]


@pytest.mark.parametrize("measure", ["learned", "igsl"])
def test_events_after_the_moment_change_no_verdict(measure, tmp_path):
    events, verdicts = tickets(330), []
    for name, log in [("true", events), ("altered", altered(events, 560))]:
        base = cbr.CaseBase(tmp_path / name)
        base.load(table(*log), end="close", deadline="20h")
        verdicts.append(list(base.classify(at=at(560), measure=measure)))
    assert verdicts[0] == verdicts[1] and verdicts[0][0].precedents


def test_a_backtest_sees_nothing_after_the_moment_of_asking():
    events, answers = tickets(330), []
    for log in (events, altered(events, 560)):
        past = split_log(read_log([table(*log)]), RULES)
        trial = past.draw_trials(10**6)["at_events"].test
        model = train([past.known], RULES)
        moment = Moment(
            None, past.deadline, {}, model.observe_queues(past.known), trial.moments.idle_us
        )
        index = LocalIndex.build(model.encoder, [past.known])
        outcome = forecast(model, index, trial.prefixes, moment).outcome
        early = trial.cases.log.time_us[trial.moments.rows] <= at(560).timestamp() * 1e6
        answers.append(np.column_stack([outcome.p_late, outcome.remaining_us])[early])
    assert len(answers[0]) > 50 and np.array_equal(*answers)


def test_a_chart_tells_many_lines_apart():
    axis = Axis("x", {0: "0", 1: "1"})
    drawn = draw_chart("many", axis, axis, {str(i): [(0, 0), (1, 1)] for i in range(12)})
    assert len({(x.get("stroke"), x.get("stroke-dasharray")) for x in drawn.iter("polyline")}) == 12


def half_never_close(count=400):
    """Every second case closes after an hour, and the others never do."""
    events = [(f"t{n}", "open", n) for n in range(count)]
    return events + [(f"t{n}", "close", n + 1) for n in range(0, count, 2)]


def test_open_cases_are_scored_wherever_their_outcome_is_known(monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 2)
    rules = RULES.with_changes({"deadline": "20h"})
    split = split_log(read_log([table(*half_never_close())]), rules)
    _, test, watch = split.draw_trials(1000)["at_events"]
    number = np.array([int(case[1:]) for case in test.cases.log.ids.to_pylist()])[test.case]
    assert set(number[test.scored]) == set(range(280, 380)) - {379}
    assert (test.late == number % 2)[test.scored].all()
    quick = Estimates(np.zeros(len(test)), np.full((len(test), 3), 3600e6))
    result, _ = scores.score_lateness(test, quick, watch, np.zeros(len(watch)), 0.8)
    assert result.mae_s == 0 and result.brier == pytest.approx(0.5, abs=0.01)
    assert result.censored_mae_s == pytest.approx(
        np.mean((398 - number).clip(0) * (number % 2)) * 3600
    )


def test_every_default_method_learns_from_the_open_cases(quick_backtests, base):
    base.load(table(*half_never_close()), end="close", deadline="20h")
    result = cbr.backtest(base, queries=300)
    assert list(result.at_events) == ["learned", "elapsed", "kaplan_meier", "boosting"]
    assert result.deadline_s == 20 * 3600 and result.alerting.late > 40
    for name in ("learned", "kaplan_meier", "boosting"):
        assert result.at_events[name].brier < 0.3  # the finished cases alone give 0.5
    from_log = cbr.backtest(table(*half_never_close()), end="close", deadline="20h", queries=300)
    assert from_log.at_moments == result.at_moments
    assert cbr.backtest(base.path, deadline="30h", queries=50).deadline_s == 30 * 3600


def test_a_watched_case_is_checked_just_before_each_event_and_its_deadline():
    events = [(f"t{n}", step, n + h) for n in range(99) for step, h in (("open", 0), ("work", 3.3))]
    events += [(f"t{n}", "close", n + 12) for n in range(99)]
    split = split_log(read_log([table(*events)]), RULES.with_changes({"deadline": "10h"}))
    watch = split.draw_trials(10)["at_moments"].watch
    seconds = (watch.elapsed_us[watch.case == 0] // 10**6).tolist()
    assert seconds == sorted(seconds) and {0, 11_879, 11_880, 35_999} <= set(seconds)
    assert max(np.diff(seconds)) <= 900


def test_a_case_that_is_due_at_a_date_is_checked_during_its_pauses():
    events = []
    for n in range(99):
        events += [(f"t{n}", "open", n, {"due": at(n + 10).isoformat()}), (f"t{n}", "wait", n + 1)]
        events += [(f"t{n}", "work", n + 12), (f"t{n}", "close", n + 13)]
    rules = RULES.with_changes({"deadline": "due", "pause": "wait"})
    watch = split_log(read_log([table(*events)]), rules).draw_trials(10)["at_moments"].watch
    seconds = watch.elapsed_us[watch.case == 0] // 10**6
    assert watch.undecided.all() and seconds[-1] == 35_999 and np.diff(seconds).max() <= 900


def test_a_case_that_inactivity_ends_is_watched_for_as_long_as_it_seemed_open():
    events = [(f"t{n}", step, n + h) for n in range(300) for step, h in (("open", 0), ("work", 1))]
    rules = Rules().with_changes({"deadline": "10h", "quiet_after": "20h"})
    watch = split_log(read_log([table(*events)]), rules).draw_trials(10)["at_moments"].watch
    assert not watch.late.any() and watch.elapsed_us[watch.case == 0].max() == 35_999 * 10**6
