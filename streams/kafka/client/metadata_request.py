"""Version 8 of Kafka's Metadata request, the first that reports the operations that a client may perform on a topic.

aiokafka implements the request only up to version 5.
"""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

_METADATA_API_KEY = 3
_STRING: Any = String("utf-8")
_NODE_IDS: Any = Array(Int32)
_BROKERS: Any = Array(("node_id", Int32), ("host", _STRING), ("port", Int32), ("rack", _STRING))
_PARTITIONS: Any = Array(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", _NODE_IDS),
    ("isr", _NODE_IDS),
    ("offline_replicas", _NODE_IDS),
)
_TOPICS: Any = Array(
    ("error_code", Int16),
    ("topic", _STRING),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("operations", Int32),
)


class _MetadataResponseV8(Response):
    API_KEY = _METADATA_API_KEY  # type: ignore[assignment]
    API_VERSION = 8  # type: ignore[assignment]
    SCHEMA = Schema(  # type: ignore[assignment]
        ("throttle_time_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _STRING),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_operations", Int32),
    )


class _MetadataRequestV8(RequestStruct):
    API_KEY = _METADATA_API_KEY
    API_VERSION = 8
    RESPONSE_TYPE = _MetadataResponseV8
    SCHEMA = Schema(
        ("topics", Array(_STRING)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
    )


class TopicMetadataRequest(Request[MetadataRequest_v5 | _MetadataRequestV8]):
    """Requests the metadata of `topics` without creating them, and their allowed operations if the broker has those."""

    API_KEY = _METADATA_API_KEY

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class is _MetadataRequestV8:
            return request_struct_class(self._topics, False, False, True)
        return request_struct_class(self._topics, False)
