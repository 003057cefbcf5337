"""Expired events leave memory at once, but stay on disk for a grace period, in which a wider window readmits them."""

import time

import pytest

from marketrank.state import journal
from marketrank.state.journal import JOURNAL
from marketrank.streams.engine.embedded_runtime import open_store

from support.builders.windowed_events import (
    add_and_count_scored,
    for_each_windowed_domain,
    list_stored_user_ids,
    make_category_clicks,
    make_click,
    read_click_counts,
)
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events
from support.server_process import ServerProcess
from support.waiting import wait_until

RETAINED_SAMPLE = 'marketrank_retained_events{topic="ad-events"}'
DELETED_SAMPLE = 'marketrank_removed_events_total{cause="deleted",topic="ad-events"}'


@pytest.fixture
def set_wall_clock_offset(monkeypatch):
    """Return a function that sets the wall clock a number of days ahead of the real time."""
    get_real_time_ns = time.time_ns

    def set_offset(days):
        monkeypatch.setattr(time, "time_ns", lambda: get_real_time_ns() + round(days * DAY_MS) * 10**6)

    return set_offset


@for_each_windowed_domain
def test_widening_readmits_what_a_narrow_window_excluded(tmp_path, domain):
    assert add_and_count_scored(tmp_path, domain, range(30)) == 30
    for window_days in (3, 10, 30):
        assert add_and_count_scored(tmp_path, domain, [], f"{domain}.window_days={window_days}") == window_days


@for_each_windowed_domain
def test_a_backfill_outside_the_window_counts_once_it_is_widened(tmp_path, domain):
    add_and_count_scored(tmp_path, domain, range(60, 90))
    assert add_and_count_scored(tmp_path, domain, range(60)) == 30
    assert add_and_count_scored(tmp_path, domain, [], f"{domain}.window_days=90") == 90


def test_expired_events_leave_memory(tmp_path):
    async def check_row_counts(runtime):
        assert [scope.row_count for scope in runtime.scopes] == [30]

    add_and_count_scored(tmp_path, "ads", range(90))
    run_embedded_runtime(tmp_path, check_row_counts)


def test_the_grace_period_runs_from_when_each_event_left_the_window(tmp_path, set_wall_clock_offset):
    add_and_count_scored(tmp_path, "ads", range(30))
    stored_counts = []
    for wall_clock_day, window_days in [(100, 20), (104, 10), (106.9, 10), (107.1, 10), (110.9, 10), (111.1, 10)]:
        set_wall_clock_offset(wall_clock_day)
        add_and_count_scored(tmp_path, "ads", [], f"ads.window_days={window_days}")
        stored_counts.append(len(list_stored_user_ids(tmp_path)))
    assert stored_counts == [30, 30, 30, 20, 20, 10]


def test_a_partial_widening_does_not_extend_the_grace_period_of_the_rest(tmp_path, set_wall_clock_offset):
    add_and_count_scored(tmp_path, "ads", range(30), "ads.window_days=3")
    for wall_clock_day in (6, 8):
        set_wall_clock_offset(wall_clock_day)
        add_and_count_scored(tmp_path, "ads", [], "ads.window_days=10")
    assert len(list_stored_user_ids(tmp_path)) == 10


def test_widening_after_the_grace_period_readmits_what_was_not_deleted_yet(tmp_path, set_wall_clock_offset):
    add_and_count_scored(tmp_path, "ads", range(30), "ads.window_days=3")
    set_wall_clock_offset(50)
    assert add_and_count_scored(tmp_path, "ads", [], "ads.window_days=30") == 30


