import os
import resource
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from making import at, exported, table, tickets, until

import cbr
from cbr.db import file

# A load that kills itself at its n-th SQL statement or commit, with no chance to clean up.
DYING = """
import itertools, os, sys, sqlalchemy, cbr
from cbr.db import file, segments
import cbr.api.base
segments.EVENTS = 100
for line in sys.stdin:
    if (child := os.fork()) == 0:
        count = itertools.count(1)
        def tick(connection, *_):
            connection.connection.driver_connection.execute("PRAGMA cache_size = 1")
            if next(count) == int(line):
                os.kill(os.getpid(), 9)
        for name in ("after_cursor_execute", "commit"):
            sqlalchemy.event.listen(sqlalchemy.Engine, name, tick)
        file.fetch_rows = lambda *asked, real=file.fetch_rows: (real(*asked), tick(*asked))[0]
        cbr.CaseBase(sys.argv[1]).load(sys.argv[2], end="Deliver")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def orders(tmp_path):
    return cbr.generate(tmp_path / "orders", 200, files=2, running=10)


@pytest.mark.parametrize("existing", [False, True])
def test_a_load_killed_at_any_point_is_all_or_nothing(base, orders, tmp_path, existing):
    whole = cbr.CaseBase(tmp_path / "whole.db")
    whole.load(orders if existing else orders[1], end="Deliver")
    if existing:
        base.load(orders[0], end="Deliver")
    states = [exported(base) if existing else None, exported(whole)]
    command = [sys.executable, "-c", DYING, base.path, orders[1].parent if existing else orders[1]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as loader:
        for point in range(3, 1000, 9):
            print(point, file=loader.stdin, flush=True)
            status = int(loader.stdout.readline())
            assert (exported(base) if base.path.exists() else None) in states
            assert not base.path.exists() or base.check() == []
            if status != -9:
                break
    assert (status, point > 50) == (0, True)
    assert exported(base) == states[1]
    assert not list(tmp_path.glob(".*draft*"))


@pytest.mark.parametrize("existing", [False, True])
def test_a_full_disk_is_named_and_loses_nothing(base, orders, tmp_path, existing):
    if existing:
        base.load(orders, end="Deliver")
    before = existing and exported(base)
    (large,) = cbr.generate(tmp_path / "large.csv", 8000, seed=1)
    ran = subprocess.run(
        [sys.executable, "-m", "cbr", "load", base.path, large],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)),
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 2
    assert "disk full" in ran.stderr
    assert (base.path.exists() and exported(base)) == before


def test_two_writers_both_land(base):
    logs = [table(*tickets(40, prefix=prefix)) for prefix in "abcd"]
    threads = [
        threading.Thread(target=cbr.CaseBase(base.path).load, args=[log], kwargs={"end": "close"})
        for log in logs
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(exported(base)) == 160
    assert base.check() == []


def test_a_writer_that_cannot_get_the_lock_says_so(base):
    base.load(table(("a", "open", 0)))
    with file.connect(base.path) as first, file.transaction(first, write=True):
        with (
            pytest.raises(file.BusyError, match="another process is writing"),
            file.connect(base.path, 0.01) as second,
            file.transaction(second, write=True),
        ):
            pass
        assert list(exported(base)) == ["a"]


@pytest.mark.parametrize("kind", ["text", "database", "folder"])
def test_a_file_that_is_no_case_base_is_never_touched(base, kind):
    if kind == "text":
        base.path.write_text("case,activity,time\n")
    elif kind == "folder":
        base.path.mkdir()
    else:
        with closing(sqlite3.connect(base.path)) as connection:
            connection.execute("CREATE TABLE cases (x)")
    before = base.path.is_dir() or base.path.read_bytes()
    with pytest.raises(cbr.InputError, match="not a case base"):
        base.load(table(("a", "open", 0)))
    assert (base.path.is_dir() or base.path.read_bytes()) == before


def test_a_damaged_stale_or_missing_index_changes_no_verdict(base, tmp_path):
    base.load(table(*until(tickets(60), 110)), end="close")
    expected = list(base.classify())
    other = cbr.CaseBase(tmp_path / "other.db")
    other.load(table(*until(tickets(60, seed=1), 110)), end="close")
    other.classify()
    index = tmp_path / "base.db.index" / "learned.index"
    sound, foreign = index.read_bytes(), (tmp_path / "other.db.index" / index.name).read_bytes()
    noise = np.random.default_rng(0).bytes(len(sound))
    half = len(sound) // 2
    for damaged in (b"", sound[:half], sound[:half] + noise[half:], noise, foreign):
        index.unlink()
        index.write_bytes(damaged)
        assert list(cbr.CaseBase(base.path).classify()) == expected


def test_check_finds_a_damaged_segment_and_readers_refuse_it(base, run):
    base.load(table(*tickets(10)), end="close")
    assert run("check", base.path).status == 0
    with closing(sqlite3.connect(base.path)) as connection, connection:
        (data,) = connection.execute("SELECT data FROM segments").fetchone()
        connection.execute("UPDATE segments SET data = ?", [data[:-40] + bytes(40)])
    ran = run("check", base.path)
    assert (ran.status, "segment 1 of the case base is damaged" in ran.out) == (1, True)
    with pytest.raises(cbr.InputError, match="damaged"):
        exported(base)


def test_a_backup_beside_a_writer_is_whole_and_overwrites_nothing(base, tmp_path):
    base.load(table(*tickets(10)), end="close")
    with file.connect(base.path) as connection, file.transaction(connection, write=True):
        connection.exec_driver_sql(
            "INSERT INTO revisions (case_id, note) VALUES ('t1', 'uncommitted')"
        )
        base.backup(tmp_path / "copy.db")
    copy = cbr.CaseBase(tmp_path / "copy.db")
    assert (exported(copy), copy.config(), copy.check()) == (exported(base), base.config(), [])
    assert b"uncommitted" not in copy.path.read_bytes()
    with pytest.raises(cbr.InputError, match="exists"):
        base.backup(base.path)


def test_forgotten_cases_leave_no_trace(base, tmp_path):
    secret = [
        ("Zq9-secret", step, 70 + i, {"who": "Xw7-name"})
        for i, step in enumerate(["open", "close"])
    ]
    base.load(table(*until(tickets(60), 110), *secret), end="close")
    base.revise("Zq9-secret", note="Vk3-note")
    base.classify()

    def traces():
        paths = [path for path in tmp_path.rglob("*") if path.is_file()]
        return {w for p in paths for w in (b"Zq9", b"Xw7", b"Vk3") if w in p.read_bytes()}

    assert len(traces()) == 3
    with pytest.raises(cbr.InputError, match="no case 'nobody'"):
        base.forget("Zq9-secret", "nobody")
    assert base.forget("Zq9-secret") == 1
    assert traces() == set()
    before = exported(base)
    young = {case: events for case, events in before.items() if events[-1]["time"] >= at(50)}
    assert base.forget(before=at(50)) == len(before) - len(young) > 0
    assert (exported(base), base.check()) == (young, [])
    assert {p.case for v in base.classify() for p in v.precedents} <= set(young)


def test_a_failed_first_load_leaves_no_file(base, tmp_path):
    with pytest.raises(cbr.InputError):
        base.load(table(*tickets(3)), label="kind")
    assert os.listdir(tmp_path) == []
