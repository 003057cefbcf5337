"""The setting `retention_days` deletes old events by the wall clock, through a journaled cutoff."""

import json

import pytest

from marketrank.state.errors import StateError
from marketrank.streams.config.settings import SettingsError
from marketrank.streams.domains import load_settings
from marketrank.streams.engine.maintenance import retention_limits
from marketrank.streams.wall_clock import get_wall_time_ms

from oracles.golden import make_ad_event, make_application
from support.commands import replay_files
from support.embedded import build_settings, run_embedded_runtime, score_batches
from support.events import DAY_MS, START_MS, parse_records, write_json_lines
from support.server_process import ServerProcess
from support.waiting import wait_until

LIMIT = "retention_days.ads=30"
DOMAINS = "domains=labor,ads"


def make_purchase(ts, user_id, category="c"):
    """Return a click and a conversion, which give the user a score."""
    click = make_ad_event(ts, "click", "A", user_id, category=category)
    return [click | {"cost": 1}, click | {"type": "conversion", "value": 5}]


def make_old_and_recent_purchases():
    now_ms = get_wall_time_ms()
    return make_purchase(now_ms - 40 * DAY_MS, "old", "quiet"), make_purchase(now_ms - 20 * DAY_MS, "recent")


def apply_limits_at(state_directory, monkeypatch, times_ms):
    """Start a runtime and apply the limits at each of `times_ms`. Return the number of cutoffs, and the user ids."""
    frames = []

    async def apply_limits(runtime):
        async def write_events(kind, frame):
            frames.append(frame)
            await runtime.post_events(kind, frame)

        for time_ms in times_ms:
            monkeypatch.setattr(retention_limits, "get_wall_time_ms", lambda time_ms=time_ms: time_ms)
            await runtime.retention_limits.write_due_cutoffs(write_events)

    outputs = run_embedded_runtime(state_directory, apply_limits, LIMIT, DOMAINS)
    return len(frames), [user_id for _, user_id in parse_records(outputs, "user-scores")]


def test_a_day_is_deleted_once_it_ended_the_limit_ago_by_one_cutoff_a_day_across_restarts(tmp_path, monkeypatch):
    events = make_purchase(START_MS - 1, "a") + make_purchase(START_MS, "b") + make_purchase(START_MS + DAY_MS, "c")
    score_batches(tmp_path, [("ad-events", events)], DOMAINS)
    day_30_ms = START_MS + 30 * DAY_MS

    assert apply_limits_at(tmp_path, monkeypatch, [day_30_ms, day_30_ms + 1]) == (1, ["b", "c"])
    assert apply_limits_at(tmp_path, monkeypatch, [day_30_ms + DAY_MS - 1, START_MS]) == (0, ["b", "c"])
    assert apply_limits_at(tmp_path, monkeypatch, [day_30_ms + DAY_MS]) == (1, ["c"])


def test_replay_deletes_only_the_limited_domains_old_events(tmp_path):
    old_events, recent_events = make_old_and_recent_purchases()
    applications = [make_application(1, "ann", "hire"), make_application(1, "bo", "reject")]
    files = [write_json_lines(tmp_path / "ads.jsonl", old_events + recent_events)]
    files.append(write_json_lines(tmp_path / "labor.jsonl", applications))

    outputs = replay_files(tmp_path, *files, settings=[LIMIT, DOMAINS])

    batches = [("ad-events", recent_events), ("applications", applications)]
    assert outputs == score_batches(tmp_path / "expected", batches, DOMAINS)


def test_serve_removes_a_quiet_scopes_user_from_the_outputs_and_the_stored_events(tmp_path):
    old_events, recent_events = make_old_and_recent_purchases()
    outputs = score_batches(tmp_path / "state", [("ad-events", old_events + recent_events)], DOMAINS)
    assert ("quiet", "old") in parse_records(outputs, "user-scores")

    with ServerProcess("serve", tmp_path / "state", settings=[LIMIT, DOMAINS, "refresh_seconds=0.1"]) as server:
        server.wait_until_ready()
        wait_until(lambda: server.http.get("/v1/user-scores?category=quiet&user_id=old").status_code == 404)
        wait_until(lambda: server.read_metric('marketrank_removed_events_total{cause="erased",topic="ad-events"}') == 2)
        wait_until(lambda: not server.fetch_json("/v1/status")["owes_pass"])

    expected = score_batches(tmp_path / "expected", [("ad-events", recent_events)], DOMAINS)
    assert score_batches(tmp_path / "state", [], DOMAINS) == expected


@pytest.mark.kafka
def test_a_worker_applies_the_limit_without_any_new_event(app):
    old_events, recent_events = make_old_and_recent_purchases()
    settings = ["domains=ads", "shards=2"]

    def list_user_ids():
        return [json.loads(value)["user_id"] for value in app.read_table("user-scores").values()]

    with app.start_worker(*settings) as worker:
        worker.wait_until_ready().post_events("ad-events", old_events + recent_events)
        wait_until(lambda: list_user_ids() == ["recent", "old"])
        worker.stop()
    with app.start_worker(*settings, LIMIT) as worker:
        wait_until(lambda: list_user_ids() == ["recent"])
        assert worker.log_text.count("retention_days.ads is 30") == 1


@pytest.mark.parametrize(
    ("assignments", "expected_message"),
    [
        (["retention_days.ads=3"], "at least 30, the window of ads, got 3"),
        (["retention_days.ads=60", "ads.categories.cars.window_days=90"], "at least 90, the window of ads/cars"),
        (["retention_days.labor=29"], "at least 30, for a domain without a window"),
    ],
)
def test_a_limit_that_would_delete_what_is_scored_is_rejected(tmp_path, assignments, expected_message):
    with pytest.raises(StateError, match=expected_message):
        score_batches(tmp_path, [], *assignments)


def test_a_limit_is_compared_with_the_stored_window(tmp_path):
    score_batches(tmp_path, [], "ads.window_days=7", DOMAINS)
    score_batches(tmp_path, [], "retention_days.ads=7", DOMAINS)
    with pytest.raises(StateError, match="at least 7"):
        score_batches(tmp_path, [], "retention_days.ads=6", DOMAINS)


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("retention_days.ads=0", ">= 1"),
        ("retention_days.ads=-30", ">= 1"),
        ("retention_days.ads=36.5", "expected int"),
        ("retention_days.ad=90", r"did you mean retention_days\.ads"),
        ("retention_days=90", "a limit for each domain"),
    ],
)
def test_an_invalid_limit_is_rejected(assignment, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        build_settings(assignment)


def test_only_a_domain_that_is_named_has_a_limit():
    assert build_settings().retention_days == {}
    assert load_settings(None, {"MARKETRANK_RETENTION_DAYS_ADS": "90"}, []).retention_days == {"ads": 90}
