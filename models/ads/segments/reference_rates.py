"""The reference conversion rates that a segment is compared with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...stats.rounding import round_statistic
from .pair_dataset import PairDataset


def compute_holdout_rate(dataset: PairDataset) -> float:
    """Return the conversion rate of the labelled, held-out pairs, or 0 if there are none."""
    labels = dataset.labels[dataset.is_tested]
    return float(labels.mean()) if len(labels) else 0.0


def compute_category_references(dataset: PairDataset) -> dict[str, float]:
    """Return the holdout's pooled rate and the mean of its advertisers' rates (recommendations 3.3.1 and 3.3.2)."""
    is_tested = dataset.is_tested
    advertisers = dataset.rows["advertiser"][is_tested]
    row_counts = np.bincount(advertisers)
    conversions = np.bincount(advertisers, dataset.labels[is_tested])
    # Sorting makes the floating-point sum independent of the advertisers' codes.
    rates = np.sort(conversions[row_counts > 0] / row_counts[row_counts > 0])
    return {"category": compute_holdout_rate(dataset), "advertisers": float(rates.mean()) if len(rates) else 0.0}


def build_avoid_details(
    references: Mapping[str, float], rate: float, rate_high: float, conversion_count: int
) -> dict[str, Any] | None:
    """Return a segment's `avoid` field for the first of `references` that exceeds `rate_high`, or None."""
    for name, reference_rate in references.items():
        if rate_high < reference_rate:
            ratio = round_statistic(rate / reference_rate)
            return {"reference": name, "ratio": ratio, "spend_saved": None, "conversions_lost": conversion_count}
    return None
