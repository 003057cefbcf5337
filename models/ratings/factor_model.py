"""The latent factor model: a Gaussian posterior for each user and item, its predictions, and its Kalman update."""

from dataclasses import dataclass

import numpy as np

from ..columnar.jit import compile_kernel
from .scale import RatingScale

USER_BIAS_LAYER = 0
ITEM_BIAS_LAYER = 1
BIAS_LAYER_COUNT = 2

# The indexes of the second axis of `FactorPosterior.moments`.
MEAN = 0
VARIANCE = 1


class FactorPosterior:
    """The posterior of all users or of all items, as `moments[code, MEAN or VARIANCE, layer]`.

    A row that no rating has updated holds the prior. The last row always does, so the code -1 stands for an unknown id.
    """

    def __init__(
        self, means: np.ndarray, variances: np.ndarray, prior_variances: np.ndarray, constant_layer: int
    ) -> None:
        """`means` and `variances` have the shape (layers, codes). Every entry of `constant_layer` is exactly 1."""
        self.moments = np.zeros((means.shape[1] + 1, 2, len(prior_variances)), np.float32)
        self.moments[:-1, MEAN] = means.T
        self.moments[:-1, VARIANCE] = variances.T
        self.moments[-1, VARIANCE] = prior_variances
        self.moments[:, MEAN, constant_layer] = 1
        self.moments[:, VARIANCE, constant_layer] = 0

    def grow_to(self, code_count: int) -> None:
        """Append rows with the prior until there are more than `code_count` rows."""
        row_count = len(self.moments)
        if code_count >= row_count:
            moments = np.empty((code_count + code_count // 4 + 1, *self.moments.shape[1:]), np.float32)
            moments[:row_count] = self.moments
            moments[row_count:] = self.moments[-1]
            self.moments = moments

    def permute_rows(self, codes: np.ndarray) -> None:
        """Move row i to row codes[i]."""
        self.moments[codes] = self.moments[: len(codes)].copy()


@dataclass
class FactorModel:
    """Predicts a rating from a user's vector p and an item's vector q, whose entries are independent Gaussians.

        rating = mean + deviation · (p·q + noise),    noise ~ N(0, noise_variance)

    In layer 0 every q is 1, so p is the user's bias. In layer 1 every p is 1, so q is the item's bias. The other layers
    are the factors. Predictions are clipped to `scale`.

    >>> users = FactorPosterior(np.array([[0.5], [1]]), np.zeros((2, 1)), np.ones(2), ITEM_BIAS_LAYER)
    >>> items = FactorPosterior(np.array([[1], [0.25]]), np.zeros((2, 1)), np.ones(2), USER_BIAS_LAYER)
    >>> model = FactorModel(users, items, mean=3, deviation=2, noise_variance=0.7, scale=RatingScale(1, 5, 4))
    >>> model.predict_ratings(np.array([0, -1]), np.array([0, 0])).tolist()
    [4.5, 3.5]
    """

    users: FactorPosterior
    items: FactorPosterior
    mean: float
    deviation: float
    noise_variance: float
    scale: RatingScale

    @property
    def factor_count(self) -> int:
        """The number of layers other than the biases."""
        return self.users.moments.shape[2] - BIAS_LAYER_COUNT

    def predict_ratings(self, user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
        """Return the expected rating of each pair."""
        return self.convert_to_ratings(self._run_filter(user_codes, item_codes, np.zeros(0))[MEAN])

    def predict_deviations(self, user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
        """Return the standard deviation of each pair's rating."""
        return self.deviation * np.sqrt(self._run_filter(user_codes, item_codes, np.zeros(0))[VARIANCE])

    def learn_ratings(self, user_codes: np.ndarray, item_codes: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        """Learn `ratings` in order, and return the prediction for each from just before it was learned."""
        standardized = (ratings - self.mean) / self.deviation
        return self.convert_to_ratings(self._run_filter(user_codes, item_codes, standardized)[MEAN])

    def convert_to_ratings(self, standardized: np.ndarray) -> np.ndarray:
        """Convert standardized values to ratings, clipped to the scale."""
        ratings = self.mean + self.deviation * standardized.astype(np.float64, copy=False)
        return np.minimum(np.maximum(ratings, self.scale.low), self.scale.high)

    def _run_filter(self, user_codes: np.ndarray, item_codes: np.ndarray, observed: np.ndarray) -> np.ndarray:
        p = self.users.moments
        q = self.items.moments
        return _run_kalman_filter(p, q, self.noise_variance, user_codes, item_codes, observed)


@compile_kernel
def _run_kalman_filter(
    p: np.ndarray,
    q: np.ndarray,
    noise_variance: float,
    user_codes: np.ndarray,
    item_codes: np.ndarray,
    observed: np.ndarray,
) -> np.ndarray:
    """Return the predictive mean and variance of each pair, in an array of shape (2, pairs).

    Unless the standardized ratings `observed` are empty, each prediction is followed by an extended Kalman update of
    `p` and `q` with diagonal covariance.
    """
    predictions = np.empty((2, len(user_codes)))
    for i in range(len(user_codes)):
        user = user_codes[i]
        item = item_codes[i]
        mean = 0.0
        variance = noise_variance
        for k in range(p.shape[2]):
            user_mean = p[user, MEAN, k]
            item_mean = q[item, MEAN, k]
            mean += user_mean * item_mean
            variance += p[user, VARIANCE, k] * item_mean * item_mean + q[item, VARIANCE, k] * user_mean * user_mean
        predictions[MEAN, i] = mean
        predictions[VARIANCE, i] = variance
        if len(observed):
            precision = 1 / variance
            scaled_error = (observed[i] - mean) * precision
            for k in range(p.shape[2]):
                user_gain = p[user, VARIANCE, k] * q[item, MEAN, k]
                item_gain = q[item, VARIANCE, k] * p[user, MEAN, k]
                p[user, MEAN, k] += user_gain * scaled_error
                q[item, MEAN, k] += item_gain * scaled_error
                p[user, VARIANCE, k] = max(p[user, VARIANCE, k] - user_gain * precision * user_gain, 0.0)
                q[item, VARIANCE, k] = max(q[item, VARIANCE, k] - item_gain * precision * item_gain, 0.0)
    return predictions
