"""The fields of bid events. Topics, files and the library share these declarations."""

from collections.abc import Callable

import numpy as np

from ..columnar.frame import Frame
from ..schema.fields import AmountField, FieldType, IdField, TimestampField
from ..schema.stream_time import compute_time_keys

BID_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "keyword": IdField(),
    "bidder_id": IdField(),
    "bid": AmountField(10**9, is_required=True),
}


def validate_bids(frame: Frame, reject_rows: Callable[[np.ndarray, str], None]) -> Frame:
    """Reject bids that round to 0, because tiers use the logarithm of a bid. Return `frame` unchanged."""
    reject_rows(frame["bid"] == 0, "bid: expected at least 0.000001, got less")
    return frame


def get_time_keys(frame: Frame) -> np.ndarray:
    """Return the key with which each bid advances its keyword's stream time."""
    return compute_time_keys(frame["ts"], frame["bidder_id"])
