"""Measure the latency of scores and of queries on a worker under steady load. See docs/performance.md."""

import argparse
import json
import multiprocessing
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from event_generators import START_MS, generate_ad_events, generate_applications
from process_driver import print_result, start_server, wait_for_field

from marketrank.streams.kafka.admin.local_broker import run_local_broker

PARTITION_COUNT = 4
WARM_UP_SECONDS = 10
DRAIN_TIMEOUT_SECONDS = 5
"""How long to wait for the last scores after the load has ended."""
POINT_QUERIES = ("a look-up", "ranking 50")
SCAN_QUERIES = ("the top 20", "a ledger")
"""These read the whole market, so they run separately, in the last part of the load."""
POINT_QUERY_TIME_FRACTION = 0.8


def encode_ad_event(index: int, user_number: int, is_conversion: bool, category_count: int = 1) -> bytes:
    """Return an event whose category, advertiser and line item are functions of `user_number`."""
    event = {
        "ts": START_MS + index,
        "type": "conversion" if is_conversion else "impression",
        "user_id": f"u{user_number}",
        "category": f"c{user_number * 7919 // 100 % category_count}",
        "advertiser_id": f"a{user_number % 10}",
        "line_item_id": f"l{user_number % 50}",
        "cost": 0.002,
    }
    return json.dumps(event).encode()


def encode_conversion_stream(
    event_count: int, conversion_interval: int, user_stride: int, category_count: int
) -> list[bytes]:
    """Return impressions of the users `index * user_stride`, with one conversion per `conversion_interval` events.

    A conversion belongs to the user of the preceding impression.
    """
    lines = []
    for index in range(event_count):
        is_conversion = index % conversion_interval == 1
        user_number = (index - 1 if is_conversion else index) * user_stride
        lines.append(encode_ad_event(index, user_number, is_conversion, category_count))
    return lines


def create_app_id() -> str:
    return f"bench{uuid.uuid4().hex[:8]}"


def measure_hot_user_cost() -> None:
    """Compare the CPU time per posted event when all events have one user, and when each has a new one."""
    for label, user_stride in (("one user", 0), ("100,000 users", 40)):
        lines = encode_conversion_stream(100_000, conversion_interval=100, user_stride=user_stride, category_count=1)
        for batch_size in (10_000, 100):
            with start_server("serve") as (client, process):
                start_cpu_seconds = sum(process.cpu_times()[:2])
                for start in range(0, len(lines), batch_size):
                    body = b"\n".join(lines[start : start + batch_size])
                    client.post("/v1/events/ad-events", content=body).raise_for_status()
                cpu_microseconds = (sum(process.cpu_times()[:2]) - start_cpu_seconds) / len(lines) * 1e6
                title = f"serve, 100,000 events of {label}, posts of {batch_size:,}"
                print_result(title, f"{cpu_microseconds:.1f} CPU µs an event")


def measure_score_latency(brokers: str, duration_seconds: int = 40) -> None:
    """Measure the time from producing a conversion to reading its user's committed score."""
    for label, events_per_second, retrain_seconds in (("", 10_000, 300), (", retraining", 10_000, 10), ("", 100, 300)):
        app_id = create_app_id()
        options = ["--set", f"app_id={app_id}", "--set", f"retrain_seconds={retrain_seconds}"]
        with start_server("worker", "--brokers", brokers, *options) as (_, process):
            if events_per_second == 100:
                process.cpu_percent()
                time.sleep(15)
                print_result("worker, idle", f"{process.cpu_percent():.1f}% of a core")
            latencies = collect_score_latencies(brokers, app_id, events_per_second, duration_seconds, process)
            median_ms, p99_ms = np.percentile(latencies, [50, 99]) * 1000
            measurement = f"{median_ms:.0f} ms median, {p99_ms:.0f} ms at p99, {process.cpu_percent():.0f}% of a core"
            print_result(f"worker, {events_per_second:,} ad events a second{label}", measurement)


