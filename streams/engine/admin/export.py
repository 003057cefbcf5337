"""Converts stored events back to the JSON Lines files that `replay` and `send` read."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from ....models.columnar.frame import Frame, mask_equal, split_by_column, take_rows
from ....models.schema.stream_time import NEVER, StreamTime
from ....state import journal
from ....state.journal import JOURNAL, JournalHeader, ScopeTimeState
from ....state.store import Store
from ...inputs.event_kind import EventKind
from ...inputs.json_encoding import encode_events
from ..domain_registry import DomainRegistry
from ..journal_header import WindowLengths, merge_longest_windows
from ..removal.admission import admit_events
from ..removal.erasures import ERASURES, encode_erasure_lines
from ..stored_events import load_erasures, scan_stored_frames
from .admin_requests import ClockRecord
from .clock_file import CLOCK_FILE_STEM

LINK_FILE_STEM = "erasure-links"

_encoder = msgspec.json.Encoder()


class DataSubject(NamedTuple):
    """One person: a subject, such as `worker`, and an id."""

    subject: str
    id: str


class EventExporter:
    """Exports all stored events, or only those of `data_subject`, including the events of disabled domains.

    Iterate `export_shard` for each shard, and then `export_metadata`. Both yield a file's stem and lines to append.
    """

    def __init__(self, data_subject: DataSubject | None, domains: DomainRegistry) -> None:
        self._data_subject = data_subject
        self._domains = domains.load_all_domains()
        self._stream_times = defaultdict[tuple[str, str], StreamTime](StreamTime)
        self._windows: WindowLengths = {}
        self._erasure_lines: set[bytes] = set()  # A set, since every shard has every erasure.

    def export_shard(self, store: Store, shard_index: int, header: JournalHeader) -> Iterator[tuple[str, list[bytes]]]:
        """Yield the events of one shard. Expired events are included while they are stored, erased events never."""
        # The shards' windows differ while a change of the settings is rolled out.
        self._windows = merge_longest_windows(self._windows, header.windows)
        erasures = load_erasures(store, shard_index, self._domains, self._domains.event_kinds.values())
        self._erasure_lines.update(encode_erasure_lines(erasures.list_erasures()))
        for key, value in store.scan_records(shard_index, JOURNAL, journal.TIME_STATE_PREFIX):
            time_state = msgspec.json.decode(value, type=ScopeTimeState)
            self._stream_times[journal.parse_time_state_key(key)] = time_state.stream_time
        for topic, domain in self._domains.by_topic.items():
            kind = self._domains.event_kinds[topic]
            for frame in scan_stored_frames(store, shard_index, topic, with_retained=True):
                # Splitting drops the column that it splits by, so split by a copy of the scope's column.
                for scope_name, events in split_by_column(frame | {"scope": frame[kind.scope_field or ""]}, "scope"):
                    scope_key = (domain.name, scope_name)
                    self._stream_times[scope_key] = kind.advance_stream_time(self._stream_times[scope_key], events)
                    admitted = admit_events(kind, events, NEVER, erasures, scope_name)
                    if admitted:
                        yield topic, encode_events(kind, self._select_subject_events(kind, admitted))
        if not self._data_subject:
            # The erased events that are still stored were left out too, so their evidence must be added.
            links = {*erasures.iter_stored_links(), *erasures.take_unstored_links()}
            yield LINK_FILE_STEM, sorted(encode_erasure_lines(list(links)))

    def export_metadata(self) -> Iterator[tuple[str, list[bytes]]]:
        """Yield the erasures and the clock file of all exported shards. The export of a data subject has neither.

        Cutoffs are left out. The exported events are already cut, and a cutoff would delete the target's own events.
        """
        if self._data_subject:
            return
        yield ERASURES.topic, sorted(self._erasure_lines)
        yield CLOCK_FILE_STEM, _encoder.encode_lines(self._build_clock_records()).splitlines()

    def _build_clock_records(self) -> list[ClockRecord]:
        window_days = {}
        for window_key, days in self._windows.items():
            domain_name, _, scope_name = window_key.partition("/")
            window_days[domain_name, scope_name] = days
        clocks = []
        for scope_key in sorted(window_days.keys() | self._stream_times.keys()):
            domain_name, scope_name = scope_key
            stream_time = self._stream_times[scope_key]
            clocks.append(
                ClockRecord(
                    domain_name,
                    scope_name or None,
                    window_days=window_days.get(scope_key),
                    clock_ms=stream_time.newest_ms,
                    time_keys=stream_time.event_keys,
                )
            )
        return clocks

    def _select_subject_events(self, kind: EventKind, frame: Frame) -> Frame:
        if not self._data_subject:
            return frame
        id_field = (kind.erasure_fields | kind.blanking_fields).get(self._data_subject.subject)
        if not id_field:
            return take_rows(frame, slice(0))
        return take_rows(frame, mask_equal(frame[id_field], self._data_subject.id).nonzero()[0])
