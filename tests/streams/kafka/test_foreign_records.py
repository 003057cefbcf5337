"""Records that other producers write to the journal and the output topics are skipped and reported."""

import gzip
import json
import logging
from base64 import b64decode
from types import SimpleNamespace

import pytest

from marketrank.state import journal
from marketrank.state.store import Store
from marketrank.streams.inputs.json_encoding import encode_simulated_events
from marketrank.streams.kafka.foreign_records import JournalFilter, OutputFilter
from marketrank.streams.monitoring import metrics

from oracles.golden import make_ad_event
from support.embedded import score_batches
from support.events import DOMAINS, OUTPUTS, START_MS, write_json_lines
from support.kafka.two_shard_scenario import (
    EVENTS,
    SETTINGS,
    compute_expected_outputs,
    create_journal,
    post_and_settle,
    read_outputs,
)
from support.paths import FORMAT_1_FIXTURES
from support.waiting import wait_until

# Each of these (key, value) pairs is foreign in partition 0 of two.
FOREIGN_JOURNAL_RECORDS = [
    (b"test", b"test"),
    (b"\xff\xfe", b"x"),
    (b"frame/x", b"x"),
    (b"frame/ad-events/x", b"x"),
    (b"mark/", b"x"),
    (b"mark/ads/\xff", b"{}"),
    (b"mark/x/d", b"{}"),
    (b"order/x", b"x"),
    (b"header2", b"x"),
    (b"mark/ads/c", b'{"clock_ms":1790000000000}'),
]
FOREIGN_KEY_OUTPUT_RECORDS = [
    (b"test", b"test"),
    (b"\xff\xfe", b"x"),
    (b"[]", b"{}"),
    (b'["d"]', b'{"category":"d"}'),
    (b'["d",7]', b'{"category":"d"}'),
    (b'["d",null]', b'{"category":"d"}'),
    (b'["d","A","B","C"]', b'{"category":"d"}'),
    (b'["c","A"]', b'{"category":"c"}'),
]
FOREIGN_VALUE_OUTPUT_RECORDS = [(b'["d","A"]', b"garbage"), (b'["d","gone"]', b"[1]")]
FOREIGN_RECORDS_BY_TOPIC = {
    "journal": FOREIGN_JOURNAL_RECORDS,
    "line-item-scores": FOREIGN_KEY_OUTPUT_RECORDS + FOREIGN_VALUE_OUTPUT_RECORDS,
}


def make_records(pairs):
    return [SimpleNamespace(key=key, value=value, offset=offset) for offset, (key, value) in enumerate(pairs)]


def read_foreign_count(worker, topic):
    return worker.read_metric(f'marketrank_foreign_records_total{{topic="{topic}"}}')


@pytest.mark.parametrize(
    "record", [*FOREIGN_JOURNAL_RECORDS, (None, b"x"), (b"", b"x"), (b"barrier", b"x"), (b"header\n", b"")]
)
def test_a_foreign_journal_record_is_dropped(record):
    assert JournalFilter("a.journal", 0, DOMAINS, 2).filter_records(make_records([record])) == []


@pytest.mark.parametrize(
    "key",
    [None, b"", b"[" * 100_000, b'["d", "A"]', b'["d","\\u0000"]', b'["d","\xff"]', b'{"d":1}', b'["d","A","B"]'],
    ids=lambda key: repr(key)[:20],
)
def test_a_foreign_output_key_is_dropped(key):
    output_filter = OutputFilter(OUTPUTS["user-scores"], "a.user-scores", 0, 2)
    assert output_filter.filter_records(make_records([(key, b'{"category":"d"}')])) == {}


@pytest.mark.parametrize(("key", "is_accepted"), [(b'["d","A","advertiser"]', True), (b'["d","A",null]', False)])
def test_a_line_item_key_may_end_in_an_advertiser_id(key, is_accepted):
    output_filter = OutputFilter(OUTPUTS["line-item-scores"], "a.line-item-scores", 0, 2)
    assert (key in output_filter.filter_records(make_records([(key, b'{"category":"d"}')]))) == is_accepted


def test_retained_frames_and_the_records_of_a_later_release_are_accepted():
    keys = [journal.make_retained_key("bids", START_MS), journal.make_frame_key("new-topic"), b"mark/new/a/b\n"]
    records = make_records([(key, b'{"clock_ms":1}') for key in keys])
    assert JournalFilter("a.journal", 0, DOMAINS, 1).filter_records(records) == records


