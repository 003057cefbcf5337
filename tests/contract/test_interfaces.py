"""The library, files, an export, HTTP and Kafka give the same records for the same events."""

import json

import pytest

from support.builders.event_generators import shuffle_into_batches
from support.commands import replay_files, run_command
from support.domain_cases import load_domain_case
from support.embedded import score_batches
from support.events import list_record_keys
from support.scenarios import SIMULATED, build_scenario
from support.server_process import ServerProcess

FAST_TIMERS = ("refresh_seconds=0.1", "retrain_seconds=0.1")


def select_domain_outputs(scenario, outputs):
    return {output.name: outputs[output.name] for output in scenario.domain.outputs}


def index_by_key(output_name, records):
    return dict(zip(list_record_keys(output_name, records), records, strict=True))


def fetch_record(server, output, record):
    fields = (*output.key_fields, output.qualifier_field)
    query = {field: record[field] for field in fields if record.get(field) is not None}
    return server.http.get(f"/v1/{output.name}", params=query).content


@pytest.mark.parametrize("seed", range(3))
def test_the_library_gives_the_published_records(domain_name, seed):
    compute_library_records = load_domain_case(domain_name).compute_library_records
    if not compute_library_records:
        pytest.skip("the domain has no library")
    scenario = build_scenario(domain_name, seed)
    outputs = scenario.score_in_new_state(scenario.events.items())
    library_outputs = compute_library_records(scenario.events)
    assert any(library_outputs.values())
    for name, records in library_outputs.items():
        assert index_by_key(name, records) == index_by_key(name, [json.loads(line) for line in outputs[name]]), name


def test_replay_writes_the_published_records(sampled_scenario, tmp_path):
    scenario = sampled_scenario
    outputs = replay_files(tmp_path, *scenario.write_input_files(tmp_path), settings=scenario.settings)
    assert outputs == scenario.expected_outputs


def test_an_export_restores_the_published_records_with_another_shard_count(sampled_scenario, tmp_path):
    scenario = sampled_scenario
    score_batches(tmp_path / "source", scenario.inputs.items(), *scenario.settings, "shards=2")
    assert run_command("export", "--state", tmp_path / "source", "--out", tmp_path / "export").returncode == 0
    # The export holds the windows, so they need not be given again.
    settings = [assignment for assignment in scenario.settings if ".window_days=" not in assignment]
    outputs = replay_files(tmp_path, *(tmp_path / "export").iterdir(), settings=[*settings, "shards=3"])
    assert outputs == scenario.expected_outputs


def test_posted_events_give_the_published_records_over_http(domain_name, tmp_path):
    scenario = build_scenario(domain_name, SIMULATED)
    rng = scenario.create_rng()
    with ServerProcess("serve", tmp_path / "state", settings=[*scenario.settings, *FAST_TIMERS]) as server:
        server.wait_until_ready()
        for topic, events in shuffle_into_batches(rng, scenario.inputs, 3):
            assert server.post_events(topic, events).status_code == 200
        server.wait_until_settled()
        for output in scenario.domain.outputs:
            lines = scenario.expected_outputs[output.name]
            for line in rng.sample(lines, min(len(lines), 20)):
                assert fetch_record(server, output, json.loads(line)) == line


@pytest.mark.kafka
def test_workers_publish_the_same_records_across_a_lost_disk(domain_name, app):
    scenario = build_scenario(domain_name, SIMULATED)
    batches = shuffle_into_batches(scenario.create_rng(), scenario.inputs, 2)
    for index, state in enumerate(("first-disk", "empty-disk")):
        with app.start_worker(*scenario.settings, state=state) as worker:
            worker.wait_until_ready()
            for topic, events in batches[index::2]:
                app.produce_values(topic, events, partitions=4)
            worker.wait_until_settled()
            assert worker.stop() == 0
    published = {output.name: sorted(app.read_table(output.name).values()) for output in scenario.domain.outputs}
    expected = select_domain_outputs(scenario, scenario.expected_outputs)
    assert published == {name: sorted(lines) for name, lines in expected.items()}
