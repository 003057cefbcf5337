"""The records of the simulator's categories, compared with the planted segments and with the oracle's pairs."""

import math
import operator
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import polars as pl
import pytest

from marketrank.models import Ads
from marketrank.models.ads.simulator import simulate_events

from oracles import reference
from oracles.ad_rules import assert_rules_select_their_reach, list_used_features, select_by_sql
from support.builders.ad_campaigns import HOUR_MS

CATEGORIES = ("travel", "electronics", "loans")
FIELDS = ("ts", "type", "user_id", "advertiser_id", "category", "line_item_id", "cost", "value", "event_id")
OPERATORS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}
Z_95 = 1.959964


class SimulatedCategory(NamedTuple):
    """`selections` has, for each segment of `record`, the indices of the `pairs` that its SQL selects."""

    record: dict
    pairs: list[dict]
    selections: list[list[int]]
    stream_time_ms: int


@pytest.fixture(scope="module")
def simulation():
    columns, truth, _ = simulate_events(150_000, seed=1)
    table = pl.DataFrame({name: values.tolist() for name, values in columns.items()}).fill_nan(None)
    return table.with_columns(pl.col(pl.String).replace("", None)), truth


@pytest.fixture(scope="module")
def ads(simulation):
    return Ads(simulation[0])


@pytest.fixture(scope="module")
def category(simulation, ads):
    """One category with the oracle's pairs. The oracle is slow, and the categories differ only in their segments."""
    table = simulation[0].filter(category="travel")
    events = table.select(*FIELDS, features=pl.struct(pl.exclude(FIELDS))).to_dicts()
    record = ads.segments("travel")
    pairs = reference.list_edges(events)["travel"]
    selections = select_by_sql(record, [pair["features"] for pair in pairs])
    return SimulatedCategory(record, pairs, selections, table.filter(pl.col("type") != "void")["ts"].max())


@pytest.fixture(scope="module")
def horizon_ms(category):
    exposed = [pair for pair in category.pairs if pair["first_type"] != "conversion"]
    delays_ms = sorted(
        pair["first_conversion_ts"] - pair["first_ts"] for pair in exposed if pair["first_conversion_ts"]
    )
    return delays_ms[math.ceil(0.95 * len(delays_ms)) - 1]


@pytest.fixture(scope="module")
def holdout(category, horizon_ms):
    """The labelled pairs of the held-out users by their index, each with its `label`."""
    return {
        index: pair | {"label": (pair["first_conversion_ts"] or math.inf) <= pair["first_ts"] + horizon_ms}
        for index, pair in enumerate(category.pairs)
        if pair["first_type"] != "conversion"
        and pair["first_ts"] + horizon_ms <= category.stream_time_ms
        and is_held_out(pair["user_id"])
    }


