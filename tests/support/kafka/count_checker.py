"""Checks every committed count of a deployment against the events that were sent to it."""

import json
import threading
from contextlib import contextmanager

from confluent_kafka import Consumer, TopicPartition

COUNT_FIELDS = {"line-item-scores": ("impressions", "clicks", "conversions"), "job-scores": ("applicants",)}


def is_steady_key(key):
    """Return whether the output key belongs to a scope in which nothing expires or is erased."""
    return key.startswith(b'["steady')


class CountChecker:
    """Checks the records as they are committed, since compaction would remove their history.

    `upper_bounds` maps (output key, field) to the number of distinct events that were sent for that count.
    """

    def __init__(self, upper_bounds):
        self.violations = []
        self.record_count = 0
        self.is_window_narrowed = False
        """While this is true, the counts of steady scopes may decrease."""
        self._upper_bounds = upper_bounds
        self._counts = {}
        self._last_values = {}

    def check_record(self, output_name, key, value):
        """Add to `violations` whatever is wrong with the next committed record of `output_name`."""
        self.record_count += 1
        record = json.loads(value) if value else {}
        label = f"{output_name} {key.decode()}"
        if output_name == "line-item-scores" and self._last_values.get(key) == value:
            self.violations.append(f"{label} was published twice as {value}")
        self._last_values[key] = value
        for field in COUNT_FIELDS[output_name]:
            count = record.get(field, 0)
            previous_count = self._counts.get((key, field), 0)
            upper_bound = self._upper_bounds[key, field]
            if count > upper_bound:
                self.violations.append(f"{label} exceeded the input: {count} {field}, of {upper_bound} sent")
            if count < previous_count and is_steady_key(key) and not self.is_window_narrowed:
                self.violations.append(f"{label} decreased from {previous_count} {field} to {count}")
            self._counts[key, field] = count

    def has_reached(self, expected_counts):
        """Return whether every (output key, field) has at least its count in `expected_counts`."""
        return all(self._counts.get(key, 0) >= count for key, count in expected_counts.items())

    @contextmanager
    def consume_in_background(self, app, shard_count):
        """Check the outputs of `app` on a thread, for the duration of the block."""
        options = {
            "group.id": "count-checker",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "reconnect.backoff.max.ms": 1000,
        }
        consumer = Consumer(app.client_config | options)
        consumer.assign(
            [TopicPartition(f"{app.id}.{name}", shard, 0) for name in COUNT_FIELDS for shard in range(shard_count)]
        )
        stop_event = threading.Event()

        def consume_records():
            while not stop_event.is_set():
                for message in consumer.consume(10_000, 0.1):
                    if not message.error():
                        self.check_record(message.topic().removeprefix(f"{app.id}."), message.key(), message.value())

        thread = threading.Thread(target=consume_records, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
            consumer.close()
