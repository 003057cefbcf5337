"""Time a worker with an empty disk, from its start until it is ready. Fails at a minute or more.

    uv run python benchmarks/restore.py --events 20000000

Another worker first ingests the events, so the journal and the outputs are in the uncompacted state of a real
deployment. The restored worker must then compute the same scores, and so publish nothing.
"""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil
from confluent_kafka import Consumer, TopicPartition
from event_generators import generate_ad_events
from process_driver import COMMAND

from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.kafka.kafka_app import KafkaApp
from support.server_process import ServerProcess
from support.waiting import wait_until

TARGET_SECONDS = 60
TIMEOUT_SECONDS = 1200
PARTITION_COUNT = 4
CHUNK_EVENT_COUNT = 500_000
SCORE_TOPICS = ("user-scores", "line-item-scores", "advertiser-scores")
PRODUCER_CONFIG = {"compression.type": "lz4", "linger.ms": 50}


def start_worker(app: KafkaApp, state_name: str) -> ServerProcess:
    """Start a worker with default settings. It gets a new interpreter, so that its imports are timed too."""
    state_directory = app.directory / state_name
    return ServerProcess(
        "worker", state_directory, "--brokers", app.brokers, settings=[f"app_id={app.id}"], launcher=COMMAND
    )


def wait_until_scored(worker: ServerProcess) -> None:
    """Wait until `worker` has no unread input and no pending refresh. Retraining may still be pending."""

    def is_scored() -> bool:
        time.sleep(1)
        status = worker.http.get("/v1/status").json()
        return status["unread"] == 0 and not status["owes_pass"]

    wait_until(is_scored, TIMEOUT_SECONDS)


def ingest_events(app: KafkaApp, event_count: int, seed: int) -> None:
    """Let a worker score `event_count` events. Each chunk has distinct users, so events per user stay constant."""
    chunk_lines = generate_ad_events(min(event_count, CHUNK_EVENT_COUNT), seed).lines
    with start_worker(app, "first") as worker:
        worker.wait_until_ready()
        for chunk_index, start in enumerate(range(0, event_count, CHUNK_EVENT_COUNT)):
            user_prefix = b'"user_id":"%du' % chunk_index
            lines = (line.replace(b'"user_id":"u', user_prefix) for line in chunk_lines[: event_count - start])
            app.produce_values("ad-events", lines, PARTITION_COUNT, **PRODUCER_CONFIG)
        wait_until_scored(worker)
        assert worker.read_metric('marketrank_events_total{outcome="accepted",topic="ad-events"}') >= event_count
        assert worker.stop() == 0


def sum_end_offsets(app: KafkaApp) -> int:
    """Return the sum of the score topics' end offsets, which is about the number of records ever published."""
    consumer = Consumer(app.client_config | {"group.id": "restore"})
    partitions = [
        TopicPartition(f"{app.id}.{name}", index) for name in SCORE_TOPICS for index in range(PARTITION_COUNT)
    ]
    offset_sum = sum(consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions)
    consumer.close()
    return offset_sum


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, run_local_broker(Path(directory) / "broker", 0) as broker:
        app = KafkaApp(broker.address, "restore", Path(directory))
        ingest_events(app, arguments.events, arguments.seed)
        record_count = sum_end_offsets(app)
        start_time = time.monotonic()
        with start_worker(app, "empty") as worker:
            wait_until(lambda: worker.fetch_json("/readyz").get("ready"), TIMEOUT_SECONDS)
            restore_seconds = time.monotonic() - start_time
            process = psutil.Process(worker.process.pid)
            cpu_seconds = sum(process.cpu_times()[:2])
            memory_mb = process.memory_info().rss >> 20
            wait_until_scored(worker)
        print(f"{arguments.events:,} events and {record_count:,} score records: ready in {restore_seconds:.1f} s")
        print(f"{cpu_seconds:.1f} s of CPU, {memory_mb:,} MB of memory")
        republished_count = sum_end_offsets(app) - record_count
        if republished_count:
            sys.exit(
                f"The restored worker computed different scores: it published about {republished_count:,} records."
            )
        if restore_seconds >= TARGET_SECONDS:
            sys.exit(f"That misses the target of {TARGET_SECONDS} s.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind the `with` blocks, which stop the subprocesses.
    main()
