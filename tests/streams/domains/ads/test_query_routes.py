"""The ads domain's routes, checked against its published segment records."""

import pytest

from support.web.http_queries import assert_error_response, get_json, post_json, simulate_event_dicts
from support.web.in_process_server import open_in_process_server


@pytest.fixture(scope="module")
def events():
    return [event for event in simulate_event_dicts("ads", 30_000)["ad-events"] if event["category"] == "travel"]


@pytest.fixture(scope="module")
def server(tmp_path_factory, events):
    state_directory = tmp_path_factory.mktemp("state")
    with open_in_process_server(state_directory, "domains=ads", events_by_topic={"ad-events": events}) as server:
        yield server


@pytest.fixture(scope="module")
def records(server):
    """The published segment records by (advertiser id, line item id)."""
    published = server.list_published_records("segments")
    return {(record["advertiser_id"], record["line_item_id"]): record for record in published}


def test_the_segments_of_a_category_are_its_published_record(server, records):
    assert get_json(server, "segments", category="travel") == records[None, None]


def test_a_new_line_item_inherits_the_segments_of_its_advertiser(server, records):
    advertiser_id = next(advertiser_id for advertiser_id, _ in records if advertiser_id)
    record = get_json(server, "segments", category="travel", advertiser_id=advertiser_id, line_item_id="new")
    assert record == records[advertiser_id, None] | {"line_item_id": "new"}


def test_a_new_advertiser_inherits_the_rules_of_its_category_without_their_roi(server, records):
    segments = get_json(server, "segments", category="travel", advertiser_id="new")["segments"]
    assert [segment["sql"] for segment in segments] == [segment["sql"] for segment in records[None, None]["segments"]]
    assert {segment["roi"] for segment in segments} == {None}


def test_an_audience_with_the_reach_of_the_best_segment_has_only_its_rule(server, records):
    best_segment = records[None, None]["segments"][0]
    audience = get_json(server, "audience", category="travel", reach=best_segment["reach"])["audience"]
    assert audience["rules"] == [best_segment["rule"]]


def test_a_user_is_matched_by_the_features_of_their_newest_event(server, events):
    newest_features_by_user = {event["user_id"]: event["features"] for event in events}
    matched_texts = set()
    for user_id, features in list(newest_features_by_user.items())[::150]:
        segment = post_json(server, "match", category="travel", user_id=user_id)["segment"]
        assert segment == post_json(server, "match", category="travel", user_id=user_id, features=features)["segment"]
        matched_texts.add(segment["text"])
    assert len(matched_texts) > 2


def test_the_features_of_the_simulated_high_rate_group_match_a_high_lift_segment(server):
    features = {"os": "ios", "visits": 9, "age": 30, "region": "west", "device": "phone"}
    assert post_json(server, "match", category="travel", features=features)["segment"]["lift"] > 2


@pytest.mark.parametrize(
    ("path", "body", "status_code", "detail_prefix"),
    [
        ("segments?category=travel&line_item_id=l", None, 422, "advertiser_id: required"),
        ("segments?category=travel&advertiser_id=", None, 422, "advertiser_id: expected an id"),
        ("match", {"category": "travel", "advertiser_id": " ", "features": {}}, 422, "advertiser_id: expected an id"),
        ("match", {"category": "travel"}, 422, "user_id: required"),
        ("match", {"category": "travel", "features": {"os": "\ud800"}}, 422, "features: "),
        ("match", {"category": "travel", "user_id": "unknown"}, 404, "the category has no such user"),
    ],
)
def test_an_invalid_query_names_the_field_and_the_cause(server, path, body, status_code, detail_prefix):
    assert_error_response(server, path, body, status_code, detail_prefix)
