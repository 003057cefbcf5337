"""Block bootstrap confidence intervals, for time series whose neighboring rows are correlated."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .rounding import round_statistic

_BLOCK_COUNT = 50
_RESAMPLE_COUNT = 1000

Estimate = dict[str, float | None]
"""`value`, and its 95% confidence interval from `low` to `high`. Each is None if it is undefined for the data."""


def estimate_statistic(statistic: Callable[..., Any], *columns: np.ndarray) -> Estimate:
    """Return `statistic(*column_sums)`, with a percentile interval from resampling blocks of consecutive rows.

    `statistic` must also accept arrays of sums. The seed is fixed, so the result is deterministic.
    """
    row_count = len(columns[0])
    if not row_count:
        return dict.fromkeys(("value", "low", "high"))
    block_count = min(_BLOCK_COUNT, row_count)
    block_starts = np.arange(block_count) * row_count // block_count
    block_sums = np.array([np.add.reduceat(column, block_starts, dtype=float) for column in columns])
    sampled_blocks = np.random.default_rng(0).integers(block_count, size=(_RESAMPLE_COUNT, block_count))
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*block_sums.sum(axis=1))
        resampled = statistic(*block_sums[:, sampled_blocks].sum(axis=2))
    resampled = resampled[np.isfinite(resampled)]
    low, high = np.quantile(resampled, [0.025, 0.975]) if block_count > 1 and len(resampled) else (np.nan, np.nan)
    unrounded = {"value": value, "low": low, "high": high}
    # Adding 0.0 removes the sign of a negative zero.
    return {name: round_statistic(number) + 0.0 if np.isfinite(number) else None for name, number in unrounded.items()}


def estimate_mean(values: np.ndarray) -> Estimate:
    """Return the mean of `values`, with its interval.

    >>> estimate_mean(np.full(100, 0.25))
    {'value': 0.25, 'low': 0.25, 'high': 0.25}
    """
    return estimate_statistic(np.divide, values, np.ones(len(values)))
