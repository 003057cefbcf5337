"""Compare the throughput of marketrank and its peers, each in turn on the same broker and backlog.

Progress is measured from outside, by reading committed output records. See docs/performance.md.
"""

import argparse
import json
import os
import re
import signal
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import jgo
import msgspec
import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from event_generators import Backlog, generate_ad_events, generate_applications
from process_driver import COMMAND

from marketrank.streams.kafka.admin.local_broker import run_local_broker
from marketrank.streams.kafka.admin.program_cache import find_java

BENCHMARK_DIRECTORY = Path(__file__).parent
DEFAULT_INPUT_PARTITION_COUNT = 4
OUTPUT_PARTITION_COUNT = 4
WARM_UP_FRACTION = 0.2
"""The first part of the backlog, which is not measured."""
RUN_TIMEOUT_SECONDS = 600
PYTHON_PEER_EVENT_LIMITS = {"quix": 300_000, "faust": 30_000}
"""These peers are too slow for the full backlog, so they get only its first events."""
RUNNER_NAMES = ["streams-1", "streams-2", "marketrank", "marketrank-2", *PYTHON_PEER_EVENT_LIMITS]
"""A numeric suffix is the number of Kafka Streams threads, or of marketrank workers."""
KAFKA_STREAMS_DEPENDENCIES = [
    "org.apache.kafka:kafka-streams:4.4.0",
    "com.fasterxml.jackson.core:jackson-databind:2.21.7",
    "org.slf4j:slf4j-nop:1.7.36",
]


class RaceJob(NamedTuple):
    """A workload that every runner implements."""

    name: str
    generate_backlog: Callable[..., Backlog]
    input_topic: str
    output_topics: tuple[str, ...]
    """Progress is read from the first."""
    key_fields: tuple[str, ...]
    """The event fields that form a key of the first output topic."""
    default_event_count: int
    default_runners: tuple[str, ...]


JOBS = {
    "ads": RaceJob(
        name="ads",
        generate_backlog=generate_ad_events,
        input_topic="ad-events",
        output_topics=("user-scores",),
        key_fields=("category", "user_id"),
        default_event_count=3_000_000,
        default_runners=("streams-2", "marketrank", "marketrank-2", "quix"),
    ),
    "labor": RaceJob(
        name="labor",
        generate_backlog=generate_applications,
        input_topic="applications",
        output_topics=("job-scores", "worker-scores"),
        key_fields=("market", "job_id"),
        default_event_count=2_000_000,
        default_runners=("streams-2", "marketrank", "marketrank-2"),
    ),
}
SHAPES = {
    "usual": {},
    "hot-keys": {"events_per_user": 200},
    "new-keys": {"events_per_user": 1},
    "1-category": {"category_count": 1},
    "150-categories": {"category_count": 150},
    "2-features": {"feature_count": 2},
    "40-features": {"feature_count": 40},
    "1-partition": {"partition_count": 1},
    "48-partitions": {"partition_count": 48},
}
"""Variants of the ad job: the input topic's `partition_count`, or arguments of `generate_ad_events`."""


class WatchedRecord(msgspec.Struct):
    """The fields of a user's or a job's record that show progress."""

    score: float = 0
    applicants: int = 0


_WATCHED_RECORD_DECODER = msgspec.json.Decoder(WatchedRecord)


class ProgressSample(NamedTuple):
    """A runner's cumulative counters at one moment."""

    time_seconds: float
    processed_event_count: int
    cpu_seconds: float
    memory_bytes: int


class RaceResult(NamedTuple):
    """The measurements of one run."""

    events_per_second: float
    cpu_microseconds_per_event: float
    peak_memory_mb: float
    output_bytes_per_event: float
    internal_bytes_per_event: float


def build_commands(runner: str, job: RaceJob, brokers: str, app_id: str, state_directory: Path) -> list[list[object]]:
    """Return the command line of each process of `runner`."""
    if runner in PYTHON_PEER_EVENT_LIMITS:
        return [["uv", "run", "-q", BENCHMARK_DIRECTORY / f"{runner}_peer.py", brokers, app_id, state_directory]]
    implementation, _, parallelism = runner.partition("-")
    if implementation == "streams":
        classpath = ":".join(str(jar.resolve()) for jar in jgo.resolve("+".join(KAFKA_STREAMS_DEPENDENCIES)))
        java = [find_java(), "-Xmx1g", "-XX:+UseParallelGC", "-cp", classpath]
        source_path = BENCHMARK_DIRECTORY / "StreamsPeer.java"
        return [[*java, source_path, job.name, brokers, app_id, state_directory, parallelism]]
    worker_command = [*COMMAND, "worker", "--brokers", brokers, "--port", 0, "--set", f"app_id={app_id}"]
    return [[*worker_command, "--state", state_directory / str(index)] for index in range(int(parallelism or 1))]


