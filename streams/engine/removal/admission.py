"""Admission: an event counts if it is inside its scope's window and no erasure covers it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ....models.columnar.frame import ROW_ID, Frame, take_rows
from ....models.schema.stream_time import NEVER
from ...inputs.event_kind import EventKind
from .erasure_set import ErasureSet

RemovalCause = Literal["repeated", "expired", "erased", "blanked"]
"""Why stored rows must change. The values are also metric labels.

`repeated` and `erased` rows are deleted, `expired` rows move to retained frames, and `blanked` rows lose an erased id.
"""


class Removal(NamedTuple):
    """Rows of one topic that the next rewrite of their frames must remove or change."""

    topic: str
    cause: RemovalCause
    row_ids: np.ndarray
    newest_ms: int = NEVER
    """The time of the newest of the rows, if it is known."""
    is_on_arrival: bool = False
    """Whether the cause already applied when the rows arrived."""


def admit_events(
    kind: EventKind,
    frame: Frame,
    window_start_ms: int,
    erasures: ErasureSet,
    scope_name: str | None = None,
    report_removal: Callable[[Removal], None] | None = None,
) -> Frame | None:
    """Return the events of `frame` that count, with erased ids blanked, or None if no event counts.

    `scope_name` is required if `frame` has no scope column.
    `report_removal` is called once for each cause that applies to any row. It requires a `ROW_ID` column in `frame`.
    """
    is_erased = erasures.mask_erased_rows(kind, frame, scope_name)
    is_expired = (frame["ts"] < window_start_ms) & ~is_erased
    frame, is_blanked = erasures.blank_erased_ids(kind, frame, scope_name)
    is_rejected = is_expired | is_erased
    if not (is_rejected | is_blanked).any():
        return frame
    if report_removal:
        masks: dict[RemovalCause, np.ndarray] = {"expired": is_expired, "erased": is_erased, "blanked": is_blanked}
        for cause, mask in masks.items():
            if mask.any():
                report_removal(Removal(kind.topic, cause, frame[ROW_ID][mask], int(frame["ts"][mask].max())))
    return None if is_rejected.all() else take_rows(frame, (~is_rejected).nonzero()[0])
