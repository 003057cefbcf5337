"""Commits the changes of one shard, in the same order in both runtimes.

1. Take the frames that were received since the last commit.
2. Run the incremental update, and compute any further changes that the caller supplies.
3. Publish the changed records, if there is a `PublishCallback`. On Kafka, that is one transaction.
4. Write the frames, the records and the offsets to the store in one batch. The store comes last, so it never holds
   what the topics do not.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import Literal

from ...models.columnar.frame import Frame, take_rows
from ...state import frame_codec, journal
from ...state.journal import JOURNAL
from ...state.store import Records, Tables
from ..monitoring import metrics
from ..wall_clock import get_wall_time_ms
from .restore_tracker import RestoreTracker
from .shard import Shard

_STOP_TIMEOUT_SECONDS = 3
_TIME_SLICE_SECONDS = 0.001  # The CPU time after which a commit lets the event loop answer queries.
_MAX_CHUNK_SECONDS = 0.02
_MAX_LIVE_CHUNK_RECORDS = 1024  # Sending and storing a chunk delays queries.
_MAX_BATCH_CHUNK_RECORDS = 1 << 16

TableChanges = Iterable[tuple[str, Records]]
"""Pairs of a table's name and records to write to it. A table may occur several times."""
UpdateMode = Literal["none", "scores", "all"]
"""Which scopes a commit updates: none, those in which a score may have changed, or all that have new events."""
PublishCallback = Callable[[Tables, int], Awaitable[Tables]]
"""Publishes tables durably, given the journal position that they reflect. Returns more tables to store with them."""


class RunnerStoppedError(Exception):
    """The shard's in-memory state was abandoned, so nothing that is derived from it may be committed."""


