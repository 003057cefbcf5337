"""Generates large backlogs of ad events and applications as JSON lines. It is much faster than the simulators."""

from typing import NamedTuple

import numpy as np
import polars as pl

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
_HASH_MULTIPLIER = 2654435761
"""Knuth's multiplicative hash constant, which scatters consecutive numbers."""

_EVENT_TYPES = ["conversion", "click", "impression"]
_CONVERSION = _EVENT_TYPES.index("conversion")
_IMPRESSION = _EVENT_TYPES.index("impression")
_EVENT_TYPE_THRESHOLDS = [0.0015, 0.0065]
"""The cumulative probabilities of a conversion and a click."""
_LINE_ITEMS_PER_CATEGORY = 50
_LINE_ITEMS_PER_ADVERTISER = 5
_MAX_CONVERSION_DISTANCE = 1000
"""A conversion follows its impression or click by fewer than this many events."""

_ACTIONS = ["reject", "hide", "ignore", "shortlist", "interview", "hire"]
_ACTION_THRESHOLDS = [0.3, 0.35, 0.7, 0.82, 0.9]


class Backlog(NamedTuple):
    """Events in the order of sending."""

    lines: list[bytes]
    milestone_indexes: np.ndarray
    """The ascending indexes of the lines that add a converter to a category, or an applicant to a job.

    Each one increases a count in the outputs by 1, so the outputs show how far the input has been processed.
    """


def generate_ad_events(
    event_count: int, seed: int, category_count: int = 40, feature_count: int = 6, events_per_user: float = 3.6
) -> Backlog:
    """Return ad events with 50 line items in each category. About 0.15% are conversions, each after an exposure."""
    rng = np.random.default_rng(seed)
    if events_per_user == 1:
        users = np.arange(event_count)
    else:
        users = (rng.random(event_count) ** 1.5 * (event_count // events_per_user)).astype(int)
    is_in_main_category = rng.random(event_count) < 0.8
    categories = np.where(is_in_main_category, users % category_count, rng.integers(category_count, size=event_count))
    item_offsets = (rng.random(event_count) ** 2 * _LINE_ITEMS_PER_CATEGORY).astype(int)
    line_items = categories * _LINE_ITEMS_PER_CATEGORY + item_offsets
    event_types = np.searchsorted(_EVENT_TYPE_THRESHOLDS, rng.random(event_count))
    event_types[:_MAX_CONVERSION_DISTANCE] = _IMPRESSION

    # Each conversion takes the user and the line item of an earlier exposure. Without one it becomes an impression.
    candidate_indexes = np.flatnonzero(event_types == _CONVERSION)
    earlier_indexes = candidate_indexes - rng.integers(1, _MAX_CONVERSION_DISTANCE, len(candidate_indexes))
    has_exposure = event_types[earlier_indexes] != _CONVERSION
    conversion_indexes = candidate_indexes[has_exposure]
    exposure_indexes = earlier_indexes[has_exposure]
    event_types[candidate_indexes[~has_exposure]] = _IMPRESSION
    users[conversion_indexes] = users[exposure_indexes]
    line_items[conversion_indexes] = line_items[exposure_indexes]
    categories = line_items // _LINE_ITEMS_PER_CATEGORY

    is_conversion = event_types == _CONVERSION
    events = pl.select(
        event_id=_format_ids("e", np.arange(event_count)),
        ts=_generate_timestamps(event_count, interval_ms=2),
        type=pl.Series(_EVENT_TYPES).gather(event_types),
        user_id=_format_ids("u", users * _HASH_MULTIPLIER % (1 << 40)),
        line_item_id=_format_ids("l", line_items),
        advertiser_id=_format_ids("a", line_items // _LINE_ITEMS_PER_ADVERTISER),
        category=_format_ids("c", categories),
        cost=np.where(is_conversion, 0, (0.0005 + rng.random(event_count) * 0.004).round(6)),
        value=np.where(is_conversion, 20.0, 0),
        features=pl.struct(**_generate_user_features(users, feature_count)),
    )
    converter_keys = users[conversion_indexes] * category_count + categories[conversion_indexes]
    return Backlog(_encode_lines(events), conversion_indexes[_find_first_occurrences(converter_keys)])


def generate_applications(event_count: int, seed: int) -> Backlog:
    """Return applications in one market, with 9 events per job, 20 per worker, and about 2,000 jobs open at once."""
    rng = np.random.default_rng(seed)
    jobs = (np.arange(event_count) + rng.integers(18_000, size=event_count)) // 9
    workers = (rng.random(event_count) ** 2 * (event_count // 20)).astype(int)
    action_indexes = np.searchsorted(_ACTION_THRESHOLDS, rng.random(event_count) * 0.8 + workers % 11 / 50)
    events = pl.select(
        ts=_generate_timestamps(event_count, interval_ms=500),
        job_id=_format_ids("j", jobs),
        worker_id=_format_ids("w", workers),
        employer_id=_format_ids("e", jobs * _HASH_MULTIPLIER % (event_count // 60)),
        action=pl.Series(_ACTIONS).gather(action_indexes),
        market=pl.lit("default"),
    )
    return Backlog(_encode_lines(events), _find_first_occurrences(jobs * event_count + workers))


def _generate_user_features(users: np.ndarray, feature_count: int) -> dict[str, pl.Series]:
    """Return `feature_count` feature columns, each a function of the user's number."""

    def assign_levels(multiplier: int, levels: list[str]) -> pl.Series:
        return pl.Series(levels).gather(users * multiplier // 7 % len(levels))

    features = {
        "age": pl.Series(19 + users % 60),
        "gender": assign_levels(3, ["male", "female"]),
        "os": assign_levels(5, ["windows", "mac", "android", "ios", "linux"]),
        "browser": assign_levels(11, ["chrome", "safari", "firefox", "edge"]),
        "country": assign_levels(13, ["US", "UK", "DE", "FR", "JP", "BR"]),
        "region": assign_levels(17, [f"r{level}" for level in range(50)]),
    }
    for index in range(len(features), feature_count):
        features[f"trait{index}"] = assign_levels(19 + 2 * index, [f"v{level}" for level in range(index)])
    return dict(list(features.items())[:feature_count])


def _format_ids(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def _generate_timestamps(count: int, interval_ms: int) -> pl.Series:
    times = pl.Series(START_MS + np.arange(count) * interval_ms).cast(pl.Datetime("ms"))
    return times.dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")


def _find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(keys, return_index=True)[1])


def _encode_lines(events: pl.DataFrame) -> list[bytes]:
    return events.write_ndjson().encode().splitlines()
