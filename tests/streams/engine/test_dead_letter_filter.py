"""Which dead letters name an erased person."""

import json
import random

import pytest

from marketrank.streams.engine.dead_letter_filter import DeadLetterFilter
from marketrank.streams.inputs.dead_letters import create_dead_letter

from support.builders.input_decoding import mutate_bytes
from support.embedded import build_settings
from support.events import REGISTRY, decode_events
from support.schema_registry import encode_avro, make_record_schema

SETTINGS = build_settings(
    "sources.ats.kind=applications",
    "sources.ats.fields.worker_id=candidate.ref",
    "sources.ats.fields.job_id=opening",
    "sources.ats.values.worker_id.legacy7=w7",
)
AVRO_SCHEMA = make_record_schema("Application", job_id="long", worker_id=["long", "string"], action="string")
COLUMN_NAMES = ["ts", "Job ID", "Worker ID", "action"]


def is_withheld(
    erased_id, record, *, erasure_fields=None, topic="applications", reason="action: expected hire", **options
):
    """Return whether `record` is withheld after an erasure of the worker `erased_id` on 1 February 2026."""
    erasure = {"ts": "2026-02-01T00:00:00Z", "subject": "worker", "id": erased_id} | (erasure_fields or {})
    erasures = REGISTRY.create_erasure_set()
    erasures.add_erasures(decode_events("erasures", [erasure]))
    payload = record if isinstance(record, bytes) else json.dumps(record).encode()
    dead_letter = create_dead_letter((f"marketrank.{topic}", 0, 0), payload, reason)
    return DeadLetterFilter(erasures, SETTINGS, REGISTRY).is_erased(dead_letter, **options)


def encode_application(job_id, worker_id):
    return (1).to_bytes(5) + encode_avro(AVRO_SCHEMA, {"job_id": job_id, "worker_id": worker_id, "action": "fire"})


@pytest.mark.parametrize("erased_id", ["1", "w7", "ann.lee@example.com", "José O'Hara, Jr."])
@pytest.mark.parametrize(
    "template",
    [
        '{"job_id": 5, "worker_id": ID, "action": "fire"}',
        '{"job_id": 5, "workerId": ID}',
        '{"job_id": 5, "worker_id": [ID]}',
        '{"worker_id": ID, "worker_id": 9}',
        '{"payload": {"worker": {"id": ID}}}',
        '{"opening": 5, "candidate": {"ref": ID}}',
        '{"job_id": 5, "employer_id": 9, "unmapped": ID}',
        '{"job_id": 5 "worker_id": ID "action',
        '{"opening": 5, "candidate": {"ref": ID',
        '[{"worker_id": 9}, {"worker_id": ID},]',
        '\0\0\0\0\1{"worker_id": ID}',
        '{"subject": "worker", "id": ID}',
        "2026-01-05,5,ID,fire",
        "2026-01-05;5;ID",
    ],
)
def test_only_the_record_with_the_erased_id_is_withheld(template, erased_id):
    def build_record(worker_id):
        return template.replace("ID", json.dumps(worker_id, ensure_ascii=False)).encode()

    assert is_withheld(erased_id, build_record(erased_id))
    assert not is_withheld(erased_id, build_record(erased_id[:-1] + "22"))


