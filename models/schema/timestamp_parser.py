"""Converts timestamps to and from epoch milliseconds. No parser guesses: an ambiguous value is rejected.

| Parser                     | Used for                            | Accepts                                     |
|----------------------------|-------------------------------------|---------------------------------------------|
| `TimestampParser`          | JSON, Avro, Parquet and the library | ISO 8601, and epoch seconds or milliseconds |
| `LenientTimestampParser`   | CSV and TSV                         | Also other unambiguous date notations       |
| `FormattedTimestampParser` | A source with a `time_format`       | Only that format                            |
"""

import math
import re
import reprlib
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from ..columnar.frame import DAY_MS
from .calendar_kernel import parse_fixed_width_timestamps
from .validation_errors import InvalidValueError

_MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MIN_TIMESTAMP_MS = (datetime.min - _NAIVE_EPOCH) // _MILLISECOND
_MAX_TIMESTAMP_MS = (datetime.max - _NAIVE_EPOCH) // _MILLISECOND
_MIN_EPOCH_MILLISECONDS = 10**11
"""An epoch number of smaller magnitude is in seconds."""

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\d(\.\d*)?[eE][+-]?\d+)")
_FIXED_WIDTH_ISO = re.compile(r"[\d-]{10}([T ])[\d:]{8}(\.\d+)?(Z|\+00:00|)")
_MISPARSED_ISO = re.compile(r"-\d\d-\d\d(\+|\D\d\d[.,])")
"""`fromisoformat` parses the UTC offset of a bare date as a time, and 09.30 as 09:00:00.3."""
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?")