@contextmanager
def start_process_group(command: list[object], log_file: IO[bytes]) -> Iterator[psutil.Popen]:
    """Start `command`, and kill it and its children at the end of the block."""
    process = psutil.Popen(list(map(str, command)), stdout=log_file, stderr=log_file, start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def produce_backlog(brokers: str, topic: str, lines: list[bytes], partition_count: int) -> None:
    """Produce `lines` to the partitions of `topic` in round-robin order."""
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4", "linger.ms": 50})
    for index, line in enumerate(lines):
        producer.produce(topic, line, partition=index % partition_count)
        if index % 50_000 == 0:
            producer.flush()
    producer.flush()


def count_milestones(record_value: bytes) -> int:
    """Return the milestones that a record reflects: a job's applicants, or 1 for a user with a positive score."""
    record = _WATCHED_RECORD_DECODER.decode(record_value)
    return record.applicants or int(record.score > 0)


def sample_progress(processes: list[psutil.Popen], processed_event_count: int) -> ProgressSample:
    """Sum the CPU time and the resident memory of `processes` and their descendants."""
    process_tree = [member for process in processes for member in (process, *process.children(recursive=True))]
    memory_bytes = sum(process.memory_info().rss for process in process_tree)
    cpu_seconds = sum(sum(process.cpu_times()[:4]) for process in process_tree)
    return ProgressSample(time.monotonic(), processed_event_count, cpu_seconds, memory_bytes)


def watch_output(
    processes: list[psutil.Popen], brokers: str, topic: str, milestone_indexes: np.ndarray
) -> tuple[dict[bytes, int], list[ProgressSample]]:
    """Read `topic` until it reflects every milestone. Return the milestones by key, and the samples after warm-up."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "race", "log_level": 0, "fetch.wait.max.ms": 20})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(OUTPUT_PARTITION_COUNT)])
    milestone_count = len(milestone_indexes)
    counts_by_key = {}
    reached_count = 0
    samples = []
    deadline = time.monotonic() + RUN_TIMEOUT_SECONDS
    while reached_count < milestone_count:
        if any(process.poll() is not None for process in processes) or time.monotonic() > deadline:
            raise SystemExit(f"only {reached_count} of {milestone_count} converters or applicants reached {topic}")
        previous_count = reached_count
        for message in consumer.consume(50_000, 0.05):
            if not message.error():
                key = message.key()
                count = count_milestones(message.value())
                reached_count += count - counts_by_key.get(key, 0)
                counts_by_key[key] = count
        if reached_count > previous_count and WARM_UP_FRACTION * milestone_count <= reached_count <= milestone_count:
            samples.append(sample_progress(processes, milestone_indexes[reached_count - 1]))
    consumer.close()
    if len(samples) < 3:
        raise SystemExit(f"the output gave {len(samples)} progress samples, but 3 are needed: increase --events")
    return counts_by_key, samples


def verify_output(counts_by_key: dict[bytes, int], job: RaceJob, backlog: Backlog) -> None:
    """Exit unless each converter has a score, each job has its applicant count, and there is no other record."""
    milestone_events = [json.loads(backlog.lines[index]) for index in backlog.milestone_indexes.tolist()]
    expected = Counter(tuple(event[field] for field in job.key_fields) for event in milestone_events)
    actual = {tuple(re.findall(r"\w+", key.decode())): count for key, count in counts_by_key.items()}
    if differences := actual.items() ^ expected.items():
        raise SystemExit(f"{len(differences)} records are wrong or missing, such as {min(differences)}")


def measure_topic_bytes(broker_directory: Path, app_id: str, job: RaceJob) -> tuple[int, int]:
    """Return the size on disk of the app's output topics, and of its internal topics."""
    input_paths = broker_directory.glob(f"*/{app_id}.{job.input_topic}-*/*")
    segment_paths = set(broker_directory.glob(f"*/*{app_id}*/*.log")).difference(input_paths)
    sizes_by_path = {path: path.stat().st_size for path in segment_paths}
    output_bytes = sum(size for path, size in sizes_by_path.items() if "-scores-" in path.parent.name)
    return output_bytes, sum(sizes_by_path.values()) - output_bytes


@contextmanager
def create_app_topics(brokers: str, job: RaceJob, input_partition_count: int) -> Iterator[str]:
    """Create the topics of `job` under a new app id, and yield that id. After a successful block, delete them all."""
    app_id = f"race{uuid.uuid4().hex[:8]}"
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    topics = [NewTopic(f"{app_id}.{job.input_topic}", input_partition_count)]
    for name in job.output_topics:
        topics.append(NewTopic(f"{app_id}.{name}", OUTPUT_PARTITION_COUNT, config={"cleanup.policy": "compact"}))
    for creation in admin.create_topics(topics).values():
        creation.result()
    yield app_id
    for deletion in admin.delete_topics([name for name in admin.list_topics().topics if app_id in name]).values():
        deletion.result()


def measure_runner(
    runner: str, job: RaceJob, brokers: str, broker_directory: Path, backlog: Backlog, partition_count: int
) -> RaceResult:
    """Produce `backlog` to new topics, let `runner` process it, and verify its output."""
    lines = backlog.lines[: PYTHON_PEER_EVENT_LIMITS.get(runner)]
    backlog = Backlog(lines, backlog.milestone_indexes[backlog.milestone_indexes < len(lines)])
    with create_app_topics(brokers, job, partition_count) as app_id:
        produce_backlog(brokers, f"{app_id}.{job.input_topic}", lines, partition_count)
        with tempfile.TemporaryDirectory() as run_directory, ExitStack() as stack:
            log_path = Path(run_directory, "log")
            log_file = stack.enter_context(log_path.open("wb"))
            commands = build_commands(runner, job, brokers, app_id, Path(run_directory, "state"))
            processes = [stack.enter_context(start_process_group(command, log_file)) for command in commands]
            watched_topic = f"{app_id}.{job.output_topics[0]}"
            try:
                counts_by_key, samples = watch_output(processes, brokers, watched_topic, backlog.milestone_indexes)
            except SystemExit as failure:
                raise SystemExit(f"{log_path.read_text()[-2000:]}\n{runner}: {failure}") from None
        verify_output(counts_by_key, job, backlog)
        output_bytes, internal_bytes = measure_topic_bytes(broker_directory, app_id, job)
    measured_event_count = samples[-1].processed_event_count - samples[0].processed_event_count
    return RaceResult(
        events_per_second=measured_event_count / (samples[-1].time_seconds - samples[0].time_seconds),
        cpu_microseconds_per_event=(samples[-1].cpu_seconds - samples[0].cpu_seconds) / measured_event_count * 1e6,
        peak_memory_mb=max(sample.memory_bytes for sample in samples) >> 20,
        output_bytes_per_event=output_bytes / len(lines),
        internal_bytes_per_event=internal_bytes / len(lines),
    )


def print_results(title: str, results_by_runner: dict[str, list[RaceResult]]) -> None:
    """Print each runner's medians, with its throughput as a ratio to that of the first runner."""
    medians = {runner: RaceResult(*np.median(results, axis=0)) for runner, results in results_by_runner.items()}
    baseline_rate = next(iter(medians.values())).events_per_second
    print(f"\n{title:<22} events/s  ratio      min to max      CPU µs  peak MB  bytes out  bytes internal")
    for runner, median in medians.items():
        rates = [result.events_per_second for result in results_by_runner[runner]]
        print(
            f"{runner:<22} {median.events_per_second:>8,.0f}  {median.events_per_second / baseline_rate:5.2f}"
            f"  {min(rates):>7,.0f} to {max(rates):>7,.0f}"
            f"  {median.cpu_microseconds_per_event:6.1f}  {median.peak_memory_mb:7.0f}"
            f"  {median.output_bytes_per_event:9.1f}  {median.internal_bytes_per_event:14.1f}",
            flush=True,
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--runners", nargs="+", choices=RUNNER_NAMES, help="the first is the baseline; quix and faust run only ads"
    )
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["usual"], help="variants of the ads job")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--events", type=int)
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args()


def compare_runners(
    job: RaceJob, shape: str, brokers: str, broker_directory: Path, arguments: argparse.Namespace
) -> None:
    """Measure the selected runners in alternation, so that a drift in the machine's speed affects them equally."""
    generator_options = dict(SHAPES[shape])
    partition_count = generator_options.pop("partition_count", DEFAULT_INPUT_PARTITION_COUNT)
    backlog = job.generate_backlog(arguments.events or job.default_event_count, arguments.seed, **generator_options)
    results_by_runner = defaultdict(list)
    for _ in range(arguments.rounds):
        for runner in arguments.runners or job.default_runners:
            result = measure_runner(runner, job, brokers, broker_directory, backlog, partition_count)
            results_by_runner[runner].append(result)
    print_results(f"{job.name}, {shape}", results_by_runner)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as broker_directory, run_local_broker(Path(broker_directory), 0) as broker:
        for job_name in arguments.jobs:
            for shape in arguments.shapes if job_name == "ads" else ["usual"]:
                compare_runners(JOBS[job_name], shape, broker.address, Path(broker_directory), arguments)


if __name__ == "__main__":
    main()
