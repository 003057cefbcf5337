"""Times the boosting and the regression tree of the segment rules beside scikit-learn's, on one thread.

Both sides get the same codes and hyperparameters. A retraining fits one model of each kind for every scope with its own
rules, and most scopes are small.
"""

import argparse
import timeit
from collections.abc import Callable

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from marketrank.models.ads.segments.boosting import fit_and_predict
from marketrank.models.ads.segments.feature_column import FeatureColumn
from marketrank.models.ads.segments.feature_encoding import fit_numeric_encoding
from marketrank.models.ads.segments.regression_tree import MAX_LEAVES, build_rank_matrix, grow_tree, order_by_code
from marketrank.models.ads.segments.training_sample import EncodedFeature

FEATURE_COUNT = 20
REPEAT_COUNT = 5


def measure_ms(function: Callable[[], object]) -> float:
    """Return the shortest of REPEAT_COUNT runs, which excludes compilation."""
    return 1000 * min(timeit.repeat(function, number=1, repeat=REPEAT_COUNT))


def compare_learners(row_count: int) -> None:
    rng = np.random.default_rng(0)
    weights = np.ones(row_count)
    features = []
    for index in range(FEATURE_COUNT):
        column = FeatureColumn.from_strings(map(str, rng.integers(30, size=row_count)))
        [encoding] = fit_numeric_encoding(f"feature{index}", column, weights)
        features.append(order_by_code(EncodedFeature(encoding, encoding.encode_column(column))))
    codes = build_rank_matrix(features)
    labels = rng.random(row_count) < 0.02 + 0.15 * (codes[:, 0] > 20) + 0.004 * codes[:, 1]
    scores = fit_and_predict(codes, codes, labels)
    scores /= scores.mean()
    booster = HistGradientBoostingClassifier(
        learning_rate=0.08,
        max_iter=60,
        max_depth=3,
        min_samples_leaf=50,
        l2_regularization=10,
        max_features=0.5,
        early_stopping=False,
        random_state=0,
    )
    tree = DecisionTreeRegressor(
        max_leaf_nodes=MAX_LEAVES, min_weight_fraction_leaf=0.01, min_impurity_decrease=0.001 * scores.var()
    )
    comparisons = {
        "boosting": (
            lambda: fit_and_predict(codes, codes, labels),
            lambda: booster.fit(codes, labels).predict_proba(codes),
        ),
        "tree": (lambda: grow_tree(features, scores, weights), lambda: tree.fit(codes, scores, weights)),
    }
    for name, (fit_marketrank, fit_sklearn) in comparisons.items():
        times = f"{measure_ms(fit_marketrank):.1f} ms; scikit-learn {measure_ms(fit_sklearn):.1f} ms"
        print(f"{name}, {row_count:,} rows: {times}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 30_000], help="the sizes of the training samples")
    arguments = parser.parse_args()
    threadpool_limits(1)
    for row_count in arguments.rows:
        compare_learners(row_count)
