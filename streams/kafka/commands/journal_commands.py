"""Reads a deployment's journal and sends it admin requests. Nothing here fences a shard, so workers may be running."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

import msgspec
from aiokafka import TopicPartition

from ....state import journal
from ....state.errors import StateError
from ....state.journal import JOURNAL
from ....state.store import Store
from ...engine.admin.admin_requests import AdminRequest, ClockRecord, Purge
from ...engine.admin.clock_file import build_clock_requests
from ...inputs.event_kind import get_shard_index
from ..admin.topics import ensure_journal, fetch_partition_counts_by_short_name
from ..client.batch_producer import BatchProducer
from ..client.cluster import RETRIABLE_ERRORS, Cluster
from ..client.range_reader import fetch_end_offset, read_offset_ranges
from ..foreign_records import JournalFilter
from ..journal_validation import check_record, check_stored_records
from ..lag_monitor import LagMonitor, count_records_between

_MAX_FETCH_BYTES = 4 << 20
_POLL_INTERVAL_MS = 500


async def fetch_shard_count(cluster: Cluster) -> int:
    """Return the journal's partition count, or raise `StateError` if there is no journal."""
    async with cluster.open_admin() as admin:
        partition_counts = await fetch_partition_counts_by_short_name(admin, cluster, [JOURNAL])
    if JOURNAL not in partition_counts:
        raise StateError(f"{cluster.get_topic_name(JOURNAL)} does not exist: check --brokers and app_id")
    return partition_counts[JOURNAL]


async def count_unread_input(cluster: Cluster) -> int:
    """Return the number of input records that the workers have not committed."""
    async with aclosing(LagMonitor(cluster)) as lag_monitor:
        return count_records_between(*await lag_monitor.fetch_input_offsets())


async def copy_journal(cluster: Cluster, shard: int, store: Store) -> None:
    """Copy the journal partition of `shard` to `store`, with every event that the shard held when the call began.

    A frame rewrite moves events to the journal's end, and the log cleaner may remove the old frames before they are
    read. So after each range this reads on to the new end offset, until a range after the first has no tombstone.
    """
    partition = cluster.get_partition(JOURNAL, shard)
    journal_filter = JournalFilter(partition.topic, shard, cluster.domains.known_names)
    start = 0
    end = await _fetch_high_watermark(cluster, partition)
    needs_next_range = True
    async with cluster.open_consumer(max_partition_fetch_bytes=_MAX_FETCH_BYTES) as consumer:
        while needs_next_range:
            needs_next_range = start == 0 and end > 0
            async for _, records, _ in read_offset_ranges(consumer, {partition: (start, end)}):
                changes = {record.key: record.value for record in journal_filter.filter_records(records)}
                store.write_tables(shard, {JOURNAL: changes})
                needs_next_range |= None in changes.values()
            start = end
            end = max(end, await fetch_end_offset(consumer, partition))
    journal_filter.delete_stored(store, journal.TIME_STATE_PREFIX)
    check_stored_records(store, partition.topic, shard)


async def set_stream_times(cluster: Cluster, clocks: list[ClockRecord]) -> None:
    """Send an export's `clocks` to every shard. They precede any event that is produced after this returns."""
    async with cluster.open_admin() as admin:
        shard_count = await ensure_journal(admin, cluster)
    partitions = [cluster.get_partition(JOURNAL, shard) for shard in range(shard_count)]
    has_events = any([await _has_matching_record(cluster, partition, _is_frame) for partition in partitions])
    batches = {}
    for partition in partitions:
        requests = build_clock_requests(clocks, partition.partition, shard_count, beside_events=has_events)
        batches[partition] = [_encode_request(request) for request in requests]
    async with BatchProducer(cluster) as producer:
        await producer.write_batches(batches)


async def purge_scope(cluster: Cluster, request: Purge, on_wait: Callable[[str], None]) -> bool:
    """Delete the scope of `request`, including input produced before the call, and return whether the scope existed.

    Returns once the shard's owner has applied the request. While it waits, it calls `on_wait` with what it waits for.
    """
    shard = get_shard_index(request.scope, await fetch_shard_count(cluster))
    partition = cluster.get_partition(JOURNAL, shard)
    await _wait_for_ingest(cluster, on_wait)
    if not await _has_matching_record(cluster, partition, partial(request.matches_record, domains=cluster.domains)):
        return False

    key, value = _encode_request(request)
    async with BatchProducer(cluster) as producer, cluster.open_consumer() as consumer:
        consumer.assign([partition])
        try:
            end_offsets = await producer.write_batches({partition: [(key, value)]})
            consumer.seek(partition, end_offsets[partition])
            while True:
                records = await consumer.getmany(timeout_ms=_POLL_INTERVAL_MS)
                # The owner writes a tombstone for the request once it has applied it.
                if any(record.key == key for record in records.get(partition, ())):
                    return True
                on_wait(f"the owner of shard {shard}")
        except BaseException:
            await _withdraw_request(cluster, partition, key)
            raise


async def _wait_for_ingest(cluster: Cluster, on_wait: Callable[[str], None]) -> None:
    """Wait until the workers have committed all input that was produced before the call."""
    async with aclosing(LagMonitor(cluster)) as lag_monitor:
        initial_offsets = await lag_monitor.fetch_input_offsets()
        while True:
            offsets = await lag_monitor.fetch_input_offsets()
            if not count_records_between(offsets.resume_offsets, initial_offsets.end_offsets):
                return
            on_wait("the workers to read the input so far")
            await asyncio.sleep(_POLL_INTERVAL_MS / 1000)


async def _withdraw_request(cluster: Cluster, partition: TopicPartition, key: bytes) -> None:
    """Delete an unapplied purge, which a later owner would otherwise apply to events that were sent after it."""
    try:
        async with BatchProducer(cluster) as producer:
            await producer.write_batches({partition: [(key, None)]})
    except RETRIABLE_ERRORS as error:
        raise StateError(
            f"the purge may still be applied, so run it again before you send anything: {error!r}"
        ) from None


def _encode_request(request: AdminRequest) -> tuple[bytes, bytes]:
    return journal.make_admin_request_key(), msgspec.json.encode(request)


def _is_frame(key: bytes, _value: bytes) -> bool:
    return key.startswith(journal.FRAME_PREFIX)


async def _fetch_high_watermark(cluster: Cluster, partition: TopicPartition) -> int:
    """Return the end offset of `partition`, including the records after an open transaction."""
    async with cluster.open_consumer(isolation_level="read_uncommitted") as consumer:
        return await fetch_end_offset(consumer, partition)


async def _has_matching_record(
    cluster: Cluster, partition: TopicPartition, is_match: Callable[[bytes, bytes], bool]
) -> bool:
    """Return whether any record satisfies `is_match(key, value)`, even a deleted one that is not yet compacted away.

    If none does, it raises the error of an undecodable record that no later record replaces.
    """
    journal_filter = JournalFilter(*partition, cluster.domains.known_names)
    errors_by_key: dict[bytes, StateError] = {}
    async with cluster.open_consumer(isolation_level="read_uncommitted") as consumer:
        end = await _fetch_high_watermark(cluster, partition)
        async for _, records, _ in read_offset_ranges(consumer, {partition: (0, end)}):
            for record in journal_filter.filter_records(records):
                errors_by_key.pop(record.key, None)
                if record.value is None:
                    continue
                try:
                    check_record(*partition, record.offset, record.key, record.value)
                except StateError as error:
                    errors_by_key[record.key] = error
                else:
                    if is_match(record.key, record.value):
                        return True
    if errors_by_key:
        raise next(iter(errors_by_key.values()))
    return False
