"""Time every domain through the library, the commands, HTTP and Kafka, on small and large inputs.

See docs/performance.md.
"""

import argparse
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import polars as pl
from process_driver import start_server, time_command, wait_for_field

from marketrank import models
from marketrank.streams.domains import load_domain
from marketrank.streams.kafka.admin.local_broker import run_local_broker

SEED = 7
SMALL_EVENT_COUNT = 1000
POST_BATCH_SIZE = 10_000
SINGLE_POST_COUNT = 300
LIBRARY_CALLS: dict[str, Callable[[pl.DataFrame], object]] = {
    "labor": lambda events: models.Labor(events).workers(),
    "ads": lambda events: models.Ads(events).users(),
    "serving": lambda events: models.Serving(events).items(),
    "ratings": lambda events: list(models.Ratings(events).recommendations()),
    "bids": lambda events: models.Bids(events).values(),
}

type Measurements = Iterator[tuple[str, str]]
"""Pairs of a row label and a table cell."""


def write_input_files(domain_name: str, directory: Path, large_event_count: int) -> None:
    event_counts = {"small.csv": SMALL_EVENT_COUNT}
    event_counts |= dict.fromkeys(("large.csv", "large.jsonl", "large.parquet"), large_event_count)
    for file_name, event_count in event_counts.items():
        time_command("simulate", domain_name, "--events", event_count, "--seed", SEED, "--out", directory / file_name)


def measure_library(domain_name: str, directory: Path) -> Measurements:
    """Time the library on data frames, after one call that loads the kernels."""

    def time_call(file_name: str) -> float:
        events = pl.read_csv(directory / file_name)
        start_time = time.perf_counter()
        LIBRARY_CALLS[domain_name](events)
        return time.perf_counter() - start_time

    time_call("small.csv")
    yield "Library, small", f"{time_call('small.csv') * 1000:.0f} ms"
    yield "Library, large", f"{time_call('large.csv'):.1f} s"


def measure_commands(domain_name: str, directory: Path) -> Measurements:
    """Time the commands that read files. Each time includes start-up, and those of `replay` include retraining."""

    def time_replay(file_name: str, state_name: str) -> float:
        return time_command(
            "replay", directory / file_name, "--state", directory / state_name, "--out", directory / "out"
        )

    time_replay("small.csv", "state-warm-up")
    yield "`replay`, small", f"{time_replay('small.csv', 'state-small'):.1f} s"
    for file_format in ("csv", "jsonl", "parquet"):
        yield f"`replay`, large, {file_format}", f"{time_replay(f'large.{file_format}', f'state-{file_format}'):.1f} s"
    large_path = directory / "large.csv"
    yield "`validate`, large", f"{time_command('validate', large_path):.1f} s"
    export_seconds = time_command("export", "--state", directory / "state-csv", "--out", directory / "export")
    yield "`export`, large", f"{export_seconds:.1f} s"
    if domain_name == "bids":
        yield "`evaluate`, large", "none"
    else:
        yield "`evaluate`, large", f"{time_command('evaluate', domain_name, large_path):.1f} s"


def time_posts(client: httpx.Client, topic: str, lines: list[bytes], batch_size: int) -> float:
    """Return the seconds that posting `lines` takes. The wait for the refresh that follows is not included."""
    start_time = time.perf_counter()
    for start in range(0, len(lines), batch_size):
        client.post(f"/v1/events/{topic}", content=b"\n".join(lines[start : start + batch_size])).raise_for_status()
    seconds = time.perf_counter() - start_time
    wait_for_field(client, "/v1/status", "owes_pass", False)
    return seconds


def measure_http(domain_name: str, directory: Path) -> Measurements:
    topic = load_domain(domain_name).event_kinds[0].topic
    lines = (directory / "large.jsonl").read_bytes().splitlines()
    with start_server("serve") as (client, _):
        batch_seconds = time_posts(client, topic, lines[:-SINGLE_POST_COUNT], POST_BATCH_SIZE)
        yield f"Post, large, in {POST_BATCH_SIZE:,}s", f"{batch_seconds:.1f} s"
        single_seconds = time_posts(client, topic, lines[-SINGLE_POST_COUNT:], 1)
        yield "Post, one", f"{1000 * single_seconds / SINGLE_POST_COUNT:.1f} ms"


def measure_kafka(directory: Path, brokers: str) -> Measurements:
    cluster_options = ("--brokers", brokers, "--set", f"app_id=bench{uuid.uuid4().hex[:8]}")
    yield "`send`, large", f"{time_command('send', directory / 'large.jsonl', '--create', *cluster_options):.1f} s"
    start_time = time.perf_counter()
    with start_server("worker", *cluster_options) as (client, _):
        wait_for_field(client, "/v1/status", "unread", 0)
        yield "Worker, large, from its start", f"{time.perf_counter() - start_time:.1f} s"


def measure_domain(domain_name: str, directory: Path, large_event_count: int, brokers: str) -> Measurements:
    write_input_files(domain_name, directory, large_event_count)
    yield from measure_library(domain_name, directory)
    yield from measure_commands(domain_name, directory)
    yield from measure_http(domain_name, directory)
    yield from measure_kafka(directory, brokers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000, help="the number of events in a large input")
    parser.add_argument("--domains", nargs="+", choices=LIBRARY_CALLS, default=list(LIBRARY_CALLS))
    options = parser.parse_args()
    cells_by_row: dict[str, list[str]] = {"": options.domains, "---": ["---"] * len(options.domains)}
    with tempfile.TemporaryDirectory() as directory, run_local_broker(Path(directory, "kafka"), 0) as broker:
        for domain_name in options.domains:
            for label, cell in measure_domain(
                domain_name, Path(directory, domain_name), options.events, broker.address
            ):
                cells_by_row.setdefault(label, []).append(cell)
    for label, cells in cells_by_row.items():
        print(f"| {' | '.join([label, *cells])} |")


if __name__ == "__main__":
    main()
