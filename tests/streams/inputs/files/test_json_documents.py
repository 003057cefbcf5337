"""The line number and bytes of each rejected record in a JSON file."""

import json

import pytest

from marketrank.streams.inputs.files import line_blocks

from support.builders.input_files import BLOCK_SIZES, JSON_EVENTS, write_and_read_field

FIRST_LINE = JSON_EVENTS.splitlines()[0]


@pytest.fixture(autouse=True, params=BLOCK_SIZES)
def set_block_size(request, monkeypatch):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", request.param)


def test_an_invalid_line_is_rejected_alone_with_its_line_and_bytes(tmp_path):
    invalid_event = FIRST_LINE.replace(b"hire", b"hired")
    content = JSON_EVENTS + b"\n \xff{\r\n" + invalid_event + b"\n" + JSON_EVENTS
    worker_ids, rejected_rows = write_and_read_field(tmp_path / "a.jsonl", content)
    assert worker_ids == ["Zoë", "042"] * 2
    assert [(row.line_number, row.original) for row in rejected_rows] == [(4, b" \xff{"), (5, invalid_event)]
    assert rejected_rows[1].reason.startswith("action: ")


def test_an_invalid_object_of_an_array_is_rejected_alone_with_its_first_line(tmp_path):
    hire = json.loads(FIRST_LINE)
    events = [hire | {"worker_id": 'a"}],{\\'}, hire | {"ts": float("nan")}, hire | {"worker_id": 2**53 + 1}, hire]
    content = json.dumps(events, indent=1, ensure_ascii=False).encode()
    worker_ids, [rejected_row] = write_and_read_field(tmp_path / "a.json", content)
    assert worker_ids == ['a"}],{\\', "9007199254740993", "Zoë"]
    assert (rejected_row.line_number, rejected_row.reason) == (8, "ts: expected a number that JSON has, got NaN")
