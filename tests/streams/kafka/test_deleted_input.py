"""A worker exits when Kafka has deleted records that it needs, or is configured so that it could."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from marketrank.state.journal import JOURNAL

from oracles.golden import make_application
from support.embedded import score_batches
from support.server_process import ServerProcess

pytestmark = pytest.mark.kafka


def test_input_that_was_deleted_unread_stops_a_worker_unless_it_skips_deleted_input(app):
    events = [make_application(number, f"w{number}", "hire") for number in range(1, 7)]
    with app.start_worker() as worker:
        worker.wait_until_ready()
        app.produce_values("applications", events[:2])
        worker.wait_until_settled()
        worker.stop()
    app.produce_values("applications", events[2:])
    [deletion] = app.admin.delete_records([TopicPartition(f"{app.id}.applications", 0, 5)]).values()
    deletion.result()

    with app.start_worker() as worker:
        assert worker.process.wait(120) == 2
        error_line = worker.log_text.splitlines()[-1]
    assert f"deleted offsets 2 to 4 of partition 0 of {app.id}.applications" in error_line
    assert "--skip-deleted-input" in error_line

    arguments = ["--brokers", app.brokers, "--skip-deleted-input"]
    settings = [f"app_id={app.id}", "refresh_seconds=0.2", "retrain_seconds=0.5"]
    with ServerProcess("worker", app.directory / "worker", *arguments, settings=settings) as worker:
        worker.wait_until_settled()
        expected = score_batches(app.directory / "replay", [("applications", events[:2] + events[5:])])
        assert app.read_outputs() == expected


def test_a_delete_policy_on_the_journal_stops_a_running_worker(app):
    with app.start_worker("domains=labor") as worker:
        worker.wait_until_settled()
        policy = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
        journal_config = ConfigResource("topic", f"{app.id}.{JOURNAL}", incremental_configs=[policy])
        [alteration] = app.admin.incremental_alter_configs([journal_config]).values()
        alteration.result()
        assert worker.process.wait(120) == 2
        assert "set its cleanup.policy to exactly compact" in worker.log_text.splitlines()[-1]
