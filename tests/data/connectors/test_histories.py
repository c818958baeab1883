"""What each system's tickets become: their steps, fields and comments."""

import csv
import os
import random
import runpy
from datetime import timedelta

import pytest
from fetching import (
    advance,
    fill,
    load,
    open_cases,
    read_events,
    stored_steps,
    true_steps,
    write_history,
)
from ticket_servers import (
    COMMENT_TEXT,
    Desk,
    JiraCloud,
    JiraDataCenter,
    JiraSpec,
    Redmine,
    ServiceNow,
    Zendesk,
)

import cbr
from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.service.bases import read_base

pytestmark = pytest.mark.xdist_group("redmine")

PRIORITIES = {
    Zendesk: ["Urgent", "High", "Normal", "Low"],
}
TEAM = {ServiceNow: "Assignment group", Zendesk: "Group"}
RULES = {
    "hours": "Mon-Fri 09:00-17:00",
    "timezone": "Europe/Berlin",
    "pause": ["Waiting for customer", "Resolved"],
}


def name_priorities(server):
    return PRIORITIES.get(type(server), ["P1", "P2", "P3", "P4"])


def tell_a_story(desk):
    desk.create(1, Team="Network", Priority="P3", Channel="Portal")
    steps = [
        lambda: desk.comment(1, "bot"),
        lambda: desk.edit(1, "In Progress", Assignee="Agent 2"),
        lambda: desk.edit(1, Priority="P1", Team="Apps"),
        lambda: desk.edit(1, "Waiting for customer"),
        lambda: desk.comment(1, "agent", public=False),
        lambda: desk.comment(1, "customer"),
        lambda: desk.edit(1, Assignee="Agent 3"),
        lambda: desk.comment(1, "agent"),
        lambda: desk.edit(1, "Shipped"),
        lambda: desk.comment(1, "customer"),
    ]
    for step in steps:
        advance(desk, hours=1)
        step()
    for number, status in [(2, "Cancelled"), (3, "Closed"), (4, "Reopened")]:
        desk.create(number)
        advance(desk, hours=1)
        desk.edit(number, "Resolved" if number == 4 else status)
        advance(desk, hours=1)
        desk.edit(number, status)
    advance(desk)


def check_the_story(base, server):
    load(base, server, pause="Waiting for customer", deadline="1h")
    first, _, third, _ = name_priorities(server)
    columns = (
        "activity",
        "resource",
        "Priority",
        TEAM.get(type(server), "Team"),
        "role",
        "visibility",
    )
    assert read_events(base, *columns)[server.key(1)] == [
        ("Open", None, third, "Network", None, None),
        ("(update)", None, third, "Network", "bot", "public"),
        ("In Progress", "Agent 2", third, "Network", None, None),
        ("(update)", "Agent 2", first, "Apps", None, None),
        ("Waiting for customer", "Agent 2", first, "Apps", None, None),
        ("(update)", "Agent 2", first, "Apps", "agent", "internal"),
        ("(update)", "Agent 2", first, "Apps", "customer", "public"),
        ("(update)", "Agent 3", first, "Apps", None, None),
        ("(update)", "Agent 3", first, "Apps", "agent", "public"),
        ("Shipped", "Agent 3", first, "Apps", None, None),
        ("(update)", "Agent 3", first, "Apps", "customer", "public"),
    ]
    assert open_cases(base) == {server.key(4)}
    cases = Cases.at(*read_base(base.path), 2**62)
    precedents = cases.precedents()
    hours = dict(zip(precedents.log.ids.to_pylist(), precedents.duration_us / 3.6e9, strict=True))
    assert hours == {server.key(1): 4, server.key(3): 1}  # comments do not end the pause
    stored = repr(base.events().to_pylist()).encode() + base.path.read_bytes()
    assert (
        COMMENT_TEXT.encode() not in stored and server.login.split(":")[-1].encode() not in stored
    )


def test_statuses_are_steps_and_fields_are_as_of_each_event(base, mock):
    tell_a_story(mock.desk)
    check_the_story(base, mock)


def test_so_they_are_in_a_real_redmine(base, redmine):
    tell_a_story(desk := Desk())
    redmine.sync(desk)
    check_the_story(base, redmine)


