"""Writes the records of an output as JSON Lines, CSV or Parquet. Each writer takes the records as encoded JSON."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import IO, Any

import msgspec

from ...models.schema.output_record import OptionalTimestamp, Timestamp
from ...streams.engine.output_emitter import Output

_FORMULA_START = re.compile(r"(?!-\d+\Z)['=+\-@\t\r]")
_BATCH_ROW_COUNT = 1 << 16
_ARROW_SCALAR_TYPES = {str: "string", int: "int64", float: "double", bool: "bool"}
_TIMESTAMP_TYPES = (Timestamp, OptionalTimestamp)


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would otherwise evaluate it as a formula.

    >>> escape_formula("=1+1"), escape_formula("-7")
    ("'=1+1", '-7')
    """
    return f"'{text}" if _FORMULA_START.match(text) else text


def escape_formulas(cells: Iterable[object]) -> list[object]:
    """Apply `escape_formula` to those of `cells` that are strings."""
    return [escape_formula(cell) if type(cell) is str else cell for cell in cells]


def write_json_lines(file: IO[bytes], _: Output, records: Iterable[bytes]) -> None:
    file.writelines(record + b"\n" for record in records)


def write_csv(file: IO[bytes], output: Output, records: Iterable[bytes]) -> None:
    """Write a header and a row for each record. Lists and objects are JSON text."""
    text_file = io.TextIOWrapper(file, "utf-8", newline="")
    # All text is quoted. Otherwise a spreadsheet that splits at semicolons would start a cell inside the text.
    writer = csv.writer(text_file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    text_file.write(",".join(output.field_types) + "\n")
    for columns in _iter_column_batches(output, records):
        writer.writerows(zip(*map(escape_formulas, columns.values()), strict=True))
    text_file.detach()


def write_parquet(file: IO[bytes], output: Output, records: Iterable[bytes]) -> None:
    """Write a typed column for each field. Times are UTC timestamps, and lists and objects are JSON text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    decoded_types = {name: _find_scalar_type(field_type) or "string" for name, field_type in output.field_types.items()}
    timestamp_types = {
        name: pa.timestamp("ms", "UTC")
        for name, field_type in output.field_types.items()
        if field_type in _TIMESTAMP_TYPES
    }
    decoded_schema = pa.schema(decoded_types)
    file_schema = pa.schema(decoded_types | timestamp_types)
    with pq.ParquetWriter(file, file_schema) as writer:
        for columns in _iter_column_batches(output, records):
            writer.write_table(pa.table(columns, decoded_schema).cast(file_schema))


WRITERS = {"jsonl": write_json_lines, "csv": write_csv, "parquet": write_parquet}
"""By file suffix, which is also the value of `--format`."""


def _iter_column_batches(output: Output, records: Iterable[bytes]) -> Iterator[dict[str, list[Any]]]:
    """Decode `records` into columns of at most `_BATCH_ROW_COUNT` rows. Lists and objects become JSON text."""
    # The fields are untyped so that values are not converted. Only a count that is 0 can be missing.
    record_type = msgspec.defstruct("UntypedRecord", [(name, Any, 0) for name in output.field_types])
    decode_record = msgspec.json.Decoder(record_type).decode
    nested_fields = [
        name
        for name, field_type in output.field_types.items()
        if not _find_scalar_type(field_type) and field_type not in _TIMESTAMP_TYPES
    ]
    for rows in batched(map(decode_record, records), _BATCH_ROW_COUNT, strict=False):
        columns = {name: [getattr(row, name) for row in rows] for name in output.field_types}
        for name in nested_fields:
            columns[name] = [None if value is None else msgspec.json.encode(value).decode() for value in columns[name]]
        yield columns


def _find_scalar_type(field_type: object) -> str | None:
    """Return the name of the Arrow type for a scalar or optional scalar `field_type`, and None for any other type."""
    for python_type, arrow_type in _ARROW_SCALAR_TYPES.items():
        if field_type in (python_type, python_type | None):
            return arrow_type
    return None
