"""The backtest, which trains on a catalog's older ratings and predicts the newest, and the types of its report."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from msgspec import structs, to_builtins

from ..schema.timestamp_parser import format_timestamps
from ..stats.bootstrap import Estimate, estimate_mean, estimate_statistic
from ..stats.rounding import round_statistic
from .catalog import RatingCatalog
from .catalog_fit import CutoffCalibration, fit_model
from .cutoff import CutoffPointRecord, HoldoutPredictions
from .dataset import RatingDataset
from .settings import RatingsSettings

DEFAULT_HOLDOUT = 0.2
MIN_BACKTEST_RATINGS = 10
PREDICTION_COLUMNS = ("catalog", "ts", "user_id", "item_id", "rating", "predicted", "predicted_frozen", "recommended")
_ITEM_MEAN_PSEUDO_COUNT = 5
"""The `item_mean` baseline adds this many ratings at the global mean to each item."""


class MethodErrors(TypedDict):
    """One method's errors. `rmse_over_live` is its RMSE minus that of the method `live`."""

    rmse: Estimate
    mae: Estimate
    rmse_over_live: Estimate


class CatalogReport(TypedDict):
    """One catalog's backtest. `promised` is the cutoff's result at calibration, and `realised` in the test."""

    catalog: str
    learnt_ratings: int
    tested_ratings: int
    tested_from: str
    new_user_share: float
    new_item_share: float
    scale: list[float]
    liked: float
    liked_share: float
    target: float
    factors: int
    methods: dict[str, MethodErrors]
    cutoff: float | None
    reason: str | None
    promised: CutoffPointRecord | None
    realised: CutoffPointRecord | None
    curve: list[CutoffPointRecord]


class RatingsReport(TypedDict):
    """The result of `Ratings.evaluate`. `skipped_catalogs` counts those with too few ratings."""

    holdout: float
    literal: bool
    catalogs: list[CatalogReport]
    skipped_catalogs: int


class CatalogBacktest:
    """Every method's predictions for the newest `holdout` share of a catalog's ratings.

    The method `live` learns each tested rating after predicting it, like the incremental update. The others learn none.
    """

    def __init__(self, catalog_name: str, catalog: RatingCatalog, holdout: float) -> None:
        settings = catalog.settings
        dataset = catalog.build_dataset()
        training_count = min(max(round(dataset.rating_count * (1 - holdout)), 1), dataset.rating_count - 1)
        training = dataset.select_rows(slice(training_count))
        test = dataset.select_rows(slice(training_count, None))
        model = fit_model(training, settings)
        frozen_predictions = model.predict_ratings(test.user_indexes, test.item_indexes)
        live_predictions = model.learn_ratings(test.user_indexes, test.item_indexes, test.ratings)
        baselines = _predict_baselines(training, test, settings)

        self._catalog_name = catalog_name
        self._catalog = catalog
        self._training = training
        self._test = test
        self._predictions = {"live": live_predictions, "frozen": frozen_predictions, **baselines}
        self._factor_count = model.factor_count
        self._calibration = CutoffCalibration.from_dataset(training, settings)

    def build_report(self) -> CatalogReport:
        """Return each method's errors, and the precision of the calibrated cutoff and of other cutoffs."""
        training = self._training
        test = self._test
        cutoff = self._calibration.cutoff
        holdout = HoldoutPredictions(test.user_indexes, self._predictions["live"], test.ratings >= test.scale.liked)
        return {
            "catalog": self._catalog_name,
            "learnt_ratings": training.rating_count,
            "tested_ratings": test.rating_count,
            "tested_from": str(format_timestamps(test.ts[:1])[0]),
            "new_user_share": round_statistic(np.isin(test.user_indexes, training.user_indexes, invert=True).mean()),
            "new_item_share": round_statistic(np.isin(test.item_indexes, training.item_indexes, invert=True).mean()),
            "scale": [test.scale.low, test.scale.high],
            "liked": test.scale.liked,
            "liked_share": round_statistic(holdout.is_liked.mean()),
            "target": self._catalog.settings.target,
            "factors": self._factor_count,
            "methods": {method: self._estimate_errors(method) for method in self._predictions},
            "cutoff": None if cutoff is None else round_statistic(cutoff),
            "reason": self._calibration.reason,
            "promised": to_builtins(self._calibration.at_cutoff),
            "realised": to_builtins(holdout.evaluate_cutoff(cutoff)),
            "curve": to_builtins(holdout.compute_curve()),
        }

    def iter_predictions(self) -> Iterator[tuple[Any, ...]]:
        """Yield a row of `PREDICTION_COLUMNS` for each tested rating."""
        test = self._test
        rating_log = self._catalog.rating_log
        cutoff = self._calibration.cutoff
        is_recommended = self._predictions["live"] >= (np.inf if cutoff is None else cutoff)
        columns = (
            rating_log.user_ids.strings[test.user_codes[test.user_indexes]],
            rating_log.item_ids.strings[test.item_codes[test.item_indexes]],
            test.ratings,
            self._predictions["live"],
            self._predictions["frozen"],
            is_recommended.astype(int),
        )
        for row in zip(format_timestamps(test.ts), *(column.tolist() for column in columns), strict=True):
            yield (self._catalog_name, *row)

    def _estimate_errors(self, method: str) -> MethodErrors:
        errors = self._predictions[method] - self._test.ratings
        live_errors = self._predictions["live"] - self._test.ratings
        ones = np.ones(len(errors))
        return {
            "rmse": estimate_statistic(_compute_rmse, np.square(errors), ones),
            "mae": estimate_mean(np.abs(errors)),
            "rmse_over_live": estimate_statistic(_subtract_rmse, np.square(errors), np.square(live_errors), ones),
        }


def _predict_baselines(
    training: RatingDataset, test: RatingDataset, settings: RatingsSettings
) -> dict[str, np.ndarray]:
    mean, _ = training.compute_moments()
    item_count = len(training.item_codes)
    item_sums = np.bincount(training.item_indexes, training.ratings - mean, item_count)
    item_counts = np.bincount(training.item_indexes, minlength=item_count)

    def predict_with(**overrides: int | bool) -> np.ndarray:
        model = fit_model(training, structs.replace(settings, **overrides))
        return model.predict_ratings(test.user_indexes, test.item_indexes)

    return {
        "biases": predict_with(literal=False, factors=0),
        "literal": predict_with(literal=True),
        "item_mean": mean + (item_sums / (item_counts + _ITEM_MEAN_PSEUDO_COUNT))[test.item_indexes],
        "mean": np.full(test.rating_count, mean),
    }


def _compute_rmse(squared_error_sum: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.sqrt(squared_error_sum / count)


def _subtract_rmse(squared_error_sum: np.ndarray, other_sum: np.ndarray, count: np.ndarray) -> np.ndarray:
    return _compute_rmse(squared_error_sum, count) - _compute_rmse(other_sum, count)
