"""What an erasure event stores, and which other events its fields select."""

from hashlib import sha256

from support.builders.input_decoding import CLICK, HIRE, OMITTED, decode_event
from support.embedded import score_batches
from support.events import DAY_MS, START_MS, parse_records

ID_HASH = sha256("Zoë".encode()).hexdigest()


def build_erasure(subject, subject_id):
    return {"ts": START_MS, "subject": subject, "id": subject_id}


def test_an_erasure_stores_only_the_hash_of_its_id():
    erasure = decode_event("erasures", id=" Zoë ")
    assert erasure["id_sha256"].strip() == ID_HASH
    assert "Zoë" not in erasure.values()


def test_an_erasure_may_give_the_hash_in_place_of_the_id():
    assert decode_event("erasures", id=OMITTED, id_sha256=ID_HASH) == decode_event("erasures", id="Zoë")


def test_an_erasure_removes_events_up_to_its_time_even_if_they_arrive_later(tmp_path):
    hires = [HIRE | {"ts": START_MS + offset_ms, "job_id": f"j{offset_ms}"} for offset_ms in (-1, 0, 1)]
    outputs = score_batches(tmp_path, [("erasures", [build_erasure("worker", "w")]), ("applications", hires)])
    assert list(parse_records(outputs, "job-scores")) == [("default", "j1")]


def test_erasing_an_employer_keeps_the_actions(tmp_path):
    batches = [("applications", [HIRE | {"employer_id": "e"}]), ("erasures", [build_erasure("employer", "e")])]
    outputs = score_batches(tmp_path, batches)
    assert parse_records(outputs, "job-scores")["default", "j"]["employer_id"] is None
    assert parse_records(outputs, "worker-scores")["default", "w"]["hires"] == 1
    assert not outputs["employer-scores"]


def test_an_erased_event_still_counts_for_stream_time(tmp_path):
    old_click = CLICK | {"ts": START_MS - 40 * DAY_MS, "user_id": "other"}
    assert score_batches(tmp_path / "alone", [("ad-events", [old_click])])["line-item-scores"]
    batches = [("erasures", [build_erasure("user", "u")]), ("ad-events", [old_click, CLICK])]
    assert not score_batches(tmp_path / "erased", batches)["line-item-scores"]
