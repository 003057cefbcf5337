"""The items that may be recommended, and the search for each user's best items among them."""

import numpy as np

from ..columnar.jit import Scalar, compile_kernel
from .factor_model import BIAS_LAYER_COUNT, ITEM_BIAS_LAYER, MEAN, USER_BIAS_LAYER, VARIANCE, FactorModel
from .rating_log import RatingIndex, find_slot

MAX_CANDIDATES = 4096
_BLOCK_SIZE = 256


def select_candidate_items(model: FactorModel, rated_items: np.ndarray) -> np.ndarray:
    """Return up to `MAX_CANDIDATES` of `rated_items`, by descending bias + 2 · standard deviation over users."""
    means = model.items.moments[rated_items, MEAN].astype(np.float64)
    user_prior_variances = model.users.moments[-1, VARIANCE, BIAS_LAYER_COUNT:]
    deviations = np.sqrt((np.square(means[:, BIAS_LAYER_COUNT:]) * user_prior_variances).sum(axis=1))
    return rated_items[(-means[:, ITEM_BIAS_LAYER] - 2 * deviations).argsort(kind="stable")[:MAX_CANDIDATES]]


class ItemShortlist:
    """A contiguous copy of the candidates' means. Its bounded size bounds the cost of a user's recommendations.

    Among items with equal scores, the one that is earlier in `item_codes` is recommended first.
    """

    def __init__(self, model: FactorModel, item_codes: np.ndarray) -> None:
        self._model = model
        self._item_codes = item_codes
        self._item_means = np.ascontiguousarray(model.items.moments[item_codes, MEAN].T)
        # By item code, the column of `_item_means` or -1. The last entry stands for all greater codes.
        self._columns = np.full(item_codes.max(initial=0) + 2, -1, np.int32)
        self._columns[item_codes] = np.arange(len(item_codes))

    def update_items(self, item_codes: np.ndarray) -> None:
        """Copy the model's current means of those `item_codes` that are candidates."""
        _copy_item_means(self._item_means, self._columns, self._model.items.moments, item_codes)

    def find_top_items(
        self, user_codes: np.ndarray, rated: RatingIndex, max_count: int, cutoff: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each user's best unrated items above `cutoff`, and their predicted ratings. None admits no item.

        Both arrays have the shape (users, `max_count`). Rows are ordered best first, and padded with -1 and 0.
        """
        model = self._model
        top_items = np.full((len(user_codes), max_count), -1, np.int32)
        top_scores = np.zeros((len(user_codes), max_count))
        if cutoff is not None and cutoff <= model.scale.high:
            min_score = (cutoff - model.mean) / model.deviation if cutoff > model.scale.low else -np.inf
            _find_top_items(
                model.users.moments,
                user_codes,
                self._item_means,
                self._item_codes,
                rated,
                min_score,
                top_items,
                top_scores,
            )
        return top_items, np.where(top_items < 0, 0.0, model.convert_to_ratings(top_scores))


@compile_kernel
def _copy_item_means(item_means: np.ndarray, columns: np.ndarray, moments: np.ndarray, item_codes: np.ndarray) -> None:
    for item in item_codes:
        column = columns[min(item, len(columns) - 1)]
        if column >= 0:
            for layer in range(len(item_means)):
                item_means[layer, column] = moments[item, MEAN, layer]


@compile_kernel
def _find_top_items(
    user_moments: np.ndarray,
    user_codes: np.ndarray,
    item_means: np.ndarray,
    candidates: np.ndarray,
    rated: RatingIndex,
    min_score: float,
    top_items: np.ndarray,
    top_scores: np.ndarray,
) -> None:
    """Fill `top_items` and the standardized `top_scores` by insertion sort.

    Scores are computed in blocks, which the compiler vectorizes. The user's bias is added only at the end.
    """
    events, slots = rated
    max_count = top_items.shape[1]
    scores = np.empty(_BLOCK_SIZE, np.float32)
    for i in range(len(user_codes)):
        user = user_codes[i]
        user_bias = user_moments[user, MEAN, USER_BIAS_LAYER]
        threshold: Scalar = np.float32(min_score - user_bias)
        top_count = 0
        for start in range(0, len(candidates), _BLOCK_SIZE):
            block_size = min(_BLOCK_SIZE, len(candidates) - start)
            for j in range(block_size):
                scores[j] = 0
            for layer in range(ITEM_BIAS_LAYER, len(item_means)):
                user_mean = user_moments[user, MEAN, layer]
                block_means = item_means[layer, start : start + block_size]
                for j in range(block_size):
                    scores[j] += user_mean * block_means[j]
            above_count = 0
            for j in range(block_size):
                above_count += scores[j] > threshold
            if not above_count:
                continue
            for j in range(block_size):
                if scores[j] > threshold and not slots[find_slot(events, slots, user, candidates[start + j])]:
                    index = min(top_count, max_count - 1)
                    top_count = min(top_count + 1, max_count)
                    while index and top_scores[i, index - 1] < scores[j]:
                        top_items[i, index] = top_items[i, index - 1]
                        top_scores[i, index] = top_scores[i, index - 1]
                        index -= 1
                    top_items[i, index] = candidates[start + j]
                    top_scores[i, index] = scores[j]
                    if top_count == max_count:
                        threshold = np.float32(top_scores[i, max_count - 1])
        for index in range(top_count):
            top_scores[i, index] += user_bias
