"""Measures the decoding of mapped sources and files, relative to the same events as unmapped JSON.

python benchmarks/sources.py [events]

Each row has two throughputs, in events per CPU second without a broker: for decoding alone, and for decoding, storing
and the incremental update.
"""

import asyncio
import gc
import io
import json
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import event_generators
import fastavro
import msgspec
import polars as pl

from marketrank.models.columnar.frame import Frame
from marketrank.streams.config.source_settings import RegistrySettings, SourceSettings
from marketrank.streams.domains import create_registry, load_settings
from marketrank.streams.engine.embedded_runtime import EmbeddedRuntime, open_store
from marketrank.streams.inputs.event_kind import EventKind
from marketrank.streams.inputs.files.reader import read_file_chunks
from marketrank.streams.inputs.schema_registry import SchemaRegistryClient, decode_records
from marketrank.streams.inputs.sources import Source

BATCH_SIZE = 8192
RUN_COUNT = 3
NOW_MS = 2 * 10**12
WIRE_HEADER = b"\0\0\0\0\1"  # The Confluent header for the schema id 1.
FEATURE_NAMES = ("age", "gender", "os", "browser", "country", "region")
DOMAINS = create_registry()

RENAMED_SETTINGS = SourceSettings(
    fields={"ts": "time", "type": "what", "user_id": "uid", "line_item_id": "campaign", "features": "profile"}
)
BID_LOG_SETTINGS = SourceSettings(
    fields={
        "ts": "time",
        "type": "outcome",
        "event_id": "id",
        "user_id": "user.id",
        "cost": "bid[0].price",
        "line_item_id": "bid[0].cid",
        "advertiser_id": "bid[0].adomain[0]",
    },
    values={"type": {"win": "impression"}},
    skip={"type": ["loss"]},
    units={"cost": "cpm"},
    features={name: f"user.data.{name}" for name in FEATURE_NAMES},
    categories={f"a{index}": f"c{index // 10}" for index in range(400)},
)
APPLICANT_EXPORT_SETTINGS = SourceSettings(
    fields={
        "ts": "changed",
        "job_id": "job.id",
        "employer_id": "job.department",
        "worker_id": "candidate",
        "action": "stage",
    },
    values={"action": {"offer_sent": "hire", "declined": "reject"}},
    skip={"action": ["viewed"]},
    time_format="%d.%m.%Y %H:%M:%S",
    time_zone="Europe/Berlin",
)


class SourceThroughput(NamedTuple):
    """In events per CPU second."""

    decoding: float
    scoring: float


def rename_fields(event: dict) -> dict:
    return {RENAMED_SETTINGS.fields.get(name, name): value for name, value in event.items()}


def convert_to_bid_log(event: dict) -> dict:
    bid = {"cid": event["line_item_id"], "adomain": [event["advertiser_id"]], "price": round(event["cost"] * 1000, 3)}
    return {
        "id": event["event_id"],
        "time": event["ts"],
        "outcome": {"impression": "win"}.get(event["type"], event["type"]),
        "user": {"id": event["user_id"], "data": event["features"]},
        "bid": [bid],
        "value": event["value"],
    }


def convert_to_applicant_export(event: dict) -> dict:
    return {
        "changed": datetime.fromisoformat(event["ts"]).strftime(APPLICANT_EXPORT_SETTINGS.time_format),
        "job": {"id": event["job_id"], "department": event["employer_id"]},
        "candidate": event["worker_id"],
        "stage": {"hire": "offer_sent", "reject": "declined"}.get(event["action"], event["action"]),
    }


def measure_throughput(
    kind: EventKind, event_count: int, decode_frames: Callable[[], AsyncIterator[Frame]]
) -> SourceThroughput:
    """Return the best of `RUN_COUNT` runs, each of which must accept every event."""

    async def measure_run(is_scoring: bool) -> float:
        with tempfile.TemporaryDirectory() as state_directory, open_store(Path(state_directory)) as store:
            runtime = EmbeddedRuntime(store, load_settings(None, {}, []), DOMAINS)
            await runtime.load_shards()
            accepted_count = 0
            start_seconds = time.process_time()
            async for frame in decode_frames():
                accepted_count += len(frame["ts"])
                if is_scoring:
                    await runtime.post_events(kind, frame)
            assert accepted_count == event_count
            return event_count / (time.process_time() - start_seconds)

    return SourceThroughput(
        decoding=max(asyncio.run(measure_run(is_scoring=False)) for _ in range(RUN_COUNT)),
        scoring=max(asyncio.run(measure_run(is_scoring=True)) for _ in range(RUN_COUNT)),
    )