_SPREADSHEET_FORMAT = "spreadsheet"
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_SERIAL_1950 = 18_264
_SPREADSHEET_SERIAL_2050 = 54_789
_SPREADSHEET_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
_NANOSECONDS_PER_UNIT = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 1000, "nanoseconds": 1}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_LENIENT_TIMESTAMP = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.\ ]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\ ]+(\d{1,4})
    (?:(?:t|,?\ (?:at\ )?)(\d\d?)([:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?)
    \ ?([ap]m)?\ ?(z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?)?""",
    re.VERBOSE | re.ASCII,
)


class TimestampParser:
    """Parses ISO 8601 and epoch numbers as epoch milliseconds, rounded down.

    >>> TimestampParser().parse_value("1970-01-02"), TimestampParser().parse_value(1.5)
    (86400000, 1500)
    """

    def __init__(self, time_zone: tzinfo = UTC) -> None:
        """`time_zone` applies to values without a UTC offset. A repeated local hour means its first occurrence."""
        self._time_zone = time_zone

    def parse_value(self, value: str | int | float) -> int:
        """Parse one value, or raise InvalidValueError."""
        timestamp_ms = self._parse_milliseconds(value)
        if not _MIN_TIMESTAMP_MS <= timestamp_ms <= _MAX_TIMESTAMP_MS:
            raise InvalidValueError(f"expected a time in seconds or milliseconds, got {reprlib.repr(value)}")
        return math.floor(timestamp_ms)

    def parse_inclusive_value(self, value: str | int | float) -> int:
        """Like `parse_value`, but a date without a time of day gives the last millisecond of that day.

        >>> TimestampParser().parse_inclusive_value("1970-01-01")
        86399999
        """
        start_ms = self.parse_value(value)
        if not self._is_date(str(value).strip()):
            return start_ms
        with suppress(OverflowError):
            local_start = (_EPOCH + start_ms * _MILLISECOND).astimezone(self._time_zone)
            # Unless the value has its own UTC offset, the day may be 23 or 25 hours long.
            midnight = datetime(local_start.year, local_start.month, local_start.day)
            if self._to_epoch_ms(midnight) == start_ms:
                return self._to_epoch_ms(midnight + timedelta(days=1)) - 1
        return min(start_ms + DAY_MS - 1, _MAX_TIMESTAMP_MS)

    def parse_batch(self, values: list[Any]) -> np.ndarray | None:
        """The fast path, with the contract of `FieldType.parse_batch`."""
        if isinstance(values[0], str) and not values[0].isdecimal():
            return self._parse_iso_batch(values)
        if (numbers := _parse_integers(values)) is None:
            return None
        # These ranges exclude the numbers that `_parse_milliseconds` rejects as ambiguous.
        if numbers.min() >= 10**12 and numbers.max() < 10**13:
            return numbers
        if numbers.min() >= 10**8 and numbers.max() < _MIN_EPOCH_MILLISECONDS:
            return numbers * 1000
        return None

    def _is_date(self, text: str) -> bool:
        """Return whether the valid value `text` has no time of day."""
        try:
            date.fromisoformat(text)
        except ValueError:
            return False
        return not _NUMBER.fullmatch(text)

    def _parse_iso_batch(self, values: list[str]) -> np.ndarray | None:
        if match := _FIXED_WIDTH_ISO.fullmatch(values[0]):
            separator, fraction, utc_suffix = match.groups()
            pattern = f"%Y-%m-%d{separator}%H:%M:%S{'.%f' if fraction else ''}{utc_suffix}"
            if (timestamps_ms := parse_fixed_width_timestamps(pattern, values)) is not None:
                return timestamps_ms if utc_suffix else self._convert_local_times(timestamps_ms)
        if _MISPARSED_ISO.search("|".join(values)):
            return None
        datetimes = map(datetime.fromisoformat, values)
        if datetime.fromisoformat(values[0]).tzinfo:
            # A naive value in the batch, or digits that parse as one, raises TypeError and ends the fast path.
            return _check_range(np.array([(value - _EPOCH) // _MILLISECOND for value in datetimes], np.int64))
        if {value[4:5] for value in values} != {"-"}:
            return None
        local_ms = np.array([(value - _NAIVE_EPOCH) // _MILLISECOND for value in datetimes], np.int64)
        return self._convert_local_times(local_ms)

    def _parse_milliseconds(self, value: str | int | float) -> float:
        if isinstance(value, str) and not _NUMBER.fullmatch(value.strip()):
            return self._to_epoch_ms(self._parse_datetime(value))
        number = float(str(value))
        if number.is_integer() and _COMPACT_DATE.fullmatch(f"{number:.0f}"):
            raise InvalidValueError(f"{number:.0f} may be a date or an epoch time: write it as ISO 8601")
        if _SPREADSHEET_SERIAL_1950 <= number < _SPREADSHEET_SERIAL_2050:
            raise InvalidValueError(
                f"{reprlib.repr(value)} may be a date as spreadsheets count days: "
                "write it as ISO 8601, or give the source a time_format"
            )
        # Round to microseconds first, because a fraction such as 0.123 has no exact float.
        return number if abs(number) >= _MIN_EPOCH_MILLISECONDS else round(number * 1000, 3)

    def _parse_datetime(self, text: str) -> datetime:
        if not _MISPARSED_ISO.search(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text.strip().replace("z", "Z"))
        raise InvalidValueError(f"expected ISO 8601 or an epoch time, got {reprlib.repr(text)}")

    def _to_epoch_ms(self, value: datetime) -> int:
        return (value.replace(tzinfo=value.tzinfo or self._time_zone) - _EPOCH) // _MILLISECOND

    def _convert_local_times(self, local_ms: np.ndarray) -> np.ndarray | None:
        """Convert local times to UTC. The offset is looked up per day, and per value on a day when it changes."""
        if self._time_zone is UTC:
            return _check_range(local_ms)
        day_starts_ms, day_indexes = np.unique(local_ms // DAY_MS * DAY_MS, return_inverse=True)
        offsets_ms = self._get_utc_offsets(day_starts_ms)[day_indexes]
        is_transition_day = offsets_ms != self._get_utc_offsets(day_starts_ms + DAY_MS)[day_indexes]
        offsets_ms[is_transition_day] = self._get_utc_offsets(local_ms[is_transition_day])
        return _check_range(local_ms - offsets_ms)

    def _get_utc_offsets(self, local_ms: np.ndarray) -> np.ndarray:
        utc_ms = [self._to_epoch_ms(_NAIVE_EPOCH + value * _MILLISECOND) for value in local_ms.tolist()]
        return local_ms - np.array(utc_ms, np.int64)


class LenientTimestampParser(TimestampParser):
    """Also parses a date with a four-digit year in another notation, if it has exactly one valid interpretation.

    >>> LenientTimestampParser().parse_value("Jan 2, 1970 12:00 AM")
    86400000
    """

    def _is_date(self, text: str) -> bool:
        match = _LENIENT_TIMESTAMP.fullmatch(" ".join(text.lower().split()))
        return match[4] is None if match else super()._is_date(text)

    def _parse_milliseconds(self, value: str | int | float) -> float:
        reject_rounded_number(str(value))
        return super()._parse_milliseconds(value)

    def _parse_datetime(self, text: str) -> datetime:
        try:
            return super()._parse_datetime(text)
        except InvalidValueError:
            if not (match := _LENIENT_TIMESTAMP.fullmatch(" ".join(text.lower().split()))):
                raise
        first, second, third, *time_groups = match.groups("")
        if len(first) == 4 and first.isdigit():
            candidate_dates = [(first, second, third)]
        elif len(third) == 4:
            candidate_dates = [(third, first, second), (third, second, first)]
        else:
            raise InvalidValueError(
                f"{reprlib.repr(text)} does not show which part is the year: give the source a time_format"
            )
        iso_time = _format_iso_time(*time_groups)
        interpretations = set[datetime]()
        for year, month, day in candidate_dates:
            with suppress(ValueError):
                iso_date = f"{year}-{_MONTH_NUMBERS.get(month) or int(month):02}-{int(day):02}"
                interpretations.add(datetime.fromisoformat(f"{iso_date}T{iso_time}"))
        if len(interpretations) > 1:
            raise InvalidValueError(
                f"{reprlib.repr(text)} may have the day or the month first: give the source a time_format"
            )
        return interpretations.pop() if interpretations else super()._parse_datetime(text)


class FormattedTimestampParser(TimestampParser):
    """Parses one `time_format`: a `strptime` pattern, an epoch unit such as `seconds`, or `spreadsheet`.

    >>> FormattedTimestampParser("%d/%m/%Y").parse_value("02/01/1970")
    86400000
    """

    def __init__(self, time_format: str, time_zone: tzinfo = UTC) -> None:
        """Raise ValueError for a pattern that does not determine the date, or that confuses a.m. and p.m."""
        super().__init__(time_zone)
        self._time_format = time_format
        self._unit_nanoseconds = _NANOSECONDS_PER_UNIT.get(time_format)
        named_formats = [*_NANOSECONDS_PER_UNIT, _SPREADSHEET_FORMAT]
        if time_format not in named_formats and not _is_complete_pattern(time_format, time_zone):
            raise ValueError(
                f"expected {', '.join(named_formats)}, or a pattern such as %d/%m/%Y %H:%M, got {time_format!r}"
            )

    def parse_batch(self, values: list[Any]) -> np.ndarray | None:
        if not self._unit_nanoseconds:
            local_ms = parse_fixed_width_timestamps(self._time_format, values)
            return None if local_ms is None else self._convert_local_times(local_ms)
        if (numbers := _parse_integers(values)) is None:
            return None
        if self._unit_nanoseconds <= 10**6:
            return _check_range(numbers // (10**6 // self._unit_nanoseconds))
        # The first check rules out an overflow in the multiplication.
        return None if _check_range(numbers) is None else _check_range(numbers * 1000)

    def _is_date(self, text: str) -> bool:
        if self._time_format == _SPREADSHEET_FORMAT:
            return float(text.replace(",", ".")).is_integer()
        if self._unit_nanoseconds:
            return False
        sample = datetime(2013, 11, 22, tzinfo=UTC)
        return sample.strftime(self._time_format) == sample.replace(hour=17).strftime(self._time_format)

    def _parse_milliseconds(self, value: str | int | float) -> float:
        text = str(value).strip()
        reject_rounded_number(text)
        try:
            if self._unit_nanoseconds:
                if text.lstrip("-").isdecimal():
                    return int(text) * self._unit_nanoseconds // 10**6
                return round(float(text) * self._unit_nanoseconds / 10**6, 3)
            if self._time_format == _SPREADSHEET_FORMAT:
                # A fraction of a day is rarely exact, so round it to the nearest second.
                seconds = round(float(text.replace(",", ".")) * 86_400)
                return self._to_epoch_ms(_SPREADSHEET_EPOCH + timedelta(seconds=seconds))
            return self._to_epoch_ms(datetime.strptime(text, self._time_format))
        except ValueError, OverflowError:
            raise InvalidValueError(f"expected a time as {self._time_format}, got {reprlib.repr(value)}") from None


def format_timestamps(timestamps_ms: np.ndarray) -> list[str | None]:
    """Format epoch milliseconds as ISO 8601 in UTC. The minimum int64 becomes None.

    >>> format_timestamps(np.array([1500, -(2**63)]))
    ['1970-01-01T00:00:01.500Z', None]
    """
    formatted = np.datetime_as_string(timestamps_ms.astype("datetime64[ms]"), timezone="UTC").tolist()
    return [None if text == "NaT" else text for text in formatted]


def reject_rounded_number(text: str) -> None:
    """Raise InvalidValueError if `text` is in a spreadsheet's scientific notation, which drops digits."""
    if _SPREADSHEET_ROUNDED_NUMBER.fullmatch(text.strip()):
        raise InvalidValueError(
            f"{reprlib.repr(text)} is a number that a spreadsheet has rounded: export the column as text"
        )


def _parse_integers(values: list[Any]) -> np.ndarray | None:
    if set(map(type, values)) != {int} and not all(map(str.isdecimal, values)):
        return None
    return np.array(list(map(int, values)), np.int64)


def _check_range(timestamps_ms: np.ndarray) -> np.ndarray | None:
    """Return `timestamps_ms` if all are within the range of `datetime`, or else None."""
    is_in_range = timestamps_ms.min() >= _MIN_TIMESTAMP_MS and timestamps_ms.max() <= _MAX_TIMESTAMP_MS
    return timestamps_ms if is_in_range else None


def _format_iso_time(hour_text: str, minutes_and_seconds: str, meridiem: str, utc_name: str, utc_offset: str) -> str:
    """Join the time groups of `_LENIENT_TIMESTAMP`, any of which may be empty, as ISO 8601."""
    hour = int(hour_text or 0)
    if meridiem and hour <= 12:
        hour = hour % 12 + (12 if meridiem == "pm" else 0)
    minutes_and_seconds = minutes_and_seconds[:6].replace(".", ":") + minutes_and_seconds[6:]
    return f"{hour:02}{minutes_and_seconds}{utc_offset or ('Z' if utc_name else '')}"


def _is_complete_pattern(pattern: str, time_zone: tzinfo) -> bool:
    """Return whether a sample's date, and its hour if `pattern` has one, survive a round trip through `pattern`."""
    sample = datetime(2013, 11, 22, 17, tzinfo=time_zone)
    try:
        # Check for a year first, because `strptime` deprecates patterns without one.
        if sample.strftime(pattern) == sample.replace(year=2019).strftime(pattern):
            return False
        parsed = datetime.strptime(sample.strftime(pattern), pattern)
    except ValueError, re.error:
        return False
    return parsed.date() == sample.date() and parsed.hour in (0, sample.hour) and "%Z" not in pattern
