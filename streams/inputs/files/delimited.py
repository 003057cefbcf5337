"""Reads CSV and other delimited text in chunks of string columns. Every row keeps its line number and its bytes."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np

from ..record_parser import MAX_EVENT_BYTES, TOO_LARGE_REASON
from .line_blocks import FileReadError, RejectedRow, read_line_blocks

_DELIMITERS = ",;\t|"
_BLANK_CHARACTERS = _DELIMITERS + " \r\n"
_MAX_HEADER_LINES = 30
_POSSIBLY_BLANK_ROW = re.compile(rb"\n[^\n0-9A-Za-z]*\n")
_MALFORMED_ROW = ['"']
"""A sentinel for the cells of a line that is not valid CSV. It is compared by identity."""


class TableHeader(NamedTuple):
    names: list[str]
    delimiter: str
    first_line: int
    last_line: int


class TableChunk(NamedTuple):
    """Consecutive rows that have one cell for each column. Blank rows are dropped."""

    row_count: int
    get_column: Callable[[int], list[str]]
    get_original: Callable[[int], tuple[int, bytes]]
    """Returns the line number and the bytes of a row."""
    rejected_rows: list[RejectedRow]
    """The malformed rows, which `row_count` excludes."""


def read_table(
    stream: IO[bytes], score_header: Callable[[list[str]], float]
) -> tuple[TableHeader, Iterator[TableChunk]]:
    """Detect the header and the delimiter, and return the header with the rows after it.

    The header is the earliest of the first lines that maximizes `score_header`, so a title above it is skipped.
    It has no names if `stream` is blank.
    """
    csv.field_size_limit(MAX_EVENT_BYTES)
    blocks = read_line_blocks(stream)
    leading_blocks: list[bytes] = []
    leading_lines: list[bytes] = []
    while len(leading_lines) < _MAX_HEADER_LINES and (block := next(blocks, None)):
        leading_blocks.append(block)
        leading_lines += block.splitlines(keepends=True)[:_MAX_HEADER_LINES]
    header = _detect_header(leading_lines[:_MAX_HEADER_LINES], score_header)
    header_bytes = sum(map(len, leading_lines[: header.last_line]))
    return header, _read_chunks(_skip_bytes(header_bytes, chain(leading_blocks, blocks)), header)


def _detect_header(raw_lines: list[bytes], score_header: Callable[[list[str]], float]) -> TableHeader:
    lines = list(map(_decode_line, raw_lines))
    candidates: list[TableHeader] = []
    for index, line in enumerate(lines):
        if len(line) > MAX_EVENT_BYTES or not line.strip(_BLANK_CHARACTERS):
            continue
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
            try:
                names = [name.strip() for name in next(reader)]
            except csv.Error:
                continue
            candidates.append(TableHeader(names, delimiter, index + 1, index + reader.line_num))
    if not candidates:
        if any(line.strip(_BLANK_CHARACTERS) for line in lines):
            raise FileReadError(f"the header cannot be read: {TOO_LARGE_REASON}")
        return TableHeader([], ",", 1, len(lines))

    def rank_candidate(candidate: TableHeader) -> tuple[float, ...]:
        score = score_header(candidate.names)
        # If no line scores, the one with the most names gives the most useful error message.
        name_count = 0 if score else sum(map(bool, candidate.names))
        return score, name_count, -candidate.first_line, len(candidate.names)

    header = max(candidates, key=rank_candidate)
    if "\0" in "".join(header.names) or _find_invalid_byte(header.names):
        raise FileReadError("the header is not text in UTF-8: save the file as that")
    return header


def _skip_bytes(byte_count: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    for block in blocks:
        if byte_count < len(block):
            yield block[byte_count:]
        byte_count = max(0, byte_count - len(block))


def _read_chunks(blocks: Iterator[bytes], header: TableHeader) -> Iterator[TableChunk]:
    line_number = header.last_line + 1
    incomplete_row = b""
    for new_block in chain(blocks, [b""]):
        if not (block := incomplete_row + new_block):
            return
        if not header.names:
            raise FileReadError(f"expected a header in the first {_MAX_HEADER_LINES} lines")
        if chunk := _parse_with_arrow(block, header, line_number):
            yield chunk
            line_number += chunk.row_count
        else:
            raw_lines = block.splitlines(keepends=True)
            rows, row_starts = _parse_rows(raw_lines, header.delimiter, is_last_block=not new_block)
            yield _build_chunk(rows, row_starts, raw_lines, header, line_number)
            line_number += row_starts[-1]
            incomplete_row = b"".join(raw_lines[row_starts[-1] :])


def _parse_with_arrow(block: bytes, header: TableHeader, first_line_number: int) -> TableChunk | None:
    """The fast path. Return None unless each line is one row that pyarrow and `_parse_rows` parse identically."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if (line_count := _count_regular_lines(block, header.delimiter)) is None:
        return None
    names = list(map(str, range(len(header.names))))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=header.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != line_count:
        return None
    get_lines = cache(block.splitlines)
    return TableChunk(
        row_count=line_count,
        get_column=lambda index: table[index].to_pylist(),
        get_original=lambda row: (first_line_number + row, get_lines()[row]),
        rejected_rows=[],
    )


