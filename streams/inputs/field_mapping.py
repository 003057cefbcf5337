"""Maps the columns of a source's records to the fields of an event kind, and validates them."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...models.columnar.frame import Frame, take_rows
from ...models.columnar.string_column import StringColumn
from ...models.schema.fields import AmountField, FeatureSetField, FieldType, IdField, IdListField, TimestampField
from ...models.schema.record_coercion import (
    FEATURES,
    convert_to_json_type,
    group_features_by_field,
    list_feature_set_fields,
    normalize_source_value,
)
from ..config.source_settings import SourceSettings
from .event_kind import EventKind
from .field_paths import ColumnGetter
from .json_encoding import encode_columns, encode_objects, to_json_values
from .lenient_fields import strip_zero_fraction
from .record_parser import MAX_EVENT_BYTES, TOO_LARGE_REASON

_MAX_CACHE_ENTRIES = 100_000
_MAX_CACHED_STRING_LENGTH = 99
_RECORD = "record"
"""The pseudo-field that a rejection reason names if no single field is invalid."""


class DecodedBatch(NamedTuple):
    """The result of decoding a batch of a source's records. Indexes refer to that batch."""

    frame: Frame | None
    """The accepted events, or None if there are none."""
    rejections: dict[int, str]
    """The reason for each rejected record, by index."""
    skipped_indexes: Sequence[int] = ()
    """The records that match the source's `skip` setting."""
    iter_json_events: Callable[[], Iterator[bytes]] = lambda: iter(())
    """Yields the accepted events as JSON for the kind's own topic."""
    ignored_keys: Counter[str] | None = None
    """The number of records with each unknown JSON key."""

    def restore_indexes(
        self, record_count: int, rejections: dict[int, str], skipped_indexes: Sequence[int] = ()
    ) -> DecodedBatch:
        """Re-index into the `record_count` records from which `rejections` and `skipped_indexes` were removed first."""
        if not rejections and not skipped_indexes:
            return self
        if self.rejections or self.skipped_indexes:
            indexes = np.delete(np.arange(record_count), [*rejections, *skipped_indexes]).tolist()
            rejections = rejections | {indexes[row]: reason for row, reason in self.rejections.items()}
            skipped_indexes = sorted([*skipped_indexes, *(indexes[row] for row in self.skipped_indexes)])
        return self._replace(rejections=dict(sorted(rejections.items())), skipped_indexes=skipped_indexes)

    def reject_records(self, record_count: int, find_error: Callable[[int], str | None]) -> DecodedBatch:
        """Also reject each accepted record, of `record_count`, for whose index `find_error` returns a reason."""
        indexes = np.delete(np.arange(record_count), [*self.rejections, *self.skipped_indexes]).tolist()
        rejections = {index: reason for index in indexes if (reason := find_error(index))}
        if not rejections or not self.frame:
            return self
        is_accepted = [index not in rejections for index in indexes]
        return self._replace(
            frame=take_rows(self.frame, np.flatnonzero(is_accepted)) if any(is_accepted) else None,
            rejections=dict(sorted((self.rejections | rejections).items())),
            iter_json_events=lambda: compress(self.iter_json_events(), is_accepted),
        )


