"""The default fit: variational Bayes by coordinate ascent over the layers, which learns each layer's shrinkage."""

from typing import NamedTuple

import numpy as np

from ..columnar.jit import Scalar, compile_kernel, mix_hash
from .dataset import RatingDataset
from .factor_model import BIAS_LAYER_COUNT, ITEM_BIAS_LAYER, USER_BIAS_LAYER, FactorModel, FactorPosterior
from .scale import RatingScale

_SWEEP_COUNT = 30
_FIRST_FACTOR_SWEEP = 3  # The earlier sweeps fit only the biases.
_FIRST_FACTOR_SWEEP_ROUNDS = 3
_FIRST_SHRINKAGE_SWEEP = 6  # From this sweep on, the factors' priors are learned and their means are thresholded.
_FIRST_FULL_NOISE_SWEEP = 18
_NOISE_DISCOUNT = 0.7
_INITIAL_FACTOR_DEVIATION = 0.3
_INITIAL_PRIOR_VARIANCE = 0.2
_INITIAL_NOISE_VARIANCE = 0.7
_L1_THRESHOLD = 0.05
_MIN_VARIANCE = 1e-6

# The columns of the sums that a layer's update keeps for each item. The last three are over the item's users.
_ITEM_SECOND_MOMENT = 0  # q² + var q
_RESIDUAL_PRODUCTS = 1  # Σ e·p
_USER_SQUARES = 2  # Σ p²
_USER_VARIANCES = 3  # Σ var p


class _LayerParameters(NamedTuple):
    """The parameters of all users or of all items. `means` and `variances` have the shape (layers, indexes)."""

    means: np.ndarray
    variances: np.ndarray
    prior_variances: np.ndarray
    """Each layer's τ."""

    @classmethod
    def create_initial(cls, layer_count: int, index_count: int, constant_layer: int) -> _LayerParameters:
        means = np.zeros((layer_count, index_count), np.float32)
        means[constant_layer] = 1
        return cls(means, np.zeros_like(means), np.full(layer_count, _INITIAL_PRIOR_VARIANCE))

    def build_posterior(self, is_active: np.ndarray, constant_layer: int) -> FactorPosterior:
        return FactorPosterior(
            self.means[is_active], self.variances[is_active], self.prior_variances[is_active], constant_layer
        )


class _ResidualMatrix(NamedTuple):
    """A sparse matrix, ordered by user and then item. The entries of user u span starts[u] to starts[u + 1]."""

    starts: np.ndarray
    user_indexes: np.ndarray
    item_indexes: np.ndarray
    residuals: np.ndarray


def fit_variational_model(dataset: RatingDataset, max_factor_count: int) -> FactorModel:
    """Fit the biases and up to `max_factor_count` factors. The factors start from hashes of the item ids.

    For a user's or an item's entry in a layer, with the other side's entries y, the residuals e without that layer, the
    noise variance s² and the layer's prior variance τ:

        s = Σ e·y    c = Σ (y² + var y) + s²/τ    mean = soft_threshold(s, 0.05·√(s²c)) / c    variance = s²/c

    Then τ becomes the layer's mean of mean² + variance. After each sweep, s² becomes the expected squared residual.
    """
    user_count = len(dataset.user_codes)
    item_count = len(dataset.item_codes)
    mean, deviation = dataset.compute_moments()
    if not dataset.rating_count:
        return create_prior_model(mean, dataset.scale, user_count, item_count)
    layer_count = BIAS_LAYER_COUNT + max_factor_count
    users = _LayerParameters.create_initial(layer_count, user_count, ITEM_BIAS_LAYER)
    items = _LayerParameters.create_initial(layer_count, item_count, USER_BIAS_LAYER)
    initial_factors = generate_initial_factors(dataset.item_seeds, max_factor_count)
    items.means[BIAS_LAYER_COUNT:] = _INITIAL_FACTOR_DEVIATION * initial_factors

    order = (dataset.user_indexes << 32 | dataset.item_indexes).argsort()
    matrix = _ResidualMatrix(
        starts=np.append(0, np.bincount(dataset.user_indexes, minlength=user_count).cumsum()).astype(np.uint32),
        user_indexes=dataset.user_indexes[order].astype(np.uint32),
        item_indexes=dataset.item_indexes[order].astype(np.uint32),
        residuals=((dataset.ratings[order] - mean) / deviation).astype(np.float32),
    )
    is_active = np.ones(layer_count, bool)
    noise_variance = _run_sweeps(matrix, users, items, is_active)
    user_posterior = users.build_posterior(is_active, ITEM_BIAS_LAYER)
    item_posterior = items.build_posterior(is_active, USER_BIAS_LAYER)
    return FactorModel(user_posterior, item_posterior, mean, deviation, noise_variance, dataset.scale)


