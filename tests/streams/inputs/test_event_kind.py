"""The values that each field of an event accepts, and the reasons for rejecting others."""

import json

import pytest

from marketrank.models.columnar.frame import ABSENT
from marketrank.streams.inputs.record_parser import MAX_EVENT_BYTES

from support.builders.input_decoding import (
    HOUR_MS,
    NOW_MS,
    OMITTED,
    VALID_EVENTS,
    decode_event,
    decode_unmapped,
    encode_event,
)
from support.events import START_MS


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (42, "42"),
        ("42", "42"),
        ("042", "042"),
        (2**53 + 1, "9007199254740993"),
        ("NA", "NA"),
        (" \t42 ", "42"),
        ("Zoë B", "Zoë B"),
    ],
)
def test_an_id_is_a_string_without_surrounding_whitespace(value, expected):
    assert decode_event("applications", worker_id=value)["worker_id"] == expected


def test_a_timestamp_may_be_at_most_an_hour_ahead():
    assert decode_event("applications", ts=NOW_MS + HOUR_MS)["ts"] == NOW_MS + HOUR_MS
    assert decode_event("applications", ts=NOW_MS + HOUR_MS + 1).startswith("ts: ")


@pytest.mark.parametrize(
    ("topic", "field", "choices"),
    [
        ("applications", "action", "reject hide ignore shortlist interview hire applied retract"),
        ("ad-events", "type", "impression click conversion void"),
        ("erasures", "subject", "worker employer user bidder"),
    ],
)
def test_choices_ignore_case_and_surrounding_whitespace(topic, field, choices):
    def decode_choice(choice):
        return decode_event(topic, event_id="e", **{field: choice})[field]

    codes = [decode_choice(choice) for choice in choices.split()]
    assert [decode_choice(f" {choice.upper()} ") for choice in choices.split()] == codes
    assert len(set(codes)) == len(codes)


@pytest.mark.parametrize("value", [OMITTED, None, "", " "])
def test_an_empty_market_is_the_default_market(value):
    assert decode_event("applications", market=value)["market"] == "default"


@pytest.mark.parametrize("skills", ["sql|42", "sql| 42|sql", [42, "sql"]])
def test_a_list_may_be_a_string_separated_by_pipes(skills):
    assert decode_event("applications", skills=skills)["skills"] == '["42","sql"]'


@pytest.mark.parametrize(("cost", "cost_micros"), [(0, 0), (0.07, 70_000), (" 1.5", 1_500_000), (None, ABSENT)])
def test_money_is_stored_in_micros(cost, cost_micros):
    assert decode_event("ad-events", cost=cost)["cost"] == cost_micros


def test_only_a_conversion_has_a_value():
    assert decode_event("ad-events", type="conversion", value=2)["value"] == 2_000_000
    assert decode_event("ad-events", type="click", value=2)["value"] == ABSENT


@pytest.mark.parametrize("event_type", ["conversion", "void"])
def test_a_conversion_or_void_may_omit_its_line_item(event_type):
    assert decode_event("ad-events", type=event_type, line_item_id=OMITTED, event_id="e")["line_item_id"] == ""


def test_a_void_requires_an_event_id():
    assert decode_event("ad-events", type="void").startswith("event_id: ")


def test_unknown_keys_are_ignored():
    event = decode_event("applications", note={"any": ["thing"]})
    assert event["worker_id"] == "w"
    assert event == decode_event("applications")


@pytest.mark.parametrize("value", [OMITTED, None, "", " "])
@pytest.mark.parametrize(
    ("topic", "field"), [(topic, field) for topic, event in VALID_EVENTS.items() for field in event]
)
def test_a_required_field_cannot_be_missing_null_or_blank(topic, field, value):
    assert decode_event(topic, **{field: value}).startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("topic", "field", "invalid_values"),
    [
        ("applications", "ts", ["01/02/2024", "2026-02-30", "nan", True, [], 10**30, -(10**30), START_MS * 1000]),
        ("applications", "job_id", [4.5, True, ["j"], {}, "x" * 513, "é" * 257, "a\0b"]),
        ("applications", "action", ["hired", 5]),
        ("applications", "employer_id", [4.5, "x" * 513]),
        ("applications", "skills", [5, {}, [None], [["a"]], ["x" * 513]]),
        ("applications", "worker_skills", ["a|b\0"]),
        ("ad-events", "type", ["view"]),
        ("ad-events", "cost", [-0.01, "nan", "inf", "1,5", "$1", 1e10, True]),
        ("ad-events", "value", [-1e9 - 1, 1e9 + 1]),
        ("ad-events", "features", [[1], "age=3", 3, {"a": [[]] * 300}]),
        ("erasures", "subject", ["job"]),
        ("erasures", "id_sha256", ["abc", "0" * 64]),
    ],
)
def test_a_rejection_reason_names_its_field(topic, field, invalid_values):
    for value in invalid_values:
        assert decode_event(topic, **{field: value}).startswith((f"{field}: ", f"{field}[")), value


@pytest.mark.parametrize("literal", ["NaN", "Infinity", "-Infinity"])
def test_a_non_finite_literal_is_rejected_with_the_name_of_its_field(literal):
    assert json.dumps(float(literal)) == literal
    assert decode_event("ad-events", cost=float(literal)) == f"cost: expected a number that JSON has, got {literal}"


MALFORMED_PAYLOADS = {
    "empty": b"",
    "null": b"null",
    "array": b"[]",
    "truncated": b"{",
    "invalid UTF-8": b"\xff\xfe",
    "deeply nested": b'{"a":' + b"[" * 100_000,
    "oversized": encode_event("ad-events", a="x" * MAX_EVENT_BYTES),
}


@pytest.mark.parametrize("name", MALFORMED_PAYLOADS)
def test_a_malformed_payload_is_rejected_and_its_neighbors_are_accepted(name):
    payloads = [encode_event("ad-events"), MALFORMED_PAYLOADS[name], encode_event("ad-events", user_id="v")]
    previous_event, reason, next_event = decode_unmapped("ad-events", *payloads)
    assert (previous_event["user_id"], next_event["user_id"]) == ("u", "v")
    assert reason.startswith("record: ")
