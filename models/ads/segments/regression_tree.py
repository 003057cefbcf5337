"""A small best-first regression tree, whose leaves are the candidate segments.

It minimizes the weighted squared error Σ weight · (score - leaf mean)². `split_search` compares this implementation
with scikit-learn's.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .feature_encoding import FeatureEncoding, quantize_weights
from .rules import Rule
from .split_search import LossDerivatives, SplitSearch, TreeNode
from .training_sample import EncodedFeature

MAX_LEAVES = 16
_MIN_LEAF_SHARE = 0.01
_MIN_GAIN_SHARE = 0.001
"""Share of the scores' variance. Splits with less gain produce segments that are too small to test."""


class TreeLeaf(NamedTuple):
    """`value` is the leaf's mean score, on a scale where the mean of all rows is 1.

    `path` has a condition for each split from the root. `rule` is equivalent, with one condition per encoding.
    """

    value: float
    rule: Rule
    path: Rule


class RegressionTree(NamedTuple):
    """The leaves in descending order of value, and each feature's share of the total gain."""

    leaves: list[TreeLeaf]
    importances: dict[str, float]


class OrderedFeature(NamedTuple):
    """A feature with the order in which the tree may split its codes. Ranks start at 1; rank 0 may go either way."""

    feature: EncodedFeature
    code_ranks: np.ndarray


class _SplitCandidate(NamedTuple):
    """A current leaf and its best split. `allowed_codes` masks the codes that reach it, for each encoding on `path`."""

    node: TreeNode
    split: np.ndarray
    allowed_codes: dict[FeatureEncoding, np.ndarray]
    path: Rule


def grow_tree(features: list[OrderedFeature], scores: np.ndarray, weights: np.ndarray) -> RegressionTree:
    """Split the leaf with the greatest gain until there are MAX_LEAVES. The weighted mean of `scores` must be 1."""
    bin_count = max(int(feature.code_ranks.max()) for feature in features) + 1
    weights = quantize_weights(weights)
    derivatives = LossDerivatives(weights * (scores - 1), weights, weights)
    search = SplitSearch(
        build_rank_matrix(features),
        bin_count,
        np.arange(len(features), dtype=np.uint32),
        derivatives,
        l2_penalty=0.0,
        min_leaf_weight=_MIN_LEAF_SHARE * weights.sum(),
    )
    min_gain = max(_MIN_GAIN_SHARE * (derivatives.gradients * (scores - 1)).sum(), 1e-12 * weights.sum())
    root = search.build_node(np.arange(len(scores), dtype=np.uint32))
    candidates = [_SplitCandidate(root, search.find_best_split(root), {}, ())]
    gains = Counter[str]()
    while len(candidates) < MAX_LEAVES:
        best_index = int(np.argmax([candidate.split["gain"][0] for candidate in candidates]))
        node, split, allowed_codes, path = candidates[best_index]
        feature_index, max_left_code, missing_goes_left, gain = split.item()
        if gain < min_gain:
            break
        (encoding, _), code_ranks = features[feature_index]
        gains.update({encoding.feature: gain})
        goes_left = np.where(code_ranks == 0, bool(missing_goes_left), code_ranks <= max_left_code)
        masks = [side & allowed_codes.get(encoding, True) for side in (goes_left, ~goes_left)]
        candidates[best_index : best_index + 1] = [
            _SplitCandidate(
                child,
                search.find_best_split(child),
                allowed_codes | {encoding: mask},
                (*path, encoding.build_condition(mask)),
            )
            for child, mask in zip(search.split_node(node, split), masks, strict=True)
        ]
    leaves = [_build_leaf(candidate, scores, weights) for candidate in candidates if candidate.path]
    importances = {feature: gain / gains.total() for feature, gain in gains.most_common()}
    return RegressionTree(sorted(leaves, key=lambda leaf: -leaf.value), importances)


def build_rank_matrix(features: list[OrderedFeature]) -> np.ndarray:
    """Return the rank of each row's code, with one uint8 column per feature."""
    return np.column_stack([code_ranks.astype(np.uint8)[feature.codes] for feature, code_ranks in features])


def order_by_code(feature: EncodedFeature) -> OrderedFeature:
    return OrderedFeature(feature, np.arange(feature.encoding.code_count))


def _build_leaf(candidate: _SplitCandidate, scores: np.ndarray, weights: np.ndarray) -> TreeLeaf:
    rows = candidate.node.rows
    rule = tuple(encoding.build_condition(mask) for encoding, mask in candidate.allowed_codes.items())
    return TreeLeaf(float(np.average(scores[rows], weights=weights[rows])), rule, candidate.path)
