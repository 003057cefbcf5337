"""Sources map a user's records to events."""

import json
import random

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketrank.streams.inputs.files.line_blocks import FileReadError

from support.builders.input_decoding import (
    HIRE,
    NOW_MS,
    build_source,
    decode_unmapped,
    decode_with_source,
    list_outcomes,
    mutate_bytes,
)
from support.builders.input_files import read_chunks, write_and_read_chunks
from support.events import START_MS

BID_SOURCE = build_source(
    "ad-events",
    fields={"ts": "at", "type": "what", "user_id": "user.id", "cost": "bids[1].price", "line_item_id": r"line\.id"},
    constants={"advertiser_id": "a"},
    values={"type": {"Win": "impression", "7": "click"}},
    skip={"type": ["loss"], "user.test": [True]},
    units={"cost": "cpm", "value": "micros"},
    features={"os": "user.device.os", 'the "likes"': "user.likes"},
    categories={"a": "cars"},
)
USER = {"id": 42, "device": {"os": "ios"}, "likes": ["x", "y"]}
BID = {"at": START_MS, "what": "WIN", "user": USER, "bids": [{"price": 9}, {"price": 1.475}, 0], "line.id": "l"}
IMPRESSION = {
    "ts": START_MS,
    "type": "impression",
    "user_id": "42",
    "advertiser_id": "a",
    "category": "cars",
    "line_item_id": "l",
    "cost": 0.001475,
    "features": {"os": "ios", 'the "likes"': ["x", "y"]},
}
"""The event that `BID_SOURCE` maps `BID` to."""
EDGE_CASE_BIDS = [
    *(BID | {"what": what} for what in ("win", 7, 7.0, "7", " Loss", "click", "view", None, True, 1, ["win"])),
    *(BID | {"user": user} for user in (None, {}, [], {"id": True}, {"id": 4.5}, {"id": "u", "device": None})),
    *(BID | {"user": USER | {"test": test}} for test in (True, 1, False, "true")),
    *(BID | {"bids": bids} for bids in (None, [], [1, None], [1, {"price": -1}], [1, {"price": "2"}], {})),
]
CSV_WITH_EXTRA_COLUMNS = f"ts,type,Who,advertiser_id,category,line_item_id,OS,ip\n{START_MS},click,u,a,c,l,x,y"


def read_csv_events(directory, text, **settings):
    """Return the events that a source of ad events forwards for the CSV `text`."""
    chunks = write_and_read_chunks(directory / "a.csv", text.encode(), build_source("ad-events", **settings))
    return [json.loads(line) for chunk in chunks for line in chunk.batch.iter_json_events()]


def test_a_mapped_record_equals_the_unmapped_event():
    conversion_bid = BID | {"what": "conversion", "value": 2_500_000, "bids": None, "user": {"id": "u", "device": None}}
    conversion = IMPRESSION | {"type": "conversion", "value": 2.5, "cost": None, "user_id": "u", "features": {}}
    events = decode_with_source(BID_SOURCE, BID, BID | {"what": 7}, conversion_bid)
    assert [event["user_id"] for event in events] == ["42", "42", "u"]
    assert events == decode_unmapped("ad-events", IMPRESSION, IMPRESSION | {"type": "click"}, conversion)


def test_skipped_and_rejected_records_keep_their_indexes():
    records = [{"what": "loss"}, b"{", BID | {"user": {}}, BID, {"user": {"test": True}}, BID | {"user": {"id": True}}]
    assert decode_with_source(BID_SOURCE, *records) == [
        None,
        "record: Input data was truncated",
        "user_id: required, but missing",
        *decode_unmapped("ad-events", IMPRESSION),
        None,
        "user_id: expected int | str, got bool",
    ]


def test_the_forwarded_json_decodes_to_the_accepted_events():
    batch = BID_SOURCE.decode_json(list(map(msgspec.json.encode, EDGE_CASE_BIDS)), NOW_MS)
    events = [outcome for outcome in list_outcomes(batch, len(EDGE_CASE_BIDS)) if isinstance(outcome, dict)]
    assert len(events) > 10
    assert decode_unmapped("ad-events", *batch.iter_json_events()) == events


@pytest.mark.filterwarnings("error")
def test_an_unusual_or_corrupt_record_has_the_same_outcome_alone_and_in_any_batch():
    rng = random.Random(1)
    for _ in range(150):
        batch = rng.choices([*EDGE_CASE_BIDS, b"{"], k=4)
        batch += [mutate_bytes(rng, msgspec.json.encode(BID)) for _ in range(4)]
        rng.shuffle(batch)
        expected = [decode_with_source(BID_SOURCE, record)[0] for record in batch]
        assert decode_with_source(BID_SOURCE, *batch) == expected, batch


