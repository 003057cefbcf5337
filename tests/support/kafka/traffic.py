"""Sends a seeded stream of events to a deployment, and keeps an upper bound for every count that it may publish.

Half of the categories and markets are steady: nothing in them expires or is erased, so their counts may never decrease.
The others are churning: stream time advances quickly and people are erased, which keeps the shards rewriting frames.
A churning line item runs for only a few days, so the number of events ever sent to it stays a tight bound.
"""

import json
import random
import threading
from collections import Counter, deque
from contextlib import contextmanager

from confluent_kafka import Producer

from support.events import DAY_MS
from support.kafka.count_checker import COUNT_FIELDS, is_steady_key
from support.kafka.kafka_app import LOSSLESS_PRODUCER_CONFIG

TRAFFIC_START_MS = 1_420_070_400_000  # 2015, so that years can pass before an event would lie in the future.
OUTLIER_START_MS = 1_767_225_600_000  # 2026, which is years ahead of the other events.
MAX_OUTLIER_COUNT = 8  # For each category. Stream time ignores this many misdated events.
WINDOW_DAYS = 45  # Longer than the default, so that a worker that fell back on the default would lose events.
STEADY_CATEGORIES = [f"steady{index}" for index in range(12)]
CATEGORIES = STEADY_CATEGORIES + [f"churning{index}" for index in range(12)]
MARKETS = [f"steady{index}" for index in range(4)] + [f"churning{index}" for index in range(4)]

_ACTIONS = ["reject", "ignore", "shortlist", "interview", "hire"]
_TICK_SECONDS = 0.1
_EVENTS_PER_TICK = 40
_EVENTS_PER_DAY = 400
_LINE_ITEM_DAYS = 10
_USER_COUNT = 2000
_WORKER_COUNT = 100
_EMPLOYER_COUNT = 10


