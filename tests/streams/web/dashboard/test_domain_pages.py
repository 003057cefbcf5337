"""The labor and ads pages, checked against the routes that they read."""

import re

import pytest
from playwright.sync_api import expect
from pytest import approx

from oracles.golden import GOLDEN_JOBS, make_ad_event, make_application
from support.events import START_MS
from support.web.dashboard import parse_number
from support.web.http_queries import get_json

PAGE_SIZE = 25
MARKET = {"market": "m"}
CATEGORY = {"category": "travel"}
RENDER_RULES_SCRIPT = """async (rules) => {
    const { renderRuleSentence } = await import("./dashboard/pages/ads/segment_rules.js");
    const { createElement } = await import("./dashboard/dom.js");
    return rules.map((rule) => createElement("p", {}, renderRuleSentence(rule, "reputation")).textContent);
}"""


@pytest.mark.parametrize(
    ("page_name", "output_name", "scope_params", "field_names"),
    [
        ("workers", "worker-scores", MARKET, "worker_id rating hire_score stars jobs hires"),
        ("employers", "employer-scores", MARKET, "employer_id weight jobs"),
        ("jobs", "job-scores", MARKET, "job_id employer_id importance applicants"),
        ("users", "user-scores", CATEGORY, "user_id score"),
        ("advertisers", "advertiser-scores", CATEGORY, "advertiser_id score users"),
        (
            "line-items",
            "line-item-scores",
            CATEGORY,
            "line_item_id advertiser_id score users impressions clicks conversions cost value",
        ),
    ],
)
def test_a_leaderboard_shows_the_top_records(
    driver, dashboard_server, page_name, output_name, scope_params, field_names
):
    top_page = get_json(dashboard_server, f"{output_name}/top", limit=PAGE_SIZE, **scope_params)
    driver.open_page(page_name, **scope_params)
    rows = driver.get_table_rows(page_name.replace("-", " "))
    assert [parse_number(row[0]) for row in rows] == top_page["ranks"] != []
    for row, record in zip(rows, top_page["records"], strict=True):
        for field_name, cell in zip(field_names.split(), row[1:], strict=False):
            if field_name.endswith("_id") or record[field_name] is None:
                assert cell == (record[field_name] or "–")
            else:
                assert parse_number(cell) == approx(record[field_name], rel=0.005)


def test_a_leaderboard_is_operable_by_keyboard_and_the_back_button(driver, dashboard_server):
    page = driver.open_page("")

    def expect_workers(path="worker-scores/top", **params):
        records = get_json(dashboard_server, path, market="m", limit=PAGE_SIZE, **params)["records"]
        assert records
        expect(page.locator("td.subject")).to_have_text([record["worker_id"] for record in records])

    driver.press_tab_until_focused(page.get_by_role("link", name="Workers", exact=True))
    page.keyboard.press("Enter")
    expect_workers()  # The largest market is the default.
    expect(driver.main).to_be_focused()

    next_link = page.get_by_role("link", name="Next")
    driver.press_tab_until_focused(next_link)
    page.keyboard.press("Enter")
    expect_workers(offset=PAGE_SIZE)
    expect(next_link).to_be_focused()

    page.get_by_role("link", name="Hires").press("Enter")
    expect_workers(by="hires")
    page.go_back()
    expect_workers(offset=PAGE_SIZE)

    search_box = page.get_by_role("searchbox")
    search_box.press_sequentially("W1")
    expect_workers(search="W1")
    page.keyboard.type("2")
    expect_workers(search="W12")
    page.keyboard.type("!")
    page.get_by_role("link", name="Clear the search").press("Enter")
    expect(search_box).to_have_value("")

    page.get_by_role("combobox", name="Skill").press("ArrowDown")
    expect_workers("skills/top", skill=get_json(dashboard_server, "skills", market="m")["skills"][0]["skill"])


def test_the_focus_follows_a_row_that_changes_its_rank(driver, dashboard_server):
    def post_job(job_number, winner_id, loser_id):
        events = [
            make_application(START_MS + job_number, worker_id, action, f"j{job_number}", market="moving")
            for worker_id, action in ((winner_id, "hire"), (loser_id, "hide"))
        ]
        dashboard_server.post_events("applications", events)
        dashboard_server.wait_until_settled()

    post_job(1, "ann", "bob")
    page = driver.open_page("workers", market="moving")
    page.get_by_role("link", name="bob").focus()
    post_job(2, "bob", "ann")
    driver.trigger_poll()
    expect(page.locator("td.subject")).to_have_text(["bob", "ann"])
    expect(page.get_by_role("link", name="bob")).to_be_focused()


def test_advertisers_that_share_a_line_item_id_have_separate_rows(driver, dashboard_server):
    events = [
        make_ad_event(START_MS, "click", "spring", category="shared", advertiser_id=advertiser_id, cost=cost)
        for advertiser_id, cost in (("acme", 2), ("zeta", 700))
    ]
    dashboard_server.post_events("ad-events", events)
    dashboard_server.wait_until_settled()
    page = driver.open_page("line-items", category="shared", by="cost")
    rows = [(row[1], row[2], row[-2]) for row in driver.get_table_rows("Line items")]
    assert rows == [("spring", "zeta", "700.00"), ("spring", "acme", "2.00")]
    page.get_by_role("link", name="spring").first.click()
    assert "advertiser_id=zeta" in driver.wait_until_loaded().url


