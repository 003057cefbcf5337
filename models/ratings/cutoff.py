"""Calibrates the cutoff, the lowest predicted rating that is recommended, and evaluates alternative cutoffs."""

from typing import NamedTuple, TypedDict

import msgspec
import numpy as np

from ..stats.confidence_intervals import compute_wilson_bound
from ..stats.rounding import round_statistic

MIN_PAIRS = 50
"""The number of held-out pairs that must lie at or above a cutoff."""
_ONE_SIDED_Z = 1.645
_TWO_SIDED_Z = 1.96
_MAX_CURVE_STEPS = 12
_MIN_CURVE_STEP = 0.01
_MARGIN_SHARE = 0.01
"""The greatest distance of the cutoff below the lowest admitted prediction, as a share of the predictions' range."""


class CutoffPoint(msgspec.Struct, frozen=True):
    """The result of recommending the held-out pairs at or above `cutoff`. The bounds are those of 95% intervals.

    `precision` is the share of those pairs that were liked, and `unhappy` is 1 − precision. `satisfaction` is the mean
    precision of the users with at least one such pair. `per_user` divides `pairs` by the number of all held-out users.
    """

    cutoff: float
    pairs: int
    per_user: float
    precision: float
    precision_low: float
    precision_high: float
    unhappy: float
    satisfaction: float
    satisfaction_low: float
    satisfaction_high: float


class CutoffPointRecord(TypedDict):
    """A `CutoffPoint` as a dict."""

    cutoff: float
    pairs: int
    per_user: float
    precision: float
    precision_low: float
    precision_high: float
    unhappy: float
    satisfaction: float
    satisfaction_low: float
    satisfaction_high: float


class HoldoutPredictions(NamedTuple):
    """Predictions of ratings that the model had not yet learned, and whether each rating was a liked one."""

    user_indexes: np.ndarray
    predicted_ratings: np.ndarray
    is_liked: np.ndarray

    def find_cutoff(self, target_precision: float) -> float | None:
        """Return the lowest cutoff with `MIN_PAIRS` pairs whose precision reaches the target with 95% confidence."""
        if len(self.predicted_ratings) < MIN_PAIRS:
            return None
        order = (-self.predicted_ratings).argsort()
        descending = self.predicted_ratings[order]
        pair_counts = np.arange(1, len(order) + 1)
        lower_bounds = compute_wilson_bound(self.is_liked[order].cumsum() / pair_counts, pair_counts, -_ONE_SIDED_Z)
        reaches_target = (pair_counts >= MIN_PAIRS) & (lower_bounds >= target_precision)
        reaches_target[:-1] &= descending[:-1] > descending[1:]  # No cutoff can separate equal predictions.
        if not reaches_target.any():
            return None
        # The next fit's predictions differ slightly. Without a margin, a cluster of them could all fall below.
        last = reaches_target.nonzero()[0][-1]
        half_gap = (descending[last] - descending[last + 1]) / 2 if last + 1 < len(descending) else np.inf
        return float(descending[last] - min(half_gap, _MARGIN_SHARE * (descending[0] - descending[-1])))

    def evaluate_cutoff(self, cutoff: float | None) -> CutoffPoint | None:
        """Return the result of recommending the pairs at or above `cutoff`, or None if there are none."""
        if cutoff is None:
            return None
        is_recommended = self.predicted_ratings >= cutoff
        pair_count = int(is_recommended.sum())
        if not pair_count:
            return None
        recommended_counts = np.bincount(self.user_indexes[is_recommended])
        liked_counts = np.bincount(self.user_indexes[is_recommended], self.is_liked[is_recommended])
        user_precisions = liked_counts[recommended_counts > 0] / recommended_counts[recommended_counts > 0]
        precision = liked_counts.sum() / pair_count
        # The variance of a share is at most that of a Bernoulli variable with the same mean, so Wilson's interval is
        # conservative for the satisfaction.
        satisfaction = user_precisions.mean()
        return CutoffPoint(
            cutoff=round_statistic(cutoff) + 0.0,
            pairs=pair_count,
            per_user=_round_share(pair_count / np.count_nonzero(np.bincount(self.user_indexes))),
            precision=_round_share(precision),
            precision_low=_round_share(compute_wilson_bound(precision, pair_count, -_TWO_SIDED_Z)),
            precision_high=_round_share(compute_wilson_bound(precision, pair_count, _TWO_SIDED_Z)),
            unhappy=_round_share(1 - precision),
            satisfaction=_round_share(satisfaction),
            satisfaction_low=_round_share(compute_wilson_bound(satisfaction, len(user_precisions), -_TWO_SIDED_Z)),
            satisfaction_high=_round_share(compute_wilson_bound(satisfaction, len(user_precisions), _TWO_SIDED_Z)),
        )

    def compute_curve(self) -> list[CutoffPoint]:
        """Evaluate round cutoffs from the first percentile of the predictions to their maximum."""
        if not len(self.predicted_ratings):
            return []
        low = float(np.quantile(self.predicted_ratings, 0.01))
        high = float(self.predicted_ratings.max())
        min_step = max((high - low) / _MAX_CURVE_STEPS, _MIN_CURVE_STEP)
        power_of_ten = 10.0 ** np.floor(np.log10(min_step))
        step = next(power_of_ten * factor for factor in (1, 2, 2.5, 5, 10) if power_of_ten * factor >= min_step)
        cutoffs = (np.arange(np.floor(low / step), np.floor(high / step) + 1) * step).round(6)
        cutoffs[0] = min(cutoffs[0], low)  # Rounding may have raised it above all predictions.
        return list(filter(None, map(self.evaluate_cutoff, cutoffs.tolist())))


def _round_share(value: float) -> float:
    """Round to six significant digits. Rounding errors around 0, and negative zero, become 0."""
    return round_statistic(round(value, 12)) + 0.0
