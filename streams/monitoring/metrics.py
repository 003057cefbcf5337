"""Declares the Prometheus metrics, except the gauges that each domain declares as a `DomainGauge`.

Counters and histograms are updated where the event happens. Most gauges are set on each scrape, by
`streams.web.metrics_exposition`.
"""

import collections
from collections.abc import Iterable
from contextvars import ContextVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

NAMESPACE = "marketrank"
REGISTRY = CollectorRegistry()
_DURATION_BUCKETS_SECONDS = (0.01, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 3, 10, 30, 100, 300)

disable_created_metrics()
ProcessCollector(registry=REGISTRY)


def create_gauge(name: str, help_text: str, *label_names: str) -> Gauge:
    """Register the gauge `marketrank_<name>`. Raises ValueError if it is already registered."""
    return Gauge(name, help_text, label_names, NAMESPACE, registry=REGISTRY)


def _create_counter(name: str, help_text: str, *label_names: str) -> Counter:
    return Counter(name, help_text, label_names, NAMESPACE, registry=REGISTRY)


def _create_duration_histogram(name: str, help_text: str, *label_names: str) -> Histogram:
    return Histogram(name, help_text, label_names, NAMESPACE, registry=REGISTRY, buckets=_DURATION_BUCKETS_SECONDS)


# Input and scoring
EVENTS = _create_counter(
    "events_total", "Input records by outcome: accepted, refused, skipped or null", "topic", "outcome"
)
REMOVED = _create_counter(
    "removed_events_total",
    "Stored events removed, by cause: repeated, expired, erased, blanked or deleted",
    "topic",
    "cause",
)
OUTSIDE_WINDOW = _create_counter(
    "outside_window_events_total", "Events that were older than their window on arrival", "topic"
)
IGNORED_KEYS = _create_counter(
    "ignored_keys_total", "Keys of accepted JSON events that map to no field", "topic", "key"
)
FOREIGN_RECORDS = _create_counter("foreign_records_total", "Skipped records that marketrank did not write", "topic")
INPUT_LAG = create_gauge("input_lag_records", "Input records that no worker has ingested")
LAG_SECONDS = create_gauge(
    "input_lag_seconds", "Age of the input that this worker is ingesting, or 0 without a backlog"
)
JOURNAL_LAG = create_gauge("journal_lag_records", "Journal records that this process's shards have not scored")
STOPPED_TOPICS = create_gauge("stopped_topics", "Input topics that are no longer consumed")
LATENCY = _create_duration_histogram(
    "event_to_score_seconds", "Time from a frame's oldest record to the commit of its scores"
)
COMMITS = _create_counter("commits_total", "Shard commits")
ABORTS = _create_counter("aborts_total", "Failed commits, after which the shard was released or restored")

# Process health
FAILURES = _create_counter("failures_total", "Failed attempts, which are retried", "part")
HEALTHY = create_gauge("healthy", "1 while /healthz returns 200")
BUILD_INFO = create_gauge("build_info", "Always 1. The label is the version of this build", "version")
DIFFERING_SETTINGS = create_gauge("differing_settings", "Settings sections that differ between workers")

# Shards and state
SHARDS = create_gauge("shards", "Shards that this process has restored and is scoring")
ALL_SHARDS = create_gauge("deployment_shards", "Shards in the whole deployment")
RESTORING = create_gauge("restoring_shards", "Shards that this process is restoring")
RESTORED = _create_counter("restored_total", "Offsets copied and events loaded by restores", "stage")
SCOPES = create_gauge("scopes", "Scopes in this process's shards", "domain")
FAILED_SCOPES = create_gauge("failed_scopes", "Scopes that are quarantined, or whose last retraining failed")
UNMATCHED_ERASURE_SCOPES = create_gauge("unmatched_erasure_scopes", "Scopes that an erasure names, but no event")
STATE_EVENTS = create_gauge("state_events", "Events in memory", "topic")
RETAINED_EVENTS = create_gauge("retained_events", "Expired events that stay on disk for their grace period", "topic")
STATE_FRAMES = create_gauge("state_frames", "Stored frames", "topic")
STATE_BYTES = create_gauge("state_bytes", "Size of the state on disk")
FREE_BYTES = create_gauge("state_free_bytes", "Free space on the state directory's file system")
SCRUB_OWED = create_gauge("scrub_owed", "1 while erased or expired data may remain in the state directory's files")

# Maintenance tasks
UPKEEP_SECONDS = _create_duration_histogram(
    "upkeep_seconds", "Duration of a refresh of all shards (pass), a retraining or a compaction (scrub)", "task"
)
MODEL_AGE = create_gauge(
    "model_age_seconds", "Age of the oldest change that waits for a refresh (pass) or a retraining", "domain", "task"
)

input_record_counts = collections.Counter[str]()
"""This process's input records by outcome, for `/v1/status`."""
ignored_key_counts = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
"""This process's ignored JSON keys by topic and key, for `/v1/status`. Writers must bound the number of keys."""
is_recording_enabled = ContextVar("is_recording_enabled", default=True)
"""False during the warm-up, whose synthetic events must not appear in the metrics."""


def record_input_events(topic: str, **counts_by_outcome: int) -> None:
    """Count input records of `topic`. Each keyword is an `outcome` label, such as `accepted=3`."""
    for outcome, count in counts_by_outcome.items():
        EVENTS.labels(topic, outcome).inc(count)
        input_record_counts[outcome] += count


def record_commit(latencies_ms: Iterable[int]) -> None:
    """Count a commit, and observe the latency of each frame in it. Clock skew can make a latency negative."""
    if is_recording_enabled.get():
        COMMITS.inc()
        for latency_ms in latencies_ms:
            LATENCY.observe(max(0, latency_ms) / 1000)


def record_outside_window_events(topic: str, count: int) -> None:
    """Count events of `topic` that were older than their window on arrival."""
    if is_recording_enabled.get():
        OUTSIDE_WINDOW.labels(topic).inc(count)


def record_removed_events(topic: str, cause: str, count: int) -> None:
    """Count stored events of `topic` that were removed. `cause` is a label value of `REMOVED`."""
    if is_recording_enabled.get():
        REMOVED.labels(topic, cause).inc(count)
