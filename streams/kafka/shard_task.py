"""Runs one shard on one worker, with exactly-once outputs.

To acquire the shard:

1. Start a producer whose transactional id names the shard. That fences the previous owner.
2. Write a barrier record to the journal, and copy the journal to disk up to the barrier.
3. Copy the shard's outputs to disk, as the score tables.
4. Apply the admin requests in the journal, load the shard into memory, and publish the records that differ.

Then, for each fetch of frames:

5. Apply the frames and update the scores incrementally.
6. Send the changed records in one transaction.
7. Only after it commits, write frames, scores and offsets to disk in one batch.
8. On any error, discard the producer and the in-memory state. `ShardSupervisor` starts a new task at step 1.
"""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from ...state import journal
from ...state.journal import BARRIER_KEY, HEADER_KEY, JOURNAL, JournalHeader
from ...state.store import Store, Tables
from ..engine.admin.admin_requests import AdminRequest
from ..engine.committer import RunnerStoppedError
from ..engine.journal_header import log_narrowed_windows, read_stored_header, reconcile_header
from ..engine.maintenance.memory_release import collect_until_freed
from ..engine.maintenance.retention_limits import check_retention_limits
from ..engine.restore_tracker import RestoreTracker
from ..engine.settings_hash import hash_model_settings
from ..engine.shard import Shard
from ..engine.shard_runner import ShardRunner
from ..version import VERSION
from ..wall_clock import get_wall_time_ms
from .admin.topics import TopicLayout, build_partition_count_error
from .client import aiokafka_patches
from .client.aiokafka_patches import FetchedRecord
from .client.batch_producer import BatchProducer
from .client.cluster import RETRIABLE_ERRORS, Cluster
from .commit_throttle import CommitThrottle
from .foreign_records import JournalFilter
from .journal_validation import check_record, check_stored_records
from .output_monitor import OutputMonitor
from .restore import ReplicaProgress, ShardRestorer

_MAX_FETCH_BYTES = 4 << 20
_POLL_TIMEOUT_MS = 1000


class FencedError(KafkaError):
    """The shard's topics were changed externally, usually by another worker that acquired the shard."""


class ShardRestartRequiredError(Exception):
    """An admin request has arrived, which only a new `ShardTask` can apply."""


class JournalFetch(NamedTuple):
    """Journal records and the position after them.

    It names its `shard_task`, so that a fetch that was queued before a failure never reaches the shard's next task.
    """

    shard_task: ShardTask
    records: list[FetchedRecord]
    position: int


JournalSink = Callable[[JournalFetch], Awaitable[None]]


class ShardTaskContext(NamedTuple):
    """What all shard tasks of a worker share."""

    cluster: Cluster
    store: Store
    layout: TopicLayout


