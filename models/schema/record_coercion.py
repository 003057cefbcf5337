"""Coerces Python values to validated columns.

`convert_to_json_type` and then `FieldType.parse_column` are the one path for the library and for mapped sources. A
source dead-letters each rejected row. The `coerce_*` functions are the library's, and raise for the first one.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from ..columnar.frame import Frame
from ..columnar.string_column import StringColumn
from .fields import FeatureSetField, FieldType, IdField
from .validation_errors import MISSING_REASON, parse_validation_error

IdLike = str | int
"""An id as a caller of the library may pass it."""

FEATURES = "features"

_ExtraFeatures = dict[str, Iterable[dict[str, Any]]]
"""For each feature-set field, the features that each row has in extra columns."""

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class BadRecordError(ValueError):
    """Invalid input to the library. The message names the zero-based row, the field and the reason."""


def convert_to_json_type(
    field: FieldType, values: list[Any], normalize_value: Callable[[Any], Any]
) -> tuple[list[Any], dict[int, str]]:
    """Convert `values` to `field.json_type`. Return them, with "" for each failure, and the reasons by row index.

    `normalize_value` is applied only if the batch does not convert as it is.
    """
    json_type = field.json_type if field.is_required else field.json_type | None
    try:
        return msgspec.convert(values, list[json_type]), {}
    except msgspec.ValidationError:
        converted = []
        rejections = {}
    for row, value in enumerate(map(normalize_value, values)):
        try:
            converted.append(msgspec.convert(value, json_type))
        except msgspec.ValidationError as error:
            converted.append("")
            rejections[row] = MISSING_REASON if value is None else parse_validation_error(error).reason
    return converted, rejections


def normalize_source_value(value: Any) -> Any:
    """Return the JSON equivalent of an Avro or Parquet scalar. NaN stays, so that its field rejects it."""
    if isinstance(value, Decimal):
        return f"{value:.0f}" if value == value.to_integral_value() else str(value)
    return str(value) if isinstance(value, UUID) else _normalize_scalar(value)


def _normalize_library_value(value: Any) -> Any:
    """Return the JSON equivalent of a data frame's cell. NaN, NaT and NA become None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Mapping):
        return {str(name): _normalize_library_value(member) for name, member in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = str(value) if isinstance(value, np.datetime64) else value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_normalize_library_value, value))
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    return _normalize_scalar(value)


def _normalize_scalar(value: Any) -> Any:
    if isinstance(value, float):
        # pandas converts an integer column with nulls to floats, which are exact below 2**53.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value.isoformat() if isinstance(value, date) else value


def list_feature_set_fields(fields: Mapping[str, FieldType]) -> list[str]:
    return [name for name, field in fields.items() if isinstance(field, FeatureSetField)]


def group_features_by_field[T](features: Mapping[str, T], field_names: Sequence[str]) -> dict[str, dict[str, T]]:
    """Assign each of `features` to the field `features`, unless its name is prefixed with one of `field_names`.

    >>> group_features_by_field({"age": 1, "item_features.topic": 2}, ["features", "item_features"])
    {'features': {'age': 1}, 'item_features': {'topic': 2}}
    """
    if len(field_names) < 2:
        return {FEATURES: dict(features)} if features else {}
    groups: dict[str, dict[str, T]] = {}
    for name, value in features.items():
        prefix, _, suffix = name.partition(".")
        if suffix and prefix in field_names:
            groups.setdefault(prefix, {})[suffix] = value
        else:
            groups.setdefault(FEATURES, {})[name] = value
    return groups


def coerce_frame(data: Any, fields: Mapping[str, FieldType]) -> Frame | None:
    """Convert a pandas or polars data frame, or an iterable of mappings. Return None if it has no rows.

    If `fields` has a feature set, extra columns become features. Raise BadRecordError for invalid data.
    """
    extract_columns = _extract_from_data_frame if hasattr(data, "columns") else _extract_from_mappings
    columns, extra_features = extract_columns(data, fields)
    feature_objects = {name: columns.pop(name) for name in list_feature_set_fields(fields)}
    frame = {name: coerce_column(name, fields[name], values) for name, values in columns.items() if values}
    if not frame:
        return None
    for name, objects in feature_objects.items():
        frame[name] = coerce_feature_column(objects, extra_features.get(name, repeat({})), name)
    return frame


