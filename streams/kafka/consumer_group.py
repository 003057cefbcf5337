"""The worker's membership of its consumer group: it fetches input, learns its shards, and commits offsets."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError
from aiokafka.structs import OffsetAndMetadata

from ...state.errors import StateError
from ...state.journal import JOURNAL
from ..monitoring.failure_tracker import FailureTracker
from ..wall_clock import get_wall_time_ms
from .assignor import MemberMetadata, ShardAssignor
from .client import aiokafka_patches
from .client.cluster import RETRIABLE_ERRORS, Cluster, Offsets
from .client.range_reader import fetch_start_offset
from .ingest import Ingestor, InputFetch

# After a fetch of fewer records than this, the next fetch waits for the interval, so that fetches grow larger.
_SMALL_FETCH_RECORDS = 2000
_MIN_FETCH_INTERVAL_SECONDS = 0.04
_POLL_TIMEOUT_MS = 250
_COMMIT_INTERVAL_SECONDS = 0.25
_COMMIT_TIMEOUT_SECONDS = 5
_END_OFFSET_INTERVAL_SECONDS = 2
_REJOIN_DELAY_SECONDS = 1

log = logging.getLogger(__name__)

InputSink = Callable[[InputFetch], Awaitable[None]]


class ShardOwner(Protocol):
    """What `GroupConsumer` needs from the worker."""

    @property
    def needs_backpressure(self) -> bool:
        """Whether fetching of all input must pause."""
        ...

    def get_member_metadata(self) -> MemberMetadata:
        """Return what the worker sends to the group when it joins."""
        ...

    def assign_shards(self, shards: set[int]) -> None:
        """Make `shards` the worker's complete assignment, without blocking."""
        ...

    def get_journal_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return each running shard's committed journal position, with its `ShardMetadata`."""
        ...


