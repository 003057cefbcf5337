"""A record of the `segments` output, as the plain dict that the JSON of a `ScopeSegments` decodes to."""

import hashlib
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from ..schema.event_window import EventWindow
from ..schema.timestamp_parser import format_timestamps
from ..stats.rounding import round_statistic
from .output_records import ScopeSegments

KEY_FIELDS = ("category", "advertiser_id", "line_item_id")
_VERSION_LENGTH = 16

ScopeKey = tuple[str, str | None, str | None]
ScopeRecord = dict[str, Any]
SegmentEntry = dict[str, Any]
"""An element of a record's `segments`."""


def create_empty_record(
    source: str, window: EventWindow, horizon_hours: float | None, reason: str | None
) -> ScopeRecord:
    """Return a record with no segments and a null key."""
    start, end = format_timestamps(np.array([window.start_ms, window.stream_time_ms]))
    fields = {"source": source, "window": {"start": start, "end": end}, "horizon_hours": horizon_hours}
    return clear_segments(dict.fromkeys(ScopeSegments.__struct_fields__) | fields | {"reason": reason})


def clear_segments(record: ScopeRecord) -> ScopeRecord:
    """Return a copy of `record` without its segments and the fields that were learned with them."""
    cleared = {
        "base_rate": None,
        "importances": {},
        "excluded_features": [],
        "reputation_feature": None,
        "exclusions": [],
    }
    return replace_segments(record | cleared, [])


def replace_segments(record: ScopeRecord, segments: list[SegmentEntry]) -> ScopeRecord:
    """Return a copy of `record` with `segments`, best first, and the `version` and `reach_curve` derived from them."""
    rules_hash = hashlib.sha256(msgspec.json.encode([segment["rule"] for segment in segments]))
    rates = [(segment["reach"], segment["conversions"] / max(segment["rows"], 1)) for segment in segments]
    reach_curve = [
        {"reach": reach, "rate": round_statistic(compute_rate_at_reach(rates, reach))}
        for reach in accumulate(segment["reach"] for segment in segments)
    ]
    version = rules_hash.hexdigest()[:_VERSION_LENGTH]
    return record | {"version": version, "reach_curve": reach_curve, "segments": segments}


def compute_rate_at_reach(segments: Iterable[tuple[int, float]], reach: int) -> float:
    """Return the conversion rate of the first `reach` users of `segments`, which are (reach, rate) pairs.

    >>> round(compute_rate_at_reach([(100, 0.10), (300, 0.04)], 250), 6)
    0.064
    """
    conversions = 0.0
    user_count = 0
    for segment_reach, rate in segments:
        added_count = min(segment_reach, reach - user_count)
        conversions += added_count * rate
        user_count += added_count
    return conversions / user_count if user_count else 0.0


def get_record_key(record: ScopeRecord) -> ScopeKey:
    return record["category"], record["advertiser_id"], record["line_item_id"]


def replace_key(record: ScopeRecord, key: ScopeKey) -> ScopeRecord:
    return record | dict(zip(KEY_FIELDS, key, strict=True))
