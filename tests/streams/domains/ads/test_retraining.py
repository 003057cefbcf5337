"""The `segments` output of the engine, as events arrive and expire."""

import json
import random

import pytest

from marketrank.models import Ads
from marketrank.models.ads.lending import look_up
from marketrank.models.ads.scores import category_graph
from marketrank.models.ads.segments import training_sample

from oracles.ad_rules import format_feature_value
from support.builders import ad_campaigns
from support.builders.ad_campaigns import (
    ADS_ONLY,
    draw_os,
    generate_campaign,
    generate_line_item,
    get_ios_probability,
    list_verdicts,
    make_shop_event,
    score_ad_events,
)
from support.embedded import score_batches
from support.events import DAY_MS, START_MS, parse_records


def publish_segments(state_directory, events, *assignments):
    return parse_records(score_ad_events(state_directory, events, *assignments), "segments")


def publish_shop_record(state_directory, events):
    return publish_segments(state_directory, events)["shop", None, None]


@pytest.fixture(scope="module")
def published_records(tmp_path_factory):
    return publish_segments(tmp_path_factory.mktemp("state"), ad_campaigns.generate_three_advertisers())


def test_every_scope_has_a_record_that_names_the_source_of_its_rules(published_records):
    assert {key[1:]: record["source"] for key, record in published_records.items()} == {
        (None, None): "category",
        ("a", None): "advertiser",
        ("a", "a1"): "line_item",
        ("a", "a2"): "advertiser",
        **dict.fromkeys([("b", None), ("b", "b1"), ("c", None), ("c", "c1")], "category"),
    }


def test_a_look_up_in_the_published_records_equals_the_librarys(published_records):
    ads = Ads(ad_campaigns.generate_three_advertisers()[::-1])
    for key in [*published_records, ("shop", "a", "new"), ("shop", "new", "new")]:
        assert ads.segments(*key) == look_up(published_records.get, *key)


def test_a_look_up_of_an_unknown_category_gives_none(published_records):
    assert look_up(published_records.get, "toys", "a") is None


def test_one_value_that_is_not_a_number_makes_a_feature_nominal(tmp_path):
    events = generate_campaign(
        2000, lambda rng: {"size": rng.choice([1, 2, 3])}, lambda features: features["size"] == 1
    )
    assert list_verdicts(publish_shop_record(tmp_path, events))[0] == ("size <= 1", "target")
    record = publish_shop_record(tmp_path, [make_shop_event("x", features={"size": "large"})])
    assert list_verdicts(record)[0] == ("size = 1", "target")


def test_rules_appear_with_the_30th_conversion(tmp_path):
    events = [make_shop_event(user, features={"os": "ios" if user < 200 else "linux"}) for user in range(1000)]
    events += [make_shop_event(user, "conversion") for user in range(29)]
    assert "29 conversions" in publish_shop_record(tmp_path, events)["reason"]
    assert publish_shop_record(tmp_path, [make_shop_event(29, "conversion")])["segments"][0]["text"] == "os = ios"


def test_expired_events_have_no_effect(tmp_path):
    old_ts = START_MS - 30 * DAY_MS
    old_events = generate_campaign(1000, draw_os, lambda features: features["os"] == "linux", seed=2, ts=old_ts)
    new_events = generate_campaign(1000, draw_os, get_ios_probability)
    expected = publish_shop_record(tmp_path / "new", new_events)
    assert expected["segments"]
    publish_shop_record(tmp_path / "both", old_events)
    assert publish_shop_record(tmp_path / "both", new_events) == expected


def test_a_category_can_override_the_minimum_reach(tmp_path):
    events = generate_campaign(1000, draw_os, get_ios_probability)
    events += [event | {"category": "toys"} for event in events]
    records = publish_segments(tmp_path, events, "ads.categories.toys.min_reach=1000")
    assert [records[name, None, None]["segments"][0]["verdict"] for name in ("shop", "toys")] == ["target", "neutral"]


@pytest.mark.parametrize("direction", [1, -1])
def test_beyond_the_limit_the_smallest_line_items_fall_back_to_their_advertiser(tmp_path, monkeypatch, direction):
    monkeypatch.setattr(category_graph, "MAX_SEGMENTED_ITEMS", 3)
    events = generate_line_item("a", 900)
    for advertiser_id, item in ("a2", "a3", "a4", "b1"):
        events += generate_line_item(advertiser_id, 5, item=item)
    outputs = score_ad_events(tmp_path, events[::direction])
    records = parse_records(outputs, "segments")
    assert {key[1:] for key in records} == {(None, None), ("a", None), ("a", "a1"), ("a", "a2"), ("a", "a3")}
    assert len(outputs["line-item-scores"]) == 5
    assert look_up(records.get, "shop", "a", "a4")["segments"]


def format_features_as_text(event):
    """Return `event` with its features in reverse order, and their values as in a CSV file."""
    features = reversed(event.get("features", {}).items())
    return event | {"features": {name: format_feature_value(value) for name, value in features}}


@pytest.mark.parametrize("max_rows", [training_sample.MAX_ROWS_PER_LABEL, 700])
def test_the_format_and_order_of_features_and_events_change_no_byte(tmp_path, monkeypatch, max_rows):
    monkeypatch.setattr(training_sample, "MAX_ROWS_PER_LABEL", max_rows)
    distribution = ad_campaigns.draw_special_features, ad_campaigns.get_special_probability
    events = generate_campaign(4000, *distribution, cost=0.1) + ad_campaigns.generate_tied_first_events()
    events += generate_campaign(2000, *distribution, seed=2, line_item_id="m", advertiser_id="b", cost=0.3)
    expected = score_ad_events(tmp_path / "original", events)["segments"]
    assert len(json.loads(expected[0])["segments"]) > 4

    rng = random.Random(1)
    shuffled = events + rng.sample(events, 3000)
    rng.shuffle(shuffled)
    as_text = list(map(format_features_as_text, shuffled))
    for name, variant in {"text": as_text, "both": as_text[::2] + shuffled}.items():
        batches = [("ad-events", variant[start : start + 1500]) for start in range(0, len(variant), 1500)]
        assert score_batches(tmp_path / name, batches, *ADS_ONLY)["segments"] == expected
