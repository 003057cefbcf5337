"""Recognises foreign records: those on the journal and output topics that marketrank did not write.

For example, a console producer that sends the key `test` creates one. Foreign records are skipped, logged and counted,
and never reach a shard's replica on disk. journal_validation.py handles a valid journal key with an invalid value.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any, Protocol, cast

import msgspec

from ...state import journal
from ...state.journal import HEADER_KEY, JOURNAL, JournalHeader
from ...state.store import Records, Store
from ..engine.output_emitter import Output, encode_key
from ..inputs.event_kind import get_shard_index
from ..monitoring import metrics
from .client.aiokafka_patches import FetchedRecord

_MAX_LOG_LINES = 10  # For each topic, in each interval.
_LOG_INTERVAL_SECONDS = 60
_MAX_LOGGED_KEY_BYTES = 60
_DELETE_BATCH_SIZE = 10_000
_DECODE_ERRORS = (ValueError, RecursionError)  # The errors of msgspec and of UTF-8 decoding are ValueErrors.

log = logging.getLogger(__name__)
_decode_key = msgspec.json.Decoder(list[str | None]).decode


class JournalRecord(FetchedRecord, Protocol):
    """A record that has passed a `JournalFilter`, and so has a key."""

    @property
    def key(self) -> bytes: ...


@dataclass
class _LogInterval:
    started_at: float = -float("inf")
    record_count: int = 0


_log_intervals = defaultdict[str, _LogInterval](_LogInterval)


def report_foreign_record(topic: str, partition: int, offset: int | None, reason: str) -> None:
    """Count a foreign record, and log it unless the topic's rate limit is reached. A record on disk has no `offset`."""
    metrics.FOREIGN_RECORDS.labels(topic.rpartition(".")[2]).inc()
    if time.monotonic() - _log_intervals[topic].started_at > _LOG_INTERVAL_SECONDS:
        _log_intervals[topic] = _LogInterval(time.monotonic())
    interval = _log_intervals[topic]
    interval.record_count += 1
    if interval.record_count <= _MAX_LOG_LINES:
        position = "in the replica on disk" if offset is None else f"offset {offset}"
        log.warning("skipped a foreign record on %s partition %d %s: %s", topic, partition, position, reason)
    elif interval.record_count == _MAX_LOG_LINES + 1:
        log.warning(
            "%s has more foreign records: for up to %d s they are only counted, in foreign_records_total",
            topic,
            _LOG_INTERVAL_SECONDS,
        )


def decode_header(value: bytes | None) -> JournalHeader | None:
    """Return the header in a journal record's `value`, or None if the value is not a header."""
    try:
        return msgspec.json.decode(value or b"", type=JournalHeader)
    except _DECODE_ERRORS:
        return None


class JournalFilter:
    """Drops the foreign records of one journal partition.

    `shard_count` comes from the journal's header, since partitions may have been added to the topic. While it is None,
    the time states of other shards' scopes pass the filter, and `delete_stored` removes them later.
    """

    def __init__(self, topic: str, shard: int, domain_names: Collection[str], shard_count: int | None = None) -> None:
        self.shard_count = shard_count
        self._topic = topic
        self._shard = shard
        self._domain_names = domain_names

    def filter_records(self, records: Iterable[FetchedRecord]) -> list[JournalRecord]:
        """Return the `records` that are not foreign, and report the others. A header updates `shard_count`."""
        accepted_records = []
        for record in records:
            if record.key == HEADER_KEY and (header := decode_header(record.value)):
                self.shard_count = header.shards
            if reason := self._find_rejection(record.key, record.value):
                report_foreign_record(self._topic, self._shard, record.offset, reason)
            else:
                accepted_records.append(record)
        return accepted_records

    def delete_stored(self, store: Store, prefix: bytes = b"") -> None:
        """Delete the foreign records whose keys start with `prefix` from the shard's replica in `store`."""
        records = store.scan_records(self._shard, JOURNAL, prefix)
        reasons = ((key, self._find_rejection(key, value)) for key, value in records)
        _delete_rejected(store, self._shard, JOURNAL, self._topic, reasons)

    def _find_rejection(self, key: bytes | None, value: bytes | None) -> str | None:
        """Return why the record is foreign, or None if it is not."""
        if not key or not journal.is_well_formed_key(key):
            return _describe_invalid_key(key)
        if key in (journal.BARRIER_KEY, journal.INITIALIZED_KEY) and value:
            return f"key {key!r} has a value"
        if key.startswith(journal.TIME_STATE_PREFIX) and value is not None:
            domain, scope = journal.parse_time_state_key(key)
            # A real time state of an unknown domain comes from a later release, and must stop this release.
            if domain not in self._domain_names and not value.startswith(b'{"clock_ms":'):
                return _describe_invalid_key(key)
            if self.shard_count and get_shard_index(scope, self.shard_count) != self._shard:
                return f"its scope belongs to shard {get_shard_index(scope, self.shard_count)}"
        return None


