import csv
import io
import json
import subprocess
import sys

import pyarrow.csv
import pytest
from making import exported, table, tickets, until

HOSTILE = "=cmd|[bold]\x1b[31m"


@pytest.fixture
def desk(base):
    base.load(table(*until(tickets(60), 110), (HOSTILE, "open", 109)), end="close")
    return base


def test_load_then_classify_as_json(run, tmp_path):
    pyarrow.csv.write_csv(table(*until(tickets(60), 110)), tmp_path / "log.csv")
    path = tmp_path / "desk.db"
    loaded = run("load", path, tmp_path / "log.csv", "--end", "close", "--deadline", "1d")
    info = json.loads(run("info", path, "--format", "json").out)
    assert (loaded.status, info["cases"], info["activities"], info["deadline_s"]) == (
        0,
        56,
        3,
        86_400,
    )
    ran = run("classify", path, "--format", "json", "--backend", "serial")
    verdicts = json.loads(ran.out)
    assert len(verdicts) == info["open"] > 0
    assert "as of 2024-01-05 14:00:00 UTC; backend serial" in ran.err
    fields = "case state delay p_late remaining_s remaining_low_s remaining_high_s due measure"
    assert set(fields.split()) < verdicts[0].keys()
    assert {"case", "similarity", "delay"} < verdicts[0]["precedents"][4].keys()
    top = run("classify", path, "--format", "json", "--state", "on_track", "--top", "2")
    assert json.loads(top.out) == [v for v in verdicts if v["state"] == "on_track"][:2]
    assert "precedents ran late" in run("classify", path, "--explain", verdicts[0]["case"]).out


def test_users_text_stays_text(run, desk):
    shown = run("classify", desk.path).out + run("classify", desk.path, "--explain", HOSTILE).out
    assert "=cmd|[bold]\\x1b[31m" in shown
    assert "\x1b" not in shown
    rows = csv.DictReader(io.StringIO(run("classify", desk.path, "--format", "csv").out))
    assert f"'{HOSTILE}" in {row["case"] for row in rows}


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, [], "bad.csv"),
        ("case,activity,time\na,b,2024-01-01\n", ["--case", "ticket"], "ticket"),
        ("case,time\na,2024-01-01\n", [], "--activity"),
        ("case,activity,time\na,b,2024-01-01\na,c,yesterday\n", [], "yesterday"),
        ("\x00\x01\x02 no log", [], "bad.csv"),
    ],
)
def test_a_bad_load_exits_2_and_leaves_the_base_as_it_was(
    run, desk, tmp_path, content, flags, cause
):
    before = exported(desk)
    pyarrow.csv.write_csv(table(("new", "open", 0)), tmp_path / "good.csv")
    if content:
        (tmp_path / "bad.csv").write_text(content)
    logs = [tmp_path / "bad.csv"] if flags else [tmp_path / "good.csv", tmp_path / "bad.csv"]
    ran = run("load", desk.path, *logs, *flags)
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err.splitlines()[-1]
    assert exported(desk) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--at", "soon"], "--at takes"),
        (["--measure", "cosine"], "--measure"),
        (["-k", "0"], "-k"),
        (["--state", "late"], "--state"),
        (["--explain", "nobody"], "no case 'nobody'"),
        (["--deadline", "sla"], "nor a column"),
    ],
)
def test_a_bad_question_exits_2(run, desk, flags, cause):
    ran = run("classify", desk.path, *flags)
    assert (ran.status, cause in ran.err.splitlines()[-1]) == (2, True)


def test_cuda_without_a_gpu_is_an_error(run, desk, monkeypatch):
    monkeypatch.setattr("cbr.kernels.backends.has_cuda", lambda: False)
    ran = run("classify", desk.path, "--backend", "cuda")
    assert (ran.status, ran.out, "no CUDA GPU" in ran.err) == (2, "", True)


def test_a_missing_base_is_not_created_by_asking(run, base):
    ran = run("classify", base.path)
    assert (ran.status, "cbr load" in ran.err, base.path.exists()) == (2, True, False)


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "pyarrow", "sqlalchemy", "fastapi"}
    code = f"import sys, cbr.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_shows_orders_at_risk(run, monkeypatch):
    monkeypatch.setattr("cbr.cli.commands.demo.CASES", 1000)
    ran = run("demo")
    assert (ran.status, "at_risk" in ran.out, "precedents ran late" in ran.out) == (0, True, True)


def test_a_notice_is_printed_once(run, desk, tmp_path):
    rule = 'deadline = "kind: easy=1d, *=2d"\n'
    (tmp_path / "desk.toml").write_text(f'{rule}[sla.response]\nto = "work"\n{rule}')
    ran = run("config", desk.path, "--config", tmp_path / "desk.toml")
    assert ran.status == 0 and ran.err.count("gives no duration for 'hard'") == 1
