"""The view `cases` and the index of ids, against plain dictionaries."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from making import at, table
from sqlalchemy import create_engine

from cbr.db import id_index, schema


def rows_of(base, query="SELECT id, start_us, end_us, status, label FROM cases"):
    with closing(sqlite3.connect(base.path)) as connection:
        return sorted(connection.execute(query))


@pytest.mark.parametrize("seed", range(4))
def test_the_index_finds_what_was_added_and_not_removed(seed, monkeypatch):
    monkeypatch.setattr(id_index, "BLOCK_ENTRIES", 2)
    monkeypatch.setattr(id_index, "_MAX_SINGLE_BLOCKS", 100)
    rng, stored = np.random.default_rng(seed), set()
    pool = rng.integers(2**64, size=400, dtype=np.uint64)
    with create_engine("sqlite://").begin() as connection:
        schema.id_index.create(connection)
        for segment in range(1, 40):
            new = id_index.make_entries(rng.choice(pool, rng.choice([1, 5, 150]), False), segment)
            id_index.add(connection, new)
            stored |= set(new.tolist())
            gone = [entry for entry in sorted(stored) if rng.random() < 0.1]
            id_index.remove(connection, np.array(gone, id_index.ENTRY))
            stored -= set(gone)
            asked = rng.choice(pool, rng.choice([1, 30, 200]), False)
            wanted = sorted(entry for entry in stored if entry[0] in set(asked.tolist()))
            assert sorted(id_index.find(connection, asked).tolist()) == wanted
        assert id_index.has_exactly(connection, np.array(list(stored), id_index.ENTRY))


def test_the_view_has_each_case_whatever_its_id(base):
    ids = ["007", "7", 'a"b', "back\\slash", "tab\there", "é😀", "1e5", "}"]
    events = [(case, "open", i, {"delay": "minor"}) for i, case in enumerate(ids)]
    events += [(case, "close", 20) for case in ids[::2]]
    base.load(table(*events), end="close", label="delay")
    base.load(table((ids[1], "close", 20)))

    def us(hours):
        return int(at(hours).timestamp()) * 10**6

    assert rows_of(base) == sorted(
        (case, us(i), *((None, "open") if i in (3, 5, 7) else (us(20), "finished")), "minor")
        for i, case in enumerate(ids)
    )
    base.revise('a"b', note="seen")
    assert rows_of(base, "SELECT id FROM cases WHERE note = 'seen' OR id = 7") == [("7",), ('a"b',)]
    assert base.check() == []


def test_cases_whose_ids_have_the_same_hash_stay_apart(base, monkeypatch):
    for module in ("db.snapshot", "db.writer", "retain.segment_builder", "retain.upkeep"):
        monkeypatch.setattr(f"cbr.{module}.stable_hash", lambda ids: np.zeros(len(ids), np.uint64))
    base.load(table(*((case, "open", 0) for case in "abc")), end="close")
    base.forget("a")
    base.revise("b", note="seen")
    assert [row[0] for row in rows_of(base)] == ["b", "c"] and base.check() == []
    assert list(base.graph("c")) == [0]


def test_check_sees_a_lost_entry_and_a_lost_row(base):
    base.load(table(("a", "open", 0), ("b", "open", 0)), end="close")
    for damage, problem in [
        ("UPDATE id_index SET entries = substr(entries, 13)", "index of case ids disagree"),
        ("UPDATE case_rows SET members = json_remove(members, '$.a')", "table of cases disagree"),
    ]:
        with closing(sqlite3.connect(base.path)) as connection, connection:
            connection.execute(damage)
        assert problem in base.check()[0]


@pytest.mark.parametrize("pragma", ["auto_vacuum = FULL", "page_size = 512"])
def test_a_base_is_sound_with_any_layout_of_its_pages(base, pragma):
    base.load(table(("a", "open", 0)), end="close")
    with closing(sqlite3.connect(base.path, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA {pragma}; VACUUM")
    base.load(table(*((f"c{i}", "open", i) for i in range(500))))
    assert len(rows_of(base)) == 501 and base.check() == []
