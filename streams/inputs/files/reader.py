"""Reads an event file in chunks: detects its format, compression and event kind, and decodes its rows."""

import gzip
import reprlib
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import msgspec

from ....models.columnar.frame import Frame
from ....models.schema.fields import AmountField, FieldType, IdField
from ...wall_clock import get_wall_time_ms
from ..event_kind import EventKind
from ..field_mapping import DecodedBatch, FieldMapping
from ..json_encoding import encode_events
from ..lenient_fields import detect_decimal_mark, replace_decimal_commas, strip_zero_fractions
from ..record_parser import PARSE_ERRORS
from ..sources import Source, TableHeaderError, normalize_column_name
from .delimited import TableChunk, TableHeader, read_table
from .json_documents import is_multiline_json, read_json_lines, read_json_objects
from .line_blocks import FileReadError, RejectedRow

if TYPE_CHECKING:
    from .parquet import ParquetChunk

STANDARD_INPUT = Path("-")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIX = ".parquet"

_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = b"PAR1"
_PEEK_BYTES = 64
_DECIMAL_MARK_SAMPLE_ROWS = 1000
_JSON_KEY_SAMPLE_ROWS = 100

CandidateSources = Sequence[Source]
"""The unmapped source of each event kind. A file's columns select one."""


class FileChunk(NamedTuple):
    kind: EventKind
    batch: DecodedBatch
    rejected_rows: list[RejectedRow]
    """The malformed rows and those that `batch` rejects, sorted by line number."""


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path` before any `.gz`. Raise FileReadError if it is not a known format."""
    suffix = _get_uncompressed_suffix(path)
    if suffix not in (known_suffixes := (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, PARQUET_SUFFIX)):
        raise FileReadError(f"expected a name that ends in {', '.join(known_suffixes)}, with or without .gz")
    return suffix


def read_file_chunks(
    path: Path,
    source: Source | CandidateSources,
    report_progress: Callable[[int], None],
    keep_extra_columns: bool = False,
) -> Iterator[FileChunk]:
    """Decode the file at `path`, or raise FileReadError. `report_progress` receives the number of bytes read so far.

    If `path` has no suffix, as for standard input or a pipe, the format is detected from the first bytes.
    """
    try:
        with ExitStack() as exit_stack:
            suffix = get_format_suffix(path) if _get_uncompressed_suffix(path) else None
            file: Any = sys.stdin.buffer if path == STANDARD_INPUT else exit_stack.enter_context(path.open("rb"))
            is_gzip = path.suffix.lower() == ".gz" or (not suffix and file.peek(2).startswith(_GZIP_MAGIC))
            stream: Any = exit_stack.enter_context(gzip.open(file)) if is_gzip else file
            suffix = suffix or _detect_format_suffix(stream.peek(_PEEK_BYTES))
            if suffix == PARQUET_SUFFIX:
                chunks = _read_parquet_chunks(stream, source, keep_extra_columns, file.seekable() and not is_gzip)
            elif suffix in DELIMITED_SUFFIXES:
                chunks = _read_delimited_chunks(stream, source, keep_extra_columns)
            else:
                chunks = _read_json_chunks(stream, source)
            for chunk in _number_copies(chunks):
                yield chunk
                report_progress(file.tell() if file.seekable() else 0)
    except OSError as error:
        raise FileReadError(error.strerror or str(error)) from None
    except (EOFError, zlib.error) as error:
        raise FileReadError(f"the gzip data is damaged: {error}") from None
    except TableHeaderError as error:
        raise FileReadError(str(error)) from None


def _get_uncompressed_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _detect_format_suffix(prefix: bytes) -> str:
    if prefix.startswith(_PARQUET_MAGIC):
        return PARQUET_SUFFIX
    is_json = prefix.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"["))
    return JSON_SUFFIXES[0] if is_json else DELIMITED_SUFFIXES[0]


def _number_copies(chunks: Iterator[FileChunk]) -> Iterator[FileChunk]:
    """Number the file's identical anonymous events, in the frames and in the JSON that `send` produces."""
    count_copies = None
    for chunk in chunks:
        kind = chunk.kind
        frame = chunk.batch.frame
        if not (frame and kind.copy_numbering and len(kind.copy_numbering.find_rows(frame))):
            yield chunk
            continue
        count_copies = count_copies or kind.make_copy_counter()
        frame = count_copies(frame)
        batch = chunk.batch._replace(frame=frame, iter_json_events=partial(_iter_json_events, kind, frame))
        yield chunk._replace(batch=batch)


def _iter_json_events(kind: EventKind, frame: Frame) -> Iterator[bytes]:
    return iter(encode_events(kind, frame))


def _select_source(
    candidates: Source | CandidateSources,
    column_names: Sequence[str],
    normalize_name: Callable[[str], str] = normalize_column_name,
) -> Source:
    """Return the only one of `candidates` whose required fields are all in `column_names`, or raise FileReadError."""
    if isinstance(candidates, Source):
        return candidates
    sources = {source.kind: source for source in candidates}
    present_names = set(map(normalize_name, column_names))
    missing_fields = {
        kind: sorted(name for name in kind.required_fields if normalize_name(name) not in present_names)
        for kind in sources
    }
    matches = [kind for kind in sources if not missing_fields[kind]]
    if len(matches) > 1:
        raise FileReadError(f"the columns fit {' and '.join(kind.topic for kind in matches)}: choose with --kind")
    if matches:
        return sources[matches[0]]

    def rank_kind(kind: EventKind) -> tuple[int, int]:
        present_count = len(kind.required_fields) - len(missing_fields[kind])
        return present_count, -len(missing_fields[kind]) if present_count else 0

    closest_kind = max(sources, key=rank_kind)
    raise FileReadError(
        f"the columns {reprlib.repr(column_names)} fit no kind of event; "
        f"{closest_kind.topic} would need {', '.join(missing_fields[closest_kind])}, or a source that maps them"
    )


def _read_json_chunks(stream: Any, source: Source | CandidateSources) -> Iterator[FileChunk]:
    read_payloads = read_json_objects if is_multiline_json(stream.peek(_PEEK_BYTES)) else read_json_lines
    for line_numbers, payloads in read_payloads(stream):
        if not payloads:
            continue
        if not isinstance(source, Source):
            source = _select_source(source, _sample_json_keys(payloads), normalize_name=str)
        batch = source.decode_json(payloads, get_wall_time_ms())
        rejected_rows = [
            RejectedRow(line_numbers[index], payloads[index], reason) for index, reason in batch.rejections.items()
        ]
        yield FileChunk(source.kind, batch, sorted(rejected_rows))


def _sample_json_keys(payloads: list[bytes]) -> list[str]:
    keys = set[str]()
    for payload in payloads[:_JSON_KEY_SAMPLE_ROWS]:
        with suppress(*PARSE_ERRORS):
            keys.update(msgspec.json.decode(payload, type=dict[str, msgspec.Raw]))
    if not keys:
        raise FileReadError("expected JSON in UTF-8: objects, or one array of them")
    return sorted(keys)


def _read_delimited_chunks(
    stream: IO[bytes], source: Source | CandidateSources, keep_extra_columns: bool
) -> Iterator[FileChunk]:
    candidates = [source] if isinstance(source, Source) else source
    required_names = {normalize_column_name(name) for candidate in candidates for name in candidate.required_columns}
    header, chunks = read_table(
        stream, lambda names: len(required_names.intersection(map(normalize_column_name, set(names))))
    )
    if not header.names:
        next(chunks, None)  # Raises FileReadError if there are rows.
        return
    source = _select_source(source, header.names)
    build_mapping = partial(
        source.build_table_mapping, header.names, keep_extra_columns=keep_extra_columns, is_text=True
    )
    mapping = build_mapping()
    if (first_chunk := next(chunks, None)) is None:
        return
    column_indexes = {name: index for index, name in enumerate(header.names)}
    decimal_mark = source.settings.decimal_mark or detect_decimal_mark(
        {
            cell
            for name in _list_columns_of_type(mapping, AmountField)
            for cell in first_chunk.get_column(column_indexes[name])[:_DECIMAL_MARK_SAMPLE_ROWS]
        }
    )
    mapping = build_mapping(decimal_mark=decimal_mark)
    normalizers = dict.fromkeys(_list_columns_of_type(mapping, IdField), strip_zero_fractions)
    if decimal_mark == "," or (not decimal_mark and header.delimiter == ";"):
        feature_columns = set(mapping.feature_paths.values()).difference(mapping.field_paths.values())
        normalizers |= dict.fromkeys(feature_columns, replace_decimal_commas)

    def get_cells(chunk: TableChunk, name: str) -> list[str]:
        cells = chunk.get_column(column_indexes[name])
        return normalizers[name](cells) if name in normalizers else cells

    for chunk in chain([first_chunk], chunks):
        batch = mapping.decode_columns(partial(get_cells, chunk), chunk.row_count, get_wall_time_ms())
        if batch.rejections:
            batch = batch._replace(rejections=_exclude_repeated_headers(batch.rejections, chunk, header))
        rejected_rows = [RejectedRow(*chunk.get_original(row), reason) for row, reason in batch.rejections.items()]
        yield FileChunk(source.kind, batch, sorted([*chunk.rejected_rows, *rejected_rows]))


def _list_columns_of_type(mapping: FieldMapping, field_type: type[FieldType]) -> list[str]:
    return [column for name, column in mapping.field_paths.items() if isinstance(mapping.fields[name], field_type)]


def _exclude_repeated_headers(rejections: dict[int, str], chunk: TableChunk, header: TableHeader) -> dict[int, str]:
    """Drop the `rejections` of rows that equal the header, which concatenated files contain."""
    header_rows = set(rejections)
    for index, name in enumerate(header.names):
        if not header_rows:
            break
        cells = chunk.get_column(index)
        header_rows = {row for row in header_rows if cells[row].strip("\ufeff ") == name}
    return {row: reason for row, reason in rejections.items() if row not in header_rows}


def _read_parquet_chunks(
    stream: IO[bytes], source: Source | CandidateSources, keep_extra_columns: bool, is_seekable: bool
) -> Iterator[FileChunk]:
    from .parquet import read_parquet  # Importing pyarrow is slow, and JSON input does not need it.

    with read_parquet(stream, is_seekable=is_seekable) as (column_names, chunks):
        # pandas stores its index as a column, which is not a feature.
        column_names = [name for name in column_names if not name.startswith("__index_level_")]
        source = _select_source(source, column_names)
        mapping = source.build_table_mapping(column_names, keep_extra_columns=keep_extra_columns, is_text=False)
        object_paths = mapping.feature_object_paths

        def get_values(chunk: ParquetChunk, path: str) -> list[Any]:
            return chunk.get_json_objects(path) if path in object_paths else chunk.get_values(path)

        first_row_number = 1
        for chunk in chunks:
            batch = mapping.decode_columns(partial(get_values, chunk), chunk.row_count, get_wall_time_ms())
            batch = source.validate_nested_columns(batch, column_names, chunk.get_values, chunk.row_count)
            originals = chunk.encode_rows() if batch.rejections else []
            rejected_rows = [
                RejectedRow(first_row_number + row, originals[row], reason) for row, reason in batch.rejections.items()
            ]
            yield FileChunk(source.kind, batch, sorted(rejected_rows))
            first_row_number += chunk.row_count
