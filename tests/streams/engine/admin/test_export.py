"""`export`: what it writes, and how its windows, stream times and erasures are restored."""

import json
import subprocess

import pytest

from marketrank.state.journal import ADMIN_REQUEST_PREFIX, JournalHeader
from marketrank.streams.engine.admin.export import EventExporter
from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_ad_event, make_application
from support.builders.event_generators import generate_wide_clicks
from support.builders.mixed_events import generate_mixed_events
from support.builders.windowed_events import add_and_count_scored, get_click_count
from support.commands import COMMAND, build_set_options, replay_files, run_command
from support.embedded import score_batches
from support.events import DAY_MS, OUTPUTS, REGISTRY, START_MS, parse_records

WINDOW_SETTINGS = ("ads.window_days=50", "ads.categories.toys.window_days=9")


def make_clicks(line_item_id, days, user_id="u"):
    return [make_ad_event(START_MS + day * DAY_MS, "click", line_item_id, user_id) for day in days]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def restore_export(invoke_command, tmp_path):
    """Return a function that replays exported files into `tmp_path / "state"`, and returns the outputs."""

    def replay_export(paths, *settings):
        result = invoke_command("replay", *paths, "--state", "state", "--out", "out", *build_set_options(settings))
        assert result.exit_code == 0, result.stderr
        return {name: (tmp_path / "out" / f"{name}.jsonl").read_bytes().splitlines() for name in OUTPUTS}

    return replay_export


@pytest.fixture
def export_states(export_state, tmp_path):
    """Return a function that exports each named state of `tmp_path`, and returns all files in that order."""

    def export_named_states(*names):
        return [path for name in names for path in export_state(tmp_path / name, tmp_path / f"{name}-backup")]

    return export_named_states


@pytest.fixture(scope="module")
def unerased_state(tmp_path_factory):
    """A state directory with events that neither expire nor are erased, and those events by topic."""
    state_directory = tmp_path_factory.mktemp("state")
    events = generate_mixed_events(2) | {"erasures": []}
    score_batches(state_directory, events.items(), "ads.window_days=99")
    return state_directory, events


def test_a_restored_state_keeps_its_windows_and_erasures_when_the_events_are_resent(
    tmp_path, export_states, restore_export
):
    events = generate_mixed_events(1)
    expected = score_batches(tmp_path / "old", events.items(), *WINDOW_SETTINGS)
    paths = export_states("old")
    expected_stems = ["ad-events", "applications", "clocks", "erasure-links", "erasures", "reviews"]
    assert [path.stem for path in paths] == expected_stems
    assert restore_export(paths, "shards=7") == expected
    assert score_batches(tmp_path / "state", events.items()) == expected


def test_an_export_keeps_a_stream_time_whose_event_was_erased(tmp_path, export_states, restore_export):
    expired_events = make_clicks("A", [0], "expired")
    events = expired_events + make_clicks("B", [5], "kept") + make_clicks("C", [9], "erased")
    erasure = {"ts": START_MS + 9 * DAY_MS, "subject": "user", "id": "erased"}
    score_batches(tmp_path / "old", [("ad-events", events), ("erasures", [erasure])], "ads.window_days=5")
    expected = score_batches(tmp_path / "old", [], "ads.window_days=20")
    assert list(parse_records(expected, "line-item-scores")) == [("c", "A"), ("c", "B")]

    assert restore_export(export_states("old")) == expected
    assert score_batches(tmp_path / "state", [("ad-events", expired_events)]) == expected
    # Only a stream time of day 9 puts day 5 outside a window of four days.
    assert score_batches(tmp_path / "state", [], "ads.window_days=4")["line-item-scores"] == []


def test_an_export_has_the_retained_events(tmp_path, export_states, restore_export):
    assert add_and_count_scored(tmp_path / "old", "ads", range(30), "ads.window_days=3") == 3
    assert get_click_count(restore_export(export_states("old"), "ads.window_days=30")) == 30


def test_an_export_that_is_added_to_other_events_expires_none_of_them(tmp_path, export_states, restore_export):
    score_batches(tmp_path / "short", [("ad-events", make_clicks("A", [0, 20]))], "ads.window_days=2")
    score_batches(tmp_path / "state", [("ad-events", make_clicks("B", [0]))])
    outputs = restore_export(export_states("short"))
    assert list(parse_records(outputs, "line-item-scores")) == [("c", "A"), ("c", "B")]


def test_the_longest_window_of_several_exports_is_restored(tmp_path, export_states, restore_export):
    batches = [("ad-events", make_clicks("A", [0, 60]))]
    expected = score_batches(tmp_path / "long", batches, "ads.window_days=90", "shards=1")
    assert parse_records(expected, "line-item-scores")["c", "A"]["clicks"] == 2
    score_batches(tmp_path / "short", [], "ads.window_days=2")
    assert restore_export(export_states("long", "short")) == expected


def test_the_longest_window_of_several_shards_is_exported(tmp_path):
    exporter = EventExporter(None, REGISTRY)
    with open_store(tmp_path) as store:
        for shard_index, window_days in enumerate((90, 30)):
            list(exporter.export_shard(store, shard_index, JournalHeader("id", 2, {"ads": window_days})))
    clock_lines = dict(exporter.export_metadata())["clocks"]
    assert [json.loads(line) for line in clock_lines] == [{"domain": "ads", "window_days": 90}]


