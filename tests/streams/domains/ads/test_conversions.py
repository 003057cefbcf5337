"""Resent orders, refunds and look-backs, in the library and in the engine."""

import random

import pytest

from marketrank.models import Ads, AdsSettings, CategorySettings

from oracles import reference
from oracles.golden import make_ad_event
from support.builders.ad_campaigns import ORDER_EVENTS, make_click, make_conversion, score_ad_events
from support.builders.event_generators import generate_ad_events
from support.events import DAY_MS, START_MS, parse_records

# For each case: the events, and the expected (conversions, value) by line item.
CASES = {
    "resent after the look-back": ([*ORDER_EVENTS, make_conversion(11, 30, "T1")], {"A": (1, 30)}),
    "resent after another click": (
        [*ORDER_EVENTS, make_click(1, "B"), make_conversion(2, 30, "T1")],
        {"A": (1, 30), "B": (0, 0)},
    ),
    "resent with a value of 0": ([*ORDER_EVENTS, make_conversion(2, 0, "T1")], {"A": (1, 0)}),
    "tie": ([*ORDER_EVENTS, make_conversion(0, 30, "T1")], {"A": (1, 50)}),
    "tie with a copy that names the line item": (
        [*ORDER_EVENTS, make_conversion(0, 30, "T1", "B")],
        {"A": (0, 0), "B": (1, 50)},
    ),
    "only earlier copies name a line item": (
        [make_conversion(0, 50, "T1", "B"), make_conversion(1, 40, "T1", "A"), make_conversion(2, 30, "T1")],
        {"A": (1, 30)},
    ),
    "resent for another advertiser": (
        [make_click(0), make_conversion(0, 50, "T1", "A"), make_conversion(1, 30, "T1", advertiser_id="other")],
        {"A": (0, 0)},
    ),
    "refund with its own id": ([*ORDER_EVENTS, make_conversion(2, -20, "R1")], {"A": (1, 30)}),
    "refund with the order's id": ([*ORDER_EVENTS, make_conversion(2, -20, "T1")], {"A": (1, 30)}),
    "refund after the look-back": ([*ORDER_EVENTS, make_conversion(20, -20)], {"A": (1, 30)}),
    "refund sent again": (
        [*ORDER_EVENTS, make_conversion(2, -20, "R1"), make_conversion(3, -25, "R1")],
        {"A": (1, 25)},
    ),
    "refund above the order": ([*ORDER_EVENTS, make_conversion(2, -80)], {"A": (1, 0)}),
    "refund of another user": ([*ORDER_EVENTS, make_conversion(2, -20, None, "A", user_id="other")], {"A": (1, 50)}),
    "refund of the earlier order, by id": (
        [*ORDER_EVENTS, make_click(1, "B"), make_conversion(1, 70, "T2"), make_conversion(2, -20, "T1")],
        {"A": (1, 30), "B": (1, 70)},
    ),
    "refund of the last order": (
        [
            *ORDER_EVENTS,
            make_click(1, "B"),
            make_conversion(1, 70, "T2"),
            make_click(1.5),
            make_conversion(2, -20),
            make_conversion(3, 5),
        ],
        {"A": (2, 55), "B": (1, 50)},
    ),
    "refund of an unattributed order": (
        [*ORDER_EVENTS, make_conversion(9, 70, "T2"), make_conversion(10, -20, "T2")],
        {"A": (1, 50)},
    ),
    "refund of a millionth": ([*ORDER_EVENTS, make_conversion(2, -0.000001, "T1")], {"A": (1, 49.999998)}),
    "void of an order and its refund": (
        [
            *ORDER_EVENTS,
            make_conversion(0, 10, "T2"),
            make_conversion(1, -5, "T1"),
            make_ad_event(START_MS + 2 * DAY_MS, "void", event_id="T1"),
        ],
        {"A": (1, 10)},
    ),
    "negative value on a click": ([make_click(0, value=-20), make_conversion(0, 50)], {"A": (1, 50)}),
}


