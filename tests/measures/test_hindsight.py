"""Columns that were filled in afterwards, and honest ones that look a little like them."""

import numpy as np
import pytest
from making import at, table

import cbr

NOW = 1500


def desk(column, hours=None, count=500):
    """`column` makes the attributes of a ticket from its hours, its priority and its being open."""
    rng, events = np.random.default_rng(0), []
    for number in range(count):
        priority, start = str(rng.choice(["high", "low"])), number * NOW / count
        took = (hours or (lambda p: rng.gamma(3, 10 if p == "high" else 30)))(priority)
        own = {"priority": priority, **column(took, priority, start + took > NOW, start)}
        events.append((f"t{number}", "open", start, own))
        events += [(f"t{number}", "close", start + took)] * bool(start + took <= NOW)
    return table(*events)


AFTERWARDS = {
    "empty": lambda took, p, is_open, _: None if is_open else "ab"[int(took * 7) % 2],
    "a word for empty": lambda took, p, is_open, _: "N/A" if is_open else "ab"[int(took * 7) % 2],
    "different": lambda took, p, is_open, _: "c" if is_open else "ab"[int(took * 7) % 2],
    "a default": lambda took, p, is_open, _: "a" if is_open else "abc"[int(took * 7) % 3],
    "one deadline": lambda took, *_: "ab"[int(took > 60)],
    "by priority": lambda took, p, *_: "ab"[int(took > (30 if p == "high" else 120))],
    "hours": lambda took, *_: f"{took:.1f}",
    "a date": lambda took, p, is_open, start: at(start + took),
}


@pytest.mark.parametrize("how", AFTERWARDS)
def test_a_column_with_a_plain_name_is_given_away_by_its_values(how, base, caplog):
    base.load(desk(lambda *facts: {"feld7": AFTERWARDS[how](*facts)}), end="close")
    info = base.info()
    assert info.left_out["feld7"].startswith("hindsight") and "priority" in info.features
    assert "'feld7' may have been filled in afterwards" in caplog.text


@pytest.mark.parametrize("name", ["priority", "kind"])
def test_an_honest_column_stays_though_it_tells_all_and_every_open_case_has_one_value(name, base):
    rng = np.random.default_rng(1)
    log = desk(
        lambda took, priority, *_: {"priority": None, name: priority},
        lambda priority: rng.uniform(1, 2) if priority == "high" else rng.uniform(100, 200),
    )
    base.load(log, end="close")
    assert next(iter(base.info().features)) == name


def test_open_cases_clear_a_telling_name(base):
    base.load(desk(lambda took, p, *_: {"priority": None, "Resolution": p}), end="close")
    assert "Resolution" in base.info().features


def test_use_overrules_and_is_remembered(base, run):
    base.load(desk(lambda took, *_: {"made_sla": str(took < 60)}), end="close")
    assert "made_sla" in base.info().left_out
    assert run("config", base.path, "--use", "Made_SLA").status == 0
    assert next(iter(cbr.CaseBase(base.path).info().features)) == "made_sla"
    assert "is no column" in run("config", base.path, "--use", "nothing").err
    assert "cannot be in both" in run("config", base.path, "--ignore", "Made_SLA").err


def test_a_backtest_that_is_too_good_names_the_suspect(quick_backtests):
    log = desk(lambda took, *_: {"feld7": "ab"[int(took > 80)]}, count=200)
    found = cbr.backtest(log, end="close", deadline="80h", use="feld7", queries=100)
    assert any("too good" in one and "'feld7'" in one for one in found.warnings)


def test_of_many_columns_the_telling_one_is_kept(base):
    rng = np.random.default_rng(2)
    base.load(desk(lambda *_: {f"a{i}": str(rng.integers(9)) for i in range(80)}), end="close")
    info = base.info()
    assert next(iter(info.features)) == "priority"
    assert sum("says less" in reason for reason in info.left_out.values()) == 81 - 32


@pytest.mark.parametrize(
    ("name", "afterwards", "honest"),
    [
        ("jira_hadoop.csv", ["Resolution"], "Priority"),
        (
            "servicenow_incidents.zip",
            ["made_sla", "closed_code", "resolved_by", "resolved_at", "closed_at"],
            "priority",
        ),
    ],
)
def test_real_exports_need_no_flags_and_give_no_hindsight(name, afterwards, honest, base, shared):
    base.load(shared / "logs" / name)
    info = base.info()
    assert all(info.left_out[one].startswith("hindsight") for one in afterwards)
    assert honest not in info.left_out and "Status" not in info.features
    verdicts = base.classify(shared / "logs" / name, at=None if info.open else "2016-03-20")
    assert (
        len({round(one.p_late, 2) for one in verdicts if one.state in ("on_track", "at_risk")}) > 5
    )
