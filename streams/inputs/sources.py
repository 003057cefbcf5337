"""A source decodes a user's topics and files, in the user's own schema, as one kind of event."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from ...models.schema.fields import (
    MAX_EVENT_FEATURES,
    AmountField,
    ChoiceField,
    FieldType,
    IdField,
    IdListField,
    TimestampField,
)
from ...models.schema.record_coercion import FEATURES, group_features_by_field, list_feature_set_fields
from ...models.schema.timestamp_parser import FormattedTimestampParser, LenientTimestampParser, TimestampParser
from ...models.schema.validation_errors import InvalidValueError
from ...state.journal import JOURNAL
from ..config.settings import Settings, SettingsError
from ..config.source_settings import SourceSettings
from .dead_letters import DEAD_LETTER_TOPIC
from .event_kind import EventKind
from .field_mapping import DecodedBatch, FieldMapping
from .field_paths import ColumnGetter, PathProjection, do_paths_overlap, parse_path
from .json_encoding import encode_values
from .lenient_fields import UNIT_DIVISORS, LenientAmountField, LenientIdField, LenientIdListField
from .record_parser import PARSE_ERRORS, RecordParser, describe_payload_error, parse_each_payload
from .scope_keys import ScopeKeyValidator


class TableHeaderError(Exception):
    """A table's columns do not match the source."""


