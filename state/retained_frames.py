"""Retained frames: events outside their window, which stay on disk for a grace period but are not in memory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..models.columnar.frame import HOUR_MS, Frame
from . import frame_codec, journal
from .store import Records

_SMALL_FRAME_BYTES = frame_codec.MAX_FRAME_BYTES // 10
_MERGED_FRAME_COUNT = 16


class RetainedBlob(NamedTuple):
    """An encoded frame of expired events, and the time of its newest event."""

    blob: bytes
    row_count: int
    newest_ms: int


@dataclass(slots=True, eq=False)
class RetainedFrame:
    """The index entry of a retained frame. The shard's first `erasure_count` erasures have been applied to it."""

    key: bytes
    size_bytes: int
    row_count: int
    newest_ms: int
    expired_at_ms: int
    erasure_count: int


def encode_retained(events: Frame, frame_format: int) -> list[RetainedBlob]:
    """Encode the expired `events` as retained frames. No events give no frames."""
    if not len(events["ts"]):
        return []
    return [
        RetainedBlob(blob, rows.stop - rows.start, int(events["ts"][rows].max()))
        for rows, blob in frame_codec.encode_frame(events, frame_format)
    ]


class RetainedIndex:
    """One topic's retained frames in one shard. Methods that return records expect the caller to commit them."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self.frames: dict[bytes, RetainedFrame] = {}

    @property
    def row_count(self) -> int:
        """The number of events in all retained frames."""
        return sum(frame.row_count for frame in self.frames.values())

    def register_frame(self, key: bytes, retained: RetainedBlob, erasure_count: int = 0) -> None:
        """Index a frame that is stored under `key`."""
        self.frames[key] = RetainedFrame(
            key,
            len(retained.blob),
            retained.row_count,
            retained.newest_ms,
            journal.parse_arrival_ms(key),
            erasure_count,
        )

    def add_frames(self, blobs: Iterable[RetainedBlob], expired_at_ms: int, erasure_count: int = 0) -> Records:
        """Index `blobs` under new keys, and return the journal records that store them."""
        records: Records = {}
        for retained in blobs:
            key = journal.make_retained_key(self._topic, expired_at_ms)
            self.register_frame(key, retained, erasure_count)
            records[key] = retained.blob
        return records

    def remove_frames(self, removed: Iterable[RetainedFrame]) -> Records:
        """Drop the frames in `removed` from the index, and return their tombstones."""
        return {self.frames.pop(frame.key).key: None for frame in removed}

    def list_mergeable_groups(self) -> list[list[RetainedFrame]]:
        """Return groups of small frames that expired in the same hour. Sporadic late events create many."""
        by_hour = defaultdict(list)
        for frame in self.frames.values():
            if frame.size_bytes < _SMALL_FRAME_BYTES:
                by_hour[frame.expired_at_ms // HOUR_MS].append(frame)
        return [
            small_frames[start : start + _MERGED_FRAME_COUNT]
            for small_frames in by_hour.values()
            for start in range(0, len(small_frames) - _MERGED_FRAME_COUNT + 1, _MERGED_FRAME_COUNT)
        ]
