"""Renders `/metrics`. Gauges are read from the runtime on each scrape, so none outlives its shard or scope."""

from collections import Counter
from functools import cache

from prometheus_client import generate_latest

from ...state.journal import JOURNAL
from ..engine.domain import Domain
from ..engine.domain_registry import DomainRegistry
from ..engine.pending_work import REFRESH_TASK, RETRAINING_TASK
from ..engine.runtime import Runtime
from ..engine.scope import Scope
from ..monitoring import metrics
from ..version import VERSION

_get_or_create_gauge = cache(metrics.create_gauge)


def render_metrics(runtime: Runtime) -> bytes:
    """Update all gauges from `runtime`, and return every metric in Prometheus's text format."""
    _update_process_gauges(runtime)
    _update_frame_gauges(runtime)
    scopes = runtime.scopes
    for domain in runtime.domains.by_name.values():
        _update_domain_gauges(domain, [scope for scope in scopes if scope.domain is domain])
    return generate_latest(metrics.REGISTRY)


def initialize_metric_series(domains: DomainRegistry) -> None:
    """Create the labelled series with the value 0, because Prometheus's `rate` ignores a series' first sample."""
    for topic in domains.event_kinds:
        metrics.record_input_events(topic, accepted=0, refused=0, skipped=0, null=0)
        for cause in ("repeated", "expired", "erased", "blanked", "deleted"):
            metrics.REMOVED.labels(topic, cause)
        metrics.OUTSIDE_WINDOW.labels(topic)
    for topic in (JOURNAL, *domains.outputs):
        metrics.FOREIGN_RECORDS.labels(topic)
    for task in (REFRESH_TASK, RETRAINING_TASK, "scrub"):
        metrics.UPKEEP_SECONDS.labels(task)


def _update_process_gauges(runtime: Runtime) -> None:
    metrics.SHARDS.set(len(runtime.runners))
    metrics.ALL_SHARDS.set(runtime.shard_count)
    metrics.RESTORING.set(len(runtime.restore_trackers))
    metrics.HEALTHY.set(not runtime.problems)
    metrics.BUILD_INFO.labels(VERSION).set(1)
    metrics.DIFFERING_SETTINGS.set(len(runtime.list_differing_settings()))
    metrics.FAILED_SCOPES.set(len(runtime.failed_scopes))
    metrics.UNMATCHED_ERASURE_SCOPES.set(len(runtime.list_unmatched_erasure_scopes()))
    metrics.STOPPED_TOPICS.set(len(runtime.stopped_topics))
    metrics.LAG_SECONDS.set(runtime.lag_seconds)
    metrics.JOURNAL_LAG.set(runtime.journal_lag)
    metrics.SCRUB_OWED.set(runtime.store.needs_compaction)
    metrics.STATE_BYTES.set(runtime.store.size_bytes)
    metrics.FREE_BYTES.set(runtime.store.free_disk_bytes)


def _update_frame_gauges(runtime: Runtime) -> None:
    shards = [runner.shard for runner in runtime.runners.values()]
    for topic in runtime.domains.event_kinds:
        retained_indexes = [shard.retention.indexes[topic] for shard in shards]
        live_frame_count = sum(len(shard.frame_indexes[topic].entries) for shard in shards)
        retained_frame_count = sum(len(index.frames) for index in retained_indexes)
        metrics.STATE_FRAMES.labels(topic).set(live_frame_count + retained_frame_count)
        metrics.RETAINED_EVENTS.labels(topic).set(sum(index.row_count for index in retained_indexes))


def _update_domain_gauges(domain: Domain, scopes: list[Scope]) -> None:
    """Set the gauges of `domain`. `scopes` are its scopes in this process."""
    metrics.SCOPES.labels(domain.name).set(len(scopes))
    event_counts = Counter[str]()
    for scope in scopes:
        for topic, event_log in scope.processor.event_logs.items():
            event_counts[topic] += len(event_log) - event_log.superseded_row_count
    for kind in domain.event_kinds:
        metrics.STATE_EVENTS.labels(kind.topic).set(event_counts[kind.topic])
    for task in (REFRESH_TASK, RETRAINING_TASK):
        max_wait_seconds = max((scope.get_wait_seconds(task) for scope in scopes), default=0)
        metrics.MODEL_AGE.labels(domain.name, task).set(max_wait_seconds)
    for gauge in domain.gauges:
        readings = [gauge.read_scope(scope.processor) for scope in scopes]
        _get_or_create_gauge(gauge.name, gauge.help).set(gauge.combine_readings([0, *readings]))
