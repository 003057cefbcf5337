"""The rule learner of `ads.literal`, the thesis's algorithms 3 to 5: boosting selects features, and a CART fits ROI."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from .pair_dataset import PairDataset
from .regression_tree import OrderedFeature, RegressionTree, build_rank_matrix, grow_tree, order_by_code
from .training_sample import EncodedFeature, SegmentTrainingSample

_MAX_LEVELS = 20


def fit_literal_tree(dataset: PairDataset, sample: SegmentTrainingSample) -> RegressionTree:
    """Fit each user's mean ROI over their pairs with a click, or over all if no click in `sample` has a return."""
    rows = dataset.rows
    sample_rows = sample.dataset.rows
    needs_click = (sample_rows["has_click"] & (sample_rows["roi"] > 0)).any()
    is_counted = rows["has_click"] | ~needs_click
    is_fitted = sample_rows["has_click"] | ~needs_click
    users, user_indices = np.unique(rows["user"][is_counted], return_inverse=True)
    mean_roi = np.bincount(user_indices, rows["roi"][is_counted]) / np.bincount(user_indices)  # Equation 3.4.
    targets = mean_roi[users.searchsorted(sample_rows["user"][is_fitted])]
    weights = sample.weights[is_fitted]
    features = [
        ordered
        for encoding, codes in sample.features + sample.reputation_features
        for ordered in _expand_one_hot(EncodedFeature(encoding, codes[is_fitted]))
    ]
    if not features or not np.ptp(targets):
        return RegressionTree([], {})
    targets /= np.average(targets, weights=weights)
    booster = GradientBoostingRegressor(n_estimators=40, subsample=0.5, max_features=0.3, random_state=0)
    importances = booster.fit(build_rank_matrix(features), targets, weights).feature_importances_
    min_importance = min(importances.mean(), importances.max())  # The mean of equal values can round above them.
    return grow_tree([features[index] for index in (importances >= min_importance).nonzero()[0]], targets, weights)


def _expand_one_hot(feature: EncodedFeature) -> Iterator[OrderedFeature]:
    """Yield a one-versus-rest feature for each frequent level of a nominal `feature`, and any other one unchanged."""
    if not feature.encoding.is_nominal:
        yield order_by_code(feature)
        return
    counts = np.bincount(feature.codes, minlength=feature.encoding.code_count)
    for code in (-counts).argsort(kind="stable")[: min(_MAX_LEVELS, np.count_nonzero(counts))]:
        yield OrderedFeature(feature, 1 + (np.arange(len(counts)) == code))
