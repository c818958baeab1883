"""Later polls fetch only changes, and lose none."""

import random
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from fetching import (
    advance,
    edit_at_random,
    fill,
    load,
    open_cases,
    read_events,
    stored_steps,
    true_steps,
    truly_open,
)
from monitoring import eventually, process, running, sources
from ticket_servers import Desk, JiraCloud, JiraDataCenter, ServiceNow, Zendesk

import cbr

HISTORIES = ("bulkfetch", "/issue/", "sys_audit", "audits")
LISTING = re.compile("search|incident|cursor")


def count_history_requests(server):
    return sum(any(part in request.path for part in HISTORIES) for request in server.requests)


def test_a_base_remembers_its_source_and_fetches_only_changes(base, mock, run):
    fill(desk := mock.desk)
    assert (
        run("load", base.path, mock.address, *["--query", mock.query] * bool(mock.query)).status
        == 0
    )
    mock.requests.clear()
    assert "8 cases (4 open)" in run("load", base.path).out and not count_history_requests(mock)
    desk.edit(2, "Resolved"), desk.edit(3, "Reopened"), desk.create(9)
    advance(desk)
    ran = run("load", base.path)
    assert "3 new or changed tickets" in ran.err and "9 cases (5 open)" in ran.out
    assert stored_steps(base) == true_steps(desk, mock) and base.check() == []


@pytest.mark.parametrize("seed", range(2))
def test_edits_during_paging_and_failures_lose_nothing(base, mock, seed):
    desk, rng = mock.desk, random.Random(seed)
    for _ in range(40):
        edit_at_random(desk, rng)
    advance(desk)

    def disturb(request):
        if rng.random() < 0.3:
            edit_at_random(desk, rng)
        if rng.random() < 0.05:
            mock.fail_next(rng.choice([429, 502, "drop"]))

    mock.before_request, mock.index_lag = disturb, timedelta(seconds=45)
    for _ in range(3):
        load(base, mock)
    mock.before_request = None
    advance(desk)
    base.load()
    assert stored_steps(base) == true_steps(desk, mock) and open_cases(base) == truly_open(
        desk, mock
    )


@pytest.mark.parametrize("kind", [JiraCloud, JiraDataCenter, ServiceNow])
def test_an_edit_in_the_second_of_the_last_read_is_fetched(base, serve, kind):
    fill(desk := Desk())
    server = serve(kind, desk)
    desk.edit(2, "Resolved")
    load(base, server)
    desk.edit(2, "Closed")
    base.load()
    assert stored_steps(base) == true_steps(desk, server)


def test_tickets_of_one_minute_survive_a_shift_of_the_offsets(base, serve):
    desk = Desk()
    for number in range(1, 13):
        desk.create(number)
        desk.edit(number, "Resolved")
    advance(desk)
    jira, searches = serve(JiraDataCenter, desk, max_page=3), []

    def delete_the_first(request):
        searches.extend([request] * request.path.endswith("search"))
        if len(searches) == 4 and desk.find(1):
            desk.delete(1), desk.delete(2)

    jira.before_request = delete_the_first
    assert load(base, jira).cases == 12


def test_a_ticket_that_is_indexed_late_or_under_a_clock_set_back_is_fetched(base, serve):
    fill(desk := Desk())
    jira = serve(JiraCloud, desk, index_lag=timedelta(minutes=20))
    advance(desk, hours=1)
    desk.create(9), desk.edit(9, "Resolved")
    load(base, jira)
    advance(desk, minutes=30)
    desk.create(10), desk.edit(10, "Resolved")
    jira.index_lag = timedelta(0)
    base.load()
    advance(desk, minutes=-40)
    desk.create(11), desk.edit(11, "Resolved")
    advance(desk, minutes=45)
    base.load()
    assert stored_steps(base) == true_steps(desk, jira)


def test_servicenow_s_hidden_rows_and_user_s_zone_lose_nothing(base, serve):
    fill(desk := Desk(), 14)
    hidden = set(range(2, 11))
    server = serve(
        ServiceNow, desk, max_page=3, hidden=hidden, user_zone=ZoneInfo("America/Los_Angeles")
    )
    load(base, server)
    desk.edit(1, "Closed")
    advance(desk)
    base.load()
    steps = true_steps(desk, server)
    assert stored_steps(base) == {key: steps[key] for key in steps.keys() - map(server.key, hidden)}


def test_an_interrupted_first_fetch_resumes_and_loads_nothing_meanwhile(base, mock, tmp_path):
    fill(mock.desk, 30)
    load(cbr.CaseBase(tmp_path / "uninterrupted.db"), mock)
    whole, mock.requests = len(mock.requests), []
    mock.before_request = lambda _: len(mock.requests) > whole / 2 and mock.fail_next(503)
    with pytest.raises(cbr.InputError, match="HTTP 503"):
        load(base, mock, deadline="3h", holidays=["DE"])
    assert not len(base.events())
    mock.before_request, mock.requests = None, []
    assert base.load().cases == 30 and stored_steps(base) == true_steps(mock.desk, mock)
    assert (base.config()["deadline"], base.config()["holidays"]) == ("3h", ["DE"])
    listings = [request for request in mock.requests if LISTING.search(request.path)]
    assert len(mock.requests) - len(listings) < whole * 0.6
    assert re.search("created >=|sys_id>|cursor'", repr([(r.query, r.body) for r in listings[:4]]))