@pytest.mark.parametrize(
    ("erased_id", "record"),
    [
        ("1", b'{"worker_id": 1}'),
        ("1", b'{"worker_id": 1.0}'),
        ("w7", b'{"worker_id": " w\\u0037 "}'),
        ("w7", b'{"worker_id": "w7'),
        ("w7", b"{'worker_id': 'w7'}"),
        ("w7", b"ts=1&worker_id=w7"),
        ("w7", b'2026-01-05,"j1,w7,hire'),
        ("w7", b'{"candidate": {"ref": "legacy7"}}'),
        ("w7", json.dumps(json.dumps({"worker_id": "w7"})).encode()),
        ("w7", '{"worker_id": "w7"}'.encode("utf-16")),
        ("José", '{"worker_id": "José"}'.encode("latin-1")),
        ("1", {"before": "x " * 5000, "workerId": 1, "after": "x " * 5000}),
        ("w7", {"before": "x " * 5000, "candidate": {"ref": "w7"}, "after": "x " * 5000}),
        ("w7", b"x" * 10_000 + b",w7,hire"),
        ("w7", {"worker_id": "w8", "action": "referred by w7."}),
        ("w7", encode_application(5, "w7")),
        ("1", encode_application(5, "1")),
        ("1234567", encode_application(5, 1234567)),
    ],
)
def test_an_id_is_found_in_any_spelling_and_encoding(erased_id, record):
    assert is_withheld(erased_id, record)


@pytest.mark.parametrize(
    ("erased_id", "record"),
    [
        ("1", {"ts": 1, "job_id": 1, "worker_id": 2, "employer_id": 1, "round": 1, "features": {"rank": 1}}),
        ("1", {"job_id": 1, "cost": 1, "features": {"rank": 1}}),
        ("1", {"opening": 1, "candidate": {"ref": 11}}),
        ("1", b'{"job_id": 1, "worker_id": 2, "cost": 1'),
        ("1", b"2026-1-1 1:1:1,j-1,11,1.5"),
        ("1", b"error 1 in line 1"),
        ("1", encode_application(1, "2")),
        ("w7", {"worker_id": "w70", "job_id": "w7"}),
        ("w7", {"worker_id": "w7 b"}),
        ("w7", {"user_id": "w7"}),
        ("1", {"job_id": 1, "before": "x " * 5000, "worker_id": 2, "after": "x " * 5000, "cost": 1}),
    ],
)
def test_an_equal_value_that_is_not_the_subjects_id_withholds_nothing(erased_id, record):
    assert not is_withheld(erased_id, record)


def test_a_header_tells_the_subjects_cell_from_the_others():
    assert is_withheld("1", b"2026-01-05,2,1,fire", column_names=COLUMN_NAMES)
    assert not is_withheld("1", b"2026-01-05,1,2,fire", column_names=COLUMN_NAMES)


@pytest.mark.parametrize(
    ("ts", "reason", "expected"),
    [
        ("2026-02-01T00:00:00Z", "action: ", True),
        (1769904000000, "action: ", True),
        ("2026-02-01T00:00:01Z", "action: ", False),
        (1769904000001, "action: ", False),
        ("2126-01-01", "action: ", True),
        ("2026-03-01", "ts: ", True),
        ("soon", "action: ", True),
    ],
)
def test_only_a_record_with_a_valid_time_after_the_erasure_is_shown(ts, reason, expected):
    record = {"ts": ts, "user_id": "u7"}
    assert is_withheld("u7", record, erasure_fields={"subject": "user"}, topic="ratings", reason=reason) is expected


def test_a_later_application_is_withheld_because_its_job_may_have_been_open():
    assert is_withheld("w7", {"ts": "2026-02-02", "worker_id": "w7"})


@pytest.mark.parametrize(("fields", "expected"), [({"market": "eu"}, True), ({"market": "us"}, False), ({}, True)])
def test_only_a_record_that_names_another_scope_than_the_erasure_is_shown(fields, expected):
    assert is_withheld("w7", {"worker_id": "w7"} | fields, erasure_fields={"market": "eu"}) is expected


def test_no_damaged_record_raises():
    generator = random.Random(0)
    originals = [b'{"ts": "2026-01-05", "market": "\\ud800", "worker_id": "\\ud800"}', encode_application(5, "w8")]
    payloads = [mutate_bytes(generator, original) for original in originals for _ in range(100)]
    for payload in [*originals, *payloads, b"", b"\0", b"[" * 5000 + b"]" * 5000, b'{"a":' * 500 + b"1" + b"}" * 500]:
        assert not is_withheld("someone else", payload)
