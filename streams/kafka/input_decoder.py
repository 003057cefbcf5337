"""Decodes the records of each input topic with the source that is configured for it."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..inputs.dead_letters import DeadLetter
from ..inputs.field_mapping import DecodedBatch
from ..inputs.schema_registry import SchemaRegistryClient, SchemaRegistryError, decode_records
from ..inputs.sources import Source, build_sources
from ..wall_clock import get_wall_time_ms
from .client.cluster import Cluster

PositionGetter = Callable[[int], Sequence[object]]
"""Returns the partition and the offset of the payload at an index."""


class InputTopicDecoder:
    """Decodes the deployment's own input topics and its sources' external topics."""

    def __init__(self, cluster: Cluster) -> None:
        domains = cluster.domains
        self.sources: dict[str, Source] = {}
        """By the full name of each topic."""
        for name, source in build_sources(cluster.settings, domains.event_kinds, domains.outputs).items():
            topics = [cluster.get_topic_name(name)] if name in domains.event_kinds else source.settings.topics
            self.sources |= dict.fromkeys(topics, source)
        has_avro = any(source.settings.format == "avro" for source in self.sources.values())
        self._schema_registry = SchemaRegistryClient(cluster.settings.registry) if has_avro else None

    async def fetch_avro_decoder(self, dead_letters: Sequence[DeadLetter]) -> Callable[[bytes], Any] | None:
        """Return a decoder for the Avro among `dead_letters`. It raises ValueError if a schema was not fetched."""
        if not self._schema_registry:
            return None
        avro_topics = {topic for topic, source in self.sources.items() if source.settings.format == "avro"}
        with suppress(SchemaRegistryError):
            await self._schema_registry.fetch_schemas(
                dead_letter.bytes for dead_letter in dead_letters if dead_letter.source[0] in avro_topics
            )
        return self._schema_registry.decode_avro

    async def decode_payloads(
        self, topic: str, payloads: Sequence[bytes], get_position: PositionGetter
    ) -> DecodedBatch:
        """Decode `payloads` from `topic`. Invalid data never raises, but the schema registry's errors do.

        An anonymous event's copy number is its position, so separate records stay separate and redelivery adds none.
        """
        source = self.sources[topic]
        batch = await decode_records(source, self._schema_registry, payloads, get_wall_time_ms())
        if not (batch.frame and source.kind.copy_numbering):
            return batch
        payload_indexes = np.delete(np.arange(len(payloads)), [*batch.rejections, *batch.skipped_indexes]).tolist()
        topic_hash = zlib.crc32(topic.encode())

        def get_copy_number(row: int) -> str:
            partition, offset = get_position(payload_indexes[row])
            return f"{topic_hash:x}-{partition}-{offset}"

        return batch._replace(frame=source.kind.number_events(batch.frame, get_copy_number))
