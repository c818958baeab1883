"""Shown columns, selections and the outlook: alike in the API, the command and the monitor."""

import csv
import io
import json
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from desks import SETTINGS, desk_events
from making import at, table
from monitoring import as_json, running, settled

import cbr
from cbr.reuse.breaches import TOGETHER, breach_counts


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("desk") / "desk.db")
    base.load(desk_events(), config=SETTINGS)
    return base


def test_the_three_ways_in_select_and_order_alike(tickets, run):
    every = tickets.classify(sla="all", show=["Team", "Priority", "Channel"])
    wanted = [
        v
        for v in every
        if v.shown["Team"] in ("Apps", "Network") and v.shown["Channel"] != "Phone"
        if v.due <= every.at + timedelta(days=2)
    ]
    wanted.sort(key=lambda v: v.due)
    wanted.sort(key=lambda v: v.shown["Team"], reverse=True)
    asked = {"where": ["Team=Apps", "team=network", "Channel!=Phone"], "sort": "-Team,due"}
    found = tickets.classify(sla="all", due_within="2d", **asked)
    assert [(v.case, v.sla) for v in found] == [(v.case, v.sla) for v in wanted] and len(found) > 5
    flags = [f"--where={one}" for one in asked["where"]] + ["--sla=all", "--due-within=2d"]
    rows = json.loads(
        run("classify", tickets.path, *flags, "--sort", "-Team,due", "--format=json").out
    )
    assert [(row["case"], row["Team"]) for row in rows] == [
        (v.case, v.shown["Team"]) for v in found
    ]
    with running(tickets) as client:
        settled(client)
        answer = client.get("/cases", params=asked | {"sla": "all", "due_within": "2d"})
        assert answer.json()["cases"] == rows
        assert client.get("/cases?show=Channel").json()["cases"][0]["Channel"]
        outlook = run("outlook", tickets.path, "--by=Team", "--sla=all", "--format=json")
        assert client.get("/outlook?by=Team&sla=all").json() == json.loads(outlook.out)
        for query in ("where=Teem=A", "sort=-Teem", "show=Teem"):
            refused = client.get(f"/cases?{query}")
            assert refused.status_code == 422 and "did you mean 'Team'" in refused.text


def test_a_shown_column_never_hides_a_field_or_becomes_a_formula(base, run):
    events = [
        ("a", "open", 0, {"state": "=1+1", "n": "10", "resource": "Ann"}),
        ("b", "open", 1, {"n": "9"}),
    ]
    base.load(table(*events), end="close", deadline="9h", show=["state", "Assignee"])
    rows = list(csv.DictReader(io.StringIO(run("classify", base.path, "--format=csv").out)))
    assert [rows[0][name] for name in ("state", "case:state", "Assignee")] == [
        "no_estimate",
        "'=1+1",
        "Ann",
    ]
    assert [v.case for v in base.classify(sort="n")] == ["b", "a"]
    assert [v.case for v in base.classify(where="case:state=")] == ["b"]
    with pytest.raises(cbr.InputError, match="show= 'stat' is no column"):
        base.config(show="stat")


def test_the_outlook_counts_the_verdicts(tickets):
    verdicts, rows = tickets.classify(), tickets.outlook(by="Team", within="1000d")
    states = Counter((v.shown["Team"], v.state) for v in verdicts)
    ended = tickets.classify(desk_events(), state="finished")
    for row in rows:
        own = [v for v in verdicts if v.shown["Team"] == row.group]
        assert (row.open, row.overdue, row.at_risk) == (
            len(own),
            states[row.group, "overdue"],
            states[row.group, "at_risk"],
        )
        chances = [v.p_late for v in own if v.state in ("at_risk", "on_track")]
        assert row.low <= row.expected_late == pytest.approx(sum(chances), abs=0.01)
        met = [v.delay == "none" for v in ended if v.shown["Team"] == row.group]
        assert row.finished == len(met)
        assert row.met_share == pytest.approx(sum(met) / (len(met) + row.overdue + row.dormant))
    assert rows[0].group == "Network" and len(rows) == 4
    [soon], [ever] = tickets.outlook(within="1h"), tickets.outlook(within="1000d")
    assert soon.open == len(verdicts) and soon.expected_late < ever.expected_late / 2
    assert tickets.outlook(where="Team=Network")[0].open == rows[0].open


def test_the_range_holds_for_cases_that_are_late_together():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(2000), 80)
    own = rng.normal(-1, 1, len(group))
    chance = np.mean(
        [1 / (1 + np.exp(-own - TOGETHER * z)) for z in np.sort(rng.normal(size=4000))[100::200]], 0
    )
    odds = own + TOGETHER * rng.normal(size=2000)[group]
    late = np.bincount(group, rng.random(len(group)) < 1 / (1 + np.exp(-odds)))
    _, low, high = breach_counts(chance, group, 2000)
    assert 0.77 < ((low <= late) & (late <= high)).mean() < 0.86


def test_the_monitor_alerts_and_keeps_a_record_for_each_sla(desk):
    desk.config(sla={"response": {"to": "work", "deadline": "3h"}}, show="kind")
    with running(desk) as client:
        for events in (
            [("q", "open", 300, {"kind": "hard"})],
            [("z", "open", 304)],
            [("z", "work", 321)],
        ):
            client.post("/events", json=as_json(events))
            settled(client)
        alerts = client.get("/alerts?case=q&kind=overdue").json()["alerts"]
        assert [(one["sla"], one["verdict"]["kind"]) for one in alerts] == [
            ("default", "hard"),
            ("response", "hard"),
        ]
        assert client.get("/alerts?case=q&kind=overdue&sla=response").json()["total"] == 1
        page = client.get("/cases/q?sla=response").json()
        assert page["sla"] == "response" and [one["sla"] for one in page["slas"]] == [
            "default",
            "response",
        ]
        records = client.get("/record?sla=all").json()
        assert [(one["finished"], one["late"]) for one in records] == [(0, 0), (1, 1)]
        desk.config(sla={}, show="")
        client.post("/events", json=as_json([("q", "work", 322)]))
        assert list(settled(client)["slas"]) == ["default"]
        assert client.get("/cases?sla=response").status_code == 422
        assert client.get("/cases/q").json()["due"].startswith(f"{at(320):%Y-%m-%dT%H}")


def test_the_demo_shows_a_desk(run, monkeypatch):
    monkeypatch.setattr("cbr.cli.commands.demo.DESK_DAYS", 12)
    ran = run("demo", "--desk")
    assert ran.status == 0 and all(
        word in ran.out for word in ("[sla.response]", "will breach", "Network")
    )
