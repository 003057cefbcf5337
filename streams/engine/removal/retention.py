"""What happens to a shard's expired events while they are retained on disk.

- *Readmission* moves those that are inside their window again back to an ordinary frame, and so into memory.
- An erasure or a cutoff removes events, without waiting for the grace period.
- Deletion drops a frame once `expiry_grace_days` have passed on the wall clock since its events expired.
"""

import asyncio
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ....models.columnar.frame import DAY_MS, Frame, concat_frames, take_rows
from ....models.columnar.id_interner import IdInterner
from ....models.schema.stream_time import NEVER
from ....state import frame_codec, journal
from ....state.journal import JOURNAL
from ....state.retained_frames import RetainedBlob, RetainedFrame, RetainedIndex, encode_retained
from ....state.store import Records, Store
from ...inputs.event_kind import EventKind
from ...monitoring import metrics
from ...wall_clock import get_wall_time_ms
from .erasure_set import ErasureSet

WindowStarts = Mapping[str, int]
"""The start of the window in milliseconds, for each scope whose events are to be readmitted."""


class RetentionReview(NamedTuple):
    """Retained frames to read again, and to rewrite as one if that changes anything."""

    topic: str
    frames: list[RetainedFrame]
    window_starts: WindowStarts


class RetentionReviewResult(NamedTuple):
    """`records` must be committed together. `readmitted_frames` are those of them that belong in memory."""

    records: Records
    readmitted_frames: list[tuple[bytes, bytes]]
    readmitted_count: int = 0
    erased_count: int = 0


