"""Keep a worker behind a backlog of ad events, and fail unless its memory, disk use and frame count stop growing.

    uv run python benchmarks/soak.py --minutes 20
    uv run python benchmarks/soak.py --minutes 10 --grace-minutes 1

Each day of events has new users, so no table that is keyed by id can stop growing by chance. Once the window is full,
the mean of the last third of the samples may exceed that of each earlier third by 10%, and memory may never hold more
than three windows of events. At the end the committed outputs must equal those of `replay`.

Expired events stay on disk for the grace period, which by default is longer than the run. Disk use and the frame count
are therefore checked only with `--grace-minutes`.
"""

import argparse
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from statistics import mean
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import event_generators
import psutil
from confluent_kafka import Consumer, TopicPartition

from marketrank.state.journal import FRAME_PREFIX
from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.commands import COMMAND, replay_files
from support.kafka.deployment import assert_outputs_equal
from support.kafka.kafka_app import KafkaApp
from support.server_process import ServerProcess
from support.waiting import wait_until

PARTITION_COUNT = 4
WINDOW_DAYS = 30
BACKLOG_DAYS = 5
SAMPLE_INTERVAL_SECONDS = 2
MAX_GROWTH = 0.1
MAX_WINDOWS_IN_MEMORY = 3
FIRST_DAY = date(1980, 1, 1)  # Far enough back that no run reaches the future.
COLUMN_LABELS = ("Memory, MB", "Disk, MB", "Frames", "Events in memory", "Retained events")
DISK_LABELS = ("Disk, MB", "Frames", "Retained events")
MEMORY_EVENTS_METRIC = 'marketrank_state_events{topic="ad-events"}'
RETAINED_EVENTS_METRIC = 'marketrank_retained_events{topic="ad-events"}'
EXPIRED_EVENTS_METRIC = 'marketrank_removed_events_total{cause="expired",topic="ad-events"}'


class ResourceSample(NamedTuple):
    """The worker's resource use at one time, in the order of `COLUMN_LABELS`."""

    memory_mb: float
    disk_mb: float
    frame_count: int
    memory_event_count: float
    retained_event_count: float


def shift_to_day(lines: list[bytes], day_index: int) -> Iterator[bytes]:
    """Return the events `lines` with the date `day_index` days after `FIRST_DAY`, and user ids unique to that day."""
    ts_prefix = f'"ts":"{FIRST_DAY + timedelta(day_index)}'.encode()
    user_prefix = b'"user_id":"%du' % day_index
    return (line.replace(b'"ts":"2026-01-01', ts_prefix).replace(b'"user_id":"u', user_prefix) for line in lines)


def measure_disk_mb(directory: Path) -> float:
    """Return the size of `directory`. Each inode counts once, because a retraining's snapshot is made of hard links."""
    sizes_by_inode = {}
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            file_status = path.stat()
            sizes_by_inode[file_status.st_ino] = file_status.st_size
    return sum(sizes_by_inode.values()) / 2**20


def collect_samples(
    app: KafkaApp, worker: ServerProcess, samples: list[ResourceSample], stop_event: threading.Event
) -> None:
    """Append to `samples` from the first expiry on. The frame count is that of journal frames without a tombstone."""
    consumer = Consumer(app.client_config | {"group.id": "soak", "enable.auto.commit": False})
    consumer.assign([TopicPartition(f"{app.id}.journal", index, 0) for index in range(PARTITION_COUNT)])
    frame_keys = set()
    while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
        while records := consumer.consume(1000, 0):
            for record in records:
                if record.error() or not record.key().startswith(FRAME_PREFIX):
                    continue
                if len(record):
                    frame_keys.add(record.key())
                else:
                    frame_keys.discard(record.key())
        if worker.read_metric(EXPIRED_EVENTS_METRIC):
            sample = ResourceSample(
                memory_mb=psutil.Process(worker.process.pid).memory_info().rss / 2**20,
                disk_mb=measure_disk_mb(app.directory / "worker"),
                frame_count=len(frame_keys),
                memory_event_count=worker.read_metric(MEMORY_EVENTS_METRIC),
                retained_event_count=worker.read_metric(RETAINED_EVENTS_METRIC),
            )
            samples.append(sample)
    consumer.close()


