"""Unknown JSON keys are counted and reported, so that input is not silently discarded."""

import json
from collections import Counter

import pytest

from support.builders.input_decoding import CLICK, build_source
from support.commands import run_command
from support.embedded import TIMERS_DISABLED
from support.events import START_MS, write_json_lines
from support.server_process import ServerProcess

FLAT_EVENTS = [CLICK | {"os": "ios", "age": 30}, CLICK | {"os": None}, CLICK]


@pytest.fixture
def event_file(tmp_path):
    return write_json_lines(tmp_path / "flat.jsonl", FLAT_EVENTS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    state_directory = tmp_path_factory.mktemp("serve") / "state"
    with ServerProcess("serve", state_directory, settings=["domains=ads,bids", *TIMERS_DISABLED]) as server:
        yield server.wait_until_ready()


def count_keys_twice(source, events):
    """Decode `events` twice, since the parser takes its fast path only for keys that it has seen before."""
    payloads = [json.dumps(event).encode() for event in events]
    return [source.decode_json(payloads, START_MS).ignored_keys for _ in range(2)]


@pytest.mark.parametrize("key", ["os", "device type", 'quo"te', "ignored0"])
def test_a_key_has_the_same_count_when_it_is_new_and_when_it_is_known(key):
    events = [CLICK | {key: 1}, CLICK | {key: {"a": None}}, CLICK]
    assert count_keys_twice(build_source("ad-events"), events) == [Counter({key: 2})] * 2


def test_a_source_counts_the_keys_that_it_does_not_map():
    source = build_source("ad-events", fields={"user_id": "who.id"}, features=["age"])
    events = [event | {"who": {"id": 1}} for event in FLAT_EVENTS]
    assert count_keys_twice(source, events) == [Counter({"user_id": 3, "os": 2})] * 2


def test_validate_reports_the_ignored_keys_as_json(event_file):
    [report] = json.loads(run_command("validate", event_file, "--json").stdout)
    assert report["ignored_keys"] == {"os": 2, "age": 1}


def test_validate_prints_the_ignored_keys(event_file):
    assert "ignored keys: os (2), age (1)" in run_command("validate", event_file).stdout


def test_replay_prints_the_ignored_keys(event_file, tmp_path):
    result = run_command("replay", event_file, "--state", tmp_path / "state", "--out", tmp_path / "out")
    assert result.returncode == 0
    assert "ignored keys: os (2), age (1)" in result.stderr


def test_the_status_and_a_metric_count_the_ignored_keys_of_posted_events(server):
    server.post_events("ad-events", FLAT_EVENTS)
    assert server.fetch_json("/v1/status")["ignored_keys"]["ad-events"] == {"os": 2, "age": 1}
    assert server.read_metric('marketrank_ignored_keys_total{key="os",topic="ad-events"}') == 2


def test_at_most_50_keys_are_named(server):
    bid = {"ts": START_MS, "keyword": "k", "bidder_id": "b", "bid": 1}
    server.post_events("bids", [bid | {f"key{index}": 1} for index in range(300)])
    counts = server.fetch_json("/v1/status")["ignored_keys"]["bids"]
    assert (len(counts), counts["(other)"]) == (51, 250)


@pytest.mark.parametrize(("typo", "cause"), [('"cost": 1,', "trailing comma"), ('"cost": NaN', "cost: ")])
def test_a_posted_array_with_one_syntax_error_is_rejected_whole(server, typo, cause):
    lines = [json.dumps(CLICK | {"category": "typo", "user_id": user, "cost": 1}) for user in "abc"]
    lines[1] = lines[1].replace('"cost": 1', typo)
    response = server.http.post("/v1/events/ad-events", content="[\n" + ",\n".join(lines) + "\n]")
    assert (response.status_code, response.json()["accepted"]) == (422, 0)
    assert cause in response.json()["reasons"][0]["reason"]
    assert "typo" not in [scope["scope"] for scope in server.fetch_json("/v1/scopes")["scopes"]]


@pytest.mark.kafka
def test_a_worker_counts_the_ignored_keys_of_its_input(app):
    with app.start_worker("domains=ads") as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", FLAT_EVENTS)
        worker.wait_until_settled()
        assert worker.fetch_json("/v1/status")["ignored_keys"] == {"ad-events": {"os": 2, "age": 1}}
