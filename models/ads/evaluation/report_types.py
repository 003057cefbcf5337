"""The structure of the ads backtest report. docs/evaluation.md explains the fields."""

from typing import Any, TypedDict

from ...stats.bootstrap import Estimate

LiftCurve = dict[str, Estimate]
"""The lift of the best-scored pairs, by their percentage of the tested pairs: "1", "2", "5" and so on."""


class ColdStartReport(TypedDict):
    """Rules that were learned without the advertiser or the line item that they are tested on."""

    newcomers: list[str]
    share: float
    target_lift: Estimate
    lift: LiftCurve


class RefinementReport(TypedDict):
    """Lift within each line item, by method."""

    line_items: int
    with_own_rules: int
    with_reputation: int
    lift: dict[str, LiftCurve]


class AvoidReport(TypedDict):
    """The effect of dropping the pairs in `avoid` segments."""

    share: float
    lift: Estimate
    spend_saved: Estimate
    conversions_lost: Estimate


class PromiseReport(TypedDict):
    """The published and the observed rate and lift of the pairs in `target` segments."""

    rows: int
    promised_rate: float | None
    realised_rate: Estimate
    promised_over_realised: Estimate
    promised_lift: float | None
    realised_lift: Estimate


class SegmentReport(TypedDict):
    verdict: str
    text: str
    reach: int
    share: float
    path: list[str]
    promised: Estimate
    realised: Estimate
    tested_rows: int


class CategoryReport(TypedDict):
    category: str
    start: str
    cut: str
    end: str
    horizon_hours: float
    trained_rows: int
    tested_rows: int
    base_rate: float
    realised_base_rate: float
    lift: dict[str, LiftCurve]
    importances: dict[str, float]
    excluded_features: list[str]
    exclusions: list[dict[str, Any]]
    segments: list[SegmentReport]


class SkippedCategory(TypedDict):
    category: str
    reason: str


class AdsReport(TypedDict):
    """The result of `Ads.evaluate`. `lift` and `promises` are keyed by method."""

    tested_rows: int
    tested_conversions: int
    expired_events: int
    window_days_for_all: int
    lift: dict[str, LiftCurve]
    cold_start: ColdStartReport | None
    refinement: RefinementReport
    avoid: AvoidReport
    promises: dict[str, PromiseReport]
    categories: list[CategoryReport]
    skipped: list[SkippedCategory]
