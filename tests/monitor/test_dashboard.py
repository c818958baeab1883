"""The dashboard in a real browser.

The tests share two monitors and two tabs, and each keeps to its own cases. `client` is a service
desk with tokens. `evening` is a desk with branches and no token, after its working hours.
"""

import re
from datetime import datetime, timedelta
from urllib.parse import parse_qs

import pytest
from browsing import (
    check_accessibility,
    download,
    download_rows,
    go,
    ids,
    launch_browser,
    pick,
    poll,
    press,
    wait,
)
from desks import SETTINGS, desk_events
from making import table as events_table
from monitoring import eventually, post, running, settled
from playwright.sync_api import expect
from traces import table

import cbr
from cbr.data.reading.read import read_log
from cbr.measures.registry import MeasureChoice
from cbr.monitor.sources.replay import replay
from cbr.service.bases import configure

MARKUP = '<img src=x onerror="document.title=1">'
ODD_ID = f"={MARKUP}/?#&"
DESK, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}
LONG_AGO = "2022-12-01T10:00:00Z"
# The rules of axe whose results depend on the size of the window or on its colours.
LAYOUT_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
TUESDAY = 24 * 64  # in hours, as `making` counts them: 5 March 2024

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def tell(client, *events, **columns):
    """Each event is a case, a step and a time; by default the monitor's present."""
    now = client.get("/healthz").json()["at"]
    rows = [{"case": e[0], "activity": e[1], "time": (*e, now)[2], **columns} for e in events]
    assert client.post("/events", json=rows).is_success
    client.get("/cases?limit=0")  # which waits for their verdicts


@pytest.fixture(scope="module")
def client(browser, tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("dashboard") / "desk.db")
    base.load(desk_events(8), config=SETTINGS)
    options = {"token": "key", "read_token": "read", "ticket_url": "https://desk.example/t/{case}"}
    with running(base, **options) as client:
        client.headers["Authorization"] = "Bearer key"
        now = datetime.fromisoformat(client.get("/healthz").json()["at"])
        before = [(now - timedelta(hours=hours)).isoformat() for hours in (5, 4, 3)]
        steps = zip(("Open", "In Progress", "Waiting for customer"), before, strict=True)
        tell(client, *[("paused", *step) for step in steps], Team="Apps", Priority="P3")
        tell(client, ("done", "Open", before[0]), Team="Apps", Priority="P1")
        tell(client, ("done", "Resolved"), ("old", "Open", LONG_AGO), Team="Apps")
        tell(client, (ODD_ID, MARKUP, before[2]), Team=MARKUP, resource=MARKUP, **{MARKUP: MARKUP})
        settled(client)
        yield client


def branch_tickets():
    """Nine weeks with a ticket a day for each team. West skips the check, and a fifth are late."""
    for day in (day for day in range(60) if day % 7 < 5):
        for number, team in enumerate(("Network", "East", "South", "West")):
            case, start = f"B-{4 * day + number}", 24 * day + 9
            spelling = team.lower() if team == "Network" and day % 3 == 0 else team
            yield case, "open", start, {"Team": spelling}
            yield case, "pay" if team == "West" else "check", start + 1
            yield case, "close", start + (2 + day % 4 if (day + number) % 5 else 27)


