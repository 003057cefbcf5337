"""Histogram-based search for a tree node's best split, shared by `boosting` and `regression_tree`.

Features are small ordered codes. Code 0 means missing, and may go to either side. With G and H the sums of the
gradients and the hessians on each side, the best split maximizes

    gain = G_left² / (H_left + l2_penalty) + G_right² / (H_right + l2_penalty) - G² / (H + l2_penalty)

A retraining fits hundreds of small models, for which these kernels are faster than scikit-learn's
HistGradientBoostingClassifier and DecisionTreeRegressor. Those would also publish different rules. From
`python benchmarks/ads_learners.py`, with 20 features on one shared AMD EPYC core:

    rows      boosting    scikit-learn    tree      scikit-learn
    3,000     32 ms       122 ms          3.6 ms    16 ms
    30,000    145 ms      293 ms          8.5 ms    126 ms
"""

from typing import NamedTuple

import numpy as np

from ...columnar.jit import compile_kernel

# Indices into the last axis of a histogram.
_GRADIENT, _HESSIAN, _WEIGHT = range(3)
_SPLIT = np.dtype([("feature", "i8"), ("max_left_code", "i8"), ("missing_goes_left", "i8"), ("gain", "f8")])


class LossDerivatives(NamedTuple):
    """The first and second derivative of the loss, and the weight, of each row."""

    gradients: np.ndarray
    hessians: np.ndarray
    weights: np.ndarray


class TreeNode(NamedTuple):
    """`histograms` sums the LossDerivatives of `rows`. Its shape is (feature, code, 3)."""

    rows: np.ndarray
    histograms: np.ndarray


class SplitSearch(NamedTuple):
    """The inputs that are constant while one tree grows.

    `codes` has a column per feature, with values below `bin_count`. `features` lists the columns that the tree may use.
    """

    codes: np.ndarray
    bin_count: int
    features: np.ndarray
    derivatives: LossDerivatives
    l2_penalty: float
    min_leaf_weight: float

    def build_node(self, rows: np.ndarray) -> TreeNode:
        histograms = np.zeros((len(self.features), self.bin_count, 3))
        _accumulate_histograms(histograms, self.codes, self.features, rows, self.derivatives)
        return TreeNode(rows, histograms)

    def find_best_split(self, node: TreeNode) -> np.ndarray:
        """Return an array of one split. Its `gain` is 0 if no split lowers the loss."""
        splits = np.zeros(1, _SPLIT)
        _scan_histograms(splits, node.histograms, self.features, self.l2_penalty, self.min_leaf_weight)
        return splits

    def split_node(self, node: TreeNode, split: np.ndarray) -> tuple[TreeNode, TreeNode]:
        """Return the left and the right child. The larger child's histograms are computed by subtraction."""
        left_rows, right_rows = partition_rows(split, self.codes, node.rows)
        if len(left_rows) <= len(right_rows):
            left = self.build_node(left_rows)
            return left, TreeNode(right_rows, node.histograms - left.histograms)
        right = self.build_node(right_rows)
        return TreeNode(left_rows, node.histograms - right.histograms), right


@compile_kernel
def partition_rows(splits: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rows` that `splits[0]` sends left and those that it sends right, both in their original order."""
    split = splits[0]
    left_rows = np.empty_like(rows)
    right_rows = np.empty_like(rows)
    left_count = right_count = 0
    for row in rows:
        code = codes[row, np.uint64(split["feature"])]
        goes_right = (code > split["max_left_code"]) | ((code == 0) & (split["missing_goes_left"] == 0))
        # Writing to both sides avoids an unpredictable branch.
        left_rows[np.uint64(left_count)] = right_rows[np.uint64(right_count)] = row
        left_count += 1 - goes_right
        right_count += goes_right
    return left_rows[:left_count], right_rows[:right_count]


@compile_kernel
def _accumulate_histograms(
    histograms: np.ndarray, codes: np.ndarray, features: np.ndarray, rows: np.ndarray, derivatives: LossDerivatives
) -> None:
    """Add the `derivatives` of `rows` to `histograms`, which has an entry for each of `features`."""
    for row in rows:
        gradient = derivatives.gradients[row]
        hessian = derivatives.hessians[row]
        weight = derivatives.weights[row]
        for i in range(len(features)):
            code = codes[row, features[i]]
            histograms[i, code, _GRADIENT] += gradient
            histograms[i, code, _HESSIAN] += hessian
            histograms[i, code, _WEIGHT] += weight


@compile_kernel
def _scan_histograms(
    splits: np.ndarray, histograms: np.ndarray, features: np.ndarray, l2_penalty: float, min_leaf_weight: float
) -> None:
    """Write the split with the greatest gain to `splits[0]`, which must be zeroed. The first one wins a tie."""
    best = splits[0]
    gradient = hessian = weight = 0.0
    for code in range(histograms.shape[1]):
        gradient += histograms[0, code, _GRADIENT]
        hessian += histograms[0, code, _HESSIAN]
        weight += histograms[0, code, _WEIGHT]
    for i in range(len(features)):
        for missing_goes_left in range(2 if histograms[i, 0, _WEIGHT] else 1):
            left_gradient = left_hessian = left_weight = 0.0
            for code in range(1 - missing_goes_left, histograms.shape[1]):
                left_gradient += histograms[i, code, _GRADIENT]
                left_hessian += histograms[i, code, _HESSIAN]
                left_weight += histograms[i, code, _WEIGHT]
                if not histograms[i, code, _WEIGHT] or min(left_weight, weight - left_weight) < min_leaf_weight:
                    continue
                gain = left_gradient**2 / (left_hessian + l2_penalty)
                gain += (gradient - left_gradient) ** 2 / (hessian - left_hessian + l2_penalty)
                gain -= gradient**2 / (hessian + l2_penalty)
                if gain > best["gain"]:
                    best["feature"] = features[i]
                    best["max_left_code"] = code
                    best["missing_goes_left"] = missing_goes_left
                    best["gain"] = gain
