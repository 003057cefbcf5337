"""Schedules the periodic work of a live runtime: refreshes, retraining, and compaction of the database."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from ....state.errors import StateError
from ....state.store import Store
from ...config.settings import Settings
from ...monitoring import metrics
from ...monitoring.failure_tracker import FailureTracker
from ..domain_registry import DomainRegistry
from ..pending_work import REFRESH_TASK, RETRAINING_TASK
from ..shard_runner import ShardRunner
from .memory_release import release_free_memory
from .retraining_coordinator import RetrainingCoordinator
from .retraining_executors import ProcessRetrainingExecutor

_COMPACTION_TASK = "scrub"  # The name of the compaction in metric labels and in the log.
_THROTTLE_FACTOR = 4  # Under load, a task waits this many times its duration before it runs again.
_IDLE_SECONDS = 1.0  # After this long without events, tasks are not throttled.
_COMPACTION_THROTTLE_FACTOR = 50
_MAX_COMPACTION_THROTTLE_SECONDS = 3600
_MAX_COMPACTION_DEFERRAL_SECONDS = 60  # Under a backlog, there may always be a refresh in progress.

Timer = tuple[float, Callable[[], Awaitable[None]]]
"""A task's interval in seconds, and its function. Calls of one function must not overlap."""


class MaintenanceScheduler:
    """Decides whether each periodic task is due, and runs it. The runtime calls the functions in `timers`.

    Those functions never raise. A runner that fails stops, which its owner sees through `runner.stopped`.
    """

    def __init__(
        self, store: Store, runners: Mapping[int, ShardRunner], settings: Settings, domains: DomainRegistry
    ) -> None:
        self._store = store
        self._runners = runners
        self._settings = settings
        executor = ProcessRetrainingExecutor(settings, domains)
        self._retraining_coordinator = RetrainingCoordinator(store, runners, executor, is_live=True)
        self._throttled_until: defaultdict[str, float] = defaultdict(float)
        self._compaction_deadline: float | None = None
        self._retraining_failures = FailureTracker(RETRAINING_TASK)
        self._compaction_failures = FailureTracker(_COMPACTION_TASK, expected_errors=(StateError,))

    @property
    def timers(self) -> list[Timer]:
        return [
            (self._settings.refresh_seconds, self.run_refreshes),
            (self._settings.retrain_seconds, self.run_retraining),
            (self._settings.refresh_seconds, self.run_compaction),
        ]

    @property
    def has_pending_retraining(self) -> bool:
        """Whether a retraining is in progress, or any scope waits for one."""
        return self._retraining_coordinator.has_pending_work

    async def run_refreshes(self) -> None:
        """Refresh each shard that needs it, unless refreshes are throttled."""
        if any(runner.has_pending_refresh for runner in self._runners.values()):
            await self._run_throttled(REFRESH_TASK, self._refresh_shards)

    async def run_retraining(self) -> None:
        """Retrain the pending scopes of all shards, unless retraining is throttled."""
        if self.has_pending_retraining:
            await self._run_throttled(RETRAINING_TASK, self._retrain_shards)

    async def run_compaction(self) -> None:
        """Compact the database if that was requested, unless compaction is throttled.

        A compaction rewrites the whole database. The longer it takes, the more erasures and expiries share the next.
        """
        start_time = time.monotonic()
        if not self._store.needs_compaction or start_time < self._throttled_until[_COMPACTION_TASK]:
            return
        if self._compaction_deadline is None:
            self._compaction_deadline = start_time + _MAX_COMPACTION_DEFERRAL_SECONDS
        is_refreshing = any(runner.refresh_progress is not None for runner in self._runners.values())
        if is_refreshing and start_time < self._compaction_deadline:
            return  # The refresh may delete more.
        try:
            await asyncio.to_thread(self._store.compact_database)
            self._compaction_failures.record_success()
        except Exception as error:
            self._compaction_failures.record_failure(error)
        self._compaction_deadline = None
        elapsed_seconds = time.monotonic() - start_time
        delay_seconds = min(_COMPACTION_THROTTLE_FACTOR * elapsed_seconds, _MAX_COMPACTION_THROTTLE_SECONDS)
        self._record_run(_COMPACTION_TASK, elapsed_seconds, delay_seconds)

    async def _run_throttled(self, task: str, run_task: Callable[[], Awaitable[None]]) -> None:
        """Run `task`, unless events are arriving and it would take more than a fifth of the time."""
        start_time = time.monotonic()
        is_busy = any(start_time - runner.last_event_time < _IDLE_SECONDS for runner in self._runners.values())
        if is_busy and start_time < self._throttled_until[task]:
            return
        start_cpu_seconds = _get_cpu_seconds()
        await run_task()
        if task == RETRAINING_TASK or self._store.needs_compaction:  # In both cases much memory was freed.
            await asyncio.to_thread(release_free_memory)
        elapsed_seconds = time.monotonic() - start_time
        # Time spent waiting for Kafka does not lengthen the delay.
        busy_seconds = min(elapsed_seconds, _get_cpu_seconds() - start_cpu_seconds)
        self._record_run(task, elapsed_seconds, _THROTTLE_FACTOR * busy_seconds)

    def _record_run(self, task: str, elapsed_seconds: float, delay_seconds: float) -> None:
        self._throttled_until[task] = time.monotonic() + delay_seconds
        metrics.UPKEEP_SECONDS.labels(task).observe(elapsed_seconds)

    async def _refresh_shards(self) -> None:
        for runner in list(self._runners.values()):
            if runner.has_pending_refresh:
                with suppress(Exception):
                    await runner.run_refresh()

    async def _retrain_shards(self) -> None:
        try:
            await self._retraining_coordinator.retrain_pending_scopes()
            self._retraining_failures.record_success()
        except Exception as error:
            self._retraining_failures.record_failure(error)


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its subprocesses that have exited."""
    return sum(os.times()[:4])
