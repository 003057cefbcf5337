"""Moves events from the input topics to the journal, at least once. A duplicate frame does not change any output.

A topic is stopped while its circuit breaker is open, while the schema registry is unavailable, or while its events need
a frame format that some worker cannot read. Its fetched records are held in memory and retried, and other topics go on.
"""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from aiokafka import TopicPartition

from ...models.columnar.frame import Frame, concat_frames
from ...state.frame_codec import FORMAT
from ..inputs.circuit_breaker import CircuitBreaker
from ..inputs.dead_letters import encode_dead_letter, get_rejection_cause
from ..inputs.event_kind import EventKind
from ..inputs.ignored_keys import record_ignored_keys
from ..inputs.schema_registry import SchemaRegistryError
from ..monitoring import metrics
from ..wall_clock import get_wall_time_ms
from .client.aiokafka_patches import FetchedRecord
from .client.cluster import RETRIABLE_ERRORS, Cluster, Offsets
from .format_gate import FrameFormatError, check_frame_format
from .input_decoder import InputTopicDecoder
from .journal_writer import EncodedRecord, JournalWriter

_DECODE_CHUNK_RECORDS = 8192  # The event loop runs other tasks between chunks.
_RETRY_DELAY_SECONDS = 1
_MAX_HELD_BYTES = 64 << 20

log = logging.getLogger(__name__)


class InputFetch(NamedTuple):
    """The records of one fetch, and the position of each assigned input partition after it."""

    records: dict[TopicPartition, list[FetchedRecord]]
    positions: Offsets


@dataclass
class _TopicFetch:
    """One topic's part of an `InputFetch`. `partition_indexes` has the partition of each of `records`."""

    records: list[FetchedRecord] = field(default_factory=list)
    partition_indexes: list[int] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)

    @cached_property
    def size_bytes(self) -> int:
        return sum(len(record.value or b"") for record in self.records)


class _TopicStop(NamedTuple):
    """Why a topic must stop, and how long to wait before the next attempt."""

    reason: str
    retry_delay_seconds: float


@dataclass
class _PendingWrite:
    """Decoded input, and the offsets that may be committed once it is written."""

    frames: defaultdict[EventKind, list[Frame]] = field(default_factory=lambda: defaultdict(list))
    dead_letters: list[EncodedRecord] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)
    arrival_ms: int = field(default_factory=get_wall_time_ms)
    """The Kafka timestamp of the oldest record."""