class Retention:
    """Plans and computes the changes to a shard's retained frames. The caller commits the returned records.

    It belongs to the shard's event loop, and is used by one refresh at a time.
    """

    def __init__(
        self,
        store: Store,
        shard_index: int,
        event_kinds: Mapping[str, EventKind],
        erasures: ErasureSet,
        grace_days: float,
    ) -> None:
        self._store = store
        self._shard_index = shard_index
        self._event_kinds = event_kinds
        self._erasures = erasures
        self._grace_ms = grace_days * DAY_MS
        self.indexes = {topic: RetainedIndex(topic) for topic in event_kinds}

    @property
    def has_pending_work(self) -> bool:
        """Whether a retained frame lacks an erasure, or its grace period has ended."""
        return self.has_unerased_frames or any(map(self._list_overdue, self.indexes))

    @property
    def has_unerased_frames(self) -> bool:
        """Whether a retained frame lacks an erasure."""
        return any(map(self._list_unerased, self.indexes))

    def load_frame(self, topic: str, key: bytes, blob: bytes) -> dict[str, int]:
        """Index a stored retained frame, and return the time of its newest event in each scope."""
        events = frame_codec.decode_frame(blob)
        codes, scopes = IdInterner.factorize_column(events[self._event_kinds[topic].scope_field or ""])
        newest_ms = np.full(len(scopes), NEVER)
        np.maximum.at(newest_ms, codes, events["ts"])
        self.indexes[topic].register_frame(key, RetainedBlob(blob, len(codes), int(newest_ms.max())))
        return dict(zip(scopes.tolist(), newest_ms.tolist(), strict=True))

    def plan_readmission(self, topic: str, window_starts: WindowStarts) -> list[RetentionReview]:
        """Return a review of each frame of `topic` that may have events inside the windows of `window_starts`."""
        start_ms = min(window_starts.values())
        candidates = [frame for frame in self.indexes[topic].frames.values() if frame.newest_ms >= start_ms]
        return [RetentionReview(topic, [frame], window_starts) for frame in candidates]

    def plan_erasure(self, max_bytes: float) -> Iterator[RetentionReview]:
        """Yield reviews of the frames that lack an erasure, the most outdated first, for about `max_bytes` a topic."""
        for topic in self.indexes:
            remaining_bytes = max_bytes
            for frame in sorted(self._list_unerased(topic), key=lambda frame: frame.erasure_count):
                yield RetentionReview(topic, [frame], {})
                remaining_bytes -= frame.size_bytes
                if remaining_bytes <= 0:
                    break

    def plan_merges(self) -> Iterator[RetentionReview]:
        """Yield a review of each group of small frames that can be merged."""
        for topic, index in self.indexes.items():
            yield from (RetentionReview(topic, group, {}) for group in index.list_mergeable_groups())

    def delete_overdue(self) -> Records:
        """Return tombstones for the frames whose grace period has ended. No scope may need readmission."""
        records: Records = {}
        for topic, index in self.indexes.items():
            if overdue := self._list_overdue(topic):
                metrics.record_removed_events(topic, "deleted", sum(frame.row_count for frame in overdue))
                records |= index.remove_frames(overdue)
        return records

    async def run_review(self, review: RetentionReview) -> RetentionReviewResult:
        """Apply the erasures to the frames of `review`, and extract the events to readmit. Decodes on a thread."""
        index = self.indexes[review.topic]
        erasure_count = self._erasures.count_arrivals(self._event_kinds[review.topic])
        retained_blobs, result = await asyncio.to_thread(self._split_frames, review)
        if retained_blobs is None:
            review.frames[0].erasure_count = erasure_count
            return result
        expired_at_ms = max(frame.expired_at_ms for frame in review.frames)
        result.records.update(index.add_frames(retained_blobs, expired_at_ms, erasure_count))
        result.records.update(index.remove_frames(review.frames))
        metrics.record_removed_events(review.topic, "erased", result.erased_count)
        return result

    def _split_frames(self, review: RetentionReview) -> tuple[list[RetainedBlob] | None, RetentionReviewResult]:
        """Return the blobs that stay retained, or None if the single frame is unchanged, and the readmitted rest."""
        kind = self._event_kinds[review.topic]
        keys = [frame.key for frame in review.frames]
        blobs = [blob or b"" for blob in self._store.get_values(self._shard_index, JOURNAL, keys)]
        events = concat_frames([frame_codec.decode_frame(blob) for blob in blobs])
        is_erased = self._erasures.mask_erased_rows(kind, events)
        is_readmitted = _mask_inside_window(events, kind, review.window_starts) & ~is_erased
        is_retained = ~is_erased & ~is_readmitted
        if len(blobs) == 1 and is_retained.all():
            return None, RetentionReviewResult({}, [])
        frame_format = frame_codec.get_frame_format(blobs)
        readmitted = []
        if is_readmitted.any():
            for _, blob in frame_codec.encode_frame(take_rows(events, is_readmitted.nonzero()[0]), frame_format):
                # The key is marked as rewritten, so that a worker does not apply the frame again as new events.
                readmitted.append((journal.make_rewritten_key(journal.make_frame_key(kind.topic)), blob))
        result = RetentionReviewResult(dict(readmitted), readmitted, int(is_readmitted.sum()), int(is_erased.sum()))
        return encode_retained(take_rows(events, is_retained.nonzero()[0]), frame_format), result

    def _list_unerased(self, topic: str) -> list[RetainedFrame]:
        if not self.indexes[topic].frames:
            return []
        erasure_count = self._erasures.count_arrivals(self._event_kinds[topic])
        return [frame for frame in self.indexes[topic].frames.values() if frame.erasure_count < erasure_count]

    def _list_overdue(self, topic: str) -> list[RetainedFrame]:
        deadline_ms = get_wall_time_ms() - self._grace_ms
        return [frame for frame in self.indexes[topic].frames.values() if frame.expired_at_ms <= deadline_ms]


def _mask_inside_window(events: Frame, kind: EventKind, window_starts: WindowStarts) -> np.ndarray:
    codes, scopes = IdInterner.factorize_column(events[kind.scope_field or ""])
    starts_ms = np.array([window_starts.get(scope, -NEVER) for scope in scopes.tolist()])
    return events["ts"] >= starts_ms[codes]
