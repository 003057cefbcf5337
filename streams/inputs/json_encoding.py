"""Encodes columns and frames as the JSON events that a producer would send."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, Protocol

import msgspec
import numpy as np

from ...models.columnar.frame import ABSENT, Frame
from ...models.schema.fields import (
    MAX_FEATURE_BRACKETS,
    AmountField,
    BooleanField,
    ChoiceField,
    FeatureSetField,
    FieldType,
    IdListField,
    TimestampField,
)
from ...models.schema.record_coercion import FEATURES, group_features_by_field, list_feature_set_fields
from ...models.schema.timestamp_parser import format_timestamps
from ...models.simulation import Simulation
from .event_kind import EventKind

_BATCH_ROW_COUNT = 1 << 16
_OVERLY_NESTED_LINE = b'{"":%b%b}\n' % (b"[" * MAX_FEATURE_BRACKETS, b"]" * MAX_FEATURE_BRACKETS)
_encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


class SimulatedDomain(Protocol):
    """The members of the engine's `Domain` that `encode_simulated_events` uses."""

    @property
    def event_kinds(self) -> tuple[EventKind, ...]: ...

    @property
    def simulate_events(self) -> Callable[[int, int], Simulation]: ...


def encode_columns(
    kind: EventKind, columns: Mapping[str, Sequence[Any]], keep_extra_columns: bool = False
) -> list[bytes]:
    """Encode each row as a JSON event, omitting empty strings.

    Columns that are not fields of `kind` become features, if `kind` has features or `keep_extra_columns` is true.
    """
    fields: dict[str, Any] = {name: column for name, column in columns.items() if name in (*kind.fields, FEATURES)}
    extra_columns = {name: column for name, column in columns.items() if name not in fields}
    if extra_columns and (keep_extra_columns or FEATURES in kind.fields):
        for name, features in group_features_by_field(extra_columns, list_feature_set_fields(kind.fields)).items():
            fields[name] = map(dict, map(zip, repeat(list(features)), zip(*features.values(), strict=True)))
    row_type = msgspec.defstruct("Row", [(name, Any, "") for name in fields], omit_defaults=True, gc=False)
    return _encoder.encode_lines(map(row_type, *fields.values(), strict=True)).splitlines()


def encode_objects(columns: Mapping[str, Sequence[Any]]) -> bytes:
    """Encode the rows as JSON Lines, omitting the keys whose value is None."""
    if row_type := _make_row_type(tuple(columns)):
        return _encode_lines(list(map(row_type, *columns.values(), strict=True)))
    rows = zip(*columns.values(), strict=True)
    return _encode_lines(
        [{key: value for key, value in zip(columns, row, strict=True) if value is not None} for row in rows]
    )


def encode_values(values: Sequence[Any]) -> list[bytes]:
    """Encode each of `values` as JSON."""
    try:
        return list(map(_encoder.encode, values))
    except RecursionError:
        return _encode_lines(values).splitlines()


def encode_events(kind: EventKind, frame: Frame) -> list[bytes]:
    """Encode `frame` as JSON that decodes to the same events.

    The copy number 0 is explicit, because a reader would otherwise renumber the event.
    """
    frame = kind.number_events(frame, lambda _: 0)
    columns = {name: to_json_values(field, frame[name]) for name, field in kind.fields.items() if name in frame}
    event_type = msgspec.defstruct("Event", [(name, Any, None) for name in columns], omit_defaults=True, gc=False)
    return _encoder.encode_lines(map(event_type, *columns.values(), strict=True)).splitlines()


def to_json_values(field: FieldType, column: Any, null_value: str | None = None) -> list[Any]:
    """Convert a frame's `column` to values whose JSON decodes to the same column."""
    match field:
        case TimestampField():
            return format_timestamps(column)
        case ChoiceField():
            return list(map(field.choices.__getitem__, column.tolist()))
        case AmountField():
            return [null_value if amount == ABSENT else amount / field.unit for amount in column.tolist()]
        case BooleanField():
            return column.astype(bool).tolist()
        case IdListField() | FeatureSetField():  # A line break in JSON can only be whitespace between tokens.
            return [msgspec.Raw(raw.translate(None, b"\r\n")) if raw else null_value for raw in column.to_bytes_list()]
        case _:
            return [value or null_value for value in column.tolist()]


def iter_simulated_columns(columns: Mapping[str, np.ndarray]) -> Iterator[dict[str, list[Any]]]:
    """Yield a simulator's `columns` in batches of Python values, with ISO 8601 timestamps and None for NaN."""
    for start in range(0, len(columns["ts"]), _BATCH_ROW_COUNT):
        batch = {name: column[start : start + _BATCH_ROW_COUNT] for name, column in columns.items()}
        yield {
            name: format_timestamps(column) if name == "ts" else _to_python_values(column)
            for name, column in batch.items()
        }


def encode_simulated_events(
    domain: SimulatedDomain, event_count: int, seed: int
) -> Iterator[tuple[EventKind, list[bytes]]]:
    """Run the simulator of `domain`, and yield each of its event kinds with its events as JSON."""
    simulation = domain.simulate_events(event_count, seed)
    for kind in domain.event_kinds:
        batches = iter_simulated_columns(simulation.side_topics.get(kind.topic, simulation.columns))
        yield kind, [line for columns in batches for line in encode_columns(kind, columns)]


def _encode_lines(values: Sequence[Any]) -> bytes:
    """Encode JSON Lines. A value that overflows the stack is replaced by one that just exceeds the nesting limit."""
    try:
        return _encoder.encode_lines(values)
    except RecursionError:
        middle = len(values) // 2
        return _encode_lines(values[:middle]) + _encode_lines(values[middle:]) if middle else _OVERLY_NESTED_LINE


@lru_cache(64)
def _make_row_type(keys: tuple[str, ...]) -> Any:
    """Return a struct type with `keys`, which encodes faster than a dict, or None if a key needs JSON escaping."""
    keys_by_attribute = {f"field{index}": key for index, key in enumerate(keys)}
    members = [(attribute, Any, None) for attribute in keys_by_attribute]
    try:
        return msgspec.defstruct("Row", members, rename=keys_by_attribute, omit_defaults=True, gc=False)
    except ValueError:
        return None


def _to_python_values(column: np.ndarray) -> list[Any]:
    if column.dtype.kind != "f":
        return column.tolist()
    return [None if value != value else int(value) if value.is_integer() else value for value in column.tolist()]
