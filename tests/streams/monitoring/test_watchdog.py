"""The watchdog reports and terminates a process that makes no progress.

The ids `hang`, `freeze` and `clog` trigger the faults of `support/fault_injecting_cli.py`.
"""

import sys

import pytest

from oracles.golden import make_ad_event
from support.events import START_MS
from support.paths import SUPPORT_DIRECTORY
from support.server_process import ServerProcess
from support.waiting import wait_until

FAULT_INJECTING_LAUNCHER = [sys.executable, SUPPORT_DIRECTORY / "fault_injecting_cli.py"]


def test_a_stalled_refresh_fails_the_health_check_and_then_terminates_the_process(tmp_path):
    settings = ["domains=ads", "watchdog_seconds=6", "refresh_seconds=0.1", "shards=1"]
    with ServerProcess("serve", tmp_path / "state", settings=settings, launcher=FAULT_INJECTING_LAUNCHER) as server:
        assert server.wait_until_ready().fetch_json("/healthz") == {"healthy": True, "problems": []}
        server.post_events("ad-events", [make_ad_event(START_MS, "click", "A", category="hang")])
        wait_until(lambda: server.http.get("/healthz").status_code == 503)
        assert server.fetch_json("/healthz")["problems"] == ["the pass of shard 0 makes no progress"]
        assert server.process.wait(120) == 1
        assert "the pass of shard 0 made no progress for 6 s" in server.log_text


@pytest.mark.kafka
def test_a_blocked_event_loop_terminates_the_worker_with_a_stack_dump(app):
    with app.start_worker("watchdog_seconds=10", launcher=FAULT_INJECTING_LAUNCHER) as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", [make_ad_event(START_MS, "click", "freeze")])
        assert worker.process.wait(120) == 1
        assert "in add_events_or_block" in worker.log_text


@pytest.mark.kafka
def test_stalled_ingestion_terminates_the_worker(app):
    with app.start_worker("watchdog_seconds=10", "shards=1", launcher=FAULT_INJECTING_LAUNCHER) as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", [make_ad_event(START_MS, "click", "clog")])
        assert worker.process.wait(120) == 1
        assert "ingest made no progress for 10 s" in worker.log_text
