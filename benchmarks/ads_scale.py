"""Measures a full retraining, memory and disk for 150 ad categories in `serve`. See docs/performance.md.

There are 7,500 line items of 1,500 advertisers, UUIDs as ids, 20 features and 4 events a user, in time order over 30
days.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
import psutil
from process_driver import COMMAND, print_result

from marketrank.models.ads.event_layout import CONVERSION, IMPRESSION
from marketrank.models.columnar.frame import ABSENT, DAY_MS, HOUR_MS, Frame, take_rows
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.schema.stream_time import MAX_STRAYS
from marketrank.models.simulation import START_MS
from marketrank.streams.domains import create_registry, load_settings
from marketrank.streams.domains.ads.events import AD_EVENTS
from marketrank.streams.engine.embedded_runtime import EmbeddedRuntime, open_store

DAY_COUNT = 30
ITEMS_PER_CATEGORY = 50
ITEMS_PER_ADVERTISER = 5
FRAME_ROWS = 20_000
# The number of distinct values of each feature.
NOMINAL_FEATURES = {
    "os": 5,
    "os_version": 30,
    "browser": 8,
    "device": 3,
    "country": 20,
    "region": 50,
    "city": 500,
    "language": 12,
    "carrier": 15,
    "connection": 4,
    "site": 200,
    "placement": 10,
    "income": 6,
    "education": 5,
}
NUMERIC_FEATURES = {"age": 60, "visits": 40, "hour": 24, "recency_days": 90, "screen": 12, "frequency": 15}


class AdsWorkload(NamedTuple):
    event_count: int
    category_count: int
    conversion_rate: float


def generate_uuids(rng: np.random.Generator, count: int) -> StringColumn:
    characters = np.frombuffer(b"0123456789abcdef", np.uint8)[rng.integers(16, size=(count, 37), dtype=np.uint8)]
    characters[:, [8, 13, 18, 23]] = ord("-")
    characters[:, 14] = ord("4")
    characters[:, 36] = 0
    return StringColumn.from_bytes(characters.tobytes())


def generate_profiles(rng: np.random.Generator, user_count: int) -> tuple[StringColumn, np.ndarray]:
    """Return each user's features as JSON, and the factor by which they multiply the mean conversion rate."""
    codes = {
        name: (rng.random(user_count) ** 2 * value_count).astype(int)
        for name, value_count in (NOMINAL_FEATURES | NUMERIC_FEATURES).items()
    }
    table = pl.DataFrame(codes).with_columns(
        (name[:3] + pl.col(name).cast(pl.String)).alias(name) for name in NOMINAL_FEATURES
    )
    factors = np.where((codes["os"] == 0) & (codes["age"] > 20), 4, 1) * np.where(codes["device"] == 2, 0.2, 1)
    return StringColumn.from_bytes(table.write_ndjson().encode().replace(b"\n", b"\0")), factors / factors.mean()


