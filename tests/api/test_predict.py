"""Other questions than lateness, and the tables and rivals of data scientists."""

import csv
import io
import json

import numpy as np
import pyarrow.parquet
import pytest
from making import at, table, tickets, until
from monitoring import as_json, running
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import cbr
from cbr.training.train import FEATURE_TABLE

FIXES = {
    "printer jams again": "toner",
    "cannot log in today": "password",
    "wifi drops often": "router",
}


def calls(count):
    """Calls by chat are mostly escalated, and the summary tells the fix."""
    rng, events = np.random.default_rng(0), []
    for n in range(count):
        channel, text = str(rng.choice(["chat", "mail"])), str(rng.choice(list(FIXES)))
        said = " ".join(word for word in text.split() if rng.random() < 0.8)
        step = "escalate" if rng.random() < (0.9 if channel == "chat" else 0.1) else "solve"
        events += [(f"c{n}", "open", n, {"channel": channel, "summary": f"{said} {n}"})]
        events += [(f"c{n}", step, n + rng.uniform(1, 3))]
        events += [(f"c{n}", "close", n + rng.uniform(4, 9), {"fix": FIXES[text]})]
    return events


ASKED = [
    ("a", "open", 500, {"channel": "chat", "summary": "my printer jams"}),
    ("b", "open", 500, {"channel": "mail", "summary": "the wifi drops"}),
    ("c", "open", 498, {"channel": "mail", "summary": "cannot log in"}),
    ("c", "escalate", 500),
]


@pytest.fixture(scope="module")
def center():
    base = cbr.CaseBase(":memory:")
    base.load(table(*calls(400)), end="close")
    return base


@pytest.mark.parametrize(
    ("target", "wanted"),
    [
        ("next", ["escalate", "solve", "close"]),
        ("reaches:Escalate", ["yes", "no", "yes"]),
        ("Fix", ["toner", "router", "password"]),
    ],
)
def test_each_kind_of_target(center, target, wanted):
    found = center.predict(table(*ASKED), target=target)
    assert [one.prediction for one in found] == wanted
    assert found == center.predict(table(*ASKED), target=target, backend="serial")
    for one in found:
        assert sum(one.chances.values()) == pytest.approx(1) and one.chances[one.prediction] > 0.7
    assert [past.outcome for past in found[0].precedents].count(wanted[0]) >= 3


@pytest.mark.parametrize(
    ("target", "said"), [("reaches:escalat", "'escalate'"), ("fixx", "'fix'"), ("", "reaches:STEP")]
)
def test_an_unknown_target_is_refused(center, target, said):
    with pytest.raises(cbr.InputError, match=said):
        center.predict(table(*ASKED), target=target)


def test_the_command_and_the_routes_give_the_same(base, run):
    base.load(table(*calls(100), *ASKED), end="close")
    asking = "predict", base.path, "--target", "reaches:escalate"
    wanted = json.loads(run(*asking, "--format=json").out)
    rows = list(csv.DictReader(io.StringIO(run(*asking, "--format=csv").out)))
    assert [float(row["p_yes"]) for row in rows] == pytest.approx(
        [one["chances"]["yes"] for one in wanted]
    )
    assert "yes 100%" in run(*asking).out and len(wanted) == 3
    with running(base) as client:
        query = {"target": "reaches:escalate"}
        assert client.get("/predict", params=query).json() == wanted
        assert client.post("/predict", params=query, json=as_json(ASKED)).json() == wanted
        assert client.get("/predict", params={"target": "nothing"}).status_code in (400, 422)


