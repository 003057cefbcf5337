"""Empty states, request errors, polling and server restarts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.server_process import ServerProcess
from support.web.dashboard import FAST_TIMERS, MARKUP, DashboardDriver
from support.web.http_queries import get_json

RESTART_TIMEOUT_MS = 120_000
RESTORING_RESPONSE = {"status": 503, "json": {"detail": "shard 2 is being restored"}}
SET_HIDDEN_SCRIPT = """(value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def expect_empty_state(page, text):
    expect(page.locator(".empty-state")).to_contain_text(text)


@pytest.mark.parametrize(
    ("page_name", "params", "expected_text"),
    [
        ("constructor", {}, "Nothing has this address"),
        ("workers", {"market": MARKUP}, "No such market"),
        ("workers", {"market": "m", "page": 9999}, "Nothing on this page"),
        ("worker", {"market": "m", "worker_id": "unknown"}, "No such worker"),
        ("segments", {"category": "travel", "line_item_id": "x"}, "advertiser_id: required"),
    ],
)
def test_a_url_for_missing_data_shows_the_cause(driver, page_name, params, expected_text):
    driver.allows_failed_requests = True
    expect_empty_state(driver.open_page(page_name, **params), expected_text)


def test_a_category_without_segments_shows_the_reason(driver, dashboard_server):
    reason = get_json(dashboard_server, "segments", category="tiny")["reason"]
    expect_empty_state(driver.open_page("segments", category="tiny"), reason[0].upper() + reason[1:])


def test_a_category_without_a_segments_record_is_shown_as_untrained(driver):
    driver.allows_failed_requests = True
    driver.page.route("**/v1/segments?*", lambda route: route.fulfill(status=404, json={"detail": "none"}))
    expect_empty_state(driver.open_page("segments", category="travel"), "Not trained yet")


def test_a_page_retries_until_its_own_shard_is_restored(driver):
    driver.allows_failed_requests = True
    driver.page.route("**/v1/scopes", lambda route: route.fulfill(**RESTORING_RESPONSE))
    driver.page.route("**/v1/worker-scores/top?*", lambda route: route.fulfill(**RESTORING_RESPONSE), times=1)
    page = driver.open_page("workers", market="golden")
    expect_empty_state(page, "Shard 2 is being restored")
    expect(page.locator("td.subject")).to_have_text(["B", "A", "C", "D"])


def test_a_revoked_token_shows_a_notice(driver):
    driver.allows_failed_requests = True
    page = driver.open_page("workers", market="golden")
    page.route("**/v1/scopes", lambda route: route.fulfill(status=401, json={"detail": "send the token"}))
    driver.trigger_poll()
    expect(page.locator("#notice")).to_contain_text("The token is no longer accepted")


def test_polling_pauses_while_the_tab_is_hidden(driver):
    driver.page.clock.install()
    page = driver.open_page("dead-letters")
    page.evaluate(SET_HIDDEN_SCRIPT, True)
    request_count = len(driver.request_urls)
    page.clock.run_for(120_000)
    page.wait_for_timeout(200)
    assert [url for url in driver.request_urls[request_count:] if "/v1/" in url] == []
    with page.expect_response("**/v1/dead-letters?*"):
        page.evaluate(SET_HIDDEN_SCRIPT, False)


def run_copied_commands(driver, working_directory, write_token):
    """Run the page's first-run commands in a shell, with fewer events and with `write_token` for curl."""
    commands = driver.copy_to_clipboard(driver.main).replace("--events 30000", "--events 1000")
    commands += f' --noproxy "*" -H "Authorization: Bearer {write_token}"'
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=working_directory, env=os.environ | {"PATH": search_path}, check=True)


def test_an_empty_authenticated_server_is_filled_by_the_suggested_commands_and_survives_a_restart(browser, tmp_path):
    settings = (*FAST_TIMERS, "web.read_token=sésame", "web.write_token=w")
    credentials = {"username": "", "password": "sésame"}
    with (
        ServerProcess("serve", tmp_path / "state", settings=settings) as server,
        DashboardDriver(browser, server.wait_until_ready(), http_credentials=credentials) as driver,
    ):
        assert server.http.get("/").status_code == server.http.get("/v1/scopes").status_code == 401
        expect_empty_state(driver.open_page(""), "No events yet")
        expect_empty_state(driver.open_page("segments"), "No category yet")
        expect_empty_state(driver.open_page("dead-letters"), "No dead letters")
        page = driver.open_page("workers")
        run_copied_commands(driver, tmp_path, "w")
        expect(page.locator("td.subject")).to_have_count(25)

        driver.allows_failed_requests = True
        server.kill()
        driver.trigger_poll()
        expect(page.locator("#notice")).to_contain_text("The server does not answer")
        expect(page.locator("#connection")).to_contain_text("Stale")
        assert page.locator("td.subject").count() == 25

        with ServerProcess("serve", tmp_path / "state", "--port", server.port, settings=settings):
            expect(page.locator("#connection")).to_contain_text("Live", timeout=RESTART_TIMEOUT_MS)
            expect(page.locator("#notice")).to_be_empty()


def test_the_menu_follows_the_enabled_domains_across_a_restart(browser, tmp_path):
    with (
        ServerProcess("serve", tmp_path / "state", settings=["domains=bids,serving"]) as server,
        DashboardDriver(browser, server.wait_until_ready()) as driver,
    ):
        assert get_json(server, "status")["domains"] == ["serving", "bids"]
        menu_groups = driver.open_page("").locator("nav [role=group] > span")
        expect(menu_groups).to_have_text(["Stream", "Serving", "Bids"])
        assert re.findall(r"simulate (\w+)", driver.copy_to_clipboard(driver.main)) == ["serving", "bids"]
        expect_empty_state(driver.open_page("workers", market="m"), "leaves out labor")

        driver.allows_failed_requests = True
        server.kill()
        driver.trigger_poll()
        expect(driver.page.locator("#connection")).to_contain_text("Stale")

        with ServerProcess("serve", tmp_path / "other", "--port", server.port, settings=["domains=labor"]):
            expect(menu_groups).to_have_text(["Stream", "Labor"], timeout=RESTART_TIMEOUT_MS)
            expect(driver.main).to_contain_text("No market yet", timeout=RESTART_TIMEOUT_MS)
