"""The overview page, on a real server and on mocked `/v1/workers` responses."""

import pytest
from playwright.sync_api import expect

from oracles.golden import make_application, make_golden_applications
from support.events import START_MS
from support.web.dashboard import MARKUP, SPECIAL_IDS, SPECIAL_SCOPE, parse_number
from support.web.http_queries import get_json

START_SECONDS = START_MS / 1000
IDLE_STATUS = {
    "settled": False,
    "ready": True,
    "accepted": 0,
    "refused": 0,
    "unread": 0,
    "lag_seconds": 0,
    "shards": [],
    "restoring": [],
    "problems": [],
    "failed_scopes": [],
    "stopped_topics": {},
}


def make_member(address, **status_fields):
    """Return an entry of `workers` in a `/v1/workers` response."""
    return {"address": address, "status": IDLE_STATUS | status_fields, "error": None}


def mock_json_route(driver, path, body):
    """Respond to `/v1/<path>` with `body` as it is at the time of each request."""
    driver.page.route(f"**/v1/{path}", lambda route: route.fulfill(json=body))


def test_the_overview_shows_the_process_and_its_rejected_count(driver, dashboard_server):
    dashboard_server.wait_until_settled()
    shard_indexes = get_json(dashboard_server, "status")["shards"]
    driver.open_page("")
    address, state, shards, *_ = driver.get_table_rows("Worker processes")[0]
    assert (address, state) == (driver.base_url.removesuffix("/"), "Up to date")
    assert shards == "".join(map(str, shard_indexes))
    expect(driver.get_statistic("Refused")).to_have_text(str(len(SPECIAL_IDS)))


def test_the_overview_lists_scopes_with_their_event_counts(driver):
    driver.open_page("")
    event_counts = {row[0]: parse_number(row[3]) for row in driver.get_table_rows("Scopes") if row[1] == "Market"}
    assert event_counts["golden"] == len(make_golden_applications())
    assert event_counts[SPECIAL_SCOPE] == len(SPECIAL_IDS) ** 2


def test_polling_shows_new_scopes_and_the_throughput(driver, dashboard_server):
    driver.page.clock.set_fixed_time(START_SECONDS)
    page = driver.open_page("")
    events = [make_application(START_MS, f"w{index}", "reject", market="new") for index in range(500)]
    dashboard_server.post_events("applications", events)
    page.clock.set_fixed_time(START_SECONDS + 4)
    page.get_by_role("figure", name="Throughput").focus()
    expect(page.get_by_role("link", name="new", exact=True)).to_be_visible()
    page.keyboard.press("End")
    expect(page.locator("figcaption").first).to_contain_text("125 accepted and 0 refused a second")


def test_the_throughput_sums_all_workers_across_a_restart(driver):
    group = {"shards": 4, "workers": [make_member("a", accepted=1000), make_member("b", accepted=9000)]}
    mock_json_route(driver, "workers", group)
    driver.page.clock.set_fixed_time(START_SECONDS)
    page = driver.open_page("")

    # In 10 s, worker a accepts 2,000 events, and worker b restarts and accepts 500.
    group["workers"] = [make_member("a", accepted=3000), make_member("b", accepted=500)]
    page.clock.set_fixed_time(START_SECONDS + 10)
    driver.trigger_poll()

    expect(driver.get_statistic("Events a second")).to_have_text("250")
    page.get_by_role("figure", name="Throughput").press("End")
    expect(page.locator("figcaption").first).to_contain_text("250 accepted")


def test_the_overview_reports_the_lag_restores_and_problems_of_a_group(driver):
    restore = {"shard": 3, "stage": "copying", "done": 25, "total": 100}
    failed_scope = {"domain": "ads", "scope": MARKUP, "part": "retraining"}
    members = [
        make_member("a", unread=700, lag_seconds=12, shards=[0, 1], failed_scopes=[failed_scope]),
        make_member("b", unread=710, lag_seconds=3, restoring=[restore], stopped_topics={"t": "deleted"}),
        {"address": "c", "status": None, "error": "the worker at c did not answer"},
    ]
    mock_json_route(driver, "workers", {"shards": 4, "workers": members})
    driver.open_page("")
    expect(driver.get_statistic("Shards at work")).to_have_text("2 of 4")
    expect(driver.get_statistic("Lag")).to_have_text("12 s")
    for text in ("710 records unread", "Shard 3: copying 25%", "t: deleted", f"retraining of {MARKUP}", "at c did"):
        expect(driver.main).to_contain_text(text)


@pytest.mark.parametrize(
    ("domain_names", "menu_groups"), [(["toy", "labor"], ["Stream", "Labor"]), (["toy"], ["Stream"])]
)
def test_a_domain_without_pages_is_left_out_of_the_menu(driver, domain_names, menu_groups):
    mock_json_route(driver, "status", {"domains": domain_names})
    mock_json_route(driver, "scopes", {"scopes": []})
    page = driver.open_page("")
    expect(page.locator("nav [role=group] > span")).to_have_text(menu_groups)
    expect(page.locator(".empty-state")).to_contain_text("No events yet")


def test_a_scope_of_a_domain_without_pages_is_listed_without_a_link(driver):
    freshness = {"newest_event": None, "pass_seconds": 0, "retraining_seconds": 0}
    summary = {"domain": "toy", "scope": "blocks", "shard": 1, "events": 5, "freshness": freshness}
    mock_json_route(driver, "status", {"domains": ["labor", "toy"]})
    mock_json_route(driver, "scopes", {"scopes": [summary]})
    page = driver.open_page("")
    assert [row[:4] for row in driver.get_table_rows("Scopes")] == [["blocks", "toy", "1", "5"]]
    expect(page.get_by_role("link", name="blocks")).to_have_count(0)
