"""The types of event fields: the values that each accepts, and how a batch of values becomes a column."""

import math
import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import msgspec
import numpy as np

from ..columnar.frame import ABSENT, DAY_MS, HOUR_MS
from ..columnar.jit import compile_kernel
from ..columnar.string_column import StringColumn
from .timestamp_parser import TimestampParser
from .validation_errors import InvalidValueError

MAX_ID_BYTES = 512
MICROS_PER_UNIT = 1_000_000
MAX_FEATURE_BRACKETS = 200
MAX_EVENT_FEATURES = 5000

_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_OPEN_OBJECT = ord("{")
_OPEN_LIST = ord("[")
_UTC_OFFSET_UNIT_MS = HOUR_MS // 4  # The offset of every time zone is a multiple of this.
_encode_json = msgspec.json.Encoder().encode


class FieldType(ABC):
    """Parses the values of one field. `parse_value` defines the result, and `parse_batch` is an optional fast path."""

    json_type: Any
    """The Python type that msgspec decodes the JSON value to."""
    placeholder: Any = 0
    """The column's value in a rejected row."""
    is_required = True

    @property
    def json_schema(self) -> dict[str, Any]:
        """A JSON Schema that admits every valid value, and may admit some that `parse_value` rejects."""
        return msgspec.json.schema(self.json_type)

    @abstractmethod
    def parse_value(self, value: Any) -> Any:
        """Return the stored form of one value of `json_type`, or raise InvalidValueError."""

    def build_column(self, parsed_values: list[Any]) -> Any:
        """Build a column from results of `parse_value`."""
        return np.array(parsed_values, np.int64)

    def parse_batch(self, values: list[Any]) -> Any:
        """Return the column that `parse_value` would produce for the non-empty `values`.

        To fall back to `parse_value`, return None or raise TypeError, ValueError, KeyError or OverflowError.
        """
        return None

    def parse_column(self, values: list[Any]) -> tuple[Any, dict[int, str]]:
        """Return the column, with `placeholder` for each invalid value, and the rejection reasons by row index."""
        with suppress(TypeError, ValueError, KeyError, OverflowError):
            if values and (column := self.parse_batch(values)) is not None:
                return column, {}
        parsed_values = []
        rejections = {}
        for row, value in enumerate(values):
            try:
                parsed_values.append(self.parse_value(value))
            except InvalidValueError as error:
                parsed_values.append(self.placeholder)
                rejections[row] = str(error)
        return self.build_column(parsed_values), rejections


class IdField(FieldType):
    """A string or an integer, stored as a string without surrounding whitespace."""

    json_type = str | int
    placeholder = ""

    def __init__(self, *, default: str | None = None) -> None:
        """The field is optional if it has a `default`, which may be empty."""
        self.is_required = default is None
        self.default = default or ""

    @property
    def json_schema(self) -> dict[str, Any]:
        description = f"An id of at most {MAX_ID_BYTES} bytes. Surrounding space is dropped"
        schema = {"type": ["string", "integer"], "description": description}
        if self.is_required:
            schema["pattern"] = r"\S"
        elif self.default:
            schema["default"] = self.default
        return schema

    def parse_value(self, value: str | int | None) -> str:
        text = ("" if value is None else str(value).strip()) or self.default
        if self.is_required and not text:
            raise InvalidValueError("expected an id, got an empty value")
        try:
            byte_length = len(text.encode())
        except UnicodeEncodeError:
            raise InvalidValueError(f"expected an id that UTF-8 can hold, got {reprlib.repr(text)}") from None
        if "\0" in text or byte_length > MAX_ID_BYTES:
            raise InvalidValueError(
                f"expected an id of at most {MAX_ID_BYTES} bytes with no NUL, got {reprlib.repr(text)}"
            )
        return text

    def build_column(self, parsed_values: list[str]) -> StringColumn:
        return StringColumn.from_strings(parsed_values)

    def parse_batch(self, values: list[Any]) -> StringColumn | None:
        if type(values[0]) is int and set(map(type, values)) <= {int, type(None)}:
            texts = ["" if value is None else str(value) for value in values]
        else:
            try:
                texts = list(map(str.strip, values))
            except TypeError:
                texts = ["" if value is None else str.strip(value) for value in values]
        if self.default and not all(texts):
            texts = [text or self.default for text in texts]
        column = StringColumn.from_strings(texts)
        if len(column) != len(values):  # A value contains NUL.
            return None
        byte_lengths = column.get_byte_lengths()
        min_bytes = 1 if self.is_required else 0
        return column if byte_lengths.min() >= min_bytes and byte_lengths.max() <= MAX_ID_BYTES else None


