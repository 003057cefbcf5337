"""One refresh of a shard, which makes the published scores equal to those that its events imply."""

import math
from itertools import chain

from ..committer import ShardCommitter
from ..scope import Scope
from .frame_rewriter import FrameRewriter

_MAX_LIVE_ERASURE_BYTES = 16 << 20  # Of retained frames in one refresh, which is about a second of work.


class RefreshTask:
    """Refreshes the scopes that changed, while commits of new events go on. A shard runs one task at a time.

    If `is_live`, the task also runs the pending incremental updates, and bounds the work that could delay queries.
    """

    def __init__(self, committer: ShardCommitter, *, is_live: bool) -> None:
        self._committer = committer
        self._shard = committer.shard
        self._rewriter = FrameRewriter(committer)
        self._is_live = is_live

    async def refresh_shard(self) -> None:
        """Run the whole refresh. If this raises, the caller must stop the committer."""
        await self._run_steps()
        # An erased retained event may be linked to other events. A live shard leaves those to its next refresh.
        while not self._is_live and self._has_newly_covered_events():
            await self._run_steps()

    def _has_newly_covered_events(self) -> bool:
        scopes = self._shard.pending_work.scopes_awaiting_refresh
        return self._shard.retention.has_unerased_frames or any(scope.has_newly_covered_events for scope in scopes)

    async def _run_steps(self) -> None:
        shard = self._shard
        pending_work = shard.pending_work

        # 1. Bring every event that counts into memory.
        await self._committer.commit_changes(update_mode="all" if self._is_live else "none")
        await self._rewriter.readmit_events()

        # 2. Recompute the scopes that changed, and publish the records that differ.
        batch = pending_work.begin_refresh()
        for scope in batch.scopes:
            await self._refresh_scope(scope)
        changes = chain.from_iterable(scope.diff_all_records(shard.published_records) for scope in batch.scopes)
        await self._committer.commit_in_chunks(changes, is_live=self._is_live)
        pending_work.finish_refresh(batch)

        # 3. Remove the events that stopped counting from the stored frames.
        shard.collect_removals(batch.scopes)
        await self._rewriter.rewrite_frames()
        await self._maintain_retained_frames(batch.scopes)
        if pending_work.take_deletions():
            shard.store.request_compaction()

        # 4. Leave to the next refresh what has come up during this one.
        pending_work.requeue_refresh(
            scope
            for scope in shard.scopes.values()
            if scope.needs_quarantine_scan or scope.needs_readmission or scope.has_newly_covered_events
        )
        pending_work.set_backpressure(is_needed=False)

    async def _refresh_scope(self, scope: Scope) -> None:
        self._committer.check_running()
        was_rebuilt = await self._shard.refresh_scope(scope)
        if was_rebuilt:
            self._shard.pending_work.mark_rebuilt(scope)
        if scope.needs_quarantine_scan:
            async with self._committer.pause_commits() as uncommitted_frames:
                scan_events = self._shard.create_scanner(scope, dict(uncommitted_frames))
            await scope.scan_quarantined_events(scan_events, self._shard.published_records)
        self._committer.record_progress()

    async def _maintain_retained_frames(self, refreshed_scopes: list[Scope]) -> None:
        self._shard.flush_buffered_events()  # Buffered events may move a window back over retained events.
        # No other scope's window has moved since the readmission at the start of this refresh.
        changed_scopes = chain(refreshed_scopes, self._shard.pending_work.scopes_awaiting_refresh)
        if not any(scope.needs_readmission for scope in changed_scopes):
            await self._rewriter.delete_overdue_frames()
        await self._rewriter.review_retained_frames(_MAX_LIVE_ERASURE_BYTES if self._is_live else math.inf)
