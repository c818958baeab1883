"""The work order and the plan in the monitor. The tests share one desk with real queues."""

import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from unittest.mock import patch

import pytest
import staffed
from browsing import check_accessibility, go, ids, launch_browser, pick, poll, press, wait
from making import at
from monitoring import eventually, running, settled
from playwright.sync_api import expect
from serving import served

import cbr
from cbr.monitor.channels.messages import AlertFormatter, Notification
from cbr.monitor.channels.routes import parse_routes
from cbr.monitor.http.routes import plan as plan_route
from cbr.monitor.views.work_list import CaseSection, WorkList

pytestmark = pytest.mark.xdist_group("planning")
NOW_H = 160  # in working hours: Monday 3 February, 09:00
MARKUP = "<img src=x>"


def tell(client, case, *steps, team="Network", priority="P4"):
    """Post a case's steps, each a status and a working hour."""
    columns = {"case": case, "Team": team, "Priority": priority, "Category": "Access"}
    rows = [columns | {"activity": step, "time": f"{staffed.wall(h)}Z"} for step, h in steps]
    client.post("/events", json=rows).raise_for_status()


def listed(client, **query):
    return client.get("/cases", params={"limit": 1000} | query).json()["cases"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    desk = staffed.Desk(4, pauses=0.2).run(20)
    base = cbr.CaseBase(tmp_path_factory.mktemp("planning") / "desk.db")
    base.load(desk.events(), **desk.rules, show=["Team", "Priority"])
    return base


@pytest.fixture(scope="module")
def chat():
    with served() as site:
        yield site


@pytest.fixture(scope="module")
def client(base, chat):
    url = chat.url.replace("http", "json")
    routes = parse_routes({"url": url, "kinds": ["digest"], "digest": "12:00"})
    with (
        patch("cbr.planning.capacity.simulation.STAGES", 1000),
        patch("cbr.monitor.scheduler.COMPACT_AFTER_S", 0),
        patch("cbr.monitor.scorer.SLICE_CASES", 30),
        patch("cbr.monitor.channels.notifier.GATHER_S", 0),
        patch("cbr.monitor.channels.factory._find_reason", return_value=None),
        running(base, token="key", read_token="read", routes=routes) as client,
    ):
        client.headers["Authorization"] = "Bearer key"
        eventually(lambda: chat.posted)
        tell(client, MARKUP, ("Open", 150), priority="P1")
        tell(client, "on-hold", ("Open", 100), ("On Hold", NOW_H), team="Apps")
        tell(client, "started", ("Open", 100), ("In Progress", NOW_H), team="Apps", priority="P1")
        settled(client)
        yield client


@pytest.fixture(scope="module")
def page(client):
    with launch_browser() as browser:
        page, errors = browser.new_page(extra_http_headers={"Authorization": "Bearer read"}), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{client.base_url}/#cases")
        yield wait(page)
    assert not errors


def test_the_plan_is_the_command_s_and_takes_a_plain_plus_and_the_read_token(client, base):
    query = "weeks=1&by=Team&staff=Network=+1&arrivals=+20%&details=true"
    answer = client.get(f"/plan?{query}", headers={"Authorization": "Bearer read"}).json()
    changed = base.plan(weeks=1, by="Team", staff="Network=+1", arrivals="+20%")
    assert [row["breaches"] for row in answer["rows"]] == [row.breaches for row in changed]
    assert answer["baseline"] == client.get("/plan?weeks=1&by=Team").json() != answer["rows"]
    assert {team["team"] for team in answer["teams"] if team["change"]} == {"Network"}
    assert answer["reason"] is None and "an estimate" in answer["notes"][0]
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["PlanDetails"]["properties"].keys() == answer.keys()


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("weeks=0", "weeks must be from 1 to 26"),
        ("staff=Netwrk=+1", "staff 'Netwrk' is no team: did you mean 'Network'?"),
        ("arrivals=20", "arrivals takes a change with its sign"),
        ("at=9999-12-30T10:00+01:00", "at must be no later than"),
    ],
)
def test_a_bad_question_is_refused(client, query, problem):
    response = client.get(f"/plan?{query}")
    assert response.status_code == 422 and response.json()["detail"].startswith(problem)


def test_plans_take_turns_and_hold_up_nothing_else(client, monkeypatch):
    may_finish, started = threading.Event(), []

    def compute_slowly(*arguments):
        started.append(may_finish.is_set())
        may_finish.wait(60)
        return {}

    monkeypatch.setattr(plan_route, "compute_plan", compute_slowly)
    with ThreadPoolExecutor(5) as pool:
        requests = [pool.submit(client.get, "/plan?details=true") for _ in range(5)]
        try:
            refused = next(as_completed(requests)).result()
            tell(client, "meanwhile", ("Open", NOW_H))
            assert listed(client, search="meanwhile") and eventually(lambda: started)
        finally:
            may_finish.set()
    assert refused.status_code == 429 and refused.headers["Retry-After"]
    assert started == [False, True, True, True]


