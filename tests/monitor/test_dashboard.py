"""The dashboard in a real browser."""

import shutil

import pytest
from making import table
from monitoring import as_json, running
from playwright.sync_api import expect, sync_playwright

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def test_the_keyboard_leads_from_a_live_list_to_a_saved_note(desk, page):
    with running(desk, alert_at=0.5) as client:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(str(client.base_url))
        expect(page.get_by_text("No open case matches.")).to_be_visible()
        events = [("h", "open", 400, {"kind": "hard"}), ("e", "open", 400, {"kind": "easy"})]
        client.post("/events", json=as_json(events))
        expect(page.locator("tbody tr")).to_have_count(2)
        page.keyboard.press("/")
        page.keyboard.type("h")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.get_by_text("precedents ran late")).to_be_visible()
        expect(page.locator(".drawing .course")).to_have_count(6)
        page.get_by_label("What was done about it").fill("called 1 2 3")
        for key in ("Tab", "Space", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_text("Saved.")).to_be_visible()
        revision = client.get("/cases/h").json()["revision"]
        assert revision == {"delay": None, "note": "called 1 2 3", "barred": True}
        page.keyboard.press("2")
        expect(page.locator("#unread")).to_have_text("2")
        page.get_by_role("button", name="Acknowledge", exact=True).first.press("Enter")
        expect(page.locator("#unread")).to_have_text("1")
        for key, text in [("3", "Badges"), ("4", "122 recent cases"), ("5", "No watched case")]:
            page.keyboard.press(key)
            expect(page.get_by_text(text)).to_be_visible()
        assert all(url.startswith(str(client.base_url)) for url in asked)


def test_names_stay_text_and_a_token_is_asked_for(desk, page):
    desk.load(table((MARKUP, MARKUP, 400, {"resource": MARKUP, MARKUP: MARKUP, "branch": MARKUP})))
    with running(desk, token="secret") as client:
        page.goto(str(client.base_url))
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.get_by_role("cell", name=MARKUP, exact=True).first).to_be_visible()
        expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
        for key, place in [("4", "td"), ("3", ".map")]:
            assert not page.locator("img").count()
            page.keyboard.press(key)
            expect(page.locator(place, has_text="<img").first).to_be_visible()
        assert not page.locator("img").count() and page.title() == "cbr monitor"