class ShardTask:
    """One period of ownership of `shard`, from fencing to the first error. An instance runs only once."""

    _producer: BatchProducer
    _progress: ReplicaProgress
    _output_monitor: OutputMonitor
    _overwritten_keys: dict[str, set[bytes]]

    def __init__(self, context: ShardTaskContext, shard: int, restore_tracker: RestoreTracker) -> None:
        self._cluster = context.cluster
        self._store = context.store
        self._layout = context.layout
        self._shard = shard
        self._restore_tracker = restore_tracker
        self._journal_partition = self._cluster.get_partition(JOURNAL, shard)
        self._journal_filter = JournalFilter(
            self._journal_partition.topic, shard, self._cluster.domains.known_names, self._layout.shard_count
        )
        self._commit_needed_event = asyncio.Event()
        self._runner: ShardRunner | None = None
        self._shard_reference: weakref.ref[Shard] | None = None

    async def run_shard(self, deliver_fetch: JournalSink, on_restored: Callable[[ShardRunner], None]) -> None:
        """Acquire the shard, call `on_restored`, and process the journal until an error or a cancellation is raised.

        `deliver_fetch` must pass each fetch on to `process_fetch`, in order.
        """
        try:
            async with (
                BatchProducer(self._cluster, self._cluster.get_transactional_id(self._shard)) as self._producer,
                self._cluster.open_consumer(max_partition_fetch_bytes=_MAX_FETCH_BYTES) as consumer,
            ):
                runner = await self._acquire_shard(consumer)
                await self._run_until_stopped(runner, consumer, deliver_fetch, on_restored)
        finally:
            # The error's traceback and the shard form a reference cycle, and a refresh or retraining may still use it.
            if self._shard_reference:
                collect_until_freed(self._shard_reference)

    def process_fetch(self, fetch: JournalFetch) -> None:
        """Pass the frames in `fetch` to the runner (step 5). An error stops the runner instead of being raised."""
        runner = self._runner
        if not runner:
            return
        try:
            records = [
                record for record in self._journal_filter.filter_records(fetch.records) if record.value is not None
            ]
            if any(record.key == BARRIER_KEY for record in records):
                raise FencedError(f"another worker wrote a barrier to the journal of shard {self._shard}")
            for record in records:
                check_record(*self._journal_partition, record.offset, record.key, record.value, decode_frames=False)
            if any(record.key.startswith(journal.ADMIN_REQUEST_PREFIX) for record in records):
                raise ShardRestartRequiredError
            # This task wrote every other record after its barrier, and has already applied it.
            frames: list[Any] = [
                (record.key, record.value) for record in records if journal.is_ingested_key(record.key)
            ]
            runner.receive_frames(frames, fetch.position)
            self._commit_needed_event.set()
        except Exception as error:
            runner.stop_immediately(error)

    async def check_outputs(self, consumer: AIOKafkaConsumer) -> None:
        """Run `OutputMonitor.check_outputs`, unless the task has stopped."""
        if runner := self._runner:
            try:
                await self._output_monitor.check_outputs(consumer, runner)
            except Exception:
                if not runner.stopped.done():  # Otherwise `run_shard` raises the cause.
                    raise

    async def _acquire_shard(self, consumer: AIOKafkaConsumer) -> ShardRunner:
        """Write the barrier, restore the replica, and load it (steps 2 to 4)."""
        end_offsets = await self._producer.write_batches({self._journal_partition: [(BARRIER_KEY, b"")]})
        journal_end = end_offsets[self._journal_partition]
        restorer = ShardRestorer(self._store, self._cluster, self._layout, consumer, self._shard)
        await restorer.restore_shard(journal_end, self._restore_tracker)
        self._progress = restorer.progress
        self._overwritten_keys = restorer.overwritten_keys
        self._output_monitor = OutputMonitor(
            self._cluster, self._store, self._shard, self._layout.shard_count, restorer.progress
        )
        try:
            return await self._load_shard(consumer, journal_end)
        except Exception as error:
            if not isinstance(error, RETRIABLE_ERRORS):  # If a record is the cause, raise an error that names it.
                await asyncio.to_thread(check_stored_records, self._store, self._journal_partition.topic, self._shard)
            raise

    async def _load_shard(self, consumer: AIOKafkaConsumer, journal_end: int) -> ShardRunner:
        """Apply the stored admin requests, and load the shard. `journal_end` is the offset after the barrier."""
        header = self._adopt_header(read_stored_header(self._store, self._shard))
        header = await self._apply_admin_requests(header)
        check_retention_limits(self._cluster.settings, header)
        consumer.assign([self._journal_partition])
        consumer.seek(self._journal_partition, journal_end)
        shard = Shard(self._shard, self._store, header, self._cluster.settings, self._cluster.domains)
        self._shard_reference = weakref.ref(shard)
        runner = await ShardRunner.load_shard(shard, self._restore_tracker, self._publish_changes, journal_end)
        await self._store_header(header)  # Only after loading, which may reject the settings.
        shard.log_unmatched_scopes()
        return runner

    async def _apply_admin_requests(self, header: JournalHeader) -> JournalHeader:
        """Apply and delete each admin request in the replica, and return the resulting header."""
        for key, value in list(self._store.scan_records(self._shard, JOURNAL, journal.ADMIN_REQUEST_PREFIX)):
            request: AdminRequest = msgspec.json.decode(value, type=AdminRequest)
            header = self._adopt_header(request.update_header(header))
            await self._store_header(header)
            changes = request.compute_changes(self._store, self._shard, self._cluster.domains)
            for tables in chain(changes, [{JOURNAL: {key: None}}]):
                await self._send_tables(tables)
                self._store.write_tables(self._shard, tables)
                self._restore_tracker.record_progress(0)
        return header

    def _adopt_header(self, stored_header: JournalHeader | None) -> JournalHeader:
        """Return `stored_header` reconciled with the settings, and set the outputs' Kafka headers to match it."""
        cluster = self._cluster
        if stored_header and stored_header.shards != self._layout.shard_count:
            raise build_partition_count_error(cluster, stored_header.shards)
        settings = msgspec.structs.replace(cluster.settings, shards=self._layout.shard_count)
        header = reconcile_header(stored_header, settings, cluster.domains)
        for domain_name, settings_hash in hash_model_settings(cluster.settings, header).items():
            kafka_headers = [("version", VERSION.encode()), ("settings", settings_hash.encode())]
            for output in cluster.domains.by_name[domain_name].outputs:
                self._producer.headers_by_topic[cluster.get_topic_name(output.name)] = kafka_headers
        return header

    async def _store_header(self, header: JournalHeader) -> None:
        """Write `header` to the journal and the replica, if it has changed."""
        stored_header = read_stored_header(self._store, self._shard)
        if header != stored_header:
            log_narrowed_windows(stored_header, header, self._cluster.settings)
            tables: Tables = {JOURNAL: {HEADER_KEY: msgspec.json.encode(header)}}
            end_offsets = await self._send_tables(tables)
            self._progress.header_offset = end_offsets[JOURNAL] - 1
            self._store.write_tables(self._shard, tables | self._progress.to_tables())

    async def _run_until_stopped(
        self,
        runner: ShardRunner,
        consumer: AIOKafkaConsumer,
        deliver_fetch: JournalSink,
        on_restored: Callable[[ShardRunner], None],
    ) -> None:
        """Run the background tasks and the first refresh, and raise the error that eventually stops `runner`."""

        def stop_runner(finished_task: asyncio.Task[None]) -> None:
            runner.stop_immediately(None if finished_task.cancelled() else finished_task.exception())

        self._runner = runner
        tasks = [
            asyncio.create_task(self._poll_journal(consumer, runner, deliver_fetch)),
            asyncio.create_task(self._commit_continuously(runner)),
            asyncio.create_task(self._roll_segments_periodically(runner)),
        ]
        for task in tasks:
            task.add_done_callback(stop_runner)
        try:
            self._restore_tracker.begin_stage("publishing")
            await runner.run_refresh()
            for output_name, keys in self._overwritten_keys.items():
                await self._output_monitor.republish_keys(runner, output_name, keys)
            on_restored(runner)
            cause = await asyncio.shield(runner.stopped)
            raise cause or RunnerStoppedError
        finally:
            await runner.stop_after_commit()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._runner = None  # The Faust agent still references this task through its last fetch.

    async def _poll_journal(self, consumer: AIOKafkaConsumer, runner: ShardRunner, deliver_fetch: JournalSink) -> None:
        partition = self._journal_partition
        previous_position = runner.committed_position
        while True:
            await runner.apply_backpressure()
            records: Any = (await consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)).get(partition, [])
            position = aiokafka_patches.get_positions(consumer).get(partition, previous_position)
            if position < previous_position:
                raise FencedError(
                    f"consumer position {position} on {partition.topic} partition {partition.partition} "
                    f"is below the previous position {previous_position}"
                )
            if position > previous_position:
                previous_position = position
                await deliver_fetch(JournalFetch(self, records, position))

    async def _commit_continuously(self, runner: ShardRunner) -> None:
        """Commit whenever frames have arrived, or a full update is due and some scope needs it (steps 6 and 7)."""
        loop = asyncio.get_running_loop()
        throttle = CommitThrottle()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(
                    throttle.full_update_time if runner.shard.scopes_awaiting_update else None
                ):
                    await self._commit_needed_event.wait()
            self._commit_needed_event.clear()
            is_full_update = loop.time() >= throttle.full_update_time
            await runner.commit_changes(update_mode="all" if is_full_update else "scores")
            throttle.record_commit(runner.compute_seconds, loop.time(), is_full_update=is_full_update)
            await asyncio.sleep(throttle.delay_seconds)

    async def _roll_segments_periodically(self, runner: ShardRunner) -> None:
        """Append to every partition of a shard that has erasures, four times in each `max.compaction.lag.ms`.

        Erased data may lie in a partition's active segment, which the log cleaner skips until an append rolls it.
        """
        short_names = (JOURNAL, *self._cluster.domains.outputs)
        partitions = [self._cluster.get_partition(name, self._shard) for name in short_names]
        interval_seconds = max(1, self._layout.compaction_lag_ms / 4000)
        while True:
            if runner.shard.erasures.arrivals:
                await runner.run_between_commits(partial(self._producer.append_commit_markers, partitions))
            await asyncio.sleep(interval_seconds)

    async def _publish_changes(self, tables: Tables, journal_position: int) -> Tables:
        """Commit `tables` to Kafka (step 6), and return the progress that the runner stores with them (step 7)."""
        end_offsets = await self._send_tables(tables)
        session_ms = 1000 * self._cluster.settings.kafka.session_seconds
        if not end_offsets and get_wall_time_ms() - self._progress.caught_up_at_ms > session_ms:
            # This worker may have been cut off until compaction removed the next owner's barrier. If so, this fails.
            await self._producer.append_commit_markers([self._journal_partition])
        self._progress.offsets |= end_offsets | {JOURNAL: journal_position}
        self._progress.caught_up_at_ms = get_wall_time_ms()
        return self._progress.to_tables()

    async def _send_tables(self, tables: Tables) -> dict[str, int]:
        """Send `tables` in one transaction, and return the end offset of each table that has records."""
        cluster = self._cluster
        batches = {
            cluster.get_partition(name, self._shard): records.items() for name, records in tables.items() if records
        }
        offsets_by_partition = await self._producer.write_batches(batches) if batches else {}
        end_offsets = {cluster.get_short_name(partition.topic): end for partition, end in offsets_by_partition.items()}
        for output_name in end_offsets.keys() - {JOURNAL}:
            self._output_monitor.record_commit(output_name, end_offsets[output_name], len(tables[output_name]))
        return end_offsets
