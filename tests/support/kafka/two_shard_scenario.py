"""A few events on two shards, for the tests in which another client changes a worker's topics."""

import zlib

from oracles.golden import make_ad_event, make_application
from support.embedded import score_batches
from support.events import DOMAINS, START_MS

SETTINGS = ("domains=labor,ads", "shards=2")
assert [zlib.crc32(scope) % 2 for scope in (b"d", b"c", b"default")] == [0, 1, 1]
EVENTS = {
    "ad-events": [make_ad_event(START_MS, "click", "A", category=category) for category in ("d", "c")],
    "applications": [make_application(1, "w", "hire")],
}
OUTPUT_NAMES = [output.name for domain_name in ("labor", "ads") for output in DOMAINS[domain_name].outputs]


def create_journal(app):
    """Create a journal whose `delete.retention.ms` makes the workers check their topics every 3 s."""
    app.create_topic(
        "journal", 2, cleanup_policy="compact", delete_retention_ms="12000", min_compaction_lag_ms="3600000"
    )


def post_and_settle(worker):
    """Post `EVENTS` to `worker`, and wait until they are scored."""
    worker.wait_until_ready()
    for topic, events in EVENTS.items():
        assert worker.post_events(topic, events).status_code == 200
    worker.wait_until_settled()


def compute_expected_outputs(app, events=EVENTS):
    """Return the outputs of the embedded runtime for `events`, which are lists by topic."""
    outputs = score_batches(app.directory / "replay", events.items())
    assert outputs["line-item-scores"]
    return {name: outputs[name] for name in OUTPUT_NAMES}


def read_outputs(app, ignored_records=()):
    """Return the values that compaction would leave on the outputs, without the (key, value) `ignored_records`."""
    records = [
        record for record in app.read_records(*OUTPUT_NAMES) if (record.key(), record.value()) not in ignored_records
    ]
    return {name: list(app.read_table(name, records).values()) for name in OUTPUT_NAMES}