@pytest.mark.parametrize("kind", [JiraCloud, JiraDataCenter, ServiceNow])
def test_a_ticket_that_leaves_the_query_ends_as_it_truly_stands(base, serve, kind):
    fill(desk := Desk())
    server = serve(kind, desk)
    load(base, server)
    base.revise(server.key(4), note="Ask the vendor")
    desk.edit(2, "Resolved"), desk.move(2, "OPS"), desk.move(4, "OPS"), desk.delete(6)
    advance(desk)
    assert base.load().cases == 8 and open_cases(base) == {server.key(8)}
    last = {number: stored_steps(base)[server.key(number)][-1][0] for number in (2, 4, 6)}
    assert last == {2: "Resolved", 4: "(no longer listed)", 6: "(no longer listed)"}
    assert {p.case for p in base.classify()[0].precedents}.isdisjoint(map(server.key, (4, 6)))
    desk.move(4, "SD")
    advance(desk)
    assert base.load().cases == 8 and open_cases(base) == {server.key(4), server.key(8)}
    with closing(sqlite3.connect(base.path)) as connection:
        notes = connection.execute("SELECT id, note FROM cases WHERE note IS NOT NULL").fetchall()
    assert notes == [(server.key(4), "Ask the vendor")] and base.check() == []


def test_a_deleted_zendesk_ticket_is_no_longer_watched(base, serve):
    fill(desk := Desk(), 4)
    load(base, serve(Zendesk, desk))
    desk.delete(2)
    advance(desk)
    assert base.load().cases == 4 and open_cases(base) == {"4"}


def test_a_new_query_replaces_one_that_it_overlaps_and_joins_any_other(base, serve):
    fill(desk := Desk(), 4)
    desk.create(5, project="OPS"), desk.create(6, project="OPS")
    advance(desk)
    jira = serve(JiraCloud, desk)
    for query in ("project = SD ORDER BY updated DESC", "project = OPS"):
        base.load(jira.address, query=query)
    desk.create(7), desk.move(6, "SD")
    advance(desk)
    base.load()
    assert open_cases(base) == {"SD-2", "SD-4", "OPS-5", "SD-6", "SD-7"}
    base.load(jira.address, query="project in (SD, OPS)")
    base.load(jira.address, query="project = OPS")
    assert base.load().cases == 7 and open_cases(base) == {"OPS-5"}


def test_a_forgotten_ticket_stays_forgotten_under_any_key(base, serve):
    fill(desk := Desk())
    base.load(serve(JiraCloud, desk).address)
    base.forget("SD-2", "SD-3")
    desk.edit(2, "Resolved"), desk.edit(3, Project="OPS")
    advance(desk)
    assert base.load().cases == 6 and b"OPS-3" not in base.path.read_bytes()
    assert base.load(lift_tombstones=True).cases == 8


def test_two_systems_cannot_mix_their_tickets(base, serve, monkeypatch):
    fill(desk := Desk(), 2)
    first = serve(Zendesk, desk)
    fill(other := Desk(desk.now), 2)
    second = serve(Zendesk, other)
    load(base, first)
    with pytest.raises(cbr.InputError, match="another source also has a case '1'"):
        load(base, second)
    assert stored_steps(base) == true_steps(desk, first)


def test_the_monitor_follows_a_system_and_links_to_its_tickets(base, serve):
    fill(desk := Desk())
    jira = serve(JiraCloud, desk)
    load(base, jira, deadline="1h")
    with running(base, follow=[jira.address]) as client:
        assert client.get("/cases/SD-2").json()["ticket_url"] == f"{jira.url}/browse/SD-2"
        jira.expire_login()
        assert "expired" in eventually(lambda: sources(client)["jira"]["error"])
        desk.edit(2, "Resolved", at=desk.now + timedelta(hours=2))
        advance(desk, hours=3)
        jira.restore_login()
        eventually(lambda: client.get("/alerts", params={"case": "SD-2"}).json()["alerts"])
        eventually(lambda: sources(client)["jira"]["ok"])
        eventually(lambda: client.get("/cases").json()["total"] == 3)
        assert set(read_events(base, "branch")["SD-2"]) == {("jira",)}


def test_a_monitor_that_is_killed_while_paging_loses_nothing(base, serve):
    desk, rng, children = Desk(), random.Random(0), []
    for _ in range(100):
        edit_at_random(desk, rng)
    jira = serve(JiraCloud, desk, max_page=3)
    command = "serve", base.path, "--follow", jira.address, "--query", jira.query, "--poll", "0.05"

    def edit_and_kill(request):
        edit_at_random(desk, rng)
        if children and "bulkfetch" in request.path and count_history_requests(jira) >= kill_at:
            children.pop().kill()

    jira.before_request = edit_and_kill
    for pages in (rng.randint(5, 15), rng.randint(40, 60)):
        kill_at = count_history_requests(jira) + pages
        with process(*command, "--clock", "events") as (child, _):
            children.append(child)
            child.wait(120)
    jira.before_request = None
    advance(desk)
    base.load()
    assert stored_steps(base) == true_steps(desk, jira) and base.check() == []
