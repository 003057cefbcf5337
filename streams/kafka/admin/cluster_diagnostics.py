"""The checks of `marketrank doctor`, which compare a cluster with what a worker needs.

They are read-only: they create no topic, join no group, fence no producer and write no record.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from aiokafka import AIOKafkaClient, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from ....state.errors import StateError
from ....state.journal import JOURNAL
from ...engine.journal_header import reconcile_shard_count
from ..client.cluster import OPERATION_TIMEOUT_SECONDS, Cluster
from .fix_commands import FixCommandBuilder
from .permissions import TopicDescription, describe_topics, find_missing_permissions, get_required_operations
from .topics import MIN_IN_SYNC_REPLICAS, REPLICATION_FACTOR, build_new_topic, get_topic_configs

_MIN_MESSAGE_BYTES = 1_000_000
# The consequences of a wrong topic setting. A numeric setting without a lower bound has an upper bound.
_LOWER_BOUND_REASONS = {
    "max.message.bytes": "or full batches are refused",
    "min.compaction.lag.ms": "or an export can miss events",
    "min.insync.replicas": "or losing one broker can lose records",
}
_UPPER_BOUND_REASON = "or an erased person's records stay for longer than stated"
_EXACT_VALUE_REASONS = {
    "cleanup.policy": "or records are lost, refused or kept for good",
    "unclean.leader.election.enable": "or a new leader can lose records",
}
_REPLICATION_SETTING_BY_INTERNAL_TOPIC = {
    "__consumer_offsets": "offsets.topic.replication.factor",
    "__transaction_state": "transaction.state.log.replication.factor",
}


class DiagnosticFinding(NamedTuple):
    """The result of one check. Only the verdict `fix` is a problem, and `commands` fix it. A `note` is advisory."""

    verdict: Literal["ok", "note", "fix"]
    text: str
    commands: Sequence[str] = ()


async def diagnose_cluster(cluster: Cluster) -> AsyncIterator[DiagnosticFinding]:
    """Yield the findings of all checks. Raises `SettingsError` or one of `RETRIABLE_ERRORS` if it cannot connect."""
    async with cluster.open_client() as client, cluster.open_admin() as admin:
        checker = _ClusterChecker(cluster, client, admin)
        for check in (checker.check_connection, checker.check_permissions, checker.check_topics, checker.check_brokers):
            for finding in await check():
                yield finding


class _ClusterChecker:
    def __init__(self, cluster: Cluster, client: AIOKafkaClient, admin: AIOKafkaAdminClient) -> None:
        self._cluster = cluster
        self._client = client
        self._admin = admin
        self._commands = FixCommandBuilder(cluster)
        self._broker_ids = sorted(broker.nodeId for broker in client.cluster.brokers())

    async def check_connection(self) -> list[DiagnosticFinding]:
        connection_factory = self._cluster.connection_factory
        for broker_id in self._broker_ids:
            if not await self._client.ready(broker_id):
                # Any later request may go to this broker, so nothing else can be checked.
                raise ConnectionError(f"broker {broker_id} is advertised, but {connection_factory.last_failure}")
        credentials = connection_factory.credentials
        protocol = " with ".join(filter(None, (credentials.protocol, credentials.mechanism)))
        brokers = _format_count(len(self._broker_ids), "broker")
        findings = [DiagnosticFinding("ok", f"connection: {brokers} reached, over {protocol}")]
        if credentials.mechanism and not credentials.uses_tls:
            text = "kafka.tls is false, so the login and all events travel as plain text"
            findings.append(DiagnosticFinding("note", text))
        if len(self._broker_ids) < REPLICATION_FACTOR:
            text = f"with fewer than {REPLICATION_FACTOR} brokers, losing one stops scoring or loses events"
            findings.append(DiagnosticFinding("note", text))
        return findings

    async def check_permissions(self) -> list[DiagnosticFinding]:
        missing_permissions = await find_missing_permissions(self._client, self._cluster)
        if not missing_permissions:
            return [DiagnosticFinding("ok", "permissions: the topics, the group and the transactional ids")]
        user = self._commands.principal_name or "our user (put its name for NAME)"
        text = f"{user} lacks {_format_count(len(missing_permissions), 'permission')}"
        return [DiagnosticFinding("fix", text, self._commands.build_add_acls(missing_permissions))]

    async def check_topics(self) -> list[DiagnosticFinding]:
        cluster = self._cluster
        topics = await describe_topics(self._client, get_required_operations(cluster))
        replica_broker_ids = {
            broker_id
            for topic in topics.values()
            for partition in topic.partitions
            for broker_id in partition["replicas"]
        }
        findings = [
            DiagnosticFinding("fix", f"broker {broker_id} holds replicas, but is down")
            for broker_id in sorted(replica_broker_ids.difference(self._broker_ids))
        ]

        journal_partition_count = len(topics[cluster.get_topic_name(JOURNAL)].partitions)
        shard_count = journal_partition_count or reconcile_shard_count(None, cluster.settings)
        try:
            reconcile_shard_count(journal_partition_count, cluster.settings)
        except StateError as error:
            findings.append(DiagnosticFinding("fix", str(error)))
        findings += await self._check_missing_topics(topics, shard_count)

        existing_names = [
            name for name in map(cluster.get_topic_name, get_topic_configs(cluster)) if topics[name].partitions
        ]
        configs = await self._fetch_configs(ConfigResourceType.TOPIC, existing_names)
        expected_replica_count = min(REPLICATION_FACTOR, len(replica_broker_ids.union(self._broker_ids)))
        for name in existing_names:
            findings += self._check_partitions(name, topics[name], shard_count, expected_replica_count)
            if name in configs:
                findings += self._check_topic_config(name, topics[name].replication_factor, configs[name])
        if unchecked_names := [name for name in existing_names if name not in configs]:
            text = f"not checked, for want of DescribeConfigs: {', '.join(unchecked_names)}"
            findings.append(DiagnosticFinding("note", text))
        if configs and not any(finding.verdict == "fix" for finding in findings):
            text = f"topics: {len(existing_names)} exist, for {_format_count(shard_count, 'shard')}"
            findings.insert(0, DiagnosticFinding("ok", text))
        return findings

    async def check_brokers(self) -> list[DiagnosticFinding]:
        configs = await self._fetch_configs(ConfigResourceType.BROKER, list(map(str, self._broker_ids)))
        if not configs:
            text = "brokers' settings not checked, for want of DescribeConfigs on the cluster"
            return [DiagnosticFinding("note", text)]
        internal_topics = await describe_topics(self._client, _REPLICATION_SETTING_BY_INTERNAL_TOPIC)
        missing_names = [name for name, topic in internal_topics.items() if topic.is_missing]
        problems = [text for config in configs.values() for text in self._find_broker_problems(config, missing_names)]
        if not problems:
            return [DiagnosticFinding("ok", "the brokers' settings")]
        return [DiagnosticFinding("fix", text) for text in dict.fromkeys(problems)]

    def _find_broker_problems(self, config: dict[str, str], missing_internal_topics: list[str]) -> Iterator[str]:
        session_ms = self._cluster.settings.kafka.session_seconds * 1000
        min_session_ms = int(config.get("group.min.session.timeout.ms", 0))
        max_session_ms = float(config.get("group.max.session.timeout.ms", "inf"))
        transaction_ms = OPERATION_TIMEOUT_SECONDS * 1000
        if session_ms < min_session_ms:
            advice = f"set kafka.session_seconds to at least {min_session_ms / 1000:g}"
            yield f"the brokers refuse so short a session: {advice}"
        if session_ms > max_session_ms:
            advice = f"set kafka.session_seconds to at most {max_session_ms / 1000:g}"
            yield f"the brokers refuse so long a session: {advice}"
        if float(config.get("transaction.max.timeout.ms", "inf")) < transaction_ms:
            advice = f"set their transaction.max.timeout.ms to at least {transaction_ms}"
            yield f"the brokers refuse our transactions: {advice}"
        if config.get("log.cleaner.enable") == "false":
            yield "the brokers never compact, so erased records stay: set their log.cleaner.enable to true"
        for topic in missing_internal_topics:
            key = _REPLICATION_SETTING_BY_INTERNAL_TOPIC[topic]
            if int(config.get(key, 1)) > len(self._broker_ids):
                yield f"too few brokers are up to create {topic}: start {config[key]}, or lower their {key}"

    async def _check_missing_topics(
        self, topics: dict[str, TopicDescription], shard_count: int
    ) -> list[DiagnosticFinding]:
        """Report the `topics` that do not exist, or that the client may not describe."""
        cluster = self._cluster
        replica_count = min(REPLICATION_FACTOR, len(self._broker_ids))
        new_topics = {
            cluster.get_topic_name(short_name): build_new_topic(cluster, short_name, shard_count, replica_count)
            for short_name in get_topic_configs(cluster)
        }
        missing_names = [name for name, topic in topics.items() if topic.is_missing]
        findings = [
            DiagnosticFinding("fix", f"the source topic {name} does not exist")
            for name in missing_names
            if name not in new_topics
        ]
        if topics_to_create := [new_topics[name] for name in missing_names if name in new_topics]:
            findings.append(await self._check_creation(topics_to_create))
        if denied_topics := [topic for name, topic in new_topics.items() if topics[name].is_access_denied]:
            text = f"{_format_count(len(denied_topics), 'topic')} hidden from us, or missing"
            findings.append(DiagnosticFinding("fix", text, list(map(self._commands.build_create_topic, denied_topics))))
        return findings

    async def _check_creation(self, topics: list[NewTopic]) -> DiagnosticFinding:
        """Report whether a worker could create `topics`."""
        response: Any = await self._admin.create_topics(topics, validate_only=True)
        error_names = {name: errors.for_code(code).__name__ for name, code, *_ in response.topic_errors if code}
        if not error_names:
            return DiagnosticFinding("ok", f"topics: {len(topics)} missing, which a worker will create")
        topic_count = _format_count(len(error_names), "topic")
        text = f"{topic_count} missing, which we may not create ({min(error_names.values())})"
        commands = [self._commands.build_create_topic(topic) for topic in topics if topic.name in error_names]
        return DiagnosticFinding("fix", text, commands)

    def _check_partitions(
        self, name: str, topic: TopicDescription, shard_count: int, expected_replica_count: int
    ) -> Iterator[DiagnosticFinding]:
        is_output = self._cluster.get_short_name(name) in self._cluster.domains.outputs
        if is_output and len(topic.partitions) < shard_count:
            partitions = _format_count(len(topic.partitions), "partition")
            text = f"{name} has {partitions}, but needs one for each of {shard_count} shards"
            yield DiagnosticFinding("fix", text, [self._commands.build_add_partitions(name, shard_count)])
        if topic.replication_factor < expected_replica_count:
            replicas = _format_count(topic.replication_factor, "replica")
            text = f"{name} has {replicas}: give it {expected_replica_count} with kafka-reassign-partitions.sh"
            yield DiagnosticFinding("fix", text)
        if leaderless_count := sum(partition["leader"] < 0 for partition in topic.partitions):
            text = f"{name} has no leader for {_format_count(leaderless_count, 'partition')}: start their brokers"
            yield DiagnosticFinding("fix", text)

    def _check_topic_config(self, name: str, replica_count: int, config: dict[str, str]) -> Iterator[DiagnosticFinding]:
        short_name = self._cluster.get_short_name(name)
        in_sync_config = {"min.insync.replicas": min(MIN_IN_SYNC_REPLICAS, replica_count)}
        expected_config = {
            **get_topic_configs(self._cluster)[short_name],
            "max.message.bytes": _MIN_MESSAGE_BYTES,
            **in_sync_config,
            "unclean.leader.election.enable": "false",
        }
        for key, expected in expected_config.items():
            if key in config and (problem := _describe_config_problem(key, config[key], expected)):
                # The retention of an input topic is its producers' decision.
                is_advisory = short_name in self._cluster.domains.event_kinds and key in ("retention.ms", "segment.ms")
                text = f"{name} has {key}={config[key]}: {problem}"
                command = self._commands.build_alter_configs(name, {key: expected})
                yield DiagnosticFinding("note" if is_advisory else "fix", text, [command])
        in_sync_count = int(config.get("min.insync.replicas", 1))
        if in_sync_count > replica_count:
            replicas = _format_count(replica_count, "replica")
            text = f"{name} has min.insync.replicas={in_sync_count} but {replicas}, so writes can fail"
            yield DiagnosticFinding("fix", text, [self._commands.build_alter_configs(name, in_sync_config)])

    async def _fetch_configs(self, resource_type: ConfigResourceType, names: list[str]) -> dict[str, dict[str, str]]:
        """Return the configuration of each resource in `names` that the client may describe."""
        responses: Any = await self._admin.describe_configs([ConfigResource(resource_type, name) for name in names])
        return {
            name: {key: value for key, value, *_ in entries if value is not None}
            for response in responses
            for error_code, _, _, name, entries in response.resources
            if not error_code
        }


def _describe_config_problem(key: str, actual: str, expected: str | int) -> str | None:
    """Return what is wrong with the value `actual` of the topic setting `key`, or None if it is acceptable."""
    if isinstance(expected, str):
        reason = _EXACT_VALUE_REASONS.get(key, "as a worker would set it")
        return None if actual == expected else f"it must be {expected}, {reason}"
    if key in _LOWER_BOUND_REASONS:
        return None if int(actual) >= expected else f"it must be at least {expected}, {_LOWER_BOUND_REASONS[key]}"
    is_within_bound = 0 <= float(actual) <= expected  # -1 means unlimited.
    return None if is_within_bound else f"it should be at most {expected}, {_UPPER_BOUND_REASON}"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
