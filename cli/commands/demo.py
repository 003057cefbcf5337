"""`demo`: simulates labor and ads events, scores them in a temporary directory, and prints the results."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from heapq import nlargest
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from rich.table import Column, Table

from ...state.store import Store
from ...streams.config.settings import Settings
from ...streams.domains import create_registry, load_domain
from ...streams.engine.embedded_runtime import EmbeddedRuntime, open_store
from ...streams.engine.runtime import Runtime
from ...streams.inputs.event_kind import EventKind
from ...streams.inputs.json_encoding import encode_simulated_events
from ...streams.wall_clock import get_wall_time_ms
from ..console import create_progress_bars, stdout

type _JsonRecord = dict[str, Any]

_EVENT_COUNTS = {"labor": 40_000, "ads": 120_000}
_SEED = 1
_STATUS_POLL_SECONDS = 0.5
_MAX_WORKERS_PER_MARKET = 5
_MAX_TARGET_SEGMENTS = 3
_MAX_AVOID_SEGMENTS = 2


class _DemoResults(NamedTuple):
    worker_scores: list[_JsonRecord]
    segment_records: list[_JsonRecord]


def run_demo(settings: Settings, port: int | None, *, uses_kafka: bool) -> None:
    """Run the demo, through a local broker if `uses_kafka`. With a `port`, serve the dashboard afterwards."""
    with tempfile.TemporaryDirectory(prefix="marketrank-") as directory_name, ExitStack() as broker_stack:
        state_directory = Path(directory_name, "state")
        brokers = None
        with create_progress_bars() as progress:
            progress.add_task("Simulating and scoring (the first run also compiles)", total=None)
            if uses_kafka:
                from .broker import start_broker

                brokers = broker_stack.enter_context(start_broker(Path(directory_name, "broker"), 0)).address
                results = _score_on_kafka(brokers, state_directory, settings)
            else:
                results = _score_embedded(state_directory, settings)
        _print_results(results)
        if port is None:
            return
        from .serve import run_embedded, run_worker

        if brokers:
            run_worker(brokers, state_directory, port, settings)
        else:
            run_embedded(state_directory, port, settings)


def _iter_simulated_events() -> Iterator[tuple[EventKind, list[bytes]]]:
    for domain_name, event_count in _EVENT_COUNTS.items():
        yield from encode_simulated_events(load_domain(domain_name), event_count, _SEED)


def _read_results(runtime: Runtime) -> _DemoResults:
    return _DemoResults(
        worker_scores=list(map(msgspec.json.decode, runtime.scan_output_records("worker-scores"))),
        segment_records=list(map(msgspec.json.decode, runtime.scan_output_records("segments"))),
    )


def _score_embedded(state_directory: Path, settings: Settings) -> _DemoResults:
    async def score_events(runtime: EmbeddedRuntime) -> _DemoResults:
        await runtime.load_shards()
        for kind, payloads in _iter_simulated_events():
            if frame := kind.decode_payloads(payloads, get_wall_time_ms()).frame:
                await runtime.add_events(kind, frame)
        await runtime.settle_outputs(lambda: None, lambda: None)
        return _read_results(runtime)

    with open_store(state_directory) as store:
        return asyncio.run(score_events(EmbeddedRuntime(store, settings, create_registry(settings))))


def _score_on_kafka(brokers: str, state_directory: Path, settings: Settings) -> _DemoResults:
    from ...streams.kafka.client.cluster import Cluster
    from ...streams.kafka.commands.event_sender import open_event_sender
    from ...streams.kafka.worker import Worker, open_worker_store

    cluster = Cluster(brokers, settings, create_registry(settings))

    async def score_events(store: Store) -> _DemoResults:
        async with open_event_sender(cluster, settings) as send_payloads:
            for kind, payloads in _iter_simulated_events():
                await send_payloads(kind, payloads)
        worker = Worker(store, msgspec.structs.replace(settings, refresh_seconds=1, retrain_seconds=2), cluster)
        worker_task = asyncio.create_task(worker.run_until_cancelled())
        try:
            while not (await worker.get_status())["settled"]:
                await asyncio.wait([worker_task], timeout=_STATUS_POLL_SECONDS)
                if worker_task.done():
                    worker_task.result()  # Raises the worker's exception.
            return _read_results(worker)
        finally:
            worker_task.cancel()
            await asyncio.wait([worker_task])

    with open_worker_store(state_directory, cluster) as store:
        return asyncio.run(score_events(store))


def _print_results(results: _DemoResults) -> None:
    stdout.print(
        f"Simulated {_EVENT_COUNTS['labor']:,} actions on applications and {_EVENT_COUNTS['ads']:,} ad events.\n"
    )
    _print_top_workers(results.worker_scores)
    for record in results.segment_records:
        if record["advertiser_id"] is None:
            _print_category_segments(record)


def _print_top_workers(worker_scores: list[_JsonRecord]) -> None:
    table = _create_table("Top workers", ["market", "worker"], ["rating", "hire score", "stars", "jobs", "hires"])
    for market, market_workers in groupby(worker_scores, itemgetter("market")):
        for worker in nlargest(_MAX_WORKERS_PER_MARKET, market_workers, itemgetter("rating")):
            table.add_row(
                market,
                worker["worker_id"],
                f"{worker['rating']:.2f}",
                f"{worker['hire_score']:.3f}",
                "" if worker["stars"] is None else f"{worker['stars']:.2f}",
                str(worker["jobs"]),
                str(worker["hires"]),
            )
    stdout.print(table, "")


def _print_category_segments(record: _JsonRecord) -> None:
    if record["reason"]:
        stdout.print(f"No segments for {record['category']}: {record['reason']}\n")
        return
    title = f"Segments for {record['category']}, where {record['base_rate']:.1%} convert"
    table = _create_table(title, ["verdict", "rule"], ["users", "rate", "lift"])
    target_segments = [segment for segment in record["segments"] if segment["verdict"] == "target"]
    avoid_segments = [segment for segment in record["segments"] if segment["verdict"] == "avoid"]
    for segment in target_segments[:_MAX_TARGET_SEGMENTS] + avoid_segments[-_MAX_AVOID_SEGMENTS:]:
        table.add_row(
            segment["verdict"],
            segment["text"],
            f"{segment['reach']:,}",
            f"{segment['rate']:.1%}",
            f"{segment['lift']:.1f}×",
        )
    stdout.print(table, f"Never used: {', '.join(record['excluded_features']) or 'none'}\n", sep="")


def _create_table(title: str, text_headers: list[str], number_headers: list[str]) -> Table:
    number_columns = (Column(header, justify="right", no_wrap=True) for header in number_headers)
    return Table(
        *map(Column, text_headers),
        *number_columns,
        title=title,
        title_justify="left",
        title_style="bold",
        box=None,
        pad_edge=False,
    )
