"""The fields of a rating event, shared by topics, files and the library."""

from collections.abc import Callable

import numpy as np

from ..columnar.frame import Frame
from ..schema.fields import MICROS_PER_UNIT, AmountField, FieldType, IdField, TimestampField
from .scale import is_accepted_rating
from .settings import MAX_RATING, RatingsSettings

DEFAULT_CATALOG = "default"
_MAX_NAMED_VALUES = 16
"""The number of distinct off-scale ratings that a frame's rejection reasons name. Each costs a scan of the frame."""

RATING_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "user_id": IdField(),
    "item_id": IdField(),
    "rating": AmountField(MAX_RATING, min_value=-MAX_RATING, is_required=True),
    "catalog": IdField(default=DEFAULT_CATALOG),
}


def reject_off_scale_ratings(
    frame: Frame, reject_rows: Callable[[np.ndarray, str], None], settings: RatingsSettings
) -> None:
    """Call `reject_rows` with masks of the rows whose rating `settings` do not accept, and the reasons."""
    ratings = frame["rating"] / MICROS_PER_UNIT
    is_off_scale = ~is_accepted_rating(ratings, settings)
    if not is_off_scale.any():
        return
    low, high = settings.accepted_range
    expected = f"rating: expected {low:.12g} to {high:.12g} (ratings.scale)"
    if not np.isnan(settings.never_again_code):
        expected += f" or {settings.never_again_code:.12g} (ratings.never_again)"
    for value in list(dict.fromkeys(ratings[is_off_scale].tolist()))[:_MAX_NAMED_VALUES]:
        reject_rows(ratings == value, f"{expected}, got {value:.12g}")
    reject_rows(is_off_scale, f"{expected}, got another number")