@pytest.fixture(scope="module")
def evening(browser, tmp_path_factory):
    """At first, it had another threshold and deadline, and Monday's tickets were replayed to it."""
    base = cbr.CaseBase(tmp_path_factory.mktemp("evening") / "branches.db")
    reply = {"from": ["open", "ask"], "to": ["check", "pay"], "deadline": "2h", "repeat": True}
    rules = {"end": "close", "hours": "Mon-Fri 09:00-17:00", "show": "Team"}
    asleep = "asleep", "open", 9, {"Team": "East"}
    base.load(events_table(*branch_tickets(), asleep), **rules, deadline="7h")
    with running(base, alert_at=0.7) as client:
        monday = [("slow", "open", TUESDAY - 15, {"Team": "East"}), ("slow", "close", TUESDAY - 7)]
        replay(read_log([events_table(*monday)]), str(client.base_url))
    base.config(deadline="1d", sla={"reply": reply})
    asked = zip(("open", "check", "ask", "check"), (9, 12, 13, 14), strict=True)
    with running(base) as client:
        post(
            client,
            *[(f"T-{number}", "open", TUESDAY + 16) for number in range(1, 13)],
            *[("asked", step, TUESDAY + hour, {"Team": "network"}) for step, hour in asked],
            ("early", "open", TUESDAY + 7, {"Team": "Network"}),
            ("newest", "open", TUESDAY + 22.2, {"Team": "Network"}),
        )
        client.post("/events", json=[{"case": "newest", "activity": "fly", "time": "2999-01-01"}])
        settled(client)
        yield client


@pytest.fixture(scope="module")
def people(browser, client):
    """The one tab of each of two people. New ones would take most of these tests' time."""
    places = (browser.new_context(locale="en-GB", timezone_id="Asia/Tokyo") for _ in "ab")
    tabs = [place.new_page() for place in places]
    for tab, name in zip(tabs, ("Zoë", "Bob"), strict=True):
        sign_in(tab, client, name)
    return tabs


def sign_in(page, client, name, token="key"):
    body, headers = {"token": token, "name": name}, {"X-CBR-Dashboard": "true"}
    assert page.request.post(f"{client.base_url}/session", data=body, headers=headers).ok


@pytest.fixture
def visit(people, client):
    """Goes to an address, by way of another screen so that this one starts afresh."""
    errors = []

    def failed(error):
        errors.append(error.error)

    def visit(address="", page=people[0], at=client, size=DESK, dark=False):
        if page.viewport_size != size:
            page.set_viewport_size(size)
        page.emulate_media(color_scheme="dark" if dark else "light")
        if not page.url.startswith(f"{at.base_url}/"):
            page.goto(f"{at.base_url}/#{address}")
            return wait(page)
        # An empty screen is the quickest to leave for.
        page.evaluate("(hash) => (location.hash = hash)", "alerts/elsewhere?digest=0")
        return go(page, address)

    for page in people:
        page.context.on("weberror", failed)
    yield visit
    for page in people:
        page.context.remove_listener("weberror", failed)
        page.unroute_all(behavior="ignoreErrors")
    assert not errors


def listed(client, **query):
    return [one["case"] for one in client.get("/cases", params=query).json()["cases"]]


def test_the_outlook_comes_first_and_each_figure_leads_to_its_cases(visit, client):
    page = visit()
    expect(page.locator("h2", has_text="SLA:")).to_have_text(["SLA: default", "SLA: response"])
    row = page.get_by_role("row", name="Apps").first
    expect(row.get_by_role("img", name="Open cases in the last four weeks")).to_be_visible()
    for name, state in [("open", None), ("overdue", "overdue,dormant")]:
        wanted = listed(client, where="Team=Apps", state=state)
        row.get_by_role("link", name=f"{len(wanted)} {name}", exact=True).dispatch_event("click")
        expect(ids(wait(page))).to_have_text(wanted)
        expect(page.get_by_label("Team", exact=True).first).to_have_value("Team=Apps")
        page.go_back()
        wait(page)
    assert "old" in wanted
    lately = client.get("/outlook?by=Team&where=Team%3DApps").json()[0]
    share = row.get_by_role("link", name="met lately")
    assert count_listed(client, share.get_attribute("href")) == lately["met"] + lately["breached"]


def count_listed(client, href):
    """The number of tickets at an address, by the manual's account of what it stands for."""
    query = parse_qs(href.partition("?")[2])
    among = query.pop("among")[0]
    query["figure"] = {"decided": ["met", "breached"], "worked": ["finished"]}.get(among, among)
    query["until"] = [f"{day}T23:59:59" for day in query.get("until", ())]
    return client.get("/tickets", params=query | {"limit": 0}).json()["total"]


