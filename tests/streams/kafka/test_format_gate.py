"""No frame reaches the journal in a format that a worker of the group cannot read."""

import json
import sys

import pytest

from marketrank.streams.inputs.dead_letters import encode_dead_letter

from oracles.golden import make_ad_event
from support.events import START_MS
from support.waiting import wait_until

OLD_WORKER_PROGRAM = """
import msgspec
from marketrank.cli.main import main
from marketrank.streams.kafka.assignor import MemberMetadata
assert MemberMetadata.to_bytes
MemberMetadata.to_bytes = lambda self: msgspec.json.encode([*self.held, {"warm": self.warm, "address": self.address}])
main()
"""
OLD_LAUNCHER = [sys.executable, "-c", OLD_WORKER_PROGRAM]
"""Starts a worker that sends its group only the metadata of release 0.1.0."""
SETTINGS = ("domains=ads", "shards=1")


def read_frame_formats(app):
    records = app.read_records("journal")
    return {record.value()[3] for record in records if record.key().startswith(b"frame/") and record.value()}


def make_refunded_order(line_item_id):
    """Return a click, a conversion of 10 and, last, a refund of 4."""
    return [
        make_ad_event(START_MS, "click", line_item_id, line_item_id),
        make_ad_event(START_MS + 1, "conversion", line_item_id, line_item_id, value=10),
        make_ad_event(START_MS + 2, "conversion", line_item_id, line_item_id, value=-4),
    ]


def read_line_item_values(app):
    records = map(json.loads, app.read_table("line-item-scores").values())
    return {record["line_item_id"]: record["value"] for record in records}


def fetch_stopped_topics(worker):
    """Return the stopped topics of all workers in the group of `worker`."""
    members = worker.fetch_json("/v1/workers")["workers"]
    return {topic: reason for member in members for topic, reason in member["status"]["stopped_topics"].items()}


@pytest.mark.kafka
def test_refunds_wait_until_the_last_older_worker_has_left(app):
    posted_events = make_refunded_order("posted")
    *order_events, refund = make_refunded_order("redriven")
    topic = f"{app.id}.ad-events"
    with app.start_worker(*SETTINGS, state="new") as new_worker:
        with app.start_worker(*SETTINGS, state="old", launcher=OLD_LAUNCHER) as old_worker:
            for worker in (new_worker, old_worker):
                wait_until(lambda worker=worker: len(worker.fetch_json("/v1/workers").get("workers", ())) == 2)

            app.produce_values("ad-events", [*make_refunded_order("held"), make_ad_event(START_MS, "click", "behind")])
            assert "need frame format 2" in wait_until(lambda: fetch_stopped_topics(new_worker))[topic]

            assert new_worker.post_events("ad-events", posted_events).status_code == 503
            assert new_worker.post_events("ad-events", order_events).status_code == 200

            app.produce_keyed(
                "dead-letters", [encode_dead_letter((topic, 0, 99), json.dumps(refund).encode(), "refused")]
            )
            result = app.run_command("dead-letters", "redrive")
            assert result.returncode == 2
            assert "need frame format 2" in result.stderr

            assert read_frame_formats(app) == {1}
            assert old_worker.stop() == 0
        wait_until(lambda: new_worker.post_events("ad-events", posted_events).status_code == 200)
        assert app.run_command("dead-letters", "redrive").stdout.startswith("1 re-driven")
        new_worker.wait_until_settled()
        assert new_worker.fetch_json("/v1/status")["stopped_topics"] == {}
    assert read_line_item_values(app) == {"behind": 0, "held": 6, "posted": 6, "redriven": 6}
    assert 2 in read_frame_formats(app)
