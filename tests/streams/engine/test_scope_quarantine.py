"""A scope whose scoring raises an error is quarantined: its events are kept, and its shard continues."""

import json
import random

import pytest

from marketrank.models.ads.scores.category_graph import CategoryGraph
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.stored_events import scan_stored_frames

from oracles.golden import make_ad_event
from support.builders.event_generators import generate_ad_events
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events, parse_records

FAILING_LINE_ITEM = "bug"
EVENTS = generate_ad_events(random.Random(1), 600)
"""Events of the categories cars and toys."""
EVENTS_BEFORE_FAILURE = EVENTS[:300]
EVENTS_FROM_FAILURE = [make_ad_event(START_MS, "click", FAILING_LINE_ITEM, category="cars"), *EVENTS[300:]]


def inject_scoring_error(monkeypatch, method_name):
    """Make a method of `CategoryGraph` raise, after it has run, in each category that has `FAILING_LINE_ITEM`."""
    original_method = getattr(CategoryGraph, method_name)

    def call_and_raise(graph, *arguments):
        result = original_method(graph, *arguments)
        if FAILING_LINE_ITEM in graph.items.strings.tolist():
            raise ZeroDivisionError
        return result

    monkeypatch.setattr(CategoryGraph, method_name, call_and_raise)


async def post_and_refresh(runtime, topic, events):
    await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))
    await runtime.runners[0].run_refresh()


def post_individually(state_directory, topic_event_pairs):
    """Post each event with a refresh after it, and return the settled outputs."""

    async def post_events(runtime):
        for topic, event in topic_event_pairs:
            await post_and_refresh(runtime, topic, [event])

    return run_embedded_runtime(state_directory, post_events)


def select_category(outputs, category):
    return [line for lines in outputs.values() for line in lines if json.loads(line).get("category") == category]


def list_stored_user_ids(state_directory):
    with open_store(state_directory) as store:
        frames = scan_stored_frames(store, 0, "ad-events")
        return sorted({user_id for frame in frames for user_id in frame["user_id"].tolist()})


def make_click_and_conversion(ts, user_id):
    return [make_ad_event(ts, event_type, "A", user_id) for event_type in ("click", "conversion")]


@pytest.fixture(scope="module")
def outputs_without_failure(tmp_path_factory):
    return score_batches(tmp_path_factory.mktemp("state"), [("ad-events", EVENTS_BEFORE_FAILURE + EVENTS_FROM_FAILURE)])


@pytest.mark.parametrize(
    ("method_name", "fails_before_publishing"),
    [("add_events", True), ("update_scores", True), ("prepare_refresh", False)],
)
def test_a_failing_scope_is_quarantined_until_a_restart_and_other_scopes_continue(
    tmp_path, monkeypatch, caplog, outputs_without_failure, method_name, fails_before_publishing
):
    outputs_before_failure = score_batches(tmp_path, [("ad-events", EVENTS_BEFORE_FAILURE)], "shards=1")

    async def post_failing_events(runtime):
        await post_and_refresh(runtime, "ad-events", EVENTS_FROM_FAILURE[:100])
        await post_and_refresh(runtime, "ad-events", EVENTS_FROM_FAILURE[100:])
        status = await runtime.get_status()
        assert status["failed_scopes"] == [{"domain": "ads", "scope": "cars", "part": "scoring"}]

    with monkeypatch.context() as patch:
        inject_scoring_error(patch, method_name)
        outputs = run_embedded_runtime(tmp_path, post_failing_events)

    [log_record] = [record for record in caplog.records if "scoring failed in ads scope 'cars'" in record.message]
    assert log_record.exc_info[0] is ZeroDivisionError
    assert select_category(outputs, "toys") == select_category(outputs_without_failure, "toys") != []
    assert select_category(outputs, "cars") != select_category(outputs_without_failure, "cars")
    assert (
        select_category(outputs, "cars") == select_category(outputs_before_failure, "cars")
    ) == fails_before_publishing
    assert score_batches(tmp_path, []) == outputs_without_failure


@pytest.fixture
def quarantined_state(tmp_path, monkeypatch):
    """A state in which category c was quarantined on day 20, and then advanced to day 40."""
    events = make_click_and_conversion(START_MS, "expired") + make_click_and_conversion(
        START_MS + 20 * DAY_MS, "erased"
    )
    score_batches(tmp_path, [("ad-events", events)], "shards=1")
    inject_scoring_error(monkeypatch, "add_events")
    failing_event = make_ad_event(START_MS + 20 * DAY_MS, "click", FAILING_LINE_ITEM, "active")
    later_event = make_ad_event(START_MS + 40 * DAY_MS, "click", "A", "active")
    outputs = post_individually(tmp_path, [("ad-events", failing_event), ("ad-events", later_event)])
    assert ("c", "erased") in parse_records(outputs, "user-scores")
    return tmp_path


def test_events_of_a_quarantined_scope_expire(quarantined_state):
    assert list_stored_user_ids(quarantined_state) == ["active", "erased"]


def test_an_erasure_deletes_the_events_and_all_records_of_a_quarantined_scope(quarantined_state):
    erasure = {"ts": START_MS + 40 * DAY_MS, "subject": "user", "id": "erased"}
    outputs = post_individually(quarantined_state, [("erasures", erasure)])
    assert select_category(outputs, "c") == []
    assert list_stored_user_ids(quarantined_state) == ["active"]


def test_an_erasure_deletes_the_record_of_a_quarantined_scope_after_the_events_expired(tmp_path, monkeypatch):
    score_batches(tmp_path, [("ad-events", make_click_and_conversion(START_MS, "erased"))], "shards=1")
    inject_scoring_error(monkeypatch, "add_events")

    async def expire_and_erase(runtime):
        failing_event = make_ad_event(START_MS + 40 * DAY_MS, "click", FAILING_LINE_ITEM)
        await post_and_refresh(runtime, "ad-events", [failing_event])
        assert list(runtime.scan_output_records("user-scores"))
        await post_and_refresh(runtime, "erasures", [{"ts": START_MS, "subject": "user", "id": "erased"}])

    assert run_embedded_runtime(tmp_path, expire_and_erase)["user-scores"] == []
