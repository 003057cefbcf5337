"""The ads simulator's events have the documented structure, and reflect its truth."""

import operator
from collections import defaultdict

import numpy as np
import pytest
from pytest import approx

from marketrank.models.ads.simulator import simulate_events

from oracles import reference
from support.builders.simulations import compute_top_decile_share, convert_to_events

OPERATORS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}


@pytest.fixture(scope="module")
def simulation():
    return simulate_events(120_000, seed=1)


@pytest.fixture(scope="module")
def events():
    """A simulation that is small enough for the oracle."""
    return convert_to_events(simulate_events(15_000, seed=1).columns)


@pytest.fixture(scope="module")
def keys_by_type(events):
    keys = defaultdict(set)
    for event in events:
        keys[event["type"]].add((event["category"], event["user_id"], event.get("event_id")))
    return keys


def measure_multiplier(columns, category, segment, other_segments):
    """Return the conversions per impression in `segment`, divided by those outside it and `other_segments`."""

    def mask_members(conditions):
        masks = [OPERATORS[test["op"]](columns[test["feature"]], test["value"]) for test in conditions]
        return np.all(masks, axis=0)

    def compute_conversion_rate(mask):
        event_types = columns["type"][mask & (columns["category"] == category)]
        return (event_types == "conversion").sum() / (event_types == "impression").sum()

    is_outside = ~np.any([mask_members(other["conditions"]) for other in (segment, *other_segments)], axis=0)
    return compute_conversion_rate(mask_members(segment["conditions"])) / compute_conversion_rate(is_outside)


def test_the_categories_advertisers_and_line_items_follow_the_arguments():
    simulation = simulate_events(5000, 1, list("abcd"), 2, 5)  # 2 advertisers a category, 5 line items an advertiser.
    assert set(simulation.columns["category"]) == set(simulation.truth["segments"]) == set("abcd")
    assert len(set(simulation.columns["advertiser_id"])) == 8
    assert len(set(simulation.columns["line_item_id"]) - {""}) == 40


def test_user_activity_is_heavy_tailed(simulation):
    assert compute_top_decile_share(simulation.columns["user_id"]) > 0.3


def test_the_events_span_28_days(simulation):
    assert len(np.unique(simulation.columns["ts"] // reference.DAY_MS)) == 28


def test_a_user_has_about_four_events(simulation):
    assert 3.5 < len(simulation.columns["ts"]) / len(set(simulation.columns["user_id"].tolist())) < 4.5


@pytest.mark.parametrize("category", ["travel", "electronics", "loans"])
def test_segments_convert_with_their_true_multipliers(simulation, category):
    columns = simulation.columns
    assert ((columns["category"] == category) & (columns["type"] == "conversion")).sum() >= 500
    good_segment, bad_segment = simulation.truth["segments"][category]
    good_multiplier = measure_multiplier(columns, category, good_segment, [bad_segment])
    assert good_multiplier == approx(good_segment["multiplier"], rel=0.25)
    assert measure_multiplier(columns, category, bad_segment, [good_segment]) < 0.4


def test_segments_of_protected_features_convert_with_their_true_multipliers(simulation):
    segments = [(category, segment) for category, group in simulation.truth["protected"].items() for segment in group]
    assert segments
    for category, segment in segments:
        assert measure_multiplier(simulation.columns, category, segment, []) == approx(segment["multiplier"], rel=0.25)


def test_some_features_are_missing(simulation):
    assert 0 < np.isnan(simulation.columns["age"]).mean() < 0.2
    assert 0 < (simulation.columns["os"] == "").mean() < 0.2


def test_voids_name_existing_clicks(keys_by_type):
    assert keys_by_type["void"]
    assert keys_by_type["void"] <= keys_by_type["click"]


def test_every_conversion_can_be_attributed_although_some_name_no_line_item(events, keys_by_type):
    assert any("line_item_id" not in event for event in events if event["type"] == "conversion")
    line_items = reference.compute_ads_scores(events)["line-item-scores"].values()
    assert sum(line_item["conversions"] for line_item in line_items) == len(keys_by_type["conversion"])