def test_the_plan_screen_compares_a_what_if_and_does_not_recompute_by_itself(page, client):
    plans = []
    page.on("request", lambda request: "/plan?" in request.url and plans.append(request.url))
    expect(go(page, "plan?weeks=2&by=Team").get_by_text("This is an estimate")).to_be_visible()
    page.get_by_label("More or fewer people: Network").fill("2")
    page.get_by_label("Change in arrivals").fill("10")
    press(pick(page, "Charts for", "Network").get_by_role("button", name="Estimate"))
    expect(page.locator(".legend").first).to_have_text("As it isWhat-if")
    assert "staff=Network%3D%2B2&arrivals=%2B10%25" in page.url and len(plans) == 2
    answer = client.get(plans[-1]).json()
    totals = [sum(row["breaches"] for row in answer[name]) for name in ("baseline", "rows")]
    expect(page.locator(".tile b").first).to_have_text(
        " → ".join(str(int(n + 0.5)) for n in totals)
    )
    expect(page.locator(".range")).to_have_count(2)

    drawn = page.locator(".trend").first.get_attribute("viewBox")
    page.get_by_label("Target share").fill("90")
    page.set_viewport_size({"width": 390, "height": 800})  # which makes the next refresh draw
    eventually(lambda: poll(page) or page.locator(".trend").first.get_attribute("viewBox") != drawn)
    expect(page.get_by_label("Target share")).to_have_value("90")
    assert len(plans) == 2
    check_accessibility(page)


def test_urgent_cases_stand_above_any_page_and_only_a_waiting_case_is_next(page, client):
    urgent = page.get_by_role("region", name="Urgent").get_by_role("link")
    go(page, "cases?where=Team%3DNetwork&sort=-due&search=SD-")
    cases = listed(client, where="Team=Network")
    expect(urgent).to_have_text([case["case"] for case in cases if case["urgent"]])
    expect(urgent.filter(has_text=MARKUP)).to_have_count(1)
    expect(page.locator(".pill.next")).to_have_count(0)
    go(page, "cases?where=Team%3DNetwork")
    expect(ids(page)).to_have_text([case["case"] for case in cases])
    expect(page.locator("td:has(.next) .id")).to_have_text(cases[0]["case"])
    for case, phase in [("on-hold", "on hold"), ("started", "in progress")]:
        state = go(page, f"cases?where=case%3D{case}").locator("td[data-label=State]")
        expect(state).to_contain_text(phase)
        expect(page.locator(".pill.next")).to_have_count(0)
    expect(go(page, "case/started").locator(".tile", has_text="Work needed")).to_be_visible()
    expect(page.get_by_text("so it is not offered as the next case")).to_have_count(1)


def test_the_board_and_the_digest_keep_the_order_of_classify_as_time_passes(client, base, chat):
    before = [case["case"] for case in listed(client)]
    tell(client, "tick", ("Resolved", NOW_H + 4))  # which moves the clock, and no open case
    now = settled(client)["at"]
    cases, wanted = listed(client), base.classify(at=now)
    order = [case["case"] for case in cases]
    assert order == [verdict.case for verdict in wanted] != before and set(order) == set(before)
    rows = csv.DictReader(client.get("/cases.csv").text.splitlines())
    assert [float(row["work_s"]) for row in rows] == pytest.approx([v.work_s for v in wanted])

    eventually(lambda: len(chat.posted) > 1)
    first, morning = (json.loads(body)["message"] for _, body in chat.posted)
    assert first.startswith("At the first start") and "\n\nNext to work on (" in first
    assert "among cases yet to arrive" in morning and "cannot tell working" not in morning
    urgent, waiting = morning.partition("Also at risk")[0].split("Next to work on")
    assert "\n\nUrgent (" in urgent and "\n\nstarted: overdue" in urgent
    assert waiting.count("It needs about") == 10 and "in progress" not in waiting
    assert "on-hold" not in waiting and "paused" not in waiting


def test_a_short_digest_names_an_urgent_and_a_next_case_and_says_how_it_is_ordered():
    def section(*names):
        verdict = {"state": "no_estimate", "due": None, "last_activity": "a", "last_event": at(0)}
        verdict |= {"paused": False, "in_progress": False}
        verdict |= {"work_s": None, "p_late_if_started": None}
        return CaseSection([verdict | {"case": name} for name in names], len(names))

    wording = AlertFormatter(lambda: "UTC", lambda *_: None, "http://cbr", fits=lambda _: False)
    work = WorkList(section("u1", "u2"), section("n1", "n2"), section("o1"), "By due time.")
    paragraphs = wording.add_work_list(Notification("", ""), work).body.split("\n\n")
    assert [text.splitlines()[0] for text in paragraphs] == [
        "Urgent (2):",
        "u1: no estimate",
        "And 1 more. http://cbr/#cases?sla=all&urgent=true",
        "Next to work on (2):",
        "n1: no estimate",
        "And 1 more. http://cbr/#cases?sla=all",
        "Also at risk or overdue (1):",
        "See the dashboard. http://cbr/#cases?sla=all&state=at%5Frisk%2Coverdue",
    ]
    assert paragraphs[3].endswith("\nBy due time.")
