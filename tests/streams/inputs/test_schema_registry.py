"""Avro and JSON in the Confluent wire format, with a mock schema registry."""

import asyncio
import json
import random
from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from marketrank.streams.config.settings import SettingsError
from marketrank.streams.config.source_settings import RegistrySettings
from marketrank.streams.inputs.schema_registry import SchemaRegistryClient, SchemaRegistryError, decode_records

from support.builders.input_decoding import (
    CLICK,
    HIRE,
    NOW_MS,
    build_source,
    decode_unmapped,
    list_outcomes,
    mutate_bytes,
)
from support.events import START_MS
from support.schema_registry import MockSchemaRegistry, encode_avro, make_record_schema
from support.server_process import find_free_port

REVIEW_SOURCE = build_source("reviews", format="avro", fields={"worker_id": "worker.id"})
WORKER_SCHEMA = make_record_schema("Worker", id=["null", "long", "string"])
REVIEW_FIELD_TYPES = {
    "ts": {"type": "long", "logicalType": "timestamp-micros"},
    "job_id": "string",
    "worker": WORKER_SCHEMA,
    "stars": "float",
}
REVIEW_SCHEMA = make_record_schema("Review", **REVIEW_FIELD_TYPES)
AVRO_REVIEW = {"ts": datetime(2026, 1, 1, tzinfo=UTC), "job_id": "j", "worker": {"id": 2**53 + 1}, "stars": 4.1}
JSON_REVIEW = {"ts": START_MS, "job_id": "j", "worker_id": "9007199254740993", "stars": 4.1}


@pytest.fixture
def registry():
    with MockSchemaRegistry() as registry:
        yield registry


@pytest.fixture
def client(registry):
    return SchemaRegistryClient(RegistrySettings(registry.url))


@pytest.fixture
def review_payload(registry):
    return registry.register_schema(REVIEW_SCHEMA) + encode_avro(REVIEW_SCHEMA, AVRO_REVIEW)


@pytest.fixture(scope="module")
def review_event():
    [event] = decode_unmapped("reviews", JSON_REVIEW)
    assert isinstance(event, dict)
    return event


def decode_framed(client, *payloads, source=REVIEW_SOURCE):
    return list_outcomes(asyncio.run(decode_records(source, client, payloads, NOW_MS)), len(payloads))


def register_evolved_review(registry):
    """Register a schema with other field types and a reference, and return a record of it."""
    decimal_type = {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2}
    field_types = {"stars": decimal_type, "note": "bytes", "ts": "string", "job_id": "string"}
    registry.routes["/subjects/a%2Fworker/versions/3"] = {"schema": json.dumps(WORKER_SCHEMA)}
    references = [{"name": "Worker", "subject": "a/worker", "version": 3}]
    header = registry.register_schema(
        make_record_schema("Review", **field_types, worker="Worker"), references=references
    )
    record = AVRO_REVIEW | {"stars": Decimal("4.10"), "note": b"\xff", "ts": "2026-01-01"}
    return header + encode_avro(make_record_schema("Review", **field_types, worker=WORKER_SCHEMA), record)


def test_avro_of_several_schemas_decodes_to_the_same_event(registry, client, review_payload, review_event):
    assert decode_framed(client, review_payload, register_evolved_review(registry)) == [review_event] * 2


def test_each_schema_is_requested_once(registry, client, review_payload, review_event):
    payloads = [review_payload, register_evolved_review(registry)]
    for _ in range(2):
        assert decode_framed(client, *payloads) == [review_event] * 2
    assert len(registry.requested_paths) == 3


def test_features_in_avro_may_be_a_map(registry, client):
    event = {name: str(value) for name, value in (CLICK | {"cost": 0.001475}).items()}
    schema = make_record_schema("Ad", **dict.fromkeys(event, "string"), features={"type": "map", "values": "string"})
    event["features"] = {"country": "NA"}
    payload = registry.register_schema(schema) + encode_avro(schema, event)
    [decoded_event] = decode_framed(client, payload, source=build_source("ad-events", format="avro"))
    assert json.loads(decoded_event["features"]) == {"country": "NA"}
    assert [decoded_event] == decode_unmapped("ad-events", event)


