"""Queries on a published `segments` record: choose segments for a given reach, and match a user's features."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from ..schema.record_coercion import coerce_feature_column
from ..stats.rounding import round_significant, round_statistic
from .scores.output_columns import USER_SCORE_DIGITS
from .segment_record import ScopeRecord, SegmentEntry
from .segments.feature_column import FeatureColumn
from .segments.feature_table import AdFeatureTable
from .segments.rules import Rule, find_first_matching_rule


def choose(record: ScopeRecord, reach: int) -> dict[str, Any]:
    """Combine the best segments of `record` into one rule that reaches `reach` users. Skip those to `avoid`.

    In the result, a row must meet any of `rules`, and `enough` is false if the total reach is below `reach`. If no
    segment qualifies, the rule selects no row. Raises ValueError unless `reach` is a positive whole number.
    """
    if not (reach >= 1 and reach % 1 == 0):
        raise ValueError(f"reach: expected a whole number of users, from 1 up, got {reach!r}")
    chosen: list[SegmentEntry] = []
    total_reach = 0
    for segment in record["segments"]:
        if total_reach < reach and segment["verdict"] != "avoid":
            chosen.append(segment)
            total_reach += segment["reach"]
    row_count = sum(segment["rows"] for segment in chosen)
    rate = sum(segment["conversions"] for segment in chosen) / row_count if row_count else None
    sql = _join_alternatives([segment["sql"] for segment in chosen], " OR ") or "1 = 0"
    return {
        "text": _join_alternatives([segment["text"] for segment in chosen], " or "),
        "rules": [segment["rule"] for segment in chosen],
        "sql": f"({sql})",
        "join": next((segment["join"] for segment in chosen if segment.get("join")), None),
        "reach": total_reach,
        "enough": total_reach >= reach,
        "rate": None if rate is None else round_statistic(rate),
        "lift": None if rate is None else round_statistic(rate / record["base_rate"]),
        "verdicts": [segment["verdict"] for segment in chosen],
    }


def match(record: ScopeRecord, features: Mapping[str, Any], reputation: float = 0.0) -> SegmentEntry | None:
    """Return the segment of `record` that a user with `features` is in, or None.

    `reputation` is the user's `score` in `user-scores`. Raises BadRecordError if `features` is invalid for an event.

    >>> rule = [{"feature": "device.os", "op": "=", "missing": False, "values": ["ios"]}]
    >>> match({"segments": [{"rule": rule, "verdict": "target"}]}, {"device": {"os": "ios"}})["verdict"]
    'target'
    """
    rules = parse_rules(record)
    used_features = sorted({condition.feature for rule in rules for condition in rule})
    columns = AdFeatureTable(coerce_feature_column([features])).build_columns(used_features, np.zeros(1, np.int64))
    if reputation_feature := record.get("reputation_feature"):
        [score] = round_significant(np.array([reputation], float), USER_SCORE_DIGITS).tolist()
        columns[reputation_feature] = FeatureColumn.from_strings([repr(score) if reputation > 0 else ""])
    [index] = find_first_matching_rule(rules, columns, row_count=1).tolist()
    return record["segments"][index] if index >= 0 else None


def parse_rules(record: ScopeRecord) -> list[Rule]:
    """Return the rule of each segment of `record`."""
    return msgspec.convert([segment["rule"] for segment in record["segments"]], list[Rule])


def _join_alternatives(rules: list[str], separator: str) -> str:
    return rules[0] if len(rules) == 1 else separator.join(f"({rule})" for rule in rules)