def create_prior_model(mean: float, scale: RatingScale, user_count: int = 0, item_count: int = 0) -> FactorModel:
    """Return a model without factors, whose biases all hold the prior."""

    def create_prior(code_count: int, constant_layer: int) -> FactorPosterior:
        shape = (BIAS_LAYER_COUNT, code_count)
        prior_variances = np.full(BIAS_LAYER_COUNT, _INITIAL_PRIOR_VARIANCE)
        variances = np.full(shape, _INITIAL_PRIOR_VARIANCE)
        return FactorPosterior(np.zeros(shape), variances, prior_variances, constant_layer)

    users = create_prior(user_count, ITEM_BIAS_LAYER)
    items = create_prior(item_count, USER_BIAS_LAYER)
    return FactorModel(users, items, mean, 1.0, _INITIAL_NOISE_VARIANCE, scale)


@compile_kernel
def generate_initial_factors(seeds: np.ndarray, layer_count: int) -> np.ndarray:
    """Return draws from N(0, 1) of shape (layers, seeds), by Box–Muller. Each depends only on its layer and seed."""
    draws = np.empty((layer_count, len(seeds)))
    for layer in range(layer_count):
        for i in range(len(seeds)):
            bits = mix_hash(seeds[i], layer)
            radius_draw = ((bits & 0xFFFFFFFF) + 0.5) / 2**32
            angle_draw = (bits >> 32) / 2**32
            draws[layer, i] = np.sqrt(-2 * np.log(radius_draw)) * np.cos(2 * np.pi * angle_draw)
    return draws


@compile_kernel
def _run_sweeps(
    matrix: _ResidualMatrix, users: _LayerParameters, items: _LayerParameters, is_active: np.ndarray
) -> float:
    """Fit `users` and `items`, clear `is_active` for the layers that vanish, and return the noise variance s²."""
    residuals = matrix.residuals
    layer_variances = np.zeros(len(is_active))
    noise_variance = _INITIAL_NOISE_VARIANCE
    for sweep in range(_SWEEP_COUNT):
        # Until a factor has grown, its signal is counted as noise, which would shrink the factor to 0.
        is_discounted = _FIRST_FACTOR_SWEEP <= sweep < _FIRST_FULL_NOISE_SWEEP
        assumed_noise = noise_variance * _NOISE_DISCOUNT if is_discounted else noise_variance
        has_shrinkage = sweep >= _FIRST_SHRINKAGE_SWEEP
        for layer in range(len(is_active) if sweep >= _FIRST_FACTOR_SWEEP else BIAS_LAYER_COUNT):
            for _ in range(_FIRST_FACTOR_SWEEP_ROUNDS if sweep == _FIRST_FACTOR_SWEEP else 1):
                if is_active[layer]:
                    layer_variances[layer], is_active[layer] = _update_layer(
                        matrix, users, items, layer, assumed_noise, has_shrinkage
                    )
        if sweep < _FIRST_FACTOR_SWEEP or has_shrinkage:
            squared_error = 0.0
            for layer in range(len(is_active)):
                if is_active[layer]:
                    squared_error += layer_variances[layer]
            for row in range(len(residuals)):
                squared_error += residuals[row] * residuals[row]
            noise_variance = max(squared_error / len(residuals), _MIN_VARIANCE)
    return noise_variance


