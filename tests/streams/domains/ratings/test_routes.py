"""The ratings domain's routes, gauges and dashboard pages, on one running server."""

import pytest
from playwright.sync_api import expect

from marketrank.models import Ratings

from support.builders.ratings import LATER_OFFSET_MS, NEVER_AGAIN, make_colliding_ratings, make_rating
from support.embedded import TIMERS_DISABLED, score_batches
from support.server_process import ServerProcess
from support.web.dashboard import MARKUP, DashboardDriver

MARKUP_CATALOG = f"{MARKUP}default"


@pytest.fixture(scope="module")
def events():
    return make_colliding_ratings(4000, 3)


@pytest.fixture(scope="module")
def library(events):
    return Ratings(events)


@pytest.fixture(scope="module")
def server(events, tmp_path_factory):
    """A server that starts from a fit of `events` and of a copy with markup in its ids, and never refreshes."""
    state_directory = tmp_path_factory.mktemp("serve") / "state"
    id_fields = ("catalog", "user_id", "item_id")
    markup_events = [event | {field: MARKUP + event[field] for field in id_fields} for event in events]
    score_batches(state_directory, [("ratings", events + markup_events)])
    with ServerProcess("serve", state_directory, settings=["domains=ratings", *TIMERS_DISABLED]) as server:
        yield server.wait_until_ready()


@pytest.fixture(scope="module")
def initial_gauges(server):
    """The gauges before any test has posted a rating."""
    names = ("catalogs_without_cutoff", "recommendation_precision_ratio")
    return {name: server.read_metric(f"marketrank_{name}") for name in names}


@pytest.fixture
def post_ratings(server, initial_gauges):
    return lambda events: server.post_events("ratings", events)


def fetch_json(server, route, **query):
    return server.http.get(f"/v1/{route}", params=query).json()


def fetch_predictions(server, user_id, item_ids):
    body = {"user_id": user_id, "item_ids": item_ids}
    return server.http.post("/v1/ratings/predict/many", json=body).json()["predictions"]


def list_item_ids(items):
    return [item["item_id"] for item in items]


def test_predictions_equal_the_librarys_rounded(server, library):
    item_ids = ["i003", "unknown", "i001"]
    predictions = fetch_predictions(server, "u005", item_ids)
    expected_ratings = [round(library.predict("u005", item_id), 2) for item_id in item_ids]
    assert [prediction["rating"] for prediction in predictions] == expected_ratings
    assert [prediction["known_item"] for prediction in predictions] == [True, False, True]


def test_a_single_prediction_equals_one_of_many(server):
    [expected] = fetch_predictions(server, "u005", ["i003"])
    assert fetch_json(server, "ratings/predict", user_id="u005", item_id="i003") == expected


@pytest.mark.parametrize("query", [{}, {"limit": 3}, {"cutoff": 4.2, "limit": 100}])
def test_recommendations_equal_the_librarys(server, library, query):
    expected = list_item_ids(library.recommend("unknown", **query))
    assert expected
    assert list_item_ids(fetch_json(server, "ratings/recommend", user_id="unknown", **query)["items"]) == expected


def test_the_calibration_equals_the_librarys(server, library):
    assert fetch_json(server, "ratings/cutoff").items() >= library.cutoff().items()


def test_the_gauges_describe_the_calibrations(initial_gauges):
    assert initial_gauges["catalogs_without_cutoff"] == 2
    assert initial_gauges["recommendation_precision_ratio"] > 0.7


def test_a_rating_changes_its_users_record_without_a_refresh(server, post_ratings):
    key = {"catalog": MARKUP_CATALOG, "user_id": "ann"}
    best_item, second_item, *_ = fetch_json(server, "ratings/recommend", **key)["items"]

    post_ratings([make_rating("ann", best_item["item_id"], NEVER_AGAIN, LATER_OFFSET_MS, catalog=MARKUP_CATALOG)])

    record = fetch_json(server, "item-recommendations", **key)
    assert record["ratings"] == 1
    assert best_item["item_id"] not in list_item_ids(record["items"])
    assert record["items"] == fetch_json(server, "ratings/recommend", **key)["items"]
    assert fetch_json(server, "ratings/predict", item_id=best_item["item_id"], **key)["blocked"]
    assert (
        fetch_json(server, "ratings/predict", item_id=second_item["item_id"], **key)["rating"] < second_item["rating"]
    )


def test_a_new_catalog_predicts_but_does_not_recommend_before_its_first_fit(server, post_ratings):
    post_ratings([make_rating("a", "good", 5, catalog="new"), make_rating("b", "bad", 1, catalog="new")])
    # The mean is 3, and an item's bias takes 0.2 / (0.7 + 0.2 + 0.2) of its rating's error of ±2.
    for item_id, expected in {"good": 3.36, "bad": 2.64}.items():
        assert fetch_json(server, "ratings/predict", catalog="new", user_id="c", item_id=item_id)["rating"] == expected
    assert "first fit" in fetch_json(server, "ratings/recommend", catalog="new", user_id="c")["reason"]


def test_a_rating_off_the_scale_is_rejected_with_the_accepted_values(post_ratings):
    [rejection] = post_ratings([make_rating("a", "i", 101)]).json()["reasons"]
    assert rejection["reason"] == "rating: expected 0 to 100 (ratings.scale) or 255 (ratings.never_again), got 101"


@pytest.mark.parametrize(("parameter", "value"), [("cutoff", "nan"), ("limit", 101), ("catalog", " ")])
def test_an_invalid_query_parameter_is_reported_by_name(server, parameter, value):
    detail = fetch_json(server, "ratings/recommend", user_id="a", **{parameter: value})["detail"]
    assert detail.startswith(f"{parameter}: ")


def test_an_unknown_catalog_is_not_found(server):
    assert server.http.get("/v1/ratings/cutoff", params={"catalog": "unknown"}).status_code == 404


def test_the_dashboard_shows_a_users_list_with_ids_as_text(server, browser):
    with DashboardDriver(browser, server) as dashboard:
        page = dashboard.open_page("recommendations", catalog=MARKUP_CATALOG)
        user_id = dashboard.get_table_rows("Recommendations")[0][1]
        page.get_by_role("link", name=user_id, exact=True).click()
        expect(page.locator("main h1")).to_have_text(user_id)
        items = fetch_json(server, "ratings/recommend", catalog=MARKUP_CATALOG, user_id=user_id)["items"]
        expected_rows = [[item["item_id"], f"{item['rating']:.2f}"] for item in items]
        assert expected_rows
        assert [row[1:] for row in dashboard.get_table_rows("Recommended")] == expected_rows


def test_the_dashboard_shows_the_cutoff_and_three_curves(server, browser):
    cutoff = fetch_json(server, "ratings/cutoff", catalog=MARKUP_CATALOG)["cutoff"]
    with DashboardDriver(browser, server) as dashboard:
        page = dashboard.open_page("cutoff", catalog=MARKUP_CATALOG)
        expect(dashboard.get_statistic("Cutoff")).to_have_text(f"{cutoff:.2f}")
        expect(page.locator("figure.chart")).to_have_count(3)


def test_the_dashboard_says_why_a_catalog_has_no_cutoff(server, browser):
    with DashboardDriver(browser, server) as dashboard:
        dashboard.open_page("cutoff", catalog="tiny")
        expect(dashboard.main).to_contain_text("A cutoff needs 500 ratings, and the catalog has 1.")
