"""`doctor` on a real broker that denies everything that no ACL allows."""

import asyncio
import random

import pytest
from confluent_kafka import Producer

from marketrank.streams.kafka.admin.cluster_diagnostics import diagnose_cluster

from support.builders import event_generators
from support.commands import build_set_options, run_command
from support.embedded import score_batches
from support.events import EVENT_KINDS, OUTPUTS, write_json_lines
from support.kafka.kafka_app import create_cluster
from support.kafka.secure_cluster import MARKER_TOPIC_PREFIX, PASSWORD
from support.server_process import ServerProcess, find_free_port
from support.waiting import wait_until

pytestmark = pytest.mark.kafka


def find_problems(cluster):
    async def collect_findings():
        return [finding async for finding in diagnose_cluster(cluster) if finding.verdict == "fix"]

    return asyncio.run(collect_findings())


def find_problems_as_super_user(app, *settings):
    return find_problems(create_cluster(app.brokers, f"app_id={app.id}", *settings))


def list_commands(findings):
    return [command for finding in findings for command in finding.commands]


def test_a_new_cluster_that_allows_topic_creation_has_no_problem_and_stays_empty(secure_cluster, secure_app):
    topics_before = secure_cluster.admin.list_topics().topics.keys()
    assert find_problems_as_super_user(secure_app) == []
    secure_cluster.wait_for_metadata()
    [new_topic] = secure_cluster.admin.list_topics().topics.keys() - topics_before
    assert new_topic.startswith(MARKER_TOPIC_PREFIX)


def test_the_printed_commands_fix_a_cluster_that_denies_everything(secure_cluster, secure_app):
    options = build_set_options(secure_cluster.get_worker_settings(secure_app))
    arguments = ["doctor", "--brokers", secure_cluster.get_address("SASL"), *options]
    first_result = run_command(*arguments)
    assert (first_result.returncode, first_result.stderr) == (1, "")
    assert secure_app.list_topics() == {}

    lines = first_result.stdout.splitlines()
    secure_cluster.apply_fix_commands([line for line in lines if line.lstrip().startswith("kafka-")])
    assert secure_app.list_topics().keys() == {"journal", "dead-letters", *EVENT_KINDS, *OUTPUTS}
    second_result = run_command(*arguments)
    assert (second_result.returncode, second_result.stdout.splitlines()[-1]) == (0, "All is well.")
    assert PASSWORD not in first_result.stdout + second_result.stdout


def test_each_wrong_topic_setting_is_reported_with_a_command_that_fixes_it(secure_cluster, secure_app):
    app = secure_app
    app.create_topic("journal", 3, cleanup_policy="compact,delete", max_message_bytes=100_000, min_insync_replicas=2)
    app.create_topic(
        "worker-scores", 2, cleanup_policy="compact", delete_retention_ms=10**12, max_compaction_lag_ms=1000
    )
    app.create_topic("dead-letters", 1, retention_ms=-1, segment_ms=1000, unclean_leader_election_enable="true")
    app.create_topic("reviews", 1, retention_ms=-1)
    findings = find_problems_as_super_user(app)
    assert sorted(finding.text.removeprefix(f"{app.id}.").split(":")[0] for finding in findings) == [
        "dead-letters has retention.ms=-1",
        "dead-letters has unclean.leader.election.enable=true",
        "journal has cleanup.policy=compact,delete",
        "journal has max.compaction.lag.ms=9223372036854775807",
        "journal has max.message.bytes=100000",
        "journal has min.compaction.lag.ms=0",
        "journal has min.insync.replicas=2 but 1 replica, so writes can fail",
        "worker-scores has 2 partitions, but needs one for each of 3 shards",
        "worker-scores has delete.retention.ms=1000000000000",
    ]
    secure_cluster.apply_fix_commands(list_commands(findings))
    assert find_problems_as_super_user(app) == []


