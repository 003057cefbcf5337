"""Declares the configuration of a deployment's topics, creates the missing ones, and validates the existing ones."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from ....models.columnar.frame import DAY_MS, HOUR_MS
from ....state.errors import StateError
from ....state.journal import JOURNAL
from ...engine.journal_header import reconcile_shard_count
from ...inputs.dead_letters import DEAD_LETTER_TOPIC
from ..client.cluster import Cluster

# A cluster with fewer brokers gets as many replicas as it has brokers.
REPLICATION_FACTOR = 3
MIN_IN_SYNC_REPLICAS = 2

_COMPACTED_CONFIG = {"cleanup.policy": "compact", "delete.retention.ms": DAY_MS, "max.compaction.lag.ms": DAY_MS}
_INPUT_CONFIG = {"cleanup.policy": "delete", "retention.ms": 7 * DAY_MS, "segment.ms": DAY_MS}
_DEAD_LETTER_CONFIG = {"cleanup.policy": "delete", "retention.ms": 14 * DAY_MS, "segment.ms": DAY_MS}
_CREATION_DENIED_ERRORS = (
    errors.TopicAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.PolicyViolationError,
)
_CREATION_POLL_SECONDS = 0.1


class TopicLayout(NamedTuple):
    """The properties of the journal and the output topics that a worker depends on."""

    shard_count: int
    tombstone_retention_ms: int
    """The smallest `delete.retention.ms` of these topics."""
    compaction_lag_ms: int
    """The smallest `max.compaction.lag.ms` of these topics, and at most a day."""


def get_topic_configs(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """Return the expected configuration of each of the deployment's topics, by its short name."""
    return {
        JOURNAL: _COMPACTED_CONFIG | {"min.compaction.lag.ms": HOUR_MS},
        DEAD_LETTER_TOPIC: _DEAD_LETTER_CONFIG,
        **dict.fromkeys(cluster.domains.outputs, _COMPACTED_CONFIG),
        **dict.fromkeys(cluster.domains.event_kinds, _INPUT_CONFIG),
    }


async def fetch_partition_counts(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, int]:
    """Return the partition count of each of `topics` that exists, by its full name."""
    # Describing a missing topic could make the broker create it, with the wrong configuration.
    all_topics = set(await admin.list_topics())
    existing_topics = [topic for topic in topics if topic in all_topics]
    descriptions = await admin.describe_topics(existing_topics) if existing_topics else []
    return {topic["topic"]: len(topic["partitions"]) for topic in descriptions if topic["partitions"]}


async def fetch_partition_counts_by_short_name(
    admin: AIOKafkaAdminClient, cluster: Cluster, short_names: Iterable[str]
) -> dict[str, int]:
    """Return the partition count of each of the deployment's topics in `short_names` that exists."""
    counts = await fetch_partition_counts(admin, map(cluster.get_topic_name, short_names))
    return {cluster.get_short_name(topic): count for topic, count in counts.items()}


def build_new_topic(cluster: Cluster, short_name: str, shard_count: int, replica_count: int) -> NewTopic:
    """Return the request that creates one of the deployment's topics."""
    config = get_topic_configs(cluster)[short_name] | {"min.insync.replicas": min(MIN_IN_SYNC_REPLICAS, replica_count)}
    partition_count = 1 if short_name == DEAD_LETTER_TOPIC else shard_count
    topic_configs = {key: str(value) for key, value in config.items()}
    return NewTopic(cluster.get_topic_name(short_name), partition_count, replica_count, topic_configs=topic_configs)


async def create_missing_topics(
    admin: AIOKafkaAdminClient, cluster: Cluster, short_names: list[str], shard_count: int
) -> dict[str, int]:
    """Create the topics in `short_names` that are missing, wait until all exist, and return their partition counts."""
    cluster_description = await admin.describe_cluster()
    replica_count = min(REPLICATION_FACTOR, len(cluster_description["brokers"]))
    while True:
        counts = await fetch_partition_counts_by_short_name(admin, cluster, short_names)
        missing_names = [name for name in short_names if name not in counts]
        if not missing_names:
            return counts
        new_topics = [build_new_topic(cluster, name, shard_count, replica_count) for name in missing_names]
        response: Any = await admin.create_topics(new_topics)
        for topic, error_code, *message in response.topic_errors:
            error_class = errors.for_code(error_code)
            if error_class in _CREATION_DENIED_ERRORS:
                raise StateError(f"the cluster denied the creation of {topic}: `marketrank doctor` prints the command")
            if error_class not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error_class(topic, *message)
        await asyncio.sleep(_CREATION_POLL_SECONDS)


