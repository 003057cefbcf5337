"""Escaping of ids, narrow viewports and color schemes."""

import json
import re

import pytest
from playwright.sync_api import expect

from oracles.golden import make_application
from support.events import START_MS
from support.web.dashboard import MARKUP, SPECIAL_IDS, SPECIAL_SCOPE
from support.web.http_queries import get_json

LIST_OVERFLOWING_ELEMENTS_SCRIPT = """() => {
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    const boxes = [document.documentElement, ...document.querySelectorAll(".card, .table")];
    return boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.textContent.slice(0, 50));
}"""
PAGE_NAMES = [
    "",
    "workers",
    "worker",
    "employers",
    "jobs",
    "users",
    "advertisers",
    "line-items",
    "segments",
    "dead-letters",
]


def test_special_worker_ids_are_rendered_as_text_and_link_to_their_pages(driver):
    page = driver.open_page("workers")
    page.get_by_role("combobox", name="Market").select_option(SPECIAL_SCOPE)
    for worker_id in SPECIAL_IDS:
        page.get_by_role("link", name=worker_id, exact=True).click()
        expect(page.locator("h1")).to_have_text(worker_id)
        assert sorted(row[0] for row in driver.get_table_rows("Ledger")) == sorted(SPECIAL_IDS)
        driver.wait_until_loaded().go_back()
        expect(page.locator("h1")).to_have_text("Workers")


def test_a_search_may_contain_url_syntax(driver):
    page = driver.open_page("workers", market=SPECIAL_SCOPE)
    page.get_by_role("searchbox").fill("%41#?&")
    expect(page.locator("td.subject")).to_have_text([SPECIAL_IDS[4]])


def test_special_ids_in_rules_and_selectors_are_rendered_as_text(driver):
    page = driver.open_page("line-items", category=SPECIAL_SCOPE)
    page.get_by_role("link", name=SPECIAL_IDS[3]).click()
    expect(page.locator(".rule").first).to_contain_text(f"Users whose {SPECIAL_IDS[0]} is {MARKUP}")
    selected_values = [select.input_value() for select in page.get_by_role("combobox").all()]
    assert selected_values == [SPECIAL_SCOPE, SPECIAL_IDS[4], SPECIAL_IDS[3]]


def test_dead_letters_are_rendered_as_text_and_can_be_copied(driver, dashboard_server):
    reasons = [dead_letter["reason"] for dead_letter in get_json(dashboard_server, "dead-letters")["letters"]]
    page = driver.open_page("dead-letters")
    assert page.locator("summary > bdi").all_text_contents() == reasons
    page.locator("summary").last.press("Enter")
    copied_text = driver.copy_to_clipboard(page.locator(".dead-letters li").last)
    assert json.loads(copied_text) == make_application(START_MS, "w", SPECIAL_IDS[0])


def test_no_page_overflows_a_phone_viewport(driver):
    driver.page.set_viewport_size({"width": 375, "height": 700})
    params = {
        "market": SPECIAL_SCOPE,
        "category": SPECIAL_SCOPE,
        "worker_id": SPECIAL_IDS[-1],
        "advertiser_id": SPECIAL_IDS[4],
        "reach": 9,
    }
    for page_name in PAGE_NAMES:
        page = driver.open_page(page_name, **params)
        assert page.evaluate(LIST_OVERFLOWING_ELEMENTS_SCRIPT) == [], page_name
        expect(driver.main.locator(".empty-state")).to_have_count(0)


def sum_color_channels(css_color):
    return sum(map(int, re.findall(r"\d+", css_color)))


@pytest.mark.parametrize(
    ("color_scheme", "light_property", "dark_property"),
    [("light", "backgroundColor", "color"), ("dark", "color", "backgroundColor")],
)
def test_colors_follow_the_preferred_color_scheme(driver, color_scheme, light_property, dark_property):
    driver.open_page("segments", category="travel").emulate_media(color_scheme=color_scheme)
    style = driver.main.locator(".card").first.evaluate("card => ({ ...getComputedStyle(card) })")
    assert sum_color_channels(style[light_property]) > 600
    assert sum_color_channels(style[dark_property]) < 150
