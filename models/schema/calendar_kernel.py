"""Converts a batch of fixed-width date strings to milliseconds. `timestamp_parser` uses it as its fast path.

CPU time for each value, in batches of 8,192 Python strings on one core (`python benchmarks/timestamps.py`):

| Pattern                 | This kernel | pyarrow 27          |
|-------------------------|-------------|---------------------|
| `%d.%m.%Y %H:%M:%S`     | 50 ns       | 111 ns (`strptime`) |
| `%Y-%m-%dT%H:%M:%S.%fZ` | 58 ns       | 60 ns (`cast`)      |

The kernel is twice as fast for a source's `time_format`. For ISO 8601 it ties, but it avoids importing pyarrow.
"""

import re
from functools import lru_cache

import numpy as np

from ..columnar.jit import compile_kernel

_DIRECTIVE_WIDTHS = {"%Y": 4, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2, "%f": 0}
# A template has one code for each byte: the index of a directive above, or one of these.
_MILLISECOND_DIGIT = 6
_IGNORED_DIGIT = 7
_LITERAL_BASE = 8  # Plus the value that the byte must have.
_DIGIT_ZERO = ord("0")
_DIGIT_NINE = ord("9")
_DAYS_FROM_YEAR_0_TO_EPOCH = 719_468  # From 1 March of the year 0.


def parse_fixed_width_timestamps(pattern: str, values: list[str]) -> np.ndarray | None:
    """Parse `values` with a `strptime` pattern, as milliseconds since 1970 without any zone conversion.

    Return None unless `pattern` has only numeric directives, and all values are valid, zero-padded and equally long.

    >>> parse_fixed_width_timestamps("%d.%m.%Y %S.%f", ["02.01.1970 01.5"]).tolist()
    [86401500]
    """
    if (template := _compile_template(pattern, len(values[0]))) is None:
        return None
    # The template has a NUL only at its end, so a value of another length cannot match.
    data = np.frombuffer(bytearray("\0".join([*values, ""]), "utf-8"), np.uint8)
    timestamps_ms = np.empty(len(values), np.int64)
    if len(data) == len(values) * len(template) and _parse_rows(data, template, timestamps_ms):
        return timestamps_ms
    return None


@lru_cache(64)
def _compile_template(pattern: str, width: int) -> np.ndarray | None:
    """Return the template for NUL-terminated values of `width` bytes, or None if `pattern` is not supported."""
    tokens = re.findall(r"%.|.", pattern, re.DOTALL)
    if not pattern.isascii() or "\0" in pattern:
        return None
    if not all(token in _DIRECTIVE_WIDTHS or len(token) == 1 for token in tokens):
        return None
    fraction_width = width - sum(_DIRECTIVE_WIDTHS.get(token, 1) for token in tokens)
    if fraction_width not in (range(1, 7) if "%f" in tokens else (0,)):
        return None
    template = []
    for token in [*tokens, "\0"]:
        if token == "%f":
            template += [_MILLISECOND_DIGIT] * min(fraction_width, 3) + [_IGNORED_DIGIT] * (fraction_width - 3)
        elif token in _DIRECTIVE_WIDTHS:
            template += [list(_DIRECTIVE_WIDTHS).index(token)] * _DIRECTIVE_WIDTHS[token]
        else:
            template.append(_LITERAL_BASE + ord(token))
    return np.array(template)


@compile_kernel
def _parse_rows(data: np.ndarray, template: np.ndarray, timestamps_ms: np.ndarray) -> bool:
    """Fill `timestamps_ms`, and return whether every row is valid."""
    components = np.empty(_LITERAL_BASE, np.int64)
    fraction_unit_ms = 1000
    for code in template:
        fraction_unit_ms //= 10 if code == _MILLISECOND_DIGIT else 1
    for row in range(len(timestamps_ms)):
        for index in range(_LITERAL_BASE):
            components[index] = 0
        for offset in range(len(template)):
            code = template[offset]
            byte = np.int64(data[row * len(template) + offset])
            if code < _LITERAL_BASE and _DIGIT_ZERO <= byte <= _DIGIT_NINE:
                components[code] = 10 * components[code] + byte - _DIGIT_ZERO
            elif code != _LITERAL_BASE + byte:
                return False
        year = components[0]
        month = components[1]
        day = components[2]
        hour = components[3]
        minute = components[4]
        second = components[5]
        if year < 1 or not 1 <= month <= 12 or day < 1 or hour > 23 or minute > 59 or second > 59:
            return False
        days = _count_days_before(year, month) + day - 1
        if day > 28 and days >= _count_days_before(year, month + 1):
            return False
        seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
        timestamps_ms[row] = seconds * 1000 + components[_MILLISECOND_DIGIT] * fraction_unit_ms
    return True


@compile_kernel
def _count_days_before(year: int, month: int) -> int:
    """Return the days from 1970 to the start of a month. Years start in March, so that a leap day ends its year."""
    years = year - 1 if month < 3 else year
    months = month + 9 if month < 3 else month - 3
    leap_days = years // 4 - years // 100 + years // 400
    return 365 * years + leap_days + (153 * months + 2) // 5 - _DAYS_FROM_YEAR_0_TO_EPOCH
