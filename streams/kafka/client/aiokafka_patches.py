"""Every use of aiokafka's private names, except for those in connection_factory.py.

aiokafka is pinned to an exact version, and a test covers each function here.
"""

import asyncio
from collections.abc import Iterator
from itertools import chain
from typing import Any, Protocol

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import CorruptRecordException, ProducerClosed
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

_POLL_INTERVAL_SECONDS = 0.01


class FetchedRecord(Protocol):
    """A record from a consumer after `patch_fetcher`. Unlike a `ConsumerRecord`, it has no topic or partition."""

    @property
    def key(self) -> bytes | None: ...

    @property
    def value(self) -> bytes | None: ...

    @property
    def offset(self) -> int: ...

    @property
    def timestamp(self) -> int: ...


def patch_fetcher() -> None:
    """Make every consumer in this process return `FetchedRecord`s.

    Positions then advance by whole record batches, so a consumer must not be given `max_records`.
    """
    records_class: Any = PartitionRecords
    # Building a `ConsumerRecord` costs more than decoding the event in it.
    records_class.__iter__ = lambda self: chain.from_iterable(_iterate_batches(self))
    # aiokafka stores this iterator in a reference cycle, so a fetch that `pause` discards would keep its megabytes.
    records_class._unpack_records = lambda _: None


def get_positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    """Return the next offset of each assigned partition that has one, without waiting.

    A position advances past transaction markers and aborted records too.
    """
    subscription = consumer._subscription.subscription
    if not subscription or not subscription.assignment:
        return {}
    assignment = subscription.assignment
    states: dict[TopicPartition, Any] = {partition: assignment.state_value(partition) for partition in assignment.tps}
    return {partition: state.position for partition, state in states.items() if state.has_valid_position}


async def add_partitions_to_transaction(producer: AIOKafkaProducer, partitions: list[TopicPartition]) -> None:
    """Add `partitions` to the open transaction without sending a record, so that they receive only its marker."""
    transaction: Any = producer._txn_manager
    for partition in partitions:
        transaction.maybe_add_partition_to_txn(partition)
    while not transaction.txn_partitions.issuperset(partitions):
        sender_task = producer._sender.sender_task
        if sender_task and sender_task.done():
            raise sender_task.exception() or ProducerClosed()
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


async def force_close_producer(producer: AIOKafkaProducer) -> None:
    """Close `producer` and fail its pending batches. `producer.stop` would retry their delivery indefinitely."""
    producer._closed = True
    tasks = [task for task in asyncio.all_tasks() if _get_bound_instance(task) is producer._sender]
    for task in tasks:
        task.cancel()
    producer._message_accumulator.fail_all(ProducerClosed())
    await asyncio.gather(*tasks, return_exceptions=True)
    await producer.client.close()


def is_force_close_error(context: dict[str, Any]) -> bool:
    """Return whether an event loop's exception `context` is a harmless result of `force_close_producer`.

    aiokafka raises `KeyError` in a callback if a batch was failed between two of its retries.
    """
    return isinstance(context.get("exception"), KeyError) and "_pop_batch" in context["message"]


def _iterate_batches(fetch: Any) -> Iterator[list[FetchedRecord]]:
    """Yield the records of each data batch in a `PartitionRecords`. `read_committed` skips the aborted batches."""
    while fetch._records.has_next():
        batch = fetch._records.next_batch()
        aborted_producers = fetch._aborted_producers
        if not batch.validate_crc():
            raise CorruptRecordException(f"Invalid CRC - {fetch._tp}")
        if fetch._isolation_level == READ_COMMITTED and batch.producer_id is not None:
            fetch._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch:
            # The log cleaner can leave a control batch empty, and aiokafka would raise on it at every fetch.
            marker = next(iter(batch), None)
            if marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER:
                aborted_producers.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborted_producers):
            records = list(batch)
            start_offset = fetch.next_fetch_offset
            if records and records[0].offset < start_offset:
                records = [record for record in records if record.offset >= start_offset]
            yield records
        fetch.next_fetch_offset = batch.next_offset


def _get_bound_instance(task: asyncio.Task[Any]) -> object:
    """Return the `self` of the method that `task` runs, or None."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    return frame and frame.f_locals.get("self")
