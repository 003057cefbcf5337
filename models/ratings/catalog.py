"""One catalog's ratings, model and recommendation lists, with their incremental update and their refresh."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
from msgspec import to_builtins

from ..columnar.frame import Frame
from ..columnar.growable_table import GrowableTable
from ..columnar.string_column import StringColumn
from ..protocol import Refresh
from ..schema.fields import MICROS_PER_UNIT
from ..stats.rounding import round_decimals, round_statistic
from .catalog_fit import CatalogFit
from .cutoff import CutoffPointRecord
from .dataset import RatingDataset
from .factor_model import FactorModel
from .rating_log import RatingIndex, RatingLog
from .scale import is_accepted_rating
from .settings import RatingsSettings

RATING_DECIMALS = 2
"""The precision of published ratings."""
_USERS_PER_BATCH = 1 << 14


class RatingPrediction(TypedDict):
    """The prediction for one pair. `error` is the standard deviation of the rating."""

    user_id: str
    item_id: str
    rating: float
    error: float
    recommended: bool
    seen: bool
    blocked: bool
    known_user: bool
    known_item: bool


class RecommendedItem(TypedDict):
    """An item, and the rating that the user is predicted to give it."""

    item_id: str
    rating: float


class CalibrationSummary(TypedDict):
    """A catalog's cutoff and its evidence. `tried` is the number of held-out ratings."""

    cutoff: float | None
    reason: str | None
    target: float
    liked: float
    scale: list[float]
    ratings: int
    users: int
    items: int
    factors: int
    tried: int
    rmse: float | None
    at_cutoff: CutoffPointRecord | None
    curve: list[CutoffPointRecord]


class CatalogRefreshResult(NamedTuple):
    """A fit to the first `row_count` rows of the event log, and the recommendations that follow from it."""

    fit: CatalogFit
    recommendations: GrowableTable
    row_count: int
    off_scale_count: int


