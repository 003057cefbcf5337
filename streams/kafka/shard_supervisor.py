"""Keeps one `ShardTask` running for each shard that is assigned to the worker, and restarts it after a failure."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Callable, KeysView
from contextlib import suppress

from ...state.errors import StateError
from ...state.journal import JOURNAL
from ..engine.committer import RunnerStoppedError
from ..engine.runtime import Runtime
from ..engine.shard_runner import ShardRunner
from ..monitoring.failure_tracker import FailureTracker
from .admin.topics import build_partition_count_error
from .client.cluster import RETRIABLE_ERRORS
from .client.range_reader import fetch_end_offset
from .journal_validation import UndecodableRecordError
from .restore import ShardRestorer, read_replica_progress
from .shard_task import JournalSink, ShardRestartRequiredError, ShardTask, ShardTaskContext

_CANCEL_TIMEOUT_SECONDS = 10  # Longer than it takes to finish a commit and close the clients.
_MIN_RESTART_DELAY_SECONDS = 1

log = logging.getLogger(__name__)


class ShardSupervisor:
    """Starts, restarts and stops the shard tasks, and keeps `runtime.runners` equal to the restored shards.

    A task starts only while `group_stable_event` is set. An error that a restart cannot fix goes to `on_fatal_error`.
    """

    def __init__(
        self,
        context: ShardTaskContext,
        runtime: Runtime,
        group_stable_event: asyncio.Event,
        get_shard_sink: Callable[[int], JournalSink],
        on_fatal_error: Callable[[BaseException], None],
    ) -> None:
        self._context = context
        self._runtime = runtime
        self._group_stable_event = group_stable_event
        self._get_shard_sink = get_shard_sink
        self._on_fatal_error = on_fatal_error
        self._supervision_tasks: dict[int, asyncio.Task[None]] = {}
        self._cancellation_tasks: set[asyncio.Task[None]] = set()
        self._replica_locks = defaultdict[int, asyncio.Lock](asyncio.Lock)
        self._failure_trackers: dict[int, FailureTracker] = {}
        self._shard_tasks: dict[int, ShardTask] = {}

    @property
    def assigned_shards(self) -> KeysView[int]:
        """The shards that the group has assigned to this worker, whether or not they are restored yet."""
        return self._supervision_tasks.keys()

    def list_failure_trackers(self) -> list[FailureTracker]:
        """Return the failure tracker of each assigned shard whose supervision has started."""
        return [self._failure_trackers[shard] for shard in self.assigned_shards if shard in self._failure_trackers]

    def assign_shards(self, shards: set[int]) -> None:
        """Start the tasks of newly assigned `shards`, and cancel those of all other shards, without waiting."""
        shard_count = self._context.layout.shard_count
        if shards and max(shards) >= shard_count:
            self._on_fatal_error(build_partition_count_error(self._context.cluster, shard_count))
            return
        for shard in self._supervision_tasks.keys() - shards:
            cancellation_task = asyncio.create_task(cancel_and_wait(self._supervision_tasks.pop(shard)))
            self._cancellation_tasks.add(cancellation_task)
            cancellation_task.add_done_callback(self._cancellation_tasks.discard)
        for shard in shards - self._supervision_tasks.keys():
            self._supervision_tasks[shard] = asyncio.create_task(self._supervise_shard(shard))

    async def stop_all_shards(self) -> None:
        """Cancel every shard task, and wait until each has finished its current commit."""
        self.assign_shards(set())
        await asyncio.gather(*self._cancellation_tasks, return_exceptions=True)

    async def check_outputs(self) -> None:
        """Check the output partitions of each restored shard for external changes. The topics must exist."""
        async with self._context.cluster.open_consumer(isolation_level="read_uncommitted") as consumer:
            for shard in list(self._runtime.runners):
                with suppress(*RETRIABLE_ERRORS):
                    await self._shard_tasks[shard].check_outputs(consumer)

    async def drop_stale_replicas(self) -> None:
        """Delete the stale replicas of unassigned shards, which would otherwise keep erased data indefinitely."""
        cluster, store, layout = self._context
        for shard in range(layout.shard_count):
            progress = read_replica_progress(store, shard)
            if shard in self.assigned_shards or not progress or not progress.is_stale(layout.tombstone_retention_ms):
                continue
            async with self._replica_locks[shard], cluster.open_consumer() as consumer:
                journal_end = await fetch_end_offset(consumer, cluster.get_partition(JOURNAL, shard))
                if await ShardRestorer(store, cluster, layout, consumer, shard).drop_if_stale(journal_end):
                    message = "shard %d is another worker's, and our old copy of it is deleted"
                    log.info(message, shard, extra={"shard": shard})

    async def _supervise_shard(self, shard: int) -> None:
        """Run one `ShardTask` after another, for as long as `shard` stays assigned."""
        runtime = self._runtime
        failure_tracker = FailureTracker("shard", str(shard), (*RETRIABLE_ERRORS, RunnerStoppedError))
        self._failure_trackers[shard] = failure_tracker

        def register_runner(runner: ShardRunner) -> None:
            runtime.runners[shard] = runner
            del runtime.restore_trackers[shard]
            runner.stopped.add_done_callback(lambda _: runtime.runners.pop(shard))
            failure_tracker.record_success()
            log.info("shard %d is restored", shard, extra={"shard": shard})

        while await self._group_stable_event.wait() and self._supervision_tasks.get(shard) is asyncio.current_task():
            try:
                async with self._replica_locks[shard]:  # The task of an earlier assignment may still be stopping.
                    with runtime.track_restore(shard) as restore_tracker:
                        self._shard_tasks[shard] = ShardTask(self._context, shard, restore_tracker)
                        await self._shard_tasks[shard].run_shard(self._get_shard_sink(shard), register_runner)
            except ShardRestartRequiredError:
                log.info("shard %d restarts to apply an admin request", shard, extra={"shard": shard})
            except Exception as error:
                if isinstance(error, StateError) and not isinstance(error, UndecodableRecordError):
                    self._on_fatal_error(error)
                    return
                # If the shard has moved, a rebalance cancels this task within a heartbeat, and no failure is recorded.
                await asyncio.sleep(_MIN_RESTART_DELAY_SECONDS + random.random())
                failure_tracker.record_failure(error)


async def cancel_and_wait(task: asyncio.Task[None]) -> None:
    """Cancel `task` repeatedly until it is done, because closing an aiokafka client can swallow a cancellation."""
    while task.cancel():
        await asyncio.wait([task], timeout=_CANCEL_TIMEOUT_SECONDS)