def test_the_list_sorts_filters_downloads_and_lives_in_its_address(visit, client, people):
    page, asked = visit("cases?where=Team%3DApps"), {}
    for label, name, value in [
        ("Team", "where", "Team=Network"),
        ("SLA", "sla", "all"),
        ("State", "state", "at_risk,no_estimate,on_track"),
        ("Chance", "min_p_late", "0.2"),
        ("Chance at most", "max_p_late", "0.99"),
        ("Due within", "due_within", "2d"),
    ]:
        pick(page, label, value)
        expect(ids(page)).to_have_text(listed(client, **(asked := asked | {name: value}), limit=50))
    for sort, order in [("due", "ascending"), ("-due", "descending")]:
        press(page.get_by_role("button", name="Due", exact=True))
        expect(page.locator("[aria-sort]")).to_have_attribute("aria-sort", order)
        expect(ids(page)).to_have_text(wanted := listed(client, **asked, sort=sort))
    press(page.get_by_text("Columns"))
    press(page.get_by_role("checkbox", name="Channel"))
    expect(page.get_by_role("columnheader", name="Channel")).to_be_visible()
    other = visit(page.url.partition("#")[2], page=people[1])
    expect(ids(other)).to_have_text(wanted)
    rows = download_rows(other)
    assert len(wanted) > 2 and [row["case"] for row in rows] == wanted and rows[0]["Channel"]


def test_back_keeps_the_place_and_the_list_holds_still_under_the_pointer(visit, client):
    page = visit("cases?sort=case")
    link = ids(page).nth(25)
    link.hover()
    case, top = link.inner_text(), page.evaluate("scrollY")
    tell(client, ("0-first", "Open"), Team="Access")
    poll(page)
    expect(page.get_by_text("Rows hold still")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("heading", name=case)).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name=case)).to_be_focused()
    assert page.evaluate("scrollY") == top > 0 and ids(page).first.inner_text() == "0-first"
    page.mouse.move(0, 0)