class RatingCatalog:
    """The state of one catalog. It belongs to one thread. Only `compute_result` of its refresh may run on another.

    Attributes:
        off_scale_count: The number of stored ratings that the last fit excluded, because the scale has changed.
    """

    def __init__(self, settings: RatingsSettings) -> None:
        self.settings = settings
        self.rating_log = RatingLog()
        self.current_fit = CatalogFit.create_prior(settings)
        self.off_scale_count = 0
        self._recommendations = _create_recommendation_table(settings)
        self._learned_row_count = 0
        self._fitted_row_count = -1  # Until the first refresh.

    @property
    def recommendations(self) -> np.ndarray:
        """By user code: the codes of the `items`, best first and padded with -1, and their rounded `ratings`."""
        return self._recommendations.grow_to(len(self.rating_log.user_ids))

    def add_events(self, frame: Frame) -> None:
        """Store the ratings of `frame`. Before the first fit, the first frame sets the model's mean."""
        if not len(self.rating_log) and self._fitted_row_count < 0:
            _, ratings = self._convert_ratings(frame["rating"])
            if len(ratings):
                self.current_fit.model.mean = float(ratings.mean())
        self.rating_log.add_events(frame)

    def learn_new_ratings(self) -> np.ndarray:
        """Update the model with each new rating that is not superseded, and return the user code of each."""
        row_count = len(self.rating_log.event_log)
        events = self.rating_log.select_current_events(self._learned_row_count, row_count)
        self._learned_row_count = row_count
        self._learn_events(events)
        return events["user"]

    def update_scores(self) -> np.ndarray:
        """Learn the new ratings, recompute the recommendations of their users, and return those users' codes."""
        user_codes = np.unique(self.learn_new_ratings()).astype(np.int64)
        _fill_recommendations(self.recommendations, user_codes, self.current_fit, self.rating_log.index)
        return user_codes

    def prepare_refresh(self) -> Refresh[Any]:
        """Return a refresh that fits the catalog exactly to its current ratings, if they changed since the last fit."""
        rating_log = self.rating_log
        if self._fitted_row_count >= rating_log.last_changed_row:
            return _EmptyRefresh()
        return _CatalogRefresh(
            catalog=self,
            index=rating_log.copy_index(),
            user_ids=rating_log.user_ids.strings,
            item_ids=rating_log.item_ids.strings,
            row_count=len(rating_log.event_log),
            rating_count=len(rating_log),
        )

    def install_fit(self, result: CatalogRefreshResult) -> None:
        """Replace the fit and the recommendations with those of `result`.

        Ratings that were learned after its snapshot are learned again. Their users keep their current recommendations.
        """
        newer_events = self.rating_log.select_current_events(result.row_count, self._learned_row_count)
        previous_recommendations = self.recommendations
        self.current_fit = result.fit
        self.off_scale_count = result.off_scale_count
        self._recommendations = result.recommendations
        self._fitted_row_count = result.row_count
        self._learned_row_count = max(result.row_count, self._learned_row_count)
        self.recommendations[newer_events["user"]] = previous_recommendations[newer_events["user"]]
        self._learn_events(newer_events)

    def build_dataset(self) -> RatingDataset:
        """Return the current ratings as training data."""
        log = self.rating_log
        return RatingDataset.from_index(log.index, log.user_ids.strings, log.item_ids.strings, self.settings)

    def predict_ratings(self, user_ids: StringColumn, item_ids: StringColumn) -> list[RatingPrediction]:
        """Return a prediction for each pair. A pair that was rated "never again" is `blocked`, at the lowest rating."""
        model = self._grow_model()
        user_codes = self.rating_log.user_ids.find_codes(user_ids)
        item_codes = self.rating_log.item_ids.find_codes(item_ids)
        actual_ratings = self.rating_log.find_ratings(user_codes, item_codes)
        is_seen = ~np.isnan(actual_ratings)
        is_blocked = actual_ratings == self.settings.never_again_code
        ratings = np.where(is_blocked, model.scale.low, model.predict_ratings(user_codes, item_codes))
        cutoff = self.current_fit.calibration.cutoff
        columns = {
            "user_id": user_ids,
            "item_id": item_ids,
            "rating": ratings,
            "error": np.where(is_blocked, 0.0, model.predict_deviations(user_codes, item_codes)),
            "recommended": ~is_seen & (ratings >= (np.inf if cutoff is None else cutoff)),
            "seen": is_seen,
            "blocked": is_blocked,
            "known_user": user_codes >= 0,
            "known_item": item_codes >= 0,
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return cast(list[RatingPrediction], [dict(zip(columns, row, strict=True)) for row in rows])

    def recommend_items(
        self, user_id: StringColumn, limit: int | None = None, cutoff: float | None = None
    ) -> list[RecommendedItem]:
        """Return the best unrated items of the single user in `user_id`, from the current model.

        `limit` defaults to `settings.top`, and `cutoff` to the calibrated cutoff.
        """
        self._grow_model()
        user_codes = self.rating_log.user_ids.find_codes(user_id)
        if cutoff is None:
            cutoff = self.current_fit.calibration.cutoff
        [item_codes], [ratings] = self.current_fit.shortlist.find_top_items(
            user_codes, self.rating_log.index, limit or self.settings.top, cutoff
        )
        item_ids = self.rating_log.item_ids.strings[item_codes[item_codes >= 0]].tolist()
        pairs = zip(item_ids, ratings.tolist(), strict=False)  # The ratings are padded.
        return [{"item_id": item_id, "rating": rating} for item_id, rating in pairs]

    def summarize_calibration(self) -> CalibrationSummary:
        """Return the calibration of the last fit, with the current counts of ratings, users and items."""
        model = self.current_fit.model
        calibration = self.current_fit.calibration
        return {
            "cutoff": None if calibration.cutoff is None else round_statistic(calibration.cutoff),
            "reason": calibration.reason,
            "target": self.settings.target,
            "liked": model.scale.liked,
            "scale": [model.scale.low, model.scale.high],
            "ratings": len(self.rating_log),
            "users": len(self.rating_log.user_ids),
            "items": len(self.rating_log.item_ids),
            "factors": model.factor_count,
            "tried": calibration.holdout_count,
            "rmse": None if calibration.rmse is None else round_statistic(calibration.rmse),
            "at_cutoff": to_builtins(calibration.at_cutoff),
            "curve": to_builtins(list(calibration.curve)),
        }

    def _grow_model(self) -> FactorModel:
        """Give the current model a row for every user and item, and return it."""
        model = self.current_fit.model
        model.users.grow_to(len(self.rating_log.user_ids))
        model.items.grow_to(len(self.rating_log.item_ids))
        return model

    def _convert_ratings(self, rating_micros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the accepted ratings, and their values for training."""
        ratings = rating_micros / MICROS_PER_UNIT
        is_accepted = is_accepted_rating(ratings, self.settings)
        return is_accepted, self.current_fit.model.scale.replace_never_again(ratings[is_accepted], self.settings)

    def _learn_events(self, events: np.ndarray) -> None:
        is_accepted, ratings = self._convert_ratings(events["rating"])
        user_codes = events["user"][is_accepted].astype(np.int64)
        item_codes = events["item"][is_accepted].astype(np.int64)
        self._grow_model().learn_ratings(user_codes, item_codes, ratings)
        self.current_fit.shortlist.update_items(item_codes)


@dataclass(frozen=True)
class _CatalogRefresh:
    """A snapshot of a catalog's first `row_count` rows, of which `rating_count` are current ratings."""

    catalog: RatingCatalog
    index: RatingIndex
    user_ids: StringColumn
    item_ids: StringColumn
    row_count: int
    rating_count: int

    def compute_result(self) -> CatalogRefreshResult:
        settings = self.catalog.settings
        dataset = RatingDataset.from_index(self.index, self.user_ids, self.item_ids, settings)
        fit = CatalogFit.from_dataset(dataset, settings)
        del dataset  # Free it before the recommendations are allocated.
        user_count = len(self.user_ids)
        table = _create_recommendation_table(settings)
        for start in range(0, user_count, _USERS_PER_BATCH):
            user_codes = np.arange(start, min(start + _USERS_PER_BATCH, user_count))
            _fill_recommendations(table.grow_to(user_count), user_codes, fit, self.index)
        return CatalogRefreshResult(fit, table, self.row_count, self.rating_count - fit.rating_count)

    def apply_result(self, result: CatalogRefreshResult) -> None:
        self.catalog.install_fit(result)


class _EmptyRefresh:
    """The refresh of a catalog whose current ratings have not changed since its last fit."""

    def compute_result(self) -> None:
        return None

    def apply_result(self, result: None) -> None:
        pass


def _create_recommendation_table(settings: RatingsSettings) -> GrowableTable:
    return GrowableTable([("items", "i4", (settings.top,)), ("ratings", "f8", (settings.top,))], (-1, 0))


def _fill_recommendations(rows: np.ndarray, user_codes: np.ndarray, fit: CatalogFit, rated: RatingIndex) -> None:
    """Recompute the `rows` of a recommendation table for `user_codes`."""
    max_count = rows["items"].shape[1]
    item_codes, ratings = fit.shortlist.find_top_items(user_codes, rated, max_count, fit.calibration.cutoff)
    rows["items"][user_codes] = item_codes
    rows["ratings"][user_codes] = round_decimals(ratings, RATING_DECIMALS)
