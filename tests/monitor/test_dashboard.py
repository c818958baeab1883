"""The dashboard in a real browser. The tests share one monitor, and each keeps to its own cases."""

import csv
import re
import shutil
from datetime import datetime, timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from desks import SETTINGS, desk_events
from monitoring import running, settled
from playwright.sync_api import expect, sync_playwright
from traces import table

import cbr
from cbr.measures.registry import MeasureChoice
from cbr.service.bases import configure

MARKUP = '<img src=x onerror="document.title=1">'
ODD_ID = f"={MARKUP}/?#&"
DESK, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}
LONG_AGO = "2022-12-01T10:00:00Z"

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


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


@pytest.fixture(scope="module")
def people(browser):
    """The one tab of each of two people. New ones would take most of these tests' time."""
    places = (browser.new_context(locale="en-GB", timezone_id="Asia/Tokyo") for _ in "ab")
    return [place.new_page() for place in places]


@pytest.fixture
def visit(people, client):
    """Goes to an address afresh."""
    errors = []

    def failed(error):
        errors.append(error.error)

    def visit(address="", token="key", page=people[0], at=client, size=DESK, dark=False):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme="dark" if dark else "light")
        page.goto(f"{at.base_url}/static/format.js")
        page.evaluate("(token) => (sessionStorage.token = token)", token)
        page.goto(f"{at.base_url}/#{address}")
        return page

    for page in people:
        page.context.on("weberror", failed)
    yield visit
    for page in people:
        page.context.remove_listener("weberror", failed)
        page.unroute_all(behavior="ignoreErrors")
        page.mouse.move(0, 0)
        page.goto(f"{client.base_url}/static/format.js")
    assert not errors


def ids(page):
    return page.locator("tbody .id")


def listed(client, **query):
    return [one["case"] for one in client.get("/cases", params=query).json()["cases"]]


def test_the_outlook_comes_first_and_each_figure_leads_to_its_cases(visit, client):
    page = visit()
    expect(page.locator("h2", has_text="SLA:")).to_have_text(["SLA: default", "SLA: response"])
    row = page.get_by_role("row", name="Apps").first
    expect(row.get_by_role("img", name="Open cases in the last four weeks")).to_be_visible()
    for name, state in [("open", None), ("overdue", "overdue,dormant")]:
        wanted = listed(client, where="Team=Apps", state=state)
        row.get_by_role("link", name=f"{len(wanted)} {name}", exact=True).click()
        expect(ids(page)).to_have_text(wanted)
        expect(page.get_by_label("Team", exact=True).first).to_have_value("Team=Apps")
        page.go_back()
    assert "old" in wanted

    def backed_up(route):
        rows = route.fetch().json()
        route.fulfill(json=[rows[0] | {"group": "Apps", "bottleneck": "backing up: 9 open"}])

    page.route("**/outlook?*", backed_up)
    page.get_by_label("Looking ahead").select_option("1d")
    page.locator(".warning", has_text="Backing up: 9 open.").get_by_role("link").click()
    expect(ids(page)).to_have_text(listed(client, where="Team=Apps"))


def test_the_list_sorts_filters_downloads_and_lives_in_its_address(visit, client, people):
    page, asked = visit("cases?where=Team%3DApps"), {}
    for label, name, value in [
        ("Team", "where", "Team=Network"),
        ("SLA", "sla", "all"),
        ("State", "state", "at_risk,no_estimate,on_track"),
        ("Chance", "min_p_late", "0.2"),
        ("Due within", "due_within", "2d"),
    ]:
        page.get_by_role("combobox", name=label, exact=True).select_option(value)
        expect(ids(page)).to_have_text(listed(client, **(asked := asked | {name: value}), limit=50))
    for sort, order in [("due", "ascending"), ("-due", "descending")]:
        page.get_by_role("button", name="Due", exact=True).click()
        expect(page.locator("[aria-sort]")).to_have_attribute("aria-sort", order)
        expect(ids(page)).to_have_text(wanted := listed(client, **asked, sort=sort))
    page.get_by_text("Columns").click()
    page.get_by_role("checkbox", name="Channel").click()
    expect(page.get_by_role("columnheader", name="Channel")).to_be_visible()
    other = visit(page.url.partition("#")[2], page=people[1])
    expect(ids(other)).to_have_text(wanted)
    with other.expect_download() as saved:
        other.get_by_role("button", name="Download CSV").click()
    rows = list(csv.DictReader(saved.value.path().read_text("utf-8-sig").splitlines()))
    assert len(wanted) > 2 and [row["case"] for row in rows] == wanted and rows[0]["Channel"]


