"""Measures the group's consumer lag, which also serves as the check that the cluster is reachable."""

import asyncio
from contextlib import AsyncExitStack
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from ...state.journal import JOURNAL
from ..monitoring import metrics
from ..monitoring.failure_tracker import FailureTracker
from .admin.topics import fetch_partition_counts
from .client.cluster import RETRIABLE_ERRORS, Cluster, Offsets
from .group_state import ShardMetadata, decode_shard_metadata

_MEASUREMENT_TIMEOUT_SECONDS = 5


class InputOffsets(NamedTuple):
    """For each input partition, the offset at which the group would resume, and the end offset."""

    resume_offsets: Offsets
    end_offsets: Offsets


class LagMeasurement(NamedTuple):
    """The number of input records that the group has not committed, and the journal's end offsets, by shard."""

    unread_input_count: int
    journal_end_offsets: dict[int, int]


class LagMonitor:
    """Fetches offsets over clients that it keeps open between calls. Close it with `aclose`."""

    def __init__(self, cluster: Cluster) -> None:
        self.failure_tracker = FailureTracker("cluster", expected_errors=RETRIABLE_ERRORS)
        self.shard_metadata: dict[int, ShardMetadata] = {}
        """What each shard's owner had committed when the offsets were last fetched."""
        self._cluster = cluster
        self._lock = asyncio.Lock()
        self._clients: tuple[AIOKafkaAdminClient, AIOKafkaConsumer] | None = None
        self._exit_stack = AsyncExitStack()

    async def measure_lag(self, shards: list[int]) -> LagMeasurement | None:
        """Measure the input lag and the journal ends of `shards`. A failure is recorded, and returns None."""
        async with self._lock:
            try:
                async with asyncio.timeout(_MEASUREMENT_TIMEOUT_SECONDS):
                    measurement = await self._fetch_measurement(shards)
            except Exception as error:
                self.failure_tracker.record_failure(error)
                await self.aclose()
                return None
        self.failure_tracker.record_success()
        metrics.INPUT_LAG.set(measurement.unread_input_count)
        return measurement

    async def fetch_input_offsets(self) -> InputOffsets:
        """Return the offsets of all input partitions, and update `shard_metadata`."""
        admin, consumer = await self._ensure_clients()
        partition_counts = await fetch_partition_counts(admin, self._cluster.list_input_topics())
        partitions = [
            TopicPartition(topic, index) for topic, count in partition_counts.items() for index in range(count)
        ]
        end_offsets = await consumer.end_offsets(partitions)
        start_offsets = await consumer.beginning_offsets(partitions)
        group_offsets = await admin.list_consumer_group_offsets(self._cluster.app_id)
        self.shard_metadata = decode_shard_metadata(self._cluster, group_offsets)
        committed_offsets = {partition: entry.offset for partition, entry in group_offsets.items()}
        resume_offsets = {
            partition: max(start_offsets[partition], committed_offsets.get(partition, 0)) for partition in partitions
        }
        return InputOffsets(resume_offsets, end_offsets)

    async def aclose(self) -> None:
        """Close the clients. The next measurement opens new ones."""
        self._clients = None
        await self._exit_stack.aclose()

    async def _ensure_clients(self) -> tuple[AIOKafkaAdminClient, AIOKafkaConsumer]:
        if not self._clients:
            # Under `read_committed`, an open transaction would hide the records after it.
            consumer_context = self._cluster.open_consumer(isolation_level="read_uncommitted")
            consumer = await self._exit_stack.enter_async_context(consumer_context)
            admin = await self._exit_stack.enter_async_context(self._cluster.open_admin())
            self._clients = (admin, consumer)
        return self._clients

    async def _fetch_measurement(self, shards: list[int]) -> LagMeasurement:
        unread_input_count = count_records_between(*await self.fetch_input_offsets())
        # The journal is queried last, so that its end offsets cover the frames of all committed input.
        _, consumer = await self._ensure_clients()
        partitions = [self._cluster.get_partition(JOURNAL, shard) for shard in shards]
        end_offsets = await consumer.end_offsets(partitions) if partitions else {}
        return LagMeasurement(unread_input_count, {partition.partition: end for partition, end in end_offsets.items()})


def count_records_between(start_offsets: Offsets, end_offsets: Offsets) -> int:
    """Return the sum of the partitions' offset differences. A partition without a start offset counts as 0."""
    return sum(max(0, end - start_offsets.get(partition, end)) for partition, end in end_offsets.items())
