"""A worker on a real broker. What it commits must equal the outputs of `replay` for the same events."""

import csv
import gzip
import json
import random
import zlib

import psutil
import pytest

from oracles.golden import make_ad_event, make_application
from support.builders import event_generators
from support.commands import replay_files
from support.embedded import TIMERS_DISABLED, score_batches
from support.events import EVENT_KINDS, OUTPUTS, START_MS, list_record_keys
from support.kafka.faults import CODECS
from support.paths import require_real_data
from support.waiting import wait_until

pytestmark = pytest.mark.kafka
INPUT_PARTITION_COUNT = 12


def create_input_topics(app):
    for topic in EVENT_KINDS:
        app.create_topic(topic, INPUT_PARTITION_COUNT)


def read_field(app, output_name, key, field):
    """Return one field of the record that is published under `key`, or None if there is no such record."""
    encoded_key = json.dumps(key, separators=(",", ":")).encode()
    return json.loads(app.read_table(output_name).get(encoded_key, "{}")).get(field)


def read_csv_as_events(path, topic):
    """Return the rows of a gzipped CSV file as events, with the undeclared columns as features in reverse order."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        events = [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(file)]
    for event in events:
        features = {name: event.pop(name) for name in list(event) if name not in EVENT_KINDS[topic].fields}
        event["features"] = {name: int(cell) if cell.isdigit() else cell for name, cell in reversed(features.items())}
    return events


def test_a_worker_listens_on_loopback_only_and_stops_cleanly(app):
    with app.start_worker() as worker:
        worker.wait_until_ready()
        connections = psutil.Process(worker.process.pid).net_connections()
        addresses = [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]
        assert addresses == [("127.0.0.1", worker.port)]
        assert worker.http.get("/healthz").status_code == 200
        assert worker.stop() == 0
        assert "WARNING" not in worker.log_text
        assert "ERROR" not in worker.log_text


def test_shuffled_compressed_input_gives_the_records_of_replay_under_their_keys_and_partitions(app):
    rng = random.Random(5)
    events = {
        "applications": event_generators.generate_applications(rng, 1500, jobs=60),
        "reviews": event_generators.generate_reviews(rng, 200),
        "ad-events": event_generators.generate_ad_events(rng, 6000, users=400, days=40),
        "erasures": event_generators.generate_erasures(rng, 8, days=40),
    }
    special_ids = ["<script>", "=1+1", 'a/b"c']
    hire = {"ts": START_MS, "market": "special", "job_id": "j", "action": "hire"}
    events["applications"] += [hire | {"worker_id": worker_id} for worker_id in special_ids]
    create_input_topics(app)
    with app.start_worker() as worker:
        worker.wait_until_ready()
        for topic, batch in event_generators.shuffle_into_batches(rng, events, 10):
            app.produce_values(topic, batch, INPUT_PARTITION_COUNT, **{"compression.type": rng.choice(CODECS)})
        worker.wait_until_settled()

    expected = score_batches(app.directory / "replay", events.items())
    assert app.read_outputs() == expected
    records = app.read_records(*OUTPUTS)
    for name in OUTPUTS:
        expected_keys = list_record_keys(name, list(map(json.loads, expected[name])))
        assert [tuple(json.loads(key)) for key in app.read_table(name, records)] == expected_keys
    assert all(record.partition() == zlib.crc32(json.loads(record.key())[0].encode()) % 4 for record in records)
    worker_keys = map(json.loads, app.read_table("worker-scores", records))
    assert [worker_id for market, worker_id in worker_keys if market == "special"] == special_ids

    with app.start_worker(state="restored from the rewritten journal") as worker:
        worker.wait_until_settled()
    assert app.read_outputs() == expected


def test_real_files_sent_by_another_client_give_the_bytes_of_replay(app):
    paths = {"applications": require_real_data("se_travel.csv.gz"), "ad-events": require_real_data("bank.csv.gz")}
    create_input_topics(app)
    for topic, path in paths.items():
        events = read_csv_as_events(path, topic)
        events += events[::5]
        random.Random(2).shuffle(events)
        app.produce_values(topic, events, INPUT_PARTITION_COUNT)
    with app.start_worker("ads.window_days=1000") as worker:
        worker.wait_until_settled()
    expected = replay_files(app.directory, *paths.values(), settings=["ads.window_days=1000"])
    assert any(expected.values())
    assert app.read_outputs() == expected

    with app.start_worker(state="without a window setting") as worker:
        worker.wait_until_settled()
    assert app.read_outputs() == expected


def test_one_event_changes_the_scores_without_a_refresh(app):
    with app.start_worker(*TIMERS_DISABLED) as worker:
        worker.wait_until_ready()
        app.produce_values("applications", [make_application(1, "a", "reject"), make_application(1, "b", "reject")])
        clicks = [make_ad_event(1, "click", "A", cost=1), make_ad_event(1, "click", "B", "other", cost=1)]
        app.produce_values("ad-events", clicks)
        wait_until(lambda: read_field(app, "worker-scores", ["default", "a"], "rating") == 1)
        wait_until(lambda: read_field(app, "line-item-scores", ["c", "A"], "score") == 0.5)

        app.produce_values("applications", [make_application(2, "a", "hire")])
        assert worker.post_events("ad-events", [make_ad_event(2, "conversion", "A", value=4)]).status_code == 200
        wait_until(lambda: read_field(app, "worker-scores", ["default", "a"], "rating") == 17)
        wait_until(lambda: read_field(app, "line-item-scores", ["c", "A"], "score") == 0.975)
        assert read_field(app, "user-scores", ["c", "u"], "score") == 3.9
        assert not worker.fetch_json("/v1/status")["settled"]


def test_a_deferred_count_update_is_published_without_a_later_event(app):
    with app.start_worker(*TIMERS_DISABLED) as worker:
        worker.wait_until_ready().post_events("ad-events", [make_ad_event(1, "click", "B", cost=1)])
        # Impressions change only counts, so the shard defers them to its next full update.
        for index in range(30):
            worker.post_events("ad-events", [make_ad_event(3, "impression", "B", f"viewer {index}")])
        wait_until(lambda: read_field(app, "line-item-scores", ["c", "B"], "impressions") == 30)
        assert not worker.fetch_json("/v1/status")["settled"]


def test_a_restart_reuses_the_replica_and_republishes_only_a_deleted_output(app):
    with app.start_worker() as worker:
        worker.wait_until_ready()
        worker.post_events("applications", [make_application(1, f"w{index}", "hire") for index in range(200)])
        worker.wait_until_settled()
        worker.stop()
    outputs_before = app.read_outputs()
    published_count = len(app.read_records("worker-scores"))
    app.delete_topic("job-scores")
    with app.start_worker() as worker:
        worker.wait_until_settled()
        # Each of the four shards copies its new barrier, and a commit marker at the end of some of its partitions.
        assert 4 <= worker.read_metric('marketrank_restored_total{stage="copying"}') < 100 < published_count
    assert app.read_outputs() == outputs_before
    assert len(app.read_records("worker-scores")) == published_count
