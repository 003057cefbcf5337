"""Measures each candidate segment on held-out users, and decides whether to target or avoid it (algorithm 6)."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import stats

from ...schema.fields import MICROS_PER_UNIT
from ...stats.confidence_intervals import ClusteredRate
from ...stats.rounding import round_statistic
from ..settings import AdsSettings
from .reference_rates import build_avoid_details

_FALSE_DISCOVERY_RATE = 0.05


class HoldoutPairs(NamedTuple):
    """The labelled pairs of the held-out users. `is_recent` masks those that converted in the last `recent_days`."""

    rows: np.ndarray
    labels: np.ndarray
    is_recent: np.ndarray

    def compute_rate(self, mask: np.ndarray) -> ClusteredRate:
        return ClusteredRate.from_labels(self.rows["user"][mask], self.labels[mask])

    def sum_money(self, field: Literal["cost_micros", "value_micros"], mask: np.ndarray) -> float:
        """Return the sum of `field` in currency units. Units and micros are summed separately to avoid overflow."""
        units, micros = np.divmod(self.rows[field][mask], MICROS_PER_UNIT)
        return int(units.sum()) + int(micros.sum()) / MICROS_PER_UNIT

    def compute_roi(self, mask: np.ndarray) -> float | None:
        """Return value over cost, or None if the cost is 0."""
        cost = self.sum_money("cost_micros", mask)
        return self.sum_money("value_micros", mask) / cost if cost else None


class CandidateSegment(NamedTuple):
    """`reach` counts the segment's users in the whole window. `holdout_mask` selects its rows in the holdout."""

    tree_value: float
    reach: int
    holdout_mask: np.ndarray


def assign_verdicts(
    candidates: list[CandidateSegment],
    holdout: HoldoutPairs,
    references: Mapping[str, float],
    has_values: bool,
    settings: AdsSettings,
) -> list[dict[str, Any]]:
    """Return each candidate's verdict and holdout statistics, as fields of a segment.

    `references` has the rates that a target must reach, by name. The ROI check applies only if `has_values`.
    """
    all_rows = np.ones(len(holdout.rows), bool)
    is_on_large_item = holdout.rows["is_on_large_item"]
    base = holdout.compute_rate(all_rows)
    base_roi = holdout.compute_roi(all_rows)
    pooled_rate = holdout.compute_rate(is_on_large_item).rate if is_on_large_item.any() else base.rate
    rates = [holdout.compute_rate(candidate.holdout_mask) for candidate in candidates]
    significance = stats.false_discovery_control(_compute_fisher_p_values(rates, base)) <= _FALSE_DISCOVERY_RATE

    results = []
    for (tree_value, reach, mask), rate, is_significant in zip(candidates, rates, significance.tolist(), strict=True):
        rate_low, rate_high = rate.compute_interval()
        roi = holdout.compute_roi(mask)
        recent_share = int((holdout.is_recent & mask).sum()) / max(rate.conversion_count, 1)
        converts_well = (
            tree_value > 1
            and reach > settings.min_reach
            and recent_share <= settings.max_recent_share
            and rate.conversion_count >= settings.min_conversions
            and rate.rate > pooled_rate
            and is_significant
            and all(rate.rate >= reference_rate for reference_rate in references.values())
        )
        is_roi_sufficient = not has_values or roi is None or base_roi is None or roi >= base_roi
        verdict = "target" if converts_well and is_roi_sufficient else "neutral"
        avoid = build_avoid_details(references, rate.rate, rate_high, rate.conversion_count) if tree_value < 1 else None
        if avoid:
            verdict = "avoid"
            avoid["spend_saved"] = round(holdout.sum_money("cost_micros", mask), 6)
        results.append(
            {
                "verdict": verdict,
                "rows": rate.row_count,
                "conversions": rate.conversion_count,
                "rate": round_statistic(rate.rate),
                "rate_low": round_statistic(rate_low),
                "rate_high": round_statistic(rate_high),
                "lift": round_statistic(rate.rate / base.rate),
                "profitable_rate": round_statistic((holdout.rows["roi"][mask] >= 1).sum() / max(rate.row_count, 1)),
                "roi": None if roi is None else round_statistic(roi),
                "low_roi": converts_well and not is_roi_sufficient,
                "avoid": avoid,
            }
        )
    return results


def _compute_fisher_p_values(segment_rates: list[ClusteredRate], base: ClusteredRate) -> np.ndarray:
    """Test each segment's rate against that of the other rows, one-sided. Counts are divided by the design effect."""
    conversions, row_counts, design_effects = np.array(segment_rates).T
    table = [
        conversions,
        row_counts - conversions,
        base.conversion_count - conversions,
        base.row_count - base.conversion_count - row_counts + conversions,
    ]
    hits, misses, other_hits, other_misses = (np.array(table) / design_effects).round()
    total = np.maximum(hits + misses + other_hits + other_misses, 1)
    return np.clip(stats.hypergeom.sf(hits - 1, total, hits + other_hits, hits + misses), 0, 1)