def test_back_keeps_the_place_and_the_list_holds_still_under_the_pointer(visit, client):
    page = visit("cases?sort=case")
    link = ids(page).nth(25)
    link.hover()
    case, top = link.inner_text(), page.evaluate("scrollY")
    tell(client, ("0-first", "Open"), Team="Access")
    expect(page.get_by_text("Rows hold still")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("heading", name=case)).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name=case)).to_be_focused()
    assert page.evaluate("scrollY") == top > 0 and ids(page).first.inner_text() == "0-first"


def test_search_finds_finished_and_revised_cases_by_keyboard(visit, client):
    client.patch("/cases/SD-1001", json={"delay": "severe", "barred": True})
    page = visit("cases")
    expect(ids(page).first).to_be_visible()
    page.keyboard.type("/sd-1001")
    expect(page.get_by_text("No open case matches.")).to_be_visible()
    expect(ids(page)).to_have_text(["SD-1001"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".tile").first).to_contain_text("late: severecorrected; the log says")
    expect(page.locator(".tile", has_text=re.compile("Chance|Expected"))).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search")).to_have_value("sd-1001")
    page.get_by_role("combobox", name="Cases").select_option("barred")
    expect(page.get_by_role("row", name="SD-1001")).to_contain_text("barred")
    expect(page.get_by_text("No open case matches.")).to_be_hidden()


def test_a_case_has_its_slas_pauses_next_step_alerts_and_years(visit):
    page = visit("case/paused")
    expect(page.get_by_role("row", name="still paused")).to_contain_text("Waiting for customer")
    expect(page.locator("section", has_text="Likely next step")).to_contain_text("In Progress100%")
    expect(page.get_by_role("row", name="response")).to_contain_text("on time")
    expect(page.locator(".drawing .course")).to_have_count(6)
    page.evaluate("location.hash = 'case/old'")
    due = "6 Dec 2022, 19:00"  # three working days later, in Tokyo
    expect(page.locator(".tile", has_text="Due")).to_contain_text(due)
    expect(page.get_by_role("row", name=f"overdue Overdue since {due}")).not_to_contain_text("UTC")
    page.evaluate("location.hash = 'case/none%'")
    expect(page.get_by_text("There is no case 'none%'. Search for it")).to_be_visible()


def test_two_people_lose_nothing_of_each_other_s_or_their_own(visit, client, people):
    def save(page, said, button="Save"):
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.get_by_role("status")).to_contain_text(said)
        return client.get("/cases/SD-1002").json()["revision"]

    ann, bob = (visit("case/SD-1002", page=page) for page in people)
    bob.get_by_label("True class").select_option("minor")
    ann.get_by_label("What was done").fill("called")
    ann.get_by_label("Never use").check()
    save(ann, "Saved.")
    assert save(bob, "Saved.") == {"delay": "minor", "note": "called", "barred": True}
    expect(bob.get_by_label("What was done")).to_have_value("called")
    bob.get_by_label("What was done").fill("mailed")
    bob.reload()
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
    page.get_by_label("Your name").fill("Zoë")
    buttons.first.press("Enter")
    expect(page.get_by_text("acknowledged by Zoë")).to_be_visible()
    expect(page.locator(":focus")).to_have_attribute("data-key", second)
    page.get_by_role("button", name="Acknowledge all").click()
    expect(page.get_by_text("No alert matches.")).to_be_visible()
    assert unread() == others > 0 and page.evaluate("document.activeElement !== document.body")
    page.evaluate("location.hash = 'alerts?kind=digest&sla=default'")
    page.get_by_role("link", name=re.compile(r"Its \d+ cases")).click()
    stood_for = client.get("/alerts?digest=1").json()["alerts"]
    expect(ids(page)).to_have_text([one["case"] for one in stood_for])
    tell(client, *[(f"x{n}", "Resolved") for n in range(55)])


def test_a_wrong_token_and_a_refusal_are_told(visit):
    page = visit("alerts?search=apps", token="")
    for token in ("wrong", "read"):
        expect(page.get_by_text("That token is wrong")).to_have_count(int(token == "read"))
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Acknowledge", exact=True).first.click()
    expect(page.get_by_text("Not acknowledged: this token may only read.")).to_be_visible()


