"""The records that the ads domain publishes. docs/outputs.md describes their fields."""

from typing import Any, Literal

import msgspec

from ..fairness.exclusion import Exclusion
from ..schema.output_record import OptionalTimestamp, OutputRecord, Timestamp


class UserScore(OutputRecord):
    """A record of `user-scores`."""

    category: str
    user_id: str
    score: float
    last_ts: OptionalTimestamp


class LineItemScore(OutputRecord):
    """A record of `line-item-scores`."""

    category: str
    line_item_id: str
    advertiser_id: str
    score: float
    users: int
    impressions: int
    clicks: int
    conversions: int
    cost: float
    value: float


class AdvertiserScore(OutputRecord):
    """A record of `advertiser-scores`."""

    category: str
    advertiser_id: str
    score: float
    users: int


# The names and docstrings of the next three classes appear in the JSON Schema of `segments`.
class Window(msgspec.Struct):
    start: Timestamp
    end: Timestamp


class Reach(msgspec.Struct):
    reach: int
    rate: float | None


class Segment(msgspec.Struct):
    verdict: Literal["target", "avoid", "neutral"]
    text: str
    rule: list[dict[str, Any]]
    sql: str
    reach: int
    share: float
    conversions: int
    rate: float | None
    rate_low: float | None
    rate_high: float | None
    lift: float | None
    roi: float | None
    rows: int
    profitable_rate: float | None
    avoid: dict[str, Any] | None
    # Records of an earlier release lack these until their next retraining, and only inherited ones have the last two.
    tree_value: float | None = None
    low_roi: bool = False
    retargeting: bool = False
    join: str | None = None
    own_rows: int | None = None
    own_conversions: int | None = None


class ScopeSegments(OutputRecord):
    """A record of `segments`, for a category, one of its advertisers, or one of their line items."""

    category: str
    advertiser_id: str | None
    line_item_id: str | None
    source: str
    version: str
    window: Window
    horizon_hours: float | None
    base_rate: float | None
    importances: dict[str, float]
    reach_curve: list[Reach]
    excluded_features: list[str]
    reputation_feature: str | None
    lendable: bool | None
    reason: str | None
    segments: list[Segment]
    exclusions: list[Exclusion]