def generate_frames(workload: AdsWorkload) -> Iterator[Frame]:
    """Each user's four events fall on one day, in one category, on two line items. Clicks and conversions have ids."""
    rng = np.random.default_rng(1)
    user_count = workload.event_count // 4 // DAY_COUNT
    row_count = 4 * user_count
    item_ids = generate_uuids(rng, workload.category_count * ITEMS_PER_CATEGORY)
    advertiser_ids = generate_uuids(rng, workload.category_count * ITEMS_PER_CATEGORY)
    category_names = StringColumn.from_strings([f"category-{index}" for index in range(workload.category_count)])
    users = np.arange(user_count).repeat(4)
    is_second_of_pair = np.arange(row_count) % 2 == 1
    for day in range(DAY_COUNT):
        profiles, rate_factors = generate_profiles(rng, user_count)
        categories = rng.integers(workload.category_count, size=user_count)[users]
        item_offsets = (rng.random(2 * user_count) ** 2 * ITEMS_PER_CATEGORY).astype(int).repeat(2)
        items = categories * ITEMS_PER_CATEGORY + item_offsets
        is_conversion = is_second_of_pair & (rng.random(row_count) < 2 * workload.conversion_rate * rate_factors[users])
        is_click = is_second_of_pair & (rng.random(row_count) < 0.1)
        types = np.where(is_conversion, CONVERSION, is_click).astype(np.int8)
        has_id = types != IMPRESSION
        pair_start_ms = START_MS + day * DAY_MS + rng.integers(DAY_MS - HOUR_MS, size=2 * user_count).repeat(2)
        frame = {
            "ts": pair_start_ms + np.where(is_second_of_pair, rng.integers(1, HOUR_MS, size=row_count), 0),
            "type": types,
            "user_id": generate_uuids(rng, user_count)[users],
            "advertiser_id": advertiser_ids[items // ITEMS_PER_ADVERTISER],
            "category": category_names[categories],
            "line_item_id": item_ids[items],
            "cost": np.where(is_conversion, ABSENT, rng.integers(500, 5000, size=row_count)),
            "value": np.where(is_conversion, rng.integers(500, 9000, size=row_count) * 10_000, ABSENT),
            "features": profiles[users],
        }
        event_ids = StringColumn.concat_columns([StringColumn.from_strings([""]), generate_uuids(rng, has_id.sum())])
        frame["event_id"] = event_ids[np.where(has_id, has_id.cumsum(), 0)]
        order = frame["ts"].argsort()
        for start in range(0, row_count, FRAME_ROWS):
            yield take_rows(frame, order[start : start + FRAME_ROWS])


def fill_state(state_directory: Path, workload: AdsWorkload) -> None:
    async def add_events(runtime: EmbeddedRuntime) -> None:
        await runtime.load_shards()
        for frame in generate_frames(workload):
            await runtime.add_events(AD_EVENTS, frame)

    with open_store(state_directory) as store:
        asyncio.run(add_events(EmbeddedRuntime(store, load_settings(None, {}, []), create_registry())))


class MonitoredServer:
    """A `serve` process, whose memory and retraining subprocess are sampled by `wait_until_settled`."""

    def __init__(self, state_directory: Path, http: httpx.Client, process: psutil.Process) -> None:
        self.state_directory = state_directory
        self.http = http
        self.process = process
        self.peak_memory_bytes = 0
        self.retraining_start_time = 0.0

    def wait_until_settled(self) -> None:
        while True:
            assert self.process.status() != psutil.STATUS_ZOMBIE, "serve has exited"
            with suppress(psutil.NoSuchProcess, httpx.TransportError):
                # Between fork and exec, a child reports its parent's memory.
                children = [child for child in self.process.children() if "retraining" in "".join(child.cmdline())]
                memory_bytes = sum(process.memory_info().rss for process in (self.process, *children))
                self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
                if children and not self.retraining_start_time:
                    self.retraining_start_time = time.perf_counter()
                status = self.http.get("/v1/status").json()
                if status.get("settled") and not status["owes_scrub"]:
                    return
            time.sleep(0.1)

    def measure_sizes(self) -> tuple[int, int]:
        """Return the bytes of resident memory and the bytes on disk."""
        time.sleep(2)  # Freed memory is returned to the operating system shortly after the work.
        file_stats = [path.stat() for path in self.state_directory.rglob("*") if path.is_file()]
        return self.process.memory_info().rss, sum({stat.st_ino: stat.st_size for stat in file_stats}.values())


@contextmanager
def start_filled_server(workload: AdsWorkload) -> Iterator[MonitoredServer]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as state_directory,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        filler = multiprocessing.get_context("spawn").Process(target=fill_state, args=(Path(state_directory), workload))
        filler.start()
        filler.join()
        assert not filler.exitcode
        settings = ["--set", "retrain_seconds=5", "--set", "expiry_grace_days=0"]
        process = psutil.Popen([*COMMAND, "serve", "--state", state_directory, "--port", str(port), *settings])
        try:
            yield MonitoredServer(Path(state_directory), http, process)
        finally:
            process.terminate()
            process.wait()


def expire_20_days(server: MonitoredServer, category_count: int) -> None:
    ts = START_MS + (DAY_COUNT + 19) * DAY_MS
    fields = {"ts": ts, "type": "impression", "advertiser_id": "a", "line_item_id": "l"}
    lines = (
        json.dumps(fields | {"category": f"category-{index}", "user_id": user})
        for index in range(category_count)
        for user in range(MAX_STRAYS + 1)  # Fewer events would not move stream time.
    )
    server.http.post("/v1/events/ad-events", content="\n".join(lines)).raise_for_status()
    server.wait_until_settled()


def run_benchmark(workload: AdsWorkload) -> None:
    event_count = workload.event_count
    with start_filled_server(workload._replace(event_count=event_count // 10)) as small_server:
        small_server.wait_until_settled()
        small_memory_bytes, _ = small_server.measure_sizes()
    with start_filled_server(workload) as server:
        server.wait_until_settled()
        retraining_seconds = time.perf_counter() - server.retraining_start_time
        memory_bytes, disk_bytes = server.measure_sizes()
        cpu_seconds = server.process.cpu_times().children_user
        print_result("one whole retraining", f"{retraining_seconds:.0f} s, of which {cpu_seconds:.0f} s CPU")
        print_result("peak memory, with the subprocess", f"{server.peak_memory_bytes / 1e9:.2f} GB")
        growth = (memory_bytes - small_memory_bytes) / (0.9 * event_count)
        peak_growth = (server.peak_memory_bytes - small_server.peak_memory_bytes) / (0.9 * event_count)
        print_result("growth from a tenth of the events", f"{growth:.0f} bytes an event, {peak_growth:.0f} at the peak")
        sizes = f"{memory_bytes / 1e9:.2f} GB of memory, {disk_bytes / event_count:.0f} bytes an event on disk"
        print_result("at rest", sizes)

        expire_20_days(server, workload.category_count)
        later_memory_bytes, later_disk_bytes = server.measure_sizes()
        shares = (
            f"{later_memory_bytes / memory_bytes:.0%} of the memory, {later_disk_bytes / disk_bytes:.0%} of the disk"
        )
        peak = f"peak {server.peak_memory_bytes / 1e9:.2f} GB"
        print_result("after 20 of the 30 days have left the window", f"{shares}; {peak}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--categories", type=int, default=150, help="each has 50 line items")
    parser.add_argument("--conversion-rate", type=float, default=0.015, help="the share of events that are conversions")
    arguments = parser.parse_args()
    run_benchmark(AdsWorkload(arguments.events, arguments.categories, arguments.conversion_rate))
