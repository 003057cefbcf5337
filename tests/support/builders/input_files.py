"""Builds small event files, and reads them with the file reader."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from marketrank.streams.inputs.files.reader import read_file_chunks

from support.events import PLAIN_SOURCES

CSV_HEADER = b"ts,job_id,worker_id,action\n"
CSV_EVENTS = CSV_HEADER + "2026-01-01,j,Zoë,hire\n2026-01-01,j,042,reject\n".encode()
JSON_EVENTS = (
    '{"ts":"2026-01-01","job_id":"j","worker_id":"Zoë","action":"hire"}\n'
    '{"ts":"2026-01-01","job_id":"j","worker_id":"042","action":"reject"}\n'
).encode()
BLOCK_SIZES = [23, 50, 77, 1 << 20]
"""Values for `line_blocks.BLOCK_BYTES`. The small ones split rows across blocks."""


def format_csv_row(worker_cell):
    return b"2026-01-01,j," + worker_cell + b",hire\n"


def encode_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def read_chunks(path, source=PLAIN_SOURCES):
    return list(read_file_chunks(path, source, lambda _: None))


def write_and_read_chunks(path, content, source=PLAIN_SOURCES):
    path.write_bytes(content)
    return read_chunks(path, source)


def write_and_read_field(path, content, field="worker_id"):
    """Write `content` to `path`. Return the accepted values of `field`, and the rejected rows."""
    chunks = write_and_read_chunks(path, content)
    values = [value for chunk in chunks if chunk.batch.frame for value in chunk.batch.frame[field].tolist()]
    return values, [row for chunk in chunks for row in chunk.rejected_rows]