class LabelField(IdField):
    """Any optional scalar, stored as a string."""

    json_type = str | int | float | bool

    def __init__(self) -> None:
        super().__init__(default="")

    def parse_value(self, value: str | int | float | None) -> str:
        if isinstance(value, float):
            value = None if math.isnan(value) else str(value).removesuffix(".0")
        return super().parse_value(str(value).lower() if isinstance(value, bool) else value)


class ChoiceField(FieldType):
    """One of `choices` in any letter case, stored as its index."""

    json_type = str

    def __init__(self, choices: tuple[str, ...]) -> None:
        self.choices = choices
        self._codes = {choice: code for code, choice in enumerate(choices)}

    @property
    def json_schema(self) -> dict[str, Any]:
        patterns = ("".join(f"[{letter}{letter.upper()}]" for letter in choice) for choice in self._codes)
        return {
            "type": "string",
            "anyOf": [{"enum": list(self._codes)}, {"pattern": rf"^\s*({'|'.join(patterns)})\s*$"}],
        }

    def parse_value(self, value: str) -> int:
        if (code := self._codes.get(value.strip().lower())) is None:
            raise InvalidValueError(f"expected one of {', '.join(self._codes)}, got {reprlib.repr(value)}")
        return code

    def build_column(self, parsed_values: list[int]) -> np.ndarray:
        return np.array(parsed_values, np.int8)

    def parse_batch(self, values: list[str]) -> np.ndarray:
        return np.fromiter(map(self._codes.__getitem__, values), np.int8, len(values))


class BooleanField(FieldType):
    """True or false, stored as 1 or 0."""

    json_type = bool | int | float | str
    _CODES: Mapping[Any, int] = MappingProxyType(
        dict.fromkeys((1, "1", "1.0", "true", "t", "yes", "y"), 1)
        | dict.fromkeys((0, "0", "0.0", "false", "f", "no", "n"), 0)
    )

    def parse_value(self, value: float | str) -> int:
        if (code := self._CODES.get(value.strip().lower() if isinstance(value, str) else value)) is None:
            raise InvalidValueError(f"expected true, false, 1 or 0, got {reprlib.repr(value)}")
        return code

    def build_column(self, parsed_values: list[int]) -> np.ndarray:
        return np.array(parsed_values, np.int8)

    def parse_batch(self, values: list[Any]) -> np.ndarray:
        codes = {value: self._CODES[value.lower() if type(value) is str else value] for value in set(values)}
        return np.fromiter(map(codes.__getitem__, values), np.int8, len(values))


class OptionalBooleanField(BooleanField):
    """True or false, stored as 1 or 0, or ABSENT if it is missing."""

    is_required = False

    @property
    def json_schema(self) -> dict[str, Any]:
        return {"type": ["boolean", "number", "string"]}

    def parse_value(self, value: float | str | None) -> int:
        return ABSENT if value is None or not str(value).strip() else super().parse_value(value)


class TimestampField(FieldType):
    """A timestamp, stored as epoch milliseconds."""

    json_type = str | int | float

    def __init__(self, parser: TimestampParser | None = None) -> None:
        self._parser = parser or TimestampParser()

    @property
    def json_schema(self) -> dict[str, Any]:
        description = "ISO 8601, in UTC if it has no zone; or epoch seconds, or from 10^11 milliseconds"
        return {"type": ["string", "number"], "description": description}

    def parse_value(self, value: str | int | float) -> int:
        return self._parser.parse_value(value)

    def parse_batch(self, values: list[Any]) -> np.ndarray | None:
        return self._parser.parse_batch(values)

    def mask_future_values(self, times_ms: np.ndarray, now_ms: int) -> np.ndarray:
        """Return a mask of the times that are further ahead of `now_ms` than a wrong clock explains."""
        return times_ms > now_ms + HOUR_MS


