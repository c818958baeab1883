"""Maintenance, on a base in which the misleading, redundant and rare cases are planted."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from making import table

import cbr
from cbr.evaluate.maintenance import run as maintenance

MISTAKES = {f"t{number}" for number in range(25, 900, 100)}


def plant(mistakes=MISTAKES):
    """Easy cases are quick and hard ones slow, except that some easy ones were closed too late."""
    rng, events = np.random.default_rng(0), []
    for number in range(900):
        case = f"t{number}"
        kind = (
            "easy"
            if case in mistakes
            else "rare"
            if number % 70 == 1
            else rng.choice(["easy", "hard"])
        )
        hours = {"easy": 5, "hard": 40, "rare": rng.choice([5, 40])}[kind] * rng.uniform(0.8, 1.2)
        hours = 60 if case in mistakes else hours
        events += [
            (case, "open", 24 * number, {"kind": kind}),
            (case, "close", 24 * number + hours),
        ]
    return table(*events)


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("maintained") / "base.db")
    base.load(plant(), end="close", deadline="20h")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cbr.evaluate.maintenance.trial.QUERIES", 300)
        return base, base.maintain()


@pytest.fixture
def copied(examined, base):
    shutil.copytree(examined[0].path.parent, base.path.parent, dirs_exist_ok=True)
    return base


def list_precedents(base):
    new = table(("new", "open", 24 * 900, {"kind": "easy"}))
    return set(base.similar("new", new, k=1000, at="last-event")["precedent"].to_pylist())


def test_planted_cases_are_found_and_nothing_changes(examined):
    base, result = examined
    misleading = {precedent.case for precedent in result.misleading if precedent.is_outlier}
    assert len(misleading & MISTAKES) >= 5 and len(misleading - MISTAKES) <= 13
    assert len(result.redundant) > 300 and not {"t898", "t899", *misleading} & set(result.redundant)
    assert [(x.column, x.value, x.cases) for x in result.sparse_regions] == [("kind", "rare", 13)]
    assert [test.barred for test in result.tests] == ["both", "misleading", "redundant"]
    assert result.barred == 0 and len(list_precedents(base)) == 900


def test_bars_leave_the_index_and_can_be_lifted(examined, copied, run):
    result = replace(examined[1], recommended="both")
    by_hand, lifted_by_hand = result.redundant[:2]
    copied.revise(by_hand, barred=True)
    copied.revise(lifted_by_hand, note="Kept")
    before, chosen = (
        list_precedents(copied),
        {*result.redundant, *(x.case for x in result.misleading if x.is_outlier)},
    )
    assert maintenance.apply(copied.path, result).barred == len(chosen) - 1
    assert list_precedents(copied) == before - chosen and not copied.check()

    copied.revise(lifted_by_hand, barred=False)
    assert list_precedents(copied) == before - chosen | {lifted_by_hand}
    undone = run("maintain", copied.path, "--undo", "--format", "json")
    assert json.loads(undone.out) == {"lifted": len(chosen) - 2}
    assert list_precedents(copied) == before and by_hand not in before


@pytest.mark.parametrize("recur", [False, True])
def test_apply_bars_mistakes_unless_they_recur_in_the_later_cases(base, run, monkeypatch, recur):
    monkeypatch.setattr("cbr.evaluate.maintenance.trial.QUERIES", 300)
    mistakes = {case for case in MISTAKES if int(case[1:]) < 600}
    later = {f"t{number}" for number in range(640, 900, 8) if recur}
    base.load(plant(mistakes | later), end="close", deadline="20h")
    result = json.loads(run("maintain", base.path, "--apply", "--format", "json").out)
    precedents = list_precedents(base)
    assert result["barred"] == 900 - len(precedents)
    assert mistakes & precedents == (mistakes if recur else set())


def test_too_few_cases_are_refused(base):
    base.load(plant().slice(0, 40), end="close")
    with pytest.raises(cbr.InputError, match="at least 50 finished cases"):
        base.maintain()
