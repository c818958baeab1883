"""The routes behind the dashboard's screens."""

import csv

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import at, table, tickets
from monitoring import post, running, settled

import cbr
from cbr.cases.verdicts import RANK, sort_by_urgency
from cbr.data.log import EventLog
from cbr.monitor.channels.messages import AlertFormatter
from cbr.monitor.options import MonitorOptions
from cbr.monitor.views.cases import CaseListing
from cbr.monitor.views.work_list import WorkList
from cbr.service.outlook import Outlook
from cbr.service.verdict_table import ScoredCases, Selection
from cbr.sla.rules import STATES

NOW = 400
pytestmark = pytest.mark.xdist_group("views")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("views") / "base.db")
    odd = [(case, step, 300) for case in ("Übel[1]*", "übel1") for step in ("open", "close")]
    own = [("=1+1", "open", NOW - 30, {"a, b": "@cmd"}), ("b", "open", NOW, {"a, b": "1"})]
    base.load(table(*tickets(40), *odd, *own), end="close", deadline="20h", show="a, b")
    with running(base) as client:
        yield client


ROW = st.tuples(
    st.sampled_from(STATES[:4]),
    st.sampled_from([None, 0.1, 0.5, 0.9]),
    st.sampled_from([None, "a", "A", "b", "é"]),
    st.sampled_from([None, "9", "10", "-1.5"]),
)
KEYS = st.sampled_from(["state", "p_late", "word", "number", "case"])


@settings(max_examples=80)
@given(
    st.lists(st.lists(ROW, min_size=1, max_size=12), min_size=1, max_size=3),
    st.lists(st.tuples(KEYS, st.booleans()), max_size=3),
    st.integers(0, 6),
    st.integers(0, 6),
)
def test_a_page_is_that_part_of_the_whole_sorted_list(slas, keys, offset, limit):
    names = ["state", "p_late", "word", "number", "case", "due"]
    kinds = [pa.string(), pa.float64(), pa.string(), pa.string(), pa.string(), pa.int64()]
    slas = [
        [dict(zip(names, (*row, f"c{i:02}-{n}", 0), strict=True)) for i, row in enumerate(rows)]
        for n, rows in enumerate(slas)
    ]
    tables = (
        pa.Table.from_pylist(rows, pa.schema(zip(names, kinds, strict=True))) for rows in slas
    )
    tables = (one.append_column(RANK, one["p_late"].fill_null(1)) for one in tables)
    parts = [ScoredCases(sort_by_urgency(one), EventLog.empty(), [], 0, "cpu") for one in tables]
    wanted = [row for rows in slas for row in rows if row["state"] in ("at_risk", "on_track")]
    wanted.sort(key=lambda row: (row["p_late"] or 1, row["case"]))
    rank = {"state": STATES.index, "word": str.lower, "number": float, "p_late": float, "case": str}
    for name, down in reversed(keys):
        known = [row for row in wanted if row[name] is not None]
        known.sort(key=lambda row: rank[name](row[name]), reverse=down)
        wanted = known + [row for row in wanted if row[name] is None]
    chosen = Selection(("at_risk", "on_track"), sort=["-" * down + name for name, down in keys])
    total, page = CaseListing(parts, chosen, None, None, None).page(offset, limit)
    assert (total, page.to_pylist()) == (len(wanted), wanted[offset:][:limit])


def test_the_download_holds_no_formula_and_sorts_by_any_title(client):
    text = client.get("/cases.csv", params={"sort": "-a, b"}).content.decode("utf-8-sig")
    rows = [(row["case"], row["a, b"], row["due"]) for row in csv.DictReader(text.splitlines())]
    assert rows == [("'=1+1", "'@cmd", "2024-01-17T06:00:00Z"), ("b", "1", "2024-01-18T12:00:00Z")]
    assert len(client.get("/cases.csv?search=none").text.splitlines()) == 1


def test_search_takes_text_as_it_is_typed_and_knows_what_has_just_finished(client):
    def found(search, **query):
        page = client.get("/search", params={"search": search, **query}).json()
        return page["total"], [one["case"] for one in page["cases"]]

    post(client, ("ÜBEL new", "open", NOW - 1), ("ÜBEL new", "close", NOW))
    assert found(" üBEL ") == (3, ["ÜBEL new", "Übel[1]*", "übel1"])
    assert found("übel", offset=1, limit=1) == (3, ["Übel[1]*"])
    assert found("l[1]*") == (1, ["Übel[1]*"]) and found("%") == found("?") == (0, [])
    client.patch("/cases/t3", json={"note": "Rang Zoë"})
    client.patch("/cases/b", json={"barred": True})
    assert found("ZOË") == found("", among="noted") == (1, ["t3"])
    assert found("", among="barred") == (1, ["b"]) and found("", among="corrected") == (0, [])


