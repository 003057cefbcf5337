"""An erasure leaves the outputs as if the erased events had never been sent, except that they count for stream time."""

import json
import tempfile
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, reduce
from pathlib import Path

import pytest

from marketrank.cli.inputs.event_files import EventFiles
from marketrank.cli.inputs.input_reader import InputReader
from marketrank.models.schema.stream_time import StreamTime
from marketrank.models.schema.timestamp_parser import TimestampParser
from marketrank.streams.domains import PLUGINS
from marketrank.streams.engine.admin.admin_requests import ClockRecord
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.removal.erasures import build_cutoff_frame
from marketrank.streams.inputs.json_encoding import encode_events

from oracles.reference_erasure import remove_erased_events
from support.builders.event_generators import shuffle_into_batches
from support.embedded import build_settings, create_runtime, score_batches
from support.events import DOMAINS, REGISTRY, decode_events
from support.in_process_cli import invoke_command  # noqa: F401
from support.scenarios import build_scenario

MIN_EVENT_COUNT = 100
MAX_EVENT_COUNT = 1600


@cache
def build_erasure_scenario(domain_name):
    """Return a scenario with an erasure of each kind, each of another person."""
    kind = DOMAINS[domain_name].event_kinds[0]
    if not kind.erasure_fields:
        pytest.skip("the domain's events name no person")
    scenarios = (build_scenario(domain_name, seed) for seed in range(20))
    scenario = next(item for item in scenarios if MIN_EVENT_COUNT < len(item.events[kind.topic]) < MAX_EVENT_COUNT)
    events_by_topic = {
        topic: [event | {"ts": TimestampParser().parse_value(event["ts"])} for event in events]
        for topic, events in scenario.events.items()
    }
    events = sorted(events_by_topic[kind.topic], key=lambda event: event["ts"])
    middle_ms = events[len(events) * 2 // 3]["ts"]
    [(scope, _)] = Counter(event.get(kind.scope_field) or "default" for event in events).most_common(1)
    variants = [
        {kind.scope_field: scope},
        {"ts": datetime.fromtimestamp(middle_ms / 1000, UTC).date().isoformat()},
        {},
        {"covers_linked_events": False},
    ]
    erasures = []
    for subject, field in (kind.erasure_fields | kind.blanking_fields).items():
        id_counts = Counter(event[field] for event in events if event.get(field))
        for (person_id, _), variant in zip(id_counts.most_common(), variants, strict=False):
            erasures.append({"ts": middle_ms, "subject": subject, "id": person_id} | variant)
    return replace(scenario, events=events_by_topic, erasures=erasures)


def compute_cutoff_ms(scenario):
    """Return the time by which a tenth of the scenario's events have happened."""
    times_ms = sorted(event["ts"] for event in scenario.events[scenario.domain.event_kinds[0].topic])
    return times_ms[len(times_ms) // 10]


def build_removal_batches(scenario):
    """Return the batch of the scenario's erasures, and that of a cutoff as the retention limit journals it."""
    cutoff = build_cutoff_frame(scenario.domain_name, compute_cutoff_ms(scenario))
    return [("erasures", scenario.erasures), ("erasures", cutoff)]


@cache
def compute_expected_outputs(domain_name, cutoff_ms=-1):
    """Return the outputs of the events that the oracle keeps, at the stream times of all events."""
    scenario = build_erasure_scenario(domain_name)
    stream_times = [
        kind.compute_stream_times([decode_events(kind.topic, scenario.events[kind.topic])])
        for kind in scenario.domain.event_kinds
    ]
    clocks = []
    for scope in set().union(*stream_times):
        merged = reduce(StreamTime.merge_with, (times[scope] for times in stream_times if scope in times))
        clocks.append(ClockRecord(domain_name, scope, clock_ms=merged.newest_ms, time_keys=merged.event_keys))
    with tempfile.TemporaryDirectory() as directory:
        with open_store(Path(directory)) as store:
            create_runtime(store, *scenario.settings, "shards=1").set_clocks(clocks)
        remaining_events = remove_erased_events(scenario.events, scenario.erasures, cutoff_ms)
        return score_batches(Path(directory), remaining_events.items(), *scenario.settings)


@pytest.fixture
def scenario(domain_name):
    return build_erasure_scenario(domain_name)


@pytest.fixture
def expected(scenario):
    return compute_expected_outputs(scenario.domain_name, compute_cutoff_ms(scenario))


def shuffle_inputs(scenario, batch_count):
    """Return batches in a random order, but the cutoff last, since what it deletes can link no later erasure."""
    batches = shuffle_into_batches(scenario.create_rng(), scenario.inputs, batch_count)
    return [*batches, build_removal_batches(scenario)[-1]]


def test_the_plugin_declares_what_an_erasure_may_name(domain_name):
    [plugin] = [plugin for plugin in PLUGINS if plugin.name == domain_name]
    kinds = DOMAINS[domain_name].event_kinds
    subjects = {subject for kind in kinds for subject in kind.erasure_fields | kind.blanking_fields}
    assert set(plugin.subjects) == subjects
    assert {plugin.scope_field} == {kind.scope_field for kind in kinds} or not subjects


def test_erasures_remove_events_that_were_already_published(scenario, expected, tmp_path):
    assert score_batches(tmp_path, scenario.events.items(), *scenario.settings, "shards=1") != expected
    assert score_batches(tmp_path, build_removal_batches(scenario), *scenario.settings) == expected


def test_erasures_cover_events_that_arrive_after_them(scenario, expected):
    assert scenario.score_in_new_state([*build_removal_batches(scenario), *scenario.events.items()]) == expected


def test_erasures_among_the_events_give_the_same_outputs_across_restarts(scenario, expected, tmp_path):
    batches = shuffle_inputs(scenario, 4)
    for start in range(2):
        score_batches(tmp_path, batches[start:-1:3], *scenario.settings, "shards=1")
    assert score_batches(tmp_path, [*batches[2:-1:3], batches[-1]], *scenario.settings) == expected


def test_a_restored_export_erases_the_events_that_arrive_later(scenario, expected, tmp_path, invoke_command):  # noqa: F811
    events = {topic: sorted(events, key=lambda event: event["ts"]) for topic, events in scenario.events.items()}
    older_events = [(topic, rows[: len(rows) * 2 // 3]) for topic, rows in events.items()]
    newer_events = [(topic, rows[len(rows) * 2 // 3 :]) for topic, rows in events.items()]
    score_batches(tmp_path / "old", [*older_events, *build_removal_batches(scenario)], *scenario.settings, "shards=1")
    assert invoke_command("export", "--state", "old", "--out", "export").exit_code == 0
    options = [word for assignment in (*scenario.settings, "shards=2") for word in ("--set", assignment)]
    assert invoke_command("replay", "export/*", "--state", "new", "--out", "out", *options).exit_code == 0
    assert score_batches(tmp_path / "new", newer_events, *scenario.settings) == expected


def test_the_event_files_of_evaluate_have_only_the_remaining_events(scenario, tmp_path):
    reader = InputReader(scenario.write_input_files(tmp_path), None, build_settings(*scenario.settings), REGISTRY)
    files = EventFiles(reader, *scenario.domain.event_kinds)
    remaining_events = remove_erased_events(scenario.events, scenario.erasures)
    for kind in scenario.domain.event_kinds:
        lines = [line for frame in files.iter_admitted_frames(kind) for line in encode_events(kind, frame)]
        expected_lines = encode_events(kind, decode_events(kind.topic, remaining_events[kind.topic]))
        assert list(map(json.loads, lines)) == list(map(json.loads, expected_lines))


@pytest.mark.kafka
def test_workers_erase_the_same_events_across_a_lost_disk(app):
    """The second worker has only the journal's links to show which of its events are covered."""
    scenarios = [build_erasure_scenario(name) for name in ("labor", "serving")]
    settings = [assignment for item in scenarios for assignment in item.settings[1:]]
    for index, state in enumerate(("first-disk", "empty-disk")):
        with app.start_worker(*settings, "domains=labor,serving", state=state) as worker:
            worker.wait_until_ready()
            for scenario in scenarios:
                app.produce_values("erasures", [] if index else scenario.erasures)
                for topic, events in scenario.events.items():
                    by_time = sorted(events, key=lambda event: event["ts"])
                    boundary = len(by_time) * 2 // 3
                    app.produce_values(topic, by_time[boundary:] if index else by_time[:boundary])
            worker.wait_until_settled()
            assert worker.stop() == 0
    for scenario in scenarios:
        for output in scenario.domain.outputs:
            expected_lines = compute_expected_outputs(scenario.domain_name)[output.name]
            assert sorted(app.read_table(output.name).values()) == sorted(expected_lines), output.name
