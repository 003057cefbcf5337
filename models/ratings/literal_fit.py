"""The SAMSI report's fit: unshrunk means, then a penalized matrix decomposition of their residuals."""

import numpy as np

from .dataset import RatingDataset
from .factor_model import BIAS_LAYER_COUNT, ITEM_BIAS_LAYER, USER_BIAS_LAYER, FactorModel, FactorPosterior
from .variational_fit import generate_initial_factors

_MAX_ITERATIONS = 20
_CONVERGENCE_TOLERANCE = 1e-7
_EPSILON = 1e-9


def project_to_l1_ball(vector: np.ndarray, max_l1_norm: float) -> np.ndarray:
    """Return `vector` at unit L2 norm, soft-thresholded just enough for an L1 norm of at most `max_l1_norm` ≥ 1.

    >>> project_to_l1_ball(np.array([3.0, -2.0, 1.0]), 1.2).round(6).tolist()
    [0.974166, -0.225834, 0.0]
    """
    magnitudes = np.abs(vector)
    max_magnitude = magnitudes.max(initial=0)
    if not max_magnitude:
        return vector
    squared_bound = max_l1_norm * max_l1_norm
    gaps = 1 - magnitudes / max_magnitude
    is_largest = gaps < _EPSILON
    if is_largest.sum() >= squared_bound:  # No threshold separates tied entries, so they share the L1 norm.
        return np.sign(vector) * is_largest * max_l1_norm / is_largest.sum()
    # An entry's thresholded magnitude is proportional to max(depth − gap, 0).
    depth = 1.0
    if magnitudes.sum() ** 2 > squared_bound * np.square(magnitudes).sum():
        # If the k largest entries are non-zero, L1 = max_l1_norm · L2 is a quadratic equation in the depth.
        sorted_gaps = np.sort(gaps)
        k = np.arange(1, len(vector) + 1)
        means = sorted_gaps.cumsum() / k
        variances = np.maximum(np.square(sorted_gaps).cumsum() / k - means**2, 0)
        next_gaps = np.append(sorted_gaps[1:], 1)
        has_root = (k > squared_bound) & ((next_gaps - means) ** 2 * (k - squared_bound) >= squared_bound * variances)
        if has_root.any():
            index = has_root.argmax()
            depth = means[index] + max_l1_norm * np.sqrt(variances[index] / (k[index] - squared_bound))
    thresholded = np.maximum(depth - gaps, 0)
    return np.sign(vector) * thresholded / np.sqrt(np.square(thresholded).sum())


def fit_literal_model(dataset: RatingDataset, max_factor_count: int, l1_share: float) -> FactorModel:
    """Fit the biases as means, and then up to `max_factor_count` sparse rank-one layers to the residuals E.

    E is 0 where there is no rating. A layer is d·uv', with u = project(Ev), v = project(E'u) and d = u'Ev. The L1 bound
    of a vector with n rated entries is `l1_share`·√n, and at least 1. All variances are 0, so the model does not learn
    between fits.
    """
    mean, deviation = dataset.compute_moments()
    user_indexes = dataset.user_indexes
    item_indexes = dataset.item_indexes

    def sum_by_user(values: np.ndarray) -> np.ndarray:
        return np.bincount(user_indexes, values, len(dataset.user_codes)).astype(np.float64)

    def sum_by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(item_indexes, values, len(dataset.item_codes)).astype(np.float64)

    user_layers = np.zeros((BIAS_LAYER_COUNT + max_factor_count, len(dataset.user_codes)))
    item_layers = np.zeros((BIAS_LAYER_COUNT + max_factor_count, len(dataset.item_codes)))
    residuals = (dataset.ratings - mean) / deviation
    user_counts = sum_by_user(np.ones(len(residuals)))
    item_counts = sum_by_item(np.ones(len(residuals)))
    user_layers[USER_BIAS_LAYER] = sum_by_user(residuals) / np.maximum(user_counts, 1)
    item_layers[ITEM_BIAS_LAYER] = sum_by_item(residuals) / np.maximum(item_counts, 1)
    residuals = residuals - user_layers[USER_BIAS_LAYER][user_indexes] - item_layers[ITEM_BIAS_LAYER][item_indexes]

    user_l1_bound = max(1.0, l1_share * np.count_nonzero(user_counts) ** 0.5)
    item_l1_bound = max(1.0, l1_share * np.count_nonzero(item_counts) ** 0.5)
    layer_count = BIAS_LAYER_COUNT
    for v in generate_initial_factors(dataset.item_seeds, max_factor_count):
        u = user_layers[layer_count]
        for _ in range(_MAX_ITERATIONS):
            previous_v = v
            u = project_to_l1_ball(sum_by_user(residuals * v[item_indexes]), user_l1_bound)
            v = project_to_l1_ball(sum_by_item(residuals * u[user_indexes]), item_l1_bound)
            if np.abs(v - previous_v).sum() < _CONVERGENCE_TOLERANCE:
                break
        products = u[user_indexes] * v[item_indexes]
        d = (residuals * products).sum()
        if d < _EPSILON:
            break
        user_layers[layer_count] = d * u
        item_layers[layer_count] = v
        residuals = residuals - d * products
        layer_count += 1

    users = _build_point_estimate(user_layers[:layer_count], ITEM_BIAS_LAYER)
    items = _build_point_estimate(item_layers[:layer_count], USER_BIAS_LAYER)
    noise_variance = max(float(np.square(residuals).sum()) / max(len(residuals), 1), _EPSILON)
    return FactorModel(users, items, mean, deviation, noise_variance, dataset.scale)


def _build_point_estimate(means: np.ndarray, constant_layer: int) -> FactorPosterior:
    return FactorPosterior(means, np.zeros_like(means), np.zeros(len(means)), constant_layer)
