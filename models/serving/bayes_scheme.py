"""The default scheme: Bayesian least squares with exponential decay, for click rates linear in the user's vector."""

from typing import NamedTuple

import numpy as np

from ..columnar.frame import HOUR_MS
from ..columnar.growable_table import GrowableTable
from ..columnar.jit import Scalar, compile_kernel
from .scheme import INITIAL_STEP, ItemParameterPool, TrainingBatch
from .settings import STEP_MS

_COUNTS_DTYPE = np.dtype([("step", "i8"), ("views", "f8"), ("clicks", "f8")])
"""View and click counts. Like an item's parameter row, they are decayed up to the time step `step`."""


class _Hyperparameters(NamedTuple):
    """The prior covariance is m²(shared_variance·11' + independent_variance·I)."""

    half_life_steps: float
    shared_variance: float
    independent_variance: float
    optimism: float


class BayesScheme:
    """Scores each item by the posterior mean of its click rate, plus a bonus for uncertainty.

    For user vectors u and click indicators y, an item's parameter row holds the decayed sums h = Σyu and s = Σu, and
    the lower triangle of G = Σuu'. With the placement's N displays and Y clicks:

        m = (Y + 1) / (N + 2)    v = m(1 − m)       S₀ = m²(11' + I) / 4, or m²I for free features
        S = (S₀⁻¹ + G/v)⁻¹       θ = S(h − ms)/v    ctr = m + θ·u    score = ctr + optimism·√(u'Su)

    An item without a row in the parameter pool has a single click rate for all users.

    Args:
        vector_size: The length of u.
        has_memberships: Whether u holds cluster memberships, and not free features. It selects S₀.
        half_life_hours: The age at which a display has half its weight.
        optimism: The bonus, in posterior standard deviations.

    >>> scheme = BayesScheme(1, has_memberships=True, half_life_hours=8, optimism=0.5)
    >>> user, zero, one = np.ones((1, 1)), np.array([0]), np.array([1])
    >>> scheme.learn_batch(TrainingBatch.from_arrays(zero, zero, user, views=one, clicks=one))
    >>> click_rates, scores = scheme.score_items(np.array([0, -1]), user)
    >>> click_rates.round(3).tolist()
    [[0.833, 0.667]]
    """

    def __init__(self, vector_size: int, *, has_memberships: bool, half_life_hours: float, optimism: float) -> None:
        self._hyperparameters = _Hyperparameters(
            half_life_steps=half_life_hours * HOUR_MS / STEP_MS,
            shared_variance=0.25 if has_memberships else 0.0,
            independent_variance=0.25 if has_memberships else 1.0,
            optimism=float(optimism),
        )
        self.parameter_pool = ItemParameterPool(2 * vector_size + vector_size * (vector_size + 1) // 2)
        # Row 0 holds the placement's counts, and row c + 1 those of the item with code c.
        self._counts = GrowableTable(_COUNTS_DTYPE, (INITIAL_STEP, 0, 0))
        self._counts.grow_to(1)

    def learn_batch(self, batch: TrainingBatch) -> None:
        """Add the rows of `batch` to the decayed sums."""
        rows = self.parameter_pool.allocate_rows(batch.item_codes)
        counts = self._grow_counts(batch.item_codes)
        _update_sums(batch, rows, self.parameter_pool.parameters, counts, self._hyperparameters.half_life_steps)

    def score_items(self, item_codes: np.ndarray, user_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the click rates, clipped to [0, 1], and the scores. Each has the shape (users, items)."""
        rows = self.parameter_pool.find_rows(item_codes)
        counts = self._grow_counts(item_codes)
        click_rates, scores = _compute_scores(
            item_codes, rows, user_vectors, self.parameter_pool.parameters, counts, self._hyperparameters
        )
        return click_rates.clip(0, 1), scores

    def _grow_counts(self, item_codes: np.ndarray) -> np.ndarray:
        return self._counts.grow_to(int(item_codes.max(initial=0)) + 2)


@compile_kernel
def _update_counts(
    counts: Scalar, step: Scalar, views: Scalar, clicks: Scalar, half_life_steps: float
) -> tuple[float, float]:
    """Add a display to `counts`. Return the decay factors of the previous sums and of the new display."""
    decay = 0.5 ** (abs(step - counts["step"]) / half_life_steps) if step != counts["step"] else 1.0
    is_newer = step > counts["step"]
    previous_weight = decay if is_newer else 1.0
    display_weight = 1.0 if is_newer else decay
    counts["step"] = max(step, counts["step"])
    counts["views"] = previous_weight * counts["views"] + display_weight * views
    counts["clicks"] = previous_weight * counts["clicks"] + display_weight * clicks
    return previous_weight, display_weight


@compile_kernel
def _update_sums(
    batch: TrainingBatch, rows: np.ndarray, sums: np.ndarray, counts: np.ndarray, half_life_steps: float
) -> None:
    """Add each display to `counts`, and to h, s and G in its item's row of `sums`."""
    user_vectors = batch.user_vectors
    size = user_vectors.shape[1]
    for i in range(len(rows)):
        step = batch.time_steps[i]
        views = batch.views[i]
        clicks = batch.clicks[i]
        row = rows[i]
        _update_counts(counts[0], step, views, clicks, half_life_steps)
        item_counts = counts[batch.item_codes[i] + 1]
        previous_weight, display_weight = _update_counts(item_counts, step, views, clicks, half_life_steps)
        if row < 0:
            continue
        if previous_weight < 1:
            for k in range(sums.shape[1]):
                sums[row, k] *= previous_weight
        for j in range(size):
            u = display_weight * user_vectors[i, j]
            if u != 0:
                sums[row, j] += clicks * u
                sums[row, size + j] += views * u
                gram_offset = 2 * size + j * (j + 1) // 2
                for k in range(j + 1):
                    sums[row, np.uint64(gram_offset + k)] += views * u * user_vectors[i, k]


@compile_kernel
def _compute_scores(
    item_codes: np.ndarray,
    rows: np.ndarray,
    user_vectors: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    hyperparameters: _Hyperparameters,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unclipped click rates and the scores.

    With the Cholesky factorization S⁻¹ = LL', z = L⁻¹u and b = L⁻¹(h − ms)/v, it uses θ·u = z·b and u'Su = z·z.
    """
    half_life_steps, shared_variance, independent_variance, optimism = hyperparameters
    user_count, size = user_vectors.shape
    m = min((counts[0]["clicks"] + 1) / (counts[0]["views"] + 2), 1 - 1e-9)
    v = m * (1 - m)
    # The prior precision is S₀⁻¹ = diagonal_precision·I + shared_precision·11'.
    diagonal_precision = 1 / (m * m * independent_variance)
    shared_precision = -diagonal_precision * shared_variance / (independent_variance + size * shared_variance)
    cholesky = np.empty((size, size))
    b = np.empty(size)
    z = np.empty(size)
    click_rates = np.empty((user_count, len(item_codes)))
    scores = np.empty((user_count, len(item_codes)))
    for column in range(len(item_codes)):
        item_counts = counts[item_codes[column] + 1]
        row = rows[column]
        age_steps = counts[0]["step"] - item_counts["step"]
        weight = 0.5 ** (age_steps / half_life_steps) / v if item_codes[column] >= 0 else 0.0
        if row >= 0:
            for j in range(size):
                for k in range(j + 1):
                    entry = weight * sums[row, 2 * size + j * (j + 1) // 2 + k] + shared_precision
                    if j == k:
                        entry += diagonal_precision
                    for previous in range(k):
                        entry -= cholesky[j, previous] * cholesky[k, previous]
                    cholesky[j, k] = entry / cholesky[k, k] if k < j else np.sqrt(max(entry, 1e-9 * diagonal_precision))
                entry = weight * (sums[row, j] - m * sums[row, size + j])
                for k in range(j):
                    entry -= cholesky[j, k] * b[k]
                b[j] = entry / cholesky[j, j]
        for i in range(user_count):
            shift = 0.0
            variance = 0.0
            if row >= 0:
                for j in range(size):
                    entry = user_vectors[i, j]
                    for k in range(j):
                        entry -= cholesky[j, k] * z[k]
                    z[j] = entry / cholesky[j, j]
                    shift += z[j] * b[j]
                    variance += z[j] * z[j]
            else:  # Without a row, the item has a one-dimensional posterior with the prior variance u'S₀u.
                total = 0.0
                squared_norm = 0.0
                for j in range(size):
                    total += user_vectors[i, j]
                    squared_norm += user_vectors[i, j] ** 2
                prior_variance = m * m * (shared_variance * total * total + independent_variance * squared_norm)
                variance = 1 / (1 / prior_variance + weight * item_counts["views"])
                shift = variance * weight * (item_counts["clicks"] - m * item_counts["views"])
            click_rates[i, column] = m + shift
            scores[i, column] = m + shift + optimism * np.sqrt(variance)
    return click_rates, scores