@pytest.mark.parametrize("names", [("long", "short"), ("short", "long")], ids="-".join)
def test_exports_that_are_restored_together_expire_none_of_each_others_events(
    tmp_path, export_states, restore_export, names
):
    score_batches(tmp_path / "long", [("ad-events", make_clicks("A", [0, 60]))], "ads.window_days=90")
    score_batches(tmp_path / "short", [("ad-events", make_clicks("B", [20, 61]))], "ads.categories.c.window_days=9")
    records = parse_records(restore_export(export_states(*names)), "line-item-scores")
    assert {key: record["clicks"] for key, record in records.items()} == {("c", "A"): 2, ("c", "B"): 2}


def test_values_are_exported_exactly(tmp_path, export_state):
    conversion = make_ad_event(
        "1969-07-20T20:17:40.123Z", "conversion", None, 'a"\n\\ž', cost=999_999_999.999999, value=0.000001
    )
    conversion |= {"event_id": "042", "features": {"n": 9007199254740993, "list": ["a\nb", None]}}
    action = make_application("2026-01-01T00:00:00.000Z", "w", "retract", skills=["a|b"], worker_skills=[], market="m")
    score_batches(tmp_path / "state", [("ad-events", [conversion]), ("applications", [action])])
    export_state(tmp_path / "state", tmp_path / "out")
    expected_conversion = {name: value for name, value in conversion.items() if value is not None}
    assert read_json_lines(tmp_path / "out/ad-events.jsonl") == [expected_conversion]
    assert read_json_lines(tmp_path / "out/applications.jsonl") == [action]


def test_the_export_of_a_worker_has_exactly_their_events(unerased_state, export_state, tmp_path):
    def collect_actions(applications):
        return {(event["worker_id"], event["job_id"], event["action"]) for event in applications}

    state_directory, events = unerased_state
    paths = export_state(state_directory, tmp_path / "out", "--subject", "worker", "--id", "w1")
    assert [path.stem for path in paths] == ["applications", "reviews"]
    expected = collect_actions(event for event in events["applications"] if event["worker_id"] == "w1")
    assert collect_actions(read_json_lines(paths[0])) == expected


def test_the_id_of_a_data_subject_is_trimmed(unerased_state, export_state, tmp_path):
    [path] = export_state(unerased_state[0], tmp_path / "out", "--subject", "user", "--id", " u7 ")
    assert {event["user_id"] for event in read_json_lines(path)} == {"u7"}


def test_the_id_of_another_subject_matches_no_event(unerased_state, export_state, tmp_path):
    assert export_state(unerased_state[0], tmp_path / "out", "--subject", "user", "--id", "w1") == []


def test_a_missing_state_is_refused_and_not_created(tmp_path, invoke_command):
    result = invoke_command("export", "--state", "typo", "--out", "out")
    assert result.exit_code == 2
    assert "is not a state directory" in result.stderr
    assert not (tmp_path / "typo").exists()


def test_a_state_that_is_in_use_is_refused(tmp_path):
    with open_store(tmp_path / "state"):
        result = run_command("export", "--state", tmp_path / "state", "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "another process is using it" in result.stderr


def test_an_output_directory_with_an_earlier_export_is_refused(tmp_path, export_state, invoke_command):
    score_batches(tmp_path / "state", [("ad-events", make_clicks("A", [0]))])
    export_state(tmp_path / "state", tmp_path / "out")
    result = invoke_command("export", "--state", "state", "--out", "out")
    assert result.exit_code == 2
    assert "is not empty" in result.stderr


def test_an_id_without_a_subject_is_refused(unerased_state, invoke_command):
    result = invoke_command("export", "--state", unerased_state[0], "--out", "out", "--id", "u")
    assert result.exit_code == 2
    assert "--subject" in result.stderr


@pytest.mark.kafka
def test_events_move_to_kafka_and_back_through_other_shard_counts_and_a_purge(app, export_state):
    def run_on_kafka(*arguments):
        result = app.run_command(*arguments)
        assert result.returncode == 0, result.stderr

    directory = app.directory
    events = generate_mixed_events(5)
    events["ad-events"] += generate_wide_clicks()
    expected = score_batches(directory / "first", events.items(), *WINDOW_SETTINGS)
    run_on_kafka("send", *export_state(directory / "first", directory / "from-state"), "--set", "shards=3")
    with app.start_worker() as worker:
        worker.wait_until_settled()
        assert app.read_outputs() == expected
        run_on_kafka("export", "--out", directory / "from-kafka")

        app.produce_values("ad-events", [make_ad_event(START_MS + 300 * DAY_MS, "click", "A", category="cars")])
        run_on_kafka("purge", "ads", "cars", "--yes")
        assert not [line for lines in app.read_outputs().values() for line in lines if b'"cars"' in line]
        app.produce_values("ad-events", events["ad-events"])
        worker.wait_until_settled()
        assert app.read_outputs() == expected
        assert app.read_max_click_counts("wide") == [3] * 24
        assert worker.stop() == 0
        assert "WARNING" not in worker.log_text

    # A purge that is cancelled while no worker runs must not be applied later.
    command = [*COMMAND, "purge", "ads", "cars", "--yes", "--brokers", app.brokers, "--set", f"app_id={app.id}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as purge_process:
        assert "Waiting for the owner" in purge_process.stderr.readline()
        purge_process.terminate()
        assert "taken back" in purge_process.stderr.read()
    assert not [key for key in app.read_table("journal") if key.startswith(ADMIN_REQUEST_PREFIX)]

    assert replay_files(directory / "back", *(directory / "from-kafka").iterdir(), settings=["shards=5"]) == expected
    worker_export = export_state(directory / "worker", directory / "from-worker")
    assert replay_files(directory / "rescued", *worker_export) == expected
