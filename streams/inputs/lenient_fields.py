"""Field types that also parse amounts, ids and lists as spreadsheets and data frames export them.

An ambiguous value is rejected. Lenient timestamps are in `models/schema/timestamp_parser.py`.
"""

import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...models.columnar.string_column import StringColumn
from ...models.schema.fields import AmountField, IdField, IdListField
from ...models.schema.timestamp_parser import reject_rounded_number
from ...models.schema.validation_errors import InvalidValueError

UNIT_DIVISORS = {"cents": 100, "cpm": 1000, "micros": 1_000_000}

_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d{0,15}))[.,]0", re.ASCII)
_LARGE_FLOAT = re.compile(r"-?([1-9]\d{15,}[.,]0|[1-9][.,]\d+e\+?\d\d)", re.ASCII)
_LIST_ENTRY = re.compile(r"""'([^'\\]*)'|"([^"\\]*)"|([^\s,'"\\\[\]{}][^,'"\\\[\]{}]*)""")
_CURRENCY_CHARACTERS = "$€£¥₹ \xa0\u202f"
_NEGATIVE_AMOUNT = re.compile(rf"[{_CURRENCY_CHARACTERS}]*(?:[-\u2212](.+)|\((.+)\)[{_CURRENCY_CHARACTERS}]*)")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group_separator}'\u2019 \xa0\u202f]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?", re.ASCII
    )
    for mark, group_separator in {".": ",", ",": "."}.items()
}


class LenientAmountField(AmountField):
    """Also accepts a currency sign, thousands separators or a decimal comma. `-$20`, `$-20` and `($20)` are negative.

    If `decimal_mark` is empty, 1.234 is parsed as in JSON, and 1,234 is rejected.
    """

    def __init__(self, field: AmountField, divisor: int, decimal_mark: str) -> None:
        super().__init__(
            field.max_value, min_value=field.min_value, is_required=field.is_required, unit=field.unit, divisor=divisor
        )
        self._decimal_mark = decimal_mark

    def parse_value(self, value: float | str | None) -> int:
        if isinstance(value, float) and self._decimal_mark == ",":
            value = str(value).replace(".", ",")  # The point of a float is never a thousands separator.
        return super().parse_value(value)

    def parse_batch(self, values: list[Any]) -> np.ndarray | None:
        if self._decimal_mark == ",":
            joined = "|".join([*values, ""])
            if not re.fullmatch(r"[\d,|-]*", joined, re.ASCII) or ",|" in joined:
                return None
            values = [value.replace(",", ".") for value in values]
        if "" in values:
            values = [None if value == "" else value for value in values]
        return super().parse_batch(values)

    def _parse_number(self, text: str) -> float:
        if not (numbers := _parse_by_decimal_mark(text)):
            return float(text)
        if len(set(numbers.values())) > 1 and not self._decimal_mark and "," in text:
            raise InvalidValueError(
                f"the comma in {reprlib.repr(text)} may mark decimals or thousands: set a decimal_mark"
            )
        return numbers.get(self._decimal_mark or ".", next(iter(numbers.values())))


class LenientIdField(IdField):
    """Rejects a long number that a spreadsheet or a data frame has rounded, because distinct ids would collide."""

    def __init__(self, field: IdField) -> None:
        super().__init__(default=None if field.is_required else field.default)

    def parse_value(self, value: str | int | None) -> str:
        text = super().parse_value(value)
        reject_rounded_number(text)
        if _LARGE_FLOAT.fullmatch(text):
            raise InvalidValueError(
                f"{reprlib.repr(text)} is a float, which rounds long numbers: export the column as text"
            )
        return text

    def parse_batch(self, values: list[Any]) -> StringColumn | None:
        if (column := super().parse_batch(values)) is None:
            return None
        data = bytes(column.get_buffer())
        may_be_rounded = b"E+" in data or ((b"." in data or b"," in data) and re.search(rb"[.,](0\0|\d+e)", data))
        return None if may_be_rounded else column


class LenientIdListField(IdListField):
    """Also accepts the list syntax of data frames and databases: `['a', 'b']`, `["a","b"]`, `[a, b]` or `{a,b}`."""

    def __init__(self, field: IdListField) -> None:
        super().__init__(max_count=field.max_count)

    def parse_value(self, value: Sequence[str | int] | None) -> str:
        if not isinstance(value, str) or (text := value.strip())[:1] + text[-1:] not in ("[]", "{}") or "|" in text:
            return super().parse_value(value)
        content = text[1:-1]
        if re.fullmatch(r"[\d\s]+", content):  # NumPy separates numbers with whitespace only.
            return super().parse_value(content.split())
        if _LIST_ENTRY.sub("", content).strip(", \r\n"):
            raise InvalidValueError(f"expected a list of plain entries, got {reprlib.repr(text)}: put | between them")
        return super().parse_value(list(map("".join, _LIST_ENTRY.findall(content))))


def detect_decimal_mark(cells: Iterable[str]) -> str:
    """Return the decimal mark that some of `cells` require, or "" if none does or if they conflict."""
    marks = {mark for cell in cells if len(numbers := _parse_by_decimal_mark(cell)) == 1 for mark in numbers}
    return marks.pop() if len(marks) == 1 else ""


def replace_decimal_commas(cells: list[str]) -> list[str]:
    """Replace the comma with a point in each cell that is a number with a decimal comma."""
    if "," not in "".join(cells):
        return cells
    numbers = {cell for cell in set(cells) if re.fullmatch(r"-?\d+,\d+([eE][+-]?\d+)?", cell)}
    return [cell.replace(",", ".") if cell in numbers else cell for cell in cells]


def strip_zero_fraction(cell: str) -> str:
    """Convert `42.0`, which data frames write in an integer column with nulls, to `42`.

    A number from 2**53 may have been rounded, and is returned unchanged.
    """
    match = _WHOLE_FLOAT.fullmatch(cell.strip())
    return match[1] if match and abs(int(match[1])) < 2**53 else cell


def strip_zero_fractions(cells: list[str]) -> list[str]:
    """Apply `strip_zero_fraction` to a column."""
    if ".0" not in (joined := "".join(cells)) and ",0" not in joined:
        return cells
    stripped_cells = {cell: strip_zero_fraction(cell) for cell in set(cells)}
    return list(map(stripped_cells.__getitem__, cells))


def _parse_by_decimal_mark(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal mark with which it is a valid number."""
    if match := _NEGATIVE_AMOUNT.fullmatch(text.strip()):
        return {mark: -number for mark, number in _parse_unsigned(match[1] or match[2]).items()}
    return _parse_unsigned(text)


def _parse_unsigned(text: str) -> dict[str, float]:
    text = text.strip().strip(_CURRENCY_CHARACTERS)
    if not text[:1].isdigit() and text[:1] not in (".", ","):
        return {}
    return {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
        for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(text)
    }
