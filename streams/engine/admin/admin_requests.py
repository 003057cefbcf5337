"""The requests that a command can make of a shard: to adopt an export's windows and clocks, or to purge a scope.

A request changes only the store, so it is applied before the shard is loaded. Applying it is idempotent. On Kafka,
requests are stored in the journal as JSON, so their tags and field names must not change.
"""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ....models.columnar.frame import Frame, mask_equal, take_rows
from ....models.schema.settings import Days
from ....models.schema.stream_time import NEVER, SAMPLE_SIZE
from ....state import frame_codec, journal
from ....state.journal import JOURNAL, JournalHeader, ScopeTimeState
from ....state.store import Records, Store, Tables
from ..domain_registry import DomainRegistry
from ..journal_header import WindowLengths, make_window_key, replace_windows
from ..output_emitter import PublishedRecords
from ..removal.erasure_records import Link, decode_erasure_frame
from ..removal.erasures import ERASURES

_PURGE_CHUNK_BYTES = 4 << 20  # Of scanned frames for each write.

Milliseconds = Annotated[int, Meta(ge=NEVER, le=-NEVER)]


class ClockRecord(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One line of an export's clock file: a scope's window and stream time or, without `scope`, a domain's window."""

    domain: str
    scope: str | None = None
    window_days: Days | None = None
    clock_ms: Milliseconds = NEVER
    expired_before_ms: Milliseconds = NEVER
    """Exports and journals of format 1 may have this field. It is ignored, since expired events can be readmitted."""
    time_keys: Annotated[tuple[Milliseconds, ...], Meta(max_length=SAMPLE_SIZE)] = ()

    @property
    def time_state(self) -> ScopeTimeState:
        return ScopeTimeState(self.clock_ms, self.time_keys)


def get_window_days_by_key(clocks: list[ClockRecord]) -> WindowLengths:
    """Return the window lengths of those `clocks` that have one."""
    return {make_window_key(clock.domain, clock.scope): clock.window_days for clock in clocks if clock.window_days}


class SetClocks(Struct, frozen=True, tag="SetClocks"):
    """Merges an export's windows and stream times into a shard."""

    clocks: list[ClockRecord]
    beside_events: bool
    """Whether the state already has events. None of those may expire as a result, so windows then only grow."""
    time_keys: dict[str, tuple[int, ...]] = {}
    """By `domain/scope`. They are not inside `clocks`, where earlier releases would reject them."""

    def update_header(self, header: JournalHeader) -> JournalHeader:
        """Return `header` with the windows of `clocks`."""
        return replace_windows(header, get_window_days_by_key(self.clocks), only_longer=self.beside_events)

    def compute_changes(self, store: Store, shard_index: int, domains: DomainRegistry) -> Iterator[Tables]:
        """Yield one write that merges each stream time of `clocks` with the stored one."""
        records: Records = {}
        for clock in self.clocks:
            if not clock.scope or clock.clock_ms <= NEVER:
                continue
            key = journal.make_time_state_key(clock.domain, clock.scope)
            stored_state = msgspec.json.decode(store.get_value(shard_index, JOURNAL, key) or b"{}", type=ScopeTimeState)
            time_keys = self.time_keys.get(make_window_key(clock.domain, clock.scope), ())
            stream_time = stored_state.stream_time.merge_with(ScopeTimeState(clock.clock_ms, time_keys).stream_time)
            records[key] = msgspec.json.encode(ScopeTimeState.from_stream_time(stream_time))
        yield {JOURNAL: records}


class Purge(Struct, frozen=True, tag="Purge"):
    """Deletes a scope's events, links, stream time and output records. Its window and all erasures are kept."""

    domain: str
    scope: str

    def update_header(self, header: JournalHeader) -> JournalHeader:
        """Return `header` unchanged."""
        return header

    def matches_record(self, key: bytes, value: bytes, domains: DomainRegistry) -> bool:
        """Return whether a journal record holds the scope's time state or any of its events."""
        if key == journal.make_time_state_key(self.domain, self.scope):
            return True
        return self._remove_scope_events(key, value, domains) is not None

    def compute_changes(self, store: Store, shard_index: int, domains: DomainRegistry) -> Iterator[Tables]:
        """Yield bounded writes that rewrite the frames without the scope, and then tombstone its records."""
        records: Records = {}
        scanned_bytes = 0
        for key, blob in store.scan_records(shard_index, JOURNAL, journal.FRAME_PREFIX):
            other_events = self._remove_scope_events(key, blob, domains)
            if other_events is not None:
                if len(other_events["ts"]):
                    for _, new_blob in frame_codec.encode_frame(other_events, frame_codec.get_frame_format([blob])):
                        records[journal.make_rewritten_key(key)] = new_blob
                records[key] = None
            scanned_bytes += len(blob)
            if scanned_bytes >= _PURGE_CHUNK_BYTES:
                yield {JOURNAL: records}
                records = {}
                scanned_bytes = 0
        yield {JOURNAL: records | {journal.make_time_state_key(self.domain, self.scope): None}}
        for output in domains.load_domain(self.domain).outputs:
            for tombstones in PublishedRecords(store, shard_index).iterate_tombstones(output, self.scope):
                yield {output.name: tombstones}

    def _remove_scope_events(self, key: bytes, blob: bytes, domains: DomainRegistry) -> Frame | None:
        """Return the other scopes' events in a journal record, or None unless it is a frame with this scope's."""
        kinds = domains.load_domain(self.domain).event_kinds
        if key.startswith(journal.make_frame_prefix(ERASURES.topic)):  # Links stand for events that were deleted.
            frame = frame_codec.decode_frame(blob)
            scope_key = (kinds[0].scope_field, self.scope)
            records = decode_erasure_frame(frame)
            is_purged = np.array([isinstance(record, Link) and record.scope == scope_key for record in records])
            return take_rows(frame, (~is_purged).nonzero()[0]) if is_purged.any() else None
        for kind in kinds:
            if key.startswith(journal.make_frame_prefix(kind.topic)):
                frame = frame_codec.decode_frame(blob)
                is_purged = mask_equal(frame[kind.scope_field or ""], self.scope)
                return take_rows(frame, (~is_purged).nonzero()[0]) if is_purged.any() else None
        return None


AdminRequest = SetClocks | Purge
"""To apply one, use the header from `update_header`, and write each item of `compute_changes` atomically, in order."""
