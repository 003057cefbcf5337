"""The `schema` command, checked against real inputs and outputs."""

import json

import pytest
from jsonschema import Draft202012Validator

from support.builders.sample_events import CLICK, INVALID_APPLICATION
from support.events import EVENT_KINDS, OUTPUTS, START_MS, write_json_lines

SAMPLED_LINE_COUNT = 25


@pytest.fixture
def schemas(invoke_command):
    return json.loads(invoke_command("schema").stdout)


def test_every_input_and_output_has_a_schema(schemas):
    assert list(schemas["inputs"]) == list(EVENT_KINDS)
    assert list(schemas["outputs"]) == [*OUTPUTS, "dead-letters"]


def test_every_schema_is_valid_and_types_every_field(schemas):
    for name, schema in (schemas["inputs"] | schemas["outputs"]).items():
        Draft202012Validator.check_schema(schema)
        assert schema["properties"], name
        assert all(schema["properties"].values()), name


def test_simulated_inputs_and_their_outputs_match_the_schemas(
    invoke_command, run_replay, read_output, schemas, tmp_path
):
    invoke_command("simulate", "labor", "--events", 1500, "--out", "applications.jsonl", "--reviews", "reviews.jsonl")
    invoke_command("simulate", "ads", "--events", 20_000, "--out", "ad-events.jsonl")
    for domain_name, topic in (("serving", "displays"), ("ratings", "ratings"), ("bids", "bids")):
        invoke_command("simulate", domain_name, "--events", 5000, "--out", f"{topic}.jsonl")
    write_json_lines(tmp_path / "erasures.jsonl", [{"ts": START_MS, "subject": " Worker", "id": 7, "id_sha256": None}])
    write_json_lines(tmp_path / "invalid.json", [INVALID_APPLICATION])
    run_replay("*.json*")
    assert any(record["segments"] for record in read_output("segments"))
    for directory, direction in ((tmp_path, "inputs"), (tmp_path / "out", "outputs")):
        for name, schema in schemas[direction].items():
            lines = (directory / f"{name}.jsonl").read_bytes().splitlines()
            assert lines, name
            for line in lines[:: len(lines) // SAMPLED_LINE_COUNT + 1]:
                Draft202012Validator(schema).validate(json.loads(line))


def test_the_schema_of_one_input_rejects_invalid_events(invoke_command):
    validator = Draft202012Validator(json.loads(invoke_command("schema", "ad-events").stdout))
    invalid_fields = [
        {"type": "view"},
        {"user_id": True},
        {"user_id": " "},
        {"cost": -1},
        {"features": []},
        {"ts": None},
    ]
    assert validator.is_valid(CLICK)
    assert [fields for fields in invalid_fields if validator.is_valid(CLICK | fields)] == []


def test_an_unknown_name_exits_2(invoke_command):
    assert invoke_command("schema", "clicks").exit_code == 2
