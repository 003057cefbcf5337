"""Detects external changes to a shard's output partitions, without waiting for new events.

- A partition that ends below the stored offset was deleted and created again, so all its records are published again.
- Offsets that this worker did not write are read. Their records are foreign, and if one has a valid key, the key's
  current value is published again.
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from ...state.store import Store
from ..engine.committer import TableChanges
from ..engine.shard_runner import ShardRunner
from .client.cluster import Cluster, Offsets
from .client.range_reader import read_offset_ranges
from .foreign_records import OutputFilter, report_foreign_record
from .restore import ReplicaProgress


class OutputRecreatedError(KafkaError):
    """An output topic was recreated. The shard must be restored again, which republishes its records there."""


class _UnreadRange(NamedTuple):
    output_name: str
    start_offset: int
    end_offset: int


class OutputMonitor:
    """Monitors the outputs of one `ShardTask`, from the offsets in `progress` at which its restore ended."""

    def __init__(self, cluster: Cluster, store: Store, shard: int, shard_count: int, progress: ReplicaProgress) -> None:
        self._cluster = cluster
        self._store = store
        self._shard = shard
        self._shard_count = shard_count
        self._progress = progress
        self._next_offsets = {name: progress.offsets.get(name, 0) for name in cluster.domains.outputs}
        self._unread_ranges: list[_UnreadRange] = []

    def record_commit(self, output_name: str, end_offset: int, record_count: int) -> None:
        """Record a transaction of this shard that wrote `record_count` records just before `end_offset`."""
        start_offset = end_offset - record_count
        if start_offset < self._progress.offsets.get(output_name, 0):
            self._handle_recreated_output(output_name, start_offset)
        self._add_unread_range(output_name, start_offset)
        self._next_offsets[output_name] = end_offset + 1  # The commit marker takes one offset.

    async def check_outputs(self, consumer: AIOKafkaConsumer, runner: ShardRunner) -> None:
        """Check every output once. `consumer` must read uncommitted records, and the topics must exist."""
        stored_offsets = dict(self._progress.offsets)  # Copied first, because commits continue during the request.
        partitions = [self._cluster.get_partition(name, self._shard) for name in self._next_offsets]
        consumer.assign(partitions)
        end_offsets = await consumer.end_offsets(partitions)
        await runner.run_between_commits(partial(self._compare_offsets, stored_offsets, end_offsets))
        while self._unread_ranges:
            await self._check_range(consumer, runner, self._unread_ranges[0])
            del self._unread_ranges[0]

    async def republish_keys(self, runner: ShardRunner, output_name: str, keys: Iterable[bytes]) -> None:
        """Publish each key's value in the score table, or a tombstone if it has none."""

        def get_changes() -> TableChanges:
            return [(output_name, {key: self._store.get_value(self._shard, output_name, key) for key in keys})]

        # The commit is shielded, because a cancellation by the caller's timeout would stop the runner.
        await asyncio.shield(runner.commit_changes(get_changes, update_mode="none"))

    async def _compare_offsets(self, stored_offsets: dict[str, int], end_offsets: Offsets) -> None:
        for partition, end_offset in end_offsets.items():
            output_name = self._cluster.get_short_name(partition.topic)
            if end_offset < stored_offsets.get(output_name, 0):
                self._handle_recreated_output(output_name, end_offset)
            self._add_unread_range(output_name, end_offset)

    async def _check_range(self, consumer: AIOKafkaConsumer, runner: ShardRunner, unread_range: _UnreadRange) -> None:
        """Report the foreign records in `unread_range`, and republish the valid keys that they overwrote."""
        output_name, start_offset, end_offset = unread_range
        partition = self._cluster.get_partition(output_name, self._shard)
        output = self._cluster.domains.outputs[output_name]
        output_filter = OutputFilter(output, partition.topic, self._shard, self._shard_count)
        async for _, records, _ in read_offset_ranges(consumer, {partition: (start_offset, end_offset)}):
            changes = output_filter.filter_records(records)
            stale_keys = output_filter.overwritten_keys & changes.keys()
            for record in records:
                key = record.key
                if key is None or key not in changes or key in stale_keys:
                    continue
                if changes[key] != self._store.get_value(self._shard, output_name, key):
                    reason = "it has a valid key, but this worker did not write it"
                    report_foreign_record(partition.topic, self._shard, record.offset, reason)
                    stale_keys.add(key)
            if stale_keys:
                await self.republish_keys(runner, output_name, stale_keys)

    def _add_unread_range(self, output_name: str, end_offset: int) -> None:
        if self._next_offsets[output_name] < end_offset:
            self._unread_ranges.append(_UnreadRange(output_name, self._next_offsets[output_name], end_offset))
            self._next_offsets[output_name] = end_offset

    def _handle_recreated_output(self, output_name: str, offset: int) -> None:
        """Delete the output's replica, and raise `OutputRecreatedError`."""
        stored_offset = self._progress.offsets[output_name]
        self._progress.reset_output(self._store, self._shard, output_name)
        raise OutputRecreatedError(
            f"topic {self._cluster.get_topic_name(output_name)} was recreated: "
            f"offset {offset} < stored offset {stored_offset}; republishing shard {self._shard}"
        )
