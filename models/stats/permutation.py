"""A permutation test of whether a group of users has more or less of a total weight than a random group would."""

from typing import NamedTuple

import numpy as np

_MIN_SKEWNESS = 1e-3  # Below this, the gamma distribution equals the normal one to the precision that matters.


class WeightMoments(NamedTuple):
    """The sums of the first three powers of all users' weights, and the greatest weight. Each has a row per test."""

    sums: np.ndarray
    square_sums: np.ndarray
    cube_sums: np.ndarray
    maxima: np.ndarray

    @classmethod
    def from_weights(cls, weights: np.ndarray, row_indices: np.ndarray, row_count: int) -> WeightMoments:
        """Summarize the `weights` of each row. Weights of 0 may be omitted."""
        sums = [np.bincount(row_indices, weights**power, row_count) for power in (1, 2, 3)]
        maxima = np.zeros(row_count)
        np.maximum.at(maxima, row_indices, weights)
        return cls(*(values[:, None] for values in (*sums, maxima)))


class _BinomialMoments(NamedTuple):
    """The part of a deviation's moments that comes from the chance in each trial."""

    variance: np.ndarray
    third_moment: np.ndarray
    random_group_variance: np.ndarray
    """`variance` for a group of the same size with average trial counts."""


def compute_p_values(
    group_sums: np.ndarray, moments: WeightMoments, user_groups: np.ndarray, trial_counts: np.ndarray
) -> np.ndarray:
    """Return the two-sided p-value of each of `group_sums`, which has a column for each of at least two groups.

    A user's weight y is the share of successes in their `trial_counts`. If a group is n of the N users at random, the
    sum of its weights has the mean nȳ and the central moments

        μ₂ = n(N − n) / (N(N − 1)) · Σ(y − ȳ)²        μ₃ = n(N − n)(N − 2n) / (N(N − 1)(N − 2)) · Σ(y − ȳ)³

    The tail is the greater of the normal distribution's and that of the gamma distribution with those moments. The
    normal one alone is far too small for a small group or a rare success. The continuity correction is half the
    greatest weight. With one trial for each user, the result approximates Fisher's exact test, and is conservative
    in the shorter tail.

    >>> moments = WeightMoments.from_weights(np.ones(40), np.zeros(40, int), 1)
    >>> compute_p_values(np.array([[28.0, 12.0]]), moments, np.arange(200) % 2, np.ones(200)).round(3).tolist()
    [[0.008, 0.008]]
    """
    from scipy import special  # scipy takes a second to import.

    sizes = np.bincount(user_groups).astype(np.float64)
    total = sizes.sum()
    mean = moments.sums / total
    square_deviations = moments.square_sums - mean * moments.sums
    cube_deviations = moments.cube_sums - 3 * mean * moments.square_sums + 2 * mean**2 * moments.sums
    sampling_factor = sizes * (total - sizes) / (total * (total - 1))
    variance = sampling_factor * square_deviations
    third_moment = sampling_factor * (total - 2 * sizes) / max(total - 2, 1) * cube_deviations
    deviation = group_sums - sizes * mean

    # A group of users with few trials varies more than a random group does, and its deviation is more skewed.
    binomial = _compute_binomial_moments(mean, user_groups, trial_counts)
    excess_variance = np.maximum(binomial.variance - binomial.random_group_variance, 0)
    variance = np.maximum(variance + excess_variance, binomial.variance)
    third_moment = np.maximum(np.sign(deviation) * third_moment, np.sign(deviation) * binomial.third_moment)

    distance = np.abs(deviation) - moments.maxima / 2
    is_deviant = (distance > 0) & (variance > 0)
    standard_deviation = np.sqrt(variance[is_deviant])
    z = distance[is_deviant] / standard_deviation
    skewness = third_moment[is_deviant] / standard_deviation**3
    shape = 4 / np.maximum(skewness, _MIN_SKEWNESS) ** 2
    gamma_tail = np.where(skewness > _MIN_SKEWNESS, special.gammaincc(shape, shape + z * np.sqrt(shape)), 0)
    p_values = np.ones(group_sums.shape)
    p_values[is_deviant] = np.minimum(1, 2 * np.maximum(special.ndtr(-z), gamma_tail))
    return p_values


def _compute_binomial_moments(mean: np.ndarray, user_groups: np.ndarray, trial_counts: np.ndarray) -> _BinomialMoments:
    """Return the moments of each group's deviation if every trial succeeds with the probability `mean`.

    The deviation is (1 − f)·Σy over the group less f·Σy over the others, where f = n/N. The weight y of a user with t
    trials has the central moments ȳ(1 − ȳ)/t and ȳ(1 − ȳ)(1 − 2ȳ)/t².
    """
    f = np.bincount(user_groups) / len(user_groups)
    inverses = np.bincount(user_groups, trial_counts**-1.0)
    inverse_squares = np.bincount(user_groups, trial_counts**-2.0)
    trial_variance = mean * (1 - mean)
    third_factors = (1 - f) ** 3 * inverse_squares - f**3 * (inverse_squares.sum() - inverse_squares)
    return _BinomialMoments(
        variance=trial_variance * ((1 - f) ** 2 * inverses + f**2 * (inverses.sum() - inverses)),
        third_moment=trial_variance * (1 - 2 * mean) * third_factors,
        random_group_variance=trial_variance * f * (1 - f) * inverses.sum(),
    )
