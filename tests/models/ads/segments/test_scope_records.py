"""The segments that advertisers and line items inherit, and what inheriting must not disclose."""

import json
from functools import cache

import pytest

from marketrank.models import Ads, AdsSettings

from support.builders.ad_campaigns import HOUR_MS, generate_line_item, generate_three_advertisers, index_segments
from support.events import DAY_MS, START_MS

# Moves the stream time on by a day, so that pairs with a horizon of an hour have a label.
NEXT_DAY_CLICK = generate_line_item("a", 1, item="late")[0] | {"ts": START_MS + DAY_MS}


@pytest.fixture(scope="module")
def lendable_ads():
    return Ads(generate_three_advertisers())


@cache
def generate_large_advertiser(is_altered):
    if is_altered:
        rates = {"ios": 0.01, "android": 0.9, "linux": 0.5}
        return generate_line_item("a", 3000, rates, value=7, delay_ms=HOUR_MS, seed=1)
    return generate_line_item("a", 3000)


def add_fourth_advertiser(user_count, rates):
    return Ads(generate_three_advertisers() + generate_line_item("d", user_count, rates))


@pytest.mark.parametrize("ids", [("b",), ("b", "b1"), ("b", "new"), ("new",), ("new", "new")])
class TestInheritedRecord:
    def test_has_the_categorys_rules(self, lendable_ads, ids):
        category_record = lendable_ads.segments("shop")
        record = lendable_ads.segments("shop", *ids)
        assert (category_record["lendable"], record["source"]) == (True, "category")
        assert index_segments(record, "sql") == index_segments(category_record, "sql")
        assert [index_segments(record)[text] for text in ("os = ios", "os = linux")] == ["target", "avoid"]

    def test_has_no_monetary_fields(self, lendable_ads, ids):
        assert all(segment["roi"] for segment in lendable_ads.segments("shop")["segments"])
        segments = lendable_ads.segments("shop", *ids)["segments"]
        assert {(segment["roi"], segment["profitable_rate"]) for segment in segments} == {(None, None)}
        assert {segment["avoid"]["spend_saved"] for segment in segments if segment["avoid"]} == {None}


def test_one_advertisers_order_values_change_no_byte_of_anothers_records():
    other_events = generate_line_item("b", 2400) + generate_line_item("c", 300)
    other_scopes = [("b",), ("b", "b1"), ("c",), ("c", "c1"), ("new",)]
    verdicts = []
    encoded_records = set()
    for value in (20, {"ios": 0.5, "android": 900, "linux": 900}):
        ads = Ads(generate_line_item("a", 3000, value=value) + other_events)
        verdicts.append(index_segments(ads.segments("shop"))["os = ios"])
        encoded_records.add(json.dumps([ads.segments("shop", *ids) for ids in other_scopes]))
    assert verdicts == ["target", "neutral"]
    assert len(encoded_records) == 1


@pytest.mark.parametrize("third_user_count", [0, 1, 49])
@pytest.mark.parametrize("second_user_count", [100, 900, 3000])
def test_with_a_tiny_third_advertiser_a_competitors_conversions_change_no_record(third_user_count, second_user_count):
    other_events = generate_line_item("b", second_user_count) + generate_line_item("c", third_user_count)

    def list_other_records(is_altered):
        ads = Ads([*generate_large_advertiser(is_altered), *other_events, NEXT_DAY_CLICK])
        assert ads.segments("shop")["lendable"] is False
        return [ads.segments("shop", *ids) for ids in [("b",), ("b", "b1"), ("b", "new"), ("c",), ("new", "new")]]

    records = list_other_records(is_altered=False)
    assert records == list_other_records(is_altered=True)
    assert bool(records[0]["segments"]) == (second_user_count > 100)
    assert (records[-1]["segments"], records[-1]["base_rate"]) == ([], None)
    assert "too few advertisers" in records[-1]["reason"]


def test_a_sole_advertiser_inherits_from_its_category():
    record = Ads(generate_line_item("a", 900)).segments("shop", "a")
    assert (record["source"], index_segments(record)["os = ios"]) == ("category", "target")


@pytest.mark.parametrize(("min_advertisers", "has_segments"), [(3, False), (1, True)])
def test_a_new_advertiser_inherits_a_sole_advertisers_rules_only_if_the_setting_allows(min_advertisers, has_segments):
    ads = Ads(generate_line_item("a", 900), settings=AdsSettings(min_advertisers=min_advertisers))
    assert bool(ads.segments("shop", "new")["segments"]) == has_segments


def test_inherited_segments_are_reranked_by_the_advertisers_conversions():
    ads = add_fourth_advertiser(300, {"ios": 0, "android": 1, "linux": 0})
    values = index_segments(ads.segments("shop"), "tree_value")
    record = ads.segments("shop", "d")
    assert list(values)[:2] == ["os = ios", "os = android"]
    assert list(index_segments(record))[:2] == ["os = android", "os = ios"]
    conversions = dict.fromkeys(values, 0) | {"os = android": 100}
    assert index_segments(record, "own_conversions") == conversions
    assert index_segments(record, "own_rows") == dict.fromkeys(values, 100)
    expected = {
        text: value * (conversions[text] + 10) / (100 * value / sum(values.values()) + 10)
        for text, value in values.items()
    }
    assert index_segments(record, "tree_value") == pytest.approx(expected, rel=1e-5)


def test_a_target_must_overlap_with_the_advertisers_audience():
    ads = add_fourth_advertiser(60, {"android": 0.1})
    assert [index_segments(ads.segments("shop", name))["os = ios"] for name in ("d", "new")] == ["neutral", "target"]


def test_avoid_may_compare_with_the_advertisers_rate():
    record = add_fourth_advertiser(3000, {"ios": 0.9, "linux": 0.55}).segments("shop", "d")
    worst = record["segments"][-1]
    assert (worst["text"], worst["verdict"], worst["avoid"]["reference"]) == ("os = linux", "avoid", "advertiser")
    assert worst["avoid"]["ratio"] == pytest.approx(worst["rate"] / record["base_rate"], rel=1e-4)