def test_a_long_history_is_read_whole(base, mock):
    mock.max_page, desk = 30, mock.desk
    desk.create(1)
    for turn in range(130):
        advance(desk, minutes=1)
        desk.edit(1, ("In Progress", "Open")[turn % 2])
        desk.comment(1, "customer")
    advance(desk)
    load(base, mock)
    assert stored_steps(base) == true_steps(desk, mock)
    assert read_events(base, "role")[mock.key(1)].count(("customer",)) == 130


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A desk that works from 9 to 17, with pauses and reopened tickets, and its export."""
    desk, rng = Desk(), random.Random(0)
    start = desk.now
    for number in range(1000, 1060):
        at = start + timedelta(hours=rng.uniform(0, 24 * 40) // 1)  # the clocks change meanwhile
        desk.create(number, at=at, Priority=f"P{rng.randint(1, 4)}", Team=rng.choice("AB"))
        steps = ["In Progress", *["Waiting for customer", "In Progress"] * (rng.random() < 0.4)]
        steps += ["Resolved", *["Reopened", "Resolved"] * (rng.random() < 0.2)]
        for step in steps[: None if number % 6 else -1]:
            at += timedelta(seconds=rng.randint(1, 150_000))
            desk.edit(number, step, at=at, Assignee="Agent 2")
    desk.now = start + timedelta(days=60)
    return desk, write_history(desk, tmp_path_factory.mktemp("desk") / "events.csv")


def measure_lateness(base, key):
    log, rules = read_base(base.path)
    now_us = int(log.time_us.max())
    cases = Cases.at(log, rules, now_us)
    progress = CaseProgress.at(cases, now_us, Deadline.parse(rules, None))
    rows = zip(cases.finished, progress.elapsed_us, progress.deadline_us, strict=True)
    return dict(zip(map(key, cases.log.ids.to_pylist()), rows, strict=True))


def check_lateness(base, server, export):
    def deadline(names):
        return "Priority: {}=4h, {}=8h, {}=24h, {}=40h".format(*names)

    load(base, server, deadline=deadline(name_priorities(server)), **RULES)
    exported = cbr.CaseBase(":memory:")
    exported.load(export, deadline=deadline(name_priorities(None)), **RULES)
    expected = measure_lateness(exported, lambda case: server.key(int(case[3:])))
    assert measure_lateness(base, str) == expected
    assert {elapsed > allowed for _, elapsed, allowed in expected.values()} == {True, False}


@pytest.mark.parametrize("kind", [JiraCloud, JiraDataCenter, ServiceNow, Zendesk])
def test_a_desk_is_as_late_as_in_its_export(base, serve, kind, history):
    check_lateness(base, serve(kind, history[0], max_page=25), history[1])


def test_so_it_is_in_a_real_redmine(base, redmine, history):
    redmine.sync(history[0])
    check_lateness(base, redmine, history[1])


@pytest.mark.skipif("CBR_FULL_DESK" not in os.environ, reason="takes minutes; set CBR_FULL_DESK")
@pytest.mark.parametrize("kind", [JiraCloud, JiraDataCenter, ServiceNow, Zendesk, Redmine])
def test_so_is_the_large_shared_desk(base, serve, kind, shared, tmp_path):
    runpy.run_path(shared / "spikes" / "desk.py")["write"](tmp_path)
    with (export := tmp_path / "events.csv").open() as file:
        check_lateness(base, serve(kind, Desk.from_history(csv.DictReader(file))), export)


def test_a_real_redmine_is_followed_through_its_own_edits(base, redmine):
    fill(desk := Desk(), 4)
    redmine.sync(desk)
    load(base, redmine)
    statuses = redmine.api("GET", "issue_statuses.json")["issue_statuses"]
    resolved = next(status["id"] for status in statuses if status["name"] == "Resolved")
    redmine.api("PUT", "issues/2.json", {"issue": {"status_id": resolved, "notes": "Done"}})
    new = redmine.api("POST", "issues.json", {"issue": {"project_id": "sd", "subject": "New"}})
    redmine.api("DELETE", "issues/4.json")
    redmine.expire_login()
    with pytest.raises(cbr.InputError, match="the login is wrong"):
        base.load()
    redmine.restore_login()
    assert open_cases(base) == {"2", "4"}
    base.load()
    assert open_cases(base) == {str(new["issue"]["id"])}
    assert [steps[-1][0] for steps in map(stored_steps(base).get, "24")] == [
        "Resolved",
        "(no longer listed)",
    ]


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("projekt_id=1", "did you mean 'project_id'"),
        ("project_id=nowhere", "sees no issues of a project 'nowhere'"),
        ("project = SD", "cannot filter by 'project'"),
        ("created_on=>=yesterday", "refuses the request"),
    ],
)
def test_a_real_redmine_refuses_a_bad_query(base, redmine, query, problem):
    with pytest.raises(cbr.InputError, match=problem):
        base.load(redmine.address, query=query)
    assert not base.path.exists()


def test_a_history_replaces_an_export_of_the_same_tickets(base, serve, tmp_path):
    fill(desk := Desk())
    jira = serve(JiraCloud, desk)
    export = write_history(desk, tmp_path / "jira.csv")
    export.write_text(
        export.read_text().replace(":00,", ":30,") + "SD-2,Phone call,2025-03-03 10:05:00,,,,\n"
    )
    base.load(export, timezone="Europe/Berlin")
    load(base, jira)
    steps = stored_steps(base)
    assert steps["SD-2"].pop()[0] == "Phone call" and steps == true_steps(desk, jira)


def test_commands_that_store_nothing_read_an_address_too(serve):
    fill(desk := Desk())
    jira = serve(JiraCloud, desk)
    assert cbr.discover(jira.address, query=jira.query).case_count == 8


def test_a_large_jira_takes_few_requests_that_its_specification_allows(base, serve, request):
    fill(desk := Desk(), 1000)
    jira = serve(JiraCloud, desk)
    assert load(base, jira).cases == 1000 and len(jira.requests) < 35
    JiraSpec(request.getfixturevalue("shared")).validate_requests(jira.requests)
