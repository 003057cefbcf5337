"""A column of strings in one contiguous buffer, which kernels can read."""

from collections.abc import Sequence

import numpy as np

from .jit import Scalar, compile_kernel, mix_hash


class StringColumn:
    """NUL-terminated UTF-8 values, ordered bytewise. The empty string is the null value.

    Value i, with its terminator, is `data[starts[i] : starts[i + 1]]`.

    >>> StringColumn.from_strings(["b", "", "a"])[np.array([2, 0])].tolist()
    ['a', 'b']
    """

    __slots__ = ("data", "starts")

    def __init__(self, data: np.ndarray, starts: np.ndarray) -> None:
        self.data = data
        self.starts = starts

    @classmethod
    def from_strings(cls, values: Sequence[str]) -> StringColumn:
        """Encode `values`, which must not contain NUL."""
        return cls.from_bytes("\0".join(values).encode() + b"\0" if values else b"")

    @classmethod
    def from_bytes(cls, buffer: bytes | memoryview) -> StringColumn:
        """Copy a `buffer` of NUL-terminated values."""
        data = np.frombuffer(bytearray(buffer), np.uint8)
        return cls(data, _find_starts(data))

    @classmethod
    def concat_columns(cls, columns: Sequence[StringColumn]) -> StringColumn:
        data = np.frombuffer(bytearray().join([column.get_buffer() for column in columns]), np.uint8)
        lengths = (column.starts[1:] - column.starts[:-1] for column in columns)
        return cls(data, np.concatenate([[0], *lengths]).cumsum())

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> StringColumn:
        """Return a view for a slice, or a copy for an array of indexes."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return StringColumn(self.data, self.starts[start : stop + 1])
        return StringColumn(*_take_values(self.data, self.starts, rows.astype(np.int64, copy=False)))

    def get_buffer(self) -> memoryview:
        """Return the NUL-terminated values, without copying."""
        return self.data[self.starts[0] : self.starts[-1]].data

    def tolist(self) -> list[str]:
        """Decode the values. The name is NumPy's, so that callers can treat all columns of a frame alike."""
        return str(self.get_buffer(), "utf-8").split("\0")[:-1]

    def to_bytes_list(self) -> list[bytes]:
        return bytes(self.get_buffer()).split(b"\0")[:-1]

    def get_byte_lengths(self) -> np.ndarray:
        """Return each value's length in bytes, excluding its terminator."""
        return self.starts[1:] - self.starts[:-1] - 1

    def starts_with(self, prefix: bytes) -> np.ndarray:
        """Return a mask of the values that begin with `prefix`."""
        rows = (self.get_byte_lengths() >= len(prefix)).nonzero()[0]
        for offset, byte in enumerate(prefix):
            if len(rows):
                rows = rows[self.data[self.starts[rows] + offset] == byte]
        mask = np.zeros(len(self), bool)
        mask[rows] = True
        return mask

    def replace_rows(self, rows: np.ndarray, values: StringColumn) -> StringColumn:
        """Return a copy that has `values` at the indexes `rows`."""
        indexes = np.arange(len(self))
        indexes[rows] = len(self) + np.arange(len(rows))
        return StringColumn.concat_columns([self, values])[indexes]

    def compute_hashes(self) -> np.ndarray:
        """Return a 64-bit hash of each value, which is stable across releases. An empty value hashes to 0."""
        return _hash_values(self.data, self.starts)

    def argsort_codes(self, codes: np.ndarray, group_starts: np.ndarray | None = None) -> np.ndarray:
        """Return the stable permutation that sorts `codes` by the values that they index.

        With `group_starts`, each range `codes[group_starts[g] : group_starts[g + 1]]` is sorted separately.
        """
        if group_starts is None:
            group_starts = np.array([0, len(codes)])
        return _argsort_groups(self.data, self.starts, codes.astype(np.int64), group_starts)


@compile_kernel
def hash_bytes(data: np.ndarray, start: int, stop: int) -> Scalar:
    """Return a 64-bit hash of `data[start:stop]`."""
    result = stop - start
    while start < stop:
        word = 0
        if stop - start >= 8:
            for k in range(8):  # A constant trip count and unsigned indexes compile to one load.
                word |= np.int64(data[np.uint64(start + k)]) << (8 * k)
        else:
            for k in range(stop - start):
                word |= np.int64(data[np.uint64(start + k)]) << (8 * k)
        result = mix_hash(result, word)
        start += 8
    return result


@compile_kernel
def is_less_than(data: np.ndarray, starts: np.ndarray, left_index: Scalar, right_index: Scalar) -> Scalar:
    """Return whether the value at `left_index` sorts before the value at `right_index`."""
    left = starts[left_index]
    right = starts[right_index]
    while data[left] == data[right] and data[left] != 0:
        left += 1
        right += 1
    return data[left] < data[right]


@compile_kernel
def _find_starts(data: np.ndarray) -> np.ndarray:
    value_count = 0
    for i in range(len(data)):
        value_count += data[i] == 0
    starts = np.empty(value_count + 2, np.int64)
    starts[0] = 0
    start_count = 1
    for i in range(len(data)):  # Branchless, because a branch would be mispredicted at every terminator.
        starts[np.uint64(start_count)] = i + 1
        start_count += data[i] == 0
    return starts[:start_count]


@compile_kernel
def _hash_values(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(starts) - 1, np.int64)
    for i in range(len(hashes)):
        hashes[i] = hash_bytes(data, starts[i], starts[i + 1]) if starts[i + 1] - starts[i] > 1 else 0
    return hashes


@compile_kernel
def _take_values(data: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    result_starts = np.empty(len(rows) + 1, np.int64)
    result_starts[0] = 0
    for i in range(len(rows)):
        result_starts[i + 1] = result_starts[i] + starts[rows[i] + 1] - starts[rows[i]]
    result_data = np.empty(result_starts[-1], np.uint8)
    for i in range(len(rows)):
        source = starts[rows[i]]
        target = result_starts[i]
        for k in range(result_starts[i + 1] - target):
            result_data[np.uint64(target + k)] = data[np.uint64(source + k)]
    return result_data, result_starts


@compile_kernel
def _argsort_groups(data: np.ndarray, starts: np.ndarray, codes: np.ndarray, group_starts: np.ndarray) -> np.ndarray:
    """Run a bottom-up merge sort on each group."""
    order = np.empty(len(codes), np.int64)
    merged = np.empty(len(codes), np.int64)
    for i in range(len(codes)):
        order[i] = i
    for group in range(len(group_starts) - 1):
        start = group_starts[group]
        stop = group_starts[group + 1]
        width = 1
        while width < stop - start:
            for low in range(start, stop, 2 * width):
                middle = min(low + width, stop)
                high = min(low + 2 * width, stop)
                left = low
                right = middle
                for i in range(low, high):
                    if left == middle or (
                        right < high and is_less_than(data, starts, codes[order[right]], codes[order[left]])
                    ):
                        merged[i] = order[right]
                        right += 1
                    else:
                        merged[i] = order[left]
                        left += 1
            for i in range(start, stop):
                order[i] = merged[i]
            width *= 2
    return order
