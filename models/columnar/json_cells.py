"""Splits JSON objects into cells, one for each feature, without allocating Python objects.

A cell is the feature's name, `SEPARATOR` and the feature's value. Name and value keep their JSON escape sequences.
Nested objects produce dotted names, list entries are joined by `|`, and null is empty. The JSON must be valid.
"""

import json
from collections.abc import Iterator

import numpy as np

from .jit import Scalar, compile_kernel
from .string_column import StringColumn

SEPARATOR = 1
MAX_NAME_BYTES = 512
"""A feature with a longer name is ignored."""

_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_COMMA = ord(",")
_COLON = ord(":")
_DOT = ord(".")
_PIPE = ord("|")
_SPACE = ord(" ")
_NULL_START = ord("n")
_OPEN_LIST = ord("[")
_CLOSE_LIST = ord("]")
_OPEN_OBJECT = ord("{")
_CLOSE_OBJECT = ord("}")
_BATCH_BYTES = 1 << 19
_MAX_EXPANSION = MAX_NAME_BYTES // 4
"""An upper bound on the size of an object's cells divided by its own, since a JSON member takes at least 5 bytes."""


def split_into_cells(objects: StringColumn) -> Iterator[tuple[StringColumn, np.ndarray]]:
    """Yield the cells of a batch of `objects`, and each object's cell count. The next batch overwrites the cells."""
    capacity = _BATCH_BYTES + _MAX_EXPANSION * int(objects.get_byte_lengths().max(initial=0))
    output = np.empty(capacity, np.uint8)
    cell_starts = np.empty(capacity // 2, np.int64)
    cell_counts = np.empty(len(objects), np.int32)
    start_row = 0
    while start_row < len(objects):
        stop_row, cell_count = _split_batch(objects.data, objects.starts, start_row, output, cell_starts, cell_counts)
        yield StringColumn(output, cell_starts[: cell_count + 1]), cell_counts[start_row:stop_row]
        start_row = stop_row


def unescape_json_string(escaped: bytes) -> bytes:
    """Resolve the escape sequences. NUL and lone surrogates, which databases reject, become `?`."""
    if b"\\" not in escaped:
        return escaped
    return json.loads(b'"%b"' % escaped).replace("\0", "?").encode(errors="replace")


@compile_kernel
def _split_batch(
    data: np.ndarray, starts: np.ndarray, row: int, output: np.ndarray, cell_starts: np.ndarray, cell_counts: np.ndarray
) -> tuple[int, int]:
    """Split the objects from `row` until `output` holds `_BATCH_BYTES`. Return the next row and the cell count."""
    prefix = np.empty(MAX_NAME_BYTES + 1, np.uint8)
    prefix_lengths = np.empty(MAX_NAME_BYTES + 2, np.int64)  # Indexed by nesting depth.
    cell_starts[0] = 0
    cell_count = 0
    while row < len(cell_counts) and cell_starts[cell_count] < _BATCH_BYTES:
        i = starts[row]
        previous_cell_count = cell_count
        depth = 0
        prefix_lengths[0] = 0
        while i < starts[row + 1]:
            byte = data[np.uint64(i)]
            if byte != _QUOTE:
                i += 1
                depth = max(depth - (byte == _CLOSE_OBJECT), 0)
                continue
            start = cell_starts[cell_count]
            for k in range(prefix_lengths[depth]):
                output[start + k] = prefix[k]
            i, end = _copy_string(data, i, output, start + prefix_lengths[depth])
            while data[np.uint64(i)] <= _SPACE or data[np.uint64(i)] == _COLON:
                i += 1
            if end - start > MAX_NAME_BYTES:
                i = _copy_value(data, i, output, start)[0]
            elif data[np.uint64(i)] == _OPEN_OBJECT:
                output[end] = _DOT
                depth += 1
                prefix_lengths[depth] = end + 1 - start
                for k in range(prefix_lengths[depth]):
                    prefix[k] = output[start + k]
            else:
                output[np.uint64(end)] = SEPARATOR
                if data[np.uint64(i)] == _QUOTE:
                    i, end = _copy_string(data, i, output, end + 1)
                else:
                    i, end = _copy_value(data, i, output, end + 1)
                output[np.uint64(end)] = 0
                cell_count += 1
                cell_starts[cell_count] = end + 1
        cell_counts[row] = cell_count - previous_cell_count
        row += 1
    return row, cell_count


@compile_kernel
def _copy_string(data: np.ndarray, i: Scalar, output: np.ndarray, end: Scalar) -> tuple[Scalar, Scalar]:
    """Copy the content of the string that opens at `data[i]` to `output[end:]`. Return the new `i` and `end`."""
    i += 1
    while data[np.uint64(i)] != _QUOTE:
        output[np.uint64(end)] = data[np.uint64(i)]
        if data[np.uint64(i)] == _BACKSLASH:
            i += 1
            end += 1
            output[np.uint64(end)] = data[np.uint64(i)]
        i += 1
        end += 1
    return i + 1, end


@compile_kernel
def _copy_value(data: np.ndarray, i: Scalar, output: np.ndarray, end: Scalar) -> tuple[Scalar, Scalar]:
    """Like `_copy_string`, for any JSON value. Nulls, empty entries and nested objects are omitted."""
    start = end
    depth = 0
    object_depth = 0
    while True:
        byte = data[np.uint64(i)]
        entry_start = end
        if byte in (_OPEN_LIST, _OPEN_OBJECT):
            i += 1
            depth += 1
            object_depth += byte == _OPEN_OBJECT
        elif byte in (_CLOSE_LIST, _CLOSE_OBJECT):
            i += 1
            depth -= 1
            object_depth -= byte == _CLOSE_OBJECT
        elif byte <= _SPACE or byte in (_COMMA, _COLON):
            i += 1
        elif byte == _QUOTE:
            i, end = _copy_string(data, i, output, end)
        else:
            while data[i] > _SPACE and data[i] not in (_COMMA, _CLOSE_LIST, _CLOSE_OBJECT):
                output[np.uint64(end)] = data[i]
                i += 1
                end += 1
        if object_depth or byte == _NULL_START:
            end = entry_start
        elif end > entry_start:
            output[np.uint64(end)] = _PIPE
            end += 1
        if not depth:
            return i, max(start, end - 1)
