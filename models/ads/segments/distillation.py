"""The default rule learner: fit a boosted model to the labels, then fit one small tree to its predictions."""

import numpy as np

from .boosting import BIN_COUNT, fit_and_predict
from .feature_encoding import MIN_LEVEL_SHARE
from .regression_tree import OrderedFeature, RegressionTree, grow_tree, order_by_code
from .reputation import is_reputation_informative
from .training_sample import EncodedFeature, SegmentTrainingSample

_FOLD_COUNT = 5
_PRIOR_CONVERSIONS = 3.0  # Shrinks a level's conversion rate towards that of the sample.


def fit_distilled_tree(sample: SegmentTrainingSample) -> RegressionTree:
    """Fit the tree. Reputation is used only if it adds information, because a rule that uses it needs an SQL join."""
    dataset = sample.dataset
    features = sample.features
    scores = _predict_boosted_scores(features, sample) if features else np.ones(len(sample.weights))
    if sample.reputation_features:
        column = dataset.get_column(dataset.context.reputation_feature)
        has_reputation = (column.numbers > 0)[column.codes]
        if is_reputation_informative(has_reputation, dataset.rows, dataset.labels, sample.weights, scores):
            features = features + sample.reputation_features
            scores = _predict_boosted_scores(features, sample)
    if not features:
        return RegressionTree([], {})
    return grow_tree([_order_feature(feature, scores, sample.weights) for feature in features], scores, sample.weights)


def _predict_boosted_scores(features: list[EncodedFeature], sample: SegmentTrainingSample) -> np.ndarray:
    """Return each row's conversion probability, corrected for the sampling and scaled to a weighted mean of 1."""
    labels = sample.dataset.labels
    weights = sample.weights
    folds = np.diff(sample.dataset.rows["user"], prepend=-1).astype(bool).cumsum() % _FOLD_COUNT
    columns = [
        _apply_target_encoding(feature, labels, folds) if feature.encoding.is_nominal else (feature.codes,) * 2
        for feature in features
    ]
    training_codes, prediction_codes = map(np.column_stack, zip(*columns, strict=True))
    probabilities = fit_and_predict(training_codes, prediction_codes, labels)
    sampling_ratio = weights[labels][0] / weights[~labels][0]
    probabilities = probabilities / (probabilities + (1 - probabilities) / sampling_ratio)
    return probabilities / np.average(probabilities, weights=weights)


def _apply_target_encoding(
    feature: EncodedFeature, labels: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each level by its binned conversion rate. Return out-of-fold codes to fit, and overall ones to apply."""
    level_count = feature.encoding.code_count
    cells = folds * level_count + feature.codes
    # The additional fold is empty, so its out-of-fold rates are the overall ones.
    shape = _FOLD_COUNT + 1, level_count
    row_counts = np.bincount(cells, minlength=shape[0] * level_count).reshape(shape)
    conversions = np.bincount(cells, labels, shape[0] * level_count).reshape(shape)
    rates = (conversions.sum(0) - conversions + _PRIOR_CONVERSIONS) / (
        row_counts.sum(0) - row_counts + _PRIOR_CONVERSIONS / labels.mean()
    )
    order = rates.argsort(axis=None, kind="stable")
    quantiles = row_counts.ravel()[order].cumsum().searchsorted(np.linspace(0, len(labels), BIN_COUNT)[1:-1])
    codes = (rates.ravel()[order[quantiles]].searchsorted(rates) + 1).astype(np.uint8)
    return codes.ravel()[cells], codes[_FOLD_COUNT][feature.codes]


def _order_feature(feature: EncodedFeature, scores: np.ndarray, weights: np.ndarray) -> OrderedFeature:
    """Rank a nominal feature's levels by mean score. Levels below MIN_LEVEL_SHARE of the weight rank lowest."""
    if not feature.encoding.is_nominal:
        return order_by_code(feature)
    level_weights = np.bincount(feature.codes, weights, feature.encoding.code_count)
    score_sums = np.bincount(feature.codes, weights * scores, feature.encoding.code_count)
    mean_scores = score_sums / np.where(level_weights >= MIN_LEVEL_SHARE * level_weights.sum(), level_weights, np.inf)
    return OrderedFeature(feature, mean_scores.argsort(kind="stable").argsort() + 1)
