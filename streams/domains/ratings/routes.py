"""The web routes of the ratings domain: predicted ratings, a user's current recommendations, and the cutoff.

The names of the classes and the route functions appear in the OpenAPI document.
"""

from typing import Annotated

import msgspec
import numpy as np
from fastapi import Query, Request, Response
from pydantic import Field

from ....models.columnar.string_column import StringColumn
from ....models.ratings.catalog import RATING_DECIMALS, RatingCatalog
from ....models.ratings.cutoff import CutoffPoint
from ....models.ratings.events import DEFAULT_CATALOG
from ....models.ratings.output_records import Recommended
from ....models.ratings.settings import MAX_RATING, MAX_TOP
from ....models.stats.rounding import round_decimals, round_statistic
from ...web.api import Api, ScopeResponse
from ...web.request_types import MAX_IDS, RequestBody, RequiredId
from .domain import RATINGS


class Prediction(msgspec.Struct):
    """A predicted rating, and in `error` its standard deviation. An unknown user or item is treated as an average one.

    A pair is `seen` if the user has rated the item, and `blocked` if that rating is "never again". It is `recommended`
    if it is not seen and its rating is at or above the cutoff.
    """

    user_id: str
    item_id: str
    rating: float
    error: float
    recommended: bool
    seen: bool
    blocked: bool
    known_user: bool
    known_item: bool


class ItemsToRate(RequestBody):
    """A user, and the items whose ratings to predict."""

    catalog: RequiredId = DEFAULT_CATALOG
    user_id: RequiredId
    item_ids: list[RequiredId] = Field(max_length=MAX_IDS)


class Predictions(ScopeResponse):
    """The predictions, in the order of `item_ids`."""

    predictions: list[Prediction]


class Recommendations(ScopeResponse):
    """The user's `items`, best first, and number of `ratings`. Without a `cutoff`, `reason` says why there are none."""

    user_id: str
    ratings: int
    cutoff: float | None
    reason: str | None
    items: list[Recommended]


class Cutoff(ScopeResponse):
    """The calibration of the last fit, and the current counts of `ratings`, `users` and `items`.

    `tried` is the number of newest ratings that were held out. Each was predicted and then learned.
    """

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
    at_cutoff: CutoffPoint | None
    curve: list[CutoffPoint]


def add_routes(api: Api) -> None:
    """Register the routes under `/v1/ratings`."""

    @api.register_route("GET", "/v1/ratings/predict", Prediction)
    async def predict(
        request: Request, user_id: RequiredId, item_id: RequiredId, catalog: RequiredId = DEFAULT_CATALOG
    ) -> Response:
        """Predict the rating that a user would give an item."""
        resolved = await api.resolve_scope(request, RATINGS, catalog)
        [prediction] = _predict_ratings(resolved.processor.catalog, user_id, [item_id])
        return resolved.build_response(prediction)

    @api.register_route("POST", "/v1/ratings/predict/many", Predictions)
    async def predict_many(request: Request, body: ItemsToRate) -> Response:
        """Predict the ratings that a user would give these items, for example to rank your own candidates."""
        resolved = await api.resolve_scope(request, RATINGS, body.catalog)
        predictions = _predict_ratings(resolved.processor.catalog, body.user_id, body.item_ids)
        return resolved.build_response(Predictions(predictions))

    @api.register_route("GET", "/v1/ratings/recommend", Recommendations)
    async def recommend(
        request: Request,
        user_id: RequiredId,
        catalog: RequiredId = DEFAULT_CATALOG,
        limit: Annotated[int | None, Query(ge=1, le=MAX_TOP, description="Overrides ratings.top")] = None,
        cutoff: Annotated[
            float | None, Query(ge=-MAX_RATING, le=MAX_RATING, description="Overrides the calibrated cutoff")
        ] = None,
    ) -> Response:
        """Return a user's currently best unrated items above the cutoff. An unknown user is treated as average."""
        resolved = await api.resolve_scope(request, RATINGS, catalog)
        return resolved.build_response(_recommend_items(resolved.processor.catalog, user_id, limit, cutoff))

    @api.register_route("GET", "/v1/ratings/cutoff", Cutoff)
    async def calibration(request: Request, catalog: RequiredId = DEFAULT_CATALOG) -> Response:
        """Return the calibrated cutoff, and the satisfaction, unhappy share and pairs per user at other cutoffs."""
        resolved = await api.resolve_scope(request, RATINGS, catalog)
        return resolved.build_response(msgspec.convert(resolved.processor.catalog.summarize_calibration(), Cutoff))


def _predict_ratings(catalog: RatingCatalog, user_id: str, item_ids: list[str]) -> list[Prediction]:
    user_column = StringColumn.from_strings([user_id] * len(item_ids))
    predictions = [
        Prediction(**row) for row in catalog.predict_ratings(user_column, StringColumn.from_strings(item_ids))
    ]
    ratings = _round_ratings([prediction.rating for prediction in predictions])
    errors = _round_ratings([prediction.error for prediction in predictions])
    for prediction, rating, error in zip(predictions, ratings, errors, strict=True):
        prediction.rating = rating
        prediction.error = error
    return predictions


def _recommend_items(catalog: RatingCatalog, user_id: str, limit: int | None, cutoff: float | None) -> Recommendations:
    user_column = StringColumn.from_strings([user_id])
    items = catalog.recommend_items(user_column, limit, cutoff)
    ratings = _round_ratings([item["rating"] for item in items])
    [user_code] = catalog.rating_log.user_ids.find_codes(user_column)
    calibration = catalog.current_fit.calibration
    if cutoff is None and calibration.cutoff is not None:
        cutoff = round_statistic(calibration.cutoff)
    return Recommendations(
        user_id=user_id,
        ratings=int(catalog.rating_log.rating_counts.rows[user_code]) if user_code >= 0 else 0,
        cutoff=cutoff,
        reason=calibration.reason if cutoff is None else None,
        items=[Recommended(item["item_id"], rating) for item, rating in zip(items, ratings, strict=True)],
    )


def _round_ratings(ratings: list[float]) -> list[float]:
    return round_decimals(np.array(ratings), RATING_DECIMALS).tolist()