@compile_kernel
def _update_layer(
    matrix: _ResidualMatrix,
    users: _LayerParameters,
    items: _LayerParameters,
    layer: int,
    noise_variance: float,
    has_shrinkage: bool,
) -> tuple[float, bool]:
    """Update the users' entries p of `layer`, then the items' entries q, and the residuals.

    Return Σ (p² var q + q² var p + var p var q) over the ratings, and whether the layer stays active. A factor that is
    0 for every item would remain 0, so it becomes inactive.
    """
    starts, user_indexes, item_indexes, residuals = matrix
    p = users.means[layer]
    q = items.means[layer]
    p_variances = users.variances[layer]
    q_variances = items.variances[layer]
    is_bias = layer < BIAS_LAYER_COUNT
    threshold = _L1_THRESHOLD if has_shrinkage and not is_bias else 0.0
    item_sums = np.zeros((len(q), 4))
    for item in range(len(q)):
        item_sums[item, _ITEM_SECOND_MOMENT] = q[item] * q[item] + q_variances[item]

    second_moment_sum = 0.0
    rated_count = 0
    ridge = noise_variance / users.prior_variances[layer]
    for user in range(len(p)):
        s = 0.0
        c = ridge
        previous_mean = p[user]
        for row in range(starts[user], starts[user + 1]):
            residuals[row] += previous_mean * q[item_indexes[row]]
            s += residuals[row] * q[item_indexes[row]]
            c += item_sums[item_indexes[row], _ITEM_SECOND_MOMENT]
        mean, variance = (1.0, 0.0) if layer == ITEM_BIAS_LAYER else _solve_entry(s, c, noise_variance, threshold)
        p[user] = mean
        p_variances[user] = variance
        if starts[user] < starts[user + 1]:
            second_moment_sum = second_moment_sum + mean * mean + variance
            rated_count += 1
        for row in range(starts[user], starts[user + 1]):
            item = item_indexes[row]
            item_sums[item, _RESIDUAL_PRODUCTS] += residuals[row] * mean
            item_sums[item, _USER_SQUARES] += mean * mean
            item_sums[item, _USER_VARIANCES] += variance
    if has_shrinkage or is_bias:
        users.prior_variances[layer] = max(second_moment_sum / rated_count, _MIN_VARIANCE)

    second_moment_sum = 0.0
    rated_count = 0
    ridge = noise_variance / items.prior_variances[layer]
    layer_variance = 0.0
    is_active = is_bias
    for item in range(len(q)):
        user_squares = item_sums[item, _USER_SQUARES]
        user_variances = item_sums[item, _USER_VARIANCES]
        s = item_sums[item, _RESIDUAL_PRODUCTS]
        c = user_squares + user_variances + ridge
        mean, variance = (1.0, 0.0) if layer == USER_BIAS_LAYER else _solve_entry(s, c, noise_variance, threshold)
        q[item] = mean
        q_variances[item] = variance
        is_active = is_active or mean != 0
        layer_variance += user_squares * variance + user_variances * (mean * mean + variance)
        if user_squares + user_variances:
            second_moment_sum = second_moment_sum + mean * mean + variance
            rated_count += 1
    if has_shrinkage or is_bias:
        items.prior_variances[layer] = max(second_moment_sum / rated_count, _MIN_VARIANCE)

    for row in range(len(residuals)):
        residuals[row] -= p[user_indexes[row]] * q[item_indexes[row]]
    return layer_variance, is_active


@compile_kernel
def _solve_entry(s: Scalar, c: Scalar, noise_variance: Scalar, threshold: Scalar) -> tuple[Scalar, Scalar]:
    """Return the mean soft_threshold(s, threshold·√(noise_variance·c)) / c and the variance noise_variance / c."""
    inverse = 1 / c
    mean = np.copysign(max(abs(s) - threshold * np.sqrt(noise_variance * c), 0.0), s) * inverse
    return mean, noise_variance * inverse