def is_held_out(user_id):
    """SplitMix64 over the length and 8-byte words of the id and a NUL. A change would alter every published rate."""
    data = user_id.encode() + b"\0"
    state = len(data)
    for start in range(0, len(data), 8):
        state = ((state ^ int.from_bytes(data[start : start + 8], "little")) + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return (state - 2**64 * (state >> 63)) % 100 < 30


def count_conversions(pairs):
    return sum(pair["label"] for pair in pairs)


def compute_rate(pairs):
    return count_conversions(pairs) / len(pairs)


def compute_clustered_interval(pairs):
    """Return the Wilson interval for the effective sample size: the number of `pairs` over the design effect."""
    rate = compute_rate(pairs)
    pairs_by_user = reference.group_by(pairs, lambda pair: pair["user_id"]).values()
    squares = sum((count_conversions(user_pairs) - rate * len(user_pairs)) ** 2 for user_pairs in pairs_by_user)
    size = len(pairs) / max(1, squares / (len(pairs) * rate * (1 - rate))) if rate else len(pairs)
    margin = Z_95 * math.sqrt(Z_95**2 + 4 * size * rate * (1 - rate))
    return [(2 * size * rate + Z_95**2 + sign * margin) / (2 * (size + Z_95**2)) for sign in (-1, 1)]


def list_holdouts_by_segment(category, holdout):
    assert category.record["segments"]
    return [
        (segment, [holdout[index] for index in indices if index in holdout])
        for segment, indices in zip(category.record["segments"], category.selections, strict=True)
    ]


@pytest.mark.parametrize("name", CATEGORIES)
@pytest.mark.parametrize(("planted_index", "expected", "opposite"), [(0, "target", "avoid"), (1, "avoid", "target")])
def test_a_planted_segment_gets_its_verdict(simulation, ads, name, planted_index, expected, opposite):
    table, truth = simulation
    pairs = table.filter(category=name, type="impression").unique(["user_id", "line_item_id"])
    planted_pairs = pairs.filter(
        OPERATORS[condition["op"]](pl.col(condition["feature"]), condition["value"])
        for condition in truth["segments"][name][planted_index]["conditions"]
    )
    record = ads.segments(name)
    selections = select_by_sql(record, planted_pairs.drop(FIELDS).to_dicts())
    verdict_counts = Counter()
    for segment, indices in zip(record["segments"], selections, strict=True):
        verdict_counts[segment["verdict"]] += len(indices)
    assert verdict_counts[expected] > 0.7 * verdict_counts.total()
    assert verdict_counts[opposite] < 0.05 * verdict_counts.total()


@pytest.mark.parametrize("name", CATEGORIES)
def test_planted_protected_features_are_listed_and_never_used(ads, name):
    record = ads.segments(name)
    assert record["excluded_features"] == (["age", "religion"] if name == "loans" else ["religion"])
    assert (list_used_features(record) | set(record["importances"])).isdisjoint(record["excluded_features"])


@pytest.mark.parametrize("name", CATEGORIES)
def test_the_importances_sum_to_1(ads, name):
    assert sum(ads.segments(name)["importances"].values()) == pytest.approx(1, abs=1e-4)


def test_each_rule_selects_its_published_reach(category):
    assert_rules_select_their_reach(category.record, category.pairs, category.selections)


def test_the_horizon_is_the_95th_percentile_of_the_delays(category, horizon_ms):
    assert category.record["horizon_hours"] == pytest.approx(horizon_ms / HOUR_MS, rel=1e-5)


def test_the_base_rate_is_that_of_the_holdout(category, holdout):
    assert category.record["base_rate"] == pytest.approx(compute_rate(holdout.values()), rel=1e-5)


def test_each_segments_statistics_are_those_of_its_held_out_pairs(category, holdout):
    base_rate = compute_rate(holdout.values())
    for segment, pairs in list_holdouts_by_segment(category, holdout):
        rate_low, rate_high = compute_clustered_interval(pairs)
        cost = sum(pair["cost"] for pair in pairs)
        expected = {
            "rows": len(pairs),
            "conversions": count_conversions(pairs),
            "rate": compute_rate(pairs),
            "rate_low": rate_low,
            "rate_high": rate_high,
            "lift": compute_rate(pairs) / base_rate,
            "profitable_rate": sum(pair["value"] >= pair["cost"] for pair in pairs) / len(pairs),
            "roi": sum(pair["value"] for pair in pairs) / cost,
        }
        assert {name: segment[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert (segment["avoid"] is not None) == (segment["verdict"] == "avoid")
        if avoid := segment["avoid"]:
            assert (avoid["spend_saved"], avoid["conversions_lost"]) == pytest.approx((cost, expected["conversions"]))


def test_the_reach_curve_accumulates_the_segments_in_order(category, holdout):
    segments = list_holdouts_by_segment(category, holdout)
    reaches = accumulate(segment["reach"] for segment, _ in segments)
    conversions = accumulate(compute_rate(pairs) * segment["reach"] for segment, pairs in segments)
    assert category.record["reach_curve"] == [
        {"reach": reach, "rate": pytest.approx(total / reach, rel=1e-5)}
        for reach, total in zip(reaches, conversions, strict=True)
    ]