def test_a_backtest_of_a_target(run, tmp_path, quick_backtests):
    pyarrow.parquet.write_table(table(*calls(300)), tmp_path / "log.parquet")
    asking = "backtest", tmp_path / "log.parquet", "--end=close", "--target=reaches:escalate"
    found = json.loads(run(*asking, "--format=json", "--rolling=2").out)
    scores = found["at_events"]
    assert found["target"] == "reaches:escalate" and len(found["rolling"]) == 2
    assert min(scores["learned"]["auc"], scores["boosting"]["auc"]) > 0.85
    assert scores["learned"]["brier"] < scores["prior"]["brier"] / 2
    shown = run(*asking, "--queries=100", "--html", tmp_path / "report.html").out
    assert "accuracy" in shown and "was yes" in (tmp_path / "report.html").read_text()
    assert shown.startswith("Of 100 questions") and "deadline" not in shown and "alert" not in shown


def test_rivals_and_rolling_cutoffs(quick_backtests, caplog):
    rivals = {
        "tree": DecisionTreeClassifier(max_depth=3),
        "ridge": make_pipeline(StandardScaler(), Ridge()),
    }
    with caplog.at_level("INFO", "cbr"):
        found = cbr.backtest(table(*tickets(200)), end="close", rivals=rivals, rolling=2)
    first, second = found.rolling
    assert first.history_cases < second.history_cases and first.cutoff == found.cutoff
    assert first.test_cases + second.test_cases == found.test_cases == 60
    scores = found.at_events
    assert (
        scores["tree"].auc > scores["elapsed"].auc
        and scores["ridge"].mae_s < scores["elapsed"].mae_s
    )
    assert "cutoff 2 of 2" in caplog.text and "ridge (6 of 6)" in caplog.text
    for wrong in ({"boosting": Ridge()}, {"mine": "forest"}):
        with pytest.raises(cbr.InputError, match="rivals"):
            cbr.backtest(table(*tickets(20)), rivals=wrong)


def test_events_and_features_as_tables(base):
    events = [(*e[:3], (e[3:] or [{}])[0] | {"due": at(int(e[0][1:]) + 30)}) for e in calls(150)]
    base.load(table(*until(events, 140)), end="close")
    log, features = base.events().to_pandas(), base.features().to_pandas()
    assert len(log) == len(until(events, 140)) and list(log.time) == list(features.time)
    assert list(features["last step"]) == list(log.activity)
    ends = log.groupby("case").time.transform("last")
    done = log.groupby("case").activity.transform("last") == "close"
    assert np.allclose(features.remaining_s[done], (ends - log.time).dt.total_seconds()[done])
    assert features.remaining_s[~done].isna().all() and (~done).any()
    assert (features["time allowed by due"] == 30 * 3600).all()


def test_no_feature_sees_past_its_event(base, monkeypatch):
    """Under one fit, an event has the same features whether or not later ones are known."""
    events = [(*e[:3], (e[3:] or [{}])[0] | {"due": at(e[2] + 30)}) for e in calls(200)]
    base.load(table(*events), end="close")
    whole = base.features().to_pandas().drop(columns="remaining_s")
    trained = base._read(lambda base: base.current_stores().models.load_or_train(FEATURE_TABLE))
    monkeypatch.setattr("cbr.stores.models.CachedModels.load_or_train", lambda *_: trained)
    earlier = cbr.CaseBase(":memory:")
    earlier.load(table(*until(events, 120.5)), end="close")
    cut = earlier.features().to_pandas().drop(columns="remaining_s")
    assert {"time to due", "summary topic 1", "activity queue: pace"} <= set(cut.columns)
    assert cut.equals(whole[whole.time <= at(120.5)].reset_index(drop=True))


def test_a_case_idle_for_longer_than_any_at_its_step_still_goes_on_from_there(base):
    events = [
        (f"c{n}", step, n + hours)
        for n in range(100)
        for step, hours in (("open", 0), ("work", 50), ("close", 51))
    ]
    base.load(table(*events, ("idle", "open", 90), ("idle", "work", 140)), end="close")
    (said,) = base.predict(target="next", at=at(170))
    assert said.prediction == "close" and {one.outcome for one in said.precedents} == {"close"}
