"""CSV parsing, and the line number and bytes of each rejected row."""

import io
import json
import random

import pytest

from marketrank.streams.inputs.files import delimited, line_blocks

from support.builders.input_files import BLOCK_SIZES, CSV_HEADER, format_csv_row, write_and_read_field

INVALID_ROWS = {
    "too few cells": (b"2026-01-01,j,w\n", "record: expected 4 cells"),
    "too many cells": (format_csv_row(b"w,x"), "record: expected 4 cells"),
    "Latin-1": (format_csv_row(b"Zo\xeb"), "worker_id: expected UTF-8"),
    "NUL": (format_csv_row(b"a\0b"), "worker_id: "),
    "empty id": (format_csv_row(b""), "worker_id: "),
    "unclosed quote": (format_csv_row(b'"unclosed'), "record: expected CSV"),
    "text after a quote": (format_csv_row(b'"Bob" Smith'), "record: expected CSV"),
    "oversized": (format_csv_row(b"x" * 300_000), "record: "),
}


@pytest.mark.parametrize("block_bytes", BLOCK_SIZES)
def test_a_quoted_cell_may_contain_newlines_commas_and_quotes_across_blocks(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
    multiline_row = b'yesterday,j,"x\r\ny",hire'
    last_row = b"2026-01-01,j,e,hired"
    rows = [format_csv_row(b"a"), format_csv_row(b'"b\n\n,""c"'), multiline_row + b"\r\n", format_csv_row(b"d")]
    worker_ids, rejected_rows = write_and_read_field(tmp_path / "a.csv", b"".join([CSV_HEADER, *rows, last_row]))
    assert worker_ids == ["a", 'b\n\n,"c', "d"]
    assert [(row.line_number, row.original) for row in rejected_rows] == [(6, multiline_row), (9, last_row)]


@pytest.mark.parametrize("block_bytes", BLOCK_SIZES)
@pytest.mark.parametrize("name", INVALID_ROWS)
def test_an_invalid_row_is_rejected_alone_with_its_line_and_bytes(tmp_path, monkeypatch, block_bytes, name):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
    invalid_row, reason = INVALID_ROWS[name]
    rows = [format_csv_row(b"a"), b"\n", invalid_row, *map(format_csv_row, (b"b", b'"c"', b"d")), invalid_row]
    worker_ids, rejected_rows = write_and_read_field(tmp_path / "a.csv", b"".join([CSV_HEADER, *rows]))
    assert worker_ids == ["a", "b", "c", "d"]
    assert [(row.line_number, row.original) for row in rejected_rows] == [(4, invalid_row[:-1]), (8, invalid_row[:-1])]
    assert all(row.reason.startswith(reason) for row in rejected_rows)


def test_extra_columns_of_ad_events_are_features(tmp_path):
    content = b"ts,type,user_id,advertiser_id,category,line_item_id,Age,likes\n2026-01-01,click,u,a,c,l,31,x|y\n"
    [features], _ = write_and_read_field(tmp_path / "a.csv", content, "features")
    assert json.loads(features) == {"Age": "31", "likes": "x|y"}


def generate_table(rng):
    regular_cells = ["a", "é", "", "1", '"a,b"', '"a ""b"" "', '""', "b ", "a b"]
    irregular_cells = [" a", '"', 'a"b', '"a"b', '"a\nb"', "\r", "\n", ",", " ", "\0", "\ufeff", ' "a"', "\udcff"]
    cells = regular_cells * 6 + irregular_cells
    line_break = rng.choice(["\n", "\r\n"])
    text = line_break.join(",".join(rng.choices(cells, k=2)) for _ in range(3))
    text += rng.choice([line_break, line_break, ""])
    return b"x,y\n" + text.encode(errors="surrogateescape")


def parse_table(content):
    _, chunks = delimited.read_table(io.BytesIO(content), lambda names: names == ["x", "y"])
    return [
        (
            chunk.get_column(0),
            chunk.get_column(1),
            [chunk.get_original(row) for row in range(chunk.row_count)],
            chunk.rejected_rows,
        )
        for chunk in chunks
    ]


def test_the_pyarrow_fast_path_agrees_with_the_csv_module(monkeypatch):
    rng = random.Random(5)
    tables = [generate_table(rng) for _ in range(1500)]
    parse_with_arrow = delimited._parse_with_arrow
    fast_path_results = []

    def record_fast_path(*arguments):
        fast_path_results.append(parse_with_arrow(*arguments))
        return fast_path_results[-1]

    monkeypatch.setattr(delimited, "_parse_with_arrow", record_fast_path)
    results = list(map(parse_table, tables))
    assert sum(chunk is not None for chunk in fast_path_results) > 300
    monkeypatch.setattr(delimited, "_parse_with_arrow", lambda *_: None)
    assert results == list(map(parse_table, tables))
