"""A key of a settings file is applied or refused, and `--help` never shows its value."""

import json

import pytest
from making import at, table, tickets

import cbr
from cbr.cli.app import COMMANDS

SLA = {"reply": {"to": "work", "deadline": "100h"}}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A base whose one open case is five hours old."""
    base = cbr.CaseBase(tmp_path_factory.mktemp("settings") / "base.db")
    events = *tickets(30), ("new", "open", 200), ("tick", "close", 205)
    base.load(table(*events), end=["close", "work"], deadline="100h", sla=SLA)
    return base.path


@pytest.fixture
def with_file(path, run, tmp_path):
    def with_file(text, command, *arguments):
        (tmp_path / "desk.toml").write_text(text)
        return run(command, path, *arguments, "--config", tmp_path / "desk.toml", "--format=json")

    return with_file


def dues(ran):
    return {verdict["sla"]: verdict["due"] for verdict in json.loads(ran.out)}


def hours_after_start(hours):
    return f"{at(200 + hours):%Y-%m-%dT%H:%M:%SZ}"


def test_the_deadline_is_applied_and_the_flag_wins(with_file, path):
    text = 'deadline = "2h"'
    assert dues(with_file(text, "classify")) == {"default": hours_after_start(2)}
    explained = json.loads(with_file(text, "classify", "--explain", "new").out)
    assert explained["verdict"]["due"] == hours_after_start(2)
    assert json.loads(with_file(text, "outlook").out)[0]["overdue"] == 1
    assert dues(with_file(text, "classify", "--deadline=9h")) == {"default": hours_after_start(9)}
    assert json.loads(with_file(text, "outlook", "--deadline=9h").out)[0]["overdue"] == 0
    assert cbr.CaseBase(path).config()["deadline"] == "100h"


def test_each_sla_gets_its_own_deadline(with_file):
    assert dues(with_file('deadline = "2h"', "classify", "--sla=reply")) == {
        "reply": hours_after_start(100)
    }
    text = 'deadline = "2h"\n[sla.reply]\nto = "work"\ndeadline = "3h"'
    assert dues(with_file(text, "classify", "--sla=all")) == {
        "default": hours_after_start(2),
        "reply": hours_after_start(3),
    }


def test_a_deadline_that_names_no_column_is_refused(with_file):
    assert "neither a duration" in with_file('deadline = "Due date"', "outlook").err


def test_the_bounds_are_applied(with_file):
    delays = [
        json.loads(with_file(f'deadline = "2h"\n{bounds}', "classify").out)[0]["delay"]
        for bounds in ("", "bounds = [1, 50, 60]")
    ]
    assert delays == ["severe", "minor"]


def test_the_outlook_uses_the_measure_of_the_file(with_file):
    assert "nonsense" in with_file('measure = "nonsense"', "outlook").err
    assert "-k must be from 1" in with_file("k = 0", "outlook").err


@pytest.mark.parametrize(
    "command", [["classify"], ["outlook"], ["predict", "--target=next"], ["similar", "new"]]
)
@pytest.mark.parametrize(
    "text",
    [
        'end = "close"',
        'pause = "open"',
        'hours = "Mon-Fri 9-17"',
        'holidays = "2024-01-09"',
        'timezone = "Asia/Tokyo"',
        'quiet-after = "1h"',
        'ignore = "kind"',
    ],
)
def test_a_rule_that_contradicts_the_base_is_refused(with_file, command, text):
    ran = with_file(text, *command)
    assert (ran.status, ran.out) == (2, "")
    assert f"differ in '{text.split()[0]}'" in ran.err and "cbr config" in ran.err


@pytest.mark.parametrize("name", ["reply", "other"])
def test_a_named_sla_must_agree_only_when_it_is_asked_for(with_file, name):
    text = f'[sla.{name}]\nto = "close"\ndeadline = "3h"'
    assert with_file(text, "classify").status == 0
    assert f"differ in 'sla.{name}'" in with_file(text, "classify", "--sla=all").err


def test_the_same_rules_in_another_order_agree(with_file):
    assert with_file('end = ["work", "close"]\ntimezone = "UTC"', "classify").status == 0


def test_a_time_zone_alone_is_that_of_the_log(with_file, tmp_path):
    (tmp_path / "log.csv").write_text("case,activity,time\nx,open,2024-01-09 09:00\n")
    ran = with_file('timezone = "Asia/Tokyo"', "classify", tmp_path / "log.csv")
    assert json.loads(ran.out)[0]["started"] == "2024-01-09T00:00:00Z"


def test_evaluate_refuses_rules_that_have_no_log(run, tmp_path):
    (tmp_path / "desk.toml").write_text('deadline = "2h"')
    assert "are for a LOG" in run("evaluate", "--config", tmp_path / "desk.toml").err


def test_python_applies_the_keys_that_it_has_keywords_for(path):
    base, settings = cbr.CaseBase(path), {"deadline": "2h", "state": "on_track", "min-count": 7}
    assert not base.classify(config=settings)
    assert base.classify(config=settings, state=None)[0].state == "overdue"
    assert cbr.discover(base, config=settings).min_count == 7
    with pytest.raises(cbr.InputError, match="rolling"):
        cbr.backtest(table(*tickets(5)), config={"rolling": 0})


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_value_of_the_file_or_the_environment(command, run, tmp_path, monkeypatch):
    keys = "token", "read-token", "webhook", "webhook-secret", "follow", "to", "query", "spark"
    (tmp_path / "desk.toml").write_text("".join(f'{key} = "s3cret"\n' for key in keys))
    for name in ("CBR_TOKEN", "CBR_READ_TOKEN", "CBR_WEBHOOK_SECRET", "CBR_NOTIFY"):
        monkeypatch.setenv(name, "s3cret")
    ran = run(command, "--help")
    assert "Usage" in ran.out and "s3cret" not in ran.out
    if "--config" in ran.out:
        assert run(command, "--config", tmp_path / "desk.toml", "--help") == ran
