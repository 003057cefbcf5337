"""Writes decoded events to their shards' journal partitions, and dead letters to their topic."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from aiokafka import TopicPartition

from ...models.columnar.frame import Frame
from ...state.journal import JOURNAL
from ..inputs.dead_letters import DEAD_LETTER_TOPIC
from ..inputs.event_kind import EventKind
from ..monitoring.failure_tracker import FailureTracker
from .client.batch_producer import Batches, BatchProducer
from .client.cluster import RETRIABLE_ERRORS, Cluster

EncodedRecord = tuple[bytes, bytes]
"""A record's key and value."""


class JournalWriter:
    """Owns one non-transactional producer, which it opens on demand and replaces after a failure."""

    def __init__(self, cluster: Cluster, shard_count: int) -> None:
        self.failure_tracker = FailureTracker("ingest", expected_errors=RETRIABLE_ERRORS)
        self._cluster = cluster
        self._shard_count = shard_count
        self._lock = asyncio.Lock()
        self._producer: BatchProducer | None = None
        self._exit_stack = AsyncExitStack()

    async def write_events(
        self,
        frames: Mapping[EventKind, Frame],
        dead_letters: Sequence[EncodedRecord] = (),
        arrival_ms: int | None = None,
    ) -> None:
        """Make one attempt to write `frames` and `dead_letters`, and return once the broker has acknowledged all.

        `arrival_ms`, by default the current time, goes into the frames' keys. Each attempt uses new keys, because a
        frame rewrite may already have deleted the keys of the previous attempt.
        """
        batches = defaultdict[TopicPartition, list[EncodedRecord]](list)
        if dead_letters:
            batches[self._cluster.get_partition(DEAD_LETTER_TOPIC, 0)] += dead_letters
        for kind, frame in frames.items():
            for shard, key, value in kind.encode_journal_records(frame, self._shard_count, arrival_ms):
                batches[self._cluster.get_partition(JOURNAL, shard)].append((key, value))
        if batches:
            await self._write_batches(batches)

    async def aclose(self) -> None:
        """Close the producer. The next write opens a new one."""
        self._producer = None
        await self._exit_stack.aclose()

    async def _write_batches(self, batches: Batches) -> None:
        async with self._lock:
            try:
                if not self._producer:
                    self._producer = await self._exit_stack.enter_async_context(BatchProducer(self._cluster))
                await self._producer.write_batches(batches)
            except RETRIABLE_ERRORS as error:
                self.failure_tracker.record_failure(error)
                await self.aclose()
                raise
            self.failure_tracker.record_success()
