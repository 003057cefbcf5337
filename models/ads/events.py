"""The fields of ad events and their validation, shared by topics, files and the library."""

from collections.abc import Callable

import numpy as np

from ..columnar.frame import ABSENT, Frame
from ..schema.fields import AmountField, ChoiceField, FeatureSetField, FieldType, IdField, TimestampField
from ..schema.stream_time import NEVER, compute_time_keys
from .event_layout import CONVERSION, EVENT_TYPES, VOID

_MAX_AMOUNT = 10**9

AD_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "type": ChoiceField(EVENT_TYPES),
    "user_id": IdField(),
    "advertiser_id": IdField(),
    "category": IdField(),
    "line_item_id": IdField(default=""),
    "cost": AmountField(_MAX_AMOUNT),
    "value": AmountField(_MAX_AMOUNT, min_value=-_MAX_AMOUNT),
    "event_id": IdField(default=""),
    "features": FeatureSetField(),
}
HASHED_FIELDS = ("event_id", "features")
"""The fields of which a CategoryGraph keeps only the hashes."""


def validate_events(frame: Frame, reject_rows: Callable[[np.ndarray, str], None]) -> Frame:
    """Call `reject_rows(mask, message)` for each cross-field rule. Return `frame` with `value` only on conversions."""
    types = frame["type"]
    lacks_line_item = frame["line_item_id"].get_byte_lengths() == 0
    lacks_event_id = frame["event_id"].get_byte_lengths() == 0
    reject_rows((types < CONVERSION) & lacks_line_item, "line_item_id: required for this type")
    reject_rows((types == VOID) & lacks_event_id, "event_id: required for a void")
    return frame | {"value": np.where(types == CONVERSION, frame["value"], ABSENT)}


def get_time_keys(frame: Frame) -> np.ndarray:
    """Return each event's time key. Voids do not move stream time."""
    keys = compute_time_keys(frame["ts"], frame["user_id"], frame["line_item_id"], frame["type"], frame["event_id"])
    return np.where(frame["type"] == VOID, NEVER, keys)
