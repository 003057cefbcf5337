"""`purge` on a state directory, and the stored form of admin requests."""

from collections import Counter

import msgspec
import pytest

from marketrank.streams.engine.admin.admin_requests import AdminRequest, ClockRecord, Purge, SetClocks

from oracles.golden import make_ad_event, make_application
from support.builders.mixed_events import generate_mixed_events
from support.builders.windowed_events import list_stored_user_ids, make_click
from support.commands import run_command
from support.embedded import score_batches
from support.events import DAY_MS, START_MS


@pytest.mark.parametrize(
    ("admin_request", "stored_json"),
    [
        (Purge("ads", "cars"), b'{"type":"Purge","domain":"ads","scope":"cars"}'),
        (
            SetClocks([ClockRecord("ads", window_days=9)], beside_events=True),
            b'{"type":"SetClocks","clocks":[{"domain":"ads","window_days":9}],"beside_events":true,"time_keys":{}}',
        ),
    ],
    ids=["Purge", "SetClocks"],
)
def test_a_request_has_the_stored_form_of_earlier_releases(admin_request, stored_json):
    assert msgspec.json.encode(admin_request) == stored_json
    assert msgspec.json.decode(stored_json, type=AdminRequest) == admin_request


def test_purge_deletes_one_scope_and_its_stream_time_so_that_it_can_be_resent(tmp_path, invoke_command):
    events = generate_mixed_events(4)
    other_events = events | {"ad-events": [event for event in events["ad-events"] if event["category"] != "cars"]}
    misdated_event = make_ad_event(START_MS + 300 * DAY_MS, "click", "A", category="cars")
    score_batches(tmp_path / "state", [*events.items(), ("ad-events", [misdated_event])], "shards=1")
    assert invoke_command("purge", "ads", "cars", "--state", "state", "--yes").exit_code == 0
    assert score_batches(tmp_path / "state", []) == score_batches(tmp_path / "others", other_events.items())
    assert score_batches(tmp_path / "state", events.items()) == score_batches(tmp_path / "all", events.items())


def test_purge_deletes_the_retained_events_of_its_scope_alone(tmp_path, invoke_command):
    events = [make_click(day, category, category) for day in range(40) for category in ("purged", "kept")]
    score_batches(tmp_path / "state", [("ad-events", events)], "shards=1")
    assert invoke_command("purge", "ads", "purged", "--state", "state", "--yes").exit_code == 0
    assert Counter(list_stored_user_ids(tmp_path / "state")) == {"kept": 40}


def test_purge_refuses_a_scope_that_exists_only_in_another_domain(tmp_path, invoke_command):
    score_batches(tmp_path / "state", [("ad-events", [make_click(0, category="cars")])], "shards=1")
    result = invoke_command("purge", "labor", "cars", "--state", "state", "--yes")
    assert result.exit_code == 2
    assert 'holds nothing of the labor scope "cars"' in result.stderr


@pytest.mark.parametrize(("answer", "exit_status", "worker_count"), [("", 1, 1), ("y\n", 0, 0)], ids=["none", "yes"])
def test_purge_requires_confirmation(tmp_path, answer, exit_status, worker_count):
    score_batches(tmp_path, [("applications", [make_application(1, "w", "hire")])])
    assert run_command("purge", "labor", "default", "--state", tmp_path, input=answer).returncode == exit_status
    assert len(score_batches(tmp_path, [])["worker-scores"]) == worker_count
