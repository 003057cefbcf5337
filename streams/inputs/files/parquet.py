"""Reads Parquet in chunks of bounded size, as columns of Python values."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ..field_paths import parse_path
from ..json_encoding import encode_values
from .line_blocks import FileReadError

_INITIAL_READ_ROWS = 16
_MAX_READ_ROWS = 512
_CHUNK_BYTES = 4 << 20


class ParquetChunk:
    def __init__(self, record_batch: Any) -> None:
        self._record_batch = record_batch
        self.row_count = len(record_batch)

    def get_values(self, path: str) -> list[Any]:
        """Return a column, or the values at a path into a nested column. Timestamps become ISO 8601 strings."""
        name, *keys = (path,) if path in self._record_batch.schema.names else parse_path(path)
        column = self._record_batch.column(name)
        while keys and pa.types.is_struct(column.type) and column.type.get_field_index(str(keys[0])) >= 0:
            column = column.flatten()[column.type.get_field_index(keys.pop(0))]
        values = _to_python_values(column)
        for key in keys:
            values = [_get_member(value, key) for value in values]
        return values

    def get_json_objects(self, path: str) -> list[bytes]:
        """Return the values at `path` as JSON. A string that contains valid JSON is parsed first."""
        return encode_values(list(map(_parse_embedded_json, self.get_values(path))))

    def encode_rows(self) -> list[bytes]:
        """Return each row as a JSON object, for dead letters."""
        names = self._record_batch.schema.names
        rows = zip(*map(_to_python_values, self._record_batch.columns), strict=True)
        return encode_values([dict(zip(names, row, strict=True)) for row in rows])


@contextmanager
def read_parquet(stream: IO[bytes], *, is_seekable: bool) -> Iterator[tuple[list[str], Iterator[ParquetChunk]]]:
    """Provide the column names and the chunks. Inside the `with` block, corrupt data raises FileReadError."""
    with ExitStack() as exit_stack:
        if not is_seekable:  # Parquet's metadata is at the end of the file.
            temporary_file = exit_stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, temporary_file)
            stream = temporary_file
        try:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            yield file.schema_arrow.names, _read_chunks(file)
        except (pa.ArrowException, UnicodeDecodeError, OverflowError, ValueError, KeyError) as error:
            raise FileReadError(f"cannot be read as Parquet: {error}") from None


def _read_chunks(file: Any) -> Iterator[ParquetChunk]:
    """A small file can decompress to huge rows, so each read's row count adapts to the size of the previous rows."""
    batches = []
    chunk_bytes = 0
    for batch in file.iter_batches(_INITIAL_READ_ROWS, use_threads=False):
        columns = [
            column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in batch.columns
        ]
        batches.append(pa.record_batch(columns, names=batch.schema.names))
        batch_bytes = batches[-1].get_total_buffer_size() + 1
        file.reader.set_batch_size(min(_MAX_READ_ROWS, len(batch) * _CHUNK_BYTES // batch_bytes + 1))
        chunk_bytes += batch_bytes
        if chunk_bytes >= _CHUNK_BYTES:
            yield ParquetChunk(pa.concat_batches(batches))
            batches = []
            chunk_bytes = 0
    if batches:
        yield ParquetChunk(pa.concat_batches(batches))


def _to_python_values(column: Any) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("ms", column.type.tz and "UTC"), safe=False)
        timestamps = column.cast(pa.timestamp("ms")).cast(pa.string()).to_pylist()
        return [timestamp and f"{timestamp}Z" for timestamp in timestamps] if column.type.tz else timestamps
    if pa.types.is_float32(column.type):  # A direct cast would turn 0.1 into 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_date(column.type):
        column = column.cast(pa.string())
    return column.to_pylist(maps_as_pydicts="strict" if pa.types.is_nested(column.type) else None)


def _parse_embedded_json(value: Any) -> Any:
    try:
        return msgspec.json.decode(value or "null") if isinstance(value, str) else value
    except msgspec.DecodeError, RecursionError:
        return value


def _get_member(value: Any, key: str | int) -> Any:
    if isinstance(key, int):
        return value[key] if isinstance(value, list) and key < len(value) else None
    return value.get(key) if isinstance(value, dict) else None
