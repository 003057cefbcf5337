"""A record's outcome does not depend on its batch, which selects the fast or the slow path. No input raises."""

import random

import pytest

from marketrank.models.ads.segments.feature_table import AdFeatureTable
from marketrank.models.schema.fields import AmountField, ChoiceField, IdField, IdListField, TimestampField

from support.builders.input_decoding import NOW_MS, OMITTED, VALID_EVENTS, decode_unmapped, encode_event, mutate_bytes
from support.events import EVENT_KINDS, START_MS

# The values of one group are similar, so a batch sampled from it may take the fast path.
EDGE_CASE_GROUPS = {
    TimestampField: [
        [
            *(START_MS, START_MS + 1, 10**12, 10**13 - 1, str(START_MS), f"0{START_MS}"),
            *(202401011230, 20240101123059, 2**63, 10**11),
        ],
        [START_MS // 1000, 10**8, 10**11 - 1, "1767225600", "١٧٦٧٢٢٥٦٠٠", 20240101, 0, -1],
        ["1767225600", "1767225600000", "20240101", "1767225600.5", " 1767225600", "1_767_225_600", 1.7e9],
        ["2026-01-01T00:00:00Z", "2026-01-01T05:30:00.9999+05:30", "1969-12-31T23:59:59.9995Z", "2026-01-01", ""],
        ["2026-01-01ß00:00:00Z", "2026-01-01z00:00Z", "2026-W01-4T00Z", "20240101.10e+01", "2026-01-01T00Z "],
        ["2026-01-01 00:00:00", "2025-12-31 24:00:00", "2025-12-31 23:59:60", "2026-01-01T00:00:01", "20240101"],
        ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-01:00", "2026-01-01T00:00:00Z"],
    ],
    IdField: [
        ["a", " a\n", "\xa0é", "", " ", None],
        ["a", 0, -7, 10**30, None],
        ["x" * 512, "x" * 513, "é" * 257, "a\0b", "\0"],
    ],
    ChoiceField: [["hire", "click", "conversion", "void", "worker"], ["Hire", " CLICK", "user ", ""]],
    AmountField: [
        [0, 1, 0.0000005, 0.0000015, 2.675, 1e9, None, "1.5", " 2 ", "-0"],
        [1, -1, "nan", "inf", "", 1e308, None],
    ],
    IdListField: [
        [["b", "a"], [1, "1"], [' é\n"', "[,", "[", ",", "]\n]"], [], [""], "a|b", "|", "", " ", None],
        [["a"], ["a\0"], "x" * 513],
    ],
}
FEATURE_GROUPS = [[{}, {"a": 1}, {"é": {"b": [1, None]}}, {"a": "{" * 199}, {"a": "[" * 200}], [{}, None, [], "", 0]]


def decode_individually(topic, payloads):
    return [decode_unmapped(topic, payload)[0] for payload in payloads]


@pytest.mark.parametrize(
    ("topic", "field"), [(topic, field) for topic in VALID_EVENTS for field in EVENT_KINDS[topic].fields]
)
def test_a_value_has_the_same_outcome_alone_and_in_any_batch(topic, field):
    rng = random.Random(1)
    value_groups = EDGE_CASE_GROUPS.get(type(EVENT_KINDS[topic].fields[field]), FEATURE_GROUPS)
    groups = [[encode_event(topic, **{field: value}) for value in (*values, OMITTED)] for values in value_groups]
    all_payloads = [payload for group in groups for payload in group]
    expected = dict(zip(all_payloads, decode_individually(topic, all_payloads), strict=True))
    batches = [rng.choices(group, k=rng.randint(2, 4)) for group in [*groups, all_payloads] for _ in range(40)]
    for batch in [*batches, all_payloads]:
        assert decode_unmapped(topic, *batch) == [expected[payload] for payload in batch], batch


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("topic", VALID_EVENTS)
def test_a_corrupt_event_has_the_same_outcome_alone_and_in_any_batch(topic):
    rng = random.Random(2)
    extra_fields = {"cost": 0.25, "skills": ["a", 1], "features": {"a": [1, "é"]}}
    originals = [encode_event(topic, ts=ts, **extra_fields) for ts in (START_MS, "2026-01-01T00:00:00.5+01:00")]
    for _ in range(300):
        batch = [mutate_bytes(rng, rng.choice(originals)) for _ in range(8)]
        assert decode_unmapped(topic, *batch) == decode_individually(topic, batch), batch


def test_every_accepted_feature_object_can_be_split_into_cells():
    rng = random.Random(3)
    original = '{"a": {"b": [1.5e3, "x|é", null, [true]], "c": {}}, "\\u00e9": "\\ud83d\\ude00", "d": -0}'.encode()
    deepest_objects = [b'{"a":' * 200 + b"1" + b"}" * 200, b'{"a":' + b"[" * 199 + b"]" * 199 + b"}"]
    objects = [*deepest_objects, *(mutate_bytes(rng, original) for _ in range(20_000))]
    prefix = encode_event("ad-events")[:-1] + b', "features": '
    frame, rejections = EVENT_KINDS["ad-events"].decode_payloads([prefix + value + b"}" for value in objects], NOW_MS)
    assert len(frame["ts"]) > 1000
    assert not rejections.keys() & {0, 1}
    assert len(AdFeatureTable(frame["features"]).list_profiles()) == len(frame["ts"])