@dataclass(frozen=True, eq=False)
class FieldMapping:
    """Applies a source's settings to columns. A path is a key path into nested records, or a table's column name."""

    kind: EventKind
    settings: SourceSettings
    fields: dict[str, FieldType]
    """The kind's field types, adapted to the source's units and formats."""
    field_paths: dict[str, str]
    """The path of each field that the records have."""
    feature_paths: dict[str, str]
    """The path of each feature, unless `field_paths` has the whole feature object."""
    skip_paths: dict[str, str]
    """The path of each key of the setting `skip`."""
    is_text: bool = False
    """Whether every value is a string, as in CSV."""

    @property
    def feature_object_paths(self) -> list[str]:
        """The paths whose values are whole feature objects. Their columns must hold encoded JSON."""
        return [self.field_paths[name] for name in list_feature_set_fields(self.fields) if name in self.field_paths]

    def decode_columns(self, get_column: ColumnGetter, record_count: int, now_ms: int) -> DecodedBatch:
        """Map and validate the records. Invalid data never raises, and skipped records are not validated."""
        if not record_count:
            return DecodedBatch(None, {})
        is_skipped = np.zeros(record_count, bool)
        for key, path in self.skip_paths.items():
            is_skipped |= np.frombuffer(bytes(self._skip_lookups[key].map_values(get_column(path))), bool)
        if not is_skipped.any():
            return self._decode_records(get_column, record_count, now_ms)
        skipped_indexes = is_skipped.nonzero()[0].tolist()
        if len(skipped_indexes) == record_count:
            return DecodedBatch(None, {}, skipped_indexes)
        is_kept = (~is_skipped).tolist()
        batch = self._decode_records(
            lambda path: list(compress(get_column(path), is_kept)), record_count - len(skipped_indexes), now_ms
        )
        return batch.restore_indexes(record_count, {}, skipped_indexes)

    def _decode_records(self, get_column: ColumnGetter, record_count: int, now_ms: int) -> DecodedBatch:
        mapped_values: dict[str, list[Any]] = {}
        parsed_columns: dict[str, tuple[Any, dict[int, str]]] = {}
        for name, field in self.fields.items():
            if isinstance(field, FeatureSetField) and name in self._feature_paths_by_field:
                parsed_columns[name] = field.parse_json_lines(self._encode_features(get_column, name))
            elif name in self.field_paths or (name == "category" and self.settings.categories):
                mapped_values[name], mapping_rejections = self._map_field(name, get_column, record_count, mapped_values)
                column, value_rejections = field.parse_column(mapped_values[name])
                parsed_columns[name] = column, value_rejections | mapping_rejections
            else:
                mapped_values[name] = [self.settings.constants.get(name)] * record_count
                constant_column, _ = field.parse_column(mapped_values[name][:1])
                parsed_columns[name] = constant_column[np.zeros(record_count, np.int64)], {}
        # A CSV row or an Avro record can expand past the event size that the frame codec supports.
        event_bytes = sum(
            column.get_byte_lengths() for column, _ in parsed_columns.values() if isinstance(column, StringColumn)
        )
        if oversized_rows := np.flatnonzero(np.greater(event_bytes, MAX_EVENT_BYTES)).tolist():
            parsed_columns[_RECORD] = np.zeros(record_count), dict.fromkeys(oversized_rows, TOO_LARGE_REASON)
        frame, rejections = self.kind.validate_columns(parsed_columns, now_ms)
        if frame:
            frame = {name: column for name, column in frame.items() if name != _RECORD}

        def iter_json_events() -> Iterator[bytes]:
            columns = {
                name: _to_event_values(field, mapped_values.get(name, []), parsed_columns[name][0])
                for name, field in self.fields.items()
            }
            if self.feature_paths and FEATURES not in columns:
                columns[FEATURES] = list(map(msgspec.Raw, self._encode_features(get_column, FEATURES).splitlines()))
            is_accepted = [row not in rejections for row in range(record_count)]
            accepted_columns = {name: list(compress(values, is_accepted)) for name, values in columns.items()}
            yield from encode_columns(self.kind, accepted_columns)

        return DecodedBatch(frame, rejections, (), iter_json_events)

    def _map_field(
        self, name: str, get_column: ColumnGetter, record_count: int, earlier_fields: dict[str, list[Any]]
    ) -> tuple[list[Any], dict[int, str]]:
        """Return the values of the field `name`, converted to its JSON type, and the rejection reasons by row."""
        field = self.fields[name]
        constant = self.settings.constants.get(name)
        values = get_column(self.field_paths[name]) if name in self.field_paths else [constant] * record_count
        if name in self._value_lookups:
            values = self._value_lookups[name].map_values(values)
        if name in self.field_paths and constant is not None:
            values = [constant if value is None or value == "" else value for value in values]
        category_rejections = {}
        is_unmodified_text = self.is_text and name not in self._value_lookups and constant is None
        if name == "category" and self.settings.categories:
            values, category_rejections = self._map_categories(earlier_fields["advertiser_id"], values)
        elif isinstance(field, FeatureSetField) or is_unmodified_text:
            return values, {}
        values, type_rejections = convert_to_json_type(field, values, normalize_source_value)
        return values, type_rejections | category_rejections

    def _map_categories(self, advertisers: list[Any], fallbacks: list[Any]) -> tuple[list[Any], dict[int, str]]:
        """Look up each advertiser in the setting `categories`, and fall back to the record's own category."""
        categories = self._category_lookup.map_values(advertisers)
        if all(categories):
            return categories, {}
        categories = [category or fallback for category, fallback in zip(categories, fallbacks, strict=True)]
        return categories, {
            row: f"the source lists none for the advertiser {reprlib.repr(advertisers[row])}"
            for row, category in enumerate(categories)
            if category is None or category == ""
        }

    def _encode_features(self, get_column: ColumnGetter, field_name: str) -> bytes:
        paths = self._feature_paths_by_field[field_name]
        return encode_objects({name: get_column(path) for name, path in paths.items()})

    def _get_key_function(self, name: str) -> Callable[[Any], str]:
        """Return the normalization of lookup keys for the field `name`. Only ids are case-sensitive."""
        if isinstance(self.fields.get(name), IdField):
            return _to_lookup_key
        return lambda value: strip_zero_fraction(_to_lookup_key(value)).lower()

    @cached_property
    def _feature_paths_by_field(self) -> dict[str, dict[str, str]]:
        groups = group_features_by_field(self.feature_paths, list_feature_set_fields(self.fields))
        return {name: paths for name, paths in groups.items() if name not in self.field_paths}

    @cached_property
    def _value_lookups(self) -> dict[str, _MemoizedLookup]:
        def build_lookup(to_key: Callable[[Any], str], table: dict[str, Any]) -> _MemoizedLookup:
            replacements = {to_key(old): new for old, new in table.items()}
            return _MemoizedLookup(lambda value: replacements.get(to_key(value), value))

        return {name: build_lookup(self._get_key_function(name), table) for name, table in self.settings.values.items()}

    @cached_property
    def _skip_lookups(self) -> dict[str, _MemoizedLookup]:
        def build_lookup(to_key: Callable[[Any], str], values: list[Any]) -> _MemoizedLookup:
            keys = set(map(to_key, values))
            return _MemoizedLookup(lambda value: to_key(value) in keys)

        return {name: build_lookup(self._get_key_function(name), values) for name, values in self.settings.skip.items()}

    @cached_property
    def _category_lookup(self) -> _MemoizedLookup:
        return _MemoizedLookup(lambda advertiser: self.settings.categories.get(_to_lookup_key(advertiser)))