def coerce_column(name: str, field: FieldType, values: list[Any]) -> Any:
    """Return the column of `values`. Raise BadRecordError, naming the field `name`, for an invalid value."""
    values, rejections = convert_to_json_type(field, values, _normalize_library_value)
    _raise_first_rejection(name, rejections)
    if not field.is_required:
        values = [None if value != value else value for value in values]  # NaN is null.
    column, rejections = field.parse_column(values)
    _raise_first_rejection(name, rejections)
    return column


def coerce_id_column(name: str, value: IdLike | None) -> StringColumn:
    """Return a column with the one id `value`. Raise BadRecordError if it is invalid."""
    return coerce_column(name, IdField(), [value])


def coerce_id(name: str, value: IdLike | None) -> str:
    """Return the id `value` as events store it. Raise BadRecordError if it is invalid."""
    return coerce_id_column(name, value).tolist()[0]


def coerce_feature_column(
    objects: Iterable[Any], extra_features: Iterable[dict[str, Any]] = repeat({}), name: str = FEATURES
) -> StringColumn:
    """Merge each of `objects`, a mapping or its JSON, with its row of `extra_features`, and encode it as JSON.

    Raise BadRecordError for the first invalid row.
    """
    encode_json = msgspec.json.Encoder(decimal_format="number").encode
    encoded_objects = []
    for row, (value, extra) in enumerate(zip(objects, extra_features, strict=False)):
        try:
            features = _normalize_library_value(value)
            if features and isinstance(features, str):
                features = _decode_object(features)
            if features not in (None, "") and not isinstance(features, dict):
                raise TypeError(f"expected a mapping, got {type(features).__name__}")
            encoded_objects.append(encode_json(features | extra if features else extra))
        except (TypeError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise BadRecordError(f"row {row}: {name}: {error}") from None
    column, rejections = FeatureSetField().parse_column(encoded_objects)
    _raise_first_rejection(name, rejections)
    return column


def raise_for_rejected_rows(mask: np.ndarray, reason: str) -> None:
    """The library's callback for cross-field checks: raise BadRecordError for the first row in `mask`."""
    if mask.any():
        raise BadRecordError(f"row {mask.argmax()}: {reason}")


def _raise_first_rejection(name: str, rejections: dict[int, str]) -> None:
    if rejections:
        row = min(rejections)
        raise BadRecordError(f"row {row}: {name}: {rejections[row]}")


def _extract_from_data_frame(data: Any, fields: Mapping[str, FieldType]) -> tuple[dict[str, list], _ExtraFeatures]:
    if duplicates := [name for name, count in Counter(data.columns).items() if count > 1]:
        raise BadRecordError(f"{duplicates[0]}: expected one column of that name, got several")
    columns = {name: data[name].to_list() if name in data.columns else [None] * len(data) for name in fields}
    if not (feature_fields := list_feature_set_fields(fields)):
        return columns, {}
    extra_labels = {str(label): label for label in data.columns if label not in fields}
    extra_features: _ExtraFeatures = {}
    for field_name, labels in group_features_by_field(extra_labels, feature_fields).items():
        rows = zip(*(_normalize_column(data[label].to_list()) for label in labels.values()), strict=True)
        extra_features[field_name] = map(dict, map(zip, repeat(list(labels)), rows))
    return columns, extra_features


def _extract_from_mappings(data: Any, fields: Mapping[str, FieldType]) -> tuple[dict[str, list], _ExtraFeatures]:
    records = list(data)
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise BadRecordError(f"row {row}: expected a mapping of fields, got {type(record).__name__}")
    columns = {name: [record.get(name) for record in records] for name in fields}
    if not (feature_fields := list_feature_set_fields(fields)):
        return columns, {}
    extras = ({name: value for name, value in record.items() if name not in fields} for record in records)
    groups = [group_features_by_field(_normalize_library_value(extra), feature_fields) for extra in extras]
    return columns, {name: [group.get(name, {}) for group in groups] for name in feature_fields}


def _normalize_column(values: list[Any]) -> list[Any]:
    if set(map(type, values)) <= {str, int, bool, type(None)}:
        return values
    return list(map(_normalize_library_value, values))
