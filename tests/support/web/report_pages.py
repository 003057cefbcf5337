"""Opens the HTML reports of `evaluate` in a browser."""

import pytest

MARKUP_STRINGS = [
    "<script>document.title = 'run'</script>",
    '"><img src=x onerror="document.title = 1">',
    "</svg></table></style>&amp;",
    "[bold]:smile:[/oops]",
]
"""Values that a browser or Rich would interpret unless they are escaped."""


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that loads HTML from a file, and returns the Playwright page.

    The test fails if the page has an active element, requests another resource, or logs to the console.
    """
    path = tmp_path / "page.html"
    requested_urls = []
    console_messages = []
    page = browser.new_page()
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))

    def load_html(html):
        path.write_text(html, "utf-8")
        page.goto(path.as_uri())
        assert page.locator("script, img, link, iframe, [src], [href], [onerror]").count() == 0
        return page

    yield load_html
    page.close()
    assert set(requested_urls) == {path.as_uri()}
    assert console_messages == []


def get_row_cells(page, table_label, row_header):
    """Return the text of the data cells in the row `row_header` of the table whose aria-label is `table_label`."""
    rows = page.locator(f'table[aria-label="{table_label}"] tbody tr')
    return rows.filter(has=page.get_by_text(row_header, exact=True)).locator("td").all_text_contents()
