"""Reads bounded offset ranges from partitions."""

import time
from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, TopicPartition

from .aiokafka_patches import FetchedRecord
from .cluster import OPERATION_TIMEOUT_SECONDS

# A dead worker's transaction stays open for OPERATION_TIMEOUT_SECONDS, and the broker checks for those every 10 s.
_STALL_TIMEOUT_SECONDS = OPERATION_TIMEOUT_SECONDS + 20
_POLL_TIMEOUT_MS = 50


async def read_offset_ranges(
    consumer: AIOKafkaConsumer, ranges: dict[TopicPartition, tuple[int, int]]
) -> AsyncIterator[tuple[TopicPartition, list[FetchedRecord], int]]:
    """Yield `(partition, records, position)` for each fetch, until every `(start, end)` in `ranges` has been read.

    `end` is exclusive. Transaction markers and compacted gaps advance `position` but yield no record. This replaces
    the assignment of `consumer`, and raises `TimeoutError` if no partition advances for `_STALL_TIMEOUT_SECONDS`.
    """
    unread_ranges = {partition: (start, end) for partition, (start, end) in ranges.items() if start < end}
    if unread_ranges:
        consumer.assign(list(unread_ranges))
    for partition, (start, _) in unread_ranges.items():
        consumer.seek(partition, start)
    last_progress_time = time.monotonic()
    while unread_ranges:
        records_by_partition = await consumer.getmany(*unread_ranges, timeout_ms=_POLL_TIMEOUT_MS)
        for partition, (start, end) in list(unread_ranges.items()):
            position = min(end, await consumer.position(partition))
            if position > start:
                records = records_by_partition.get(partition, ())
                yield partition, [record for record in records if record.offset < end], position
                unread_ranges[partition] = (position, end)
                last_progress_time = time.monotonic()
            if position == end:
                del unread_ranges[partition]
        if time.monotonic() - last_progress_time > _STALL_TIMEOUT_SECONDS:
            topics = ", ".join(partition.topic for partition in unread_ranges)
            raise TimeoutError(f"the position on {topics} did not advance for {_STALL_TIMEOUT_SECONDS} s")


async def fetch_end_offset(consumer: AIOKafkaConsumer, partition: TopicPartition) -> int:
    """Return the end offset of `partition`. Under `read_committed`, it stops before the first open transaction."""
    end_offsets = await consumer.end_offsets([partition])
    return end_offsets[partition]


async def fetch_start_offset(consumer: AIOKafkaConsumer, partition: TopicPartition) -> int:
    """Return the first offset of `partition` that retention has not deleted."""
    start_offsets = await consumer.beginning_offsets([partition])
    return start_offsets[partition]
