"""Opens clients of a Kafka cluster, and names a deployment's topics on it."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from ...config.settings import Settings, SettingsError
from ...engine.domain_registry import DomainRegistry
from . import aiokafka_patches
from .connection_factory import RETRIABLE_ERRORS, ConnectionFactory
from .credentials import Credentials

__all__ = ["OPERATION_TIMEOUT_SECONDS", "RETRIABLE_ERRORS", "Cluster", "Offsets"]

OPERATION_TIMEOUT_SECONDS = 30

_ADDRESS_PATTERN = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")
_CLOSE_TIMEOUT_SECONDS = 5
_REQUEST_TIMEOUT_MS = 20_000
_CONSUMER_DEFAULTS = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "earliest"}

Offsets = dict[TopicPartition, int]


class Cluster:
    """One deployment's view of the Kafka cluster at `brokers`, a comma-separated list of `host:port`.

    A topic's short name, such as `journal`, lacks the `app_id.` prefix of its full name. The clients raise
    `SettingsError` if the cluster rejects the credentials and has never accepted them.
    """

    def __init__(self, brokers: str, settings: Settings, domains: DomainRegistry) -> None:
        self.brokers = brokers
        self.settings = settings
        self.domains = domains
        self._addresses = [address.strip() for address in brokers.split(",")]
        if not all(map(_is_valid_address, self._addresses)):
            raise SettingsError(f"--brokers takes host:port, or several with commas between, not {brokers!r}")
        self.connection_factory = ConnectionFactory(Credentials(settings.kafka))

    @property
    def app_id(self) -> str:
        return self.settings.app_id

    @property
    def client_options(self) -> dict[str, Any]:
        """The keyword arguments that every aiokafka client needs."""
        return {
            "bootstrap_servers": list(self._addresses),
            "client_id": self.app_id,
            "request_timeout_ms": _REQUEST_TIMEOUT_MS,
            **self.connection_factory.client_options,
        }

    def get_topic_name(self, short_name: str) -> str:
        """Return the full name of one of the deployment's topics."""
        return f"{self.app_id}.{short_name}"

    def get_short_name(self, topic: str) -> str:
        """Return `topic` without the deployment's prefix."""
        return topic.removeprefix(f"{self.app_id}.")

    def get_partition(self, short_name: str, index: int) -> TopicPartition:
        """Return partition `index` of one of the deployment's topics."""
        return TopicPartition(self.get_topic_name(short_name), index)

    def get_transactional_id(self, shard: int) -> str:
        """Return the id that every owner of `shard` uses, so that each one fences the previous one."""
        return f"{self.app_id}.shard-{shard}"

    def list_input_topics(self) -> list[str]:
        """Return the full name of every topic that events are read from, including the sources' external topics."""
        built_in_topics = map(self.get_topic_name, self.domains.event_kinds)
        source_topics = [topic for source in self.settings.sources.values() for topic in source.topics]
        return list(dict.fromkeys([*built_in_topics, *source_topics]))

    @asynccontextmanager
    async def open_consumer(self, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        """Start a consumer that commits no offsets by itself and, by default, reads only committed records."""
        aiokafka_patches.patch_fetcher()
        consumer = AIOKafkaConsumer(**self.client_options | _CONSUMER_DEFAULTS | options)
        try:
            with self.connection_factory.translate_errors():
                async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                    await consumer.start()
                yield consumer
        finally:
            # `stop` runs in a separate task, because it can raise the `CancelledError` of one of the consumer's tasks.
            stop_task = asyncio.create_task(consumer.stop())
            await asyncio.wait([stop_task], timeout=_CLOSE_TIMEOUT_SECONDS)
            stop_task.cancel()

    @asynccontextmanager
    async def open_admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        """Start an admin client."""
        admin = AIOKafkaAdminClient(**self.client_options)
        async with self._run_client(admin.start, admin.close):
            yield admin

    @asynccontextmanager
    async def open_client(self) -> AsyncIterator[AIOKafkaClient]:
        """Start a low-level client, for requests that the other clients cannot send."""
        client = AIOKafkaClient(**self.client_options)
        async with self._run_client(client.bootstrap, client.close):
            yield client

    @asynccontextmanager
    async def _run_client(
        self, start_client: Callable[[], Awaitable[None]], close_client: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        try:
            with self.connection_factory.translate_errors():
                async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                    await start_client()
                yield
        finally:
            with suppress(*RETRIABLE_ERRORS):
                async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                    await close_client()


def _is_valid_address(address: str) -> bool:
    match = _ADDRESS_PATTERN.fullmatch(address)
    return match is not None and int(match[2] or 0) < 2**16
