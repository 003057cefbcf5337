"""The stored encoding of a frame: magic bytes, a format byte, and the columns as zstd-compressed MessagePack."""

from collections.abc import Iterable, Iterator

import cramjam
import msgspec
import numpy as np

from ..models.columnar.frame import Frame, take_rows
from ..models.columnar.string_column import StringColumn
from .errors import StateError

FORMAT = 1
"""The format of state directories and journals, and of every frame that needs no later one."""
MAX_FRAME_FORMAT = 3
"""Every format has the layout of format 1, and marks a frame that earlier readers would misread.

Format 2 marks refunds, and format 3 marks cutoffs and erasures that name a scope.
"""
MAX_FRAME_BYTES = 500_000
"""The size limit of an encoded frame, which must fit in one Kafka record."""

_MAGIC_BYTES = b"MRF"
_HEADER_BYTES = len(_MAGIC_BYTES) + 1
_STRING_DTYPE = "text"
_column_decoder = msgspec.msgpack.Decoder(dict[str, tuple[str, memoryview]])


def encode_frame(frame: Frame, frame_format: int = FORMAT) -> Iterator[tuple[slice, bytes]]:
    """Encode `frame` as blobs of at most `MAX_FRAME_BYTES`, and yield each blob after the slice of its rows.

    The blobs are in row order. Every single row must encode to less than the limit.
    """
    pending_slices = [slice(0, len(frame["ts"]))]
    while pending_slices:
        rows = pending_slices.pop()
        blob = _encode_blob(take_rows(frame, rows), frame_format)
        if len(blob) <= MAX_FRAME_BYTES:
            yield rows, blob
            continue
        part_count = 2 + len(blob) // MAX_FRAME_BYTES
        rows_per_part = max(1, (rows.stop - rows.start) // part_count)
        starts = range(rows.start, rows.stop, rows_per_part)
        pending_slices += [slice(start, min(start + rows_per_part, rows.stop)) for start in reversed(starts)]


def decode_frame(blob: bytes) -> Frame:
    """Decode one blob of `encode_frame`. Raises `StateError` if its magic bytes or its format are unknown."""
    format_byte = blob[len(_MAGIC_BYTES) : _HEADER_BYTES]
    if blob[: len(_MAGIC_BYTES)] != _MAGIC_BYTES or not bytes([FORMAT]) <= format_byte <= bytes([MAX_FRAME_FORMAT]):
        raise StateError(
            f"a frame starts with {blob[:_HEADER_BYTES]!r}, expected {_MAGIC_BYTES!r} and a format of at most "
            f"{MAX_FRAME_FORMAT}: upgrade marketrank"
        )
    columns = _column_decoder.decode(cramjam.zstd.decompress(memoryview(blob)[_HEADER_BYTES:]))
    return {
        name: StringColumn.from_bytes(data) if dtype == _STRING_DTYPE else np.frombuffer(data, dtype).copy()
        for name, (dtype, data) in columns.items()
    }


def get_frame_format(blobs: Iterable[bytes]) -> int:
    """Return the format in which to encode rows that were taken from `blobs`: the greatest of their formats."""
    return max(blob[len(_MAGIC_BYTES)] for blob in blobs)


def _encode_blob(frame: Frame, frame_format: int) -> bytes:
    columns = {}
    for name, column in frame.items():
        if isinstance(column, StringColumn):
            columns[name] = (_STRING_DTYPE, column.get_buffer())
        else:
            columns[name] = (column.dtype.str, column.data)
    compressed = cramjam.zstd.compress(msgspec.msgpack.encode(columns), level=1)
    return b"".join((_MAGIC_BYTES, bytes([frame_format]), compressed))