def test_names_stay_text_and_nothing_comes_from_elsewhere(visit, client):
    page = visit("cases?search=%3Cimg")
    ids(page).click()
    expect(page.get_by_role("heading", name=ODD_ID)).to_be_visible()
    ticket = page.get_by_role("link", name="Open the ticket").get_attribute("href")
    assert re.fullmatch(r"https://desk\.example/t/%3D%3Cimg[\w%.]+%2F%3F%23%26", ticket)
    for key, title in [("", ODD_ID), ("1", "Outlook"), ("4", "Process map"), ("5", "Conformance")]:
        page.keyboard.type(key)
        expect(page).to_have_title(f"{title} · cbr monitor")
        expect(page.locator("td, .map", has_text="<img").first).to_be_visible()
        assert not page.locator("img").count()
    asked = page.evaluate("performance.getEntriesByType('resource').map((one) => one.name)")
    assert asked and all(url.startswith(str(client.base_url)) for url in asked)


def test_more_tabs_than_a_browser_has_connections_all_answer(visit):
    page = visit("alerts?kind=digest")
    for _ in range(6):
        with page.expect_popup() as opened:
            page.evaluate("void open(location.href)")
        expect(opened.value.locator("tbody tr")).to_have_count(2)
    for tab in page.context.pages[1:]:
        tab.close()


def test_the_map_zooms_has_its_details_and_follows_dark_mode(visit):
    page = visit("map", dark=True)
    drawing, rare = page.locator(".map svg"), page.locator(".map title", has_text="Reopened → ")
    expect(drawing.locator(".paper").first).to_have_css("fill", "rgb(24, 33, 49)")
    width = drawing.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").click()
    expect(page.get_by_text("125%")).to_be_visible()
    assert drawing.bounding_box()["width"] == pytest.approx(1.25 * width, 0.01) and rare.count()
    page.get_by_label("Detail").select_option("least")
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


def test_each_empty_screen_says_what_to_do_next(visit, base):
    configure(base.path, {"end": "close", "deadline": "1d"}, create=True)
    with running(base, clock="wall") as empty:
        page = visit(at=empty)
        advice = "--follow", "--follow", "--notify", "cbr load", "cbr load", "cbr replay"
        for key, said in enumerate(advice, 1):
            page.keyboard.press(str(key))
            expect(page.locator("main")).to_contain_text(said)
        tell(empty, ("a", "open", LONG_AGO))
        expect(page.locator("#trouble")).to_contain_text("serve it with --clock events")
        page.goto("about:blank")


@pytest.mark.parametrize(("size", "dark"), [(DESK, False), (PHONE, True)])
def test_axe_finds_nothing_serious_on_any_screen_and_none_is_too_wide(visit, size, dark):
    page, axe = visit(token="", size=size, dark=dark), Axe()
    page.evaluate(axe.axe_script)
    axe.axe_script = "0"  # once is enough

    def check(title):
        expect(page).to_have_title(re.compile(title))
        expect(page.locator("tbody tr, .map svg, form").first).to_be_visible()
        found = axe.run(page, options={"resultTypes": ["violations"], "preload": False}).response
        grave = (one for one in found["violations"] if one["impact"] in ("serious", "critical"))
        assert not [(one["id"], node["html"]) for one in grave for node in one["nodes"]]
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        heights = "(all) => all.map((one) => one.getBoundingClientRect().height)"
        assert all(
            12 < one < 30 for one in page.locator(".id, .drawing text").evaluate_all(heights)
        )

    check("Outlook")
    page.get_by_label("Token").fill("key")
    page.keyboard.press("Enter")
    expect(page.locator("form")).to_have_count(0)
    for title, address in [
        ("Outlook", "outlook"),
        ("Cases", "cases?where=Team%3DApps&due_within=1d"),
        ("paused", "case/paused"),
        ("Alerts", "alerts?search=apps"),
        ("Process map", "map"),
        ("Conformance", "conformance"),
        ("Track record", "record"),
    ]:
        page.evaluate("(address) => (location.hash = address)", address)
        check(title)


def test_under_graph_a_case_shows_its_alignment(visit, base):
    base.load(table([["a", "b", "c", "d", "z"], ["a", MARKUP, "c"]]), end="z", deadline="9d")
    with running(base, measure=MeasureChoice("graph")) as aligning:
        page = visit("case/c00001", at=aligning)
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
    page.get_by_label("Looking ahead").select_option("1d")
    expect(page.locator(".tile", has_text="No estimate").locator("b")).to_have_text("7")
    page.get_by_role("link", name="7 with no estimate").click()
    expect(page.get_by_role("combobox", name="State", exact=True)).to_have_value("no_estimate")