def measure_topic(
    source: Source, payloads: list[bytes], registry: SchemaRegistryClient | None = None
) -> SourceThroughput:
    async def decode_frames() -> AsyncIterator[Frame]:
        for start in range(0, len(payloads), BATCH_SIZE):
            batch = await decode_records(source, registry, payloads[start : start + BATCH_SIZE], NOW_MS)
            yield batch.frame

    return measure_throughput(source.kind, len(payloads), decode_frames)


def measure_mapped_topic(
    kind: EventKind, settings: SourceSettings, convert_event: Callable[[dict], dict], lines: list[bytes]
) -> SourceThroughput:
    payloads = [msgspec.json.encode(convert_event(json.loads(line))) for line in lines]
    return measure_topic(Source(kind, settings), payloads)


def measure_file(kind: EventKind, path: Path, event_count: int) -> SourceThroughput:
    async def decode_frames() -> AsyncIterator[Frame]:
        for chunk in read_file_chunks(path, list(map(Source, DOMAINS.event_kinds.values())), lambda _: None):
            yield chunk.batch.frame

    return measure_throughput(kind, event_count, decode_frames)


def infer_avro_schema(value: object, name: str) -> object:
    if not isinstance(value, dict):
        return {str: "string", int: "long", float: "double"}[type(value)]
    fields = [{"name": key, "type": infer_avro_schema(member, key)} for key, member in value.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro_records(records: list[dict]) -> tuple[list[bytes], SchemaRegistryClient]:
    """Return the framed `records`, and a client that has their schema in its cache."""
    schema = fastavro.parse_schema(infer_avro_schema(records[0], "event"))
    registry = SchemaRegistryClient(RegistrySettings())
    registry._schemas[WIRE_HEADER] = schema
    payloads = []
    for record in records:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, schema, record)
        payloads.append(WIRE_HEADER + buffer.getvalue())
    return payloads, registry


def write_event_files(directory: Path, lines: list[bytes]) -> list[Path]:
    (directory / "a.jsonl").write_bytes(b"\n".join(lines))
    table = pl.read_ndjson(directory / "a.jsonl").unnest("features")
    table.write_csv(directory / "a.csv")
    table.write_csv(directory / "quoted.csv", quote_style="non_numeric")
    table.with_columns(pl.col("ts").str.to_datetime(time_zone="UTC")).write_parquet(directory / "a.parquet")
    return sorted(directory.iterdir())


def print_row(name: str, throughput: SourceThroughput, baseline: SourceThroughput) -> None:
    cells = (f"{rate:>11,.0f}/s {rate / base_rate:.2f}" for rate, base_rate in zip(throughput, baseline, strict=True))
    print(f"{name:<48}", *cells)


def benchmark_applications(event_count: int) -> None:
    kind = DOMAINS.event_kinds["applications"]
    lines = event_generators.generate_applications(event_count, 1)[0]
    baseline = measure_topic(Source(kind), lines)
    print_row("applications: plain", baseline, baseline)
    mapped = measure_mapped_topic(kind, APPLICANT_EXPORT_SETTINGS, convert_to_applicant_export, lines)
    print_row("applications: nested, value map, local times", mapped, baseline)


def benchmark_ad_events(event_count: int) -> None:
    kind = DOMAINS.event_kinds["ad-events"]
    lines = event_generators.generate_ad_events(event_count, 1)[0]
    baseline = measure_topic(Source(kind), lines)
    print_row("ad-events: plain", baseline, baseline)
    print_row("ad-events: renamed", measure_mapped_topic(kind, RENAMED_SETTINGS, rename_fields, lines), baseline)
    nested = measure_mapped_topic(kind, BID_LOG_SETTINGS, convert_to_bid_log, lines)
    print_row("ad-events: nested, every kind of mapping", nested, baseline)
    framed = measure_topic(Source(kind, SourceSettings(format="framed-json")), [WIRE_HEADER + line for line in lines])
    print_row("ad-events: framed JSON", framed, baseline)
    payloads, registry = encode_avro_records(list(map(json.loads, lines)))
    avro = measure_topic(Source(kind, SourceSettings(format="avro")), payloads, registry)
    print_row("ad-events: Avro", avro, baseline)
    with tempfile.TemporaryDirectory() as directory:
        for path in write_event_files(Path(directory), lines):
            print_row(f"ad-events: the file {path.name}", measure_file(kind, path, event_count), baseline)


def run_benchmark(event_count: int) -> None:
    gc.set_threshold(200_000, 10, 10)  # The commands use the same thresholds.
    benchmark_applications(event_count)
    benchmark_ad_events(event_count)


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
