"""The tickets behind the report's figures, and corrections under named SLAs."""

import csv
from datetime import timedelta

import pytest
from making import at, table, tickets
from monitoring import post, running, settled

import cbr
from cbr.monitor.views.news import find_yesterday_us
from cbr.sla.rules import Rules

NOW = 400
SLAS = {
    "step": {"from": ["open", "work"], "to": ["work", "close"], "deadline": "5h", "repeat": True},
    "tokyo": {"deadline": "20h", "timezone": "Asia/Tokyo", "where": ["kind=hard"]},
}
pytestmark = pytest.mark.xdist_group("tickets")


@pytest.fixture(autouse=True)
def settle_quickly(monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", 0)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("tickets") / "base.db")
    others = [("=1+1", "open", 300, {"kind": "HARD"}), ("=1+1", "close", 301), ("q", "open", NOW)]
    base.load(table(*tickets(100), *others), end="close", deadline="20h", sla=SLAS, show="kind")
    return base


@pytest.fixture(scope="module")
def client(base):
    with running(base) as client:
        yield client


@pytest.mark.parametrize("sla", ["default", *SLAS])
def test_each_figure_is_the_length_of_its_list(client, sla):
    first = at(48).date()
    query = {"sla": sla, "by": "kind", "period": "week", "since": first}
    rows = client.get("/report", params=query).json()
    assert len(rows) > 1
    for row in rows:
        monday = first.fromisoformat(row["period"])
        scope = {"sla": sla, "since": max(monday, first), "until": monday + timedelta(6)}
        for figure in ("opened", "met", "breached", "backlog"):
            query = scope | {"figure": figure, "where": f"kind={row['group'] or ''}"}
            page = client.get("/tickets", params=query).json()
            assert page["total"] == row[figure], (row, figure)
            if figure in ("met", "breached"):
                assert {ticket["outcome"] for ticket in page["tickets"]} <= {figure}


def test_the_downloads_are_attachments_without_formulas(client):
    client.patch("/cases/=1+1", json={"note": "@call"}, params={"by": "=Ann"})
    text = client.get("/tickets.csv?search=CALL").content.decode("utf-8-sig")
    [row] = csv.DictReader(text.splitlines())
    assert (row["case"], row["note"], row["noted_by"]) == ("'=1+1", "'@call", "'=Ann")
    assert (row["ended"], row["outcome"], row["kind"]) == ("2024-01-13T13:00:00Z", "met", "HARD")
    assert client.get("/report.html").headers["Content-Disposition"].startswith("attachment")
    for query in ("sla=all", "sort=nothing", "figure=all", "where=nothing%3D1", "since=then"):
        assert client.get(f"/tickets?{query}").status_code == 422, query
    assert client.get("/search?where=nothing%3D1").status_code == 422
    assert client.get("/search?among=noted&where=kind%3Deasy").json()["total"] == 0


def test_a_correction_counts_under_its_own_sla_alone(client, base, run):
    def delays():
        return {
            sla: {past.case: past.delay for past in base.explain("new", sla=sla).precedents}
            for sla in ("default", "tokyo")
        }

    post(client, ("new", "open", NOW, {"kind": "hard"}))
    settled(client)
    before = delays()
    case = min(
        x for x, delay in before["default"].items() if delay == before["tokyo"].get(x) != "severe"
    )
    assert run("revise", base.path, case, "--delay", "severe", "--sla", "tokyo").status == 0
    assert (delays()["default"], delays()["tokyo"][case]) == (before["default"], "severe")
    base.revise(case, delay="", sla="tokyo")
    base.revise(case, delay="severe")
    assert (delays()["tokyo"], delays()["default"][case]) == (before["tokyo"], "severe")
    for sla, problem in [("tokyo", "does not apply"), ("all", "one SLA"), ("tokio", "no SLA")]:
        with pytest.raises(cbr.InputError, match=problem):
            base.revise("q", delay="minor", sla=sla)


def test_a_correction_stays_with_its_cycle_and_counts_in_that_track_record(client, base):
    def corrected():
        return client.get("/cases/cycles?sla=step").json()["revision"]["delay"]

    post(client, ("cycles", "open", NOW))
    settled(client)
    client.patch("/cases/cycles?sla=step", json={"delay": "minor", "expected": {"delay": None}})
    assert corrected() == "minor"
    post(client, ("cycles", "work", NOW + 1))
    settled(client)
    assert corrected() is None and client.get("/record?sla=step").json()["late"] == 1
    base.forget("cycles")
    assert client.get("/search?among=corrected&search=cycles").json()["total"] == 0


def test_new_since_yesterday_needs_a_change_that_the_monitor_saw(tmp_path):
    def new(client):
        kinds = "opened", "at_risk", "overdue"
        pages = {kind: client.get("/cases", params={"new": kind}).json() for kind in kinds}
        counts = client.get("/outlook?trend=true").json()[0]["new"]
        assert all(counts[kind] == page["total"] for kind, page in pages.items())
        return [sorted(case["case"] for case in page["cases"]) for page in pages.values()]

    slow = cbr.CaseBase(tmp_path / "slow.db")
    past = [(case, step, 10 * hours, values) for case, step, hours, values in tickets(60)]
    known = [("old", "open", 2000), ("risky", "open", 2810, {"kind": "hard"})]
    slow.load(
        table(*past, *known, ("rises", "open", 2950, {"kind": "easy"})),
        end="close",
        deadline="200h",
    )
    with running(slow) as client:
        assert new(client) == [["rises"], [], []]
        post(client, ("fresh", "open", 3015, {"kind": "easy"}))
        settled(client)
        assert new(client) == [["fresh"], [], ["risky"]]
        post(client, ("fresh", "close", 3149.9))
        settled(client)
        assert new(client) == [[], ["rises"], []]


def test_yesterday_is_the_last_working_day():
    rules, monday_us = Rules(hours="Mon-Fri 9-17"), int(at(24 * 7 + 8).timestamp() * 1e6)
    for given, days in [(rules, 3), (Rules(), 1)]:
        assert monday_us - find_yesterday_us(given, monday_us) == days * 86_400e6