class OutputFilter:
    """Drops the foreign records of one partition of an output topic."""

    def __init__(self, output: Output, topic: str, shard: int, shard_count: int) -> None:
        self.overwritten_keys: set[bytes] = set()
        """The valid keys whose latest record so far has a foreign value."""
        self._output = output
        self._topic = topic
        self._shard = shard
        self._shard_count = shard_count
        key_length = len(output.key_fields)
        self._key_lengths = (key_length, key_length + 1) if output.qualifier_field else (key_length,)
        # Only the scope's field is required, because the other fields differ between releases.
        value_type = msgspec.defstruct("Value", [("scope", str)], rename={"scope": output.key_fields[0]}, gc=False)
        self._decode_value: Any = msgspec.json.Decoder(value_type).decode

    def filter_records(self, records: Iterable[FetchedRecord]) -> Records:
        """Return the changes to the score table. A foreign value deletes its key, so that it is published again."""
        changes: Records = {}
        for record in records:
            key = cast("bytes", record.key)  # A record without a key is rejected before `key` is stored.
            value = record.value
            scope = self._parse_scope(key)
            reason = self._find_rejection(key, scope, value)
            if not reason:
                changes[key] = value
                self.overwritten_keys.discard(key)
                continue
            report_foreign_record(self._topic, self._shard, record.offset, reason)
            if not self._find_rejection(key, scope, None):
                changes[key] = None
                self.overwritten_keys.add(key)
        return changes

    def delete_stored(self, store: Store) -> None:
        """Delete the foreign records from the shard's replica in `store`."""
        records = store.scan_records(self._shard, self._output.name)
        reasons = ((key, self._find_rejection(key, self._parse_scope(key), value)) for key, value in records)
        _delete_rejected(store, self._shard, self._output.name, self._topic, reasons)

    def _parse_scope(self, key: bytes | None) -> str | None:
        """Return the scope in `key`, or None if a worker would never write this key."""
        if not key:
            return None
        try:
            parts = _decode_key(key)
        except _DECODE_ERRORS:
            return None
        required_parts = parts[: len(parts) - self._output.optional_key_count]
        if len(parts) not in self._key_lengths or None in required_parts or encode_key(parts) != key:
            return None
        has_nul = b"\\u0000" in key and any("\0" in part for part in parts if part)
        return None if has_nul else parts[0]

    def _find_rejection(self, key: bytes | None, scope: str | None, value: bytes | None) -> str | None:
        """Return why the record is foreign, or None if it is not."""
        if scope is None:
            return _describe_invalid_key(key)
        shard = get_shard_index(scope, self._shard_count)
        if shard != self._shard:
            return f"its scope belongs to shard {shard}"
        try:
            if value is None or self._decode_value(value).scope == scope:
                return None
        except _DECODE_ERRORS:
            pass
        return f"its value is not a record of {self._output.name}"


def _describe_invalid_key(key: bytes | None) -> str:
    return "it has no key" if key is None else f"key {key[:_MAX_LOGGED_KEY_BYTES]!r} is not a marketrank key"


def _delete_rejected(
    store: Store, shard: int, table: str, topic: str, reasons: Iterable[tuple[bytes, str | None]]
) -> None:
    """Report and delete each key in `reasons` that has a reason."""
    rejections = ((key, reason) for key, reason in reasons if reason)
    for batch in batched(rejections, _DELETE_BATCH_SIZE, strict=False):
        for _, reason in batch:
            report_foreign_record(topic, shard, None, reason)
        store.write_tables(shard, {table: {key: None for key, _ in batch}})
