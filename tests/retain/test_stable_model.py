"""A large base keeps its model and its index through the loads of later days."""

import logging

import numpy as np
import pytest
from making import at, table, until

import cbr

NOW = 2000


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    """A base of 600 cases counts as large."""
    monkeypatch.setattr("cbr.training.sample.POOL_CASES", 300)
    monkeypatch.setattr("cbr.training.self_test.MIN_CASES", 10**6)  # trees would only take time


def history():
    rng, events = np.random.default_rng(0), []
    for n in range(1100):
        kind = "ab"[n % 2]
        events += [(f"t{n}", "open", 2 * n, {"kind": kind})]
        events += [(f"t{n}", "close", 2 * n + rng.gamma(4, 5 + 10 * (kind == "b")))]
    return events


def between(since, until_hours):
    return table(*(event for event in history() if since < event[2] <= until_hours))


def loaded(path, *logs):
    base = cbr.CaseBase(path)
    for log in logs:
        base.load(log, end="close", deadline="50h")
    return base


def trains(base, caplog):
    """Classify as a new process would, and return whether that trained or indexed anything."""
    caplog.clear()
    with caplog.at_level(logging.INFO, "cbr"):
        assert cbr.CaseBase(base.path).classify()
    return "training" in caplog.text or "indexing" in caplog.text


def test_most_days_train_nothing_and_back_dated_history_does(tmp_path, caplog):
    base, retrained = loaded(tmp_path / "base.db", between(-1, 1800)), []
    assert trains(base, caplog)
    for hours in range(1800, 2040, 24):
        base.load(between(hours, hours + 24))
        retrained.append(trains(base, caplog))
    assert 1 <= sum(retrained) <= 2  # the history grows by an eighth
    base.load(table(*((f"t{n}", "note", 2 * n + 0.1) for n in range(50))))
    assert trains(base, caplog) and not trains(base, caplog)


def test_equal_cases_give_equal_verdicts_however_they_were_loaded(tmp_path):
    whole = loaded(tmp_path / "whole.db", between(-1, NOW))
    daily = loaded(tmp_path / "daily.db", between(900, NOW - 48), between(-1, 900))
    for hours in (NOW - 48, NOW - 24):
        daily.classify()
        daily.load(between(hours, hours + 24))
    later = loaded(tmp_path / "later.db", table(*history()))
    wanted = list(whole.classify(at=at(NOW)))
    assert len(wanted) > 10 and list(daily.classify(at=at(NOW))) == wanted
    assert list(later.classify(at=at(NOW))) == wanted
    new = daily.explain("new", table(("new", "open", NOW)), k=1000)
    assert max(int(precedent.case[1:]) for precedent in new.precedents) > 985  # after the cutoff


def test_a_column_that_is_filled_in_at_the_end_is_still_found(tmp_path):
    events = until(history(), NOW)
    closed = {event[0] for event in events if event[1] == "close"}
    stamp = {case: {"reason": "xyz"[int(case[1:]) % 3]} for case in closed}
    stamped = [(*e[:3], (e[3] if e[3:] else {}) | stamp.get(e[0], {})) for e in events]
    assert "empty while" in loaded(tmp_path / "base.db", table(*stamped)).info().left_out["reason"]


def test_a_forgotten_case_leaves_the_cached_pool(tmp_path):
    base = loaded(tmp_path / "base.db", between(-1, NOW))
    base.classify()
    assert (tmp_path / "base.db.index" / "pool").exists()
    base.forget("t1")
    assert not (tmp_path / "base.db.index" / "pool").exists()
