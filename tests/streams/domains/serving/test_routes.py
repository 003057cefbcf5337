"""The serving domain's routes, gauges and dashboard pages, on one running server."""

import json

import pytest
from playwright.sync_api import expect
from pytest import approx

from marketrank.streams.inputs.json_encoding import encode_simulated_events

from support.builders.displays import (
    BARRED_MARKUP_FEATURE,
    GOLDEN_SCORES,
    GOLDEN_USER,
    make_displays_with_markup,
    make_golden_displays,
)
from support.events import DOMAINS
from support.server_process import ServerProcess
from support.web.dashboard import MARKUP, DashboardDriver

SETTINGS = (
    "domains=serving",
    "refresh_seconds=0.1",
    "retrain_seconds=0.2",
    "serving.placements.front-page.scheme=logit",
)


@pytest.fixture(scope="module")
def simulated_displays():
    [(_, lines)] = encode_simulated_events(DOMAINS["serving"], 8000, 1)
    return list(map(json.loads, lines))


@pytest.fixture(scope="module")
def server(tmp_path_factory, simulated_displays):
    """A settled server with the placements `front-page`, which uses the logit, and `MARKUP`."""
    with ServerProcess("serve", tmp_path_factory.mktemp("serve") / "state", settings=SETTINGS) as server:
        server.wait_until_ready()
        displays = simulated_displays + make_displays_with_markup(MARKUP)
        assert server.post_events("displays", displays).json()["refused"] == 0
        server.wait_until_settled()
        yield server


def request_choice(server, **body):
    return server.http.post("/v1/choose", json=body)


def fetch_counts(server, placement, item_id):
    record = server.http.get("/v1/item-scores", params={"placement": placement, "item_id": item_id}).json()
    return record["displays"], record["clicks"]


def test_a_placement_without_events_chooses_at_random(server):
    assert request_choice(server, placement="unknown", candidates=["A", "B", "C"]).json()["propensity"] == approx(1 / 3)


def test_a_choice_uses_displays_as_soon_as_they_are_posted(server):
    server.post_events("displays", make_golden_displays())
    choice = request_choice(server, candidates=["A", "B", "C"], features=GOLDEN_USER).json()
    assert [candidate["score"] for candidate in choice["candidates"]] == approx(GOLDEN_SCORES, abs=5e-7)
    assert choice["propensity"] == approx({"A": 0.02 / 3, "B": 0.02 / 3, "C": 0.98 + 0.02 / 3}[choice["item_id"]])
    assert fetch_counts(server, "default", "A") == (4, 2)


def test_each_choice_has_a_new_event_id(server):
    assert len({request_choice(server, candidates=["a"]).json()["event_id"] for _ in range(3)}) == 3


def test_the_gauges_are_shares_of_all_displays(server, simulated_displays):
    # Posting is idempotent, so the totals do not depend on which other tests have run.
    server.post_events("displays", make_golden_displays())
    displays = simulated_displays + make_displays_with_markup(MARKUP) + make_golden_displays()
    click_count = sum(display["clicked"] for display in displays)
    assert server.read_metric("marketrank_display_click_rate") == approx(click_count / 9206)
    assert server.read_metric("marketrank_display_propensity_share") == approx(9200 / 9206)


def test_the_logit_uses_the_logged_item_features_unless_the_request_has_others(server, simulated_displays):
    display = simulated_displays[0]
    choice = request_choice(
        server,
        placement="front-page",
        candidates=[display["item_id"], "same", "other"],
        features=display["features"],
        item_features={"same": display["item_features"], "other": {"topic0": 1}},
    ).json()
    logged_rate, same_rate, other_rate = (candidate["ctr"] for candidate in choice["candidates"])
    assert choice["scheme"] == "logit"
    assert logged_rate == same_rate != other_rate


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({}, "candidates: required, but missing"),
        ({"candidates": [1, "1"]}, "candidates: expected each once, got '1' again"),
        ({"candidates": [1], "features": {str(n): 1 for n in range(5001)}}, "features: expected at most 5000 features"),
        ({"candidates": [1], "item_features": {" ": {}}}, "item_features: expected an id, got an empty value"),
    ],
)
def test_an_invalid_request_for_a_choice_names_the_field(server, body, detail):
    response = request_choice(server, **body)
    assert (response.status_code, response.json()["detail"]) == (422, detail)


def test_the_dashboard_ranks_items_with_their_ids_as_text(server, browser):
    with DashboardDriver(browser, server) as dashboard:
        dashboard.open_page("items", placement=MARKUP)
        expect(dashboard.main.locator("tbody td.subject")).to_have_text([MARKUP, "=1+1"])


def test_the_dashboard_shows_the_logits_terms_as_text(server, browser):
    with DashboardDriver(browser, server) as dashboard:
        dashboard.open_page("click-model", placement=MARKUP)
        expect(dashboard.main.get_by_role("region", name="Interactions")).to_contain_text(f"user {MARKUP}=")
        expect(dashboard.main).to_contain_text("100% have a propensity")
        dashboard.wait_until_loaded()


def test_the_dashboard_shows_the_excluded_features_as_text(server, browser):
    with DashboardDriver(browser, server) as dashboard:
        dashboard.open_page("click-model", placement=MARKUP)
        expect(dashboard.main.get_by_role("region", name="Never used").locator("tbody td")).to_have_text(
            [BARRED_MARKUP_FEATURE, "the name indicates religion, which is barred in every scope"]
        )
