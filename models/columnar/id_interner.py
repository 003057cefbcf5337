"""Maps ids to dense integer codes. Codes follow arrival order, so no published value may depend on their order."""

from typing import Any

import numpy as np

from .growable_table import reserve_capacity
from .jit import compile_kernel
from .string_column import StringColumn, hash_bytes


class IdInterner:
    """A hash table with linear probing, whose keys are stored in one buffer. A code is never reused or changed.

    >>> IdInterner().intern_ids(StringColumn.from_strings(["b", "a", "b"])).tolist()
    [0, 1, 0]
    """

    def __init__(self, *, reserve_empty_id: bool = False) -> None:
        """With `reserve_empty_id`, the empty string has the code 0."""
        self._data = np.zeros(256, np.uint8)
        self._starts = np.zeros(17, np.int64)
        self._slots = np.zeros(32, np.int32)  # Each holds a code plus 1, or 0 if it is empty.
        self._size = 0
        self._sort_ranks = np.zeros(0, np.int64)
        if reserve_empty_id:
            self.intern_ids(StringColumn.from_strings([""]))

    @classmethod
    def factorize_column(cls, column: StringColumn) -> tuple[np.ndarray, StringColumn]:
        """Return the code of each value in `column`, and the distinct values indexed by code."""
        interner = cls()
        return interner.intern_ids(column), interner.strings

    def __len__(self) -> int:
        return self._size

    @property
    def strings(self) -> StringColumn:
        """A snapshot of the ids, indexed by code. Another thread may read it while more ids are interned."""
        return StringColumn(self._data, self._starts[: self._size + 1])

    def intern_ids(self, ids: StringColumn) -> np.ndarray:
        """Return the code of each id. An unknown id is assigned the next code."""
        codes = np.empty(len(ids), np.int64)
        row = 0
        while True:
            row, self._size = _look_up_codes(self._get_table(), self._size, ids.data, ids.starts, codes, row, True)
            if row == len(codes):
                return codes
            self._grow_table(ids.starts[row + 1] - ids.starts[row])

    def find_codes(self, ids: StringColumn) -> np.ndarray:
        """Return the code of each id, or -1 for an unknown id."""
        codes = np.empty(len(ids), np.int64)
        _look_up_codes(self._get_table(), self._size, ids.data, ids.starts, codes, 0, False)
        return codes

    def get_sort_ranks(self) -> np.ndarray:
        """Return, for each code, the index of its id in bytewise order."""
        if len(self._sort_ranks) != self._size:
            self._sort_ranks = self.strings.argsort_codes(np.arange(self._size)).argsort()
        return self._sort_ranks

    def _get_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._data, self._starts, self._slots

    def _grow_table(self, next_key_bytes: int) -> None:
        self._data = reserve_capacity(self._data, self._starts[self._size] + next_key_bytes)
        self._starts = reserve_capacity(self._starts, self._size + 2)
        if 3 * self._size >= 2 * len(self._slots):
            self._slots = np.zeros(2 * len(self._slots), np.int32)
            _rehash_keys(self._get_table(), self._size)


class RecordInterner:
    """An `IdInterner` for records of one fixed-size dtype."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = np.dtype(dtype)
        self._interner = IdInterner()

    @property
    def records(self) -> np.ndarray:
        """The distinct records, indexed by code."""
        keys = self._interner.strings
        return keys.data[: keys.starts[-1]].view(self._dtype)

    def intern_records(self, records: np.ndarray) -> np.ndarray:
        """Return the code of each record. An unknown record is assigned the next code."""
        return self._interner.intern_ids(self._view_as_keys(records))

    def find_codes(self, records: np.ndarray) -> np.ndarray:
        """Return the code of each record, or -1 for an unknown record."""
        return self._interner.find_codes(self._view_as_keys(records))

    def _view_as_keys(self, records: np.ndarray) -> StringColumn:
        return StringColumn(records.view(np.uint8), np.arange(len(records) + 1) * self._dtype.itemsize)


@compile_kernel
def _look_up_codes(
    table: tuple, size: int, data: np.ndarray, starts: np.ndarray, codes: np.ndarray, first_row: int, can_insert: bool
) -> tuple[int, int]:
    """Fill `codes` from `first_row` until the table must grow. Return the next row and the table's new size."""
    key_data, key_starts, slots = table
    for row in range(first_row, len(codes)):
        start = starts[row]
        length = starts[row + 1] - start
        slot = hash_bytes(data, start, start + length) & (len(slots) - 1)
        while slots[slot]:
            key_start = key_starts[slots[slot] - 1]
            if key_starts[slots[slot]] - key_start == length:
                k = 0
                while k < length and key_data[np.uint64(key_start + k)] == data[np.uint64(start + k)]:
                    k += 1
                if k == length:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if can_insert and not slots[slot]:
            end = key_starts[size]
            if end + length > len(key_data) or size + 2 > len(key_starts) or 3 * size >= 2 * len(slots):
                return row, size
            for k in range(length):
                key_data[np.uint64(end + k)] = data[np.uint64(start + k)]
            size += 1
            key_starts[size] = end + length
            slots[slot] = size
        codes[row] = slots[slot] - 1
    return len(codes), size


@compile_kernel
def _rehash_keys(table: tuple, size: int) -> None:
    key_data, key_starts, slots = table
    for code in range(size):
        slot = hash_bytes(key_data, key_starts[code], key_starts[code + 1]) & (len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = code + 1
