"""Several SLAs, and the settings file that holds them."""

import csv
import json
import subprocess
import sys
import tomllib

import pytest
import typer
from desks import SETTINGS, desk_events
from making import at, table

import cbr
from cbr.cli.app import COMMANDS, build_application
from cbr.service.settings_file import KEYS

TOML = """
end = ["Resolved"]
reopen = "Reopened"
pause = ["Waiting for customer", "Resolved"]
deadline = "Priority: P1=4h, P2=8h, P3=24h, P4=40h"
hours = "Mon-Fri 09:00-17:00"
timezone = "Europe/Berlin"

[sla.response]
to = ["In Progress"]
deadline = "Priority: P1=1h, P2=2h, P3=6h, P4=10h"
"""
STEPS = [("open", 0), ("take", 1), ("escalate", 3), ("wait", 4), ("work", 10), ("close", 12)]


def ticket(case, steps, team):
    return [(case, step, hours, {} if hours else {"team": team}) for step, hours in STEPS[:steps]]


def test_every_ticket_of_the_shared_desk_is_late_as_in_truth(base, shared, tmp_path):
    subprocess.run([sys.executable, shared / "spikes" / "desk.py", tmp_path, "3"], check=True)
    (tmp_path / "desk.toml").write_text(TOML)
    base.load(tmp_path / "events.csv", config=tmp_path / "desk.toml")
    verdicts = base.classify(tmp_path / "events.csv", sla="all", k=1)
    with open(tmp_path / "truth.csv") as file:
        truth = {
            (row["case"], sla): row[column] == "True"
            for row in csv.DictReader(file)
            for sla, column in (("default", "late"), ("response", "response_late"))
        }
    assert {(v.case, v.sla): v.delay != "none" for v in verdicts} == truth


def test_each_sla_has_its_own_start_stop_pauses_and_cases(base):
    events = [e for n in range(1, 7) for e in ticket(f"a{n}", n, "A")] + ticket("b", 5, "B")
    slas = {
        "response": {"to": "take", "deadline": "2h"},
        "expert": {"from": "escalate", "deadline": "team: A=3h", "where": "team=A"},
        "total": {"pause": [], "deadline": "20h", "where": ["team!=A"]},
    }
    base.load(table(*events), end="close", pause="wait", deadline="30h", sla=slas)
    found = {(v.sla, v.case): (v.started, v.due) for v in base.classify(sla="all")}
    assert {key: value for key, value in found.items() if key[0] != "default"} == {
        ("response", "a1"): (at(0), at(2)),
        ("expert", "a3"): (at(3), at(6)),
        ("expert", "a4"): (at(3), at(14)),
        ("expert", "a5"): (at(3), at(12)),
        ("total", "b"): (at(0), at(20)),
    }
    assert [v.sla for v in base.classify()] == ["default"] * 6
    why = base.explain("a1", sla="response", at=at(1))
    assert {one.duration_s for one in why.precedents} == {3600} and len(why.precedents) == 6
    later = base.classify(table(("a2", "escalate", 11)), sla="expert", show="team")[0]
    assert (later.due, later.shown) == (at(14), {"team": "A"})


@pytest.mark.parametrize(
    ("sla", "said"),
    [
        ({"to": "tke", "deadline": "1h"}, "the SLA 'x': to 'tke' never occurs.*mean 'take'"),
        ({"from": "opn", "deadline": "1h"}, "from 'opn' never occurs.*mean 'open'"),
        ({"where": "teem=A", "deadline": "1h"}, "'teem' is no column.*mean 'team'"),
        ({"deadline": "teem: A=1h"}, "'teem' is neither.*mean 'team'"),
        ({"deadline": "1h", "pause": "wit"}, "pause 'wit' never occurs.*mean 'wait'"),
        ({"deadline": "1h", "until": "take"}, "no key 'until'"),
        ({"deadline": "1h", "where": "A"}, "takes COLUMN=VALUE"),
        ({"deadline": "0h"}, "the SLA 'x': deadline needs"),
        ({"to": "take"}, "needs a deadline"),
    ],
)
def test_a_wrong_sla_is_refused_and_nothing_is_stored(base, sla, said):
    with pytest.raises(cbr.InputError, match=said):
        base.load(table(*ticket("a", 6, "A")), end="close", sla={"x": sla})
    assert not base.path.exists()


def test_the_settings_come_back_from_their_file(base, run, tmp_path):
    log, file, other = tmp_path / "log.parquet", tmp_path / "desk.toml", tmp_path / "other.db"
    base.load(desk_events(5), config=SETTINGS | {"quiet-after": "90d"})
    base.export(log)
    file.write_text(run("config", base.path, "--format", "toml").out, encoding="utf-8-sig")
    assert tomllib.loads(file.read_text("utf-8-sig"))["sla"]["response"]["to"] == ["In Progress"]
    assert run("load", other, log, "--config", file, "--deadline", "9h").status == 0
    assert cbr.CaseBase(other).config() == base.config() | {"deadline": "9h"}
    file.write_text('format = "json"\ntop = 2\nport = 1\n' + file.read_text("utf-8-sig"))
    ran = run("classify", base.path, "--config", file, "--sla", "response")
    assert (
        json.loads(ran.out)
        == json.loads(run("classify", base.path, "--sla=response", "--format=json").out)[:2]
    )
    assert (
        run("outlook", other, "--config", file).out
        == run("outlook", base.path, "--format=json").out
    )
    assert len(json.loads(run("classify", base.path, "--config", file, "--top", "3").out)) == 3
    assert "did you mean 'response'" in run("classify", base.path, "--sla", "responce").err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('dedline = "1h"', "unknown key 'dedline': did you mean 'deadline'"),
        ("[slas.response]", "unknown key 'slas'"),
        ("deadline = 4h", "no TOML"),
        ('[deadline]\nP1 = "4h"', "no table"),
        ('sla = "response"', "needs a table"),
        ('case = ["a", "b"]', "takes one value"),
        ('jobs = "many"', "--jobs"),
    ],
)
def test_a_wrong_file_is_refused(run, tmp_path, text, said):
    (tmp_path / "desk.toml").write_text(text)
    ran = run("load", tmp_path / "new.db", "log.csv", "--config", tmp_path / "desk.toml")
    assert ran.status == 2 and said in ran.err


def test_every_flag_is_a_key():
    commands = typer.main.get_command(build_application(COMMANDS)).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts[:1] if flag[0] == "-"}
    assert {flag.lstrip("-").replace("-", "_") for flag in flags} - {"config", "bar"} == KEYS


def test_a_backtest_is_for_one_sla_and_checks_the_outlook(monkeypatch):
    monkeypatch.setattr("cbr.evaluate.backtest.scores.RESAMPLES", 2)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.RIVAL_MOMENTS", 500)
    found = cbr.backtest(
        desk_events(20), config=SETTINGS, sla="response", by="Team", within="1d", queries=200
    )
    assert (found.sla, found.deadline_s) == ("response", 6 * 3600)
    assert found.outlook.checks > 20 and found.outlook.coverage > 0.7
