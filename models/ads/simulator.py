"""Synthetic ad campaigns with known high-converting and low-converting audiences."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..columnar.frame import DAY_MS, HOUR_MS
from ..simulation import (
    START_MS,
    Simulation,
    make_numbered_ids,
    make_string_array,
    require_positive,
    sample_delays_ms,
    sample_heavy_tailed,
    select_first_events,
)
from .event_layout import CLICK, CONVERSION, EVENT_TYPES, IMPRESSION

_SPAN_MS = 28 * DAY_MS
_BASE_RATE = 0.01
_LEVEL_SHARES = {
    "os": {"android": 0.4, "ios": 0.32, "windows": 0.18, "linux": 0.07, "": 0.03},
    "region": {"north": 0.25, "south": 0.25, "east": 0.23, "west": 0.23, "": 0.04},
    "device": {"phone": 0.55, "desktop": 0.33, "tablet": 0.12},
    "religion": {"a": 0.3, "b": 0.3, "c": 0.3, "": 0.1},
}
_OPERATORS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}
# Assigned to the categories round-robin. Each is a good and a bad segment, as (rate multiplier, *conditions).
_PLANTED_SEGMENTS: tuple[Any, ...] = (
    ((6.0, ("os", "=", "ios"), ("visits", ">=", 5)), (0.15, ("os", "=", "windows"))),
    ((6.0, ("device", "=", "desktop"), ("age", "<=", 40)), (0.15, ("device", "=", "tablet"))),
    ((6.0, ("region", "=", "west"), ("device", "=", "phone")), (0.15, ("region", "=", "north"))),
)
_RELIGION_SEGMENT = (2.0, ("religion", "=", "a"))
_LOAN_AGE_SEGMENT = (1.8, ("age", ">=", 50))


def simulate_events(
    events: int,
    seed: int,
    categories: Sequence[str] = ("travel", "electronics", "loans"),
    advertisers: int = 4,
    line_items: int = 3,
) -> Simulation:
    """Return exactly `events` ad events over the first 28 days of 2026.

    Each category has `advertisers` advertisers with `line_items` line items each. An impression converts at
    `truth["base_rate"]` times the multiplier of every segment that its user is in. `truth["segments"][category]`
    lists the good and then the bad segment; `truth["protected"][category]` lists those that no rule may use. A
    segment is {"multiplier", "conditions": [{"feature", "op", "value"}]}, and a missing value meets no condition.

    Clicks and conversions have an `event_id`; impressions do not. Voids cancel clicks.

    >>> len(simulate_events(1000, seed=1).columns["ts"])
    1000
    """
    require_positive(events=events, categories=len(categories), advertisers=advertisers, line_items=line_items)
    rng = np.random.default_rng(seed)
    user_count = events // 3 + 1
    features = _sample_features(rng, user_count)
    segments = {
        name: [_build_segment(*planted) for planted in _PLANTED_SEGMENTS[index % len(_PLANTED_SEGMENTS)]]
        for index, name in enumerate(categories)
    }
    protected = {name: [_build_segment(*_RELIGION_SEGMENT)] for name in categories}
    if "loans" in protected:
        protected["loans"].append(_build_segment(*_LOAN_AGE_SEGMENT))
    multipliers = np.array([_compute_multipliers(features, segments[name] + protected[name]) for name in categories])

    # Every view yields at least an impression, so `events` views are enough.
    items_per_category = advertisers * line_items
    view_users = sample_heavy_tailed(rng, user_count, events)
    view_categories = rng.integers(len(categories), size=events)
    view_items = view_categories * items_per_category + sample_heavy_tailed(rng, items_per_category, events, sigma=0.6)
    ts_ms, has_event = _sample_funnels(rng, _BASE_RATE * multipliers[view_categories, view_users])
    views, types = select_first_events(ts_ms, has_event, events)

    users = view_users[views]
    items = view_items[views]
    line_item_ids = make_numbered_ids("li", len(categories) * items_per_category)[items]
    line_item_ids[(types >= CONVERSION) & (rng.random(events) < 0.3)] = ""
    event_ids = np.zeros_like(line_item_ids)
    has_id = types != IMPRESSION
    prefixes = np.where(types[has_id] == CONVERSION, "order", "click").astype(event_ids.dtype)
    event_ids[has_id] = np.strings.add(prefixes, views[has_id].astype(event_ids.dtype))
    noise = rng.lognormal(sigma=0.5, size=events)
    columns = {
        "ts": ts_ms[views, types],
        "type": make_string_array(EVENT_TYPES)[types],
        "user_id": make_numbered_ids("u", user_count)[users],
        "advertiser_id": make_numbered_ids("adv", len(categories) * advertisers)[items // line_items],
        "category": make_string_array(categories)[view_categories[views]],
        "line_item_id": line_item_ids,
        "cost": np.select([types == IMPRESSION, types == CLICK], [0.2 * noise, 1.5 * noise], np.nan).round(4),
        "value": np.where(types == CONVERSION, 30 * noise, np.nan).round(2),
        "event_id": event_ids,
    } | {name: values[users] for name, values in features.items()}
    return Simulation(columns, {"base_rate": _BASE_RATE, "segments": segments, "protected": protected})


def _sample_funnels(rng: np.random.Generator, conversion_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of each view's events and a mask of those that occur, with a column for each of EVENT_TYPES."""
    view_count = len(conversion_rates)
    has_conversion = rng.random(view_count) < conversion_rates
    has_click = rng.random(view_count) < np.where(has_conversion, 0.75, 0.04)
    has_void = has_click & ~has_conversion & (rng.random(view_count) < 0.02)
    # The delays are shorter than the default look-backs, so every conversion can be attributed.
    delays_ms = [sample_delays_ms(rng, view_count, mean_ms) for mean_ms in (20_000, 3 * HOUR_MS, HOUR_MS)]
    delays_ms[1][has_click] *= 4
    ts_ms = np.column_stack([START_MS + rng.integers(_SPAN_MS, size=view_count), *delays_ms]).cumsum(axis=1)
    has_event = np.column_stack([np.ones_like(has_click), has_click, has_conversion, has_void])
    return ts_ms, has_event & (ts_ms < START_MS + _SPAN_MS)


def _sample_features(rng: np.random.Generator, user_count: int) -> dict[str, np.ndarray]:
    """Draw each user's features independently, so that no feature is a proxy for another."""
    numeric_features = {
        "age": np.where(rng.random(user_count) < 0.08, np.nan, rng.triangular(18, 32, 80, user_count).round()),
        "visits": np.where(rng.random(user_count) < 0.03, np.nan, rng.geometric(0.18, user_count)),
    }
    return numeric_features | {
        name: make_string_array(list(shares))[rng.choice(len(shares), user_count, p=list(shares.values()))]
        for name, shares in _LEVEL_SHARES.items()
    }


def _build_segment(multiplier: float, *conditions: tuple[str, str, str | int]) -> dict[str, Any]:
    return {
        "multiplier": multiplier,
        "conditions": [{"feature": feature, "op": op, "value": value} for feature, op, value in conditions],
    }


def _compute_multipliers(features: dict[str, np.ndarray], segments: list[dict[str, Any]]) -> np.ndarray:
    """Return, for each user, the product of the multipliers of the `segments` that the user is in."""
    multipliers = np.ones(len(features["age"]))
    for segment in segments:
        masks = [
            _OPERATORS[condition["op"]](features[condition["feature"]], condition["value"])
            for condition in segment["conditions"]
        ]
        multipliers[np.all(masks, axis=0)] *= segment["multiplier"]
    return multipliers
