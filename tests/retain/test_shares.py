"""A load in shares gives what a load in one stream gives."""

import csv
import json
import os
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from making import at, exported, tickets, until

import cbr
from cbr.api import base as front
from cbr.api import reasoner
from cbr.api.request import ClassifyOptions
from cbr.retain import finished
from cbr.retain.shares.apart import in_processes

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
    "seconds and zones": (True, [[[c, a, f"{t}:07.25+05:30", k] for c, a, t, k in ROWS]]),
    "local seconds": (
        True,
        [[[c, a, f"{t}:07", k] for c, a, t, k in changed(503, 2, "1900-01-01 00:00")]],
    ),
    "padded and guarded cells": (True, [[[f"{c} ", f"\xa0{a}", t, "'=1"] for c, a, t, _ in ROWS]]),
    "a short row": (True, [[*ROWS[:500], ROWS[500][:3], *ROWS[501:]]]),
    "shuffled": (False, [[ROWS[i] for i in np.random.default_rng(0).permutation(len(ROWS))]]),
    "newest first": (False, [BY_TIME[::-1]]),
    "day first, shown late": (False, [day_first(ROWS)]),
    "a long quoted cell": (False, [changed(500, 3, "x,open,2024-01-01 00:00,y\n" * 300)]),
    "a bad row": (False, [changed(900, 2, "soon")]),
}


def in_small_shares(monkeypatch, share_bytes):
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.KERNEL_FROM_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.SHARE_BYTES", share_bytes)


def written(folder, tables):
    files = [folder / f"part-{number}.csv" for number in range(len(tables))]
    for path, rows in zip(files, tables, strict=True):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([["Case ID", "Activity", "Timestamp", "kind"], *rows])
    return files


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
    (folder := tmp_path / "site=north").mkdir()  # as Spark names a column's value
    files = written(folder, tables)
    wanted, streamed = loaded(tmp_path / "stream.db", files, caplog), []
    in_small_shares(monkeypatch, 5000)
    monkeypatch.setattr("cbr.db.segments.EVENTS", 40)
    monkeypatch.setattr("cbr.db.case_rows.runs.RUN_ROWS", 50)
    monkeypatch.setattr("cbr.db.case_rows.runs._SAMPLED", 4)
    read = front.read_batches
    monkeypatch.setattr(
        front, "read_batches", lambda *given, **named: streamed.append(1) or read(*given, **named)
    )
    if regular and name != "a short row":  # the kernel reads them all
        monkeypatch.setattr("cbr.data.reading.shares.share.read_quietly", None)
    assert loaded(tmp_path / "shares.db", files, caplog) == wanted
    assert bool(streamed) != regular


@pytest.mark.parametrize("name", FILES)
def test_cases_to_judge_are_read_in_shares_as_in_one_stream(name, tmp_path, monkeypatch, caplog):
    def read():
        caplog.clear()
        try:
            log = cbr.CaseBase(tmp_path / "none.db")._given(files, {}, ClassifyOptions())
        except cbr.InputError as error:
            return str(error)
        return log.to_plain_table().sort_by("case").to_pylist(), caplog.messages.copy()

    caplog.set_level("INFO", "cbr")
    regular, tables = FILES[name]
    files = written(tmp_path, tables)
    wanted, streamed, whole = read(), [], reasoner.read_log
    in_small_shares(monkeypatch, 5000)
    monkeypatch.setattr("cbr.data.log._RUN_CASES", 5)
    monkeypatch.setattr(reasoner, "read_log", lambda *given: streamed.append(1) or whole(*given))
    assert read() == wanted
    assert not (regular and streamed)


def test_the_kernel_too_sees_a_file_end_within_a_time(base, tmp_path, monkeypatch):
    text = "".join(f"{case},{step},{time}\n" for case, step, time, _ in ROWS)
    (log := tmp_path / "log.csv").write_text("case,activity,time\n" + text[: -len(" 00:00\n")])
    in_small_shares(monkeypatch, 5000)
    with pytest.raises(cbr.InputError, match=f"line {len(ROWS) + 1}: the text is cut off"):
        base.load(log, end="close")
    log.write_text("case,activity,time\n" + text[:-1])
    monkeypatch.setattr(front, "read_batches", None)
    assert base.load(log, end="close").events == len(ROWS)


