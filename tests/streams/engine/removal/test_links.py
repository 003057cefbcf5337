"""An erasure covers linked events, in any order, and also once the events that prove the link are deleted."""

import json
from itertools import permutations

import pytest

from marketrank.streams.engine.removal.erasures import build_cutoff_frame

from oracles.golden import make_application
from support.builders.displays import make_display
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events, parse_records, write_json_lines

LABOR = ("domains=labor", "shards=1")
SERVING = ("domains=serving", "shards=1")
WORKER_ERASURE = ("erasures", [{"ts": START_MS + 10, "subject": "worker", "id": "w"}])
USER_ERASURE = ("erasures", [{"ts": START_MS + 10, "subject": "user", "id": "u"}])
EARLY_ACTION = ("applications", [make_application(START_MS, "w", "applied")])
LATE_REJECTION = ("applications", [make_application(START_MS + 20, "w", "reject")])
VIEW = ("displays", [make_display("a", False, event_id="e", user_id="u")])
CLICK = ("displays", [make_display("a", True, ts=START_MS + 20, event_id="e")])


def score_with_restarts(state_directory, batches, settings):
    """Settle after each batch, so that erased rows are deleted before the next one arrives."""
    return [score_batches(state_directory, [batch], *settings) for batch in batches][-1]


def list_worker_ids(outputs):
    return [worker_id for _, worker_id in parse_records(outputs, "worker-scores")]


@pytest.mark.parametrize("batches", list(permutations([EARLY_ACTION, WORKER_ERASURE, LATE_REJECTION])))
def test_a_later_rejection_on_an_open_job_is_erased(batches, tmp_path):
    assert list_worker_ids(score_with_restarts(tmp_path, batches, LABOR)) == []


def test_a_later_rejection_is_never_published(tmp_path):
    async def post_batches(runtime):
        for topic, events in (EARLY_ACTION, WORKER_ERASURE, LATE_REJECTION):
            await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))
            if topic == "erasures":
                await runtime.runners[0].run_refresh()
        assert not list(runtime.scan_output_records("worker-scores"))

    run_embedded_runtime(tmp_path, post_batches, *LABOR)


def test_a_job_that_begins_after_the_erasure_counts(tmp_path):
    assert list_worker_ids(score_batches(tmp_path, [WORKER_ERASURE, LATE_REJECTION], *LABOR)) == ["w"]


def test_a_late_event_of_another_worker_widens_the_coverage_without_a_restart(tmp_path):
    rival_action = ("applications", [make_application(START_MS, "rival", "hire")])

    async def post_batches(runtime):
        for topic, events in (WORKER_ERASURE, LATE_REJECTION, rival_action):
            await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))
            await runtime.runners[0].run_refresh()

    assert list_worker_ids(run_embedded_runtime(tmp_path, post_batches, *LABOR)) == ["rival"]


def test_a_job_is_open_only_in_its_own_market(tmp_path):
    other_market = ("applications", [make_application(START_MS, "w", "applied", market="other")])
    assert list_worker_ids(score_batches(tmp_path, [other_market, WORKER_ERASURE, LATE_REJECTION], *LABOR)) == ["w"]


def test_an_event_that_a_cutoff_deleted_still_shows_that_its_job_was_open(tmp_path):
    cutoff = ("erasures", build_cutoff_frame("labor", START_MS))
    batches = [EARLY_ACTION, cutoff, LATE_REJECTION, WORKER_ERASURE]
    assert list_worker_ids(score_with_restarts(tmp_path, batches, LABOR)) == []


def test_a_purge_drops_the_links_of_its_scope(tmp_path, invoke_command):
    score_batches(tmp_path / "state", [EARLY_ACTION, WORKER_ERASURE], *LABOR)
    assert invoke_command("purge", "labor", "default", "--state", "state", "--yes").exit_code == 0
    assert list_worker_ids(score_batches(tmp_path / "state", [LATE_REJECTION], *LABOR)) == ["w"]


@pytest.mark.parametrize("batches", list(permutations([VIEW, USER_ERASURE, CLICK])))
def test_a_click_without_a_user_id_is_erased_with_its_display(batches, tmp_path):
    outputs = score_with_restarts(tmp_path, batches, SERVING)
    assert not outputs["item-scores"]
    assert not outputs["click-models"]


def test_a_click_on_another_item_of_the_same_request_counts(tmp_path):
    other_click = ("displays", [make_display("b", True, event_id="e")])
    outputs = score_batches(tmp_path, [VIEW, other_click, USER_ERASURE], *SERVING)
    assert list(parse_records(outputs, "item-scores")) == [("default", "b")]


@pytest.mark.parametrize(("view_day", "click_day"), [(-40, 0), (0, -40), (-40, -40)])
def test_links_reach_into_and_out_of_retained_frames(view_day, click_day, tmp_path):
    displays = [
        make_display("a", False, ts=START_MS + view_day * DAY_MS, event_id="e", user_id="u"),
        make_display("a", True, ts=START_MS + click_day * DAY_MS, event_id="e"),
        *(make_display("b", False, event_id=index) for index in range(40)),
    ]
    outputs = score_with_restarts(tmp_path, [("displays", displays), USER_ERASURE], SERVING)
    assert list(parse_records(outputs, "item-scores")) == [("default", "b")]
    assert score_batches(tmp_path, [], *SERVING, "serving.window_days=100")["item-scores"] == outputs["item-scores"]


def test_the_keys_of_links_never_change(tmp_path, invoke_command):
    """Stored links would otherwise match no event after an upgrade."""
    score_batches(tmp_path / "state", [EARLY_ACTION, VIEW, WORKER_ERASURE, USER_ERASURE], "shards=1")
    assert invoke_command("export", "--state", "state", "--out", "export").exit_code == 0
    link = {"ts": "2026-01-01T00:00:00.000Z", "subject": "link"}
    assert list(map(json.loads, (tmp_path / "export/erasure-links.jsonl").read_text().splitlines())) == [
        link | {"market": "default", "link_key": "47784b983a872ed6"},
        link | {"placement": "default", "link_key": "116fd4d625f95a90"},
    ]


@pytest.mark.parametrize(("is_beside_clocks", "expected"), [(True, ["w"]), (False, [])])
def test_an_erasure_in_an_earlier_export_covers_no_later_action(is_beside_clocks, expected, tmp_path, invoke_command):
    export_directory = tmp_path / "export"
    export_directory.mkdir()
    digest = "50e721e49c013f00c62cf59f2163542a9d8df02464efeb615d31051b0fddc326"  # The SHA-256 of "w".
    line = f'{{"ts":"2026-01-01T00:00:00.010Z","subject":"worker","id_sha256":"{digest}"}}\n'
    (export_directory / "erasures.jsonl").write_text(line)
    if is_beside_clocks:
        write_json_lines(export_directory / "clocks.jsonl", [{"domain": "ads", "window_days": 30}])
    assert invoke_command("replay", "export/*", "--state", "state", "--out", "out", "--set", "shards=1").exit_code == 0
    assert list_worker_ids(score_batches(tmp_path / "state", [EARLY_ACTION, LATE_REJECTION])) == expected