class InclusiveTimestampField(TimestampField):
    """The end of a period, stored as its last millisecond. A date without a time of day includes the whole day."""

    @property
    def json_schema(self) -> dict[str, Any]:
        schema = super().json_schema
        return schema | {"description": f"{schema['description']}. A date includes its whole day"}

    def parse_value(self, value: str | int | float) -> int:
        return self._parser.parse_inclusive_value(value)

    def parse_batch(self, values: list[Any]) -> None:
        return None

    def mask_future_values(self, times_ms: np.ndarray, now_ms: int) -> np.ndarray:
        """The end of a day, in any time zone, counts as that day's start. `send` and `export` write a date that way."""
        may_end_day = (times_ms + 1) % _UTC_OFFSET_UNIT_MS == 0
        return super().mask_future_values(np.where(may_end_day, times_ms + 1 - DAY_MS, times_ms), now_ms)


class AmountField(FieldType):
    """A number, stored in fixed point as `round(value * unit)`.

    An optional amount is stored as ABSENT if it is missing, and as less than ABSENT if it is negative.
    """

    json_type = float | str

    def __init__(
        self,
        max_value: int,
        *,
        min_value: int = 0,
        is_required: bool = False,
        unit: int = MICROS_PER_UNIT,
        divisor: int = 1,
    ) -> None:
        """Input values are divided by `divisor`, which is 100 for a source that gives cents."""
        self.min_value = min_value * divisor
        self.max_value = max_value * divisor
        self.is_required = is_required
        self.unit = unit
        self._scale = unit // divisor

    @property
    def json_schema(self) -> dict[str, Any]:
        return {"type": ["number", "string"], "minimum": self.min_value, "maximum": self.max_value}

    def parse_value(self, value: float | str | None) -> int:
        if not self.is_required and (value is None or not str(value).strip()):
            return ABSENT
        try:
            amount = self._parse_number(str(value))
        except ValueError:
            amount = math.nan
        if not self.min_value <= amount <= self.max_value:
            raise InvalidValueError(
                f"expected a number from {self.min_value} to {self.max_value}, got {reprlib.repr(value)}"
            )
        scaled = round(amount * self._scale)
        return min(scaled, ABSENT - 1) if amount < 0 and not self.is_required else scaled

    def parse_batch(self, values: list[Any]) -> np.ndarray | None:
        amounts = np.array(values, np.float64)  # None becomes NaN.
        is_in_range = (amounts >= self.min_value) & (amounts <= self.max_value)
        if not is_in_range.all() and (self.is_required or is_in_range.sum() + values.count(None) < len(values)):
            return None
        scaled = np.rint(amounts * self._scale)
        if self.min_value < 0 and not self.is_required:
            np.minimum(scaled, ABSENT - 1, out=scaled, where=amounts < 0)
        return np.where(is_in_range, scaled, ABSENT).astype(np.int64)

    def _parse_number(self, text: str) -> float:
        return float(text)


class IdListField(FieldType):
    """A list of ids, or a string of ids separated by `|`. Stored as a sorted JSON array, or empty if it is missing."""

    json_type = list[str | int] | str
    placeholder = ""
    is_required = False
    _ENTRY_FIELD = IdField(default="")

    def __init__(self, *, max_count: int) -> None:
        self.max_count = max_count

    @property
    def json_schema(self) -> dict[str, Any]:
        description = f"At most {self.max_count} distinct ids, as a list or as text split on |"
        return {"type": ["array", "string"], "items": {"type": ["string", "integer"]}, "description": description}

    def parse_value(self, value: Sequence[str | int] | None) -> str:
        is_text = isinstance(value, str)
        if value is None or (is_text and not value.strip()):
            return ""
        entries = set(map(str.strip, value.split("|") if is_text else map(str, value)))
        entries.discard("")
        if len(entries) > self.max_count:
            raise InvalidValueError(f"expected at most {self.max_count} entries, got {len(entries)}")
        joined = "".join(entries)
        if len(joined) > MAX_ID_BYTES or "\0" in joined or not joined.isascii():  # Otherwise every entry is valid.
            for entry in sorted(entries):
                self._ENTRY_FIELD.parse_value(entry)
        return _encode_json(sorted(entries)).decode()

    def build_column(self, parsed_values: list[str]) -> StringColumn:
        return StringColumn.from_strings(parsed_values)

    def parse_batch(self, values: list[Any]) -> StringColumn | None:
        keys: list[Any] = [tuple(value) if type(value) is list else value for value in values]
        try:
            parsed_by_key = {key: self.parse_value(key) for key in set(keys)}
        except InvalidValueError:
            return None
        return StringColumn.from_strings(list(map(parsed_by_key.__getitem__, keys)))


