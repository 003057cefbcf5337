"""The runtime without Kafka: all shards in one process, with RocksDB as the only durable copy."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from ...models.columnar.frame import DAY_MS, Frame
from ...state.errors import StateError
from ...state.journal import HEADER_KEY, JOURNAL
from ...state.store import Store
from ..config.settings import Settings
from ..inputs.dead_letters import DeadLetter, DeadLetterPage, create_dead_letter
from ..inputs.event_kind import EventKind
from ..wall_clock import get_wall_time_ms
from .admin.admin_requests import AdminRequest, ClockRecord
from .admin.clock_file import build_clock_requests
from .committer import RunnerStoppedError
from .domain_registry import DomainRegistry
from .journal_header import log_narrowed_windows, read_stored_header, reconcile_header
from .maintenance.retention_limits import check_retention_limits
from .maintenance.retraining_coordinator import RetrainingCoordinator
from .maintenance.retraining_executors import ThreadRetrainingExecutor
from .runtime import Runtime, UnavailableError
from .shard import Shard
from .shard_runner import ShardRunner
from .stored_events import has_stored_events

EMBEDDED_OWNER = "replay and serve"
"""The owner that is stored in the state directories of this runtime."""

_MAX_DEAD_LETTERS = 1000
_MAX_TOTAL_DEAD_LETTER_BYTES = 32 << 20
_DEAD_LETTER_RETENTION_MS = 14 * DAY_MS

ProgressCallback = Callable[[], None]


def open_store(state_directory: Path, *, create: bool = True) -> Store:
    """Open the store of an embedded runtime. Raises `StateError` if `state_directory` belongs to a Kafka worker."""
    return Store.open(state_directory, EMBEDDED_OWNER, create=create)


class EmbeddedRuntime(Runtime):
    """Runs the commands `serve` and `replay`.

    `serve` calls `run_until_cancelled` and `post_events`. `replay` calls `load_shards`, `add_events` and
    `settle_outputs`, and so skips the incremental updates.
    """

    def __init__(self, store: Store, settings: Settings, domains: DomainRegistry) -> None:
        super().__init__(store, settings, domains)
        self.header = reconcile_header(read_stored_header(store, 0), settings, domains)
        """The header of all shards. It is stored in shard 0."""
        self.shard_count = self.header.shards
        self._has_started_writing = False
        self._dead_letters = deque[tuple[int, DeadLetter]](maxlen=_MAX_DEAD_LETTERS)  # With their times, newest first.

    @property
    def is_ready(self) -> bool:
        return len(self.runners) == self.shard_count

    @property
    def removed_row_counts(self) -> Counter[tuple[str, bool]]:
        """The sum of `Shard.removed_row_counts` over all shards."""
        return sum((runner.shard.removed_row_counts for runner in self.runners.values()), Counter())

    def set_clocks(self, clocks: list[ClockRecord]) -> None:
        """Store the windows and stream times of an export. Call before `load_shards`."""
        if not read_stored_header(self.store, 0):  # The shard count decides where each clock is stored.
            self._store_header()
        has_events = any(has_stored_events(self.store, shard_index) for shard_index in range(self.shard_count))
        for shard_index in range(self.shard_count):
            for request in build_clock_requests(clocks, shard_index, self.shard_count, beside_events=has_events):
                self.apply_admin_request(request, shard_index)

    def apply_admin_request(self, request: AdminRequest, shard_index: int) -> None:
        """Apply `request` to the stored journal of one shard. Call before `load_shards`."""
        self.header = reconcile_header(request.update_header(self.header), self.settings, self.domains)
        for tables in request.compute_changes(self.store, shard_index, self.domains):
            self.store.write_tables(shard_index, tables)

    async def load_shards(self) -> None:
        """Load every shard. This writes nothing, so a command that is refused afterwards leaves the state unchanged."""
        check_retention_limits(self.settings, self.header)
        for shard_index in range(self.shard_count):
            with self.track_restore(shard_index) as restore_tracker:
                shard = Shard(shard_index, self.store, self.header, self.settings, self.domains)
                self.runners[shard_index] = await ShardRunner.load_shard(shard, restore_tracker)

    async def run_until_cancelled(self) -> None:
        """Load the shards and run the periodic tasks. Raises the error of the first shard that stops."""
        await self.load_shards()
        await self._start_writing()
        await self.apply_retention_limits()
        for runner in self.runners.values():
            runner.shard.log_unmatched_scopes()
        timer_tasks = [asyncio.create_task(_run_periodically(*timer)) for timer in self.timers]
        try:
            stop_futures = [runner.stopped for runner in self.runners.values()]
            resolved_futures, _ = await asyncio.wait(stop_futures, return_when=asyncio.FIRST_COMPLETED)
            raise resolved_futures.pop().result() or RunnerStoppedError
        finally:
            for timer_task in timer_tasks:
                timer_task.cancel()
            await asyncio.wait(timer_tasks)

    async def post_events(self, kind: EventKind, frame: Frame) -> None:
        """Store and score the events in `frame`, and return once they are synced to disk."""
        if not self.is_ready:
            raise UnavailableError("the state is still loading")
        try:
            await self._start_writing()
            for runner in self.runners.values():
                await runner.apply_backpressure()
            for runner in self._distribute_events(kind, frame):
                await runner.commit_changes()
            await asyncio.to_thread(self.store.sync_to_disk)
        except StateError, RunnerStoppedError:
            raise UnavailableError("the events could not be stored, and are safe to send again") from None

    def record_rejected_events(self, rejections: list[tuple[tuple[str, int], bytes, str]]) -> None:
        """Keep the newest `rejections` in memory, since there is no dead-letter topic."""
        for source, payload, reason in rejections:
            # The id that a later erasure names may be anywhere in `payload`, so its start is not enough.
            self._dead_letters.appendleft((get_wall_time_ms(), create_dead_letter(source, payload, reason)))
        if rejections:
            total_bytes = sum(len(dead_letter.bytes) for _, dead_letter in self._dead_letters)
            while total_bytes > _MAX_TOTAL_DEAD_LETTER_BYTES:
                _, oldest = self._dead_letters.pop()
                total_bytes -= len(oldest.bytes)

    async def list_dead_letters(self, limit: int) -> DeadLetterPage:
        """Return up to `limit` of the rejected events that were posted to this process, the newest first."""
        cutoff_ms = get_wall_time_ms() - _DEAD_LETTER_RETENTION_MS
        dead_letters = [dead_letter for time_ms, dead_letter in self._dead_letters if time_ms > cutoff_ms]
        return await asyncio.to_thread(self.create_dead_letter_filter().select_page, dead_letters, limit)

    async def add_events(self, kind: EventKind, frame: Frame) -> None:
        """Store the events in `frame` without scoring them. They are durable only after `settle_outputs`."""
        await self._start_writing()
        for runner in self._distribute_events(kind, frame):
            await runner.commit_changes(update_mode="none")
            await runner.apply_backpressure(is_live=False)

    async def settle_outputs(self, on_shard_refreshed: ProgressCallback, on_scope_retrained: ProgressCallback) -> None:
        """Refresh and retrain everything that is pending, so that every output is exact and durable.

        Retraining needs only the stored events, so it runs concurrently with the refreshes.
        """
        await self._start_writing()
        for runner in self.runners.values():
            await runner.commit_changes(update_mode="none")
            await runner.readmit_events()
            # An erasure requests retraining only when the refresh finds it to match, which would be too late here.
            pending_work = runner.shard.pending_work
            for scope in list(pending_work.scopes_awaiting_refresh):
                pending_work.mark_dirty(scope)

        async def refresh_shards() -> None:
            for runner in self.runners.values():
                await runner.run_refresh(is_live=False)
                runner.shard.pending_work.discard_retraining()
                on_shard_refreshed()

        executor = ThreadRetrainingExecutor(self.settings, self.domains, on_scope_retrained)
        coordinator = RetrainingCoordinator(self.store, self.runners, executor, is_live=False)
        await coordinator.retrain_pending_scopes(run_concurrently=refresh_shards)
        if self.store.needs_compaction:
            self.store.compact_database()
        self.store.sync_to_disk()

    async def _start_writing(self) -> None:
        """Store the header and readmit the events that a wider window includes, once, before the first new event."""
        if self._has_started_writing:
            return
        self._has_started_writing = True
        self._store_header()
        for runner in self.runners.values():
            await runner.readmit_events()
            runner.shard.finish_loading()

    def _store_header(self) -> None:
        log_narrowed_windows(read_stored_header(self.store, 0), self.header, self.settings)
        self.store.write_tables(0, {JOURNAL: {HEADER_KEY: msgspec.json.encode(self.header)}})

    def _distribute_events(self, kind: EventKind, frame: Frame) -> list[ShardRunner]:
        """Pass the events in `frame` to the runners of their shards, and return those runners."""
        records_by_runner = defaultdict(list)
        for shard_index, key, blob in kind.encode_journal_records(frame, self.shard_count):
            records_by_runner[self.runners[shard_index]].append((key, blob))
        for runner, records in records_by_runner.items():
            runner.receive_frames(records)
        return list(records_by_runner)


async def _run_periodically(interval_seconds: float, run_task: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(interval_seconds)
        await run_task()
