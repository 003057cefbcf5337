"""A backlog that spans many windows needs memory for little more than one, even if no timer starts a refresh."""

import asyncio
import sys
from functools import cache
from itertools import batched

import pytest

from marketrank.streams.engine import event_buffer, shard
from marketrank.streams.engine.embedded_runtime import EmbeddedRuntime, open_store

from oracles.golden import make_ad_event
from support.builders.windowed_events import read_click_counts
from support.embedded import TIMERS_DISABLED, create_runtime, run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events
from support.waiting import wait_until

DAY_COUNT = 60
WINDOW_DAYS = 5
EVENTS_PER_DAY = 500
WINDOW_ROWS = WINDOW_DAYS * EVENTS_PER_DAY
MAX_ROWS = 3 * WINDOW_ROWS
SETTINGS = ("shards=1", f"ads.window_days={WINDOW_DAYS}")
LOW_LIMITS_LAUNCHER = [
    sys.executable,
    "-c",
    "from marketrank.streams.engine import event_buffer, shard; "
    f"event_buffer.MAX_SHARD_ROWS = shard.MIN_SURPLUS_ROWS = {EVENTS_PER_DAY}; "
    "import marketrank.cli.__main__",
]


def make_day_events(day):
    first_ms = START_MS + day * DAY_MS
    return [make_ad_event(first_ms + index, "click", "A", f"{day}-{index}") for index in range(EVENTS_PER_DAY)]


@cache
def decode_day_events(day):
    return decode_events("ad-events", make_day_events(day))


def count_rows(runtime):
    return sum(scope.row_count for scope in runtime.scopes)


def lower_limits(monkeypatch):
    """Make thousands of events cause the backpressure that millions would."""
    monkeypatch.setattr(event_buffer, "MAX_SHARD_ROWS", EVENTS_PER_DAY)
    monkeypatch.setattr(shard, "MIN_SURPLUS_ROWS", EVENTS_PER_DAY)


@pytest.fixture(scope="module")
def last_window_outputs(tmp_path_factory):
    batches = [("ad-events", make_day_events(day)) for day in range(DAY_COUNT - WINDOW_DAYS, DAY_COUNT)]
    outputs = score_batches(tmp_path_factory.mktemp("window"), batches, *SETTINGS)
    assert outputs["line-item-scores"]
    return outputs


@pytest.mark.parametrize("send_events", [EmbeddedRuntime.add_events, EmbeddedRuntime.post_events])
def test_expired_events_leave_memory_as_fast_as_new_ones_arrive(
    tmp_path, monkeypatch, last_window_outputs, send_events
):
    async def send_backlog(runtime):
        for day in range(DAY_COUNT):
            await send_events(runtime, EVENT_KINDS["ad-events"], decode_day_events(day))
            assert count_rows(runtime) <= MAX_ROWS

    lower_limits(monkeypatch)
    assert run_embedded_runtime(tmp_path, send_backlog, *SETTINGS) == last_window_outputs


def test_duplicates_leave_memory_as_fast_as_they_arrive(tmp_path, monkeypatch):
    async def post_duplicates(runtime):
        for _ in range(DAY_COUNT):
            await runtime.post_events(EVENT_KINDS["ad-events"], decode_day_events(0))
            assert count_rows(runtime) <= MAX_ROWS

    lower_limits(monkeypatch)
    expected = score_batches(tmp_path / "once", [("ad-events", make_day_events(0))], *SETTINGS)
    assert expected["line-item-scores"]
    assert run_embedded_runtime(tmp_path / "duplicated", post_duplicates, *SETTINGS) == expected


def test_a_journal_of_many_windows_is_loaded_a_window_at_a_time(tmp_path, monkeypatch, last_window_outputs):
    async def post_without_refresh(runtime):
        await runtime.load_shards()
        for day in range(DAY_COUNT):
            await runtime.post_events(EVENT_KINDS["ad-events"], decode_day_events(day))
        assert count_rows(runtime) == DAY_COUNT * EVENTS_PER_DAY

    async def check_row_count(runtime):
        assert WINDOW_ROWS <= count_rows(runtime) <= MAX_ROWS

    with open_store(tmp_path) as store:
        asyncio.run(post_without_refresh(create_runtime(store, *SETTINGS)))
    lower_limits(monkeypatch)
    monkeypatch.setattr(shard, "BATCH_ROWS", EVENTS_PER_DAY)
    assert run_embedded_runtime(tmp_path, check_row_count) == last_window_outputs


@pytest.mark.kafka
def test_a_worker_applies_backpressure_and_then_resumes_reading(app):
    with app.start_worker(*SETTINGS, *TIMERS_DISABLED, launcher=LOW_LIMITS_LAUNCHER) as worker:
        worker.wait_until_ready()
        for days in batched(range(DAY_COUNT), DAY_COUNT // 3, strict=True):
            app.produce_values("ad-events", [event for day in days for event in make_day_events(day)])
            wait_until(lambda: worker.http.get("/v1/status").json()["unread"] == 0)
        wait_until(lambda: worker.read_metric('marketrank_state_events{topic="ad-events"}') <= MAX_ROWS)
        wait_until(lambda: WINDOW_ROWS <= sum(read_click_counts(app)) <= MAX_ROWS)
        assert worker.stop() == 0