def test_processes_carry_shares_of_json_lines(base, tmp_path, monkeypatch):
    lines = [dict(zip(("case", "activity", "time", "kind"), row, strict=True)) for row in ROWS]
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    base.load(log, end="close")
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.data.reading.shares.SHARE_BYTES", 20_000)
    monkeypatch.setattr("cbr.retain.shares.storing.PROCESSES_FROM", 2)
    monkeypatch.setattr("cbr.retain.shares.storing.PROCESSES_FROM_BYTES", 0)
    monkeypatch.setattr(front, "read_batches", None)
    other = cbr.CaseBase(tmp_path / "other.db")
    other.load(log, end="close", jobs=2)
    assert exported(other) == exported(base)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="nothing lists the open files")
def test_what_processes_give_back_holds_no_file_open():
    list(in_processes(np.arange, [1, 2, 3], 2))  # starts them
    before, sizes = len(os.listdir("/dev/fd")), range(0, 6000, 100)
    results = list(in_processes(np.arange, sizes, 2))
    assert len(os.listdir("/dev/fd")) < before + 10
    assert [one.tolist() for one in results] == [list(range(size)) for size in sizes]


@pytest.mark.parametrize(
    ("order", "rules", "processes"),
    [
        ("case", {}, True),
        ("time", {"pause": "Reorder stock", "hours": "Mon-Fri 9-17", "deadline": "5d"}, False),
        ("case", {"start": "New order", "deadline": "service: express=3d, *=5d"}, False),
    ],
)
def test_a_labelled_base_has_its_index_when_the_load_returns(
    order, rules, processes, base, tmp_path, monkeypatch, caplog
):
    (orders,) = cbr.generate(tmp_path / "orders.csv", 900, running=30)
    header, *lines = orders.read_text().splitlines(keepends=True)
    lines = [line for i, line in enumerate(lines) if i % 11 or "New order" not in line]
    lines = sorted(lines, key=lambda line: line.split(",")[2]) if order == "time" else lines
    orders.write_text("".join([header, *lines]))
    rules = {"end": "Deliver", "label": "delay", **rules}
    asked = cbr.generate(tmp_path / "asked.csv", 20, seed=1)
    for module in ("fitting.sample", "retain.finished"):  # so that the shares' samples serve
        monkeypatch.setattr(f"cbr.{module}.POOL_CASES", 900 if processes else 60)
    base.load(orders, **rules)
    in_small_shares(monkeypatch, 150_000)
    monkeypatch.setattr("cbr.db.segments.EVENTS", 200)
    monkeypatch.setattr("cbr.retain.shares.storing.PROCESSES_FROM", 2)
    monkeypatch.setattr("cbr.retain.shares.storing.PROCESSES_FROM_BYTES", 0 if processes else 10**9)
    unpack, read = finished.unpack, []
    with monkeypatch.context() as patch:
        patch.setattr(finished, "unpack", lambda *blobs: read.extend(blobs) or unpack(*blobs))
        cbr.CaseBase(tmp_path / "other.db").load(orders, jobs=2, **rules)
    assert processes or len(read) < 30  # of some 40 segments, twice
    caplog.set_level("INFO", "cbr")
    caplog.clear()
    other = cbr.CaseBase(tmp_path / "other.db")
    verdicts = list(other.classify(asked))
    assert not any("indexing" in said or "fitting" in said for said in caplog.messages)
    assert verdicts == list(base.classify(asked)) and other.check() == []
    built = (path := tmp_path / "other.db.index" / "igsl.index").read_bytes()
    path.unlink()
    cbr.CaseBase(other.path).classify(asked)
    assert path.read_bytes() == built


def test_a_load_that_fails_at_its_end_leaves_no_index(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    orders = cbr.generate(tmp_path / "orders.csv", 50)
    monkeypatch.setattr("cbr.data.reading.shares.LEAST_BYTES", 0)
    monkeypatch.setattr("cbr.db.file.publish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cbr.CaseBase(tmp_path / "base.db").load(orders, end="Deliver", label="delay", jobs=2)
    assert [path.name for path in tmp_path.iterdir()] == ["orders.csv"]