class GroupConsumer(ConsumerRebalanceListener):
    """The consumer that joins the group. It subscribes to the input topics and the journal.

    A journal partition only represents its shard here and stays paused, because each `ShardTask` has its own consumer.
    A revocation releases no shard: one that is assigned again keeps its memory, and one that moves is fenced.
    """

    _consumer: AIOKafkaConsumer

    def __init__(self, cluster: Cluster, owner: ShardOwner, ingestor: Ingestor, *, skip_deleted: bool) -> None:
        """With `skip_deleted`, input that retention deleted before it was read causes a warning, not a `StateError`."""
        self._cluster = cluster
        self._owner = owner
        self._ingestor = ingestor
        self._skip_deleted = skip_deleted
        self._journal_topic = cluster.get_topic_name(JOURNAL)
        self._committed_offsets: dict[TopicPartition, int | OffsetAndMetadata] = {}
        self._delivered_positions: Offsets = {}
        self._end_offsets: Offsets = {}
        self._last_timestamps_ms: dict[TopicPartition, int] = {}
        self.assignor = ShardAssignor(self._journal_topic, owner.get_member_metadata)
        self.failure_tracker = FailureTracker("group", expected_errors=RETRIABLE_ERRORS)
        self.stable_event = asyncio.Event()
        """Set while the worker is a member and no rebalance is in progress."""

    @property
    def is_lagging(self) -> bool:
        """Whether an assigned partition of a topic that is not stopped had unread records at the last check."""
        stopped_topics = self._ingestor.stopped_topics
        return any(partition.topic not in stopped_topics for partition in self._list_lagging_partitions())

    @property
    def lag_seconds(self) -> float:
        """The greatest age, by its Kafka timestamp, of the last record fetched from a lagging partition."""
        now_ms = get_wall_time_ms()
        ages_ms = [
            now_ms - self._last_timestamps_ms.get(partition, now_ms) for partition in self._list_lagging_partitions()
        ]
        return max([0, *ages_ms]) / 1000

    async def consume_input(self, deliver_fetch: InputSink) -> None:
        """Pass each input fetch to `deliver_fetch` until cancelled.

        After any error but a `StateError`, it joins the group again and resumes from the committed offsets.
        """
        while True:
            try:
                await self._join_and_poll(deliver_fetch)
            except StateError:
                raise
            except Exception as error:
                self.stable_event.clear()
                self.failure_tracker.record_failure(error)
                await asyncio.sleep(_REJOIN_DELAY_SECONDS)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:  # type: ignore[override]
        """Commit the offsets so far. aiokafka calls it at the start of a rebalance."""
        self.stable_event.clear()
        await self._commit_offsets()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:  # type: ignore[override]
        """Pass the assigned shards to the owner. aiokafka calls it at the end of a rebalance."""
        journal_partitions = [partition for partition in assigned if partition.topic == self._journal_topic]
        self._consumer.pause(*journal_partitions)
        self._ingestor.committable_offsets.clear()  # Another worker may have committed later offsets meanwhile.
        self._committed_offsets = {}
        self._delivered_positions = {}
        self._end_offsets = {}
        self._ingestor.readable_format = self.assignor.group.max_frame_format
        self._owner.assign_shards({partition.partition for partition in journal_partitions})
        self.stable_event.set()
        self.failure_tracker.record_success()

    def _list_lagging_partitions(self) -> list[TopicPartition]:
        ingested_offsets = self._ingestor.committable_offsets
        return [partition for partition, end in self._end_offsets.items() if end > ingested_offsets.get(partition, 0)]

    async def _join_and_poll(self, deliver_fetch: InputSink) -> None:
        session_ms = int(self._cluster.settings.kafka.session_seconds * 1000)
        async with self._cluster.open_consumer(
            group_id=self._cluster.app_id,
            partition_assignment_strategy=[self.assignor],
            auto_offset_reset="none",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms,
            request_timeout_ms=session_ms + 10_000,
            heartbeat_interval_ms=1000,
            fetch_max_wait_ms=200,
            fetch_max_bytes=4 << 20,
            metadata_max_age_ms=30_000,
        ) as self._consumer:
            self._consumer.subscribe([self._journal_topic, *self._cluster.list_input_topics()], listener=self)
            commit_task = asyncio.create_task(self._commit_periodically())
            end_offset_task = asyncio.create_task(self._fetch_end_offsets_periodically())
            try:
                await self._poll_input(deliver_fetch)
            finally:
                commit_task.cancel()
                end_offset_task.cancel()
                await self._commit_offsets()

    async def _poll_input(self, deliver_fetch: InputSink) -> None:
        consumer = self._consumer
        while True:
            self._update_paused_partitions()
            try:
                records: dict[TopicPartition, list[Any]] = await consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)
            except NoOffsetForPartitionError as error:
                if error.args[0] in consumer.assignment():  # The error may date from before a rebalance.
                    await consumer.seek_to_beginning(*error.args)
                continue
            except OffsetOutOfRangeError as error:
                await self._reset_to_start(*error.args[0].popitem())
                continue
            next_fetch_time = time.monotonic() + _MIN_FETCH_INTERVAL_SECONDS
            for partition, partition_records in records.items():
                if partition_records and partition_records[-1].timestamp > 0:
                    self._last_timestamps_ms[partition] = partition_records[-1].timestamp
            positions = {
                partition: position
                for partition, position in aiokafka_patches.get_positions(consumer).items()
                if partition.topic != self._journal_topic
            }
            if records or positions != self._delivered_positions:
                self._delivered_positions = positions
                is_caught_up = sum(map(len, records.values())) < _SMALL_FETCH_RECORDS
                if is_caught_up:
                    # Otherwise aiokafka would prefetch now, and miss the records that arrive during the interval.
                    consumer.pause(*consumer.assignment())
                await deliver_fetch(InputFetch(records, positions))
                await asyncio.sleep(next_fetch_time - time.monotonic() if is_caught_up else 0)

    def _update_paused_partitions(self) -> None:
        consumer = self._consumer
        paused_topics = (self._journal_topic, *self._ingestor.stopped_topics)
        needs_backpressure = self._owner.needs_backpressure
        paused = {
            partition for partition in consumer.assignment() if needs_backpressure or partition.topic in paused_topics
        }
        if paused != consumer.paused():
            consumer.resume(*consumer.paused() - paused)
            consumer.pause(*paused)

    async def _reset_to_start(self, partition: TopicPartition, offset: int) -> None:
        """Handle an out-of-range `offset`. One past the end is safe to reset, but one before the start is data loss."""
        start_offset = await fetch_start_offset(self._consumer, partition)
        location = f"partition {partition.partition} of {partition.topic}"
        if offset >= start_offset:
            log.warning("%s ends before the consumer's offset %d: reading it from its start", location, offset)
        else:
            deleted_range = f"{offset:,} to {start_offset - 1:,}"
            loss = f"Kafka deleted offsets {deleted_range} of {location} before any worker had read them"
            if not self._skip_deleted:
                raise StateError(
                    f"{loss}. Start the workers once with --skip-deleted-input to go on, and send those events again "
                    "if you have them: repeats do no harm"
                )
            log.warning("%s: skipped", loss)
        if partition in self._consumer.assignment():
            self._consumer.seek(partition, start_offset)

    async def _fetch_end_offsets_periodically(self) -> None:
        while await self.stable_event.wait():
            partitions = [
                partition for partition in self._consumer.assignment() if partition.topic != self._journal_topic
            ]
            with suppress(*RETRIABLE_ERRORS):
                end_offsets = await self._consumer.end_offsets(partitions) if partitions else {}
                assigned = self._consumer.assignment()  # It may have changed during the request.
                self._end_offsets = {partition: end for partition, end in end_offsets.items() if partition in assigned}
            await asyncio.sleep(_END_OFFSET_INTERVAL_SECONDS)

    async def _commit_periodically(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL_SECONDS)
            if self.stable_event.is_set():
                await self._commit_offsets()

    async def _commit_offsets(self) -> None:
        """Commit the offsets if they have changed. A failure is ignored, since it can only cause duplicate frames."""
        assigned = self._consumer.assignment()
        all_offsets = self._owner.get_journal_offsets() | self._ingestor.committable_offsets
        offsets = {partition: offset for partition, offset in all_offsets.items() if partition in assigned}
        if offsets and offsets != self._committed_offsets:
            with suppress(*RETRIABLE_ERRORS):
                async with asyncio.timeout(_COMMIT_TIMEOUT_SECONDS):
                    await self._consumer.commit(offsets)
                self._committed_offsets = offsets
