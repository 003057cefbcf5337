"""The route that ingests events: `POST /v1/events/{topic}`."""

import asyncio
from codecs import BOM_UTF8
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

import msgspec
from fastapi import HTTPException, Path, Request, Response

from ...models.columnar.frame import Frame, concat_frames
from ..inputs.ignored_keys import record_ignored_keys
from ..inputs.record_parser import describe_payload_error
from ..inputs.sources import Source, build_sources
from ..monitoring import metrics
from ..wall_clock import get_wall_time_ms
from .api import Api, build_json_response
from .auth import EVENTS_PATH
from .window_check import count_outside_window

_MAX_EVENT_COUNT = 400_000
"""Bounds the memory for rejections. A body of `MAX_BODY_BYTES` cannot hold this many valid events."""
_MAX_REASON_COUNT = 1000
_DECODE_BATCH_SIZE = 4096
"""The handler yields to the event loop after each batch of this many payloads."""
_OPENAPI_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": ["object", "array"], "items": {"type": "object"}}},
        "application/x-ndjson": {"schema": {"type": "string"}},
    },
}
_VALUE_DECODER = msgspec.json.Decoder(msgspec.Raw)
_ARRAY_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


class Reason(msgspec.Struct):
    """Why an event was rejected. `line` is its 1-based line number, or its 1-based position in an array."""

    line: int
    reason: str


class Receipt(msgspec.Struct):
    """The outcome of a post.

    `outside_window` counts the accepted events that are too old to be scored. It is null if that is not known.
    """

    accepted: int
    refused: int
    skipped: int
    reasons: list[Reason]
    outside_window: int | None


@dataclass
class _PostedBatch:
    """The events of one request. `_split_body` creates it, and `_decode_batch` fills in the remaining fields."""

    payloads_by_line: dict[int, bytes]
    rejections_by_line: dict[int, str] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)
    skipped_count: int = 0
    ignored_keys: Counter[str] = field(default_factory=Counter)


def add_event_routes(api: Api) -> None:
    """Register the route for every event kind, and for every configured source whose format is JSON."""
    runtime = api.runtime
    all_sources = build_sources(runtime.settings, runtime.domains.event_kinds, runtime.domains.outputs)
    sources = {name: source for name, source in all_sources.items() if source.settings.format != "avro"}
    topic_parameter = Path(json_schema_extra={"enum": [*sources]})

    @api.register_route("POST", EVENTS_PATH + "{topic}", Receipt, openapi_extra={"requestBody": _OPENAPI_REQUEST_BODY})
    async def post_events(topic: Annotated[str, topic_parameter], request: Request) -> Response:
        """Ingests one JSON event, an array of events or JSON Lines. `topic` names an event kind or a source.

        The response is sent once the accepted events are durable. Its status is 422 if events were rejected and none
        was accepted.
        """
        source = sources.get(topic)
        if not source:
            raise HTTPException(404, f"expected one of the topics {', '.join(sources)}")
        receipt = await _ingest_request(api, request, topic, source)
        return build_json_response(receipt, 422 if receipt.refused and not receipt.accepted else 200)


async def _ingest_request(api: Api, request: Request, source_name: str, source: Source) -> Receipt:
    """Decode the body of `request`, store its valid events, and record the metrics and the rejections."""
    body = await request.body()
    batch = _split_body(body.removeprefix(BOM_UTF8))
    await _decode_batch(batch, source)
    outside_window_count = 0
    if batch.frames:
        frame = concat_frames(batch.frames)
        await api.runtime.post_events(source.kind, frame)
        outside_window_count = await count_outside_window(api, request, source.kind, frame)

    rejected_count = len(batch.rejections_by_line)
    accepted_count = len(batch.payloads_by_line) - rejected_count - batch.skipped_count
    topic = source.kind.topic
    metrics.record_input_events(topic, accepted=accepted_count, refused=rejected_count, skipped=batch.skipped_count)
    record_ignored_keys(topic, batch.ignored_keys)
    rejections = list(islice(batch.rejections_by_line.items(), _MAX_REASON_COUNT))
    api.runtime.record_rejected_events(
        [((source_name, line), batch.payloads_by_line[line], reason) for line, reason in rejections]
    )
    reasons = [Reason(line, reason) for line, reason in rejections]
    return Receipt(accepted_count, rejected_count, batch.skipped_count, reasons, outside_window_count)


def _split_body(body: bytes) -> _PostedBatch:
    """Split `body` into payloads. It is a JSON array, one JSON value that may span lines, or JSON Lines."""
    is_array = body.lstrip().startswith(b"[")
    try:
        raw_values = _ARRAY_DECODER.decode(body) if is_array else [_VALUE_DECODER.decode(body)]
    except (ValueError, RecursionError) as error:
        if not is_array:
            return _split_lines(body)
        # Parsing a malformed array as JSON Lines would store its last event and reject the others for their commas.
        reason = f"{describe_payload_error(body, error)}, so no event of the array was taken"
        return _PostedBatch({1: body}, {1: reason})
    _check_event_count(len(raw_values))
    return _PostedBatch(dict(enumerate(map(bytes, raw_values), 1)))


def _split_lines(body: bytes) -> _PostedBatch:
    _check_event_count(max(body.count(b"\n"), body.count(b"\r")))
    numbered_lines = enumerate(body.splitlines(), 1)
    return _PostedBatch({number: line for number, line in numbered_lines if line and not line.isspace()})


def _check_event_count(event_count: int) -> None:
    if event_count > _MAX_EVENT_COUNT:
        detail = f"expected at most {_MAX_EVENT_COUNT:,} events or lines in a post, got {event_count:,}"
        raise HTTPException(413, detail)


async def _decode_batch(batch: _PostedBatch, source: Source) -> None:
    """Decode the payloads of `batch` that are not yet rejected, and add the results to `batch`."""
    line_numbers = [number for number in batch.payloads_by_line if number not in batch.rejections_by_line]
    payloads = [batch.payloads_by_line[number] for number in line_numbers]
    count_copies = source.kind.make_copy_counter()
    for start in range(0, len(payloads), _DECODE_BATCH_SIZE):
        if start:
            await asyncio.sleep(0)
        decoded = source.decode_json(payloads[start : start + _DECODE_BATCH_SIZE], get_wall_time_ms())
        if decoded.frame:
            batch.frames.append(count_copies(decoded.frame))
        batch.skipped_count += len(decoded.skipped_indexes)
        for index, reason in decoded.rejections.items():
            batch.rejections_by_line[line_numbers[start + index]] = reason
        batch.ignored_keys.update(decoded.ignored_keys)
