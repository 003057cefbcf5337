"""Rewrites a shard's stored frames. Except for a purge, this is the only way in which stored events are deleted."""

import asyncio
from itertools import chain

from ....models.columnar.frame import Frame
from ....state.frame_index import FrameEntry, rewrite_frame_group
from ....state.journal import JOURNAL
from ....state.store import Records
from ...wall_clock import get_wall_time_ms
from ..committer import ShardCommitter, TableChanges
from ..removal.retention import RetentionReview

_COMMIT_BYTES = 4 << 20  # Rewritten frames are committed once they reach this size.


class FrameRewriter:
    """Moves events between a shard's ordinary and retained frames, and deletes them from both.

    A new frame is committed together with the tombstones of the frames that it replaces, so a crash loses no event.
    The caller must hold the shard's refresh lock.
    """

    def __init__(self, committer: ShardCommitter) -> None:
        self._committer = committer
        self._shard = committer.shard

    async def rewrite_frames(self) -> None:
        """Apply the removals that `Shard.collect_removals` has marked to the ordinary frames, and merge small ones."""
        shard = self._shard
        # Stream times and links are stored first, because the rewrite may delete the events that determined them.
        await self._committer.commit_changes(lambda: [(JOURNAL, shard.time_states.take_records())], update_mode="none")
        await self._committer.commit_in_chunks(shard.take_link_records())
        async with self._committer.pause_commits() as uncommitted_frames:
            groups = [
                (topic, group)
                for topic, frame_index in shard.frame_indexes.items()
                for group in frame_index.plan_rewrites(uncommitted_frames)
            ]
        records: Records = {}
        for topic, group in groups:
            records |= await self._rewrite_group(topic, group)
            self._committer.record_progress()
            if sum(len(blob) for blob in records.values() if blob) >= _COMMIT_BYTES:
                await self._committer.commit_journal_records(records)
                records = {}
        if records:
            await self._committer.commit_journal_records(records)

    async def readmit_events(self) -> None:
        """Move the retained events that are inside their window again to ordinary frames, and so into memory."""
        window_starts_by_topic = self._shard.begin_readmission()
        if not window_starts_by_topic:
            return
        await self.rewrite_frames()
        for topic, window_starts in window_starts_by_topic.items():
            for review in self._shard.retention.plan_readmission(topic, window_starts):
                await self._commit_review(review)

    async def delete_overdue_frames(self) -> None:
        """Delete the retained frames whose grace period has ended. No scope may need readmission."""
        tombstones = self._shard.retention.delete_overdue()
        if tombstones:
            self._shard.pending_work.record_deletions()
            await self._committer.commit_journal_records(tombstones)

    async def review_retained_frames(self, max_erasure_bytes: float) -> None:
        """Apply new erasures to about `max_erasure_bytes` of each topic's retained frames, and merge small ones."""
        retention = self._shard.retention
        for review in chain(retention.plan_erasure(max_erasure_bytes), retention.plan_merges()):
            await self._commit_review(review)

    async def _rewrite_group(self, topic: str, group: list[FrameEntry]) -> Records:
        """Return the records of the new frames, followed by the tombstones of `group`."""
        self._committer.check_running()
        shard = self._shard

        def blank_erased_ids(frame: Frame) -> Frame:
            blanked_frame, _ = shard.erasures.blank_erased_ids(shard.domains.event_kinds[topic], frame)
            return blanked_frame

        old_keys = [entry.key for entry in group]
        blobs = [blob or b"" for blob in shard.store.get_values(shard.index, JOURNAL, old_keys)]
        result = await asyncio.to_thread(rewrite_frame_group, group, blobs, blank_erased_ids)
        shard.frame_indexes[topic].apply_rewrite(result)
        retained_records = shard.retention.indexes[topic].add_frames(result.retained_blobs, get_wall_time_ms())
        return retained_records | {entry.key: blob for entry, blob in result.new_frames} | dict.fromkeys(old_keys)

    async def _commit_review(self, review: RetentionReview) -> None:
        self._committer.check_running()
        shard = self._shard
        result = await shard.retention.run_review(review)
        shard.readmitted_count += result.readmitted_count
        if result.erased_count:
            shard.pending_work.record_deletions()
            await self._committer.commit_in_chunks(shard.take_link_records())

        def apply_result() -> TableChanges:
            shard.apply_frames(result.readmitted_frames)
            yield JOURNAL, result.records

        if result.records:
            await self._committer.commit_changes(apply_result, update_mode="none")
        self._committer.record_progress()
