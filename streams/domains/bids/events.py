"""The input topic of the bids domain."""

from ....models.bids.events import BID_FIELDS, get_time_keys, validate_bids
from ...inputs.event_kind import EventKind

BID_EVENTS = EventKind(
    "bids",
    BID_FIELDS,
    scope_field="keyword",
    finalize_frame=validate_bids,
    get_time_keys=get_time_keys,
    erasure_fields={"bidder": "bidder_id"},
)
