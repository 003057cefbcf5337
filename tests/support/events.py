"""The declarations of all domains, and conversions of test events and output records."""

import json
from collections import Counter
from datetime import datetime

from marketrank.streams.domains import create_registry
from marketrank.streams.inputs.sources import Source
from marketrank.streams.wall_clock import get_wall_time_ms

REGISTRY = create_registry()
DOMAINS = REGISTRY.by_name
EVENT_KINDS = REGISTRY.event_kinds
OUTPUTS = REGISTRY.outputs
PLAIN_SOURCES = [Source(kind) for kind in EVENT_KINDS.values()]
START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
DAY_MS = 86_400_000


def write_json_lines(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def decode_events(topic, events):
    """Return the frame of `events`, which are dicts and must all be valid."""
    payloads = [json.dumps(event).encode() for event in events]
    frame, rejections = EVENT_KINDS[topic].decode_payloads(payloads, get_wall_time_ms())
    assert not rejections
    return frame


def parse_records(outputs, output_name):
    """Return one output's records by key, with `last_ts` in epoch milliseconds. `outputs` has lines of JSON."""
    records = [json.loads(line) for line in outputs[output_name]]
    for record in records:
        if record.get("last_ts"):
            record["last_ts"] = round(datetime.fromisoformat(record["last_ts"]).timestamp() * 1000)
    return dict(zip(list_record_keys(output_name, records), records, strict=True))


def list_record_keys(output_name, records):
    """Return the key that each record is published under. Records whose keys collide append their qualifier."""
    output = OUTPUTS[output_name]
    keys = [tuple(record[field] for field in output.key_fields) for record in records]
    key_counts = Counter(keys)
    return [
        (*key, record[output.qualifier_field]) if key_counts[key] > 1 else key
        for key, record in zip(keys, records, strict=True)
    ]