class TrafficGenerator:
    """Generates (topic, event) pairs and produces them to `app`.

    Every event that must be scored passes through `record_events`, which keeps it for `replay` and raises the bounds.
    """

    def __init__(self, app, seed, partition_count, *, has_linked_erasures=True):
        self.partition_count = partition_count
        """Of each input topic."""
        self.sent_lines = []
        """(topic, JSON) pairs."""
        self.upper_bounds = Counter()
        """By (output key, field), the number of distinct events sent."""
        self._app = app
        self._has_linked_erasures = has_linked_erasures
        self._rng = random.Random(seed)
        self._lock = threading.RLock()
        self._elapsed_ticks = 0  # The churning scopes' time, in units of 1 / _EVENTS_PER_DAY days.
        self._recent_events = deque(maxlen=5000)
        self._counted_identities = set()
        self._outlier_count = 0
        self.producer = self.create_producer()

    def create_producer(self, **options):
        """Return a producer that retries through any outage."""
        config = self._app.client_config | LOSSLESS_PRODUCER_CONFIG | {"reconnect.backoff.max.ms": 1000}
        if "transactional.id" not in options:
            config["message.timeout.ms"] = 0
        return Producer(config | options)

    @contextmanager
    def send_in_background(self):
        """Send events at a constant rate on a thread, for the duration of the block."""
        stop_event = threading.Event()

        def send_periodically():
            while not stop_event.wait(_TICK_SECONDS):
                self.send_events(self.generate_events(_EVENTS_PER_TICK))

        # One full window comes first, so that expiry starts immediately.
        self.send_events(self.generate_events(WINDOW_DAYS * _EVENTS_PER_DAY // 10, ticks_per_event=10))
        thread = threading.Thread(target=send_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    @contextmanager
    def pause_sending(self):
        """Flush the producer, and keep other threads from sending for the duration of the block."""
        with self._lock:
            assert self.producer.flush(300) == 0
            yield

    def generate_events(self, count, ticks_per_event=1):
        """Return (topic, event) pairs: mostly new events, some late ones, some duplicates and a few erasures."""
        with self._lock:
            events = []
            for _ in range(count):
                self._elapsed_ticks += ticks_per_event
                sample = self._rng.random()
                if sample < 0.1 and self._recent_events:
                    events.append(self._rng.choice(self._recent_events))
                    continue
                if sample > 0.997:
                    events.append(("erasures", self._generate_erasure()))
                elif sample > 0.9:
                    events.append(("applications", self._generate_application()))
                else:
                    events.append(("ad-events", self._generate_ad_event()))
                self._recent_events.append(events[-1])
            return events

    def generate_impressions(self, line_item_id):
        """Return a new impression in each steady category. Those categories cover every shard."""
        with self._lock:
            fields = {"type": "impression", "advertiser_id": "a0", "line_item_id": line_item_id}
            return [("ad-events", self._generate_ad_event(category) | fields) for category in STEADY_CATEGORIES]

    def generate_outliers(self, count):
        """Return up to `count` misdated events for each category, until each has had `MAX_OUTLIER_COUNT`."""
        with self._lock:
            count = min(count, MAX_OUTLIER_COUNT - self._outlier_count)
            self._outlier_count += count
            events = [self._generate_ad_event(category) for category in CATEGORIES for _ in range(count)]
            return [
                ("ad-events", event | {"ts": OUTLIER_START_MS + self._rng.randrange(300 * DAY_MS)}) for event in events
            ]

    def record_events(self, events):
        """Add `events` to `sent_lines` and `upper_bounds`, without producing them."""
        with self._lock:
            for topic, event in events:
                self.sent_lines.append((topic, json.dumps(event)))
                if topic == "ad-events":
                    key = _encode_key(event["category"], event["line_item_id"])
                    field = f"{event['type']}s"
                    identity = event["event_id"]
                elif topic == "applications":
                    key = _encode_key(event["market"], event["job_id"])
                    field = "applicants"
                    identity = (key, event["worker_id"])
                else:
                    continue
                if identity not in self._counted_identities:
                    self._counted_identities.add(identity)
                    self.upper_bounds[key, field] += 1

    def produce_events(self, events, producer, partition=None):
        """Produce `events` without recording them, to `partition` or else to random partitions."""
        for topic, event in events:
            index = random.randrange(self.partition_count) if partition is None else partition
            producer.produce(f"{self._app.id}.{topic}", json.dumps(event), partition=index)
        producer.poll(0)

    def send_events(self, events, producer=None, partition=None):
        """Record and produce `events`."""
        with self._lock:
            self.record_events(events)
            self.produce_events(events, producer or self.producer, partition)

    def send_probe(self):
        """Send an event through every input partition to every shard, and return the counts that must result."""
        with self._lock:
            for partition in range(self.partition_count):
                self.send_events(self.generate_impressions("probe"), partition=partition)
            keys = [(_encode_key(category, "probe"), "impressions") for category in STEADY_CATEGORIES]
            return {key: self.upper_bounds[key] for key in keys}

    def find_undelivered_events(self):
        """Return the sent events that are not in the input topics. Their loss is not a worker's fault."""
        topics = {topic for topic, _ in self.sent_lines}
        delivered = {(record.topic(), record.value()) for record in self._app.iterate_records(*topics)}
        return [line for topic, line in self.sent_lines if (f"{self._app.id}.{topic}", line.encode()) not in delivered]

    def get_steady_counts(self):
        """Return the counts that the line items of the steady categories must have once every event is scored."""
        with self._lock:
            return {
                (key, field): count
                for (key, field), count in self.upper_bounds.items()
                if is_steady_key(key) and field in COUNT_FIELDS["line-item-scores"]
            }

    def _generate_timestamp(self, scope):
        if scope.startswith("steady"):
            return TRAFFIC_START_MS + self._rng.randrange(WINDOW_DAYS * DAY_MS)
        late_days = self._rng.randrange(2 * WINDOW_DAYS) if self._rng.random() < 0.05 else 0
        return TRAFFIC_START_MS + self._elapsed_ticks * DAY_MS // _EVENTS_PER_DAY - late_days * DAY_MS

    def _generate_ad_event(self, category=None):
        rng = self._rng
        category = category or rng.choice(CATEGORIES)
        ts = self._generate_timestamp(category)
        item_index = rng.randrange(3)
        user_index = rng.randrange(_USER_COUNT)
        period = 0 if category in STEADY_CATEGORIES else (ts - TRAFFIC_START_MS) // (_LINE_ITEM_DAYS * DAY_MS)
        return {
            "ts": ts,
            "type": rng.choices(["impression", "click", "conversion"], [16, 3, 1])[0],
            "category": category,
            "user_id": f"{category[0]}{user_index}",
            "advertiser_id": f"a{item_index % 2}",
            "line_item_id": f"l{period}-{item_index}",
            "cost": 0.01,
            "value": rng.randrange(1, 9),
            "event_id": f"{rng.getrandbits(64):x}",
            "features": {"os": ["ios", "mac", "linux"][user_index % 3]},
        }

    def _generate_application(self):
        rng = self._rng
        market = rng.choice(MARKETS)
        return {
            "ts": self._generate_timestamp(market),
            "market": market,
            "job_id": f"j{self._elapsed_ticks // 1000 + rng.randrange(3)}",
            "worker_id": f"{market[0]}{rng.randrange(_WORKER_COUNT)}",
            "employer_id": f"{market[0]}{rng.randrange(_EMPLOYER_COUNT)}",
            "action": rng.choice(_ACTIONS),
        }

    def _generate_erasure(self):
        """Return an erasure of a person in the churning scopes, whose ids start with "c"."""
        subjects = [("user", _USER_COUNT)] * 4 + [("worker", _WORKER_COUNT), ("employer", _EMPLOYER_COUNT)]
        subject, id_count = self._rng.choice(subjects)
        erasure = {
            "ts": self._generate_timestamp("churning"),
            "subject": subject,
            "id": f"c{self._rng.randrange(id_count)}",
        }
        # Only a worker's erasure has linked events here, so those of the other subjects stay plain.
        if subject == "worker" and not self._has_linked_erasures:
            erasure["covers_linked_events"] = False
        return erasure


def _encode_key(*fields):
    return json.dumps(fields, separators=(",", ":")).encode()