class ShardCommitter:
    """Serializes the commits of one shard, and stops for good at the first failure.

    The shard's memory runs ahead of what is committed. After a failure the two cannot be reconciled, so the owner must
    load the shard again.
    """

    def __init__(
        self, shard: Shard, restore_tracker: RestoreTracker, publish_tables: PublishCallback | None, position: int
    ) -> None:
        self.shard = shard
        self.committed_position = position
        """The journal offset after the last committed frame. Always 0 without Kafka."""
        self.stopped: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        """Resolves when the committer stops, to the error that stopped it, if any."""
        self.last_event_time = -math.inf
        """The monotonic time at which frames last arrived."""
        self.compute_seconds = 0.0
        """The CPU time that the last commit took to compute its changes."""
        self._restore_tracker = restore_tracker
        self._publish_tables = publish_tables
        self._received_position = position
        self._uncommitted_frames: Records = {}
        self._commit_lock = asyncio.Lock()
        self._is_computing = False
        self._progress_count = 0

    def receive_frames(self, records: list[tuple[bytes, bytes]], position: int = 0) -> None:
        """Accept the journal `records` of new frames for the next commit. `position` is the offset after them."""
        self._uncommitted_frames.update(records)
        self.shard.event_buffer.add_encoded_frames(records)
        with self.stop_on_failure():
            if self.shard.event_buffer.needs_decoding and not self._is_computing:
                self.shard.decode_buffered_frames()
        self._received_position = position
        if records:
            self.last_event_time = time.monotonic()

    async def commit_changes(
        self, get_changes: Callable[[], TableChanges] = tuple, *, update_mode: UpdateMode = "all"
    ) -> None:
        """Commit the received frames, their incremental update, and the changes that `get_changes` returns.

        `get_changes` is called and iterated under the commit lock.
        """
        async with self._commit_lock:
            with self.stop_on_failure():
                frames = self._uncommitted_frames
                position = self._received_position
                self._uncommitted_frames = {}
                tables = await self._compute_changes(get_changes, update_mode)
                if not tables and not frames and position == self.committed_position:
                    return
                with metrics.ABORTS.count_exceptions():
                    offset_tables = await self._publish_tables(tables, position) if self._publish_tables else {}
                self.check_running()
                journal_table = {JOURNAL: frames | tables.get(JOURNAL, {})}
                self.shard.store.write_tables(self.shard.index, {**tables, **offset_tables, **journal_table})
                self.committed_position = position
                metrics.record_commit(get_wall_time_ms() - journal.parse_arrival_ms(key) for key in frames)

    async def commit_journal_records(self, records: Records) -> None:
        """Commit `records` to the journal, together with the received frames, without an incremental update."""
        await self.commit_changes(lambda: [(JOURNAL, records)], update_mode="none")

    async def commit_in_chunks(self, changes: TableChanges, *, is_live: bool = True) -> None:
        """Commit `changes` in several commits, between which other commits can score new events.

        `changes` is iterated under the commit lock. If `is_live`, the chunks are small enough not to delay queries.
        """
        max_record_count = _MAX_LIVE_CHUNK_RECORDS if is_live else _MAX_BATCH_CHUNK_RECORDS
        remaining_changes = iter(changes)
        is_exhausted = False

        def take_chunk() -> TableChanges:
            nonlocal is_exhausted
            record_count = 0
            deadline = time.monotonic() + _MAX_CHUNK_SECONDS
            for table, records in remaining_changes:
                yield table, records
                record_count += len(records)
                if record_count >= max_record_count or time.monotonic() > deadline:
                    return
            is_exhausted = True

        while not is_exhausted:
            await self.commit_changes(take_chunk, update_mode="none")
            self.record_progress()
            await asyncio.sleep(0)

    async def run_between_commits(self, run_operation: Callable[[], Awaitable[None]]) -> None:
        """Await `run_operation()` while no commit is in progress. If it raises, the committer stops."""
        async with self._commit_lock:
            with self.stop_on_failure():
                await run_operation()

    @asynccontextmanager
    async def pause_commits(self) -> AsyncIterator[Records]:
        """Block commits, and yield the uncommitted frames by key. Every other indexed frame is then in the store."""
        async with self._commit_lock:
            yield self._uncommitted_frames

    async def read_stored_event(self, topic: str, row_id: int) -> Frame | None:
        """Return the event `row_id` as a frame of one row, including the fields that are not kept in memory.

        Returns None while the event's frame is being rewritten.
        """
        async with self.pause_commits() as uncommitted_frames:
            self.check_running()
            key, row_index = self.shard.frame_indexes[topic].locate_row(row_id)
            blob = uncommitted_frames.get(key) or self.shard.store.get_value(self.shard.index, JOURNAL, key)
        return take_rows(frame_codec.decode_frame(blob), slice(row_index, row_index + 1)) if blob else None

    def record_progress(self) -> None:
        """Show the watchdog that background work advances. A restore includes the shard's first refresh."""
        self._progress_count += 1
        self._restore_tracker.step_count += 1

    def stop_immediately(self, cause: BaseException | None = None) -> None:
        """Resolve `stopped` to `cause`, unless the committer has stopped already."""
        if not self.stopped.done():
            self.stopped.set_result(cause)

    async def stop_after_commit(self) -> None:
        """Stop once the commit in progress, if any, has finished or `_STOP_TIMEOUT_SECONDS` have passed."""
        try:
            if not self.stopped.done():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STOP_TIMEOUT_SECONDS), self._commit_lock:
                        pass
        finally:
            self.stop_immediately()

    def check_running(self) -> None:
        """Raise `RunnerStoppedError` if the committer has stopped."""
        if self.stopped.done():
            raise RunnerStoppedError

    @contextmanager
    def stop_on_failure(self) -> Iterator[None]:
        """Run a block that changes the shard's memory. Any exception, even a cancellation, stops the committer."""
        self.check_running()
        try:
            yield
        except BaseException as error:
            self.stop_immediately(error)
            raise

    async def _compute_changes(self, get_changes: Callable[[], TableChanges], update_mode: UpdateMode) -> Tables:
        """Compute one commit's tables in time slices. Frames that arrive in between wait for the next commit."""
        tables = defaultdict[str, Records](dict)
        slice_start = time.thread_time()
        self.shard.decode_buffered_frames()
        self._is_computing = True
        self.compute_seconds = 0.0
        updates = () if update_mode == "none" else self.shard.update_scores(only_score_changes=update_mode == "scores")
        for table, records in chain(updates, get_changes()):
            if records:
                tables[table].update(records)
            slice_seconds = time.thread_time() - slice_start
            if slice_seconds > _TIME_SLICE_SECONDS:
                self.compute_seconds += slice_seconds
                await asyncio.sleep(0)
                self.check_running()
                slice_start = time.thread_time()
        self._is_computing = False
        self.compute_seconds += time.thread_time() - slice_start
        return tables
