"""What the stored frames hold after a refresh has rewritten them."""

from hashlib import sha256

import pytest

from marketrank.state import frame_codec
from marketrank.state.journal import JOURNAL, make_frame_prefix
from marketrank.streams.config.settings import DEFAULT_SHARDS
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.removal.erasure_records import Link, decode_erasure_frame

from oracles.golden import make_ad_event, make_application, make_golden_applications
from support.embedded import score_batches
from support.events import START_MS, parse_records

WORKER_DIGEST = sha256(b"D").hexdigest()


def read_stored_frames(state_directory, topic):
    with open_store(state_directory) as store:
        return [
            frame_codec.decode_frame(blob)
            for shard_index in range(DEFAULT_SHARDS)
            for _, blob in store.scan_records(shard_index, JOURNAL, make_frame_prefix(topic))
        ]


def list_stored_values(state_directory, topic, field):
    return sorted(value for frame in read_stored_frames(state_directory, topic) for value in frame[field].tolist())


def get_job_counts(outputs):
    return {worker_id: record["jobs"] for (_, worker_id), record in parse_records(outputs, "worker-scores").items()}


@pytest.fixture(params=[{"id": "D"}, {"id_sha256": WORKER_DIGEST}], ids=["by id", "by hash"])
def outputs_after_erasure(request, tmp_path):
    """Score the golden applications in `tmp_path`, and then erase worker D up to their last event."""
    score_batches(tmp_path, [("applications", make_golden_applications())])
    return score_batches(tmp_path, [("erasures", [{"ts": 4, "subject": "worker", **request.param}])])


def test_small_frames_are_merged(tmp_path):
    worker_ids = [f"w{index:03}" for index in range(100)]
    events = [make_application(START_MS + index, worker_id, "hire") for index, worker_id in enumerate(worker_ids)]
    score_batches(tmp_path, [("applications", [event]) for event in events])
    assert len(read_stored_frames(tmp_path, "applications")) == 1
    assert list_stored_values(tmp_path, "applications", "worker_id") == worker_ids


def test_duplicates_are_deleted_but_corrections_stay(tmp_path):
    events = [make_application(1, "w", "interview"), make_application(2, "w", "hire")]
    for _ in range(3):
        score_batches(tmp_path, [("applications", events * 2)])
    assert list_stored_values(tmp_path, "applications", "ts") == [1000, 2000]


def test_events_that_a_later_one_with_the_same_event_id_supersedes_are_deleted(tmp_path):
    clicks = [make_ad_event(ts, "click", "A", f"u{index}", event_id="x") for index in range(1500) for ts in (1, 2)]
    for _ in range(3):
        score_batches(tmp_path, [("ad-events", clicks)])
    assert list_stored_values(tmp_path, "ad-events", "ts") == [2000] * 1500


def test_the_events_of_an_erased_worker_are_deleted_even_if_they_are_resent(outputs_after_erasure, tmp_path):
    assert get_job_counts(outputs_after_erasure) == {"A": 3, "B": 4, "C": 3}
    assert set(list_stored_values(tmp_path, "applications", "worker_id")) == set("ABC")
    assert score_batches(tmp_path, [("applications", make_golden_applications())]) == outputs_after_erasure
    assert set(list_stored_values(tmp_path, "applications", "worker_id")) == set("ABC")


@pytest.mark.usefixtures("outputs_after_erasure")
def test_every_shard_stores_only_the_hash_of_an_erased_id(tmp_path):
    frames = read_stored_frames(tmp_path, "erasures")
    assert all(set(frame) == {"ts", "subject", "id_sha256"} for frame in frames)
    records = [record for frame in frames for record in decode_erasure_frame(frame)]
    assert [record.hex_digest for record in records if not isinstance(record, Link)] == [WORKER_DIGEST] * DEFAULT_SHARDS


@pytest.mark.usefixtures("outputs_after_erasure")
def test_an_event_after_the_time_of_an_erasure_counts(tmp_path):
    assert "D" in get_job_counts(score_batches(tmp_path, [("applications", [make_application(5, "D", "hire")])]))


def test_an_erased_employer_is_blanked_and_their_actions_stay(tmp_path):
    score_batches(tmp_path, [("applications", make_golden_applications())])
    outputs = score_batches(tmp_path, [("erasures", [{"ts": 9, "subject": "employer", "id": "e2"}])])
    assert parse_records(outputs, "employer-scores").keys() == {("default", "e1")}
    assert list_stored_values(tmp_path, "applications", "employer_id") == [""] * 6 + ["e1"] * 7