def test_invalid_avro_is_rejected_with_the_cause(registry, client, review_event):
    header = registry.register_schema(REVIEW_SCHEMA)
    body = encode_avro(REVIEW_SCHEMA, AVRO_REVIEW)
    recursive_schema = make_record_schema("Deep", next=["null", "Deep"])
    empty_items_schema = make_record_schema("List", a={"type": "array", "items": make_record_schema("Empty", b="null")})
    causes_by_payload = {
        json.dumps(JSON_REVIEW).encode(): "record: expected a zero byte",
        b"\0\0": "record: expected a zero byte",
        header + body[:-1]: "record: expected Avro of schema 1",
        header + body + b"x": "bytes after its end",
        header + encode_avro(REVIEW_SCHEMA, AVRO_REVIEW | {"stars": float("nan")}): "stars: expected a number",
        header + encode_avro(REVIEW_SCHEMA, AVRO_REVIEW | {"worker": {"id": None}}): "worker_id: required",
        b"\0\0\0\1\0" + body: "schema with id 256 is not in the registry",
        registry.register_schema({}, schemaType="PROTOBUF") + body: "is PROTOBUF, not Avro",
        registry.register_schema({"type": "what"}) + body: "cannot be read",
        registry.register_schema("string") + b"\2a": "record: expected object",
        registry.register_schema(recursive_schema) + b"\2" * 200_000: "no limit on nesting",
        registry.register_schema(empty_items_schema) + b"\xfe" * 8 + b"\1": "no limit on size",
    }
    *reasons, event = decode_framed(client, *causes_by_payload, header + body)
    for cause, reason in zip(causes_by_payload.values(), reasons, strict=True):
        assert cause in reason
    assert event == review_event


def test_corrupt_avro_never_raises(registry, client):
    rng = random.Random(2)
    schema = make_record_schema("Review", **REVIEW_FIELD_TYPES, tags={"type": "array", "items": "string"})
    header = registry.register_schema(schema)
    body = encode_avro(schema, AVRO_REVIEW | {"tags": ["a", "é"]})
    outcomes = decode_framed(client, *(header + mutate_bytes(rng, body) for _ in range(1000)))
    assert {type(outcome) for outcome in outcomes} == {str, dict}


@pytest.mark.parametrize("response", [(500, {}), (429, {}), (401, {}), (404, {"message": "no route"}), (200, "<html>")])
def test_a_registry_failure_raises_and_a_retry_succeeds(registry, client, review_payload, review_event, response):
    registry.forced_response = response
    with pytest.raises(SchemaRegistryError):
        decode_framed(client, review_payload)
    registry.forced_response = None
    assert decode_framed(client, review_payload) == [review_event]


def test_an_unreachable_registry_raises(review_payload):
    client = SchemaRegistryClient(RegistrySettings(f"http://127.0.0.1:{find_free_port()}"))
    with pytest.raises(SchemaRegistryError, match="cannot be reached"):
        decode_framed(client, review_payload)


def test_a_missing_password_file_is_a_settings_error(registry, tmp_path):
    with pytest.raises(SettingsError, match=r"registry\.password_file: No such file"):
        SchemaRegistryClient(RegistrySettings(registry.url, "me", str(tmp_path / "password")))


def test_a_wrong_password_is_in_no_error_and_can_be_rotated(registry, review_payload, review_event, tmp_path):
    password_file = tmp_path / "password"
    password_file.write_text("stale\n")
    registry.expected_authorization = "Basic " + b64encode(b"me:fresh").decode()
    client = SchemaRegistryClient(RegistrySettings(registry.url, "me", str(password_file)))
    with pytest.raises(SchemaRegistryError, match=r"^the schema registry answered 401$"):
        decode_framed(client, review_payload)
    password_file.write_text("fresh\n")
    assert decode_framed(client, review_payload) == [review_event]


def test_framed_json_needs_no_registry():
    header = b"\0\0\0\0\7"
    body = json.dumps(HIRE).encode()
    source = build_source("applications", format="framed-json")
    reason, *outcomes = decode_framed(None, body, header + b"{}", header + body, source=source)
    assert reason.startswith("record: expected a zero byte")
    assert outcomes == decode_unmapped("applications", {}, HIRE)
