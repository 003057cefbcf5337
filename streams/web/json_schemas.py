"""Generates the JSON Schema of every input and output topic from its declaration."""

from functools import cache
from typing import Any

import msgspec

from ..engine.domain_registry import DomainRegistry
from ..engine.output_emitter import Output
from ..inputs.dead_letters import DEAD_LETTER_TOPIC, DeadLetter
from ..inputs.event_kind import EventKind

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def build_json_schemas(domains: DomainRegistry) -> dict[str, dict[str, dict[str, Any]]]:
    """Return `{"inputs": {topic: schema}, "outputs": {topic: schema}}`. Each schema is self-contained."""
    record_types = {topic: get_output_record_type(output) for topic, output in domains.outputs.items()}
    record_types[DEAD_LETTER_TOPIC] = DeadLetter
    return {
        "inputs": {topic: _build_input_schema(kind) for topic, kind in domains.event_kinds.items()},
        "outputs": {topic: _build_output_schema(topic, record_type) for topic, record_type in record_types.items()},
    }


@cache
def get_output_record_type(output: Output) -> type:
    """Return a Struct type with the fields of `output.record_type` that is named after the output's topic.

    msgspec names a schema after its class, so JSON Schema and OpenAPI use this type in place of `record_type`.
    """
    fields = [
        (name, field_type, 0) if name in output.omitted_if_zero else (name, field_type)
        for name, field_type in output.field_types.items()
    ]
    return msgspec.defstruct(output.name, fields)


def _build_input_schema(kind: EventKind) -> dict[str, Any]:
    properties = {}
    for name, field in kind.fields.items():
        field_schema = field.json_schema
        if not field.is_required:
            json_types = field_schema["type"]
            if isinstance(json_types, str):
                json_types = [json_types]
            field_schema = field_schema | {"type": [*json_types, "null"]}
        properties[name] = field_schema
    return {
        **_DIALECT,
        "title": kind.topic,
        "type": "object",
        "properties": properties,
        "required": kind.required_fields,
    }


def _build_output_schema(topic: str, record_type: type) -> dict[str, Any]:
    """Return the schema of `record_type`, with its own definition at the top level instead of behind a `$ref`."""
    definitions = msgspec.json.schema(record_type)["$defs"]
    schema = _DIALECT | definitions.pop(record_type.__name__) | {"title": topic}
    if definitions:
        schema["$defs"] = definitions
    return schema
