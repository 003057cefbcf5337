"""Brings a shard's replica in RocksDB up to date with its partitions of the journal and the output topics."""

import asyncio
import logging
from collections.abc import AsyncIterator

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from ...state.errors import StateError
from ...state.journal import HEADER_KEY, JOURNAL, TIME_STATE_PREFIX, JournalHeader
from ...state.store import Store, Tables
from ..engine.restore_tracker import RestoreTracker
from ..wall_clock import get_wall_time_ms
from .admin.topics import TopicLayout
from .client.aiokafka_patches import FetchedRecord
from .client.cluster import Cluster
from .client.range_reader import read_offset_ranges
from .foreign_records import JournalFilter, OutputFilter, decode_header

_PROGRESS_TABLE = "progress"
_PROGRESS_KEY = b""

log = logging.getLogger(__name__)


class ReplicaProgress(msgspec.Struct):
    """How much of the topics a shard's replica holds. It is stored in the same write batch as the records."""

    offsets: dict[str, int] = msgspec.field(default_factory=dict)
    """The next offset to read, by the topic's short name."""
    header_offset: int = 0
    """The journal offset of the replica's header."""
    caught_up_at_ms: int = msgspec.field(default=0, name="level_at_ms")
    """The wall-clock time at which the replica was last up to date, or was created."""
    is_filtered: bool = False
    """Whether the replica has no foreign records. Release 0.1.0 copies them, and drops this field when it writes."""

    def is_stale(self, tombstone_retention_ms: int) -> bool:
        """Return whether the broker may soon delete tombstones that the replica has not applied."""
        return get_wall_time_ms() - self.caught_up_at_ms > tombstone_retention_ms / 2

    def reset_output(self, store: Store, shard: int, output_name: str) -> None:
        """Delete the replica of one output, so that the next restore reads its partition from the start."""
        store.delete_records(shard, output_name)
        self.offsets[output_name] = 0
        store.write_tables(shard, self.to_tables())

    def to_tables(self) -> Tables:
        """Return this progress as an argument for `Store.write_tables`."""
        return {_PROGRESS_TABLE: {_PROGRESS_KEY: msgspec.json.encode(self)}}


def read_replica_progress(store: Store, shard: int) -> ReplicaProgress | None:
    """Return the stored progress of `shard`, or None if `store` has no replica of it."""
    value = store.get_value(shard, _PROGRESS_TABLE, _PROGRESS_KEY)
    return msgspec.json.decode(value, type=ReplicaProgress) if value else None