def test_a_workers_ledger_has_the_golden_ratings(driver):
    driver.open_page("worker", market="golden", worker_id="B")
    expected = [
        (f"j{job_number}", employer_id, actions["B"], round(ratings[1], 2))
        for job_number, (employer_id, actions, ratings, _) in enumerate(GOLDEN_JOBS, 1)
    ]
    rows = [(row[0], row[2], row[3], parse_number(row[6])) for row in driver.get_table_rows("Ledger")]
    assert rows == expected[::-1]
    expect(driver.get_statistic("Rating")).to_have_text("26.00")


def test_a_workers_chart_plots_each_rating_and_is_readable_by_keyboard(driver):
    page = driver.open_page("worker", market="golden", worker_id="B")
    heights = page.locator(".plot circle").evaluate_all("dots => dots.map(dot => -dot.getBoundingClientRect().y)")
    assert sorted(range(4), key=heights.__getitem__) == [0, 2, 1, 3]
    driver.press_tab_until_focused(page.get_by_role("figure"))
    page.keyboard.press("ArrowLeft")
    expect(page.locator("figcaption")).to_contain_text("ignore · −2.84 to 19.37")


def test_a_workers_ledger_links_to_the_rivals(driver):
    page = driver.open_page("worker", market="golden", worker_id="B")
    page.locator("summary").first.press("Enter")
    page.get_by_role("link", name="D", exact=True).press("Enter")
    expect(driver.get_statistic("Rating")).to_have_text("−27.45")


def test_the_segments_page_shows_each_segment_and_the_feature_importances(driver, dashboard_server):
    record = get_json(dashboard_server, "segments", **CATEGORY)
    page = driver.open_page("segments", **CATEGORY)
    items = page.locator(".segments > li")
    assert items.count() == page.locator(".plot circle").count() == len(record["segments"]) > 1
    for item, segment in zip(items.all(), record["segments"], strict=True):
        verdict, rule, lift, rates, reach = item.locator("> .badge, .rule, p > b, .rate").all_text_contents()
        assert (verdict.lower(), parse_number(reach)) == (segment["verdict"], segment["reach"])
        assert parse_number(lift) == approx(segment["lift"], abs=0.0051)
        percentages = [100 * segment[field_name] for field_name in ("rate", "rate_low", "rate_high")]
        assert list(map(float, re.findall(r"[\d.]+", rates))) == approx(percentages, rel=0.0051)
        for condition in segment["rule"]:
            assert all(text in rule for text in (condition["feature"], *condition.get("values", ())))
    feature_names = page.get_by_role("region", name="Features").locator("li bdi").all_text_contents()
    assert set(feature_names) == set(record["importances"])


def test_the_segments_page_gives_the_reason_for_each_exclusion(driver):
    driver.open_page("segments", **CATEGORY)
    expected = [["religion", "the name indicates religion, which is barred in every scope"]]
    assert driver.get_table_rows("Excluded features") == expected


def test_the_segments_page_lists_the_excluded_features_of_an_earlier_release(driver, dashboard_server):
    record = get_json(dashboard_server, "segments", **CATEGORY)
    del record["exclusions"]
    driver.page.route("**/v1/segments?*", lambda route: route.fulfill(json=record))
    driver.open_page("segments", **CATEGORY)
    assert driver.get_table_rows("Excluded features") == [["religion", "known after the next retraining"]]


def test_entering_a_reach_shows_its_audience_and_keeps_a_segments_sql_open(driver, dashboard_server):
    best_segment = get_json(dashboard_server, "segments", **CATEGORY)["segments"][0]
    reach = best_segment["reach"] + 1
    audience = get_json(dashboard_server, "audience", reach=reach, **CATEGORY)["audience"]
    page = driver.open_page("segments", **CATEGORY)
    first_item = page.locator(".segments > li").first
    first_item.locator("summary").press("Enter")

    page.get_by_role("spinbutton").press_sequentially(str(reach))

    expect(page.locator(".audience")).to_contain_text(f"{audience['reach']:,} users in 2 segments")
    expect(page.get_by_role("region", name="Reach curve").locator("pre")).to_contain_text(audience["sql"])
    assert driver.copy_to_clipboard(first_item).endswith(f"WHERE {best_segment['sql']}")


def test_inherited_segments_name_their_source_and_show_no_spend(driver, dashboard_server):
    record = get_json(dashboard_server, "segments", advertiser_id="new", **CATEGORY)
    assert record["segments"]
    driver.open_page("segments", advertiser_id="new", **CATEGORY)
    expect(driver.main).to_contain_text("Borrowed from the category")
    assert "spent" not in driver.main.text_content()


def make_condition(feature, op, missing=False, **operands):
    return {"feature": feature, "op": op, "missing": missing, **operands}


def test_rules_are_rendered_as_sentences(driver):
    rules_by_sentence = {
        "All users": [],
        "Users whose os is a or b and n is above 0 but at most 9 (or missing)": [
            make_condition("os", "in", values=["a", "b"]),
            make_condition("n", "range", missing=True, above=0, at_most=9),
        ],
        "Users whose os is not a, tags list lacks x and n is missing": [
            make_condition("os", "!=", values=["a"]),
            make_condition("tags", "lacks", values=["x"]),
            make_condition("n", "is missing", missing=True),
        ],
        "Users whose reputation is at most 0.5": [make_condition("reputation", "range", missing=True, at_most=0.5)],
    }
    page = driver.open_page("dead-letters")
    assert page.evaluate(RENDER_RULES_SCRIPT, list(rules_by_sentence.values())) == list(rules_by_sentence)