def test_every_journal_record_of_the_first_release_is_accepted():
    with gzip.open(FORMAT_1_FIXTURES / "journal.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    assert rows
    for partition in {row["partition"] for row in rows}:
        partition_rows = [row for row in rows if row["partition"] == partition]
        records = make_records(
            (row["key"].encode(), row["value"] and b64decode(row["value"])) for row in partition_rows
        )
        assert JournalFilter("a.journal", partition, DOMAINS).filter_records(records) == records


def test_every_record_that_a_domain_publishes_is_accepted(tmp_path):
    batches = [
        (kind.topic, list(map(json.loads, lines)))
        for domain in DOMAINS.values()
        for kind, lines in encode_simulated_events(domain, 6000, 1)
    ]
    score_batches(tmp_path, batches, "shards=1", "serving.scheme=logit")
    with Store.open(tmp_path, None) as store:
        for name, output in OUTPUTS.items():
            table = dict(store.scan_records(0, name))
            assert table, name
            assert OutputFilter(output, name, 0, 1).filter_records(make_records(table.items())) == table, name


def test_many_foreign_records_are_all_counted_but_their_log_lines_are_rate_limited(caplog):
    def get_count():
        return metrics.REGISTRY.get_sample_value("marketrank_foreign_records_total", {"topic": "journal"}) or 0

    count_before = get_count()
    with caplog.at_level(logging.WARNING):
        JournalFilter("flooded.journal", 0, DOMAINS).filter_records(make_records([(b"test", b"")] * 1000))
    assert get_count() - count_before == 1000
    assert len(caplog.records) == 11


@pytest.mark.kafka
def test_a_running_worker_reports_foreign_records_and_repairs_its_outputs(app):
    create_journal(app)
    later_event = make_ad_event(START_MS + 1, "click", "B", category="d")
    expected = compute_expected_outputs(app, EVENTS | {"ad-events": [*EVENTS["ad-events"], later_event]})
    with app.start_worker(*SETTINGS) as worker:
        post_and_settle(worker)
        offsets = {topic: app.produce_keyed(topic, records) for topic, records in FOREIGN_RECORDS_BY_TOPIC.items()}
        result = app.run_command("send", write_json_lines(app.directory / "later.jsonl", [later_event]))
        assert (result.returncode, result.stdout, result.stderr) == (0, "1 sent, 0 refused\n", "")
        for topic, topic_offsets in offsets.items():
            for offset in topic_offsets:
                wait_until(lambda text=f"{app.id}.{topic} partition 0 offset {offset}:": text in worker.log_text, 30)
            assert read_foreign_count(worker, topic) == len(topic_offsets)
        assert "failed" not in worker.log_text
        wait_until(lambda: read_outputs(app, FOREIGN_KEY_OUTPUT_RECORDS) == expected, 30)


@pytest.mark.kafka
def test_foreign_records_stop_no_restore_export_or_purge(app):
    with app.start_worker(*SETTINGS) as worker:
        post_and_settle(worker)
        worker.stop()
    offsets = {topic: app.produce_keyed(topic, records) for topic, records in FOREIGN_RECORDS_BY_TOPIC.items()}
    with app.start_worker(*SETTINGS, state="empty") as worker:
        worker.wait_until_settled()
        for topic, topic_offsets in offsets.items():
            assert f"{app.id}.{topic} partition 0 offset {topic_offsets[0]}:" in worker.log_text
        assert read_outputs(app, FOREIGN_KEY_OUTPUT_RECORDS) == compute_expected_outputs(app)

        assert app.run_command("export", "--out", app.directory / "export").returncode == 0
        assert len((app.directory / "export/ad-events.jsonl").read_text().splitlines()) == 2
        assert "1790000000000" not in (app.directory / "export/clocks.jsonl").read_text()

        assert app.run_command("purge", "ads", "d", "--yes").returncode == 0
        worker.wait_until_settled()
    lines = read_outputs(app, FOREIGN_KEY_OUTPUT_RECORDS)["line-item-scores"]
    assert [json.loads(line)["category"] for line in lines] == ["c"]


@pytest.mark.kafka
def test_foreign_records_that_the_first_release_copied_to_disk_are_deleted(app):
    with app.start_worker(*SETTINGS) as worker:
        post_and_settle(worker)
        worker.stop()
    with Store.open(app.directory / "worker", None) as store:
        progress = json.loads(store.get_value(0, "progress", b""))
        old_progress = {field: progress[field] for field in ("offsets", "header_offset", "level_at_ms")}
        tables = {topic: dict(records) for topic, records in FOREIGN_RECORDS_BY_TOPIC.items()}
        store.write_tables(0, tables | {"progress": {b"": json.dumps(old_progress).encode()}})
    with app.start_worker(*SETTINGS) as worker:
        worker.wait_until_settled()
        for topic, records in FOREIGN_RECORDS_BY_TOPIC.items():
            assert read_foreign_count(worker, topic) == len(records)
    assert read_outputs(app) == compute_expected_outputs(app)


@pytest.mark.kafka
def test_foreign_dead_letters_are_skipped_and_reported(app):
    for name in ("journal", "dead-letters"):
        app.create_topic(name, 1)
    value_without_source = b'{"source":[],"reason":"","text":"","bytes":"","size":0,"cut":false}'
    app.produce_values("dead-letters", [b"test", b'{"reason":"\xff"}', value_without_source])
    result = app.run_command("dead-letters", "list")
    assert (result.returncode, result.stdout.strip()) == (0, "0 dead letters")
    assert result.stderr.count(f"{app.id}.dead-letters partition 0 offset") == 3
