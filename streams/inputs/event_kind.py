"""`EventKind` declares one type of event, and validates it for Kafka, HTTP and files alike."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...models.columnar.frame import Frame, split_by_label, take_rows
from ...models.columnar.id_interner import IdInterner
from ...models.schema import event_window
from ...models.schema.fields import FieldType, TimestampField
from ...models.schema.stream_time import StreamTime
from ...state import frame_codec, journal
from ..config.settings import Settings
from .field_paths import make_column_getter
from .record_parser import RecordParser

RejectRows = Callable[[np.ndarray, str], None]
"""Rejects the rows of a boolean mask, with a reason."""


class CopyNumbering(NamedTuple):
    """Distinguishes identical events that have no id, by giving each a copy number when it is read."""

    find_rows: Callable[[Frame], np.ndarray]
    """Returns the indexes of the events that need a number."""
    set_numbers: Callable[[Frame, np.ndarray, Iterable[object]], Frame]
    """Returns the frame with the given numbers at the given indexes."""
    make_counter: Callable[[], Callable[[Frame], Frame]]
    """Returns a function that numbers the identical events of one file or HTTP body, one frame at a time."""


class ErasureLink(NamedTuple):
    """Extends the erasures of one subject to linked events: those of the same group, such as a job, in one scope.

    A group has *begun* at the earliest time among its evidence. An erasure also covers the person's later events in
    each group that had begun by the erasure's time. The kinds of one domain share their groups.
    """

    subject: str
    compute_keys: Callable[[Frame], np.ndarray]
    """Returns each event's group as an int64 hash, or 0 for none, from a stored frame or from its form in memory.

    Keys are stored and exported, so they must never change.
    """
    is_any_event_evidence: bool
    """If true, every event is evidence. Each must then name a group and a person, and the kind cannot have a window.

    If false, only the events that an erasure covers by their own time are evidence, and the events of their groups
    that name nobody are erased too.
    """


class DecodedEvents(NamedTuple):
    frame: Frame | None
    """The accepted events, or None if there are none."""
    rejections: dict[int, str]
    """The reason for each rejected record, by its index in the input."""


@dataclass(frozen=True, eq=False)
class EventKind:
    """The fields and rules of the events on one input topic."""

    topic: str
    fields: dict[str, FieldType]
    scope_field: str | None = None
    """The field that names an event's scope. Without one, each event is routed to every shard."""
    optional_scope_fields: tuple[str, ...] = ()
    """Fields that restrict an event to a scope. Sources reject a record that may have lost one to a misspelt key."""
    finalize_frame: Callable[[Frame, RejectRows], Frame] = lambda frame, _: frame
    """Runs the cross-field checks, and returns the frame to store."""
    get_time_keys: event_window.TimeKeyGetter | None = None
    """Set for kinds with a window. The stream time of other kinds is the time of their newest event."""
    get_frame_format: Callable[[Frame], int] = lambda frame: frame_codec.FORMAT
    """Returns the earliest frame format whose readers score these events correctly."""
    erasure_fields: dict[str, str] = field(default_factory=dict)
    """By subject type, the id field by which an erasure deletes events."""
    blanking_fields: dict[str, str] = field(default_factory=dict)
    """By subject type, the id field that an erasure clears, keeping the event."""
    erasure_link: ErasureLink | None = None
    list_routing_scopes: Callable[[Frame], list[str]] | None = None
    """For a kind without `scope_field`: returns the scope whose shard alone needs each event, or "" for all shards."""
    hashed_fields: tuple[str, ...] = ()
    """Fields whose values stay on disk. Only their hashes are held in memory."""
    prepare_for_memory: Callable[[Frame], Frame] = lambda frame: frame
    """Applies any other change to stored events before a processor receives them."""
    copy_numbering: CopyNumbering | None = None
    check_with_settings: Callable[[Frame, RejectRows, Settings], None] | None = None
    """Checks that depend on the settings. They run only on the kind that `bind_settings` returns."""

    @property
    def required_fields(self) -> list[str]:
        return [name for name, field_type in self.fields.items() if field_type.is_required]

    @cached_property
    def record_type(self) -> type[msgspec.Struct]:
        """The struct that an event's JSON object is decoded to. It ignores unknown keys."""
        members: list[Any] = []
        for name, field_type in self.fields.items():
            if field_type.is_required:
                members.append((name, field_type.json_type))
            elif field_type.json_type is msgspec.Raw:  # It cannot be in a union, and accepts null already.
                members.append((name, msgspec.Raw, None))
            else:
                members.append((name, field_type.json_type | None, None))
        return msgspec.defstruct("Event", members, kw_only=True, gc=False)

    @cached_property
    def _parser(self) -> RecordParser:
        return RecordParser(self.record_type)

    def bind_settings(self, settings: Settings) -> EventKind:
        """Return a kind whose `finalize_frame` first runs `check_with_settings` on `settings`."""
        if not (check_with_settings := self.check_with_settings):
            return self

        def finalize_frame(frame: Frame, reject_rows: RejectRows) -> Frame:
            check_with_settings(frame, reject_rows, settings)
            return self.finalize_frame(frame, reject_rows)

        return replace(self, finalize_frame=finalize_frame, check_with_settings=None)

    def decode_payloads(
        self, payloads: Sequence[bytes], now_ms: int, ignored_keys: Counter[str] | None = None
    ) -> DecodedEvents:
        """Decode JSON objects, counting their unknown keys in `ignored_keys`. Invalid data never raises."""
        records, parse_rejections = self._parser.parse_payloads(
            payloads, Counter() if ignored_keys is None else ignored_keys
        )
        if not records:
            return DecodedEvents(None, parse_rejections)
        columns = {
            name: field_type.parse_column(make_column_getter(name)(records)) for name, field_type in self.fields.items()
        }
        frame, row_rejections = self.validate_columns(columns, now_ms)
        if not row_rejections:
            return DecodedEvents(frame, parse_rejections)
        payload_indexes = np.delete(np.arange(len(payloads)), list(parse_rejections)).tolist()
        rejections = parse_rejections | {payload_indexes[row]: reason for row, reason in row_rejections.items()}
        return DecodedEvents(frame, dict(sorted(rejections.items())))

    def validate_columns(self, columns: dict[str, tuple[Any, dict[int, str]]], now_ms: int) -> DecodedEvents:
        """Run the cross-field checks on the results of `FieldType.parse_column`, and drop the rejected rows.

        A row that has several errors is reported with the first.
        """
        frame = {}
        rejections = {}
        for name, (column, field_rejections) in columns.items():
            frame[name] = column
            rejections = {row: f"{name}: {reason}" for row, reason in field_rejections.items()} | rejections

        def reject_rows(mask: np.ndarray, reason: str) -> None:
            for row in mask.nonzero()[0].tolist():
                rejections.setdefault(row, reason)

        time_field = self.fields["ts"]
        assert isinstance(time_field, TimestampField)
        is_future = time_field.mask_future_values(frame["ts"], now_ms)
        reject_rows(is_future, "ts: expected at most an hour from now, got a later time")
        frame = self.finalize_frame(frame, reject_rows)
        if not rejections:
            return DecodedEvents(frame, rejections)
        accepted_rows = np.delete(np.arange(len(frame["ts"])), list(rejections))
        return DecodedEvents(take_rows(frame, accepted_rows) if len(accepted_rows) else None, rejections)

    def make_copy_counter(self) -> Callable[[Frame], Frame]:
        """Return the function through which each frame of one file or HTTP body must pass."""
        return self.copy_numbering.make_counter() if self.copy_numbering else lambda frame: frame

    def number_events(self, frame: Frame, get_number: Callable[[int], object]) -> Frame:
        """Give `get_number(index)` to each event that needs a copy number."""
        if not self.copy_numbering or not len(rows := self.copy_numbering.find_rows(frame)):
            return frame
        return self.copy_numbering.set_numbers(frame, rows, map(get_number, rows.tolist()))

    def advance_stream_time(self, stream_time: StreamTime, frame: Frame) -> StreamTime:
        """Return a scope's stream time after its events in `frame`."""
        return event_window.advance_stream_time(stream_time, frame, self.get_time_keys)

    def compute_stream_times(self, frames: Iterable[Frame]) -> dict[str, StreamTime]:
        """Return the stream time of each scope that has events in `frames`. The kind must have a `scope_field`."""
        assert self.scope_field, f"{self.topic} has no scope_field"
        return event_window.compute_stream_times(frames, self.scope_field, self.get_time_keys)

    def to_memory_frame(self, frame: Frame) -> Frame:
        """Convert a stored frame to the form that a processor receives."""
        return self.prepare_for_memory(frame) | {name: frame[name].compute_hashes() for name in self.hashed_fields}

    def encode_journal_records(
        self, frame: Frame, shard_count: int, since_ms: int | None = None
    ) -> Iterator[tuple[int, bytes, bytes]]:
        """Partition `frame` by shard, and yield it as (shard index, new key, value)."""
        if self.scope_field:
            codes, scopes = IdInterner.factorize_column(frame[self.scope_field])
            shard_indexes = np.array([get_shard_index(scope, shard_count) for scope in scopes.tolist()])
            shard_frames = split_by_label(frame, shard_indexes[codes])
        else:
            shard_frames = self._broadcast_frame(frame, shard_count)
        for shard_index, shard_frame in shard_frames:
            for _, value in frame_codec.encode_frame(shard_frame, self.get_frame_format(shard_frame)):
                yield shard_index, journal.make_frame_key(self.topic, since_ms), value

    def _broadcast_frame(self, frame: Frame, shard_count: int) -> Iterator[tuple[int, Frame]]:
        """Yield each shard's index with the events that have no routing scope, or one in that shard."""
        scopes = self.list_routing_scopes(frame) if self.list_routing_scopes else [""] * len(frame["ts"])
        shard_indexes = np.array([get_shard_index(scope, shard_count) if scope else -1 for scope in scopes])
        for shard_index in range(shard_count):
            if len(rows := ((shard_indexes == shard_index) | (shard_indexes < 0)).nonzero()[0]):
                yield shard_index, take_rows(frame, rows)


def get_shard_index(scope: str, shard_count: int) -> int:
    """Return the shard that owns `scope`. Stored state depends on this function, so it must never change."""
    return zlib.crc32(scope.encode()) % shard_count