class Ingestor:
    """Decodes input fetches, and writes their events to the journal and their rejected records to the dead letters."""

    def __init__(self, cluster: Cluster, shard_count: int) -> None:
        self.journal_writer = JournalWriter(cluster, shard_count)
        self.committable_offsets: Offsets = {}
        """The input offsets before which the broker has acknowledged every frame and dead letter."""
        self.stopped_topics: dict[str, str] = {}
        """The reason for each input topic that should not be fetched. Records that still arrive are held."""
        self.readable_format = FORMAT
        """The greatest frame format that every worker reads. A topic stops at events that need a later one."""
        self.decoder = InputTopicDecoder(cluster)
        self._breakers = defaultdict[str, CircuitBreaker](lambda: CircuitBreaker(cluster.settings.stop_after_refusals))
        self._held_fetches: dict[str, deque[_TopicFetch]] = {}
        self._retry_tasks: dict[str, asyncio.Task[None]] = {}
        self._retry_now_event = asyncio.Event()

    async def process_fetch(self, fetch: InputFetch) -> None:
        """Ingest `fetch`. Returns once the broker has the frames and dead letters of all but the stopped topics."""
        pending_write = _PendingWrite()
        for records in fetch.records.values():
            if records and records[0].timestamp > 0:
                pending_write.arrival_ms = min(pending_write.arrival_ms, records[0].timestamp)
        new_stops: dict[str, tuple[_TopicStop, _TopicFetch]] = {}
        for topic, topic_fetch in _split_by_topic(fetch).items():
            if held_fetches := self._held_fetches.get(topic):
                # The first one is being retried. A later one without records is superseded by the new positions.
                if len(held_fetches) > 1 and not held_fetches[-1].records:
                    held_fetches.pop()
                held_fetches.append(topic_fetch)
            elif stop_and_remainder := await self._decode_topic_fetch(topic, topic_fetch, pending_write):
                new_stops[topic] = stop_and_remainder
        await self._write_with_retries(pending_write)
        for topic, (stop, remainder) in new_stops.items():
            log.warning("%s is stopped, and will be tried again: %s", topic, stop.reason)
            self.stopped_topics[topic] = stop.reason
            self._held_fetches[topic] = deque([remainder])
            self._retry_tasks[topic] = asyncio.create_task(self._retry_topic(topic, stop.retry_delay_seconds))
        await self._enforce_held_limit()

    async def aclose(self) -> None:
        """Cancel the retries and close the producer."""
        for task in self._retry_tasks.values():
            task.cancel()
        await asyncio.gather(*self._retry_tasks.values(), return_exceptions=True)
        await self.journal_writer.aclose()

    async def _decode_topic_fetch(
        self, topic: str, fetch: _TopicFetch, pending_write: _PendingWrite
    ) -> tuple[_TopicStop, _TopicFetch] | None:
        """Add `fetch` to `pending_write`. If `topic` must stop, return why, and the part that was not added."""
        records = fetch.records
        partition_indexes = fetch.partition_indexes
        start = 0
        stop = None
        while start < len(records) and not stop:
            chunk = slice(start, start + _DECODE_CHUNK_RECORDS)
            try:
                added_count, stop = await self._decode_chunk(
                    topic, records[chunk], partition_indexes[chunk], pending_write
                )
                start += added_count
            except SchemaRegistryError as error:
                metrics.FAILURES.labels("registry").inc()
                stop = _TopicStop(str(error), _RETRY_DELAY_SECONDS)
            except FrameFormatError as error:
                stop = _TopicStop(str(error), _RETRY_DELAY_SECONDS)
            await asyncio.sleep(0)
        if not stop:
            pending_write.positions |= fetch.positions
            return None
        for partition_index, record in zip(partition_indexes[:start], records[:start], strict=True):
            pending_write.positions[TopicPartition(topic, partition_index)] = record.offset + 1
        return stop, _TopicFetch(records[start:], partition_indexes[start:], fetch.positions)

    async def _decode_chunk(
        self, topic: str, records: list[FetchedRecord], partition_indexes: list[int], pending_write: _PendingWrite
    ) -> tuple[int, _TopicStop | None]:
        """Add `records` to `pending_write` until the circuit breaker trips. Return the count added, and any stop."""
        payloads = list(map(attrgetter("value"), records))
        record_indexes = range(len(records))
        if None in payloads:
            record_indexes = [index for index in record_indexes if payloads[index] is not None]
            payloads = [payloads[index] for index in record_indexes]

        def get_position(payload_index: int) -> tuple[int, int]:
            record_index = record_indexes[payload_index]
            return partition_indexes[record_index], records[record_index].offset

        kind = self.decoder.sources[topic].kind
        batch = await self.decoder.decode_payloads(topic, payloads, get_position)
        check_frame_format(kind, batch.frame, self.readable_format)

        added_count = len(records)
        stop = None
        breaker = self._breakers[topic]
        trip_index = breaker.find_trip_index(batch, len(payloads))
        if trip_index is not None:
            reasons = [reason for index, reason in batch.rejections.items() if index <= trip_index]
            [(cause, _)] = Counter(map(get_rejection_cause, reasons)).most_common(1)
            stop = _TopicStop(f"most of its recent records are refused, mainly for {cause}", breaker.pause_seconds)
            payloads = payloads[: trip_index + 1]
            added_count = record_indexes[trip_index] + 1
            batch = await self.decoder.decode_payloads(topic, payloads, get_position)

        if batch.frame:
            pending_write.frames[kind].append(batch.frame)
        for index, reason in batch.rejections.items():
            pending_write.dead_letters.append(
                encode_dead_letter((topic, *get_position(index)), payloads[index], reason)
            )
        metrics.record_input_events(
            kind.topic,
            accepted=len(payloads) - len(batch.rejections) - len(batch.skipped_indexes),
            refused=len(batch.rejections),
            skipped=len(batch.skipped_indexes),
            null=added_count - len(payloads),
        )
        record_ignored_keys(kind.topic, batch.ignored_keys)
        return added_count, stop

    async def _write_with_retries(self, pending_write: _PendingWrite) -> None:
        frames = {kind: concat_frames(chunks) for kind, chunks in pending_write.frames.items()}
        while True:
            try:
                await self.journal_writer.write_events(frames, pending_write.dead_letters, pending_write.arrival_ms)
                break
            except RETRIABLE_ERRORS:
                await asyncio.sleep(_RETRY_DELAY_SECONDS)
        self.committable_offsets |= pending_write.positions

    async def _retry_topic(self, topic: str, delay_seconds: float) -> None:
        """Ingest the held fetches of `topic`, with a delay after each stop, and resume the topic once none is left."""
        held_fetches = self._held_fetches[topic]
        while held_fetches:
            if delay_seconds:
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay_seconds):
                        await self._retry_now_event.wait()
            pending_write = _PendingWrite()
            delay_seconds = 0
            if stop_and_remainder := await self._decode_topic_fetch(topic, held_fetches[0], pending_write):
                stop, held_fetches[0] = stop_and_remainder
                self.stopped_topics[topic] = stop.reason
                delay_seconds = stop.retry_delay_seconds
            await self._write_with_retries(pending_write)
            if not delay_seconds:
                held_fetches.popleft()
        log.info("%s is read again", topic)
        del self.stopped_topics[topic]
        del self._held_fetches[topic]
        del self._retry_tasks[topic]

    async def _enforce_held_limit(self) -> None:
        """Block all input, and skip the retries' delays, while the held fetches exceed `_MAX_HELD_BYTES`."""
        while True:
            for task in self._retry_tasks.values():
                if task.done():
                    task.result()  # A successful retry removes its task, so this raises the task's exception.
            held_bytes = sum(fetch.size_bytes for fetches in self._held_fetches.values() for fetch in fetches)
            if held_bytes <= _MAX_HELD_BYTES:
                return
            self._retry_now_event.set()
            self._retry_now_event.clear()
            await asyncio.sleep(_RETRY_DELAY_SECONDS / 4)


def _split_by_topic(fetch: InputFetch) -> dict[str, _TopicFetch]:
    topic_fetches = defaultdict[str, _TopicFetch](_TopicFetch)
    for (topic, partition_index), records in fetch.records.items():
        topic_fetches[topic].records.extend(records)
        topic_fetches[topic].partition_indexes.extend([partition_index] * len(records))
    for partition, position in fetch.positions.items():
        topic_fetches[partition.topic].positions[partition] = position
    return topic_fetches
