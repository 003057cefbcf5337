"""The fields of a display event, shared by topics, files and the library."""

from collections.abc import Callable

import numpy as np

from ..columnar.frame import Frame
from ..schema.fields import AmountField, BooleanField, FeatureSetField, FieldType, IdField, TimestampField
from ..schema.stream_time import compute_time_keys
from .identity import hash_event_ids

DEFAULT_PLACEMENT = "default"
PROPENSITY_UNIT = 10**12
"""The integer that stands for a propensity of 1 in a frame."""

DISPLAY_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "item_id": IdField(),
    "clicked": BooleanField(),
    "user_id": IdField(default=""),
    "propensity": AmountField(1, unit=PROPENSITY_UNIT),
    "features": FeatureSetField(),
    "item_features": FeatureSetField(),
    "event_id": IdField(default=""),
    "placement": IdField(default=DEFAULT_PLACEMENT),
}


def reject_zero_propensities(frame: Frame, reject_rows: Callable[[np.ndarray, str], None]) -> Frame:
    """Call `reject_rows` with a mask of the rows whose propensity is 0, and return `frame` unchanged."""
    reject_rows(frame["propensity"] == 0, "propensity: expected a number above 0, since the item was shown, got 0")
    return frame


def get_time_keys(frame: Frame) -> np.ndarray:
    """Return the time keys of the displays. The column `event_id` may hold strings or their hashes."""
    return compute_time_keys(frame["ts"], frame["user_id"], frame["item_id"], hash_event_ids(frame)["event_id"])