def _count_regular_lines(block: bytes, delimiter: str) -> int | None:
    """Return the line count of `block`, or None if it has syntax on which pyarrow and `csv` may disagree."""
    data = np.frombuffer(b"\n" + block + b"\n", np.uint8)
    end = len(data) - block.endswith(b"\n")
    cell_boundaries = [*b"\r\n", ord(delimiter)]
    # Quotes must be balanced, and must enclose whole cells.
    quotes = np.flatnonzero(data == ord('"'))
    quote_neighbors = np.r_[data[quotes[::2] - 1], data[quotes[1::2] + 1]]
    if len(quotes) % 2 or not np.isin(quote_neighbors, [*cell_boundaries, ord('"')]).all():
        return None
    # No unquoted cell may start with a space.
    spaces = np.flatnonzero(data == ord(" "))
    unquoted_spaces = spaces[quotes.searchsorted(spaces) % 2 == 0]
    if block.startswith(BOM_UTF8) or np.isin(data[unquoted_spaces - 1], cell_boundaries).any():
        return None
    # Lines must end in LF or CRLF, and must be neither blank nor oversized.
    carriage_returns = np.flatnonzero(data == ord("\r"))
    if (data[carriage_returns + 1] != ord("\n")).any() or _POSSIBLY_BLANK_ROW.search(data.data, 0, end):
        return None
    line_lengths = np.diff(np.flatnonzero(data[:end] == ord("\n")))
    return len(line_lengths) if line_lengths.max() <= MAX_EVENT_BYTES else None


def _parse_rows(raw_lines: list[bytes], delimiter: str, is_last_block: bool) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the line index at which each starts, followed by the index after the last row.

    A trailing row that the next block may complete is left unparsed. A malformed row consumes only its first line,
    so that an unbalanced quote does not consume the rest of the file.
    """
    lines = list(map(_decode_line, raw_lines))
    rows = []
    row_starts = [0]
    while (start := row_starts[-1]) < len(lines):
        remaining_lines = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                rows.append(row)
                row_starts.append(start + reader.line_num)
        except csv.Error:
            may_continue = start + reader.line_num == len(lines) and not is_last_block
            if may_continue and sum(map(len, islice(raw_lines, row_starts[-1], None))) <= MAX_EVENT_BYTES:
                break
            rows.append(_MALFORMED_ROW)
            row_starts.append(row_starts[-1] + 1)
    return rows, row_starts


def _build_chunk(
    rows: list[list[str]], row_starts: list[int], raw_lines: list[bytes], header: TableHeader, first_line_number: int
) -> TableChunk:
    def get_original(row: int) -> tuple[int, bytes]:
        original = b"".join(raw_lines[row_starts[row] : row_starts[row + 1]]).rstrip(b"\r\n")
        return first_line_number + row_starts[row], original

    column_count = len(header.names)
    valid_rows = []
    rejected_rows = []
    for row, (cells, text) in enumerate(zip(rows, map("".join, rows), strict=True)):
        if not text or text.isspace():
            continue
        is_regular = (
            len(cells) == column_count
            and text.isascii()
            and len(text) <= MAX_EVENT_BYTES
            and cells is not _MALFORMED_ROW
        )
        if is_regular or not (reason := _find_row_error(cells, header.names)):
            valid_rows.append(row)
        else:
            rejected_rows.append(RejectedRow(*get_original(row), reason))
    valid_cells = list(chain.from_iterable(map(rows.__getitem__, valid_rows)))
    return TableChunk(
        row_count=len(valid_rows),
        get_column=lambda index: valid_cells[index::column_count],
        get_original=lambda row: get_original(valid_rows[row]),
        rejected_rows=rejected_rows,
    )


def _find_row_error(cells: list[str], column_names: list[str]) -> str | None:
    if cells is _MALFORMED_ROW:
        return (
            f"record: expected CSV, where a quoted cell ends with its quote, and none is over {MAX_EVENT_BYTES} bytes"
        )
    if sum(map(len, cells)) > MAX_EVENT_BYTES:
        return f"record: {TOO_LARGE_REASON}"
    if len(cells) != len(column_names):
        return f"record: expected {len(column_names)} cells as in the header, got {len(cells)}"
    if byte := _find_invalid_byte(cells):
        name = next(name for name, cell in zip(column_names, cells, strict=True) if _find_invalid_byte([cell]))
        return f"{name}: expected UTF-8, got the byte {byte:#x}: save the file as UTF-8"
    return None


def _decode_line(line: bytes) -> str:
    """Decode UTF-8. Invalid bytes become surrogates, so that only the row that has them is rejected."""
    return line.decode(errors="surrogateescape")


def _find_invalid_byte(texts: list[str]) -> int | None:
    """Return the first byte in `texts` that `_decode_line` could not decode."""
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        return ord(error.object[error.start]) & 0xFF
    return None
