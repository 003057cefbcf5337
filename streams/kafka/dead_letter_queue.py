"""Reads a deployment's dead letters, and re-drives them.

The topic is not compacted. A re-driven dead letter is resolved by a later record that has the same `source` and the
reason `REDRIVEN_REASON`.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import msgspec
from aiokafka import TopicPartition

from ...state.errors import StateError
from ...state.frame_codec import FORMAT
from ...state.journal import JOURNAL
from ..engine.dead_letter_filter import DeadLetterFilter
from ..inputs.dead_letters import (
    DEAD_LETTER_TOPIC,
    REDRIVEN_REASON,
    DeadLetter,
    DeadLetterPage,
    encode_dead_letter,
    get_rejection_cause,
)
from .admin.topics import fetch_partition_counts_by_short_name
from .client.aiokafka_patches import FetchedRecord
from .client.cluster import OPERATION_TIMEOUT_SECONDS, Cluster
from .client.range_reader import fetch_end_offset, fetch_start_offset, read_offset_ranges
from .commands.erasure_reader import read_erasures
from .foreign_records import report_foreign_record
from .format_gate import check_frame_format
from .group_state import fetch_readable_format
from .input_decoder import InputTopicDecoder
from .journal_writer import JournalWriter

DeadLetterPredicate = Callable[[DeadLetter], bool]
RedriveCallback = Callable[[DeadLetter | None, str | None], None]
"""Receives a dead letter, or None if it names an erased person, and the reason why it is still rejected, if it is."""

_MAX_SCANNED_RECORDS = 10_000  # For one page.
_RANGE_LENGTH = 200  # A range is held in memory whole, and a record may take most of a megabyte.

_decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode


async def read_selected_dead_letters(
    cluster: Cluster, is_selected: DeadLetterPredicate, decoder: InputTopicDecoder
) -> AsyncGenerator[list[tuple[DeadLetter, DeadLetter | None]]]:
    """Yield, in batches, the selected dead letters that are not re-driven, each with what may be shown of it."""
    dead_letter_filter = None
    async with aclosing(_read_unresolved_dead_letters(cluster)) as batches:
        async for batch in batches:
            if not (dead_letters := list(filter(is_selected, batch))):
                continue
            if not dead_letter_filter:  # Reading the erasures takes as long as reading one shard's journal.
                partition_counts = await _require_partition_counts(cluster)
                erasures = await read_erasures(cluster, partition_counts[JOURNAL])
                dead_letter_filter = DeadLetterFilter(erasures, cluster.settings, cluster.domains)
            decode_avro = await decoder.fetch_avro_decoder(dead_letters) if dead_letter_filter.has_erasures else None
            yield [
                (dead_letter, dead_letter_filter.redact_dead_letter(dead_letter, decode_avro=decode_avro))
                for dead_letter in dead_letters
            ]


async def _read_unresolved_dead_letters(cluster: Cluster) -> AsyncGenerator[list[DeadLetter]]:
    """Yield, in batches, one dead letter for each record that has been rejected so far and not re-driven.

    The topic is read twice, so that memory holds only the `source` of each dead letter.
    """
    partition_counts = await _require_partition_counts(cluster)
    partitions = [
        cluster.get_partition(DEAD_LETTER_TOPIC, index) for index in range(partition_counts[DEAD_LETTER_TOPIC])
    ]
    async with cluster.open_consumer() as consumer:
        start_offsets = await consumer.beginning_offsets(partitions)
        end_offsets = await consumer.end_offsets(partitions)
        ranges = {partition: (start_offsets[partition], end_offsets[partition]) for partition in partitions}
        skipped_sources = {
            dead_letter.source
            async for _, records, _ in read_offset_ranges(consumer, ranges)
            for dead_letter in _decode_dead_letters(records)
            if dead_letter.reason == REDRIVEN_REASON
        }
        async for partition, records, _ in read_offset_ranges(consumer, ranges):
            unresolved = {
                dead_letter.source: dead_letter
                for dead_letter in _decode_dead_letters(records, partition)
                if dead_letter.source not in skipped_sources
            }
            skipped_sources.update(unresolved)
            yield list(unresolved.values())


async def read_newest_dead_letters(
    cluster: Cluster, limit: int, dead_letter_filter: DeadLetterFilter, decoder: InputTopicDecoder
) -> DeadLetterPage:
    """Return up to `limit` unresolved dead letters that name no erased person, newest first and without `bytes`.

    It reads backwards from the topic's end, one range at a time, and at most about `_MAX_SCANNED_RECORDS` records.
    """
    partition = cluster.get_partition(DEAD_LETTER_TOPIC, 0)
    seen_sources = set()
    selected = []
    erased_count = 0
    async with cluster.open_consumer(fetch_max_wait_ms=10) as consumer:
        consumer.assign([partition])
        end = await fetch_end_offset(consumer, partition)
        min_start = max(await fetch_start_offset(consumer, partition), end - _MAX_SCANNED_RECORDS)
        while end > min_start and len(selected) < limit:
            start = max(min_start, end - (_RANGE_LENGTH if seen_sources else min(limit, _RANGE_LENGTH)))
            latest_by_source = {
                dead_letter.source: dead_letter
                async for _, records, _ in read_offset_ranges(consumer, {partition: (start, end)})
                for dead_letter in _decode_dead_letters(records)
                if dead_letter.source not in seen_sources
            }
            seen_sources.update(latest_by_source)
            unresolved = [letter for letter in reversed(latest_by_source.values()) if letter.reason != REDRIVEN_REASON]
            decode_avro = await decoder.fetch_avro_decoder(unresolved) if dead_letter_filter.has_erasures else None
            page = await asyncio.to_thread(
                dead_letter_filter.select_page, unresolved, limit - len(selected), decode_avro
            )
            selected += [msgspec.structs.replace(dead_letter, bytes=b"") for dead_letter in page.dead_letters]
            erased_count += page.erased_count
            end = start
    return DeadLetterPage(selected, erased_count)


async def redrive_dead_letters(
    cluster: Cluster, is_selected: DeadLetterPredicate, on_result: RedriveCallback, *, dry_run: bool
) -> None:
    """Decode the selected dead letters again with `cluster.settings`, and write the accepted events to the journal.

    Nothing is written to an input topic, and a record that is rejected again gets no new dead letter, so re-driving
    cannot loop. With `dry_run`, only `on_result` is called.

    A dead letter that names an erased person is re-driven like any other, since only the shard knows exactly what the
    erasure covers. For example, the actions of an erased employer still count.
    """
    decoder = InputTopicDecoder(cluster)
    partition_counts = await _require_partition_counts(cluster)
    async with (
        aclosing(JournalWriter(cluster, partition_counts[JOURNAL])) as writer,
        aclosing(read_selected_dead_letters(cluster, is_selected, decoder)) as batches,
    ):
        async for batch in batches:
            dead_letters_by_topic = defaultdict[str, list[DeadLetter]](list)
            visible_by_source = {dead_letter.source: redacted for dead_letter, redacted in batch}
            for dead_letter, _ in batch:
                topic = dead_letter.source[0]
                if topic in decoder.sources:
                    dead_letters_by_topic[str(topic)].append(dead_letter)
                else:
                    on_result(
                        visible_by_source.get(dead_letter.source), "record: no source in the settings has its topic"
                    )
            for topic, dead_letters in dead_letters_by_topic.items():
                rejections = await _redrive_batch(cluster, decoder, None if dry_run else writer, topic, dead_letters)
                for index, dead_letter in enumerate(dead_letters):
                    visible = visible_by_source[dead_letter.source]
                    reason = rejections.get(index)
                    if reason and visible is not dead_letter:  # The new reason may quote the id too.
                        reason = get_rejection_cause(reason)
                    on_result(visible, reason)


async def _redrive_batch(
    cluster: Cluster,
    decoder: InputTopicDecoder,
    writer: JournalWriter | None,
    topic: str,
    dead_letters: list[DeadLetter],
) -> dict[int, str]:
    """Re-drive `dead_letters` of `topic`, and return the rejections by index. Without `writer`, nothing is written."""
    kind = decoder.sources[topic].kind
    payloads = [dead_letter.bytes for dead_letter in dead_letters]
    batch = await decoder.decode_payloads(topic, payloads, lambda index: dead_letters[index].source[1:])
    if batch.frame and kind.get_frame_format(batch.frame) > FORMAT:
        check_frame_format(kind, batch.frame, await fetch_readable_format(cluster))
    if writer:
        # The events are written first, so that a crash between the two writes causes only duplicates.
        if batch.frame:
            await writer.write_events({kind: batch.frame})
        resolutions = [
            encode_dead_letter(dead_letter.source, b"", REDRIVEN_REASON)
            for index, dead_letter in enumerate(dead_letters)
            if index not in batch.rejections
        ]
        await writer.write_events({}, resolutions)
    return batch.rejections


async def _require_partition_counts(cluster: Cluster) -> dict[str, int]:
    """Return the partition counts of the dead letters and the journal, or raise `StateError` if either is missing."""
    short_names = (DEAD_LETTER_TOPIC, JOURNAL)
    async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS), cluster.open_admin() as admin:
        counts = await fetch_partition_counts_by_short_name(admin, cluster, short_names)
    for short_name in short_names:
        if short_name not in counts:
            topic = cluster.get_topic_name(short_name)
            raise StateError(f"there is no topic {topic}: no worker with this app_id has run here")
    return counts


def _decode_dead_letters(records: list[FetchedRecord], partition: TopicPartition | None = None) -> list[DeadLetter]:
    """Return the dead letters in `records`. Foreign records are skipped, and also reported if `partition` is given."""
    dead_letters = []
    for record in records:
        try:
            dead_letter = _decode_dead_letter(record.value or b"")
        except ValueError, RecursionError:
            dead_letter = None
        if dead_letter and dead_letter.source:
            dead_letters.append(dead_letter)
        elif partition:
            report_foreign_record(partition.topic, partition.partition, record.offset, "its value is not a dead letter")
    return dead_letters
