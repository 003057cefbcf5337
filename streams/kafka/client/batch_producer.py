"""A producer that sends whole record batches, and raises if any of them is not delivered."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Self

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.producer.message_accumulator import BatchBuilder

from ...wall_clock import get_wall_time_ms
from . import aiokafka_patches
from .cluster import OPERATION_TIMEOUT_SECONDS, Cluster

_MAX_BATCH_BYTES = 900_000
_MAX_RECORD_COUNT = 2**30  # aiokafka's sequence numbers turn negative at twice this count.

KeyValuePairs = Iterable[tuple[bytes | None, bytes | None]]
Batches = Mapping[TopicPartition, KeyValuePairs]


class SequenceExhaustedError(KafkaError):
    """The producer's sequence numbers are about to overflow, so it must be replaced."""


class BatchProducer:
    """An idempotent producer, which is also transactional if it has a `transactional_id`.

    Use it as an async context manager, and replace it after any error.
    """

    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        self.is_transactional = transactional_id is not None
        self.headers_by_topic: dict[str, list[tuple[str, bytes]]] = {}
        """The Kafka headers that every record sent to a topic carries."""
        self._sent_record_count = 0
        self._connection_factory = cluster.connection_factory
        self._producer = AIOKafkaProducer(
            **cluster.client_options,
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=OPERATION_TIMEOUT_SECONDS * 1000,
            max_batch_size=_MAX_BATCH_BYTES,
            retry_backoff_ms=50,
        )

    async def __aenter__(self) -> Self:
        """Connect. This fences the previous producer with the same transactional id, and aborts its transaction."""
        try:
            with self._connection_factory.translate_errors():
                async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                    await self._producer.start()
        except BaseException:
            await aiokafka_patches.force_close_producer(self._producer)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await aiokafka_patches.force_close_producer(self._producer)

    async def write_batches(self, batches: Batches) -> dict[TopicPartition, int]:
        """Send `batches`, and return the offset after the last record of each partition.

        Returns only when every record is acknowledged and, for a transactional producer, committed.
        """
        if self._sent_record_count >= _MAX_RECORD_COUNT:
            raise SequenceExhaustedError
        with self._connection_factory.translate_errors():
            async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                if self.is_transactional:
                    await self._producer.begin_transaction()
                # Every delivery is awaited, because aiokafka commits a transaction even after a batch has failed.
                deliveries = (self._send_records(partition, records) for partition, records in batches.items())
                end_offsets = await asyncio.gather(*deliveries)
                if self.is_transactional:
                    await self._producer.commit_transaction()
        return dict(zip(batches, end_offsets, strict=True))

    async def append_commit_markers(self, partitions: list[TopicPartition]) -> None:
        """Commit an empty transaction, which appends to each of `partitions` a marker that no consumer sees."""
        async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
            await self._producer.begin_transaction()
            await aiokafka_patches.add_partitions_to_transaction(self._producer, partitions)
            await self._producer.commit_transaction()

    async def _send_records(self, partition: TopicPartition, records: KeyValuePairs) -> int:
        """Send `records` in as many batches as they need, and return the offset after the last record."""
        batch = self._producer.create_batch()
        timestamp_ms = get_wall_time_ms()
        headers = self.headers_by_topic.get(partition.topic, [])
        for key, value in records:
            while batch.append(timestamp=timestamp_ms, key=key, value=value, headers=headers) is None:
                await self._send_batch(partition, batch)
                batch = self._producer.create_batch()
        return await self._send_batch(partition, batch)

    async def _send_batch(self, partition: TopicPartition, batch: BatchBuilder) -> int:
        self._sent_record_count += batch.record_count()
        delivery = await self._producer.send_batch(batch, partition.topic, partition=partition.partition)
        metadata = await delivery
        return metadata.offset + batch.record_count()
