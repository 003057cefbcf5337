"""Reads what the consumer group records about a deployment's workers: its members, and its offsets' metadata."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.structs import OffsetAndMetadata

from ...state.frame_codec import FORMAT
from ...state.journal import JOURNAL
from .assignor import MemberMetadata, ShardAssignor
from .client.cluster import OPERATION_TIMEOUT_SECONDS, Cluster

GROUP_UNAVAILABLE_ERRORS = (errors.GroupAuthorizationFailedError, errors.GroupCoordinatorNotAvailableError)
"""The client may not describe the group, or the cluster has never had a group."""

_REBALANCING_STATES = ("PreparingRebalance", "CompletingRebalance")
_RETRY_DELAY_SECONDS = 0.5


class GroupMember(NamedTuple):
    """A live worker, with the full names of the topics that it subscribes to."""

    topics: list[str]
    metadata: MemberMetadata


class ShardMetadata(msgspec.Struct):
    """What a shard's owner commits with the journal offset. It outlives the worker. Release 0.1.0 commits none."""

    address: str
    settings_hashes: dict[str, str]
    """By domain, for each domain that the owner runs."""

    def to_json(self) -> str:
        """Encode as the metadata string of a committed offset."""
        return msgspec.json.encode(self).decode()


def decode_shard_metadata(
    cluster: Cluster, offsets: Mapping[TopicPartition, OffsetAndMetadata]
) -> dict[int, ShardMetadata]:
    """Return the metadata of each shard that has any, from the group's committed `offsets`."""
    metadata = {}
    for partition, committed in offsets.items():
        if partition.topic == cluster.get_topic_name(JOURNAL):
            with suppress(msgspec.DecodeError):
                metadata[partition.partition] = msgspec.json.decode(committed.metadata or "", type=ShardMetadata)
    return metadata


async def fetch_members(admin: AIOKafkaAdminClient, cluster: Cluster) -> list[GroupMember] | None:
    """Return the live workers, or None during a rebalance, in which the broker does not describe them."""
    responses: Any = await admin.describe_consumer_groups([cluster.app_id])
    [group] = responses[0].to_object()["groups"]
    error_class = errors.for_code(group["error_code"])
    if error_class is not errors.NoError:
        raise error_class(cluster.app_id)
    if group["state"] in _REBALANCING_STATES:
        return None
    if group["protocol"] != ShardAssignor.name:
        return []
    members = []
    for member in group["members"]:
        subscription: Any = ConsumerProtocolMemberMetadata.decode(member["member_metadata"])
        members.append(GroupMember(subscription.subscription, MemberMetadata.from_bytes(subscription.user_data)))
    return members


async def fetch_readable_format(cluster: Cluster) -> int:
    """Return the greatest frame format that every worker reads. With no live worker, that is the first format."""
    async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS), cluster.open_admin() as admin:
        with suppress(*GROUP_UNAVAILABLE_ERRORS):
            while (members := await fetch_members(admin, cluster)) is None:
                await asyncio.sleep(_RETRY_DELAY_SECONDS)
            return min((member.metadata.max_frame_format for member in members), default=FORMAT)
    return FORMAT
