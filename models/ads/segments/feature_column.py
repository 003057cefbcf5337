"""A dictionary-encoded column of one feature's values."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ...columnar.id_interner import IdInterner
from ...columnar.jit import compile_kernel
from ...columnar.string_column import StringColumn

_IS_NUMERIC_BYTE = np.isin(np.arange(256), list(b"+-.0123456789eE"))


class FeatureColumn:
    """Row i has the value `values[codes[i]]`. `values` are distinct and unordered, and `values[0]` is "", for missing.

    Numbers are stored as strings too, so that files and topics agree. A list is its entries joined by `|`.

    >>> column = FeatureColumn.from_strings(["5", "", "a|5"])
    >>> column.numbers[column.codes].tolist(), column.contains_entry("5")[column.codes].tolist()
    ([5.0, nan, nan], [True, False, True])
    """

    def __init__(self, codes: np.ndarray, values: StringColumn) -> None:
        self.codes = codes
        self.values = values

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> FeatureColumn:
        values = IdInterner(reserve_empty_id=True)
        return cls(values.intern_ids(StringColumn.from_strings(list(strings))), values.strings)

    def __getitem__(self, rows: np.ndarray) -> FeatureColumn:
        """Select `rows`. Unused values are dropped if needed, so that later operations cost O(len(rows))."""
        codes = self.codes[rows]
        value_indices = slice(None)
        if len(self.values) > len(rows):
            value_indices, codes = np.unique(np.r_[0, codes], return_inverse=True)
            codes = codes[1:]
        selected = FeatureColumn(codes, self.values[value_indices])
        if "numbers" in vars(self):
            selected.numbers = self.numbers[value_indices]
        return selected

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each of `values` as a float, or NaN if it is not a finite decimal number."""
        candidates = _has_only_bytes(self.values.data, self.values.starts, _IS_NUMERIC_BYTE).nonzero()[0]
        numbers = np.full(len(self.values), np.nan)
        parsed = map(_parse_number, self.values[candidates].to_bytes_list())
        numbers[candidates] = np.fromiter(parsed, float, len(candidates))
        return np.where(np.isfinite(numbers), numbers + 0.0, np.nan)

    @cached_property
    def is_list(self) -> bool:
        """Whether any of `values` has several entries."""
        return b"|" in bytes(self.values.get_buffer())

    @cached_property
    def list_entries(self) -> tuple[np.ndarray, np.ndarray, IdInterner]:
        """`values` split into lists: the distinct (value code, entry code) pairs as two arrays, and the entries."""
        parts = StringColumn.from_bytes(bytes(self.values.get_buffer()).replace(b"|", b"\0"))
        entries = IdInterner(reserve_empty_id=True)
        value_codes = (self.values.starts - self.values.starts[0]).searchsorted(parts.starts[:-1], "right") - 1
        packed = np.sort((value_codes << 32) + entries.intern_ids(parts))
        packed = packed[np.diff(packed, prepend=-1) != 0]
        return packed >> 32, packed & 0xFFFFFFFF, entries

    def find_values_in(self, candidates: Iterable[str]) -> np.ndarray:
        """Return, for each of `values`, its index in `candidates` or -1. `candidates` must be distinct."""
        interner = IdInterner()
        interner.intern_ids(StringColumn.from_strings(list(candidates)))
        return interner.find_codes(self.values)

    def contains_entry(self, entry: str) -> np.ndarray:
        """Return a mask of the `values` whose list contains `entry`."""
        return self.contains_any_entry([entry])

    def contains_any_entry(self, candidates: Iterable[str]) -> np.ndarray:
        """Return a mask of the `values` whose list contains one of `candidates`."""
        value_codes, entry_codes, entries = self.list_entries
        is_match = np.isin(entry_codes, entries.find_codes(StringColumn.from_strings(list(candidates))))
        return np.bincount(value_codes[is_match], minlength=len(self.values)) > 0


def _parse_number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


@compile_kernel
def _has_only_bytes(data: np.ndarray, starts: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Return a mask of the non-empty, NUL-terminated strings in `data` for whose every byte `is_allowed` is true."""
    mask = np.empty(len(starts) - 1, np.bool_)
    for i in range(len(mask)):
        offset = starts[i]
        while is_allowed[data[offset]]:
            offset += 1
        mask[i] = offset > starts[i] and data[offset] == 0
    return mask
