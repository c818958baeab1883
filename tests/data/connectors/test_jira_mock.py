"""The mock of Jira Cloud agrees with Atlassian's OpenAPI specification."""

from datetime import timedelta

import httpx
import pytest
from ticket_servers import Desk, JiraCloud, JiraSpec

API = "/rest/api/3/"
SEARCH = {"jql": "project = SD ORDER BY key", "fields": "*all", "expand": "changelog"}


@pytest.fixture(scope="module")
def spec(shared):
    return JiraSpec(shared)


@pytest.fixture
def jira():
    desk = Desk()
    for number in (1, 2, 3, 4):
        desk.create(number, Team="Network", Channel="Email")
    for status in ("In Progress", "Resolved", "Reopened"):
        desk.now += timedelta(hours=1)
        for number in desk.tickets:
            desk.edit(number, status, Assignee="Agent 2", Priority="P1", Team=None)
    for role in ("agent", "customer", "bot"):
        desk.comment(1, role, public=role != "bot")
    desk.move(4, "OPS")
    with JiraCloud(desk, max_page=2, bulk_time_format="text") as server:
        yield server


@pytest.fixture
def client(jira):
    headers = {"Authorization": jira.authorization}
    # Without certificates to load, a client starts much sooner.
    with httpx.Client(base_url=jira.url + API, headers=headers, verify=False) as client:
        yield client


def without_nulls(body):
    """Drop the nulls that Jira sends for a change's empty side, which its spec does not allow."""
    if isinstance(body, list):
        return list(map(without_nulls, body))
    if not isinstance(body, dict):
        return body
    sides = ("from", "fromString", "to", "toString")
    return {
        name: without_nulls(value)
        for name, value in body.items()
        if value is not None or name not in sides
    }


def test_requests_and_responses_follow_the_spec(spec, jira, client):
    paths = ["myself", "serverInfo", "status", "priority", "field", "issue/SD-4?expand=changelog"]
    paths += ["issue/100004/changelog?startAt=1", "issue/SD-1/comment?orderBy=-created"]
    responses = [
        *map(client.get, paths),
        client.get("search/jql", params=SEARCH | {"maxResults": 100}),
        client.post("search/jql", json=SEARCH | {"fields": ["status", "comment"]}),
        client.post("changelog/bulkfetch", json={"issueIdsOrKeys": ["SD-1", "100004"]}),
    ]
    spec.validate_requests(jira.requests)
    for response in responses:
        assert response.status_code == 200
        spec.validate_response(
            response.request.method, response.url.path, 200, without_nulls(response.json())
        )


@pytest.mark.parametrize(
    ("method", "path", "query", "body"),
    [
        ("GET", "search/jql", {"startAt": "50"}, None),
        ("GET", "search/jql", {"maxResults": "many"}, None),
        ("POST", "search/jql", {}, {"fields": "status"}),
        ("POST", "changelog/bulkfetch", {}, {"issueIdsOrKeys": ["1"] * 1001}),
        ("GET", "changelog/bulkfetch", {}, None),
    ],
)
def test_requests_outside_the_spec_are_rejected(spec, method, path, query, body):
    with pytest.raises(AssertionError):
        spec.validate_request(method, API + path, query, body)


def test_responses_outside_the_spec_are_rejected(spec):
    with pytest.raises(AssertionError):
        spec.validate_response("GET", API + "search/jql", 200, {"issues": [{"id": 1}]})


def test_bulkfetch_splits_issues_across_pages_and_gives_epoch_times(jira, client):
    jira.bulk_time_format = "milliseconds"
    body, pages = {"issueIdsOrKeys": ["SD-1", "SD-2"], "fieldIds": ["status"]}, []
    while not pages or body["nextPageToken"]:
        page = client.post("changelog/bulkfetch", json=body).json()
        pages.append(page["issueChangeLogs"])
        body["nextPageToken"] = page.get("nextPageToken")
    assert [[log["issueId"] for log in page] for page in pages] == [["100001", "100002"]] * 3
    assert pages[-1][0]["changeHistories"][0]["created"] == jira.desk.now.timestamp() * 1000


def test_an_expired_login_finds_nothing_with_status_200(jira, client):
    jira.expire_login()
    response = client.get("search/jql", params=SEARCH)
    assert (response.status_code, response.json()["issues"]) == (200, [])
    assert response.headers["X-Seraph-LoginReason"] == "AUTHENTICATED_FAILED"
    assert client.get("myself").status_code == 401


def test_a_write_fails_the_test():
    with pytest.raises(AssertionError, match="tried to write"), JiraCloud(Desk()) as jira:
        httpx.put(f"{jira.url}{API}issue/SD-1", json={}, verify=False)
