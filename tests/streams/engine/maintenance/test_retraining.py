"""Retraining from the stored frames: the training itself, its executors, and its coordination."""

import asyncio
import json
import pickle
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from marketrank.models.schema.event_window import EventWindow
from marketrank.streams.domains import create_registry
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.maintenance import retraining_executors
from marketrank.streams.engine.maintenance.retraining import RetrainingTask, retrain_scopes
from marketrank.streams.engine.maintenance.retraining_coordinator import RetrainingCoordinator
from marketrank.streams.engine.maintenance.retraining_executors import RetrainingError, ThreadRetrainingExecutor

from support.embedded import build_settings, create_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events

AD_EVENTS = EVENT_KINDS["ad-events"]


def make_impression(category, day=0):
    fields = {"type": "impression", "user_id": "u", "advertiser_id": "a", "line_item_id": "l", "category": category}
    return fields | {"ts": START_MS + day * DAY_MS}


def run_with_impressions(state_directory, categories, scenario):
    """Post one impression in each of `categories`, and return the result of `scenario(runtime)`."""

    async def run_scenario(runtime):
        await runtime.load_shards()
        await runtime.post_events(AD_EVENTS, decode_events("ad-events", map(make_impression, categories)))
        return await scenario(runtime)

    with open_store(state_directory) as store:
        return asyncio.run(run_scenario(create_runtime(store, "shards=1")))


class StubExecutor:
    """Answers each task with the next of `results`, or raises it if it is an exception."""

    def __init__(self, *results):
        self._results = iter(results)

    async def run_tasks(self, snapshot_directory, tasks):
        result = next(self._results)
        if isinstance(result, Exception):
            raise result
        return [result for _ in tasks]


def test_a_scope_whose_training_raises_is_logged_and_omitted(tmp_path, caplog):
    score_batches(tmp_path, [("ad-events", [make_impression(category) for category in "abc"])], "shards=1")
    registry = create_registry()
    ads = registry.by_name["ads"]

    def train_all_but_b(scope_name, *arguments):
        if scope_name == "b":
            raise ZeroDivisionError
        return ads.retraining.train_scope(scope_name, *arguments)

    registry.by_name["ads"] = replace(ads, retraining=ads.retraining._replace(train_scope=train_all_but_b))
    task = RetrainingTask(0, "ads", dict.fromkeys("abc", EventWindow(START_MS, START_MS)))
    with open_store(tmp_path) as store:
        records_by_scope = retrain_scopes(store, task, build_settings(), registry, tmp_path, lambda: None)
    assert [scope_name for scope_name, records in records_by_scope.items() if records] == ["a", "c"]
    assert "scope 'b'" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_a_buffered_event_still_moves_the_window_of_a_retraining(tmp_path):
    async def retrain_with_buffered_event(runtime):
        [(_, key, blob)] = AD_EVENTS.encode_journal_records(decode_events("ad-events", [make_impression("c", 2)]), 1)
        runtime.runners[0].receive_frames([(key, blob)])
        await runtime.runners[0].commit_changes(update_mode="scores")
        await runtime.maintenance_scheduler.run_retraining()
        return {json.loads(record)["window"]["end"][:10] for record in runtime.scan_output_records("segments")}

    assert run_with_impressions(tmp_path, "c", retrain_with_buffered_event) == {"2026-01-03"}


def test_the_scopes_of_a_failed_retraining_are_pending_until_one_succeeds(tmp_path):
    async def retrain_twice(runtime):
        executor = StubExecutor(RetrainingError(), {"c": {b'["c",null,null]': b"{}"}})
        coordinator = RetrainingCoordinator(runtime.store, runtime.runners, executor, is_live=True)
        with pytest.raises(RetrainingError):
            await coordinator.retrain_pending_scopes()
        assert coordinator.has_pending_work
        await coordinator.retrain_pending_scopes()
        assert not coordinator.has_pending_work
        return list(runtime.scan_output_records("segments"))

    assert run_with_impressions(tmp_path, "c", retrain_twice) == [b"{}"]


def test_a_scope_without_a_result_is_reported_and_keeps_its_records(tmp_path):
    async def retrain_twice(runtime):
        executor = StubExecutor({"c": {b'["c",null,null]': b"{}"}}, {})
        coordinator = RetrainingCoordinator(runtime.store, runtime.runners, executor, is_live=True)
        await coordinator.retrain_pending_scopes()
        await runtime.post_events(AD_EVENTS, decode_events("ad-events", [make_impression("c", 1)]))
        await coordinator.retrain_pending_scopes()
        assert runtime.failed_scopes == [{"domain": "ads", "scope": "c", "part": "retraining"}]
        return list(runtime.scan_output_records("segments"))

    assert run_with_impressions(tmp_path, "c", retrain_twice) == [b"{}"]


def test_a_failure_of_concurrent_work_stops_the_thread_before_its_snapshot_is_removed(tmp_path):
    has_started = threading.Event()
    has_failed = threading.Event()
    snapshot_counts = []

    def count_snapshots_after_failure():
        has_started.set()
        has_failed.wait(60)
        time.sleep(0.2)  # The coordinator must wait through this.
        snapshot_counts.append(len(list(tmp_path.glob("*/rocksdb"))))

    async def fail_during_training():
        await asyncio.to_thread(has_started.wait, 60)
        has_failed.set()
        raise ZeroDivisionError

    async def retrain_and_fail(runtime):
        executor = ThreadRetrainingExecutor(runtime.settings, runtime.domains, count_snapshots_after_failure)
        coordinator = RetrainingCoordinator(runtime.store, runtime.runners, executor, is_live=False)
        with pytest.raises(ZeroDivisionError):
            await coordinator.retrain_pending_scopes(fail_during_training)

    run_with_impressions(tmp_path, "abc", retrain_and_fail)
    assert set(snapshot_counts) == {1}
    assert len(snapshot_counts) < 3
    assert [path.name for path in tmp_path.iterdir()] == ["rocksdb"]


def test_a_subprocess_whose_parent_has_died_writes_nothing(tmp_path):
    settings = build_settings("domains=bids")
    request = pickle.dumps((tmp_path / "snapshot", [], settings, create_registry(settings)))
    # Its input is closed before its imports end, as after a kill -9 of the parent.
    command = [sys.executable, "-m", retraining_executors.__name__]
    result = subprocess.run(command, input=request, capture_output=True)
    assert (result.returncode, result.stderr) == (1, b"")
    assert list(tmp_path.iterdir()) == []
