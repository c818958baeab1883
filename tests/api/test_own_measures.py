"""A user's own measure and adaptation, in questions and in backtests."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from making import at, register_measure, table, tickets, until
from monitoring import running

import cbr
from cbr.measures.custom import _fingerprint
from cbr.measures.registry import MeasureChoice

EVENTS = until(tickets(200), 380)
NEW = table(("hard", "open", 380, {"kind": "hard"}), ("easy", "open", 380, {"kind": "easy"}))


def by_kind(features):
    return pa.table({"hard": pc.equal(features["kind"], "hard"), "events": features["events"]})


KIND = cbr.FeatureMeasure("kind", by_kind, weights={"hard": 3})


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("own") / "base.db")
    base.load(table(*EVENTS), end="close", deadline="20h")
    return base


def kinds_of(rows):
    kinds = {case: values["kind"] for case, step, _, values in EVENTS if step == "open"}
    return {kinds[case] for case in rows["precedent"].to_pylist()}


@pytest.mark.parametrize("backend", ["serial", "cpu"])
def test_precedents_are_the_nearest_by_the_function_s_columns(desk, backend):
    rows = desk.similar("hard", NEW, measure=KIND, k=20, backend=backend)
    assert kinds_of(rows) == {"hard"} and set(rows["position"].to_pylist()) == {0}
    chances = {x.case: x.p_late for x in desk.classify(NEW, measure=KIND, k=30, backend=backend)}
    assert chances["hard"] > 0.7 > 0.3 > chances["easy"]
    explanation = desk.explain("hard", NEW, measure=KIND)
    assert explanation.verdict.measure == "kind"
    assert [(x.feature, x.weight, x.value) for x in explanation.features] == [
        ("hard", 0.75, "1"),
        ("events", 0.25, "1"),
    ]
    assert len(kinds_of(desk.similar("hard", NEW, measure=KIND, weights={"hard": 0}))) == 2


def test_the_function_gets_the_columns_and_values_of_features(desk):
    seen, features = [], desk.features()

    def by_queue(given):
        seen.append(given)
        return given.select(["activity queue: waiting"])

    case = desk.classify(measure=cbr.FeatureMeasure("queue", by_queue))[0].case
    desk.similar(case, measure=cbr.FeatureMeasure("queue", by_queue))
    expected = features.filter(pc.equal(features["case"], case)).to_pylist()[-1]
    assert seen[-1].to_pylist() == [{name: expected[name] for name in features.column_names[3:]}]


def test_an_edit_that_no_past_case_shows_is_noticed(desk):
    def mark_rare(features):
        return {"marked": [kind in ("rare", "odd") for kind in features["kind"].to_pylist()]}

    def mark_other(features):
        return {"marked": [kind in ("rare", "new") for kind in features["kind"].to_pylist()]}

    probe = desk.features().slice(0, 5)
    first, second = (cbr.FeatureMeasure("marked", mark) for mark in (mark_rare, mark_other))
    assert _fingerprint(first, probe) == _fingerprint(first, probe) != _fingerprint(second, probe)


def test_an_edited_function_never_meets_its_old_index(desk):
    wanted = {"column": "kind"}

    def select(features):
        is_kind = wanted["column"] == "kind"
        return (
            by_kind(features)
            if is_kind
            else {"hard": features["events"], "events": features["events"]}
        )

    measure = cbr.FeatureMeasure("edited", select)
    assert kinds_of(desk.similar("hard", NEW, measure=measure)) == {"hard"}
    wanted["column"] = "events"
    for base in (desk, cbr.CaseBase(desk.path)):
        assert kinds_of(base.similar("hard", NEW, measure=measure)) == {"hard", "easy"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": lambda x: x.select(["kind"])}, "'kind' is string"),
        ({"features": lambda x: x.select(["event"])}, "did you mean 'events'"),
        ({"features": lambda x: x.select(["events"]).slice(1)}, "rows that it got"),
        ({"features": lambda x: {"hard": np.arange(len(x))[::-1]}}, "from that row alone"),
        ({"features": lambda x: {"hard": x["kind"].to_pandas().factorize()[0]}}, "row alone"),
        ({"weights": {"hrd": 1}}, "did you mean 'hard'"),
        ({"weights": [1, -1]}, "a weight from 0 up for each"),
        ({"name": "learned"}, "is taken"),
        ({"name": "../up"}, "only letters"),
    ],
)
def test_a_faulty_measure_is_refused_with_the_cause(desk, changes, message):
    with pytest.raises(cbr.InputError, match=message):
        desk.classify(measure=replace(KIND, **changes))


def test_a_package_registers_a_measure_for_commands_and_monitor(base, run, tmp_path, monkeypatch):
    base.load(table(*until(EVENTS, 100)), end="close")
    register_measure(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    ran = run("classify", base.path, "--measure", "length", "--format", "json")
    assert {row["measure"] for row in json.loads(ran.out)} == {"length"}
    with running(base, measure=MeasureChoice.parse("length")) as client:
        assert {row["measure"] for row in client.get("/cases").json()["cases"]} == {"length"}
    assert MeasureChoice().with_name("length").measure().name == "length"
    assert "graph or length, not 'lenght'" in run("classify", base.path, "--measure", "lenght").err


def test_adapt_changes_the_proposals_and_their_weights(desk):
    def ask(adapt, measure=KIND):
        return desk.explain("hard", NEW, measure=measure, adapt=adapt, at=at(382)).verdict

    for measure in (KIND, "learned", "graph"):
        assert ask(lambda x: x.remaining_s, measure) == ask(None, measure)
    assert ask(lambda x: 2 * x.remaining_s).remaining_s == pytest.approx(2 * ask(None).remaining_s)
    on_time = ask(lambda x: np.minimum(x.remaining_s, x.allowed_s - x.elapsed_s))
    assert on_time.p_late < 0.05 and on_time.remaining_s == 18 * 3600

    reasons = desk.explain("hard", NEW, measure=KIND, adapt=lambda x: x.remaining_s).reasons
    assert "as your adaptation has changed them" in reasons[0]

    nearest = ask(None).precedents[0]
    alone = ask(lambda x: (x.remaining_s, x.precedent == nearest.case))
    assert alone.remaining_low_s == alone.remaining_high_s == nearest.duration_s - 2 * 3600


@pytest.mark.parametrize(
    ("adapt", "message"),
    [
        (lambda x: x.remaining_s[:, 0], "it gave the shape"),
        (lambda x: x.remaining_s * np.nan, "it gave NaN"),
        (lambda x: (x.remaining_s, 0 * x.weight), "not all 0"),
        ("twice", "takes a function"),
    ],
)
def test_a_faulty_adaptation_is_refused(desk, adapt, message):
    with pytest.raises(cbr.InputError, match=message):
        desk.classify(NEW, measure=KIND, adapt=adapt)


def test_a_backtest_compares_configurations_on_the_same_cases(quick_backtests, monkeypatch):
    monkeypatch.setattr("cbr.evaluate.backtest.scores.RESAMPLES", 20)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.WATCHED_CASES", 5)
    configurations = {
        "same": {"measure": KIND},
        "tripled": {"measure": KIND, "adapt": lambda x: 3 * x.remaining_s},
        "nearest": {"measure": KIND, "k": 5, "rerank": lambda _, x: [1, *[None] * (len(x) - 1)]},
    }
    keywords = {"end": "close", "deadline": "20h", "queries": 150}
    result = cbr.backtest(table(*EVENTS), **keywords, measure=KIND, configurations=configurations)
    scores = result.at_events
    assert result.measure == "kind" and scores["kind"].auc > 0.8 and not scores["kind"].differences
    assert scores["same"].differences["brier"] == [0, 0, 0]
    for name in ("tripled", "nearest"):
        change, low, high = scores[name].differences["mae_s"]
        assert change == pytest.approx(scores[name].mae_s - scores["kind"].mae_s) and 0 < low < high
    assert "less kind" in result._repr_html_()

    adapted = cbr.backtest(table(*EVENTS), **keywords, **configurations["tripled"])
    assert adapted.at_events["kind"].mae_s == scores["tripled"].mae_s
    for faulty, message in (({"boosting": {}}, "is taken"), ({"x": {"adpt": 1}}, "'adapt'")):
        with pytest.raises(cbr.InputError, match=message):
            cbr.backtest(table(*EVENTS), **keywords, configurations=faulty)
