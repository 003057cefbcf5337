"""Lists the permissions that a worker needs, and checks them without side effects on the cluster."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.api import Request
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest

from ....state.errors import StateError
from ....state.journal import JOURNAL
from ...engine.journal_header import reconcile_shard_count
from ...inputs.dead_letters import DEAD_LETTER_TOPIC
from ..client.cluster import Cluster
from ..client.metadata_request import TopicMetadataRequest

_OPERATION_BITS = {"Read": 3, "Write": 4, "DescribeConfigs": 10}
_OPERATIONS_UNKNOWN = -(2**31)  # The protocol's value for a bit field that the broker did not fill in.
_INVALID_PRODUCER_ID = 2**63 - 1
_INVALID_PARTITION = -1
_INVALID_GENERATION = -1


class Permission(NamedTuple):
    """One operation on one resource, in the terms of `kafka-acls.sh`."""

    resource: Literal["topic", "group", "transactional-id"]
    name: str
    operation: str


class TopicDescription(NamedTuple):
    """One topic in a Metadata response. `operations` is the bit field of the operations that the client may perform."""

    error: type[errors.KafkaError]
    partitions: list[dict[str, Any]]
    operations: int = _OPERATIONS_UNKNOWN

    @property
    def is_missing(self) -> bool:
        return self.error is errors.UnknownTopicOrPartitionError

    @property
    def is_access_denied(self) -> bool:
        """Whether the client may not describe the topic, which then may or may not exist."""
        return self.error is errors.TopicAuthorizationFailedError

    @property
    def replication_factor(self) -> int:
        return min(len(partition["replicas"]) for partition in self.partitions)

    def is_allowed(self, operation: str) -> bool:
        """Return False if the broker reports that the client may not perform `operation`."""
        if self.is_access_denied:
            return False
        return self.operations == _OPERATIONS_UNKNOWN or bool(self.operations >> _OPERATION_BITS[operation] & 1)


def get_required_operations(cluster: Cluster) -> dict[str, tuple[str, ...]]:
    """Return the operations that a worker needs on each topic that it uses, by the topic's full name."""
    state_topics = map(cluster.get_topic_name, (JOURNAL, *cluster.domains.outputs))
    return {
        **dict.fromkeys(state_topics, ("Read", "Write", "DescribeConfigs")),
        cluster.get_topic_name(DEAD_LETTER_TOPIC): ("Write",),
        **dict.fromkeys(cluster.list_input_topics(), ("Read",)),
    }


async def describe_topics(client: AIOKafkaClient, topics: Iterable[str]) -> dict[str, TopicDescription]:
    """Return the description of each of `topics`. This creates none, even with `auto.create.topics.enable`."""
    response = await _send_to_any_broker(client, TopicMetadataRequest(list(topics)))
    return {
        topic["topic"]: TopicDescription(
            errors.for_code(topic["error_code"]), topic["partitions"], topic.get("operations", _OPERATIONS_UNKNOWN)
        )
        for topic in response.to_object()["topics"]
    }


async def find_missing_permissions(client: AIOKafkaClient, cluster: Cluster) -> list[Permission]:
    """Return the permissions that a worker needs and `client` does not have.

    A broker authorizes a request before it validates it, so the group and the transactional ids are probed with
    invalid requests. They go to any broker, because a coordinator lookup makes a new cluster create internal topics.
    """
    required_operations = get_required_operations(cluster)
    topics = await describe_topics(client, required_operations)
    missing_permissions = [
        Permission("topic", topic, operation)
        for topic, operations in required_operations.items()
        for operation in operations
        if not topics[topic].is_allowed(operation)
    ]

    heartbeat = HeartbeatRequest(cluster.app_id, _INVALID_GENERATION, "not-a-member")
    response = await _send_to_any_broker(client, heartbeat)
    if response.error_code == errors.GroupAuthorizationFailedError.errno:
        missing_permissions.append(Permission("group", cluster.app_id, "Read"))

    journal_topic = cluster.get_topic_name(JOURNAL)
    shard_count = len(topics[journal_topic].partitions) or reconcile_shard_count(None, cluster.settings)
    invalid_partitions = [(journal_topic, [_INVALID_PARTITION])]
    for shard in range(shard_count):
        transactional_id = cluster.get_transactional_id(shard)
        request = AddPartitionsToTxnRequest(transactional_id, _INVALID_PRODUCER_ID, 0, invalid_partitions)
        response = await _send_to_any_broker(client, request)
        [(_, [(_, error_code)])] = response.errors
        if error_code == errors.TransactionalIdAuthorizationFailed.errno:
            missing_permissions.append(Permission("transactional-id", transactional_id, "Write"))
    return missing_permissions


async def require_permissions(cluster: Cluster) -> None:
    """Raise `StateError` if a worker lacks a permission. It would take shards from others and fail to score them."""
    async with cluster.open_client() as client:
        missing_permissions = await find_missing_permissions(client, cluster)
    if missing_permissions:
        first, *others = missing_permissions
        suffix = f", and {len(others)} more" if others else ""
        raise StateError(
            f"we lack the permission {first.operation} on the {first.resource} {first.name}{suffix}: "
            f"`marketrank doctor --brokers {cluster.brokers}` says what to grant"
        )


async def _send_to_any_broker(client: AIOKafkaClient, request: Request[Any]) -> Any:
    return await client.send(client.get_random_node(), request)