def test_a_window_that_moves_back_during_a_refresh_keeps_its_overdue_events(tmp_path, set_wall_clock_offset):
    """One old and one new event put the old one outside the window. Two more old events make the new one a stray."""

    async def receive_during_refresh(runtime):
        [scope] = runtime.scopes
        run_scope_refresh = scope.run_refresh

        async def receive_and_refresh():
            scope.run_refresh = run_scope_refresh
            frame = decode_events("ad-events", [make_click(2, "second"), make_click(3, "third")])
            [(_, key, blob)] = EVENT_KINDS["ad-events"].encode_journal_records(frame, 1)
            runtime.runners[0].receive_frames([(key, blob)])
            return await run_scope_refresh()

        scope.run_refresh = receive_and_refresh
        await runtime.runners[0].run_refresh()

    assert add_and_count_scored(tmp_path, "ads", [1, 275]) == 1
    set_wall_clock_offset(50)
    run_embedded_runtime(tmp_path, receive_during_refresh)
    assert add_and_count_scored(tmp_path, "ads", []) == 4


@for_each_windowed_domain
def test_resending_restores_deleted_events(tmp_path, domain):
    add_and_count_scored(tmp_path, domain, range(30), f"{domain}.window_days=3", "expiry_grace_days=0")
    assert add_and_count_scored(tmp_path, domain, [], f"{domain}.window_days=30") == 3
    assert add_and_count_scored(tmp_path, domain, range(30)) == 30


def test_an_idle_server_deletes_when_the_grace_period_ends(tmp_path):
    settings = ["domains=ads", "refresh_seconds=0.1", f"expiry_grace_days={1 / 86_400}"]
    with ServerProcess("serve", tmp_path / "state", settings=settings) as server:
        server.wait_until_ready().post_events("ad-events", [make_click(day) for day in range(40)])
        wait_until(lambda: server.read_metric(DELETED_SAMPLE) == 10)
        assert server.read_metric(RETAINED_SAMPLE) == 0


def test_erasure_does_not_wait_for_the_grace_period(tmp_path):
    events = [make_click(0, "erased"), make_click(1, "kept"), make_click(99, "new"), make_click(100, "new")]
    score_batches(tmp_path, [("ad-events", events)], "shards=1")
    score_batches(tmp_path, [("erasures", [{"ts": START_MS + DAY_MS, "subject": "user", "id": "erased"}])])
    assert list_stored_user_ids(tmp_path) == ["kept", "new", "new"]
    score_batches(tmp_path, [("ad-events", events[:1])])
    assert list_stored_user_ids(tmp_path) == ["kept", "new", "new"]


def test_sporadic_late_events_do_not_leave_a_retained_frame_for_each(tmp_path):
    async def post_late_events(runtime):
        for index in range(100):
            frame = decode_events("ad-events", [make_click(0, f"late{index}")])
            await runtime.post_events(EVENT_KINDS["ad-events"], frame)
            await runtime.runners[0].run_refresh()

    add_and_count_scored(tmp_path, "ads", range(60, 90))
    run_embedded_runtime(tmp_path, post_late_events)
    with open_store(tmp_path) as store:
        frame_keys = [key for key, _ in store.scan_records(0, JOURNAL, journal.FRAME_PREFIX)]
    assert 0 < sum(map(journal.is_retained_key, frame_keys)) <= 32
    assert len(list_stored_user_ids(tmp_path)) == 130


@pytest.mark.kafka
def test_a_worker_with_a_narrow_window_loses_nothing_even_to_an_empty_disk(app):
    with app.start_worker("domains=ads") as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", make_category_clicks([*range(30), 150, 200, 250]))
        worker.wait_until_settled()
        expected = app.read_table("line-item-scores"), app.read_table("segments")
        assert read_click_counts(app) == [33] * 8
        assert worker.stop() == 0
    with app.start_worker("domains=ads", "ads.window_days=3") as worker:
        worker.wait_until_ready().wait_until_settled()
        assert read_click_counts(app) == [6] * 8
        assert worker.read_metric(RETAINED_SAMPLE) == 27 * 8
        assert worker.stop() == 0
    with app.start_worker("domains=ads", "ads.window_days=30", state="empty") as worker:
        worker.wait_until_ready().wait_until_settled()
    assert (app.read_table("line-item-scores"), app.read_table("segments")) == expected
