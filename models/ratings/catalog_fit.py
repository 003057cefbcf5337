"""Fits everything that recommendations need to a catalog's ratings: the model, the shortlist and the cutoff."""

from typing import NamedTuple

import numpy as np

from .cutoff import MIN_PAIRS, CutoffPoint, HoldoutPredictions
from .dataset import RatingDataset
from .factor_model import FactorModel
from .literal_fit import fit_literal_model
from .scale import RatingScale
from .settings import RatingsSettings
from .shortlist import ItemShortlist, select_candidate_items
from .variational_fit import create_prior_model, fit_variational_model

_HOLDOUT_DIVISOR = 10
MIN_CALIBRATION_RATINGS = MIN_PAIRS * _HOLDOUT_DIVISOR


def fit_model(dataset: RatingDataset, settings: RatingsSettings) -> FactorModel:
    """Fit the model that `settings` select. Its rows are the user and item indexes of `dataset`."""
    if settings.literal:
        return fit_literal_model(dataset, settings.factors, settings.literal_l1)
    return fit_variational_model(dataset, settings.factors)


class CutoffCalibration(NamedTuple):
    """The result of predicting and then learning each of the newest tenth of the ratings."""

    cutoff: float | None = None
    reason: str | None = "the first fit is still to come"
    """Why there is no cutoff."""
    holdout_count: int = 0
    rmse: float | None = None
    at_cutoff: CutoffPoint | None = None
    curve: tuple[CutoffPoint, ...] = ()

    @classmethod
    def from_dataset(cls, dataset: RatingDataset, settings: RatingsSettings) -> CutoffCalibration:
        """Fit a model to the older ratings of `dataset`, and calibrate the cutoff on the newest tenth."""
        rating_count = dataset.rating_count
        if rating_count < MIN_CALIBRATION_RATINGS:
            return cls(reason=f"a cutoff needs {MIN_CALIBRATION_RATINGS} ratings, and the catalog has {rating_count}")
        training_count = rating_count - rating_count // _HOLDOUT_DIVISOR
        holdout = dataset.select_rows(slice(training_count, None))
        model = fit_model(dataset.select_rows(slice(training_count)), settings)
        predicted_ratings = model.learn_ratings(holdout.user_indexes, holdout.item_indexes, holdout.ratings)
        is_liked = holdout.ratings >= dataset.scale.liked
        predictions = HoldoutPredictions(holdout.user_indexes, predicted_ratings, is_liked)
        cutoff = predictions.find_cutoff(settings.target)
        reason = (
            f"at no cutoff is it sure that {100 * settings.target:g}% (ratings.target) "
            f"are rated {dataset.scale.liked:g} or more (ratings.liked)"
        )
        return cls(
            cutoff=cutoff,
            reason=reason if cutoff is None else None,
            holdout_count=holdout.rating_count,
            rmse=float(np.sqrt(np.square(predicted_ratings - holdout.ratings).mean())),
            at_cutoff=predictions.evaluate_cutoff(cutoff),
            curve=tuple(predictions.compute_curve()),
        )


class CatalogFit(NamedTuple):
    """A fit to `rating_count` ratings. The rows of `model` are the user and item codes of the rating log."""

    model: FactorModel
    shortlist: ItemShortlist
    calibration: CutoffCalibration
    rating_count: int

    @classmethod
    def create_prior(cls, settings: RatingsSettings) -> CatalogFit:
        """Return a fit to no ratings, which predicts the middle of the accepted range and recommends nothing."""
        model = create_prior_model(sum(settings.accepted_range) / 2, RatingScale.from_ratings(np.zeros(0), settings))
        return cls(model, ItemShortlist(model, np.zeros(0, np.int64)), CutoffCalibration(), 0)

    @classmethod
    def from_dataset(cls, dataset: RatingDataset, settings: RatingsSettings) -> CatalogFit:
        """Calibrate the cutoff, and then fit the model to all ratings of `dataset`."""
        calibration = CutoffCalibration.from_dataset(dataset, settings)
        model = fit_model(dataset, settings)
        rated_items = np.bincount(dataset.item_indexes).nonzero()[0]
        candidate_codes = dataset.item_codes[select_candidate_items(model, rated_items)]
        model.users.permute_rows(dataset.user_codes)
        model.items.permute_rows(dataset.item_codes)
        return cls(model, ItemShortlist(model, candidate_codes), calibration, dataset.rating_count)