class Source:
    """Decodes records as events of `kind`. Without `settings`, the records must already have the kind's fields."""

    def __init__(self, kind: EventKind, settings: SourceSettings | None = None) -> None:
        """Raise ValueError for invalid `settings`. Its message starts with the setting's key."""
        settings = settings or SourceSettings()
        self.kind = kind
        self.settings = settings
        mapping_settings = msgspec.structs.replace(settings, kind="", topics=(), files=(), format="json")
        self._is_unmapped = mapping_settings == SourceSettings()
        features = settings.features or {}
        self._feature_paths = features if isinstance(features, dict) else {path: path for path in features}
        self._field_paths = self._get_default_field_paths() | settings.fields
        self._skip_paths = {key: self._field_paths.get(key, key) for key in settings.skip}
        self._time_zone = _load_time_zone(settings.time_zone)
        self._mapping = FieldMapping(
            kind, settings, self._build_field_types(), self._field_paths, self._feature_paths, self._skip_paths
        )
        self._validate_field_names()
        self._validate_configured_values()
        self._validate_paths()

    @property
    def required_columns(self) -> list[str]:
        """The paths of the required fields that the settings do not supply."""
        return [self._field_paths[name] for name in self.kind.required_fields if name not in self._supplied_fields]

    def decode_json(self, payloads: Sequence[bytes], now_ms: int) -> DecodedBatch:
        """Decode JSON objects. Invalid data never raises."""
        return self._validate_scope_keys(self._decode_json(payloads, now_ms), payloads, msgspec.Raw)

    def _decode_json(self, payloads: Sequence[bytes], now_ms: int) -> DecodedBatch:
        ignored_keys = Counter[str]()
        if self._is_unmapped:
            frame, rejections = self.kind.decode_payloads(payloads, now_ms, ignored_keys)

            def iter_json_events() -> Iterator[bytes]:
                return (payload for index, payload in enumerate(payloads) if index not in rejections)

            return DecodedBatch(frame, rejections, (), iter_json_events, ignored_keys)
        try:
            projection, parser = self._json_decoder
        except ValueError as error:  # The paths are valid only as a table's column names.
            return DecodedBatch(None, dict.fromkeys(range(len(payloads)), f"record: {error}"))
        records, rejections = parser.parse_payloads(payloads, ignored_keys)
        batch = self._mapping.decode_columns(projection.bind_records(records), len(records), now_ms)
        return batch.restore_indexes(len(payloads), rejections)._replace(ignored_keys=ignored_keys)

    def decode_objects(
        self, payloads: Sequence[bytes], deserialize_payload: Callable[[bytes], Any], now_ms: int
    ) -> DecodedBatch:
        """Decode records that `deserialize_payload` converts to dicts, or rejects by raising ValueError."""
        projection = self._object_projection
        records, rejections = parse_each_payload(
            payloads, lambda payload: msgspec.convert(deserialize_payload(payload), projection.record_type)
        )
        get_values = projection.bind_records(records)
        object_paths = self._mapping.feature_object_paths

        def get_column(path: str) -> list[Any]:
            return encode_values(get_values(path)) if path in object_paths else get_values(path)

        batch = self._mapping.decode_columns(get_column, len(records), now_ms)
        batch = batch.restore_indexes(len(payloads), rejections)
        return self._validate_scope_keys(batch, payloads, deserialize_payload)

    def validate_nested_columns(
        self, batch: DecodedBatch, column_names: Sequence[str], get_column: ColumnGetter, row_count: int
    ) -> DecodedBatch:
        """Reject the rows of `batch` that may have lost their scope to a misspelt key inside a nested column."""
        if not self.kind.optional_scope_fields:
            return batch
        columns_by_path = self._resolve_columns(column_names, is_text=False)
        nested_paths = [path for path, column in columns_by_path.items() if column and column not in column_names]
        validator = ScopeKeyValidator(self.kind.optional_scope_fields, self.settings, nested_paths)
        columns = {name: get_column(name) for name in {str(parse_path(path)[0]) for path in nested_paths}}
        return batch.reject_records(
            row_count, lambda row: validator.find_record_error({name: values[row] for name, values in columns.items()})
        )

    def build_table_mapping(
        self, column_names: Sequence[str], *, keep_extra_columns: bool, is_text: bool, decimal_mark: str = ""
    ) -> FieldMapping:
        """Resolve the source's paths to `column_names`, or raise TableHeaderError.

        `is_text` selects the lenient field types, for CSV. With `keep_extra_columns`, unused columns are kept as
        features even if the kind has none.
        """
        columns_by_path = self._resolve_columns(column_names, is_text)
        self._validate_scope_columns(column_names, columns_by_path.values())
        # A column that the settings assign is not also the optional field of the same name.
        assigned_columns = {
            columns_by_path[path] for path in (*self.settings.fields.values(), *self._feature_paths.values())
        }
        explicit_fields = {*self.settings.fields, *self.kind.required_fields}
        field_columns = {
            name: column
            for name, path in self._field_paths.items()
            if (column := columns_by_path[path]) and (name in explicit_fields or column not in assigned_columns)
        }
        feature_fields = list_feature_set_fields(self.kind.fields)
        if is_text and (object_fields := [name for name in feature_fields if name in field_columns]):
            hint = "" if object_fields[0] == FEATURES else f", named {object_fields[0]}.NAME"
            raise TableHeaderError(f"{object_fields[0]}: in a flat file, give each feature a column of its own{hint}")
        needs_extra_columns = set(feature_fields) - set(field_columns) if feature_fields else keep_extra_columns
        if self.settings.features is None and needs_extra_columns:
            used_columns = {*columns_by_path.values()}
            used_columns |= {name for name in column_names if name.lower() in self.kind.fields}
            used_columns |= {parse_path(path)[0] for path in columns_by_path.values() if path and not is_text}
            feature_columns = {name: name for name in column_names if name and name not in used_columns}
        else:
            feature_columns = {name: columns_by_path[path] for name, path in self._feature_paths.items()}
        skip_columns = {key: columns_by_path[path] for key, path in self._skip_paths.items()}
        field_types = self._build_field_types(is_text, decimal_mark)
        return FieldMapping(
            self.kind, self.settings, field_types, field_columns, feature_columns, skip_columns, is_text=is_text
        )

    @property
    def _supplied_fields(self) -> set[str]:
        """The fields that the settings `constants` and `categories` supply."""
        return {*self.settings.constants, *(["category"] if self.settings.categories else [])}

    @property
    def _all_paths(self) -> list[str]:
        return [*self._field_paths.values(), *self._feature_paths.values(), *self._skip_paths.values()]

    @cached_property
    def _json_decoder(self) -> tuple[PathProjection, RecordParser]:
        projection = PathProjection(self._all_paths, raw_paths=self._mapping.feature_object_paths)
        return projection, RecordParser(projection.record_type)

    @cached_property
    def _object_projection(self) -> PathProjection:
        return PathProjection(self._all_paths)

    @cached_property
    def _scope_key_validator(self) -> ScopeKeyValidator:
        return ScopeKeyValidator(self.kind.optional_scope_fields, self.settings, self._all_paths)

    def _validate_scope_keys(
        self, batch: DecodedBatch, payloads: Sequence[bytes], deserialize_payload: Callable[[bytes], Any]
    ) -> DecodedBatch:
        """Reject the records of `batch` that may have lost their scope to a misspelt key."""
        if not self.kind.optional_scope_fields:
            return batch

        def find_error(index: int) -> str | None:
            try:
                return self._scope_key_validator.find_record_error(deserialize_payload(payloads[index]))
            except PARSE_ERRORS as error:  # Decoding skips an unread key that is not UTF-8.
                return describe_payload_error(payloads[index], error)

        return batch.reject_records(len(payloads), find_error)

    def _validate_scope_columns(self, column_names: Sequence[str], read_paths: Iterable[str]) -> None:
        """Raise TableHeaderError if a column on none of `read_paths` resembles an optional scope field."""
        if not self.kind.optional_scope_fields:
            return
        read_columns = {path if path in column_names else parse_path(path)[0] for path in read_paths if path}
        if reason := self._scope_key_validator.find_key_error(
            name for name in column_names if name not in read_columns
        ):
            raise TableHeaderError(reason)

    def _list_configured_feature_fields(self) -> list[str]:
        """Return the feature-set fields that the setting `features` fills."""
        return list(group_features_by_field(self._feature_paths, list_feature_set_fields(self.kind.fields)))

    def _get_default_field_paths(self) -> dict[str, str]:
        """Use each field's name as its path, unless the settings supply the field or use that path for another."""
        configured_paths = [*self.settings.fields.values(), *self._feature_paths.values()]
        supplied_fields = {*self._supplied_fields, *self._list_configured_feature_fields()}
        if self.settings.features is not None:
            supplied_fields.add(FEATURES)
        return {
            name: name
            for name, field in self.kind.fields.items()
            if name not in supplied_fields
            and (field.is_required or not any(do_paths_overlap(name, path) for path in configured_paths))
        }

    def _resolve_columns(self, column_names: Sequence[str], is_text: bool) -> dict[str, str]:
        """Return the column for each of the source's paths, with "" for an optional field that has none."""
        if len(column_names) > MAX_EVENT_FEATURES + len(self.kind.fields):
            raise TableHeaderError(
                f"expected at most {MAX_EVENT_FEATURES} further columns, got {len(column_names)} in all"
            )
        if duplicates := [name for name, count in Counter(column_names).items() if name and count > 1]:
            raise TableHeaderError(f"the header has {min(duplicates)} twice")
        required_paths = [
            *self.required_columns,
            *self.settings.fields.values(),
            *self._feature_paths.values(),
            *self._skip_paths.values(),
        ]
        columns_by_path = {
            path: _find_column(path, column_names, is_text) for path in (*self._field_paths.values(), *required_paths)
        }
        if missing_paths := [path for path in dict.fromkeys(required_paths) if not columns_by_path[path]]:
            raise TableHeaderError(f"{self.kind.topic} needs the columns {', '.join(missing_paths)}")
        return columns_by_path

    def _build_field_types(self, is_text: bool = False, decimal_mark: str = "") -> dict[str, FieldType]:
        """Adapt the kind's field types to the source's time format, units and decimal mark."""

        def adapt_field(name: str, field: FieldType) -> FieldType:
            match field:
                case TimestampField():
                    return type(field)(self._build_timestamp_parser(is_text))
                case AmountField():
                    divisor = UNIT_DIVISORS.get(self.settings.units.get(name, ""), 1)
                    if is_text or self.settings.decimal_mark:
                        return LenientAmountField(field, divisor, self.settings.decimal_mark or decimal_mark)
                    return AmountField(
                        field.max_value,
                        min_value=field.min_value,
                        is_required=field.is_required,
                        unit=field.unit,
                        divisor=divisor,
                    )
                case IdListField() if is_text:
                    return LenientIdListField(field)
                case IdField() if is_text:
                    return LenientIdField(field)
                case _:
                    return field

        return {name: adapt_field(name, field) for name, field in self.kind.fields.items()}

    def _build_timestamp_parser(self, is_text: bool) -> TimestampParser:
        if not self.settings.time_format:
            return LenientTimestampParser(self._time_zone) if is_text else TimestampParser(self._time_zone)
        try:
            return FormattedTimestampParser(self.settings.time_format, self._time_zone)
        except ValueError as error:
            raise ValueError(f"time_format: {error}") from None

    def _validate_field_names(self) -> None:
        fields = self.kind.fields
        scalar_fields = [name for name in fields if name not in list_feature_set_fields(fields)]
        amount_fields = [name for name, field in fields.items() if isinstance(field, AmountField)]
        allowed_names = {"fields": fields, "constants": scalar_fields, "values": scalar_fields, "units": amount_fields}
        for key, names in allowed_names.items():
            if unknown_names := [name for name in getattr(self.settings, key) if name not in names]:
                raise ValueError(
                    f"{key}.{unknown_names[0]}: expected one of {', '.join(names) or 'none'} for {self.kind.topic}"
                )
        if self.settings.categories:
            for name in ("category", "advertiser_id"):
                if name not in fields:
                    raise ValueError(f"categories: {self.kind.topic} have no {name}")
        if self.settings.features is not None:
            for name in self._list_configured_feature_fields() or [FEATURES]:
                if name in self.settings.fields:
                    raise ValueError(f"features: give either these or fields.{name}")

    def _validate_configured_values(self) -> None:
        for key, name, value in self._iter_configured_values():
            field = self._mapping.fields[name]
            try:
                field.parse_value(msgspec.convert(value, field.json_type))
            except (InvalidValueError, msgspec.ValidationError) as error:
                needs_hint = isinstance(field, ChoiceField) and key.startswith("values")
                hint = f"; to leave records out, list the value in skip.{name}" if needs_hint else ""
                raise ValueError(f"{key}: {error}{hint}") from None

    def _validate_paths(self) -> None:
        # Paths that conflict in JSON, such as `Job` and `Job.Title`, are valid column names in a file.
        if self.settings.topics:
            try:
                PathProjection(self._all_paths)
            except ValueError as error:
                raise ValueError(f"fields: {error}") from None

    def _iter_configured_values(self) -> Iterator[tuple[str, str, Any]]:
        """Yield (setting key, field name, value) for each value that the settings put into events."""
        for name, value in self.settings.constants.items():
            yield f"constants.{name}", name, value
        for advertiser, category in self.settings.categories.items():
            yield f"categories.{advertiser}", "category", category
        for name, replacements in self.settings.values.items():
            for old, new in replacements.items():
                yield f"values.{name}.{old}", name, new


