"""The patches that use aiokafka's private names."""

import asyncio
import struct
import weakref

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from marketrank.streams.kafka.client import aiokafka_patches
from marketrank.streams.kafka.client.batch_producer import BatchProducer

from support.kafka.kafka_app import create_cluster

ABORT_MARKER_KEY = struct.pack(">hh", 0, 0)


def encode_batch(base_offset, *values, is_control=False, producer_id=7, key=None):
    """Return a transactional record batch in Kafka's wire format."""
    builder = DefaultRecordBatchBuilder(2, 0, True, producer_id, 0, 0, 1000)
    for index, value in enumerate(values):
        builder.append(index, timestamp=0, key=key, value=value, headers=[])
    batch = builder.build()
    struct.pack_into(">q", batch, 0, base_offset)
    if is_control:
        batch[22] |= 0x20
    struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def create_fetch(*batches, aborted_transactions=(), position=0):
    """Return aiokafka's patched view of a fetch. An aborted transaction is a (producer id, first offset) pair."""
    aiokafka_patches.patch_fetcher()
    records = MemoryRecords(b"".join(batches))
    partition = TopicPartition("t", 0)
    return PartitionRecords(partition, records, list(aborted_transactions), position, None, None, True, READ_COMMITTED)


def test_a_control_batch_that_compaction_emptied_is_skipped():
    fetch = create_fetch(encode_batch(0, b"a"), encode_batch(1, is_control=True), encode_batch(2, b"b"))
    assert [(record.offset, record.value) for record in fetch] == [(0, b"a"), (2, b"b")]


def test_aborted_records_and_records_before_the_position_are_skipped():
    fetch = create_fetch(
        encode_batch(0, b"a", b"b", b"c"),
        encode_batch(3, b"x", b"y", producer_id=8),
        encode_batch(5, b"d"),
        encode_batch(6, b"", is_control=True, producer_id=8, key=ABORT_MARKER_KEY),
        encode_batch(7, b"e", producer_id=8),
        aborted_transactions=[(8, 3)],
        position=1,
    )
    assert [(record.offset, record.value) for record in fetch] == [(1, b"b"), (2, b"c"), (5, b"d"), (7, b"e")]
    assert fetch.next_fetch_offset == 8


@pytest.mark.parametrize("is_read", [True, False], ids=["read", "discarded by a pause"])
def test_a_fetch_is_freed_without_a_garbage_collection(is_read):
    fetch = create_fetch(encode_batch(0, b"a"))
    if is_read:
        list(fetch)
    reference = weakref.ref(fetch)
    del fetch
    assert reference() is None


def test_a_batch_with_a_wrong_checksum_is_rejected():
    with pytest.raises(CorruptRecordException):
        list(create_fetch(encode_batch(0, b"sound").replace(b"sound", b"found")))


@pytest.mark.kafka
def test_positions_advance_past_a_commit_marker(app):
    cluster = create_cluster(app.brokers, f"app_id={app.id}")
    partition = cluster.get_partition("t", 0)

    async def write_and_read():
        async with (
            asyncio.timeout(120),
            BatchProducer(cluster, app.id) as producer,
            cluster.open_consumer() as consumer,
        ):
            assert await producer.write_batches({partition: [(b"k", bytes(500_000))] * 3}) == {partition: 3}
            assert aiokafka_patches.get_positions(consumer) == {}
            consumer.assign([partition])
            while aiokafka_patches.get_positions(consumer) != {partition: 4}:
                await consumer.getmany(timeout_ms=50)

    app.create_topic("t", 1)
    asyncio.run(write_and_read())
    assert len(app.read_records("t")) == 3


@pytest.mark.kafka
def test_a_fenced_producer_fails_and_writes_nothing(app):
    cluster = create_cluster(app.brokers, f"app_id={app.id}")
    partition = cluster.get_partition("t", 0)

    async def write_after_fencing():
        async with BatchProducer(cluster, app.id) as old_producer:
            await old_producer.write_batches({partition: [(b"k", b"before")]})
            async with BatchProducer(cluster, app.id):
                with pytest.raises(Exception, match=r"Fenced|Epoch"):
                    await old_producer.write_batches({partition: [(b"k", b"after")]})

    app.create_topic("t", 1)
    asyncio.run(write_after_fencing())
    assert [record.value() for record in app.read_records("t")] == [b"before"]


@pytest.mark.kafka
def test_a_force_closed_producer_sends_nothing_and_leaves_no_task(app):
    async def queue_and_close():
        producer = AIOKafkaProducer(bootstrap_servers=app.brokers, enable_idempotence=True, linger_ms=60_000)
        await producer.start()
        await producer.send(f"{app.id}.t", b"never sent")
        await aiokafka_patches.force_close_producer(producer)
        await asyncio.sleep(0.1)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    app.create_topic("t", 1)
    asyncio.run(queue_and_close())
    assert app.read_records("t") == []
