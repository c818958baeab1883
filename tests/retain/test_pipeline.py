"""The same events give the same stored cases, however they reach the base."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from chunking import in_small_chunks
from hypothesis import given, settings
from hypothesis import strategies as st
from making import at, events_of, exported, table, tickets, until
from ticketing import LIST, export, finished

import cbr
from cbr.data.formats import delimited
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import expand_sources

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


FILES = {
    "by case": [ROWS],
    "by time": [BY_TIME],
    "overlapping, with repeats": [[row for row in ROWS[:700] for _ in (0, 1)], ROWS[400:]],
    "odd ids": [[[f'{c}"\\\té', *rest] for c, *rest in ROWS]],
    "an event without a time": [changed(500, 2, "")],
    "a future event": [changed(503, 2, "2090-01-01 00:00")],
    "seconds and zones": [[[c, a, f"{t}:07.25+05:30", k] for c, a, t, k in ROWS]],
    "local seconds": [[[c, a, f"{t}:07", k] for c, a, t, k in changed(503, 2, "1900-01-01 00:00")]],
    "padded and guarded cells": [[[f"{c} ", f"\xa0{a}", t, "'=1"] for c, a, t, _ in ROWS]],
    "a short row": [[*ROWS[:500], ROWS[500][:3], *ROWS[501:]]],
    "shuffled": [[ROWS[i] for i in np.random.default_rng(0).permutation(len(ROWS))]],
    "newest first": [ROWS[::-1]],
    "month first, shown late": [
        [[c, a, f"{t[3:6]}{t[:3]}{t[6:]}", k] for c, a, t, k in day_first(ROWS)]
    ],
    "dates that turn out to be text": [[[c, a, t, "3.4.2024"] for c, a, t, _ in ROWS] + [ROWS[0]]],
    "a long quoted cell": [changed(500, 3, "x,open,2024-01-01 00:00,y\n" * 4000)],
    "a bad row": [changed(900, 2, "soon")],
}


def written(folder, tables):
    files = [folder / f"part-{number}.csv" for number in range(len(tables))]
    for path, rows in zip(files, tables, strict=True):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([["Case ID", "Activity", "Timestamp", "kind"], *rows])
    return files


def stored(base):
    with closing(sqlite3.connect(base.path)) as connection:
        rows = sorted(connection.execute("SELECT id, start_us, end_us, status, label FROM cases"))
    return rows, exported(base), base.check()


def loaded(path, files, caplog, **options):
    base = cbr.CaseBase(path)
    caplog.clear()
    try:
        base.load(files, **options)
    except cbr.InputError as error:
        return str(error), path.exists()
    notices = caplog.messages.copy()
    with closing(sqlite3.connect(path)) as connection:
        remembered = dict(
            connection.execute("SELECT * FROM settings WHERE key != 'segments_stamp'")
        )
    return notices, remembered, stored(base)


@pytest.mark.parametrize("name", FILES)
def test_chunks_give_the_same_base_log_and_notices(name, tmp_path, monkeypatch, caplog):
    def results(base):
        load = loaded(tmp_path / base, files, caplog, end="close", timezone="Europe/Berlin")
        return load, name == "a bad row" or events_of(read_log(files))

    caplog.set_level("INFO", "cbr")
    (folder := tmp_path / "site=north").mkdir()  # as Spark names a column's value
    files = written(folder, FILES[name])
    wanted = results("whole.db")
    in_small_chunks(monkeypatch, 5000)
    assert results("chunks.db") == wanted


def save(rows, path):
    names = ["case", "activity", "time", "kind"]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(records), path, row_group_size=11)
        return path
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            csv.writer(file).writerows([names, *rows])
    return path


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10_000),
    kind=st.sampled_from(["csv", "csv.gz", "jsonl", "parquet"]),
    order=st.sampled_from(["by case", "by time", "shuffled"]),
    size=st.integers(150, 3000),
    jobs=st.integers(1, 3),
    loads=st.integers(1, 3),
    has_little_memory=st.booleans(),
)
def test_the_same_events_give_the_same_cases(
    tmp_path_factory, seed, kind, order, size, jobs, loads, has_little_memory
):
    """For any format, chunks, jobs and number of loads, and any order that keeps ties in place."""
    rng, folder, wanted = np.random.default_rng(seed), tmp_path_factory.mktemp("same"), {}
    kinds = ["plain", 'a "quoted", one', "two\nlines", "é"]
    moments = []  # the events of a case that share a time
    for case in (f"c{number}" for number in rng.permutation(40)):
        hours = np.cumsum(rng.integers(1, 50, rng.integers(1, 5))).tolist()
        for hour in hours:
            steps = rng.choice(["a", "b", "close"], rng.integers(1, 4)).tolist()
            moments.append([(case, step, at(hour), kinds[rng.integers(4)]) for step in steps])
            wanted.setdefault(case, []).extend(
                {"activity": step, "time": time, "kind": kind}
                for _, step, time, kind in moments[-1]
            )
    # The first rows of each file show that it runs oldest first.
    first = [("first", "a", at(hour), "plain") for hour in range(60)] + [
        ("first", "close", at(60), "é")
    ]
    wanted["first"] = [{"activity": a, "time": t, "kind": k} for _, a, t, k in first]
    if order == "by time":
        moments.sort(key=lambda events: events[0][2])
    elif order == "shuffled":
        moments = [moments[i] for i in rng.permutation(len(moments))]
    base = cbr.CaseBase(folder / "base.db")
    with pytest.MonkeyPatch.context() as patch:
        in_small_chunks(patch, size, is_large=bool(seed % 2))
        if has_little_memory:
            patch.setattr("cbr.data.parallel.MEMORY_BYTES", 1)
            patch.setattr("cbr.retain.staging.SMALL_EVENTS", 100)
        for number, part in enumerate(np.array_split(np.arange(len(moments)), loads)):
            events = [*first, *(event for i in part for event in moments[i])]
            rows = [(case, step, time.isoformat(), kind) for case, step, time, kind in events]
            base.load(save(rows, folder / f"{number}.{kind}"), end="close", jobs=jobs)
    rows, events, problems = stored(base)
    assert (events, problems) == (wanted, [])
    ends = {
        case: next((e["time"].timestamp() * 1e6 for e in some if e["activity"] == "close"), None)
        for case, some in wanted.items()
    }
    assert {row[0]: row[2] for row in rows} == ends


def test_an_irregular_row_slows_only_its_own_part(base, tmp_path, monkeypatch):
    (path,) = written(tmp_path, FILES["a short row"])
    in_small_chunks(monkeypatch, 9000)
    careful, sizes = delimited._parse_slowly, []
    monkeypatch.setattr(
        delimited, "_parse_slowly", lambda text, *x: sizes.append(len(text)) or careful(text, *x)
    )
    assert base.load(path, end="close").events == len(ROWS)
    assert len(sizes) == 1 and sizes[0] < 4000


def test_the_last_chunk_sees_a_file_end_within_a_time(base, tmp_path, monkeypatch):
    text = "".join(f"{case},{step},{time}\n" for case, step, time, _ in ROWS)
    (log := tmp_path / "log.csv").write_text("case,activity,time\n" + text[: -len(" 00:00\n")])
    in_small_chunks(monkeypatch, len(text) // 2 + 500)
    with pytest.raises(cbr.InputError, match=f"line {len(ROWS) + 1}: the text is cut off"):
        base.load(log, end="close")
    log.write_text("case,activity,time\n" + text[:-1])
    assert base.load(log, end="close").events == len(ROWS)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "parquet"])
def test_processes_give_what_threads_give(kind, base, tmp_path, monkeypatch):
    path = save(day_first(ROWS), tmp_path / f"log.{kind}")
    base.load(path)
    in_small_chunks(monkeypatch, 9000, processes=True)
    (other := cbr.CaseBase(tmp_path / "other.db")).load(path, jobs=2)
    assert stored(other) == stored(base)


@pytest.mark.parametrize("lacking", [[], ["Updated"]])
def test_a_list_in_chunks_gives_the_same_history(lacking, tmp_path, monkeypatch, caplog):
    rows = [*finished(200), *((f"a{i}", "Pending", "red", i, i + 1, None) for i in range(50))]
    rows += [("a7", "Done", "blue", 7, 90, 90)]
    files = [tmp_path / "monday.csv", tmp_path / "friday.csv"]
    export(LIST, *rows[:-1]).drop(columns=lacking).to_csv(files[0], index=False)
    export(LIST, *rows[100:207], *rows[208:]).drop(columns=lacking).to_csv(files[1], index=False)
    wanted = loaded(tmp_path / "whole.db", files, caplog)
    in_small_chunks(monkeypatch, 2000)
    assert loaded(tmp_path / "chunks.db", files, caplog) == wanted


def test_forgotten_cases_never_reach_the_file_in_a_large_load(base, tmp_path, monkeypatch):
    (path,) = written(tmp_path, [[[f"secret-{c}", *rest] for c, *rest in ROWS]])
    base.load(path, end="close")
    base.forget(*(f"secret-t{i}" for i in range(1, 290)))
    in_small_chunks(monkeypatch, 5000)
    assert base.load(path).cases == 2
    assert b"secret-t100" not in base.path.read_bytes()


def test_loading_again_changes_no_segment(base, tmp_path, monkeypatch):
    def stamps():
        with closing(sqlite3.connect(base.path)) as connection:
            return connection.execute("SELECT stamp FROM segments").fetchall()

    (path,) = written(tmp_path, [ROWS])
    in_small_chunks(monkeypatch, 5000)
    base.load(path, end="close")
    before = stamps()
    base.load(path)
    assert stamps() == before


def test_a_file_that_is_replaced_while_it_is_read_is_refused(base, tmp_path, monkeypatch):
    def replace(*_):
        written(tmp_path, [ROWS[:5]])

    (path,) = written(tmp_path, [day_first(ROWS)])
    in_small_chunks(monkeypatch, 5000)
    with pytest.raises(cbr.InputError, match="changed while it was being read"):
        base.load(path, end="close", jobs=2, progress=replace)
    assert not base.path.exists()


def list_openings(numbers):
    return "".join(f"{number},open,2024-01-01 09:00\n" for number in numbers)


def start_reading(path, encoding):
    """Write a log, and return its remaining chunks after the first has been split off."""
    path.write_text("case,activity,time\n" + list_openings(range(100_000)), encoding)
    (source,) = expand_sources([path])
    chunks = source.split_chunks(OptionsWithMemory(chunk_bytes=5000))
    next(chunks)
    return chunks


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "numbers", [range(0), range(99_999, -1, -1), range(50_000, 200_000)], ids=str
)
def test_a_file_that_is_rewritten_between_two_chunks_is_refused(tmp_path, encoding, numbers):
    chunks = start_reading(path := tmp_path / "log.csv", encoding)
    path.write_text("case,activity,time\n" + list_openings(numbers), encoding)
    with pytest.raises(cbr.InputError, match="changed while it was being read"):
        list(chunks)


def test_a_file_may_grow_while_it_is_read(base, tmp_path, monkeypatch):
    def append(*_):
        with path.open("a") as file:
            file.write(list_openings(["new"]))

    path = tmp_path / "log.csv"
    path.write_text("case,activity,time\n" + list_openings(range(2000)))
    in_small_chunks(monkeypatch, 5000)
    base.load(path, end="close", jobs=2, progress=append)
    assert set(base.events()["case"].to_pylist()) >= set(map(str, range(2000)))


def test_a_load_with_new_rules_finds_the_stored_events(base, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.db.segments.EVENTS", 40)
    last = next(event for event in EVENTS if event[:2] == ("t150", "close"))
    base.load(table(*(event for event in EVENTS if event != last)), end="work")
    base.load(table(last), end="close")
    (whole := cbr.CaseBase(tmp_path / "whole.db")).load(table(*EVENTS), end="close")
    assert stored(base) == stored(whole)
