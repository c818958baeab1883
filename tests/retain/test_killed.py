"""A process that is killed leaves no worker and no case data behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from making import table, tickets

import cbr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's nameless files")

PRELUDE = """
import os, sys, time
import cbr

def wait_for_kill(*_):
    print("ready", flush=True)
    time.sleep(120)
"""
LOAD_IN_PROCESSES = """
from cbr.data.reading import pipeline

pipeline.LARGE_BYTES, pipeline.LARGE_CHUNK_BYTES = 0, 20_000
pipeline.MIN_PROCESS_WORKERS, pipeline.MIN_PROCESS_BYTES = 2, 0
cbr.CaseBase(sys.argv[1]).load(sys.argv[2], end="Deliver", jobs=2, progress=wait_for_kill)
"""
EXPORT = """
from cbr.data import export

export._format_csv = lambda *_, **__: wait_for_kill()
cbr.CaseBase(sys.argv[1]).export(sys.argv[2])
"""


@pytest.fixture
def kill_midway(tmp_path):
    """Run a script until it waits, kill it, and return the files that are new afterwards."""

    def kill_midway(script, *arguments, kill=os.kill):
        (temporary := tmp_path / "tmp").mkdir()
        before = set(tmp_path.rglob("*"))
        process = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + script, *arguments],
            stdout=subprocess.PIPE,
            env=os.environ | {"TMPDIR": str(temporary)},
            start_new_session=True,
        )
        try:
            assert process.stdout.readline() == b"ready\n"
            kill(process.pid, signal.SIGKILL)
            # Every child has inherited the pipe, so this times out if one of them lives on.
            process.communicate(timeout=20)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        created = set(tmp_path.rglob("*")) - before
        return [path for path in created if not path.name.endswith((".db-wal", ".db-shm"))]

    return kill_midway


@pytest.mark.parametrize("kill", ["kill", "killpg"])
def test_a_killed_load_leaves_no_worker_and_no_file(kill_midway, kill, tmp_path):
    (orders,) = cbr.generate(tmp_path / "orders.csv", 300)
    assert kill_midway(LOAD_IN_PROCESSES, tmp_path / "new.db", orders, kill=getattr(os, kill)) == []


@pytest.mark.parametrize("setup", ["", "del os.O_TMPFILE"])
def test_a_killed_export_leaves_the_old_file_and_no_copy(kill_midway, setup, base, tmp_path):
    base.load(table(*tickets(5)), end="close")
    (export := tmp_path / "export.csv").write_text("old")
    assert kill_midway(setup + EXPORT, base.path, export) == []
    assert export.read_text() == "old"


def test_a_killed_backup_leaves_no_copy(kill_midway, base, tmp_path):
    base.load(table(*tickets(5)), end="close")
    script = "from cbr.db import file\nfile.publish = wait_for_kill\n"
    script += "cbr.CaseBase(sys.argv[1]).backup(sys.argv[2])"
    assert kill_midway(script, base.path, tmp_path / "backup.db") == []


def test_a_temporary_base_goes_with_its_killed_process(kill_midway, tmp_path):
    (orders,) = cbr.generate(tmp_path / "orders.csv", 5)
    script = "base = cbr.CaseBase(':memory:')\nbase.load(sys.argv[1])\nwait_for_kill()"
    assert kill_midway(script, orders) == []
