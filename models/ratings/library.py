"""The rating model as a library: from a data frame or records to predictions, recommendations and a backtest."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from ..columnar.frame import Frame, split_by_column
from ..columnar.string_column import StringColumn
from ..protocol import run_refresh
from ..schema.fields import IdField
from ..schema.record_coercion import IdLike, coerce_frame, coerce_id, coerce_id_column, raise_for_rejected_rows
from ..schema.settings import validate_settings
from .catalog import CalibrationSummary, RatingCatalog, RatingPrediction, RecommendedItem
from .evaluation import DEFAULT_HOLDOUT, MIN_BACKTEST_RATINGS, CatalogBacktest, RatingsReport
from .events import DEFAULT_CATALOG, RATING_FIELDS, reject_off_scale_ratings
from .output_records import UserRecommendations
from .settings import MAX_TOP, RatingsSettings

_MAX_CATALOGS_IN_ERROR = 20


class Ratings:
    """Predictions and recommendations for a set of ratings. They equal those of the engine, but are not rounded.

    A catalog is fitted when it is first queried.

    Args:
        events: The first ratings, as for `learn`.
        settings: The scale and the parameters of the model.

    >>> stars = {"gem": 5, "fair": 4, "dud": 1}
    >>> rows = [dict(ts=1.7e9 + n, user_id=n, item_id=i, rating=r) for n in range(400) for i, r in stars.items()]
    >>> ratings = Ratings(rows)
    >>> round(ratings.predict("ann", "dud"), 1), [item["item_id"] for item in ratings.recommend("ann")]
    (1.0, ['gem', 'fair'])
    >>> ratings.learn([{"ts": "2026-01-05", "user_id": "ann", "item_id": "gem", "rating": 5}])
    >>> [item["item_id"] for item in ratings.recommend("ann")]
    ['fair']
    """

    def __init__(self, events: Any = (), *, settings: RatingsSettings | None = None) -> None:
        self._settings = validate_settings(settings or RatingsSettings())
        self._catalogs: dict[str, RatingCatalog] = {}
        self._fitted_names: set[str] = set()
        self._cached_backtests: dict[tuple[str, float], CatalogBacktest] = {}
        self.learn(events)

    @classmethod
    def from_frames(cls, frames: Iterable[Frame], settings: RatingsSettings) -> Ratings:
        """Create an instance from events that are already decoded."""
        ratings = cls(settings=settings)
        for frame in frames:
            ratings._add_frame(frame)
        return ratings

    @property
    def catalogs(self) -> list[str]:
        """The sorted names of the catalogs that have ratings."""
        return sorted(self._catalogs)

    def learn(self, events: Any) -> None:
        """Add a pandas or polars data frame, or mappings, with the fields of the topic `ratings`.

        A fitted catalog is updated incrementally. Raises BadRecordError for an invalid record, and then adds none.
        """
        if frame := coerce_frame(events, RATING_FIELDS):
            reject_off_scale_ratings(frame, raise_for_rejected_rows, self._settings)
            self._add_frame(frame)

    def refit(self) -> None:
        """Fit each catalog again at its next query, so that the results do not depend on the order of `learn` calls."""
        self._fitted_names.clear()

    def predict(self, user_id: IdLike, item_id: IdLike, catalog: IdLike = DEFAULT_CATALOG) -> float:
        """Return the expected rating. An unknown user or item is treated as an average one."""
        return self.predict_many([{"user_id": user_id, "item_id": item_id}], catalog)[0]["rating"]

    def predict_many(self, pairs: Any, catalog: IdLike = DEFAULT_CATALOG) -> list[RatingPrediction]:
        """Return the fields of `/v1/ratings/predict` for a data frame, or mappings, with `user_id` and `item_id`."""
        model = self._get_fitted_catalog(catalog)
        frame = coerce_frame(pairs, {"user_id": IdField(), "item_id": IdField()})
        return model.predict_ratings(frame["user_id"], frame["item_id"]) if frame else []

    def recommend(
        self,
        user_id: IdLike,
        catalog: IdLike = DEFAULT_CATALOG,
        *,
        limit: int | None = None,
        cutoff: float | None = None,
    ) -> list[RecommendedItem]:
        """Return the user's best unrated items above `cutoff`, which defaults to the calibrated cutoff."""
        if limit is not None and not 1 <= limit <= MAX_TOP:
            raise ValueError(f"limit: expected 1 to {MAX_TOP}, got {limit}")
        if cutoff is not None and math.isnan(cutoff):
            raise ValueError("cutoff: expected a number, got NaN")
        return self._get_fitted_catalog(catalog).recommend_items(coerce_id_column("user_id", user_id), limit, cutoff)

    def recommendations(self) -> Iterator[dict[str, Any]]:
        """Yield the records of `item-recommendations`, in order of catalog and user id."""
        for name in self.catalogs:
            model = self._get_fitted_catalog(name)
            user_ids = model.rating_log.user_ids.strings.tolist()
            rating_counts = model.rating_log.rating_counts.rows.tolist()
            for user_id, rating_count in sorted(zip(user_ids, rating_counts, strict=True)):
                items = model.recommend_items(StringColumn.from_strings([user_id]))
                yield dict(
                    zip(UserRecommendations.__struct_fields__, (name, user_id, items, rating_count), strict=True)
                )

    def cutoff(self, catalog: IdLike = DEFAULT_CATALOG) -> CalibrationSummary:
        """Return the calibrated cutoff, or the reason why there is none, and the results of other cutoffs."""
        return self._get_fitted_catalog(catalog).summarize_calibration()

    def evaluate(self, holdout: float = DEFAULT_HOLDOUT) -> RatingsReport:
        """Backtest on the newest `holdout` share, and return the report of `marketrank evaluate ratings --json`.

        Raises ValueError if no catalog has enough ratings.
        """
        reports = [backtest.build_report() for backtest in self._get_backtests(holdout)]
        if not reports:
            raise ValueError(f"a backtest needs a catalog with at least {MIN_BACKTEST_RATINGS} ratings")
        return {
            "holdout": holdout,
            "literal": self._settings.literal,
            "catalogs": reports,
            "skipped_catalogs": len(self._catalogs) - len(reports),
        }

    def predictions(self, holdout: float = DEFAULT_HOLDOUT) -> Iterator[tuple[Any, ...]]:
        """Yield a row of `evaluation.PREDICTION_COLUMNS` for each rating that the backtest tests."""
        return (row for backtest in self._get_backtests(holdout) for row in backtest.iter_predictions())

    def _add_frame(self, frame: Frame) -> None:
        self._cached_backtests.clear()
        for name, events in split_by_column(frame, "catalog"):
            if name not in self._catalogs:
                self._catalogs[name] = RatingCatalog(self._settings)
            self._catalogs[name].add_events(events)
            if name in self._fitted_names:
                self._catalogs[name].learn_new_ratings()

    def _get_fitted_catalog(self, catalog: IdLike) -> RatingCatalog:
        name = coerce_id("catalog", catalog)
        if name not in self._catalogs:
            raise ValueError(f"catalog: expected one of {self.catalogs[:_MAX_CATALOGS_IN_ERROR]}, got {name!r}")
        if name not in self._fitted_names:
            run_refresh(self._catalogs[name].prepare_refresh())
            self._fitted_names.add(name)
        return self._catalogs[name]

    def _get_backtests(self, holdout: float) -> list[CatalogBacktest]:
        if not 0 < holdout < 1:
            raise ValueError(f"holdout: expected a share above 0 and below 1, got {holdout}")
        names = [name for name in self.catalogs if len(self._catalogs[name].rating_log) >= MIN_BACKTEST_RATINGS]
        for name in names:
            if (name, holdout) not in self._cached_backtests:
                self._cached_backtests[name, holdout] = CatalogBacktest(name, self._catalogs[name], holdout)
        return [self._cached_backtests[name, holdout] for name in names]
