"""Gradient-boosted trees for a binary label, with logistic loss and Newton steps.

A leaf whose rows have the gradient sum G and the hessian sum H adds

    -learning_rate · G / (H + l2_penalty)

to their log odds. `split_search` compares this implementation with scikit-learn's.
"""

from collections.abc import Iterator

import numpy as np

from ...columnar.jit import compile_kernel
from .split_search import LossDerivatives, SplitSearch, TreeNode, partition_rows

BIN_COUNT = 64
_TREE_COUNT = 60
_MAX_DEPTH = 3
_LEARNING_RATE = 0.08
_L2_PENALTY = 10.0
_MIN_LEAF_ROWS = 50.0
# Each tree chooses among a random share of the features, but among no fewer than the minimum.
_FEATURE_SHARE = 0.5
_MIN_FEATURES_PER_TREE = 8


def fit_and_predict(training_codes: np.ndarray, prediction_codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit to `training_codes` and `labels`, and return the probability of each row of `prediction_codes`.

    Both matrices encode the same rows, with one uint8 column per feature and codes below BIN_COUNT.

    >>> codes = np.array([[1], [2]], np.uint8).repeat(500, axis=0)
    >>> fit_and_predict(codes, codes, codes[:, 0] == 2)[[0, -1]].round(1).tolist()
    [0.0, 1.0]
    """
    rng = np.random.default_rng(0)
    row_count, feature_count = training_codes.shape
    features_per_tree = max(int(_FEATURE_SHARE * feature_count), _MIN_FEATURES_PER_TREE)
    rows = np.arange(row_count, dtype=np.uint32)
    weights = np.ones(row_count)
    training_odds = np.full(row_count, labels.mean() / (1 - labels.mean()))
    predicted_odds = training_odds.copy()
    for _ in range(_TREE_COUNT):
        probabilities = training_odds / (1 + training_odds)
        derivatives = LossDerivatives(probabilities - labels, probabilities * (1 - probabilities), weights)
        features = np.sort(rng.permutation(feature_count)[:features_per_tree]).astype(np.uint32)
        search = SplitSearch(training_codes, BIN_COUNT, features, derivatives, _L2_PENALTY, _MIN_LEAF_ROWS)
        for leaf, prediction_rows in _grow_leaves(search, search.build_node(rows), prediction_codes, rows, _MAX_DEPTH):
            gradient, hessian, _ = leaf.histograms[0].sum(axis=0)
            odds_ratio = np.exp(-_LEARNING_RATE * gradient / (hessian + _L2_PENALTY))
            _scale_rows(training_odds, leaf.rows, odds_ratio)
            _scale_rows(predicted_odds, prediction_rows, odds_ratio)
    return predicted_odds / (1 + predicted_odds)


def _grow_leaves(
    search: SplitSearch, node: TreeNode, prediction_codes: np.ndarray, prediction_rows: np.ndarray, max_depth: int
) -> Iterator[tuple[TreeNode, np.ndarray]]:
    """Grow a subtree from `node`, and yield each leaf with those of `prediction_rows` that reach it."""
    if not max_depth or not (split := search.find_best_split(node))["gain"][0]:
        yield node, prediction_rows
        return
    if max_depth == 1:  # The children are leaves. They need only their totals, which one feature's histogram gives.
        search = search._replace(features=search.features[:1])
        node = node._replace(histograms=node.histograms[:1])
    children = search.split_node(node, split)
    for child, child_rows in zip(children, partition_rows(split, prediction_codes, prediction_rows), strict=True):
        yield from _grow_leaves(search, child, prediction_codes, child_rows, max_depth - 1)


@compile_kernel
def _scale_rows(values: np.ndarray, rows: np.ndarray, factor: float) -> None:
    for row in rows:
        values[row] *= factor
