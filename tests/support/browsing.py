"""Helpers for tests of the dashboard in a browser."""

import csv
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright


@contextmanager
def launch_browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=30_000)
    # Otherwise each monitor would take five seconds to settle.
    with sync_playwright() as playwright, patch("cbr.monitor.scheduler.COMPACT_AFTER_S", 0):
        # Emulating a GPU would take much of these tests' time.
        flags = ["--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def wait(page):
    """Wait until the page has drawn what was asked for. `expect` alone would look less often."""
    page.evaluate("""() => new Promise((resolve) => {
        const look = () => document.querySelector("main").ariaBusy === "false"
            ? resolve() : setTimeout(look, 5);
        setTimeout(look);
    })""")
    return page


def go(page, address):
    """Go to an address without loading the page again, which takes much longer."""
    page.evaluate(
        """(address) => new Promise((resolve) => {
            if (location.hash === `#${address}`) return resolve();
            addEventListener("hashchange", () => resolve(), { once: true });
            location.hash = address;
        })""",
        address,
    )
    return wait(page)


def poll(page):
    """Make the page look for news now, as it does each second."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def pick(page, label, value):
    page.get_by_role("combobox", name=label, exact=True).select_option(value)
    return wait(page)


def press(locator):
    """Click without the checks for movement, each of which waits for two frames."""
    locator.dispatch_event("click")
    return wait(locator.page)


def download(page, label):
    with page.expect_download() as saved:
        page.get_by_role("button", name=label).dispatch_event("click")
    return saved.value.path().read_text("utf-8-sig")


def download_rows(page):
    return list(csv.DictReader(download(page, "Download CSV").splitlines()))


def ids(page):
    return page.locator("tbody .id")


def check_accessibility(page, only=()):
    axe = Axe()
    if page.evaluate("typeof axe") == "undefined":
        page.evaluate(axe.axe_script)
    axe.axe_script = "0"  # once is enough
    # The rules are slow, and a long table's later rows are like its first.
    context = {"exclude": [["tbody tr:nth-child(n+4)"]]}
    options = {"resultTypes": ["violations"], "preload": False}
    options |= {"runOnly": only} if only else {}
    violations = axe.run(page, context, options).response["violations"]
    serious = (rule for rule in violations if rule["impact"] in ("serious", "critical"))
    assert not [(rule["id"], node["html"]) for rule in serious for node in rule["nodes"]]
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    heights = "(all) => all.map((one) => one.getBoundingClientRect().height)"
    assert all(12 < one < 30 for one in page.locator(".id, .drawing text").evaluate_all(heights))
