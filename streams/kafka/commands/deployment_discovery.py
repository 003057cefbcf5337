"""Finds out, before `send` produces anything, whether its deployment exists and which input topics it reads."""

import asyncio
from contextlib import suppress
from difflib import get_close_matches

from aiokafka.admin import AIOKafkaAdminClient

from ....state.errors import StateError
from ....state.journal import JOURNAL
from ...engine.removal.erasures import ERASURES
from ..admin.permissions import describe_topics
from ..client.cluster import OPERATION_TIMEOUT_SECONDS, Cluster
from ..group_state import GROUP_UNAVAILABLE_ERRORS, decode_shard_metadata, fetch_members

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.6


async def find_consumed_topics(cluster: Cluster, *, create: bool) -> list[str]:
    """Return the short names of the input topics in `cluster.domains` that the deployment reads.

    The answer comes from the live workers, or else from the workers that ran last, or else from the topics that exist.
    If no worker has ever run, this raises `StateError`, unless `create` allows a new deployment, which may read all.
    """
    input_names = list(cluster.domains.event_kinds)
    async with (
        asyncio.timeout(OPERATION_TIMEOUT_SECONDS),
        cluster.open_admin() as admin,
        cluster.open_client() as client,
    ):
        descriptions = await describe_topics(client, map(cluster.get_topic_name, (JOURNAL, *input_names)))
        topics = {cluster.get_short_name(name): description for name, description in descriptions.items()}
        allowed_names = [name for name in input_names if not topics[name].is_access_denied]
        existing_names = [name for name in allowed_names if not topics[name].is_missing]
        # If the sender may not describe the journal, only the input topics show whether the deployment exists.
        is_deployed = bool(existing_names) if topics[JOURNAL].is_access_denied else not topics[JOURNAL].is_missing
        if is_deployed:
            consumed_names = await _fetch_group_topics(admin, cluster)
            if consumed_names is not None:
                return [name for name in allowed_names if name in consumed_names]
        if create:
            return input_names
        if is_deployed:
            return existing_names
        raise StateError(_describe_missing_deployment(cluster, await admin.list_topics()))


async def _fetch_group_topics(admin: AIOKafkaAdminClient, cluster: Cluster) -> set[str] | None:
    """Return the short names of the topics that the workers read, or None if the group has no record of them."""
    with suppress(*GROUP_UNAVAILABLE_ERRORS):
        if members := await fetch_members(admin, cluster):
            return {cluster.get_short_name(topic) for member in members for topic in member.topics}
        shard_metadata = decode_shard_metadata(cluster, await admin.list_consumer_group_offsets(cluster.app_id))
        if domain_names := {name for metadata in shard_metadata.values() for name in metadata.settings_hashes}:
            domain_topics = [topic for topic, domain in cluster.domains.by_topic.items() if domain.name in domain_names]
            return {ERASURES.topic, *domain_topics}
    return None


def _describe_missing_deployment(cluster: Cluster, topics: list[str]) -> str:
    """Return the error message, with the most similar `app_id`s among the cluster's `topics`."""
    has_journals = any(topic.endswith(f".{JOURNAL}") for topic in topics)
    suffix = f".{JOURNAL if has_journals else ERASURES.topic}"  # A sender may be allowed to see only input topics.
    app_ids = {topic.removesuffix(suffix) for topic in topics if topic.endswith(suffix)} - {cluster.app_id}
    min_similarity = _MIN_SIMILARITY if len(app_ids) > _MAX_SUGGESTIONS else 0
    suggestions = get_close_matches(cluster.app_id, app_ids, _MAX_SUGGESTIONS, min_similarity)
    hint = f" Did you mean app_id {' or '.join(suggestions)}?" if suggestions else ""
    return (
        f"found no deployment with app_id {cluster.app_id} at {cluster.brokers}, so nothing was sent.{hint} "
        "If it exists, check the permission Write on its input topics. To start a new one, run a worker first or pass "
        "--create"
    )
