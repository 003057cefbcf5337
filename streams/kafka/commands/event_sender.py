"""Produces events to a deployment's input topics."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from ...config.settings import Settings
from ...engine.journal_header import reconcile_shard_count
from ...inputs.event_kind import EventKind
from ..admin.topics import create_missing_topics
from ..client.batch_producer import BatchProducer
from ..client.cluster import OPERATION_TIMEOUT_SECONDS, Cluster


@asynccontextmanager
async def open_event_sender(
    cluster: Cluster, settings: Settings, topics: Sequence[str] | None = None
) -> AsyncIterator[Callable[[EventKind, list[bytes]], Awaitable[None]]]:
    """Yield a function that produces payloads round-robin to a kind's topic, and returns once they are acknowledged.

    `topics` are the short names of the input topics to create if they are missing, by default all of them. This does
    not check that a worker reads them.
    """
    short_names = list(cluster.domains.event_kinds if topics is None else topics)
    async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS), cluster.open_admin() as admin:
        partition_counts = await create_missing_topics(
            admin, cluster, short_names, reconcile_shard_count(None, settings)
        )
    async with BatchProducer(cluster) as producer:

        async def send_events(kind: EventKind, payloads: list[bytes]) -> None:
            partition_count = partition_counts[kind.topic]
            batches = {
                cluster.get_partition(kind.topic, index): (
                    (None, payload) for payload in payloads[index::partition_count]
                )
                for index in range(min(partition_count, len(payloads)))
            }
            await producer.write_batches(batches)

        yield send_events
