"""Prepares and validates the cluster before a worker joins its group."""

import asyncio

from aiokafka.errors import GroupCoordinatorNotAvailableError

from ...state.errors import StateError
from ...state.journal import INITIALIZED_KEY, JOURNAL
from ..monitoring.failure_tracker import FailureTracker
from .admin.permissions import require_permissions
from .admin.topics import TopicLayout, prepare_topics
from .client.batch_producer import BatchProducer
from .client.cluster import OPERATION_TIMEOUT_SECONDS, RETRIABLE_ERRORS, Cluster

_RETRY_DELAY_SECONDS = 1


async def prepare_cluster(cluster: Cluster, failure_tracker: FailureTracker) -> TopicLayout:
    """Check the permissions, create the missing topics, and return the topics' layout.

    It retries indefinitely while the cluster is unavailable, and records those failures in `failure_tracker`. Raises
    `StateError` or `SettingsError` if a worker cannot run on this cluster.
    """
    while True:
        try:
            async with asyncio.timeout(2 * OPERATION_TIMEOUT_SECONDS), cluster.open_admin() as admin:
                await require_permissions(cluster)
                layout = await prepare_topics(admin, cluster)
                group_offsets = await admin.list_consumer_group_offsets(cluster.app_id)
                has_read_input = any(committed.offset for committed in group_offsets.values())
                await _initialize_journal(cluster, layout.shard_count, has_read_input=has_read_input)
        except RETRIABLE_ERRORS as error:
            if not isinstance(error, GroupCoordinatorNotAvailableError):  # A new cluster has no coordinator at first.
                failure_tracker.record_failure(error)
            await asyncio.sleep(_RETRY_DELAY_SECONDS)
        else:
            failure_tracker.record_success()
            return layout


async def _initialize_journal(cluster: Cluster, shard_count: int, *, has_read_input: bool) -> None:
    """Write a first record to an empty journal.

    Every worker does this before it commits an offset. An empty journal with `has_read_input` was therefore deleted and
    recreated, which raises `StateError`.
    """
    partitions = [cluster.get_partition(JOURNAL, shard) for shard in range(shard_count)]
    async with cluster.open_consumer(isolation_level="read_uncommitted") as consumer:
        end_offsets = await consumer.end_offsets(partitions)
    if any(end_offsets.values()):
        return
    if has_read_input:
        raise StateError(
            f"{partitions[0].topic} is empty, but the group {cluster.app_id} has read input: the journal was deleted. "
            "`marketrank export --state` saves what a worker's state directory holds. To start again from the input "
            "that is left, delete the group and use empty state directories"
        )
    async with BatchProducer(cluster) as producer:
        await producer.write_batches({partitions[0]: [(INITIALIZED_KEY, b"")]})
