"""Confidence intervals for a rate, where the rows of one user are correlated."""

from typing import Any, NamedTuple

import numpy as np

Z_95 = 1.959963984540054


def compute_wilson_bound(proportion: Any, trial_count: Any, z: float) -> Any:
    """Return a bound of the Wilson score interval: the lower bound if the normal quantile `z` is negative.

        (p + z²/2n + z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n),  where p = `proportion` and n = `trial_count`

    >>> round(compute_wilson_bound(0.9, 50, -1.645), 4)
    0.8085
    """
    center = proportion + z**2 / (2 * trial_count)
    half_width = z * (proportion * (1 - proportion) / trial_count + z**2 / (4 * trial_count * trial_count)) ** 0.5
    return (center + half_width) / (1 + z**2 / trial_count)


class ClusteredRate(NamedTuple):
    """A conversion rate r = k/n over rows that are clustered by user.

    Intervals and tests divide the counts by the design effect D. With k_u conversions in the n_u rows of user u:

        D = max(1, Σ (k_u − r·n_u)² / (n·r·(1 − r)))

    >>> ClusteredRate.from_labels(np.array([0, 0, 1, 1]), np.array([1, 1, 0, 0]))
    ClusteredRate(conversion_count=2, row_count=4, design_effect=2.0)
    """

    conversion_count: int
    row_count: int
    design_effect: float = 1.0

    @classmethod
    def from_labels(cls, users: np.ndarray, labels: np.ndarray) -> ClusteredRate:
        """Count the binary `labels`. The rows of each of `users` must be contiguous."""
        k = int(labels.sum())
        n = len(labels)
        if k in (0, n):
            return cls(k, n)
        user_starts = np.diff(users, prepend=-1).nonzero()[0]
        k_u = np.add.reduceat(labels, user_starts, dtype=np.int64)
        n_u = np.diff(user_starts, append=n)
        # n² · Σ (k_u − r·n_u)², computed in integers so that the order of users cannot affect it.
        scaled_squared_error = n * n * int(k_u @ k_u) - 2 * k * n * int(k_u @ n_u) + k * k * int(n_u @ n_u)
        return cls(k, n, max(1.0, scaled_squared_error / (n * k * (n - k))))

    @property
    def rate(self) -> float:
        return self.conversion_count / self.row_count if self.row_count else 0.0

    def compute_interval(self) -> tuple[float, float]:
        """Return the 95% Wilson interval, for the effective sample size n/D."""
        if not self.row_count:
            return 0.0, 1.0
        effective_count = self.row_count / self.design_effect
        low = compute_wilson_bound(self.rate, effective_count, -Z_95) if self.rate else 0.0
        return low, min(1.0, compute_wilson_bound(self.rate, effective_count, Z_95))
