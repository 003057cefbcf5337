"""A worker that takes over a shard, or loses one to another owner."""

import sys
import time

import pytest
from confluent_kafka import Producer

from marketrank.state.journal import JOURNAL, make_rewritten_key

from oracles.golden import make_ad_event, make_application
from support.embedded import score_batches
from support.events import EVENT_KINDS, START_MS, decode_events
from support.paths import SUPPORT_DIRECTORY
from support.waiting import wait_until

pytestmark = pytest.mark.kafka

FAULT_INJECTING_LAUNCHER = [sys.executable, SUPPORT_DIRECTORY / "fault_injecting_cli.py"]
SHARD_0_CATEGORY = "d"
SESSION_EXPIRY_SECONDS = 7
"""Longer than the test workers' `kafka.session_seconds`. No other worker can take over a shard before then."""


def list_restore_stages(worker):
    return [restore["stage"] for restore in worker.fetch_json("/v1/status")["restoring"]]


def test_a_slow_restore_blocks_neither_other_shards_nor_the_final_commit_on_sigterm(app, monkeypatch):
    monkeypatch.setenv("SLOW_SHARD", "1")
    with app.start_worker("shards=2", launcher=FAULT_INJECTING_LAUNCHER) as worker:
        wait_until(lambda: worker.fetch_json("/v1/status").get("shards"))
        wait_until(lambda: list_restore_stages(worker) == ["loading"])
        # The launcher sends SIGTERM while the transaction with this line item's record is open.
        app.produce_values("ad-events", [make_ad_event(START_MS, "click", "sigterm", category=SHARD_0_CATEGORY)])
        assert worker.process.wait(60) == 0
    records = wait_until(lambda: app.read_table("line-item-scores"), 10)
    assert list(records) == [b'["d","sigterm"]']


def test_an_owner_that_missed_a_successors_barrier_still_applies_its_rewritten_frames(app):
    events = [make_application(1, "w", "hire")]
    frame = decode_events("applications", events)
    [(_, frame_key, encoded_frame)] = EVENT_KINDS["applications"].encode_journal_records(frame, 1)
    with app.start_worker("shards=1") as worker:
        worker.wait_until_settled()
        time.sleep(SESSION_EXPIRY_SECONDS)
        successor = Producer(app.client_config | {"transactional.id": f"{app.id}.shard-0"})
        successor.init_transactions(60)
        successor.begin_transaction()
        successor.produce(f"{app.id}.{JOURNAL}", encoded_frame, make_rewritten_key(frame_key), partition=0)
        successor.commit_transaction(60)
        wait_until(lambda: app.read_table("worker-scores"), 60)
        worker.wait_until_settled()
    assert app.read_outputs() == score_batches(app.directory / "replay", [("applications", events)])
