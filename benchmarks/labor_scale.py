"""Measures `replay` and a Kafka worker on one market of the thesis's size, and on a tenth. See docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from confluent_kafka import Consumer, Producer, TopicPartition
from event_generators import START_MS
from process_driver import COMMAND, print_result, start_server, time_command, wait_for_field

DAY_MS = 86_400_000
YEAR_MS = 365 * DAY_MS
PROFESSION_COUNT = 12
SKILLS_PER_PROFESSION = 15
ACTIONS = ["reject", "hide", "ignore", "shortlist", "interview", "hire"]
ACTION_THRESHOLDS = [-0.5, -0.4, 0.5, 0.9, 1.3]
"""The perceived merit that each action after `reject` requires."""
RATING_TIMEOUT_SECONDS = 60


def sample_skill_lists(rng: np.random.Generator, max_length: int, lengths: np.ndarray) -> pl.Series:
    """Sample a list of each length, from the skills of the profession (index mod `PROFESSION_COUNT`)."""
    first_skills = np.arange(len(lengths))[:, None] % PROFESSION_COUNT * SKILLS_PER_PROFESSION
    skills = first_skills + rng.integers(SKILLS_PER_PROFESSION, size=(len(lengths), max_length))
    rows = zip(skills.tolist(), lengths.tolist(), strict=True)
    return pl.Series(["|".join(f"s{skill}" for skill in row[:length]) or None for row, length in rows])


def write_applications(application_count: int, path: Path) -> tuple[int, int]:
    """Write a year of applications to a CSV file, 9 a job and 20 a worker. Return the job and worker counts.

    Workers apply within one profession and claim five of its skills. 65% of jobs require one to three skills.
    """
    rng = np.random.default_rng(3)
    job_count = application_count * 11 // 100
    workers_per_profession = application_count // 20 // PROFESSION_COUNT + 1
    worker_count = workers_per_profession * PROFESSION_COUNT
    job = np.sort(rng.integers(job_count, size=application_count))
    worker_in_profession = (rng.random(application_count) ** 1.5 * workers_per_profession).astype(int)
    worker = worker_in_profession * PROFESSION_COUNT + job % PROFESSION_COUNT
    merit = 0.7 * rng.standard_normal(worker_count)[worker] + 0.7 * rng.standard_normal(application_count)
    ts_ms = START_MS + job * (YEAR_MS // job_count) + rng.integers(3 * DAY_MS, size=application_count) - 4 * DAY_MS
    employer = rng.integers(job_count // 5, size=job_count)[job]
    required_skill_counts = rng.integers(1, 4, job_count) * (rng.random(job_count) < 0.65)
    applications = pl.select(
        ts=pl.Series(ts_ms).cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"),
        job_id="j" + pl.Series(job).cast(pl.String),
        worker_id="w" + pl.Series(worker).cast(pl.String),
        action=pl.Series(ACTIONS).gather(np.searchsorted(ACTION_THRESHOLDS, merit)),
        employer_id="e" + pl.Series(employer).cast(pl.String),
        skills=sample_skill_lists(rng, 3, required_skill_counts).gather(job),
        worker_skills=sample_skill_lists(rng, 5, np.full(worker_count, 5)).gather(worker),
    )
    applications[ts_ms.argsort()].write_csv(path)
    return job_count, len(np.unique(worker))


def measure_replay(path: Path, directory: Path) -> tuple[float, float]:
    """Return the seconds and the peak memory in GB of `replay`.

    GNU time measures them, because the peak that the kernel reports for a child starts at its parent's size.
    """
    command = [*COMMAND, "replay", path, "--state", directory / "state", "--out", directory / "out"]
    result = subprocess.run(["time", "-f", "%e %M", *command], check=True, capture_output=True, text=True)
    seconds, kilobytes = map(float, result.stderr.split()[-2:])
    return seconds, kilobytes * 1024 / 1e9


def wait_until_exact(http: httpx.Client) -> None:
    """Wait until the worker has read all input and has no pending refresh."""
    wait_for_field(http, "/v1/status", "unread", 0)
    wait_for_field(http, "/v1/status", "owes_pass", False)


def wait_for_key(consumer: Consumer, key: bytes) -> None:
    """Consume until a record with `key` arrives."""
    deadline = time.perf_counter() + RATING_TIMEOUT_SECONDS
    while time.perf_counter() < deadline:
        message = consumer.poll(0.001)
        if message and message.key() == key:
            return
    raise SystemExit(f"no record with the key {key} arrived within {RATING_TIMEOUT_SECONDS} s")


def measure_worker(path: Path, job_count: int, brokers: str) -> None:
    """Load `path` into a Kafka worker, and print its latency for new actions and for corrections."""
    app_id = f"bench{uuid.uuid4().hex[:8]}"
    time_command("send", path, "--create", "--brokers", brokers, "--set", f"app_id={app_id}")
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 0})
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": f"{app_id}-reader"})

    def send_action(ts_ms: int, job_id: str, worker_id: str, action: str) -> float:
        """Produce one event, and return the `perf_counter` time at which it was queued."""
        event = {"ts": ts_ms, "job_id": job_id, "worker_id": worker_id, "action": action}
        producer.produce(f"{app_id}.applications", json.dumps(event))
        sent_at = time.perf_counter()
        producer.flush()
        return sent_at

    with start_server("worker", "--brokers", brokers, "--set", f"app_id={app_id}") as (http, _):
        wait_until_exact(http)
        consumer.assign([TopicPartition(f"{app_id}.worker-scores", partition, -1) for partition in range(4)])
        consumer.poll(3)
        latencies = []
        for i in range(300):
            sent_at = send_action(START_MS + YEAR_MS + i, f"new{i // 3}", f"newcomer{i}", ACTIONS[2 * (i % 3) + 1])
            wait_for_key(consumer, f'["default","newcomer{i}"]'.encode())
            latencies.append(time.perf_counter() - sent_at)
            time.sleep(0.1)
        consumer.close()
        median_ms, p99_ms = np.percentile(latencies, [50, 99]) * 1000
        print_result("a new action, to its committed rating", f"{median_ms:.0f} ms median, {p99_ms:.0f} ms at p99")

        latencies = []
        for i in range(5):
            wait_until_exact(http)
            time.sleep(i)  # Each correction arrives at another phase of the refresh timer.
            sent_at = send_action(START_MS + YEAR_MS - 34 * DAY_MS, f"j{job_count * 335 // 365 + i}", f"w{i}", "hire")
            wait_until_exact(http)
            latencies.append(time.perf_counter() - sent_at)
        formatted_latencies = ", ".join(f"{seconds:.1f} s" for seconds in latencies)
        print_result("a correction a month old, until all is exact", formatted_latencies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--applications", type=int, default=10_000_000)
    parser.add_argument("--brokers", help="also measure a Kafka worker on these brokers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory) / "applications.csv"
        for size in (arguments.applications // 10, arguments.applications):
            job_count, worker_count = write_applications(size, input_path)
            seconds, gigabytes = measure_replay(input_path, Path(directory) / str(size))
            print_result(
                f"replay, {size:,} applications, {job_count:,} jobs, {worker_count:,} workers",
                f"{seconds:.1f} s, {gigabytes:.2f} GB",
            )
        if arguments.brokers:
            measure_worker(input_path, job_count, arguments.brokers)
