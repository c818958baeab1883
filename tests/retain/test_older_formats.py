"""Bases that earlier releases wrote, on writable and on read-only media."""

import gzip
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from making import table

import cbr
from cbr.db import schema

COUNTS = {1: (252, 981), 2: (230, 895)}  # cases and events


def unpacked(number, path):
    stored = Path(__file__).parent / "bases" / f"format-{number}.db.gz"
    path.write_bytes(gzip.decompress(stored.read_bytes()))
    return cbr.CaseBase(path)


def query(base, statement):
    with closing(sqlite3.connect(base.path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("number", COUNTS)
def test_read_only_media_give_the_same_as_a_migrated_base(number, tmp_path, monkeypatch):
    def contents(base):
        info = base.info()
        assert (info.cases, info.events) == COUNTS[number] and base.check() == []
        return base.events(), list(base.classify()), base.forget(before="30d", dry_run=True)

    migrated, frozen = unpacked(number, tmp_path / "a.db"), unpacked(number, tmp_path / "b.db")
    expected, written = contents(migrated), frozen.path.read_bytes()
    assert query(migrated, "PRAGMA user_version") == [(schema.FORMAT,)]
    # Root may write, whatever the mode.
    monkeypatch.setattr(os, "access", lambda _, mode, **__: mode != os.W_OK)
    assert contents(frozen) == expected
    for write in (lambda: frozen.forget("t1"), lambda: frozen.load(table(("x", "open", 1)))):
        with pytest.raises(cbr.InputError, match="readonly"):
            write()
    assert frozen.path.read_bytes() == written


@pytest.mark.parametrize("number", COUNTS)
def test_a_migrated_base_keeps_a_forgotten_case_away(number, tmp_path):
    base = unpacked(number, tmp_path / "base.db")
    base.forget("t1")
    assert base.load(table(("t1", "open", 2))).cases == COUNTS[number][0] - 1


def test_the_migration_records_which_source_gave_a_case(tmp_path):
    base = unpacked(2, tmp_path / "base.db")
    events = base.events().to_pylist()
    followed = {(event["case"], event["branch"]) for event in events if event["branch"]}
    assert {branch for _, branch in followed} == {"north", "south"}
    assert set(query(base, "SELECT * FROM case_sources")) == followed
