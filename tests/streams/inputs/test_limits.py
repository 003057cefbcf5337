"""Input at a documented limit is accepted, and input past it is rejected in bounded memory."""

import gzip
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketrank.streams.inputs.files.line_blocks import FileReadError

from support.builders.input_decoding import CLICK, HIRE
from support.builders.input_files import read_chunks
from support.events import write_json_lines

MAX_MEMORY_BYTES = 64 << 20


def build_nested_object(depth):
    return {"a": build_nested_object(depth - 1) if depth > 1 else 1}


def build_event_of_size(byte_count):
    return HIRE | {"note": "x" * (byte_count - len(json.dumps(HIRE | {"note": ""})))}


def read_outcomes(path):
    """Return the number of accepted events, and the (line number, reason) of each rejected row."""
    chunks = read_chunks(path)
    accepted_count = sum(len(chunk.batch.frame["ts"]) for chunk in chunks if chunk.batch.frame)
    return accepted_count, [(row.line_number, row.reason) for chunk in chunks for row in chunk.rejected_rows]


@pytest.mark.parametrize(
    ("field", "limit", "build_event"),
    [
        ("record", 256 << 10, build_event_of_size),
        ("worker_id", 512, lambda length: HIRE | {"worker_id": "x" * length}),
        ("skills", 200, lambda count: HIRE | {"skills": list(range(count))}),
        ("worker_skills", 1000, lambda count: HIRE | {"worker_skills": list(range(count))}),
        ("features", 5000, lambda count: CLICK | {"features": dict.fromkeys(range(count), "a:b")}),
        ("features", 200, lambda depth: CLICK | {"features": build_nested_object(depth)}),
    ],
)
def test_an_event_may_reach_a_limit_but_not_exceed_it(tmp_path, field, limit, build_event):
    path = write_json_lines(tmp_path / "a.jsonl", [build_event(limit), build_event(limit + 1)])
    accepted_count, [(line_number, reason)] = read_outcomes(path)
    assert (accepted_count, line_number) == (1, 2)
    assert reason.startswith(f"{field}: ")
    assert f"at most {limit} " in reason


@pytest.mark.parametrize(
    ("file_name", "prefix", "filler"),
    [("a.jsonl", b"", b"["), ("a.csv", b"", b"x"), ("a.csv", b"", b","), ("a.csv", b'"', b"x")],
)
def test_a_line_far_larger_than_the_memory_limit_is_rejected_alone(tmp_path, file_name, prefix, filler):
    is_json = file_name.endswith(".jsonl")
    header = b"" if is_json else ",".join(HIRE).encode()
    row = json.dumps(HIRE).encode() if is_json else b"1,j,w,hire"
    small_path = tmp_path / file_name
    small_path.write_bytes(header + b"\n" + row + b"\n")
    read_outcomes(small_path)  # Exclude imports and compilation from the measurement.
    huge_line = gzip.compress(filler * MAX_MEMORY_BYTES, 1) * 2
    path = tmp_path / f"{file_name}.gz"
    path.write_bytes(gzip.compress(small_path.read_bytes() + prefix) + huge_line + gzip.compress(b"x\n" + row))
    tracemalloc.start()
    try:
        accepted_count, [(line_number, reason)] = read_outcomes(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_MEMORY_BYTES
    assert (accepted_count, line_number) == (2, 3)
    assert reason.startswith("record: ")


def test_huge_rows_of_a_small_parquet_file_are_read_in_small_chunks(tmp_path):
    row_bytes = 100_000
    pq.write_table(pa.Table.from_pylist([HIRE | {"worker_id": "x" * row_bytes}] * 300), tmp_path / "a.parquet")
    row_counts = [len(chunk.rejected_rows) for chunk in read_chunks(tmp_path / "a.parquet")]
    assert sum(row_counts) == 300
    assert max(row_counts) * row_bytes < MAX_MEMORY_BYTES / 4


def test_a_row_that_expands_past_the_event_size_is_rejected(tmp_path):
    row = ",".join(map(str, CLICK.values()))
    control_characters = chr(1) * 50_000  # Each takes six bytes in JSON.
    path = tmp_path / "a.csv"
    path.write_text(f"{','.join(CLICK)},note\n{row},{control_characters}\n{row},x\n")
    assert read_outcomes(path) == (1, [(2, "record: expected at most 262144 bytes, got more")])


def test_a_header_with_too_many_columns_is_rejected(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(",".join([*CLICK, *map(str, range(6000))]))
    with pytest.raises(FileReadError, match="at most 5000 further columns"):
        read_outcomes(path)