def test_a_revision_is_refused_only_over_a_change_that_was_not_seen(client):
    def save(expected, **changes):
        return client.patch("/cases/t4", json={**changes, "expected": expected}).status_code

    assert save({"delay": ""}, delay="minor") == save({"delay": None}, delay="minor") == 200
    assert save({"delay": "", "barred": False}, delay="severe", barred=True) == 409
    assert client.get("/cases/t4").json()["revision"]["barred"] is False
    assert save({"delay": "minor"}, delay="") == 200


def test_the_trend_counts_the_cases_that_were_open_on_each_day(client):
    settled(client)
    spans = {"=1+1": (NOW - 30, 1e9), "b": (NOW, 1e9)}
    for case, _, hours, _ in tickets(40):
        spans[case] = spans.get(case, (hours,))[0], hours
    days = [NOW - 24 * day for day in range(28, -1, -1)]
    wanted = [sum(start <= hours < end for start, end in spans.values()) for hours in days]
    assert client.get("/outlook?trend=true").json()[0]["trend"] == wanted and len(set(wanted)) > 3
    by_kind = [row["trend"] for row in client.get("/outlook?by=kind&trend=true").json()]
    assert list(map(sum, zip(*by_kind, strict=True))) == wanted


def test_conformance_counts_the_groups_beyond_a_page_and_offers_the_resource(client):
    def page(**query):
        return client.get("/conformance", params={"window": "1d", **query}).json()

    whole, some = page(), page(offset=1, limit=2)
    assert some["total"] == len(whole["groups"]) > 3 and some["groups"] == whole["groups"][1:3]
    assert "resource" in some["columns"] and page(offset=2**62)["groups"] == []


def test_predict_takes_its_moment_and_names_its_parameter(client):
    asked = client.get("/predict", params={"target": "next", "at": at(NOW - 10).isoformat()})
    assert [one["case"] for one in asked.json()] == ["=1+1"]
    said = client.get("/predict?target=nothing").json()["detail"]
    assert "target" in said and "--" not in said


@pytest.mark.parametrize(
    "url", ["javascript:alert({case})", "https://desk/", "https://{case}.x/", "//desk/{case}"]
)
def test_a_ticket_s_link_is_a_web_address_with_the_id_after_its_host(url):
    with pytest.raises(cbr.InputError, match="after its host"):
        MonitorOptions(ticket_url=url)


def test_messages_count_the_dormant_as_overdue_and_a_digest_links_to_its_cases():
    wording = AlertFormatter(lambda: "UTC", lambda *_: None, "https://cbr.example")
    row = Outlook("all", "default", 9, 2, 1, 3, 0, 1.0, 0, 2, 0, None)
    assert wording.format_morning_list(at(0), [row], [], WorkList()).body.startswith(
        "9 open, 5 overdue, 1 at risk."
    )
    digest = {"id": 7, "kind": "digest", "case": None, "message": "Some."}
    assert wording.format_line(digest) == "Some. https://cbr.example/#alerts?digest=7"


def test_a_precedent_matches_at_the_same_step_under_an_sla_that_begins_later(base):
    slas = {"fix": {"from": ["work"], "to": ["close"], "deadline": "9h"}}
    waiting = [("q", "open", NOW - 2), ("q", "work", NOW)]
    base.load(table(*tickets(40), *waiting), end="close", deadline="20h", sla=slas)
    with running(base) as client:
        lines = client.get("/cases/q", params={"sla": "fix"}).json()["timelines"]
    assert {one["events"][one["position"]]["activity"] for one in lines} == {"work"}


def test_search_looks_in_the_shown_columns(desk):
    desk.config(show="kind")
    with running(desk) as client:
        post(client, ("a", "open", NOW, {"kind": "VPN down"}), ("b", "open", NOW, {"who": "vpn"}))
        for query, wanted in (("", "a"), ("&show=who", "b")):
            found = client.get(f"/cases?search=vpn{query}").json()["cases"]
            assert [one["case"] for one in found] == [wanted]
