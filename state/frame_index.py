"""The index from row ids to the stored frames of one topic, and the rewriting of those frames.

Stored events are deleted only when their frames are rewritten. The caller marks rows with `FrameIndex.mark_rows`,
passes each group from `plan_rewrites` to `rewrite_frame_group`, and gives the result to `apply_rewrite`.
"""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from ..models.columnar.frame import Frame, concat_frames, split_by_label, take_rows
from . import frame_codec
from .journal import make_rewritten_key
from .retained_frames import RetainedBlob, encode_retained

_LARGE_FRAME_BYTES = frame_codec.MAX_FRAME_BYTES // 10  # Merging these would cost more than it saves in restores.
_MAX_GROUP_BYTES = frame_codec.MAX_FRAME_BYTES * 3 // 4
_MIN_GROUP_FRAMES = 8
_MAX_GROUP_FRAMES = 1000
_MAX_GROUP_ROW_ID_SPAN = 1 << 22  # A frame's bitmap covers its whole range of row ids, including deleted rows.

RewriteAction = Literal["delete", "retain", "rewrite"]
"""What a rewrite does with a row: drop it, move it to a retained frame, or keep it and only transform it."""


@dataclass(eq=False)
class FrameEntry:
    """What memory holds about one stored frame, including the changes that its next rewrite will make."""

    key: bytes
    size_bytes: int
    first_row_id: int
    row_bitmap: np.ndarray
    """One bit for each row id from `first_row_id` on, set if the frame holds that row."""
    deleted_row_ids: list[np.ndarray] = field(default_factory=list)
    expired_row_ids: list[np.ndarray] = field(default_factory=list)
    needs_rewrite: bool = False

    @classmethod
    def from_row_ids(cls, key: bytes, size_bytes: int, row_ids: np.ndarray) -> FrameEntry:
        """Create the entry of a frame that holds `row_ids`, which are ascending and not empty."""
        is_present = np.zeros(row_ids[-1] - row_ids[0] + 1, bool)
        is_present[row_ids - row_ids[0]] = True
        return cls(key, size_bytes, int(row_ids[0]), np.packbits(is_present))

    @property
    def end_row_id(self) -> int:
        """An exclusive upper bound on the frame's row ids."""
        return self.first_row_id + 8 * len(self.row_bitmap)

    def get_row_ids(self) -> np.ndarray:
        """Return the row id of each row of the frame, in order."""
        return self.first_row_id + np.unpackbits(self.row_bitmap).nonzero()[0]


class RewriteResult(NamedTuple):
    """The encoded frames that replace `old_entries`: ordinary ones for live rows, retained ones for expired rows."""

    old_entries: list[FrameEntry]
    new_frames: list[tuple[FrameEntry, bytes]]
    retained_blobs: list[RetainedBlob]


