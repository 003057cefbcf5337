"""Splits a byte stream into blocks of whole lines, in bounded memory."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, NamedTuple

from ..dead_letters import MAX_ORIGINAL_BYTES

BLOCK_BYTES = 4 << 20


class FileReadError(Exception):
    """A file, or the remainder of it, cannot be read."""


class RejectedRow(NamedTuple):
    line_number: int
    """One-based. In Parquet, it is the row number."""
    original: bytes
    reason: str


def read_line_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks without the byte-order mark. An oversized line is truncated to just over `MAX_ORIGINAL_BYTES`."""
    remainder = stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
    while data := stream.read(BLOCK_BYTES):
        block = remainder + data
        # A trailing CR may be the first half of a CRLF.
        end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        if end:
            yield block[:end]
        remainder = block[end:]
        if len(remainder) > MAX_ORIGINAL_BYTES + 2:
            remainder = remainder[: MAX_ORIGINAL_BYTES + 1] + remainder[-1:]
    if remainder:
        yield remainder
