"""Invalid, null and aborted records on the input topics."""

import base64
import json

import pytest
from confluent_kafka import Producer

from oracles.golden import make_application

pytestmark = pytest.mark.kafka


def test_invalid_records_become_dead_letters_nulls_are_counted_and_ingest_continues(app):
    invalid_value = b"\xff\x00 not json"
    oversized_value = b"x" * 900_000
    app.create_topic("applications", 4)
    values = [
        make_application(1, "a", "hire"),
        invalid_value,
        None,
        make_application(1, "b", "reject"),
        oversized_value,
    ]
    app.produce_values("applications", values)
    with app.start_worker() as worker:
        worker.wait_until_settled()
        sample = 'marketrank_events_total{outcome="%s",topic="applications"}'
        assert [worker.read_metric(sample % outcome) for outcome in ("accepted", "refused", "null")] == [2, 2, 1]
        app.produce_values("applications", [make_application(1, "c", "reject")])
        worker.wait_until_settled()
    assert len(app.read_table("worker-scores")) == 3
    dead_letters = app.read_table("dead-letters")
    assert [json.loads(key) for key in dead_letters] == [[f"{app.id}.applications", 0, offset] for offset in (1, 4)]
    invalid_record, oversized_record = map(json.loads, dead_letters.values())
    assert base64.b64decode(invalid_record["bytes"]) == invalid_value
    assert (invalid_record["cut"], oversized_record["cut"]) == (False, True)


def test_aborted_input_is_never_scored_and_does_not_keep_the_worker_unsettled(app):
    app.create_topic("applications", 4)
    producer = Producer(app.client_config | {"transactional.id": app.id})
    producer.init_transactions()
    for worker_id, end_transaction in (
        ("committed", producer.commit_transaction),
        ("aborted", producer.abort_transaction),
    ):
        producer.begin_transaction()
        producer.produce(f"{app.id}.applications", json.dumps(make_application(1, worker_id, "hire")), partition=0)
        producer.flush()
        end_transaction()
    with app.start_worker() as worker:
        worker.wait_until_settled()
    assert list(app.read_table("worker-scores")) == [b'["default","committed"]']
