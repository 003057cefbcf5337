"""Builds event payloads, and decodes them into one comparable outcome for each record."""

import json

import msgspec

from marketrank.streams.config.source_settings import SourceSettings
from marketrank.streams.inputs.sources import Source

from support.events import DAY_MS, EVENT_KINDS, START_MS

NOW_MS = START_MS + 365 * DAY_MS
HOUR_MS = 3_600_000
HIRE = {"ts": START_MS, "job_id": "j", "worker_id": "w", "action": "hire"}
CLICK = {"ts": START_MS, "type": "click", "user_id": "u", "advertiser_id": "a", "category": "c", "line_item_id": "l"}
VALID_EVENTS = {
    "applications": HIRE,
    "reviews": {"ts": START_MS, "job_id": "j", "worker_id": "w", "stars": 4},
    "ad-events": CLICK,
    "erasures": {"ts": START_MS, "subject": "worker", "id": "w"},
}
OMITTED = object()
"""As an override, it removes the field."""

_MUTATION_FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\|-.e0 \t\0\xff\xc3'),
    *(b"\\ud800", b"\\u0000", b"null", b"9" * 30),
]


def encode_event(topic, **overrides):
    """Return the JSON of a valid event of `topic`, changed by `overrides`."""
    event = VALID_EVENTS[topic] | overrides
    return json.dumps({name: value for name, value in event.items() if value is not OMITTED}).encode()


def build_source(topic, **settings):
    return Source(EVENT_KINDS[topic], msgspec.convert(settings, SourceSettings))


def list_outcomes(batch, record_count):
    """Return, for each record, its event as a dict, its rejection reason, or None if it was skipped."""
    columns = {name: column.tolist() for name, column in (batch.frame or {}).items()}
    events = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert len(events) + len(batch.rejections) + len(batch.skipped_indexes) == record_count
    other_outcomes = dict.fromkeys(batch.skipped_indexes) | batch.rejections
    return [other_outcomes[index] if index in other_outcomes else events.pop(0) for index in range(record_count)]


def decode_with_source(source, *records):
    """Return the outcomes of `records`, which are payloads or values to encode as JSON."""
    payloads = [record if isinstance(record, bytes) else msgspec.json.encode(record) for record in records]
    return list_outcomes(source.decode_json(payloads, NOW_MS), len(records))


def decode_unmapped(topic, *records):
    """Return the outcomes of `records` on the kind's own topic."""
    return decode_with_source(_UNMAPPED_SOURCES[topic], *records)


def decode_event(topic, **overrides):
    """Return the outcome of a valid event of `topic`, changed by `overrides`."""
    [outcome] = decode_unmapped(topic, encode_event(topic, **overrides))
    return outcome


def mutate_bytes(rng, original):
    """Return `original` with one to three random insertions, replacements or deletions."""
    data = bytearray(original)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.randint(0, 2)] = rng.choice([*_MUTATION_FRAGMENTS, rng.randbytes(1), b"", b""])
    return bytes(data)


_UNMAPPED_SOURCES = {topic: Source(kind) for topic, kind in EVENT_KINDS.items()}
