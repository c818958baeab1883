"""A load in shares gives what a load in one stream gives."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from making import at, exported, tickets, until

import cbr
from cbr.api import base as front

EVENTS = until(tickets(300), 580)
ROWS = [
    [case, step, f"{at(hours):%Y-%m-%d %H:%M}", own.get("kind", "")]
    for case, step, hours, own in EVENTS
]
BY_TIME = sorted(ROWS, key=lambda row: row[2])


def changed(row, column, value):
    return [
        *ROWS[:row],
        [value if i == column else x for i, x in enumerate(ROWS[row])],
        *ROWS[row + 1 :],
    ]


def day_first(rows):
    return [[c, a, f"{t[8:10]}/{t[5:7]}/{t[:4]}{t[10:]}", k] for c, a, t, k in rows]


FILES = {  # whether shares can do it, and the rows of each file
    "by case": (True, [ROWS]),
    "by time": (True, [BY_TIME]),
    "overlapping, with repeats": (True, [[row for row in ROWS[:700] for _ in (0, 1)], ROWS[400:]]),
    "odd ids": (True, [[[f'{c}"\\\té', *rest] for c, *rest in ROWS]]),
    "an event without a time": (True, [changed(500, 2, "")]),
    "a future event": (True, [changed(503, 2, "2090-01-01 00:00")]),
    "shuffled": (False, [[ROWS[i] for i in np.random.default_rng(0).permutation(len(ROWS))]]),
    "newest first": (False, [BY_TIME[::-1]]),
    "day first, shown late": (False, [day_first(ROWS)]),
    "a long quoted cell": (False, [changed(500, 3, "x,open,2024-01-01 00:00,y\n" * 300)]),
    "a bad row": (False, [changed(900, 2, "soon")]),
}


def loaded(path, files, caplog):
    base = cbr.CaseBase(path)
    caplog.clear()
    try:
        base.load(files, end="close", timezone="Europe/Berlin")
    except cbr.InputError as error:
        return str(error), path.exists()
    said = caplog.messages.copy()
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute(
            "SELECT id, start_us, end_us, status, label FROM cases"
        ).fetchall()
        settings = dict(connection.execute("SELECT * FROM settings WHERE key != 'segments_stamp'"))
    return said, rows, settings, base.check(), exported(base), list(base.classify(measure="igsl"))


@pytest.mark.parametrize("name", FILES)
def test_shares_give_the_same_base_and_the_same_notices(name, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "cbr")
    regular, tables = FILES[name]
    files = [tmp_path / f"{number}.csv" for number in range(len(tables))]
    for path, rows in zip(files, tables, strict=True):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([["Case ID", "Activity", "Timestamp", "kind"], *rows])
    wanted, streamed = loaded(tmp_path / "stream.db", files, caplog), []
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.SHARE_BYTES", 5000)
    monkeypatch.setattr("cbr.db.segments.EVENTS", 40)
    monkeypatch.setattr("cbr.db.case_rows.RUN_ROWS", 50)
    monkeypatch.setattr("cbr.db.case_rows._SAMPLED", 4)
    read = front.read_batches
    monkeypatch.setattr(front, "read_batches", lambda *given: streamed.append(1) or read(*given))
    assert loaded(tmp_path / "shares.db", files, caplog) == wanted
    assert bool(streamed) != regular


def test_processes_carry_shares_of_json_lines(base, tmp_path, monkeypatch):
    lines = [dict(zip(("case", "activity", "time", "kind"), row, strict=True)) for row in ROWS]
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    base.load(log, end="close")
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.SHARE_BYTES", 20_000)
    monkeypatch.setattr("cbr.retain.shares.PROCESSES_FROM", 2)
    monkeypatch.setattr("cbr.retain.shares.PROCESSES_FROM_BYTES", 0)
    monkeypatch.setattr(front, "read_batches", None)
    other = cbr.CaseBase(tmp_path / "other.db")
    other.load(log, end="close", jobs=2)
    assert exported(other) == exported(base)


def test_a_labelled_base_has_its_index_when_the_load_returns(base, tmp_path, monkeypatch, caplog):
    orders, rules = cbr.generate(tmp_path / "orders.csv", 400), {"end": "Deliver", "label": "delay"}
    asked = cbr.generate(tmp_path / "asked.csv", 20, seed=1)
    base.load(orders, **rules)
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.SHARE_BYTES", 50_000)
    monkeypatch.setattr("cbr.db.segments.EVENTS", 200)
    cbr.CaseBase(tmp_path / "other.db").load(orders, jobs=2, **rules)
    caplog.set_level("INFO", "cbr")
    caplog.clear()
    other = cbr.CaseBase(tmp_path / "other.db")
    verdicts = list(other.classify(asked))
    assert not any("indexing" in said or "fitting" in said for said in caplog.messages)
    assert verdicts == list(base.classify(asked)) and other.check() == []


def test_a_load_that_fails_at_its_end_leaves_no_index(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    orders = cbr.generate(tmp_path / "orders.csv", 50)
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.db.file.publish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cbr.CaseBase(tmp_path / "base.db").load(orders, end="Deliver", label="delay", jobs=2)
    assert [path.name for path in tmp_path.iterdir()] == ["orders.csv"]
