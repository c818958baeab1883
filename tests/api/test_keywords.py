"""The typed API, and how each way in spells an option."""

import gc
import inspect
import pickle
import subprocess
import sys
from dataclasses import fields

import pytest
from making import table, tickets, until
from monitoring import running

import cbr
from cbr.data.options import ReadOptions
from cbr.service.options import ReadKeywords, RuleKeywords
from cbr.sla.rules import Rules

AMBIGUOUS = "case,activity,time\na,open,01/02/2024\n"


@pytest.mark.parametrize(("keywords", "kind"), [(ReadKeywords, ReadOptions), (RuleKeywords, Rules)])
def test_the_typed_keywords_are_the_fields_of_their_options(keywords, kind):
    assert set(keywords.__annotations__) - {"config"} == {field.name for field in fields(kind)} - {
        "sla",
        "inferred_end",
        "scope",
        "has_default_clock",
    }


def test_a_signature_lists_every_keyword():
    for function in (cbr.CaseBase.load, cbr.backtest, cbr.discover, cbr.SparkHistory):
        parameters = inspect.signature(function).parameters
        assert {"end", "time_format"} <= set(parameters)
        assert all(one.kind != one.VAR_KEYWORD for one in parameters.values())


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda base: base.load("log.csv", ends="x"), "end"),
        (lambda base: base.config(dedline="5d"), "deadline"),
        (lambda base: base.classify(time_zone="UTC"), "timezone"),
        (lambda base: base.explain("a", mesure="igsl"), "measure"),
        (lambda base: base.revise("a", notes="x"), "note"),
        (lambda base: cbr.backtest("log.csv", querries=5), "queries"),
        (lambda base: cbr.discover("log.csv", mincount=5), "min_count"),
        (lambda base: cbr.generate("log.csv", 5, sed=1), "seed"),
        (lambda base: cbr.SparkHistory("logs", partition=2), "partitions"),
    ],
)
def test_a_mistyped_keyword_is_answered_with_the_nearest(base, call, meant):
    with pytest.raises(TypeError, match=f"has no keyword .*did you mean '{meant}'"):
        call(base)


def test_each_way_in_spells_an_option_its_own_way(desk, run, tmp_path):
    log = tmp_path / "--time-format.csv"
    log.write_text(AMBIGUOUS)
    with pytest.raises(
        cbr.InputError, match=r"--time-format\.csv.*time_format='day-first'"
    ) as said:
        desk.load(log)
    assert pickle.loads(pickle.dumps(said.value)).options == ["time_format"]
    assert "give --time-format day-first or" in run("load", desk.path, log).err
    with running(desk) as client:
        assert "give time_format=day-first or" in client.post("/events", content=AMBIGUOUS).text
        bad = client.post("/events", content="case,activity,time\na,open,--time-unit\n").text
    assert "'--time-unit' (time_format says how)" in bad and "skip" not in bad


def test_a_base_in_memory_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base = cbr.CaseBase(":memory:")
    base.load(table(*until(tickets(30), 50)), end="close")
    assert len(base.classify()) and not list(tmp_path.iterdir())
    folder = base.path.parent
    del base
    gc.collect()
    assert not folder.exists()


def test_an_offset_is_a_zone_everywhere(base, tmp_path):
    (log := tmp_path / "log.csv").write_text("case,activity,time\na,open,2024-01-01 10:00\n")
    base.load(log, end="close", timezone="+02:00", hours="Mon-Fri 9-17", deadline="1d")
    assert base.classify(at="2024-01-01 11:00")[0].due.isoformat() == "2024-01-02T08:00:00+00:00"


def test_a_column_is_found_alike_by_every_option(base):
    events = table(*tickets(30))
    base.load(events, end="close", ignore="Kind", activity="ACTIVITY")
    assert "kind" in base.info().left_out and len(cbr.discover(events, by="Kind").groups) == 2


def test_discover_takes_no_open_case_for_an_end():
    events = table(*until(tickets(30), 50))
    assert len(cbr.discover(events).relations.ends) > 1
    assert cbr.discover(events, end="close").relations.ends == ["close"]
    with pytest.raises(cbr.InputError, match="did you mean 'close'"):
        cbr.discover(events, end="closed")


def test_jobs_and_kernels_may_nest_and_leave_only_the_kernels_threads():
    code = """
import threading, time
from cbr.data.parallel import map_in_order
from cbr.kernels.threads import count_threads, map_in_threads
def job(n):
    return sum(map_in_threads(lambda m: sum(map_in_threads(abs, [m, -m])), range(n)))
assert list(map_in_order(job, range(40), 8)) == [n * (n - 1) for n in range(40)]
while threading.active_count() > 1 + count_threads():  # joblib's threads stop in the background
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
