import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from sqlalchemy import create_engine

from cbr.db import file, schema
from cbr.db.case_rows import pages, runs, statements


@pytest.mark.parametrize("seed", range(12))
def test_rows_are_stored_as_given_however_many_numbers_they_need(seed, monkeypatch):
    monkeypatch.setattr(runs, "RUN_ROWS", 40)
    monkeypatch.setattr(runs, "_SAMPLED", 4)
    rng = np.random.default_rng(seed)
    unit, reach = [(10**6, 10**7), (1, 10**13), (1, 6 * 10**16), (7, 1)][seed % 4]
    names = ["id", "start_us", "end_us", "label", "segment"]
    ids = [*map(str, range(150)), " 1 2", "é", 'a"b', "1e5", "-3"]
    wanted = []
    for case in sorted(ids):
        start, took = (unit * int(x) for x in rng.integers([-reach, 0], reach))
        label = [None, "none", "it's"][rng.integers(1 + seed % 3)]
        end = start + took if rng.random() < 0.8 else None
        wanted.append((case, start, end, label, int(rng.integers(1, 10 ** (1 + seed % 5)))))
    types = [pa.string(), pa.int64(), pa.int64(), pa.string(), pa.int32()]
    tables = [
        pa.table(list(map(pa.array, zip(*wanted[part::3], strict=True), types)), names)
        for part in range(3)
    ]
    with create_engine("sqlite://").begin() as connection:
        schema.cases.create(connection)
        for known_ids in (False, True):
            statements.insert(connection, tables, known_ids)
            stored = connection.exec_driver_sql(f"SELECT {', '.join(names)}, status FROM cases")
            assert stored.all() == [(*x, "open" if x[2] is None else "finished") for x in wanted]


def drawn_rows(rng, count, longest):
    ids = {"".join(rng.choice([*'abé"\0 9'], rng.integers(1, longest))) for _ in range(count)}
    rows = []
    for case in sorted(ids, key=str.encode):
        start = int(rng.integers(-(2**62), 2**62) >> rng.integers(63))
        end = start + int(rng.integers(10**9)) if rng.random() < 0.8 else None
        rows.append(
            (case, start, end, [None, "none", "severe"][rng.integers(3)], len(rows) % 70_000)
        )
    return rows


def filled(path, rows):
    names = ["id", "start_us", "end_us", "label", "segment"]
    kinds = [pa.string(), pa.int64(), pa.int64(), pa.string(), pa.int32()]
    schema = pa.schema(zip(names, kinds, strict=True))
    tables = [
        pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows[part::3]], schema)
        for part in range(3)
    ]
    with file.create(path) as connection:
        connection.commit()
        pages.fill(connection, next(path.parent.glob(".*.draft")), tables)
    return f"SELECT {', '.join(names)}, status, corrected, note, barred FROM cases"


@pytest.mark.parametrize(
    ("count", "longest", "run_rows"),
    [
        *((count, 9, 40) for count in (0, 1, 2, 3, 200)),
        *((count, 900, 1000) for count in range(14, 24)),  # around the end of a page
        (60, 4000, 4),  # many overflow a page, and runs are too short for one
        (1500, 1100, 300),  # three levels
        (5000, 12, 100_000),
    ],
)
def test_sqlite_finds_written_pages_sound_and_can_change_them(
    count, longest, run_rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(runs, "RUN_ROWS", run_rows)
    monkeypatch.setattr(runs, "_SAMPLED", 2)
    rows = drawn_rows(np.random.default_rng(count), count, longest)
    select = filled(tmp_path / "base.db", rows)
    wanted = [(*row, "open" if row[2] is None else "finished", None, None, None) for row in rows]
    with closing(sqlite3.connect(tmp_path / "base.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute(select).fetchall() == wanted
        for row in wanted[::7]:
            assert connection.execute(select + " WHERE id = ?", row[:1]).fetchall() == [row]
        connection.execute("DELETE FROM cases WHERE segment % 3 = 0")
        connection.execute("UPDATE cases SET note = 'seen' WHERE segment % 3 = 1")
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        noted = connection.execute("SELECT count(*), count(note) FROM cases").fetchone()
        assert noted == (len(rows) - len(rows[::3]), len(rows[1::3]))


@pytest.mark.parametrize("before", [0, 1, 3, 4, 5])
def test_the_page_of_the_lock_byte_is_passed_over(before):
    size, unused, written = 512, pages.LOCK_BYTE // 512 + 1, {}
    appended = pages._Appended(None, size, unused - 1 - before)
    appended._write = lambda at, data: written.update(
        (at // size + 1 + i, byte) for i, byte in enumerate(bytes(data)[::size])
    )
    numbers = [
        number
        for marks in ([1, 2, 3, 4], [5, 6])
        for number in appended.add(np.repeat(np.uint8(marks)[:, None], size, axis=1))
    ]
    assert numbers == [n for n in range(unused - before, unused - before + 7) if n != unused]
    assert [written[number] for number in numbers] == [1, 2, 3, 4, 5, 6]
