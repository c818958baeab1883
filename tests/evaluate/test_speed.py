"""`cbr evaluate`."""

import json
import os
import signal
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pyarrow.parquet
import pytest
from making import table, tickets

from cbr.evaluate.speed import accuracy, compare


def test_each_stage_is_timed_beside_serial_and_one_thread(run, tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "list_cached_kernels", set)  # other tests compile meanwhile
    flags = "--sizes=1k", "--queries=200", "--running=300", "--backend=cpu", "--format=json"
    found = json.loads(run("evaluate", *flags, "--plot", tmp_path / "plot.svg").out)
    serial, cpu, alone = found["runs"]
    assert [one["backend"] for one in found["runs"]] == ["serial", "cpu", "one-thread"]
    assert cpu["matches_serial"] and alone["matches_serial"] and cpu["cases"] == 1000
    assert [one["running"]["cases"] for one in found["runs"]] == [200, 300, 200]
    assert cpu["speedup"] == serial["total_s"] / cpu["total_s"]
    assert cpu["parallel_speedup"] == alone["total_s"] / cpu["total_s"]
    finished, running, learned = found["accuracy"]
    assert cpu["accuracy"] == serial["accuracy"] == finished["accuracy"] > 0.8
    assert finished["duration_alone"] > 0.9 > running["accuracy"] > 0.6
    assert learned["measure"] == "learned" and learned["accuracy"] > learned["majority"]
    assert len(ET.parse(tmp_path / "plot.svg").findall(".//{*}polyline")) == 6


def test_no_case_of_a_log_votes_on_itself(run, tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "list_cached_kernels", set)
    events = tickets(300)
    coins = {
        case: np.random.default_rng(i).choice(["none", "minor"])
        for i, (case, *_) in enumerate(events)
    }
    pyarrow.parquet.write_table(
        table(*[(*e[:3], {"coin": str(coins[e[0]])}) for e in events]),
        log := tmp_path / "log.parquet",
    )
    ran = run("evaluate", log, "--end=close", "--label=coin", "--backend=serial", "--format=json")
    found = json.loads(ran.out)
    assert found["queries"] == found["runs"][0]["cases"] == 300
    assert [row["asked"] for row in found["accuracy"]] == ["finished", "running"]
    for row in found["accuracy"]:
        assert 0.2 < row["accuracy"] < 0.6 and 0.2 < row["duration_alone"] < 0.6


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("size", [3, 20, 200])
def test_the_vote_on_duration_alone_matches_a_plain_one(size, stored):
    random = np.random.default_rng(size)
    times, classes = random.integers(0, 10**12, size), random.integers(0, 4, size).astype(np.int8)
    asked = times if stored else random.integers(0, 10**12, size)
    wanted = [
        np.bincount(classes[np.argsort(abs(times - one))[stored : 15 + stored]]).argmax()
        for one in asked
    ]
    keys = np.arange(size)
    assert (
        accuracy._predict_by_time(
            (keys, times), classes, (keys + size * (not stored), asked)
        ).tolist()
        == wanted
    )


def timed(job, name, size):
    lap = dict.fromkeys(("load_s", "index_s", "retrieve_s", "vote_s", "total_s"), 1.0)
    laps = dict.fromkeys(("one", "batch"), {"cold": lap, "warm": lap})  # noqa: RUF024
    figures = {"accuracy": 1, "peak_memory_mb": 1, "verdicts": job.backend}
    running = dict.fromkeys(("cases", "train_s", "cold_s", "warm_s"), 1)
    figures |= {"running": running, "running_verdicts": ""}
    return {"cases": size, "backend": name} | lap | laps | figures


def test_a_run_that_compiles_a_kernel_is_repeated(run, monkeypatch):
    cache, names = set(), []

    def compiling(job, name, size):
        cold = name == "cpu" and not cache
        names.append(name)
        cache.update(["kernel"] * cold)
        return timed(job, name, size) | {"total_s": 9.0 if cold else 1.0, "verdicts": ""}

    monkeypatch.setattr(compare, "_run", compiling)
    monkeypatch.setattr(compare, "list_cached_kernels", cache.copy)
    monkeypatch.setattr(compare, "_accuracy", lambda *_: [])
    found = json.loads(run("evaluate", "--sizes=20", "--backend=cpu", "--format=json").out)
    assert names == ["serial", "cpu", "cpu", "one-thread"]
    assert [one["total_s"] for one in found["runs"]] == [1, 1, 1]


def test_compiling_shows_in_the_cache_and_loading_does_not(tmp_path):
    code = (
        "import numpy; from cbr.kernels import coding, compiling;"
        "coding.find_longest_waits(numpy.zeros(2, 'i4'), numpy.zeros(2, 'u4'));"
        "print(compiling.list_cached_kernels())"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in "12")
    assert b"find_longest_waits" in first and first == second


def test_it_fails_when_a_backend_differs(run, monkeypatch):
    monkeypatch.setattr(compare, "_run", timed)
    monkeypatch.setattr(compare, "_accuracy", lambda *_: [])
    ran = run("evaluate", "--sizes=20", "--backend=cpu")
    assert ran.status == 1 and "verdicts of cpu differ" in ran.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_what_has_finished_is_printed_if_it_is_stopped(run, monkeypatch, request, number):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def stopped(job, name, size):
        if (name, size) == ("cpu", 40):
            os.kill(os.getpid(), number)
        return timed(job, name, size)

    monkeypatch.setattr(compare, "_run", stopped)
    monkeypatch.setattr(compare, "_accuracy", lambda *_: [])
    ran = run("evaluate", "--sizes=20,40", "--backend=cpu", "--format=json")
    assert "stopped: the report has only" in ran.err
    assert ran.status == 130 and [one["cases"] for one in json.loads(ran.out)["runs"]] == [
        20,
        20,
        20,
        40,
    ]
