"""Reads a deployment's erasures from the journal, for commands that run outside the workers."""

from aiokafka import TopicPartition

from ....state import frame_codec, journal
from ....state.journal import JOURNAL
from ...engine.removal.erasure_set import ErasureSet
from ...engine.removal.erasures import ERASURES
from ..client.cluster import Cluster
from ..client.range_reader import fetch_end_offset, read_offset_ranges
from ..journal_validation import UndecodableRecordError, check_record


async def read_erasures(cluster: Cluster, shard_count: int) -> ErasureSet:
    """Return the erasures that were in the journal when the call began. Every shard has all, so it reads the shortest.

    A frame rewrite moves erasures to the journal's end, and the log cleaner may remove the old frames before they are
    read. So this reads on to the new end offset, until a range after the first has no tombstone of an erasure frame.
    """
    erasures = cluster.domains.create_erasure_set()
    key_prefix = journal.make_frame_prefix(ERASURES.topic)
    errors_by_key: dict[bytes, UndecodableRecordError] = {}
    async with cluster.open_consumer(isolation_level="read_uncommitted", fetch_max_wait_ms=10) as consumer:
        end_offsets = await consumer.end_offsets(
            [cluster.get_partition(JOURNAL, index) for index in range(shard_count)]
        )
        partition: TopicPartition = min(end_offsets, key=end_offsets.__getitem__)
        start = 0
        end = end_offsets[partition]
        needs_next_range = True
        while needs_next_range:
            needs_next_range = start == 0 and end > 0
            async for _, records, _ in read_offset_ranges(consumer, {partition: (start, end)}):
                for record in records:
                    if not (
                        record.key and record.key.startswith(key_prefix) and journal.is_well_formed_key(record.key)
                    ):
                        continue
                    errors_by_key.pop(record.key, None)
                    if record.value is None:
                        needs_next_range = True
                        continue
                    try:
                        check_record(partition.topic, partition.partition, record.offset, record.key, record.value)
                    except UndecodableRecordError as error:
                        errors_by_key[record.key] = error
                    else:
                        erasures.add_erasures(frame_codec.decode_frame(record.value))
            start = end
            end = max(end, await fetch_end_offset(consumer, partition))
    if errors_by_key:
        raise next(iter(errors_by_key.values()))
    return erasures
