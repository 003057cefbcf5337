"""A worker creates its topics, and exits with an explanation if the journal is not as it must be."""

import pytest
from confluent_kafka.admin import NewPartitions

from oracles.golden import make_ad_event
from support.events import DAY_MS, EVENT_KINDS, OUTPUTS, START_MS

pytestmark = pytest.mark.kafka
SETTINGS = ("domains=ads",)


@pytest.fixture
def used_app(app):
    """A deployment with four shards, whose worker has read one event and stopped."""
    with app.start_worker(*SETTINGS) as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", [make_ad_event(START_MS, "click", "A")])
        worker.wait_until_settled()
        worker.stop()
    return app


def get_startup_error(app, *settings, state="worker"):
    """Start a worker, which must exit with status 2, and return its last log line."""
    with app.start_worker(*SETTINGS, *settings, state=state) as worker:
        assert worker.process.wait(120) == 2
        return worker.log_text.splitlines()[-1]


def test_a_worker_creates_its_topics(app):
    with app.start_worker("shards=3") as worker:
        worker.wait_until_ready()
        assert worker.read_metric("marketrank_shards") == 3
    partition_counts = {name: len(topic.partitions) for name, topic in app.list_topics().items()}
    assert partition_counts == dict.fromkeys([*EVENT_KINDS, *OUTPUTS, "journal"], 3) | {"dead-letters": 1}
    assert {app.get_topic_config(name)["cleanup.policy"] for name in [*OUTPUTS, "journal"]} == {"compact"}
    assert app.get_topic_config("dead-letters")["retention.ms"] == str(14 * DAY_MS)


def test_a_changed_shard_count_is_rejected(used_app):
    message = get_startup_error(used_app, "shards=5")
    assert "shards is set to 5" in message
    assert "stored in 4" in message


def test_a_journal_with_added_partitions_is_rejected_but_can_be_exported(used_app):
    app = used_app
    [future] = app.admin.create_partitions([NewPartitions(f"{app.id}.journal", 5)]).values()
    future.result()
    for name in app.list_topics().keys() & OUTPUTS.keys():
        app.delete_topic(name)  # Otherwise the worker would first report that these have too few partitions.
    assert f"partitions were added to {app.id}.journal, whose events are in 4 shards" in get_startup_error(app)
    result = app.run_command("export", "--out", app.directory / "export")
    assert result.returncode == 0, result.stderr
    assert len((app.directory / "export/ad-events.jsonl").read_text().splitlines()) == 1


def test_a_journal_that_deletes_old_records_is_rejected(app):
    app.create_topic("journal", 4, cleanup_policy="compact,delete")
    assert "set its cleanup.policy to exactly compact" in get_startup_error(app)


def test_a_deleted_journal_is_detected_with_an_empty_state_directory(used_app):
    used_app.delete_topic("journal")
    assert "the journal was deleted" in get_startup_error(used_app, state="empty")


def test_a_state_directory_of_an_earlier_journal_is_rejected(used_app):
    app = used_app
    app.delete_topic("journal")
    [future] = app.admin.delete_consumer_groups([app.id]).values()
    future.result()
    with app.start_worker(*SETTINGS, state="empty") as worker:
        worker.wait_until_settled()
        worker.stop()
    assert "is not the journal that this state directory was copied from" in get_startup_error(app)
