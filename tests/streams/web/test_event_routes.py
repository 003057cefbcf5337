"""`POST /v1/events/{topic}`: body formats, receipts, and the incremental update that precedes the response."""

import json
from codecs import BOM_UTF8

import pytest

from marketrank.streams.monitoring import metrics

from oracles.golden import make_ad_event, make_application
from support.events import START_MS
from support.web.http_queries import assert_error_response, get_json
from support.web.in_process_server import open_in_process_server

ATS_SOURCE_SETTINGS = [
    "sources.ats.kind=applications",
    "sources.ats.fields.worker_id=who.id",
    "sources.ats.values.action.offer=hire",
    "sources.ats.skip.action=viewed",
]
VALID_EVENT = make_application(START_MS, "a", "hire", market="formats")
INVALID_EVENT = VALID_EVENT | {"action": "hired"}
MIXED_BODY = BOM_UTF8 + f"{json.dumps(VALID_EVENT)}\r\n\r\n{json.dumps(INVALID_EVENT)}\n".encode() + b"\xff"
"""A valid line, a blank line, a line with an unknown action and a line that is not UTF-8."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that never refreshes. Each test uses its own scope."""
    with open_in_process_server(tmp_path_factory.mktemp("state"), *ATS_SOURCE_SETTINGS) as server:
        yield server


def make_ats_record(action):
    return make_application(START_MS, None, action, market="ats", who={"id": 7})


def read_application_count(outcome):
    return metrics.REGISTRY.get_sample_value("marketrank_events_total", {"topic": "applications", "outcome": outcome})


def test_a_hire_changes_worker_scores_without_a_refresh(server):
    def get_ratings():
        return [get_json(server, "worker-scores", market="hire", worker_id=name)["rating"] for name in "ab"]

    server.post_events("applications", [make_application(START_MS, name, "reject", market="hire") for name in "ab"])
    assert get_ratings() == [1, 1]

    server.post_events("applications", [make_application(START_MS, "a", "hire", market="hire")])

    # Workers with equal ratings each have an expected score of 0.5, so the winner gains 32 × 0.5.
    assert get_ratings() == [17, -15]
    assert get_json(server, "status")["settled"] is False


def test_a_conversion_changes_user_and_line_item_scores_without_a_refresh(server):
    def get_line_item_scores():
        return [get_json(server, "line-item-scores", category="c", line_item_id=name)["score"] for name in "AB"]

    server.post_events("ad-events", [make_ad_event(START_MS, "click", name, f"u{name}", cost=1) for name in "AB"])
    assert get_line_item_scores() == [0.5, 0.5]
    assert server.http.get("/v1/user-scores?category=c&user_id=uA").status_code == 404

    server.post_events("ad-events", [make_ad_event(START_MS, "conversion", "A", "uA", value=4)])

    # Line item A has all of the return: 0.95 + 0.05 / 2. Its user has an ROI of 4.
    assert get_line_item_scores() == [0.975, 0.025]
    assert get_json(server, "user-scores", category="c", user_id="uA")["score"] == 3.9


def test_a_single_object_may_span_lines(server):
    receipt = server.http.post("/v1/events/applications", content=json.dumps(VALID_EVENT, indent=2)).json()
    assert (receipt["accepted"], receipt["refused"]) == (1, 0)


def test_the_receipt_of_an_array_has_the_positions_of_rejected_events(server):
    receipt = server.http.post("/v1/events/applications", json=[VALID_EVENT, INVALID_EVENT, 7]).json()
    assert receipt["accepted"] == 1
    assert [reason["line"] for reason in receipt["reasons"]] == [2, 3]


def test_the_receipt_of_json_lines_has_the_numbers_of_rejected_lines(server):
    response = server.http.post("/v1/events/applications", content=MIXED_BODY)
    receipt = response.json()
    assert (response.status_code, receipt["accepted"], receipt["refused"]) == (200, 1, 2)
    rejected_fields = {reason["line"]: reason["reason"].partition(":")[0] for reason in receipt["reasons"]}
    assert rejected_fields == {3: "action", 4: "record"}


def test_the_metrics_count_accepted_and_rejected_events(server):
    accepted_count = read_application_count("accepted")
    rejected_count = read_application_count("refused")
    server.http.post("/v1/events/applications", content=MIXED_BODY)
    assert read_application_count("accepted") == accepted_count + 1
    assert read_application_count("refused") == rejected_count + 2


def test_a_post_to_a_source_applies_its_mapping(server):
    receipt = server.post_events("ats", map(make_ats_record, ("viewed", "offer", "lost"))).json()
    assert (receipt["accepted"], receipt["skipped"]) == (1, 1)
    assert [reason["line"] for reason in receipt["reasons"]] == [3]
    assert get_json(server, "worker-scores", market="ats", worker_id="7")["hires"] == 1


def test_a_post_of_only_skipped_records_succeeds(server):
    assert server.post_events("ats", [make_ats_record("viewed")]).status_code == 200


def test_a_post_of_only_invalid_events_returns_422(server):
    assert server.post_events("applications", [{}]).status_code == 422


def test_a_post_to_an_unknown_topic_returns_404(server):
    assert server.post_events("clicks", [{}]).status_code == 404


def test_an_empty_post_accepts_no_events(server):
    assert server.post_events("applications", []).json()["accepted"] == 0


def test_a_post_with_too_many_events_returns_413(server):
    assert_error_response(server, "events/applications", [0] * 400_001, 413, "expected at most 400,000 events")
