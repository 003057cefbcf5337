"""The object through which a runtime drives one shard: loading, commits and refreshes."""

import asyncio

from .committer import PublishCallback, ShardCommitter

# isort: split
from .refresh.frame_rewriter import FrameRewriter
from .refresh.refresh_task import RefreshTask
from .restore_tracker import RestoreTracker
from .shard import Shard


class ShardRunner(ShardCommitter):
    """A committer that also loads its shard, and runs one refresh of it at a time."""

    def __init__(
        self, shard: Shard, restore_tracker: RestoreTracker, publish_tables: PublishCallback | None, position: int
    ) -> None:
        super().__init__(shard, restore_tracker, publish_tables, position)
        self._refresh_lock = asyncio.Lock()
        self._is_refreshing = False

    @classmethod
    async def load_shard(
        cls,
        shard: Shard,
        restore_tracker: RestoreTracker,
        publish_tables: PublishCallback | None = None,
        position: int = 0,
    ) -> ShardRunner:
        """Load `shard` from its stored journal, which ends at the offset `position`, and return its runner.

        Loading runs on a thread, which stops soon after this coroutine is cancelled.
        """
        runner = cls(shard, restore_tracker, publish_tables, position)

        def record_loaded_events(event_count: int) -> None:
            runner.check_running()
            restore_tracker.record_progress(event_count)

        restore_tracker.begin_stage("loading")
        with runner.stop_on_failure():
            await asyncio.to_thread(shard.load_journal, record_loaded_events)
        return runner

    @property
    def has_pending_refresh(self) -> bool:
        """Whether a refresh is needed or in progress."""
        return self._is_refreshing or self.shard.needs_refresh

    @property
    def refresh_progress(self) -> int | None:
        """A counter that grows while a refresh advances, or None if no refresh is in progress."""
        return self._progress_count if self._is_refreshing else None

    async def run_refresh(self, *, is_live: bool = True) -> None:
        """Run a `RefreshTask`, after the one in progress, if any."""
        async with self._refresh_lock:
            await self._run_refresh_task(is_live=is_live)

    async def apply_backpressure(self, *, is_live: bool = True) -> None:
        """Block ingestion and run a refresh if `shard.needs_backpressure` is true. Await between frame batches.

        If a backlog kept arriving during refreshes, each refresh would take longer than the previous one.
        """
        if self.shard.needs_backpressure:
            async with self._refresh_lock:
                if self.shard.needs_backpressure:  # The refresh that held the lock may have been enough.
                    await self._run_refresh_task(is_live=is_live)

    async def readmit_events(self) -> None:
        """Load the retained events that are inside their window again. Every refresh also does this."""
        async with self._refresh_lock:
            with self.stop_on_failure():
                await FrameRewriter(self).readmit_events()

    async def _run_refresh_task(self, *, is_live: bool) -> None:
        self._is_refreshing = True
        with self.stop_on_failure():
            await RefreshTask(self, is_live=is_live).refresh_shard()
        self._is_refreshing = False  # Stays set after a failure, so that a stopped shard never looks settled.
