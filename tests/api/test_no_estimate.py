"""A case without a forecast is never shown as on track, and is counted by itself."""

import csv
import json
from datetime import UTC, datetime

import pytest
from making import at, table, tickets
from monitoring import running, settled

from cbr.monitor.channels.messages import AlertFormatter
from cbr.monitor.views.work_list import WorkList


@pytest.fixture
def young(base):
    """Two cases within their deadline and one past it, and no finished case to compare with."""
    events = ("late", "open", 0), ("a", "open", 30), ("b", "open", 31)
    base.load(table(*events, ("later", "open", 40), ("later", "close", 41)), end="close")
    base.forget("later")
    base.config(deadline="20h")
    return base


def test_without_precedents_only_an_overdue_case_has_a_verdict(young):
    states = [(verdict.case, verdict.state) for verdict in young.classify()]
    assert states == [("late", "overdue"), ("a", "no_estimate"), ("b", "no_estimate")]
    assert [verdict.case for verdict in young.classify(state="no_estimate")] == ["a", "b"]
    assert not young.classify(state="on_track")
    (row,) = young.outlook()
    assert (row.open, row.overdue, row.at_risk, row.no_estimate) == (3, 1, 0, 2)


def test_a_finished_case_without_precedents_is_finished(young):
    (verdict,) = young.classify(table(("c", "open", 1), ("c", "close", 2)))
    assert verdict.state == "finished"


def test_a_case_without_a_deadline_has_no_estimate(base):
    new = [(kind, "open", 300, {"kind": kind}) for kind in ("easy", "other")]
    sla = {"fix": {"deadline": "kind: easy=100h, hard=100h"}}
    base.load(table(*tickets(40), *new), end="close", sla=sla)
    states = [(verdict.case, verdict.state) for verdict in base.classify(sla="fix")]
    assert states == [("easy", "on_track"), ("other", "no_estimate")]
    reason, _ = base.explain("other", sla="fix").reasons
    assert reason == "It has no deadline, so there is no estimate of lateness."


def test_the_commands_count_them_separately(young, run):
    assert "1 overdue, 2 with no estimate." in run("classify", young.path).out
    listed = run("classify", young.path, "--state", "no_estimate", "--format", "csv").out
    assert [row["state"] for row in csv.DictReader(listed.splitlines())] == ["no_estimate"] * 2
    header, row, *_ = run("outlook", young.path).out.splitlines()
    assert "at risk  no estimate" in header and row.split()[:5] == ["all", "3", "1", "0", "2"]
    assert json.loads(run("outlook", young.path, "--format", "json").out)[0]["no_estimate"] == 2


def test_the_monitor_counts_them_separately_and_alerts_when_they_fall_due(young):
    with running(young) as client:
        states = settled(client)["slas"]["default"]
        assert (states["no_estimate"], states["on_track"], states["overdue"]) == (2, 0, 1)
        assert 'cbr_open_cases{state="no_estimate"} 2.0' in client.get("/metrics").text
        assert client.get("/outlook").json()[0]["no_estimate"] == 2
        assert client.get("/cases", params={"state": "no_estimate"}).json()["total"] == 2
        (digest,) = client.get("/alerts", params={"kind": "digest"}).json()["alerts"]
        assert digest["counts"] == {"at_risk": 0, "overdue": 1, "no_estimate": 2}
        assert digest["message"].endswith("There was no estimate for 2.")
        client.post("/events", json=[{"case": "b", "activity": "open", "time": str(at(50.5))}])
        settled(client)
        overdue = client.get("/alerts", params={"kind": "overdue"}).json()["alerts"]
        assert "a" in [alert["case"] for alert in overdue]


def test_the_morning_list_names_them(young):
    wording = AlertFormatter(lambda: "UTC", lambda case, sla: None)
    note = wording.format_morning_list(
        datetime(2024, 1, 2, tzinfo=UTC), young.outlook(), [], WorkList()
    )
    assert note.body.endswith("There is no estimate for 2.")