class FeatureSetField(FieldType):
    """A JSON object of features, stored as its raw bytes."""

    json_type = msgspec.Raw
    placeholder = b""
    is_required = False

    @property
    def json_schema(self) -> dict[str, Any]:
        return {"type": "object", "maxProperties": MAX_EVENT_FEATURES}

    def parse_value(self, value: msgspec.Raw | None) -> bytes:
        if (raw := bytes(value or b"")) in (b"", b"null"):
            return b""
        if not raw.startswith(b"{"):
            raise InvalidValueError(f"expected an object, got {reprlib.repr(raw.decode(errors='replace'))}")
        if exceeded_limit := _find_exceeded_limit(raw):
            raise InvalidValueError(f"expected at most {exceeded_limit}")
        try:
            raw.decode()
        except UnicodeDecodeError as error:
            raise InvalidValueError(f"expected UTF-8, got the byte {raw[error.start]:#x}") from None
        return raw

    def build_column(self, parsed_values: list[bytes]) -> StringColumn:
        return StringColumn.from_bytes(b"\0".join([*parsed_values, b""]))

    def parse_batch(self, values: list[Any]) -> StringColumn | None:
        column = self.build_column([value or b"" for value in values])
        return column if _are_valid_feature_objects(column) else None

    def parse_json_lines(self, lines: bytes) -> tuple[StringColumn, dict[int, str]]:
        """Like `parse_column`, for JSON Lines that are valid UTF-8."""
        column = StringColumn.from_bytes(lines.replace(b"\n", b"\0"))
        return (column, {}) if _are_valid_feature_objects(column) else self.parse_column(lines.splitlines())


def _are_valid_feature_objects(column: StringColumn) -> bool:
    """Return whether every value is empty or an object within the limits. Raise ValueError for invalid UTF-8."""
    str(column.get_buffer(), "utf-8")
    first_bytes = column.data[column.starts[:-1]]
    if ((first_bytes != _OPEN_OBJECT) & (first_bytes != 0)).any():
        return False
    large_objects = column[_mask_large_objects(column.data, column.starts).nonzero()[0]]
    return not any(map(_find_exceeded_limit, large_objects.to_bytes_list()))


@compile_kernel
def _mask_large_objects(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return a mask of the objects that have enough bytes or brackets to exceed a limit."""
    is_large = np.empty(len(starts) - 1, np.bool_)
    for row in range(len(is_large)):
        bracket_count = 0
        byte_count = starts[row + 1] - starts[row]
        if byte_count > MAX_FEATURE_BRACKETS:
            for i in range(starts[row], starts[row + 1]):
                bracket_count += (data[np.uint64(i)] == _OPEN_OBJECT) | (data[np.uint64(i)] == _OPEN_LIST)
        is_large[row] = bracket_count > MAX_FEATURE_BRACKETS or byte_count > MAX_EVENT_FEATURES
    return is_large


def _find_exceeded_limit(features: bytes) -> str | None:
    """Return a description of the limit that the JSON object `features` exceeds, if any."""
    if features.count(b"{") + features.count(b"[") > MAX_FEATURE_BRACKETS:
        return f"{MAX_FEATURE_BRACKETS} lists and objects inside"
    if features.count(b":") > MAX_EVENT_FEATURES and _JSON_STRING.sub(b"", features).count(b":") > MAX_EVENT_FEATURES:
        return f"{MAX_EVENT_FEATURES} features"
    return None
