"""Which event gives a pair its features, and which pairs have a label."""

import pytest

from marketrank.models import AdsSettings
from marketrank.models.ads.segments.pair_dataset import PairDataset
from marketrank.models.schema.event_window import EventWindow

from oracles import reference
from oracles.ad_rules import assert_rules_select_their_reach
from support.builders.ad_campaigns import (
    HOUR_MS,
    ORDER_EVENTS,
    draw_os,
    generate_campaign,
    generate_tied_first_events,
    get_ios_probability,
    is_ios,
    learn_shop_record,
    make_click,
    make_conversion,
    make_shop_event,
)
from support.events import DAY_MS, START_MS, decode_events

IOS = {"os": "ios"}


def build_dataset(events):
    window = EventWindow(stream_time_ms=START_MS + 9 * DAY_MS, start_ms=START_MS)
    return PairDataset.from_frames("c", lambda: [decode_events("ad-events", events)], window, AdsSettings())


def test_a_refund_does_not_make_a_pair_convert():
    assert build_dataset([make_click(0), make_conversion(0, -20, None, "A")]).rows["has_conversion"].tolist() == [False]


def test_a_pair_converts_at_the_time_of_the_earliest_copy():
    dataset = build_dataset([*ORDER_EVENTS, make_conversion(5, 30, "T1")])
    assert dataset.rows["converted_ts"].tolist() == [START_MS + HOUR_MS]


@pytest.mark.parametrize("correction", [make_conversion(3, 30, "T1"), make_conversion(3, -20, "T1")])
def test_a_later_correction_does_not_leak_into_a_pairs_reputation(correction):
    # The score is the return on A times b(A). That is 50 times 1 before day 2, and 30 times 1/2 before day 4.
    column = build_dataset([*ORDER_EVENTS, make_click(2, "B"), correction, make_click(4, "C")]).get_column("reputation")
    assert column.values[column.codes[1:]].tolist() == ["50.0", "15.0"]


@pytest.mark.parametrize("direction", [1, -1])
def test_ids_and_then_features_break_ties_for_a_pairs_first_event(direction):
    untied_events = generate_campaign(3000, draw_os, is_ios)
    events = untied_events + generate_tied_first_events()
    record = learn_shop_record(events[::direction])
    expected_reach = sum(event.get("features") == IOS for event in untied_events) + 140
    assert (record["segments"][0]["text"], record["segments"][0]["reach"]) == ("os = ios", expected_reach)
    assert_rules_select_their_reach(record, reference.list_edges(events)["shop"])


def test_pairs_within_the_horizon_or_that_begin_with_a_conversion_count_only_for_reach():
    events = generate_campaign(1000, draw_os, get_ios_probability)
    events.append(make_shop_event("newest", ts=START_MS + DAY_MS, features={"os": "linux"}))
    unlabelled = [
        make_shop_event(f"recent{user}", event_type, START_MS + DAY_MS, features=IOS)
        for user in range(200)
        for event_type in ("click", "conversion")
    ]
    unlabelled += [make_shop_event(f"unexposed{user}", "conversion", features=IOS) for user in range(100)]
    before = learn_shop_record(events, horizon_hours=1)["segments"][0]
    after = learn_shop_record(events + unlabelled, horizon_hours=1)["segments"][0]
    assert after["reach"] == before["reach"] + 300
    assert (after["rows"], after["conversions"]) == (before["rows"], before["conversions"])
