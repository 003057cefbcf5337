"""Keeps a frame out of the journal until every worker of the group can read its format."""

from ...models.columnar.frame import Frame
from ..inputs.event_kind import EventKind


class FrameFormatError(Exception):
    """Some worker cannot read a frame's format. The same events can be written once every worker is upgraded."""


def check_frame_format(kind: EventKind, frame: Frame | None, readable_format: int) -> None:
    """Raise `FrameFormatError` if `frame` needs a later format than `readable_format`, which all workers read."""
    if not frame:
        return
    required_format = kind.get_frame_format(frame)
    if required_format > readable_format:
        raise FrameFormatError(
            f"some {kind.topic} need frame format {required_format}, but the group is only known to read format "
            f"{readable_format}: every worker must be upgraded and have joined it"
        )