async def ensure_journal(admin: AIOKafkaAdminClient, cluster: Cluster) -> int:
    """Create the journal if it is missing, and return the shard count. Raises `StateError` if `shards` differs."""
    counts = await create_missing_topics(admin, cluster, [JOURNAL], reconcile_shard_count(None, cluster.settings))
    return reconcile_shard_count(counts[JOURNAL], cluster.settings)


async def prepare_topics(admin: AIOKafkaAdminClient, cluster: Cluster) -> TopicLayout:
    """Create the deployment's missing topics and validate all of them. A source's topics are never created."""
    shard_count = await ensure_journal(admin, cluster)
    counts = await create_missing_topics(admin, cluster, list(get_topic_configs(cluster)), shard_count)
    missing_inputs = set(cluster.list_input_topics()).difference(await admin.list_topics())
    if missing_inputs:
        raise StateError(f"the topic {min(missing_inputs)} of a source does not exist, or we may not read it")
    return await _validate_topics(admin, cluster, shard_count, counts)


async def recheck_topics(
    admin: AIOKafkaAdminClient, cluster: Cluster, shard_count: int, previously_missing: set[str]
) -> set[str]:
    """Validate the topics again, recreate the deleted ones, and return the short names of those still missing.

    A broker's metadata may be stale, so a topic counts as deleted only if it is also in `previously_missing`, the
    result of the previous call. Raises `StateError` if the journal was deleted.
    """
    short_names = get_topic_configs(cluster).keys()
    counts = await fetch_partition_counts_by_short_name(admin, cluster, short_names)
    missing_names = short_names - counts.keys()
    deleted_names = missing_names & previously_missing
    if not missing_names:
        await _validate_topics(admin, cluster, shard_count, counts)
    elif JOURNAL in deleted_names:
        raise StateError(
            f"{cluster.get_topic_name(JOURNAL)} was deleted, so the workers' state directories hold the only copy of "
            "the events: save them with `marketrank export --state`"
        )
    elif deleted_names:
        await create_missing_topics(admin, cluster, sorted(deleted_names), shard_count)
    return missing_names - deleted_names


def build_partition_count_error(cluster: Cluster, shard_count: int) -> StateError:
    """Return the error for a journal that has more partitions than the `shard_count` that it was written with."""
    return StateError(
        f"partitions were added to {cluster.get_topic_name(JOURNAL)}, whose events are in {shard_count} shards: "
        "save them with `marketrank export`, and `send` them to a new app_id"
    )


async def _validate_topics(
    admin: AIOKafkaAdminClient, cluster: Cluster, shard_count: int, partition_counts: dict[str, int]
) -> TopicLayout:
    """Return the topics' layout, or raise `StateError` if their configuration would lose events or scores."""
    if partition_counts[JOURNAL] != shard_count:
        raise build_partition_count_error(cluster, shard_count)
    configs = []
    for short_name in (JOURNAL, *cluster.domains.outputs):
        topic = cluster.get_topic_name(short_name)
        if partition_counts[short_name] < shard_count:
            raise StateError(
                f"{topic} has {partition_counts[short_name]} partitions: "
                f"add some, so that each of {shard_count} shards has one"
            )
        config = await _fetch_topic_config(admin, topic)
        if config["cleanup.policy"] != "compact":
            raise StateError(f"{topic} would lose records: set its cleanup.policy to exactly compact")
        configs.append(config)
    tombstone_retention_ms = min(int(config["delete.retention.ms"]) for config in configs)
    compaction_lag_ms = min(int(config["max.compaction.lag.ms"]) for config in configs)
    return TopicLayout(shard_count, tombstone_retention_ms, min(compaction_lag_ms, DAY_MS))


async def _fetch_topic_config(admin: AIOKafkaAdminClient, topic: str) -> dict[str, str]:
    responses: Any = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    error_code, message, *_, entries = responses[0].resources[0]
    if error_code:
        raise errors.for_code(error_code)(message)
    return {key: value for key, value, *_ in entries}