def build_sources(
    settings: Settings, event_kinds: Mapping[str, EventKind], output_names: Iterable[str]
) -> dict[str, Source]:
    """Return the configured sources by name, and an unmapped source for each of `event_kinds` by its topic.

    Raise SettingsError for an invalid source, or for one that reads an input or output topic of marketrank.
    """
    kinds = {topic: kind.bind_settings(settings) for topic, kind in event_kinds.items()}
    sources = {topic: Source(kind) for topic, kind in kinds.items()}
    reserved_names = *kinds, *output_names, JOURNAL, DEAD_LETTER_TOPIC
    topic_owners = {f"{settings.app_id}.{name}": "marketrank itself" for name in reserved_names}
    for name, source_settings in settings.sources.items():
        try:
            if name in kinds:
                raise ValueError("kind: a source needs another name than a kind of event has")
            if source_settings.kind not in kinds:
                raise ValueError(f"kind: expected one of {', '.join(kinds)}, got {source_settings.kind!r}")
            if source_settings.format == "avro" and not settings.registry.url:
                raise ValueError("format: avro needs registry.url")
            for topic in source_settings.topics:
                if (owner := topic_owners.setdefault(topic, f"the source {name}")) != f"the source {name}":
                    raise ValueError(f"topics: {topic} is already used by {owner}")
            sources[name] = Source(kinds[source_settings.kind], source_settings)
        except ValueError as error:
            raise SettingsError(f"bad setting sources.{name}.{error}") from None
    return sources


def normalize_column_name(name: str) -> str:
    """Remove case and word separators.

    >>> {normalize_column_name(name) for name in ("Worker ID", "workerId", "worker_id")}
    {'workerid'}
    """
    return re.sub(r"[\s_-]", "", name).lower()


def _load_time_zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"time_zone: expected a name such as Europe/Berlin, got {name!r}") from None


def _find_column(path: str, column_names: Sequence[str], is_text: bool) -> str:
    """Return the column that `path` names, or `path` itself if it points into a nested column, or else ""."""
    for normalize_name in (str.lower, normalize_column_name):
        matches = [name for name in column_names if normalize_name(name) == normalize_name(path)]
        if len(matches) > 1:
            raise TableHeaderError(f"the header has {path} twice")
        if matches:
            return matches[0]
    return path if not is_text and parse_path(path)[:1] in [(name,) for name in column_names] else ""
