"""Answers in pages, at a URL that is loaded or followed."""

import gzip
import json
import threading
from contextlib import closing, contextmanager

import pytest
from making import exported
from serving import served

from cbr.data.errors import InputError
from cbr.data.reading.read import read_log
from cbr.db.writer import SharedWriter
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.follower import Follower
from cbr.monitor.sources.intake import Intake


def rows(cases):
    return [{"case": case, "activity": "open", "time": "2024-02-01 09:00"} for case in cases]


def to_json(cases, **fields):
    return json.dumps({"rows": rows(cases), **fields}).encode()


def to_csv(cases):
    return "".join(["case,activity,time\n", *(f"{c},open,2024-02-01\n" for c in cases)]).encode()


def link_to(url):
    return {"Link": f'</first>; rel="first", <{url}>; rel="next"'}


def load(url):
    log = read_log([url])
    return "".join(sorted(log.ids.take(log.case).to_pylist()))


@contextmanager
def polling(base, url):
    """Yield a function that polls once, and returns the case of each stored event."""

    def poll():
        follower.poll(threading.Event())
        cases = sorted(exported(base).items())
        return "".join(case * len(events) for case, events in cases if len(case) == 1)

    with closing(SharedWriter(base.path)) as shared:
        follower = Follower(url, shared, Intake(shared, threading.Event()), MonitorOptions())
        yield poll


@pytest.fixture(scope="module")
def shared_site():
    with served() as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.files, shared_site.headers, shared_site.asked = {}, {}, []
    return shared_site


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({"startAt": 0, "maxResults": 2, "total": 2159}, {}),
        ({"startAt": 2, "total": 4, "isLast": True}, {}),
        ({"nextPageToken": "x"}, {}),
        ({"isLast": False}, {}),
        ({"next_page": "/2", "count": 2}, {}),
        ({"meta": {"has_more": True}}, {}),
        ({"end_of_stream": False}, {}),
        ({"total_count": 3, "offset": 0}, {}),
        ({"@odata.nextLink": "/2"}, {}),
        ({"nextRecordsUrl": "/2"}, {}),
        ({"_links": {"next": {"href": "/2"}}}, {}),
        ({}, {"X-Total-Count": 3}),
        ({}, {"Content-Range": "0-1/3"}),
    ],
)
def test_an_answer_that_says_it_is_partial_is_refused(site, fields, headers):
    site.headers["/log"] = headers
    for body in (to_json("ab", **fields), gzip.compress(to_json("ab", **fields))):
        site.files["/log"] = body
        with pytest.raises(InputError, match=r"only (2 of [\d,]+ rows|one page of several); give"):
            load(f"{site.url}/log")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (to_json("ab", total=2, startAt=0, next_page=None), {}),
        (to_json("ab", meta={"has_more": False}, links={"next": "/2"}), {}),
        (to_json("ab", end_of_stream=True, next_page="/2"), {}),
        (json.dumps([row | {"total": 9, "next": "x"} for row in rows("ab")]).encode(), {}),
        (to_csv("ab"), {"X-Total-Count": 2}),
        ("\n".join(map(json.dumps, rows("ab"))).encode(), {"X-Total-Count": 2}),
    ],
)
def test_a_whole_answer_is_read(site, body, headers):
    site.files["/log"], site.headers["/log"] = body, headers
    assert load(f"{site.url}/log") == "ab"


@pytest.mark.parametrize(
    ("path", "address"),
    [
        ("/jira/rest/api/2/search?jql=x", "jira+{}/jira"),
        ("/api/now/table/incident", "servicenow+{}"),
        ("/api/v2/tickets.json", "zendesk+{}"),
        ("/projects/desk/issues.json?key=secret", "redmine+{}"),
    ],
)
def test_a_ticket_system_gets_the_address_of_its_connector(site, path, address):
    site.files[path] = to_json("ab", total=3)
    with pytest.raises(InputError) as raised:
        load(site.url.replace("//", "//me:secret@") + path)
    assert str(raised.value).endswith(address.format(site.url))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("encode", [to_csv, to_json])
def test_links_are_followed_and_a_login_stays_on_its_server(site, encode):
    with served({"/4": encode("d")}) as other:
        site.files = {"/1": encode("ab"), "/2": encode(""), "/3": encode("c")}
        site.headers = {"/1": link_to("2"), "/2": link_to(f"{site.url}/3")}
        site.headers["/3"] = link_to(f"{other.url}/4")
        assert load(site.url.replace("//", "//me:secret@") + "/1") == "abcd"
    assert all(headers["Authorization"] for headers in site.asked)
    assert not other.asked[0]["Authorization"]


def test_a_row_that_moves_to_the_next_page_counts_once_and_a_skipped_one_is_noticed(site):
    site.files = {"/1": to_json("ab", total=3), "/2": to_json("bc", total=4)}
    site.headers["/1"] = link_to("/2")
    assert load(f"{site.url}/1") == "abc"
    site.files["/2"] = to_json("", total=2)
    with pytest.raises(InputError, match="only 2 of 3 rows"):
        load(f"{site.url}/1")


def test_endless_pages_are_refused(site, monkeypatch):
    site.files = {"/1": to_json("a"), "/2": to_json("b")}
    site.headers = {"/1": link_to("/2"), "/2": link_to("/1")}
    with pytest.raises(InputError, match="in a circle"):
        load(f"{site.url}/1")
    monkeypatch.setattr("cbr.data.sources.urls.MAX_PAGES", 2)
    with pytest.raises(InputError, match="more than 2 pages"):
        load(f"{site.url}/1")


def test_a_followed_url_is_read_whole_or_not_at_all_although_its_etag_stays(desk, site):
    site.files["/1"] = to_json("ab")
    with polling(desk, f"{site.url}/1") as poll:
        assert poll() == "ab"
        site.headers["/1"], site.files["/2"] = link_to("/2"), to_json("c")
        assert poll() == "abc"
        site.files["/2"] = to_json("cd")
        assert poll() == poll() == "abcd"
        site.files["/1"], site.files["/2"] = to_json("abe"), to_json("cd", has_more=True)
        with pytest.raises(InputError, match="one page of several"):
            poll()
        del site.files["/2"]
        with pytest.raises(ConnectionError, match="404"):
            poll()
    assert "e" not in exported(desk)
