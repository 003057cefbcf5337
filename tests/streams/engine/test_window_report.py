"""Every way of sending events reports how many of them are outside their window."""

import msgspec
import pytest

from marketrank.state.journal import JOURNAL, TIME_STATE_PREFIX, ScopeTimeState, make_time_state_key
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.window_report import WindowReport

from support.builders.windowed_events import add_and_count_scored, make_category_clicks, make_click, read_click_counts
from support.embedded import TIMERS_DISABLED
from support.events import EVENT_KINDS, decode_events, write_json_lines
from support.server_process import ServerProcess
from support.waiting import wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = ["domains=ads", "ads.categories.shops.window_days=5", *TIMERS_DISABLED]
    with ServerProcess("serve", tmp_path_factory.mktemp("serve") / "state", settings=settings) as process:
        yield process.wait_until_ready()


def test_replay_counts_the_events_outside_the_window_and_exits_0(replay_events):
    result = replay_events([make_click(day) for day in range(40)])
    assert result.exit_code == 0
    assert result.stdout == "30 accepted, 0 repeated, 10 expired, 0 refused\n"
    assert "raise ads.window_days" in result.stderr


def test_the_stored_time_state_shows_that_a_backfill_on_the_first_day_is_outside_the_window(tmp_path):
    add_and_count_scored(tmp_path, "ads", [100] * 3)
    add_and_count_scored(tmp_path, "ads", [100.5] * 200)
    with open_store(tmp_path) as store:
        encoded_state = store.get_value(0, JOURNAL, make_time_state_key("ads", "shop"))
    report = WindowReport(EVENT_KINDS["ad-events"])
    report.add_events(decode_events("ad-events", [make_click(0, f"u{index}") for index in range(100)]))
    assert report.count_outside({"shop": msgspec.json.decode(encoded_state, type=ScopeTimeState)}) == {"shop": 100}


def test_a_post_reports_its_events_outside_the_window(server):
    assert server.post_events("ad-events", [make_click(day) for day in range(60, 90)]).json()["outside_window"] == 0
    receipt = server.post_events("ad-events", [make_click(day, "late") for day in range(50, 65)]).json()
    assert (receipt["accepted"], receipt["outside_window"]) == (15, 10)


def test_the_status_lists_the_settings_that_match_no_scope(server):
    assert server.http.get("/v1/status").json()["unmatched_scopes"] == ["ads/shops"]


@pytest.mark.kafka
def test_send_a_post_to_either_worker_and_a_metric_report_a_backfill_outside_the_window(app):
    settings = ("domains=ads", "ads.window_days=20", "web.write_token=secret")
    backfill = make_category_clicks(range(65, 75))
    with app.start_worker(*settings, state="first") as first, app.start_worker(*settings, state="second") as second:
        workers = [first.wait_until_ready(), second.wait_until_ready()]
        wait_until(lambda: [worker.read_metric("marketrank_shards") for worker in workers] == [2, 2])
        app.produce_values("ad-events", make_category_clicks(range(70, 90)))
        wait_until(
            lambda: sum(record.key().startswith(TIME_STATE_PREFIX) for record in app.read_records("journal")) >= 8
        )
        wait_until(lambda: read_click_counts(app) == [20] * 8)

        result = app.run_command("send", write_json_lines(app.directory / "backfill.jsonl", backfill))
        assert (result.returncode, result.stdout) == (0, "80 sent (40 outside the window), 0 refused\n")
        assert "raise ads.window_days" in result.stderr

        sample = 'marketrank_outside_window_events_total{topic="ad-events"}'
        wait_until(lambda: sum(worker.read_metric(sample) for worker in workers) == 40)

        for worker in workers:
            worker.http.headers["authorization"] = "Bearer secret"
            assert worker.post_events("ad-events", backfill).json()["outside_window"] == 40