def maintain_backlog(app: KafkaApp, worker: ServerProcess, lines: list[bytes], seconds: float) -> tuple[int, float]:
    """Produce days of events for `seconds`. Return their number, and the fraction of status polls with a backlog."""
    producer_options = {"compression.type": "lz4", "linger.ms": 50}
    day_count = 0
    backlog_flags = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        unread_count = worker.http.get("/v1/status").json()["unread"]
        backlog_flags.append(unread_count != 0)
        if unread_count is None or unread_count >= BACKLOG_DAYS * len(lines):
            time.sleep(0.2)
            continue
        for _ in range(BACKLOG_DAYS):
            app.produce_values("ad-events", shift_to_day(lines, day_count), PARTITION_COUNT, **producer_options)
            day_count += 1
    return day_count, mean(backlog_flags)


def report_growth(samples: list[ResourceSample]) -> list[str]:
    """Print the samples' means as a Markdown table, and return the labels of the columns that still grow."""
    third = len(samples) // 3
    if third < 5:
        sys.exit("The window was not full for long enough: run for longer, or with fewer events a day.")
    print("| | First third | Middle third | Last third | Peak |", "|---|---|---|---|---|", sep="\n")
    growing_labels = []
    for label, values in zip(COLUMN_LABELS, zip(*samples, strict=True), strict=True):
        first_mean = mean(values[:third])
        middle_mean = mean(values[third:-third])
        last_mean = mean(values[-third:])
        print(f"| {label} | {first_mean:,.0f} | {middle_mean:,.0f} | {last_mean:,.0f} | {max(values):,.0f} |")
        if last_mean > min(first_mean, middle_mean) * (1 + MAX_GROWTH):
            growing_labels.append(label)
    return growing_labels


def verify_outputs(app: KafkaApp, lines: list[bytes], day_count: int) -> None:
    """Compare the committed outputs with a replay of the last window. All earlier events have expired."""
    path = app.directory / "window.jsonl"
    with path.open("wb") as file:
        for day_index in range(day_count - WINDOW_DAYS, day_count):
            file.writelines(line + b"\n" for line in shift_to_day(lines, day_index))
    assert_outputs_equal(app.read_outputs(), replay_files(app.directory, path))
    print("The committed outputs equal those of replay.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--events-per-day", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--grace-minutes", type=float, help="how long expired events stay on disk")
    arguments = parser.parse_args()
    lines, _ = event_generators.generate_ad_events(arguments.events_per_day, arguments.seed)
    samples: list[ResourceSample] = []
    stop_event = threading.Event()
    with tempfile.TemporaryDirectory() as directory, run_local_broker(Path(directory) / "broker", 0) as broker:
        app = KafkaApp(broker.address, "soak", Path(directory))
        app.create_topic("ad-events", PARTITION_COUNT, retention_bytes=str(1 << 29), segment_bytes=str(1 << 27))
        settings = [f"app_id={app.id}", "retrain_seconds=60"]
        if arguments.grace_minutes is not None:
            settings.append(f"expiry_grace_days={arguments.grace_minutes / (24 * 60)}")
        # The worker gets a new interpreter, because the memory of a forked one would include the preloaded modules.
        with ServerProcess(
            "worker", app.directory / "worker", "--brokers", app.brokers, settings=settings, launcher=COMMAND
        ) as worker:
            worker.wait_until_ready()
            sampler = threading.Thread(target=collect_samples, args=(app, worker, samples, stop_event), daemon=True)
            sampler.start()
            day_count, backlog_fraction = maintain_backlog(app, worker, lines, arguments.minutes * 60)
            assert sampler.is_alive()
            stop_event.set()
            sampler.join()
            event_count = day_count * len(lines)
            print(f"{event_count:,} events in {day_count:,} days, with a backlog at {backlog_fraction:.0%} of polls\n")
            growing_labels = report_growth(samples)
            wait_until(lambda: worker.http.get("/v1/status").json()["settled"], 900)
            stored_count = worker.read_metric(MEMORY_EVENTS_METRIC) + worker.read_metric(RETAINED_EVENTS_METRIC)
            bytes_per_event = worker.read_metric("marketrank_state_bytes") / stored_count
            print(f"\nLive data on disk: {bytes_per_event:.0f} bytes an event")
        verify_outputs(app, lines, day_count)
    if arguments.grace_minutes is None:
        growing_labels = [label for label in growing_labels if label not in DISK_LABELS]
    if growing_labels:
        sys.exit(f"Still growing: {'; '.join(growing_labels)}")
    if max(sample.memory_event_count for sample in samples) > MAX_WINDOWS_IN_MEMORY * WINDOW_DAYS * len(lines):
        sys.exit(f"Memory held more than {MAX_WINDOWS_IN_MEMORY} windows of events.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then stops the broker and the worker too.
    main()
