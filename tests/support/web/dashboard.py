"""Drives the dashboard in a browser page."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
"""An id that would become an element if the dashboard parsed it as HTML."""
SPECIAL_IDS = ["<script>alert(1)</script>", MARKUP, "=1+1", 'a/b"c', "%41#?&page=2", "שלום-7", "W" * 250]
"""Ids that need escaping in HTML or a URL, are right-to-left, or are too long for a table cell."""
SPECIAL_SCOPE = f"{MARKUP}#?%41&"
FAST_TIMERS = ("refresh_seconds=0.1", "retrain_seconds=0.2")
MAX_TAB_PRESSES = 60
_READ_CELLS_SCRIPT = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"


def parse_number(text):
    """Return the number that the dashboard displays as `text`, or None for its null placeholder."""
    return None if text == "–" else float(re.sub("[,×%]", "", text).replace("−", "-"))


class DashboardDriver:
    """A browser page on the dashboard of `server`. `page_options` are passed to Playwright's `new_page`.

    On leaving its `with` block, it asserts that the page logged no error and sent requests only to `server`.
    Set `allows_failed_requests` in a test that causes HTTP errors, which Chromium logs to the console.
    """

    def __init__(self, browser, server, **page_options):
        self.base_url = f"http://127.0.0.1:{server.port}/"
        self.request_urls = []
        self.allows_failed_requests = False
        self._logged_errors = []
        self.page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], **page_options)
        self.page.on("request", lambda request: self.request_urls.append(request.url))
        self.page.on("console", lambda message: self._logged_errors.append(message.text))
        self.page.on("pageerror", lambda error: self._logged_errors.append(str(error)))
        self.main = self.page.locator("main")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        errors = self._logged_errors
        if self.allows_failed_requests:
            errors = [message for message in errors if "Failed to load" not in message]
        assert not errors, errors
        external_urls = [url for url in self.request_urls if not url.startswith(self.base_url)]
        assert not external_urls, external_urls

    def open_page(self, page_name, **params):
        """Navigate to `#/page_name?params`, wait for it to load, and return the Playwright page."""
        self.page.goto(f"{self.base_url}#/{page_name}?{urlencode(params)}")
        return self.wait_until_loaded()

    def wait_until_loaded(self):
        """Wait for the current route to render, check it for injected elements and stray values, and return `page`."""
        self.page.evaluate("new Promise(requestAnimationFrame)")  # The URL changes before `hashchange` fires.
        self.page.wait_for_selector("main:not([aria-busy]) h1")
        assert self.main.locator("script, img").count() == 0
        assert not re.search(r"\b(undefined|NaN|null|false)\b|\[object", self.main.inner_text())
        return self.page

    def trigger_poll(self):
        """Make the page reload its data now, as it does when its tab becomes visible."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def get_table_rows(self, table_label):
        """Return the text of each cell in the table's body, row by row."""
        return self.page.get_by_role("table", name=table_label).locator("tbody tr").evaluate_all(_READ_CELLS_SCRIPT)

    def get_statistic(self, label):
        """Return the locator of the value in the statistics card with `label`."""
        return self.page.locator(f".statistics dt:text-is('{label}') + dd")

    def copy_to_clipboard(self, container):
        """Press the Copy button inside the locator `container`, and return the clipboard's text."""
        container.get_by_role("button", name="Copy").press("Enter")
        expect(self.page.get_by_role("status")).to_contain_text("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")

    def press_tab_until_focused(self, locator):
        for _ in range(MAX_TAB_PRESSES):
            self.page.keyboard.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"{locator} did not get the focus within {MAX_TAB_PRESSES} presses of Tab")