def get_totals(records):
    return {record["line_item_id"]: (record["conversions"], record["value"]) for record in records}


def score_totals(state_directory, events, *assignments):
    outputs = score_ad_events(state_directory, events, *assignments)
    return get_totals(parse_records(outputs, "line-item-scores").values())


@pytest.mark.parametrize(("events", "expected"), CASES.values(), ids=CASES)
def test_the_library_gives_the_expected_totals(events, expected):
    assert get_totals(Ads(events).line_items()) == expected


@pytest.mark.parametrize("direction", [1, -1])
def test_the_engine_gives_the_expected_totals_with_a_restart_after_each_event(tmp_path, direction):
    by_case = {name: events[::direction] for name, (events, _) in CASES.items()}
    for index in range(max(map(len, by_case.values()))):
        batch = [events[index] | {"category": name} for name, events in by_case.items() if index < len(events)]
        records = parse_records(score_ad_events(tmp_path, batch), "line-item-scores").values()
    totals = {name: get_totals(record for record in records if record["category"] == name) for name in CASES}
    assert totals == {name: expected for name, (_, expected) in CASES.items()}


def test_the_second_copy_gives_the_time_once_the_first_is_outside_the_window(tmp_path):
    copies = [make_conversion(day, value, "T1") for day, value in ((0, 50), (2, 40), (4, 30))]
    events = [make_click(0), make_click(2, "B"), make_click(4, "C"), *copies]
    assert score_totals(tmp_path, events) == {"A": (1, 30), "B": (0, 0), "C": (0, 0)}
    assert score_totals(tmp_path, [], "ads.window_days=3") == {"B": (1, 30), "C": (0, 0)}
    assert score_totals(tmp_path, [], "ads.window_days=30") == {"A": (1, 30), "B": (0, 0), "C": (0, 0)}


def test_a_category_can_have_a_longer_click_lookback(tmp_path):
    events = [make_click(0), make_conversion(20, 4000)]
    events = [event | {"category": category} for event in events for category in ("hvac", "toys")]
    outputs = score_ad_events(tmp_path, events, "ads.categories.hvac.click_lookback_days=21")
    values = {key[0]: record["value"] for key, record in parse_records(outputs, "line-item-scores").items()}
    assert values == {"hvac": 4000, "toys": 0}


def test_a_changed_lookback_applies_to_stored_events(tmp_path):
    assert score_totals(tmp_path, [make_ad_event(START_MS, "impression", "A"), make_conversion(2, 5)]) == {"A": (0, 0)}
    assert score_totals(tmp_path, [], "ads.impression_lookback_days=2.5") == {"A": (1, 5)}


def test_the_library_counts_the_conversions_beyond_its_lookback_as_unattributed():
    events = [make_click(0), make_conversion(20, 4000)]
    settings = AdsSettings(categories={"c": CategorySettings(click_lookback_days=21)})
    assert Ads(events).unattributed_conversions == {"c": 1}
    assert Ads(events, settings=settings).unattributed_conversions == {}


@pytest.mark.parametrize("seed", range(5))
def test_the_counts_of_unattributed_conversions_and_ties_equal_the_oracles(seed):
    events = generate_ad_events(random.Random(seed), 1500, users=5, days=3)
    events = [event | {"category": "c"} for event in events if event["type"] != "void" or event["event_id"] == "e0"]
    ads = Ads(events)
    assert ads.unattributed_conversions.get("c", 0) == reference.count_unattributed(events)
    assert ads.conversion_ties.get("c", 0) == reference.count_ties(events)


def test_a_tie_counts_until_a_later_copy_resolves_it():
    tied_events = [*ORDER_EVENTS, make_conversion(0, 30, "T1"), make_conversion(0, 20, "T1")]
    assert Ads(tied_events).conversion_ties == {"c": 1}
    assert Ads([*tied_events, make_conversion(1, 30, "T1")]).conversion_ties == {}
