"""A NumPy array with amortized constant-time appends."""

import mmap
from typing import Any

import numpy as np

_MIN_MMAP_BYTES = 128 << 10


def reserve_capacity(array: np.ndarray, size: int) -> np.ndarray:
    """Return `array` if it has at least `size` elements, or else a longer copy that is padded with zeros.

    The padding of a large copy uses no physical memory until it is written.
    """
    if size <= len(array):
        return array
    capacity_bytes = 2 * size * array.itemsize
    if capacity_bytes < _MIN_MMAP_BYTES:
        resized = np.zeros(size + size // 2, array.dtype)
    else:  # malloc would zero the padding by writing to it, and would retain the old array's pages.
        resized = np.frombuffer(mmap.mmap(-1, capacity_bytes, mmap.MAP_PRIVATE), array.dtype)
    resized[: len(array)] = array
    return resized


class GrowableTable:
    """An array of rows that can grow. Growth rebinds `rows`, so an earlier reference stays valid at its old length.

    >>> table = GrowableTable([("count", "i4")], default_row=(7,))
    >>> table.grow_to(2)["count"].tolist()
    [7, 7]
    """

    def __init__(self, dtype: Any, default_row: tuple[Any, ...] | None = None) -> None:
        """New rows are set to `default_row`, or to zeros."""
        self._buffer: np.ndarray = np.zeros(0, dtype)
        self.rows: np.ndarray = self._buffer
        self._default_row = default_row

    def grow_to(self, size: int) -> np.ndarray:
        """Append default rows until there are at least `size`, and return all rows."""
        if size > (previous_size := len(self.rows)):
            self._buffer = reserve_capacity(self._buffer, size)
            self.rows = self._buffer[:size]
            if self._default_row:
                self.rows[previous_size:] = self._default_row
        return self.rows

    def copy(self) -> GrowableTable:
        table = GrowableTable(self.rows.dtype, self._default_row)
        table._buffer = reserve_capacity(self.rows, len(self.rows) + 1)
        table.rows = table._buffer[: len(self.rows)]
        return table
