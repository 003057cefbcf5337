"""Runs one round of retraining over all shards of a runtime, and publishes its results."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from ....state.store import Store
from ..committer import ShardCommitter, TableChanges
from ..pending_work import WorkBatch
from ..scope import Scope
from .retraining import RetrainedRecords, RetrainingTask
from .retraining_executors import RetrainingExecutor

_DIFF_CHUNK_RECORDS = 256


class RetrainingJob(NamedTuple):
    """A task for the executor, and what is needed to publish its result."""

    runner: ShardCommitter
    batch: WorkBatch[Scope]
    task: RetrainingTask


class RetrainingCoordinator:
    """Takes the scopes that wait for retraining, has `executor` train them on a snapshot, and commits what differs.

    If `is_live`, shards may stop or move at any time: the failure of one is left to its owner, who watches
    `runner.stopped`, and the others go on. Otherwise any failure is raised.
    """

    def __init__(
        self, store: Store, runners: Mapping[int, ShardCommitter], executor: RetrainingExecutor, *, is_live: bool
    ) -> None:
        self._store = store
        self._runners = runners
        self._executor = executor
        self._is_live = is_live
        self._is_running = False

    @property
    def has_pending_work(self) -> bool:
        """Whether a retraining is in progress, or any scope waits for one."""
        return self._is_running or any(runner.shard.scopes_awaiting_retraining for runner in self._runners.values())

    async def retrain_pending_scopes(self, run_concurrently: Callable[[], Awaitable[None]] | None = None) -> None:
        """Retrain every pending scope. If this raises, the scopes are pending again.

        `run_concurrently` is awaited while the executor trains. It may rewrite frames, as the snapshot is unaffected.
        """
        self._is_running = True
        jobs: list[RetrainingJob] = []
        try:
            for runner in list(self._runners.values()):
                runner_jobs = take_retraining_jobs(runner)
                jobs += runner_jobs
                if runner_jobs:  # The snapshot must hold every frame that made a scope pending.
                    with self._isolate_shard_failure():
                        await runner.commit_changes(update_mode="all" if self._is_live else "none")
            with self._store.create_scratch_directory() as snapshot_directory:
                await self._create_snapshot(snapshot_directory)
                jobs = [job for job in jobs if not job.runner.stopped.done()]
                results = await self._run_jobs(snapshot_directory, jobs, run_concurrently)
            for job, result in zip(jobs, results, strict=True):
                with self._isolate_shard_failure():
                    await job.runner.commit_in_chunks(_diff_retrained_records(job, result), is_live=self._is_live)
                job.runner.shard.pending_work.finish_retraining(job.batch)
        except Exception:
            for job in jobs:
                job.runner.shard.pending_work.abort_retraining(job.batch)
            raise
        finally:
            self._is_running = False

    def _isolate_shard_failure(self) -> AbstractContextManager[None]:
        return suppress(Exception) if self._is_live else nullcontext()

    async def _create_snapshot(self, snapshot_directory: Path) -> None:
        if self._is_live:  # A checkpoint flushes the memtables, which would delay queries.
            await asyncio.to_thread(self._store.create_snapshot, snapshot_directory)
        else:
            self._store.create_snapshot(snapshot_directory)

    async def _run_jobs(
        self,
        snapshot_directory: Path,
        jobs: list[RetrainingJob],
        run_concurrently: Callable[[], Awaitable[None]] | None,
    ) -> list[RetrainedRecords]:
        training = asyncio.create_task(self._executor.run_tasks(snapshot_directory, [job.task for job in jobs]))
        try:
            if run_concurrently:
                await run_concurrently()
            return await training
        finally:  # The executor needs the snapshot until it has stopped.
            training.cancel()
            await asyncio.gather(training, return_exceptions=True)


def take_retraining_jobs(runner: ShardCommitter) -> list[RetrainingJob]:
    """Take the scopes of the runner's shard that wait for retraining, and return one job for each of their domains."""
    shard = runner.shard
    shard.flush_buffered_events()  # Buffered events may move a window.
    batch = shard.pending_work.begin_retraining()
    scopes_by_domain = defaultdict[str, list[Scope]](list)
    for scope in batch.scopes:
        scopes_by_domain[scope.domain.name].append(scope)
    jobs = []
    for domain_name, scopes in scopes_by_domain.items():
        task = RetrainingTask(shard.index, domain_name, {scope.name: scope.window for scope in scopes})
        jobs.append(RetrainingJob(runner, WorkBatch(scopes, batch.start_time), task))
    return jobs


def _diff_retrained_records(job: RetrainingJob, result: RetrainedRecords) -> TableChanges:
    """Yield the records of `result` that changed, and tombstones. A scope whose training failed keeps its records."""
    published = job.runner.shard.published_records
    for scope in job.batch.scopes:
        scope.has_retraining_failed = scope.name not in result
        if scope.has_retraining_failed or scope.is_quarantined:
            continue
        assert scope.domain.retraining
        output = scope.domain.retraining.output
        records = dict.fromkeys(published.scan_keys(output, scope.name)) | result[scope.name]
        for chunk in batched(records.items(), _DIFF_CHUNK_RECORDS, strict=False):
            yield output.name, published.filter_changed(output, dict(chunk))