class _MemoizedLookup(dict[Any, Any]):
    """Memoizes `look_up_value` in bounded memory. It subclasses dict, so that a cache hit runs no Python code."""

    def __init__(self, look_up_value: Callable[[Any], Any]) -> None:
        self._look_up_value = look_up_value

    def __missing__(self, value: Any) -> Any:
        result = self._look_up_value(value)
        # 0, 1 and large integers are not cached, because they equal a bool or a float with another lookup key.
        is_cacheable = (
            value is None
            or (type(value) is str and len(value) <= _MAX_CACHED_STRING_LENGTH)
            or (type(value) is int and 1 < value < 2**53)
        )
        if is_cacheable and len(self) < _MAX_CACHE_ENTRIES:
            self[value] = result
        return result

    def map_values(self, values: list[Any]) -> list[Any]:
        try:
            return list(map(self.__getitem__, values))
        except TypeError:  # Lists and objects are unhashable.
            return list(map(self._look_up_value, values))


def _to_lookup_key(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict):
        return "\0"  # It matches no configured value.
    return "" if value is None else str(normalize_source_value(value)).strip()


def _to_event_values(field: FieldType, mapped_values: list[Any], column: Any) -> list[Any]:
    """Return a field's values for `encode_columns`, which omits empty strings."""
    if isinstance(field, TimestampField | AmountField | FeatureSetField | IdListField):
        return to_json_values(field, column, null_value="")
    return ["" if value is None else value for value in mapped_values]
