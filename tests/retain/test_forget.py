"""`forget`: which cases it takes, and the tombstones that keep them from coming back."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from making import START, exported, table

import cbr
from cbr.data.reading.read import read_batches
from cbr.db import file
from cbr.db.incoming import inbox

SECRET = [("Zq9", "open", 1), ("Zq9", "close", 2)]
KEPT = [("kept", "open", 1), ("kept", "close", 3)]


def hours_from_now(hours):
    return (datetime.now(UTC) - START).total_seconds() / 3600 + hours


def steps(base):
    return {case: [e["activity"] for e in events] for case, events in exported(base).items()}


def test_an_age_keeps_open_cases_unless_asked(base, run):
    base.load(table(*KEPT, ("waiting", "open", 1), ("named", "open", 1)), end="close")
    ran = run("forget", base.path, "--before", "2025-01-01", "--dry-run")
    assert "would forget 1 case" in ran.out and "--include-open" in ran.err
    assert base.forget("named", before="2025-01-01", finished_only=True, dry_run=True) == 1
    assert base.forget("named", before="30d") == 2 and list(exported(base)) == ["waiting"]
    assert run("forget", base.path, "--before=30d", "--include-open", "--finished-only").status == 2
    assert "forgot 1 case" in run("forget", base.path, "--before=30d", "--include-open").out


@pytest.mark.parametrize("replace_cases", [False, True])
@pytest.mark.parametrize("others", [KEPT, []])
def test_a_load_brings_back_only_events_from_after_the_erasure(base, others, replace_cases):
    base.load(table(*SECRET, *others), end="close")
    base.forget("Zq9")
    assert base.load(table(*SECRET), replace_cases=replace_cases).cases == len(others) // 2
    base.load(table(*SECRET, ("Zq9", "again", hours_from_now(0))), replace_cases=replace_cases)
    assert steps(base)["Zq9"] == ["again"] and base.check() == []


def test_cases_forgotten_by_age_stay_away(base):
    base.load(table(*SECRET, ("waiting", "open", 1)), end="close")
    base.forget(before="30d")
    base.load(table(*SECRET, *KEPT))
    assert set(steps(base)) == {"waiting", "kept"}


def test_an_erased_event_that_was_dated_in_the_future_stays_away(base):
    events = [*SECRET, ("Zq9", "mistyped", hours_from_now(9000)), *KEPT]
    base.load(table(*events), end="close")
    base.forget("Zq9")
    base.load(table(*events, ("Zq9", "again", hours_from_now(0))))
    assert steps(base)["Zq9"] == ["again"]


def test_a_tombstone_is_lifted_by_id_or_by_a_load(base, run, tmp_path):
    base.load(table(*SECRET, *KEPT), end="close")
    base.export(log := tmp_path / "log.csv")
    base.forget("Zq9", "kept")
    assert "--lift-tombstones" in run("load", base.path, log).err and not steps(base)
    refused = run("forget", base.path, "Zq9", "nobody", "--lift-tombstones")
    assert refused.status == 2 and "no tombstone for 'nobody'" in refused.err
    assert run("forget", base.path, "--before=1d", "--lift-tombstones").status == 2
    assert "lifted 1 tombstone" in run("forget", base.path, "Zq9", "--lift-tombstones").out
    assert base.load(log).cases == 1 and steps(base) == {"Zq9": ["open", "close"]}
    assert "2 cases" in run("load", base.path, log, "--lift-tombstones").out


def test_each_base_hashes_an_id_differently(tmp_path):
    hashes = []
    for name in ("a.db", "b.db"):
        base = cbr.CaseBase(tmp_path / name)
        base.load(table(*SECRET, *KEPT), end="close")
        base.forget("Zq9")
        assert b"Zq9" not in base.path.read_bytes()
        with closing(sqlite3.connect(base.path)) as connection:
            hashes += connection.execute("SELECT hash FROM tombstones").fetchall()
    assert len(set(hashes)) == 2


@pytest.mark.parametrize("forgot_before", [False, True])
def test_a_restore_keeps_forgotten_cases_away_unless_asked(base, run, tmp_path, forgot_before):
    later = [("later", "open", 4)]
    base.load(table(*SECRET, *KEPT, ("first", "open", 1)), end="close")
    if forgot_before:
        base.forget("first")
    base.backup(copy := tmp_path / "copy.db")
    backed_up = steps(base)
    base.load(table(*later))
    base.forget("Zq9", "later")
    assert "--lift-tombstones" in run("restore", base.path, copy).err
    assert b"Zq9" not in base.path.read_bytes() and base.check() == []
    base.load(table(*SECRET, *later))
    assert set(steps(base)) == set(backed_up) - {"Zq9"}
    assert run("restore", base.path, copy, "--lift-tombstones").status == 0
    assert steps(base) == backed_up


def test_a_restore_erases_a_forgotten_case_from_the_inbox_of_the_backup(base, tmp_path):
    base.load(table(*KEPT), end="close")
    with file.connect(base.path) as connection, file.transaction(connection, write=True):
        inbox.append(connection, [batch.table for batch in read_batches([table(*SECRET)])])
    base.backup(copy := tmp_path / "copy.db")
    base.forget("Zq9")
    base.restore(copy)
    assert list(steps(base)) == ["kept"] and b"Zq9" not in base.path.read_bytes()


def test_a_base_whose_tombstones_cannot_be_read_is_restored_with_a_notice(base, run, tmp_path):
    base.load(table(*SECRET, *KEPT), end="close")
    base.backup(copy := tmp_path / "copy.db")
    base.forget("Zq9")
    content = base.path.read_bytes()
    base.path.write_bytes(content[:100] + bytes(len(content) - 100))
    ran = run("restore", base.path, copy)
    assert ran.status == 0 and "forgotten since the backup are back" in ran.err
    assert set(steps(base)) == {"Zq9", "kept"}