def test_a_shard_count_that_differs_from_the_journal_is_reported(secure_app):
    config = {"cleanup_policy": "compact", "min_compaction_lag_ms": 3_600_000, "max_compaction_lag_ms": 86_400_000}
    secure_app.create_topic("journal", 3, **config)
    [finding] = find_problems_as_super_user(secure_app, "shards=5")
    assert "shards is set to 5" in finding.text


def make_source_settings(app):
    return ["sources.external.kind=reviews", f"sources.external.topics={app.id}-external"]


def test_a_missing_source_topic_is_reported_without_a_command_to_create_it(secure_app):
    [finding] = find_problems_as_super_user(secure_app, *make_source_settings(secure_app))
    assert (finding.text, finding.commands) == (f"the source topic {secure_app.id}-external does not exist", ())


def test_a_source_topic_needs_the_permission_read(secure_cluster, secure_app):
    secure_cluster.grant_worker_permissions(secure_app)
    settings = [*secure_cluster.get_worker_settings(secure_app), *make_source_settings(secure_app)]
    [command] = find_problems(secure_cluster.create_cluster("SASL", *settings))[0].commands
    assert command.endswith(f"User:ann --operation Read --topic {secure_app.id}-external")


def test_a_session_timeout_that_the_brokers_would_reject_is_reported(secure_app):
    [finding] = find_problems_as_super_user(secure_app, "kafka.session_seconds=200")
    assert "kafka.session_seconds to at most 100" in finding.text


def test_an_unreachable_cluster_is_reported_with_exit_status_2():
    address = f"127.0.0.1:{find_free_port()}"
    result = run_command("doctor", "--brokers", address)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"Kafka at {address} cannot be reached: connection refused\n")


def test_the_checks_do_not_fence_an_open_transaction(secure_app):
    app = secure_app
    app.create_topic("journal", 1)
    producer = Producer(app.client_config | {"transactional.id": f"{app.id}.shard-0"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(f"{app.id}.journal", b"committed")
    producer.flush()
    find_problems_as_super_user(app)
    producer.commit_transaction(60)
    assert [record.value() for record in wait_until(lambda: app.read_records("journal"))] == [b"committed"]


def test_a_worker_with_minimal_permissions_matches_replay_and_the_checks_do_not_disturb_it(secure_cluster, secure_app):
    app = secure_app
    settings = secure_cluster.get_worker_settings(app)
    address = secure_cluster.get_address("SASL")
    cluster = create_cluster(address, *settings)
    secure_cluster.grant_worker_permissions(app)
    secure_cluster.apply_fix_commands(list_commands(find_problems(cluster)))
    rng = random.Random(8)
    events = {
        "applications": event_generators.generate_applications(rng, 300, jobs=20),
        "ad-events": event_generators.generate_ad_events(rng, 500) + event_generators.generate_wide_clicks(),
    }

    secure_cluster.set_password("cy")
    secure_cluster.grant_operations("cy", "TOPIC", [f"{app.id}.{name}" for name in EVENT_KINDS], "Write")
    path = write_json_lines(app.directory / "applications.jsonl", events["applications"])
    result = run_command("send", path, "--brokers", address, *build_set_options([*settings, "kafka.username=cy"]))
    assert result.returncode == 0, result.stderr

    settings += ["refresh_seconds=0.2", "retrain_seconds=0.5"]
    with ServerProcess("worker", app.directory / "worker", "--brokers", address, settings=settings) as worker:
        worker.wait_until_ready().wait_until_settled()
        assert find_problems(cluster) == []
        app.produce_values("ad-events", [*events["ad-events"], b"garbage"], 2)
        wait_until(lambda: app.read_records("dead-letters"))
        worker.wait_until_settled()
        assert worker.stop() == 0
    assert app.read_outputs() == score_batches(app.directory / "replay", events.items())
    assert app.read_max_click_counts("wide") == [3] * 24
    assert worker.log_text.count("is restored") == 2
    assert [text for text in (PASSWORD, "WARNING", "ERROR") if text in worker.log_text] == []