def test_search_finds_finished_and_revised_cases_by_keyboard(visit, client):
    client.patch("/cases/SD-1001", json={"delay": "severe", "barred": True})
    page = visit("cases")
    expect(ids(page).first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.insert_text("sd-1001")
    wait(page)
    expect(page.get_by_text("No open case matches.")).to_be_visible()
    expect(ids(page)).to_have_text(["SD-1001"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".tile").first).to_contain_text("late: severecorrected; the log says")
    expect(page.locator(".tile", has_text=re.compile("Chance|Expected"))).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search")).to_have_value("sd-1001")
    pick(page, "Cases", "barred")
    expect(page.get_by_role("row", name="SD-1001")).to_contain_text("barred")
    expect(page.get_by_text("No open case matches.")).to_be_hidden()


def test_a_case_has_its_slas_pauses_next_step_alerts_and_years(visit):
    page = visit("case/paused")
    expect(page.get_by_role("row", name="still paused")).to_contain_text("Waiting for customer")
    expect(page.locator("section", has_text="Likely next step")).to_contain_text("In Progress100%")
    expect(page.get_by_role("row", name="response")).to_contain_text("on time")
    expect(page.locator(".drawing .course")).to_have_count(6)
    go(page, "case/old")
    due = "6 Dec 2022, 19:00"  # three working days later, in Tokyo
    expect(page.locator(".tile", has_text="Due")).to_contain_text(due)
    expect(page.get_by_role("row", name=f"overdue Overdue since {due}")).not_to_contain_text("UTC")
    go(page, "case/none%")
    expect(page.get_by_text("There is no case 'none%'. Search for it")).to_be_visible()


def test_two_people_lose_nothing_of_each_other_s_or_their_own(visit, client, people):
    def save(page, said, button="Save"):
        press(page.get_by_role("button", name=button, exact=True))
        expect(page.get_by_role("status")).to_contain_text(said)
        return client.get("/cases/SD-1002").json()["revision"]

    ann, bob = (visit("case/SD-1002", page=page) for page in people)
    bob.get_by_label("True class").select_option("minor")
    ann.get_by_label("What was done").fill("called")
    ann.get_by_label("Never use").check()
    save(ann, "Saved.")
    saved = save(bob, "Saved.")
    assert saved == {"delay": "minor", "note": "called", "barred": True, "noted_by": "Zoë"}
    expect(bob.get_by_text("Noted by Zoë")).to_be_visible()
    expect(bob.get_by_label("What was done")).to_have_value("called")
    bob.get_by_label("What was done").fill("mailed")
    visit("case/SD-1002", page=bob)
    expect(bob.get_by_label("What was done")).to_have_value("mailed")
    ann.get_by_label("What was done").fill("called twice")
    save(ann, "Saved.")
    assert save(bob, "Not saved: someone else")["note"] == "called twice"
    expect(bob.get_by_text("changed the note to “called twice”")).to_be_visible()
    assert save(bob, "Saved.", "Replace theirs with mine")["note"] == "mailed"


def test_alerts_are_filtered_and_acknowledged_on_every_page(visit, client):
    def unread(**query):
        return client.get("/alerts", params={"acknowledged": False, **query}).json()["total"]

    tell(client, *[(f"x{n}", "Open", LONG_AGO) for n in range(55)], Team="Night shift")
    others = unread() - unread(search="night", sla="default")
    page = visit("alerts?search=night&sla=default&acknowledged=false&offset=50", size=PHONE)
    buttons = page.get_by_role("button", name="Acknowledge", exact=True)
    expect(buttons).to_have_count(5)
    box, second = buttons.first.bounding_box(), buttons.nth(1).get_attribute("data-key")
    assert box["x"] + box["width"] < PHONE["width"]
    expect(page.get_by_label("Your name")).to_be_hidden()
    buttons.first.press("Enter")
    expect(page.get_by_text("acknowledged by Zoë")).to_be_visible()
    expect(page.locator(":focus")).to_have_attribute("data-key", second)
    page.get_by_role("button", name="Acknowledge all").press("Enter")
    expect(page.get_by_text("No alert matches.")).to_be_visible()
    assert unread() == others > 0 and page.evaluate("document.activeElement !== document.body")
    go(page, "alerts?kind=digest&sla=default")
    press(page.get_by_role("link", name=re.compile(r"Its \d+ cases")))
    stood_for = client.get("/alerts?digest=1").json()["alerts"]
    expect(ids(page)).to_have_text([one["case"] for one in stood_for])
    go(page, f"alerts?sla=default&search={stood_for[0]['case']}")
    expect(ids(page).last).to_have_text(stood_for[0]["case"])
    tell(client, *[(f"x{n}", "Resolved") for n in range(55)])


def test_acknowledge_all_leaves_the_alerts_that_arrived_since(visit, client):
    def unread():
        query = {"acknowledged": False, "search": "relief", "sla": "default"}
        return [alert["case"] for alert in client.get("/alerts", params=query).json()["alerts"]]

    tell(client, ("seen", "Open", LONG_AGO), Team="Relief")
    page = visit("alerts?search=relief&sla=default")
    tell(client, ("unseen", "Open", LONG_AGO), Team="Relief")
    go(page, "alerts?search=relief&sla=default&acknowledged=false")  # which draws it again
    expect(ids(page)).to_have_text(["unseen", "seen"])
    press(page.get_by_role("button", name="Acknowledge all 1 open"))
    expect(ids(page)).to_have_text(["unseen"])
    assert unread() == ["unseen"]
    press(page.get_by_role("button", name="Include 1 that arrived since"))
    press(page.get_by_role("button", name="Acknowledge all 1 open"))
    expect(page.get_by_text("No alert matches.")).to_be_visible()


def test_one_sign_in_serves_all_tabs_until_signing_out(visit, client, people):
    page = visit("alerts?search=apps", page=people[1])
    tab = page.context.new_page()
    tab.goto(f"{client.base_url}/#case/done")
    expect(tab.locator("#user")).to_contain_text("Bob")
    press(page.get_by_role("button", name="Sign out"))
    poll(tab)
    for either in (page, tab):
        expect(either.get_by_role("heading", name="Sign in")).to_be_visible()
    assert not page.context.cookies() and not page.locator("tbody").count()
    check_accessibility(page)
    for token, problem in [("wrong", "That token is wrong."), ("key", "Give your name")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(problem)).to_be_visible()
    page.get_by_label("Your name").fill(MARKUP)
    page.get_by_label("Token").fill("read")
    page.keyboard.press("Enter")
    expect(page.locator("#user")).to_contain_text(f"{MARKUP} · read-only")
    poll(tab)
    expect(tab.get_by_text("It has no note.")).to_be_visible()
    expect(ids(page).first).to_be_visible()
    assert not page.get_by_role("button", name="Acknowledge").count()
    assert not tab.locator("main :is(form, textarea, button)").count()
    assert page.evaluate("document.cookie + Object.values(sessionStorage)") == ""
    tab.close()
    sign_in(page, client, "Bob")


def test_a_refusal_is_told(visit):
    page = visit("alerts?search=apps")
    page.route("**/ack?*", lambda route: route.fulfill(status=503, json={"detail": "it is busy"}))
    press(page.get_by_role("button", name="Acknowledge", exact=True).first)
    expect(page.get_by_text("Not acknowledged: it is busy.")).to_be_visible()


def test_names_stay_text_and_nothing_comes_from_elsewhere(visit, client):
    page = visit("cases?search=%3Cimg")
    press(ids(page))
    expect(page.get_by_role("heading", name=ODD_ID)).to_be_visible()
    ticket = page.get_by_role("link", name="Open the ticket").get_attribute("href")
    assert re.fullmatch(r"https://desk\.example/t/%3D%3Cimg[\w%.]+%2F%3F%23%26", ticket)
    for key, title in [("", ODD_ID), ("1", "Outlook"), ("4", "Process map"), ("5", "Conformance")]:
        page.keyboard.type(key)
        wait(page)
        expect(page).to_have_title(f"{title} · cbr monitor")
        expect(page.locator("td, .map", has_text="<img").first).to_be_visible()
        assert not page.locator("img").count()
    asked = page.evaluate("performance.getEntriesByType('resource').map((one) => one.name)")
    assert asked and all(url.startswith(str(client.base_url)) for url in asked)


def test_a_tab_holds_no_connection_since_all_tabs_together_have_only_six(visit, client, people):
    page, unfinished = people[0], []
    listeners = {
        "request": lambda request: unfinished.append(request),
        "requestfinished": lambda request: unfinished.remove(request),
    }
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.on(event, listener)
    visit("alerts?kind=digest")
    eventually(lambda: wait(page) and not unfinished)
    for event, listener in listeners.items():
        page.remove_listener(event, listener)


def test_the_map_zooms_has_its_details_and_follows_dark_mode(visit):
    page = visit("map", dark=True)
    drawing, rare = page.locator(".map svg"), page.locator(".map title", has_text="Reopened → ")
    expect(drawing.locator(".paper").first).to_have_css("fill", "rgb(24, 33, 49)")
    width = drawing.bounding_box()["width"]
    press(page.get_by_role("button", name="Zoom in"))
    expect(page.get_by_text("125%")).to_be_visible()
    assert drawing.bounding_box()["width"] == pytest.approx(1.25 * width, 0.01) and rare.count()
    pick(page, "Detail", "least")
    expect(page.get_by_text(re.compile(r"Showing \d+ of"))).to_be_visible()
    assert page.url.endswith("#map?zoom=1.25&detail=least")


def test_conformance_and_the_record_speak_in_sentences(visit):
    page = visit("conformance?by=resource")
    sentence = re.compile(r"^\w+-\d goes .+ → .+ in \d+% of cases, the others in \d+% \(\d+ of \d+")
    expect(page.get_by_text(sentence).first).to_be_visible()
    expect(page.get_by_role("term").filter(has_text=re.compile("Cosine|Fitness"))).to_have_count(2)
    page.keyboard.press("6")
    expect(page.locator(".summary p").first).to_contain_text("Of 100 late cases, cbr flagged")
    expect(page.locator(".summary")).to_contain_text(re.compile("too soon.+desk.db.+“Resolved”"))


def test_each_empty_screen_says_what_to_do_next(visit, people, base):
    configure(base.path, {"end": "close", "deadline": "1d"}, create=True)
    with running(base, clock="wall") as empty:
        page = visit(page=people[1], at=empty)
        advice = (
            "--follow",
            "--follow",
            "--notify",
            "cbr load",
            "cbr load",
            "cbr replay",
            "cbr load",
            "cbr load",
        )
        for key, said in enumerate(advice, 1):
            page.keyboard.press(str(key))
            expect(wait(page).locator("main")).to_contain_text(said)
        tell(empty, ("a", "open", LONG_AGO))
        poll(page)
        expect(page.locator("#trouble")).to_contain_text("serve it with --clock events")
        page.goto("about:blank")


@pytest.mark.parametrize(("size", "dark"), [(DESK, False), (PHONE, True)])
def test_axe_finds_nothing_serious_on_any_screen_and_none_is_too_wide(visit, size, dark):
    page = visit(size=size, dark=dark)
    for address in [
        "outlook?sla=default",
        "cases?where=Team%3DApps&due_within=1d",
        "cases?among=finished&search=SD-100",
        "case/paused",
        "alerts?search=apps",
        "map",
        "conformance",
        "record",
        "report?period=week",
    ]:
        assert go(page, address).locator("tbody tr, .map svg").first.is_visible()
        check_accessibility(page, LAYOUT_RULES if dark else ())


def test_under_graph_a_case_shows_its_alignment(visit, people, base):
    base.load(table([["a", "b", "c", "d", "z"], ["a", MARKUP, "c"]]), end="z", deadline="9d")
    with running(base, measure=MeasureChoice("graph")) as aligning:
        page = visit("case/c00001", page=people[1], at=aligning)
        card = page.locator(".card", has_text="Step by step")
        expect(card.locator("h3")).to_have_text(["With c00000 at a cost of 1.00"])
        expect(card.locator("tbody td:nth-child(3)")).to_have_text(["same", "replaced", "same"])
        expect(card.locator("tbody tr").nth(1)).to_contain_text(f"{MARKUP} after 1")
        page.goto("about:blank")


def test_a_screen_says_that_it_loads_and_drops_the_last_error(visit):
    page, held = visit("case/none"), []
    expect(page.locator("#trouble")).to_contain_text("There is no case")
    expect(page.get_by_text("Loading…")).to_be_hidden()
    page.route("**/cases/?id=paused*", lambda route: held.append(route))
    with page.expect_request("**/cases/?id=paused*"):
        page.evaluate("location.hash = 'case/paused'")
    expect(page.get_by_text("Loading…")).to_be_visible()
    expect(page.locator("#trouble")).to_be_empty()
    held[0].continue_()
    expect(page.get_by_text("Loading…")).to_be_hidden()
    expect(page.get_by_text("still paused")).to_be_visible()


def test_the_outlook_counts_cases_with_no_estimate(visit):
    page = visit("outlook?by=Team")
    expect(page.get_by_role("columnheader", name="At risk").first).to_be_visible()

    def without_estimates(route):
        rows = route.fetch().json()
        route.fulfill(json=[row | {"no_estimate": 7 * (row is rows[0])} for row in rows])

    page.route("**/outlook?*", without_estimates)
    pick(page, "Looking ahead", "1d")
    expect(page.locator(".tile", has_text="No estimate").locator("b")).to_have_text("7")
    press(page.get_by_role("link", name="7 with no estimate"))
    expect(page.get_by_role("combobox", name="State", exact=True)).to_have_value("no_estimate")


def test_every_figure_of_the_report_is_the_length_of_the_list_that_it_leads_to(visit, evening):
    page = visit("report?since=2024-01-10&until=2024-03-01", at=evening)
    expect(page.locator(".legend").first).to_have_text("All ticketsEastNetworkSouthWest")
    read = "(links) => links.map((a) => [a.getAttribute('href'), a.ariaLabel ?? a.textContent])"
    figures = [
        *page.locator("tr:has-text('Network') .figure").evaluate_all(read),
        *page.locator(".trend:last-of-type .line-2 a:not([aria-label$='%'])").evaluate_all(read),
    ]
    assert len(figures) > 12
    for href, label in figures:
        assert str(count_listed(evening, href)) in label.split(), href
    wanted = evening.get("/report?by=Team&since=2024-02&until=2024-02&where=Team%3DWest").json()[0]
    row = page.get_by_role("row", name="Feb 2024 West")
    press(row.get_by_role("link", name=f"{wanted['breached']} breached"))
    expect(page.locator("tbody .breached")).to_have_count(wanted["breached"])
    expect(page.get_by_label("To", exact=True)).to_have_value("2024-02-29")


def test_the_report_has_periods_slas_ranges_and_a_printable_page(visit, evening):
    page = visit("report", at=evening)
    for label, value in [("Period", "quarter"), ("SLA", "reply"), ("Group by", "-")]:
        pick(page, label, value)
    expect(page.locator("tbody tr:visible")).to_have_text(re.compile("^Q1 2024"))
    pick(page, "Range", "this month")
    assert "reply" in (printable := download(page, "printable")) and ">asked<" in printable
    press(page.locator(".tile", has_text="Opened"))
    expect(ids(page).filter(has_text="asked")).to_have_count(2)
    press(ids(page).filter(has_text="asked").first)
    cycles = page.locator(".card", has_text="Cycles of this SLA")
    expect(cycles.locator(".pill")).to_have_text(["breached", "met"])


def test_the_finished_list_filters_by_team_outcome_and_days(visit, evening):
    page = visit("cases?where=team%3DNETWORK", at=evening)
    teams = page.get_by_role("combobox", name="Team")
    expect(teams.locator("option")).to_have_text(["any", "(none)", "East", "Network"])
    expect(teams).to_have_value("Team=Network")
    pick(page, "Cases", "finished")
    expect(teams.locator("option")).to_have_text(
        ["any", "(none)", "East", "Network", "South", "West"]
    )
    pick(page, "Outcome", "breached")
    page.get_by_label("To", exact=True).fill("2024-02-01")
    press(page.get_by_role("button", name="Case", exact=True))
    wanted = ["B-0", "B-40", "B-60", "B-120"]  # the last was closed on the first of February
    expect(ids(page)).to_have_text(wanted)
    rows = download_rows(page)
    assert [(row["case"], row["outcome"]) for row in rows] == [(x, "breached") for x in wanted]
    expect(ids(go(page, "cases?search=B-17&where=Team%3DEast"))).to_have_text(
        ["B-177", "B-173", "B-17"]
    )


def test_the_outlook_reports_unassigned_tickets_and_what_is_new(visit, evening):
    page, unassigned = visit("outlook?sla=default", at=evening), [f"T-{n}" for n in range(1, 13)]
    expect(page.get_by_role("row", name=re.compile("network", re.I))).to_have_count(1)
    expect(page.locator(".warning")).to_contain_text("(none): Backing up: 12 open")
    press(page.locator(".tile", has_text="New since yesterday"))
    expect(ids(page)).to_have_count(15)
    expect(ids(page).filter(has_text="asleep")).to_have_count(0)
    press(go(page, "alerts?kind=bottleneck").get_by_role("row", name="Team (none)").locator("a"))
    press(page.get_by_role("button", name="Case", exact=True))
    expect(ids(page)).to_have_text(unassigned)


def test_due_times_chances_and_days_agree_with_the_state_after_hours(visit, evening):
    page = visit("cases?search=early", at=evening)
    row = page.get_by_role("row", name="early")
    expect(row.locator("[data-label=Due]")).to_have_text("6 Mar 2024, 18:00in 10.8h")
    expect(row).not_to_contain_text("overdue")
    expect(go(page, "cases?min_p_late=0.9&search=asleep").locator("tbody")).to_contain_text(
        "dormant"
    )
    expect(ids(go(page, "cases?max_p_late=0.99&search=asleep"))).to_have_count(0)
    working = go(page, "case/slow").locator(".card, .tile", has_text=re.compile("^(Work|Feat)"))
    text = " ".join(working.all_inner_texts())
    assert "8h" in text and not re.search(r"\dd\b", text)


def test_a_named_sla_has_its_own_heading_and_correction_and_names_need_no_token(visit, evening):
    page = visit("case/asked?sla=reply", at=evening)
    expect(page.locator(".middle .pill")).to_have_text(["open", "on time"])
    page.get_by_label("True class").select_option("severe")
    page.get_by_label("What was done").fill("rang back")
    page.get_by_label("Your name").fill("Ann")
    press(page.get_by_role("button", name="Save"))
    expect(page.locator(".middle .pill")).to_have_text(["open", "late: severe"])
    expect(go(page, "case/asked").get_by_label("True class")).to_have_value("")
    expect(page.get_by_text("Noted by Ann")).to_be_visible()
    expect(go(page, "cases?among=corrected").locator("tbody")).to_contain_text(
        "reply: severerang back— Ann"
    )
    go(page, "alerts?search=asleep")
    press(page.get_by_role("button", name="Acknowledge", exact=True).first)
    expect(page.get_by_text("acknowledged by Ann")).to_be_visible()


def test_the_map_has_no_future_and_conformance_keeps_the_odd_branch(visit, evening):
    titles = visit("map?detail=most", at=evening).locator(".map title").all_text_contents()
    assert [title.split(":")[0] for title in titles if "→ End" in title] == ["close → End"]
    assert "15 open" in titles and not any("fly" in title for title in titles)
    page = visit("conformance?window=7d", at=evening)
    odd = page.locator("tbody tr", has=page.locator(".odd")).locator("b")
    expect(odd).to_have_text([re.compile("^West, from")] * 9)
    assert (
        not page.get_by_text("network, from", exact=False).filter(has_text=re.compile("^n")).count()
    )
    expect(go(page, "conformance?by=-").locator("td").first).to_have_text("All cases")


def test_the_record_of_a_replay_keeps_the_settings_of_its_alerts(visit, evening):
    page = visit("record", at=evening)
    expect(page.locator(".tile").first).to_have_text("Late cases flagged100%1 of 1")
    expect(page.locator(".summary")).to_contain_text(
        re.compile("ran under --alert-at 0.7.+“7h”.+now runs with --alert-at 0.8.+“1d”")
    )
    expect(page.locator(".summary")).to_contain_text("Keep --alert-at 0.8 until")
    expect(page.get_by_role("row", name="used before")).to_contain_text("0.7")
    expect(page.get_by_role("row", name="0.8 in use")).to_contain_text("100%")


def test_the_list_names_the_only_sla_whose_order_goes_by_due_times(client):
    def note(**query):
        return client.get("/cases", params=query).json()["order_note"]

    assert note(sla="all").startswith("Under the SLA 'response', the history cannot tell")
    assert note(sla="response").startswith("The history cannot tell")
    assert note() is note(sla="all", sort="due") is None


def test_without_working_times_the_list_and_the_plan_say_what_they_rest_on(visit, evening):
    page = visit("cases", at=evening)
    expect(page.get_by_text("cannot tell working from waiting")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Work needed")).to_have_count(0)
    expect(go(page, "plan").locator(".warning")).to_contain_text("precedents alone, because")
    expect(page.get_by_role("spinbutton")).to_have_accessible_name("Change in arrivals (%)")
    expect(go(page, "plan?staff=%2B1").locator(".warning")).to_contain_text("cannot be estimated")
    press(page.get_by_role("link", name="Clear the what-if"))
    expect(page.locator(".trend")).to_have_count(3)
