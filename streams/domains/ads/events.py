"""The input topic of the ads domain."""

from ....models.ads.event_layout import is_refund
from ....models.ads.events import AD_FIELDS, HASHED_FIELDS, get_time_keys, validate_events
from ....models.columnar.frame import Frame
from ....state import frame_codec
from ...inputs.event_kind import EventKind

_REFUND_FRAME_FORMAT = 2


def _get_frame_format(frame: Frame) -> int:
    """Return the lowest stored format that can represent `frame`. A reader of format 1 does not support refunds."""
    return _REFUND_FRAME_FORMAT if is_refund(frame["value"]).any() else frame_codec.FORMAT


AD_EVENTS = EventKind(
    "ad-events",
    AD_FIELDS,
    scope_field="category",
    finalize_frame=validate_events,
    get_time_keys=get_time_keys,
    get_frame_format=_get_frame_format,
    erasure_fields={"user": "user_id"},
    hashed_fields=HASHED_FIELDS,
)