class FrameIndex:
    """Assigns row ids to one topic's events in order of arrival, and tracks which frame holds each row.

    A row keeps its id when it moves to another frame. Only adjacent frames are merged, so each frame covers one range
    of ids. Row ids are not stored: they are valid until the shard is loaded again.
    """

    def __init__(self) -> None:
        self.entries: list[FrameEntry] = []
        """In order of row id."""
        self.next_row_id = 0

    def add_frame(self, key: bytes, size_bytes: int, row_count: int) -> np.ndarray:
        """Index a new frame, and return the ids assigned to its rows."""
        row_ids = np.arange(self.next_row_id, self.next_row_id + row_count)
        self.entries.append(FrameEntry.from_row_ids(key, size_bytes, row_ids))
        self.next_row_id += row_count
        return row_ids

    def locate_row(self, row_id: int) -> tuple[bytes, int]:
        """Return the key of the frame that holds the live row `row_id`, and the row's index in that frame."""
        entry = self.entries[bisect_right(self.entries, row_id, key=lambda entry: entry.first_row_id) - 1]
        return entry.key, int(entry.get_row_ids().searchsorted(row_id))

    def mark_rows(self, row_ids: np.ndarray, action: RewriteAction) -> None:
        """Schedule `action` for `row_ids` in the next rewrite. Do not call while a rewrite is in progress."""
        entry_indexes = np.searchsorted([entry.first_row_id for entry in self.entries], row_ids, "right") - 1
        is_indexed = entry_indexes >= 0
        for entry_index, rows in split_by_label({"row_id": row_ids[is_indexed]}, entry_indexes[is_indexed]):
            entry = self.entries[entry_index]
            entry.needs_rewrite = True
            if action == "delete":
                entry.deleted_row_ids.append(rows["row_id"])
            elif action == "retain":
                entry.expired_row_ids.append(rows["row_id"])

    def plan_rewrites(self, uncommitted_keys: Container[bytes] = ()) -> Iterator[list[FrameEntry]]:
        """Yield the groups of adjacent frames to rewrite as one: those with marked rows, and runs of small frames.

        The frames in `uncommitted_keys` are not on disk yet, and are skipped.
        """
        group: list[FrameEntry] = []
        group_bytes = 0
        for entry in [entry for entry in self.entries if entry.key not in uncommitted_keys]:
            is_mergeable = entry.size_bytes < _LARGE_FRAME_BYTES or entry.needs_rewrite
            if not is_mergeable or not _fits_in_group(entry, group, group_bytes):
                if _is_worth_rewriting(group, is_at_capacity=is_mergeable):
                    yield group
                group = []
                group_bytes = 0
            if is_mergeable:
                group.append(entry)
                group_bytes += entry.size_bytes
        if _is_worth_rewriting(group, is_at_capacity=False):
            yield group

    def apply_rewrite(self, result: RewriteResult) -> None:
        """Replace the entries of a rewritten group with those of its new frames."""
        start = self.entries.index(result.old_entries[0])
        self.entries[start : start + len(result.old_entries)] = [entry for entry, _ in result.new_frames]


def rewrite_frame_group(
    group: list[FrameEntry], blobs: list[bytes], transform_rows: Callable[[Frame], Frame]
) -> RewriteResult:
    """Re-encode the frames of `group`, whose contents are `blobs`, without their deleted rows. Safe on any thread.

    `transform_rows` is applied to the live rows, and must keep their number and order.
    """
    row_ids = np.concatenate([entry.get_row_ids() for entry in group])
    is_deleted = _mask_listed_rows(row_ids, (entry.deleted_row_ids for entry in group))
    if is_deleted.all():
        return RewriteResult(group, [], [])
    is_expired = _mask_listed_rows(row_ids, (entry.expired_row_ids for entry in group)) & ~is_deleted
    events = concat_frames([frame_codec.decode_frame(blob) for blob in blobs])
    frame_format = frame_codec.get_frame_format(blobs)

    new_frames = []
    live_indexes = (~is_deleted & ~is_expired).nonzero()[0]
    if len(live_indexes):
        live_events = transform_rows(take_rows(events, live_indexes))
        for rows, blob in frame_codec.encode_frame(live_events, frame_format):
            key = make_rewritten_key(group[0].key)
            new_frames.append((FrameEntry.from_row_ids(key, len(blob), row_ids[live_indexes[rows]]), blob))
    return RewriteResult(group, new_frames, encode_retained(take_rows(events, is_expired.nonzero()[0]), frame_format))


def _fits_in_group(entry: FrameEntry, group: list[FrameEntry], group_bytes: int) -> bool:
    return not group or (
        len(group) < _MAX_GROUP_FRAMES
        and group_bytes + entry.size_bytes <= _MAX_GROUP_BYTES
        and entry.end_row_id - group[0].first_row_id <= _MAX_GROUP_ROW_ID_SPAN
    )


def _is_worth_rewriting(group: list[FrameEntry], *, is_at_capacity: bool) -> bool:
    """A group that is at capacity will never have more frames, so two are enough for a merge."""
    min_frame_count = 2 if is_at_capacity else _MIN_GROUP_FRAMES
    return len(group) >= min_frame_count or any(entry.needs_rewrite for entry in group)


def _mask_listed_rows(row_ids: np.ndarray, listed_row_ids: Iterable[list[np.ndarray]]) -> np.ndarray:
    return np.isin(row_ids, np.concatenate([row_ids[:0], *chain.from_iterable(listed_row_ids)]))
