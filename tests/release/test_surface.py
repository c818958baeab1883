"""A program written against a release keeps working: additions pass, and removals fail."""

import json
from pathlib import Path

import pytest
from surface import broken, collect, key_paths, parameters

FLOOR = json.loads(Path(__file__).with_name("03c0f3d.json").read_text(encoding="utf-8"))


def test_all_that_the_release_offered_is_still_there(quick_backtests, monkeypatch):
    monkeypatch.setattr("cbr.evaluate.speed.compare.cached_kernels", set)
    assert broken(FLOOR, collect()) == []


@pytest.mark.parametrize(
    ("subject", "fact"),
    [
        ("cbr forget", "--older-than"),
        ("cbr.CaseBase", "load(time_format=)"),
        ("routes", "GET /cases query min_p_late"),
        ("cbr classify desk.db --format json", "[].precedents[].vote"),
        ("metrics", "cbr_events_total"),
    ],
)
def test_a_removal_fails(subject, fact):
    less = FLOOR | {subject: [other for other in FLOOR[subject] if other != fact]}
    assert broken(FLOOR, less) == [f"{subject}: lost {fact}"]
    assert broken(less, FLOOR) == []


def test_a_command_that_is_gone_fails():
    less = {subject: facts for subject, facts in FLOOR.items() if subject != "cbr backup"}
    assert "cbr backup: lost command" in broken(FLOOR, less)


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_a_signature_may_only_widen(later, breaks):
    floor, found = ({"f": list(parameters("f", f))} for f in (lambda a, b=1, *, c=2: 0, later))
    assert bool(broken(floor, found)) == breaks


def test_fields_are_found_in_every_row_and_at_every_depth():
    answer = {"rows": [{"a": None}, {"a": {"b": 1}}], "steps": {"Pack": 3}}
    assert set(key_paths(answer)) == {".rows", ".rows[].a", ".rows[].a.b", ".steps", ".steps.*"}
