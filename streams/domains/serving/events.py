"""The input of the serving domain: displays and their clicks."""

from ....models.serving.events import DISPLAY_FIELDS, get_time_keys, reject_zero_propensities
from ....models.serving.identity import (
    CopyCounter,
    compute_request_keys,
    find_anonymous_rows,
    hash_event_ids,
    set_copy_numbers,
)
from ...inputs.event_kind import CopyNumbering, ErasureLink, EventKind

# A click often has the `event_id` and `item_id` of its display, but no `user_id`.
_DISPLAY_LINK = ErasureLink(
    "user", lambda frame: compute_request_keys(hash_event_ids(frame)), is_any_event_evidence=False
)

DISPLAYS = EventKind(
    "displays",
    DISPLAY_FIELDS,
    scope_field="placement",
    finalize_frame=reject_zero_propensities,
    get_time_keys=get_time_keys,
    erasure_fields={"user": "user_id"},
    erasure_link=_DISPLAY_LINK,
    prepare_for_memory=hash_event_ids,
    copy_numbering=CopyNumbering(find_anonymous_rows, set_copy_numbers, lambda: CopyCounter().number_copies),
)
