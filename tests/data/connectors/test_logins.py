"""Logins, refusals, and the comparison with a system's own SLA records."""

import json
from datetime import timedelta

import pytest
from fetching import advance, fill, load, open_cases, truly_open
from serving import served
from ticket_servers import Desk, JiraCloud, JiraDataCenter, ServiceNow, Zendesk

import cbr


def assert_one_line(ran, problem):
    assert ran.status == 2 and ran.err.count("\n") == 1 and problem in ran.err, ran.err


@pytest.mark.parametrize(
    ("login", "problem"), [("lead:wr0ng-secret", "login is wrong"), ("", "needs a login")]
)
def test_a_bad_login_gets_one_line_and_makes_no_base(base, mock, run, monkeypatch, login, problem):
    monkeypatch.setenv("CBR_FOLLOW_LOGIN", login)
    assert_one_line(ran := run("load", base.path, mock.address), problem)
    assert "wr0ng" not in ran.err and not base.path.exists()


def test_a_login_that_expires_at_any_request_closes_and_skips_nothing(base, mock):
    fill(desk := mock.desk, 4)
    load(base, mock)
    desk.edit(1, "Reopened")
    advance(desk)
    for allowed in range(60):
        mock.restore_login()
        mock.requests.clear()
        mock.before_request = lambda _, n=allowed: len(mock.requests) > n and mock.expire_login()
        try:
            base.load()
            break
        except cbr.InputError as error:
            assert "login" in str(error) and open_cases(base) == {mock.key(2), mock.key(4)}
    assert allowed > 3 and open_cases(base) == truly_open(desk, mock)


def test_a_login_that_loses_its_project_closes_nothing(base, serve):
    fill(desk := Desk(), 4)
    load(base, serve(JiraCloud, desk))
    for number in range(1, 5):
        desk.delete(number)  # which is how it looks
    advance(desk)
    with pytest.raises(cbr.InputError, match="can no longer see any ticket"):
        base.load()
    assert base.load(missing="closed").open == 0


@pytest.mark.parametrize("kind", [JiraDataCenter, ServiceNow, Zendesk])
def test_an_oauth_token_is_renewed(base, serve, kind, monkeypatch):
    fill(desk := Desk())
    server = serve(kind, desk)
    monkeypatch.delenv("CBR_FOLLOW_LOGIN")
    monkeypatch.setenv("CBR_FOLLOW_OAUTH", server.oauth)
    server.before_request = lambda _: len(server.requests) == 5 and server.expire_tokens()
    assert load(base, server).cases == 8
    assert sum(request.path == server.token_path for request in server.requests) == 2
    monkeypatch.setenv("CBR_FOLLOW_OAUTH", "client-id:other")
    with pytest.raises(cbr.InputError, match="CBR_FOLLOW_OAUTH is refused: invalid_client"):
        base.load()


def test_a_header_can_hold_the_login(base, mock, monkeypatch):
    fill(mock.desk, 2)
    monkeypatch.delenv("CBR_FOLLOW_LOGIN")
    monkeypatch.setenv("CBR_FOLLOW_HEADER", f"authorization: {mock.authorization}")
    assert load(base, mock).cases == 2


@pytest.mark.parametrize(
    ("kind", "flags", "forbidden", "problem"),
    [
        (JiraCloud, ["--query", "project = = SD"], None, "the server refuses the request"),
        (JiraCloud, ["--query", "project = OPS"], None, "no tickets for this login"),
        (JiraCloud, ["--table", "issues"], None, "Jira takes no --table"),
        (ServiceNow, ["--query", "catgory=sd"], None, "did you mean 'category'"),
        (ServiceNow, ["--query", "category = sd"], None, "takes an encoded query"),
        (ServiceNow, ["--table", "incidents"], None, "Invalid table"),
        (ServiceNow, [], ["sys_audit"], "no permission for api/now/table/sys_audit"),
        (ServiceNow, [], ["sys_audit", True], "audit_viewer"),
        (Zendesk, ["--query", "status:open"], None, "takes no --query"),
        (Zendesk, [], ["incremental"], "no permission"),
    ],
)
def test_a_bad_query_or_permission_gets_one_line(base, serve, run, kind, flags, forbidden, problem):
    fill(desk := Desk(), 2)
    server = serve(kind, desk)
    if forbidden:
        server.forbid(*forbidden)
    assert_one_line(run("load", base.path, server.address, *flags), problem)
    assert not base.path.exists()


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("jira+http://desk.invalid", "use jira+https://"),
        ("jria+https://desk.invalid", "did you mean 'jira'"),
        ("jira+https://me:s3cret@desk.invalid/issues?jql=x", "give only the server's address"),
    ],
)
def test_a_bad_address_is_refused_before_any_request(base, run, address, problem):
    assert_one_line(ran := run("load", base.path, address), problem)
    assert "s3cret" not in ran.err


def test_a_login_goes_to_no_other_server(base, serve, run):
    fill(desk := Desk(), 2)
    jira = serve(JiraCloud, desk)
    with served() as first, served() as second:
        first.moved = {f"/rest/api/{n}/myself": f"{second.url}/" for n in (2, 3)}
        assert_one_line(run("load", base.path, f"jira+{first.url}"), "redirects")
        ran = run("load", base.path, jira.address, f"zendesk+{second.url}")
        assert_one_line(ran, "CBR_FOLLOW_JIRA_LOGIN")
        assert not second.asked


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ((200, b"<html>Sign in</html>", {}), "there is no API"),
        ((200, b"[1]", {}), "not what Zendesk documents"),
        ((429, b"", {"Retry-After": 1800}), "try again in 30 minutes"),
    ],
)
def test_another_kind_of_server_gets_one_line(base, run, reply, problem):
    with served() as server:
        server.reply = reply
        assert_one_line(run("load", base.path, f"zendesk+{server.url}"), problem)


@pytest.mark.parametrize("kind", [JiraCloud, JiraDataCenter, ServiceNow, Zendesk])
def test_the_check_lists_the_tickets_on_which_the_clocks_disagree(base, serve, run, kind):
    desk, hour = Desk(), timedelta(hours=1)
    start, server = desk.now, serve(kind, desk)
    stops = {1: start + hour, 2: start + 3 * hour, 3: None, 4: start + 3 * hour}
    for number, stop in stops.items():
        desk.create(number)
        if number == 4:
            desk.edit(number, "Waiting for customer", at=start + hour / 2)
            desk.edit(number, "In Progress", at=start + 2.5 * hour)
        if stop:
            desk.edit(number, "Resolved", at=stop)
        elapsed_s = {1: 3600, 2: 10800, 3: 14400, 4: 3600}[number]
        record = {"name": "Time to resolution", "start": start, "stop": stop, "paused": False}
        record |= {"due": start + (4 if number == 4 else 2) * hour, "goal_s": 7200}
        server.sla_records[number] = [
            record | {"breached": elapsed_s > 7200, "elapsed_s": elapsed_s}
        ]
    advance(desk, hours=4)
    load(base, server, deadline="2h")
    ran = run("check", base.path, "--against-source", "--format", "json")
    (row,) = json.loads(ran.out)["disagreements"]
    assert ran.status == 1 and (row["case"], row["late"], row["source_late"]) == (
        server.key(4),
        True,
        False,
    )
    assert "breached after 3.00h" in run("check", base.path, "--against-source").out
    base.config(pause="Waiting for customer")
    desk.edit(3, "Resolved")
    advance(desk)
    ran = run("check", base.path, "--against-source")
    assert ran.status == 0 and "agrees on 3 of 3" in ran.out and "changed since" in ran.out
