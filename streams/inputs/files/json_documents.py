"""Splits a JSON file into its objects: JSON Lines, one array of objects, or objects that span several lines."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import compress, count
from typing import IO

from ..record_parser import MAX_EVENT_BYTES
from . import line_blocks
from .line_blocks import FileReadError

_MULTILINE_START = re.compile(rb'\s*(\[\s*[{\]]|\{\s*\n\s*")')
_SEPARATORS = re.compile(r"[\s,\[\]]*", re.ASCII)
_scan_value = json.JSONDecoder(parse_int=str).raw_decode


def is_multiline_json(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is an array or indented objects, and not JSON Lines."""
    return bool(_MULTILINE_START.match(prefix.removeprefix(BOM_UTF8)))


def read_json_lines(stream: IO[bytes]) -> Iterator[tuple[list[int], list[bytes]]]:
    """Yield chunks of the non-blank lines, as (line numbers, lines)."""
    first_line_number = 1
    for block in line_blocks.read_line_blocks(stream):
        # `split` is faster than `splitlines`.
        lines = block.splitlines() if b"\r" in block else block.removesuffix(b"\n").split(b"\n")
        stripped_lines = list(map(bytes.strip, lines))
        yield list(compress(count(first_line_number), stripped_lines)), list(compress(lines, stripped_lines))
        first_line_number += len(lines)


def read_json_objects(stream: IO[bytes]) -> Iterator[tuple[list[int], list[bytes]]]:
    """Yield chunks of multiline JSON, as (the objects' first line numbers, the objects without line breaks).

    The end of a malformed or oversized object is unknown, so it raises FileReadError after the preceding objects.
    """
    # Latin-1 maps each byte to one character, so the original bytes are recovered for validation.
    text = stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8).decode("latin-1")
    line_number = 1
    open_array_count = 0
    while True:
        data = stream.read(line_blocks.BLOCK_BYTES)
        text += data.decode("latin-1")
        offset = 0
        line_numbers = []
        objects = []
        while separators := _SEPARATORS.match(text, offset):
            offset = separators.end()
            line_number += separators[0].count("\n")
            open_array_count += separators[0].count("[") - separators[0].count("]")
            try:
                _, end = _scan_value(text, offset)
            except ValueError, RecursionError:
                break
            if end - offset > MAX_EVENT_BYTES:  # Handled as incomplete, so that the block size has no effect.
                break
            line_numbers.append(line_number)
            objects.append(text[offset:end].encode("latin-1").translate(None, b"\r\n"))
            line_number += text.count("\n", offset, end)
            offset = end
        yield line_numbers, objects
        text = text[offset:]
        if len(text) > (MAX_EVENT_BYTES if data else 0):
            expected = f"a whole JSON object of at most {MAX_EVENT_BYTES} bytes"
            raise FileReadError(f"line {line_number}: expected {expected}, so the rest is not read")
        if not data:
            break
    if open_array_count > 0:
        raise FileReadError(f"line {line_number}: the file ends before its array does")
