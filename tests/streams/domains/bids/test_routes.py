"""The bids domain's routes, gauges and dashboard pages, on a running server."""

import json
import random
from datetime import datetime

import pytest
from playwright.sync_api import expect
from pytest import approx

from marketrank.models import Bids
from marketrank.models.bids.simulator import simulate_events

from support.builders.bids import SIMILAR_KEYWORDS, generate_colliding_bids
from support.builders.simulations import convert_to_events
from support.server_process import ServerProcess
from support.web.dashboard import MARKUP, DashboardDriver

MARKUP_KEYWORD = SIMILAR_KEYWORDS[-1]
KEYWORDS = pytest.mark.parametrize("keyword", ["keyword0", MARKUP_KEYWORD])


@pytest.fixture(scope="module")
def events():
    """`keyword0` is in equilibrium, and `keyword1` has three tiers."""
    return [*convert_to_events(simulate_events(2000, 1).columns), *generate_colliding_bids(random.Random(0))]


@pytest.fixture(scope="module")
def bids(events):
    return Bids(events)


@pytest.fixture(scope="module")
def server(tmp_path_factory, events):
    state_directory = tmp_path_factory.mktemp("serve") / "state"
    with ServerProcess("serve", state_directory, settings=("domains=bids", "refresh_seconds=0.1")) as server:
        assert server.wait_until_ready().post_events("bids", events).json()["refused"] == 0
        server.wait_until_settled()
        yield server
        assert "Traceback" not in server.log_text


@pytest.fixture
def dashboard(browser, server):
    with DashboardDriver(browser, server) as driver:
        yield driver


def fetch_result(server, route, **query):
    body = server.http.get(f"/v1/{route}", params=query).json()
    body.pop("freshness", None)
    return body


def sort_by_mean_bid(records):
    return sorted(records, key=lambda record: -record["mean_bid"])


def parse_timestamp_ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@KEYWORDS
def test_the_tiers_equal_those_of_the_library(server, bids, keyword):
    assert fetch_result(server, "bid-tiers", keyword=keyword) == bids.tiers(keyword)


@KEYWORDS
def test_the_fit_equals_that_of_the_library(server, bids, keyword):
    assert fetch_result(server, "bid-fit", keyword=keyword) == json.loads(json.dumps(bids.fit(keyword)))


@KEYWORDS
def test_the_top_bidders_equal_the_sorted_records_of_the_library(server, bids, keyword):
    records = fetch_result(server, "bidder-values/top", keyword=keyword, by="mean_bid")["records"]
    assert records == sort_by_mean_bid(bids.values(keyword))


@KEYWORDS
@pytest.mark.parametrize("is_filtered", [False, True], ids=["all bidders", "one bidder"])
def test_the_residuals_are_the_newest_rows_of_the_library(server, bids, keyword, is_filtered):
    query = {"bidder_id": sort_by_mean_bid(bids.values(keyword))[0]["bidder_id"]} if is_filtered else {}
    expected = bids.residuals(keyword, **query)
    result = fetch_result(server, "bid-residuals", keyword=keyword, limit=3, **query)
    assert (result["total"], result["caveat"]) == (len(expected["rows"]), expected["caveat"])
    assert result["rows"]
    assert [row | {"ts": parse_timestamp_ms(row["ts"])} for row in result["rows"]] == expected["rows"][-3:]


@pytest.mark.parametrize(
    ("path", "status", "detail"),
    [
        ("bid-tiers?keyword=none", 404, "the keyword has no bids"),
        ("bid-fit?keyword=none", 404, "no event has named this scope"),
        ("bid-fit", 422, "keyword: required"),
        ("bid-residuals?keyword=keyword0&bidder_id=none", 404, "the keyword has no such bidder"),
        ("bid-residuals?keyword=keyword0&limit=0", 422, "limit: "),
    ],
)
def test_the_response_to_an_invalid_query_names_the_cause(server, path, status, detail):
    response = server.http.get(f"/v1/{path}")
    assert response.status_code == status
    assert response.json()["detail"].startswith(detail)


def test_a_gauge_has_the_share_of_bidders_with_a_value(server, bids):
    has_value = [record["value"] is not None for record in bids.values()]
    assert any(has_value)
    assert server.read_metric("marketrank_bidders_valued_ratio") == approx(sum(has_value) / len(has_value))


def test_a_gauge_counts_the_keywords_with_several_tiers(server, bids):
    expected_count = sum(len(bids.tiers(keyword)["tiers"]) > 1 for keyword in bids.keywords)
    assert server.read_metric("marketrank_tiered_keywords") == expected_count > 0


def test_the_dashboard_shows_the_tiers_with_their_caveat(dashboard):
    dashboard.open_page("tiers", keyword="keyword1")
    assert [row[-1] for row in dashboard.get_table_rows("Tiers")] == ["10", "6", "4"]
    expect(dashboard.main).to_contain_text("An interpretation")


def test_the_dashboard_links_from_the_tiers_to_the_residuals_of_a_bidder(dashboard, bids):
    top_bidder = sort_by_mean_bid(bids.values("keyword0"))[0]
    page = dashboard.open_page("tiers", keyword="keyword0")
    expect(dashboard.get_statistic("With a value")).to_have_text("7")

    page.get_by_role("link", name="Of 8 bidders").click()
    expect(dashboard.main).to_contain_text("too few rows")
    expect(dashboard.main).to_contain_text("first-price")

    page.get_by_role("link", name=top_bidder["bidder_id"]).click()
    expect(dashboard.get_statistic("Value")).to_have_text(f"{top_bidder['value']:#.4g}")
    newest_row = bids.residuals("keyword0", top_bidder["bidder_id"])["rows"][-1]
    assert dashboard.get_table_rows("Residuals")[0][1:3] == [str(newest_row["position"]), f"{newest_row['bid']:#.4g}"]


def test_the_dashboard_shows_markup_in_ids_as_text(dashboard):
    dashboard.open_page("tiers", keyword=MARKUP_KEYWORD)
    page = dashboard.open_page("bidders", keyword=MARKUP_KEYWORD)
    page.get_by_role("link", name=MARKUP).click()
    expect(dashboard.wait_until_loaded().get_by_role("heading", level=1)).to_have_text(MARKUP)