class ShardRestorer:
    """Updates the replica of `shard` in `store`. It replaces the assignment of `consumer`."""

    def __init__(
        self, store: Store, cluster: Cluster, layout: TopicLayout, consumer: AIOKafkaConsumer, shard: int
    ) -> None:
        self.progress = read_replica_progress(store, shard) or ReplicaProgress(caught_up_at_ms=get_wall_time_ms())
        self.overwritten_keys: dict[str, set[bytes]] = {}
        """After a restore, by output: the valid keys whose latest record on the topic has a foreign value."""
        self._store = store
        self._cluster = cluster
        self._layout = layout
        self._consumer = consumer
        self._shard = shard

    async def drop_if_stale(self, journal_end: int) -> bool:
        """Delete the replica if it may have missed tombstones, and return whether it did.

        Raises `StateError` if the replica comes from another journal, of which it may be the only remaining copy.
        """
        await self._check_journal_id(journal_end)
        if not self.progress.is_stale(self._layout.tombstone_retention_ms):
            return False
        self._store.erase_shard(self._shard)
        self.progress = ReplicaProgress(caught_up_at_ms=get_wall_time_ms())
        return True

    async def restore_shard(self, journal_end: int, tracker: RestoreTracker) -> None:
        """Copy the journal up to the offset `journal_end`, and the outputs up to their ends.

        The caller must have fenced the shard's previous owner, so that the outputs do not change meanwhile.
        """
        cluster = self._cluster
        if await self.drop_if_stale(journal_end):
            log.info("shard %d: the replica on disk may have missed tombstones, so it is restored in full", self._shard)
        output_ends = await self._fetch_output_ends()
        for name, end in output_ends.items():
            if end < self.progress.offsets.get(name, 0):  # The topic was recreated, so every record is published again.
                self.progress.reset_output(self._store, self._shard, name)

        header = self._read_stored_header()
        stored_shard_count = header.shards if header else None
        journal_topic = cluster.get_topic_name(JOURNAL)
        journal_filter = JournalFilter(journal_topic, self._shard, cluster.domains.known_names, stored_shard_count)
        shard_count = stored_shard_count or self._layout.shard_count
        output_filters = {
            name: OutputFilter(output, cluster.get_topic_name(name), self._shard, shard_count)
            for name, output in cluster.domains.outputs.items()
        }
        if not self.progress.is_filtered:
            for record_filter in (journal_filter, *output_filters.values()):
                await asyncio.to_thread(record_filter.delete_stored, self._store)
                tracker.record_progress(0)
            self.progress.is_filtered = True

        await self._copy_records({JOURNAL: journal_end} | output_ends, journal_filter, output_filters, tracker)
        journal_filter.delete_stored(self._store, TIME_STATE_PREFIX)
        self.overwritten_keys = {name: output_filter.overwritten_keys for name, output_filter in output_filters.items()}

    def _read_stored_header(self) -> JournalHeader | None:
        return decode_header(self._store.get_value(self._shard, JOURNAL, HEADER_KEY))

    async def _fetch_output_ends(self) -> dict[str, int]:
        partitions = {name: self._cluster.get_partition(name, self._shard) for name in self._cluster.domains.outputs}
        self._consumer.assign(list(partitions.values()))
        end_offsets = await self._consumer.end_offsets(list(partitions.values()))
        return {name: end_offsets[partition] for name, partition in partitions.items()}

    async def _check_journal_id(self, journal_end: int) -> None:
        """Raise `StateError` unless the journal has the id in the replica's header.

        Compaction keeps a header until a later one replaces it, so the first one from `header_offset` on has the id.
        """
        stored_header = self._read_stored_header()
        if not stored_header:
            return
        if self.progress.offsets[JOURNAL] <= journal_end:
            async for _, records, _ in self._read_ranges({JOURNAL: (self.progress.header_offset, journal_end)}):
                if values := [record.value for record in records if record.key == HEADER_KEY]:
                    header = decode_header(values[0])
                    if not header or header.id == stored_header.id:  # An undecodable one is reported after the copy.
                        return
                    break
        raise StateError(
            f"{self._cluster.get_topic_name(JOURNAL)} is not the journal that this state directory was copied from. "
            "If it was deleted, the directory may hold the only copy of the events: save them with "
            "`marketrank export --state`. To start again, use an empty directory"
        )

    async def _copy_records(
        self,
        end_offsets: dict[str, int],
        journal_filter: JournalFilter,
        output_filters: dict[str, OutputFilter],
        tracker: RestoreTracker,
    ) -> None:
        ranges = {name: (self.progress.offsets.get(name, 0), end) for name, end in end_offsets.items()}
        tracker.begin_stage("copying", sum(end - start for start, end in ranges.values()))
        async for partition, records, position in self._read_ranges(ranges):
            name = self._cluster.get_short_name(partition.topic)
            if name == JOURNAL:
                header_offsets = [record.offset for record in records if record.key == HEADER_KEY]
                self.progress.header_offset = max(header_offsets, default=self.progress.header_offset)
                changes = {record.key: record.value for record in journal_filter.filter_records(records)}
            else:
                changes = output_filters[name].filter_records(records)
            tracker.record_progress(position - self.progress.offsets.get(name, 0))
            self.progress.offsets[name] = position
            self._store.write_tables(self._shard, {name: changes, **self.progress.to_tables()})

    def _read_ranges(
        self, ranges_by_name: dict[str, tuple[int, int]]
    ) -> AsyncIterator[tuple[TopicPartition, list[FetchedRecord], int]]:
        ranges = {self._cluster.get_partition(name, self._shard): offsets for name, offsets in ranges_by_name.items()}
        return read_offset_ranges(self._consumer, ranges)
