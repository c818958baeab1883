"""Helpers for tests of the dashboard in a browser."""

import csv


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