def collect_score_latencies(
    brokers: str, app_id: str, events_per_second: int, duration_seconds: int, process: psutil.Process
) -> list[float]:
    """Produce events at a steady rate, and return the latency in seconds of each conversion after the warm-up.

    Each conversion is a new user's. The next call of `process.cpu_percent()` covers the time since the warm-up.
    """
    conversion_interval = min(100, events_per_second // 10)
    warm_up_event_count = WARM_UP_SECONDS * events_per_second
    event_count = events_per_second * duration_seconds
    lines = encode_conversion_stream(event_count, conversion_interval, user_stride=1, category_count=40)
    client_config = {"bootstrap.servers": brokers, "socket.nagle.disable": True}
    producer = Producer(client_config | {"linger.ms": 5})
    consumer = Consumer(client_config | {"group.id": f"{app_id}-reader"})
    consumer.assign([TopicPartition(f"{app_id}.user-scores", partition, 0) for partition in range(PARTITION_COUNT)])

    send_times_by_user = {}
    latencies = []
    sent_count = 0
    start_time = time.perf_counter()
    while True:
        now = time.perf_counter()
        drain_seconds = DRAIN_TIMEOUT_SECONDS if send_times_by_user else 0
        if now >= start_time + duration_seconds + drain_seconds:
            break
        due_count = min(event_count, int((now - start_time) * events_per_second))
        for index in range(sent_count, due_count):
            producer.produce(f"{app_id}.ad-events", lines[index], partition=index % PARTITION_COUNT)
            if index == warm_up_event_count:
                process.cpu_percent()
            if index % conversion_interval == 1 and index > warm_up_event_count:
                send_times_by_user[f"u{index - 1}"] = now
        sent_count = due_count
        producer.poll(0)
        for message in consumer.consume(10_000, 0.002):
            if not message.error():
                _, user_id = json.loads(message.key())
                if user_id in send_times_by_user:
                    latencies.append(time.perf_counter() - send_times_by_user.pop(user_id))
    consumer.close()
    if send_times_by_user:
        raise SystemExit(f"{len(send_times_by_user)} scores did not arrive within {DRAIN_TIMEOUT_SECONDS} s of the end")
    return latencies


def produce_at_rate(brokers: str, topic: str, lines: list[bytes], events_per_second: int) -> None:
    """Produce `lines` to `topic` at a steady rate, and return once they are delivered."""
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 5})
    sent_count = 0
    start_time = time.perf_counter()
    while sent_count < len(lines):
        due_count = min(len(lines), int((time.perf_counter() - start_time) * events_per_second))
        for index in range(sent_count, due_count):
            producer.produce(topic, lines[index], partition=index % PARTITION_COUNT)
        sent_count = due_count
        producer.poll(0)
        time.sleep(0.005)
    producer.flush()


def build_query(query_name: str, request_index: int, worker_ids: list[str]) -> tuple[str, bytes | None]:
    """Return the path and the POST body of a query. `request_index` selects its workers."""
    worker_id = worker_ids[request_index % len(worker_ids)]
    match query_name:
        case "a look-up":
            return f"/v1/worker-scores?market=default&worker_id={worker_id}", None
        case "ranking 50":
            applicants = worker_ids[request_index % 999 :][:50]
            return "/v1/rank", json.dumps({"market": "default", "applicants": applicants}).encode()
        case "the top 20":
            return "/v1/worker-scores/top?market=default", None
        case "a ledger":
            return f"/v1/ledger?market=default&worker_id={worker_id}", None
    raise ValueError(f"unknown query {query_name!r}")


def collect_query_latencies(
    port: int, worker_ids: list[str], is_load_running: Callable[[], bool], duration_seconds: int
) -> dict[str, list[float]]:
    """Send one query at a time while the load runs, and return the latencies in seconds by query name."""
    connection = HTTPConnection("127.0.0.1", port)
    latencies_by_query = defaultdict(list)
    scan_start_time = time.perf_counter() + POINT_QUERY_TIME_FRACTION * duration_seconds
    request_index = 0
    while is_load_running():
        request_index += 1
        query_names = SCAN_QUERIES if time.perf_counter() > scan_start_time else POINT_QUERIES
        query_name = query_names[request_index % len(query_names)]
        path, body = build_query(query_name, request_index, worker_ids)
        request_time = time.perf_counter()
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        if response.status != 200:
            raise SystemExit(f"{path} returned status {response.status}")
        latencies_by_query[query_name].append(time.perf_counter() - request_time)
        time.sleep(0.01)
    return latencies_by_query


def measure_query_latency(
    brokers: str, stored_event_count: int, events_per_second: int = 10_000, duration_seconds: int = 30
) -> None:
    """Query a market of `stored_event_count` applications, first under ad events and then under more applications."""
    app_id = create_app_id()
    load_event_count = events_per_second * duration_seconds
    applications = generate_applications(stored_event_count + load_event_count, 7).lines
    worker_ids = sorted({json.loads(line)["worker_id"] for line in applications[:5000]})
    load_by_topic = {
        "ad-events": generate_ad_events(load_event_count, 7).lines,
        "applications": applications[stored_event_count:],
    }
    with start_server("worker", "--brokers", brokers, "--set", f"app_id={app_id}") as (client, _):
        produce_at_rate(brokers, f"{app_id}.applications", applications[:stored_event_count], 200_000)
        wait_for_field(client, "/v1/status", "unread", 0)
        wait_for_field(client, "/v1/status", "owes_pass", False)
        for topic, lines in load_by_topic.items():
            load_arguments = (brokers, f"{app_id}.{topic}", lines, events_per_second)
            load_process = multiprocessing.Process(target=produce_at_rate, args=load_arguments)
            load_process.start()
            latencies = collect_query_latencies(
                client.base_url.port, worker_ids, load_process.is_alive, duration_seconds
            )
            for query_name in (*POINT_QUERIES, *SCAN_QUERIES):
                median_ms, p99_ms = np.percentile(latencies[query_name], [50, 99]) * 1000
                title = f"worker, {events_per_second:,} {topic} a second, {query_name}"
                print_result(title, f"{median_ms:.1f} ms median, {p99_ms:.1f} ms at p99")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="the size of the market that is queried")
    parser.add_argument("--only", choices=["one-user", "scores", "queries"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as broker_directory, run_local_broker(Path(broker_directory), 0) as broker:
        if arguments.only in (None, "one-user"):
            measure_hot_user_cost()
        if arguments.only in (None, "scores"):
            measure_score_latency(broker.address)
        if arguments.only in (None, "queries"):
            measure_query_latency(broker.address, arguments.events)


if __name__ == "__main__":
    main()