@pytest.mark.parametrize("replaced_value", [b'"ios"', b"42", b'"WIN"', b"1.475", b"1767225600000"])
def test_deep_nesting_and_huge_numbers_do_not_raise(replaced_value):
    payload = msgspec.json.encode(BID)
    nested_lists = [b"[" * depth + b"]" * depth for depth in range(800, 1010)]
    huge_numbers = [b"9" * 400, b"9" * 5000, b"1e999"]
    payloads = [payload.replace(replaced_value, value) for value in nested_lists + huge_numbers]
    outcomes = decode_with_source(BID_SOURCE, *payloads, payload)
    assert {type(outcome) for outcome in outcomes[: len(nested_lists)]} == {str}
    assert outcomes[-1:] == decode_unmapped("ad-events", IMPRESSION)


def test_a_constant_replaces_an_unmapped_field():
    source = build_source("applications", constants={"market": "m"})
    assert [event["market"] for event in decode_with_source(source, HIRE, HIRE | {"market": "other"})] == ["m", "m"]


def test_a_constant_is_the_default_of_a_mapped_field():
    source = build_source("applications", constants={"employer_id": "e"}, fields={"employer_id": "boss"})
    events = decode_with_source(source, HIRE, HIRE | {"boss": "b"}, HIRE | {"boss": ""})
    assert [event["employer_id"] for event in events] == ["e", "b", "e"]


def test_a_mapped_column_is_not_also_the_field_of_the_same_name(tmp_path):
    text = f"ts,type,user_id,advertiser_id,Category,Value,Event ID\n{START_MS},conversion,u,a,x,3,e\n"
    fields = {"cost": "Value", "line_item_id": "Event ID"}
    [event] = read_csv_events(tmp_path, text, constants={"category": "c"}, fields=fields)
    assert (event["cost"], event["line_item_id"], event["category"]) == (3, "e", "c")
    assert not {"value", "event_id", "features"} & event.keys()


def test_lookup_tables_match_integers_that_a_data_frame_wrote_as_floats(tmp_path):
    text = f"ts,type,user_id,advertiser_id,won\n{START_MS},2.0,1.0,7.0,0.0\n{START_MS},2.0,2.0,7.0,\n"
    settings = {"skip": {"won": [0]}, "values": {"type": {"2": "conversion"}}, "categories": {"7": "c"}}
    [event] = read_csv_events(tmp_path, text, **settings)
    assert (event["type"], event["user_id"], event["category"]) == ("conversion", "2", "c")


def test_an_unlisted_advertiser_requires_a_category_in_its_record():
    source = build_source("ad-events", categories={"a": "x", "7": "y"}, fields={"category": "topic"})
    topics_by_advertiser = {"a": "toys", 7: "toys", "b": "toys", "A": ""}
    records = [IMPRESSION | {"advertiser_id": key, "topic": topic} for key, topic in topics_by_advertiser.items()]
    *events, reason = decode_with_source(source, *records)
    assert [event["category"] for event in events] == ["x", "y", "toys"]
    assert reason == "category: the source lists none for the advertiser 'A'"


def test_paths_select_nested_parquet_columns(tmp_path):
    record = BID | {"bids": BID["bids"][:2], "user": USER | {"test": False}}
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    [chunk] = read_chunks(tmp_path / "a.parquet", BID_SOURCE)
    assert list_outcomes(chunk.batch, 1) == decode_unmapped("ad-events", IMPRESSION)


@pytest.mark.parametrize(("features", "expected"), [(None, {"OS": "x", "ip": "y"}), (["os"], {"os": "x"}), ([], {})])
def test_the_features_setting_selects_the_columns_of_a_flat_file(tmp_path, features, expected):
    source = build_source("ad-events", fields={"user_id": "who"}, features=features)
    [chunk] = write_and_read_chunks(tmp_path / "a.csv", CSV_WITH_EXTRA_COLUMNS.encode(), source)
    assert json.loads(chunk.batch.frame["features"].tolist()[0] or "{}") == expected


def test_a_flat_file_must_have_the_columns_that_the_source_names(tmp_path):
    with pytest.raises(FileReadError, match="ad-events needs the columns price"):
        read_csv_events(tmp_path, CSV_WITH_EXTRA_COLUMNS, fields={"user_id": "who", "cost": "price"})
