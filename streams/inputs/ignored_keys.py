"""Counts the unknown keys of JSON events. In a flat file, the same columns would be features."""

from collections import Counter

from ..monitoring import metrics

MAX_NAMED_KEYS = 50
"""Bounds the cardinality of the metric's `key` label."""
OTHER_KEYS = "(other)"
_MAX_NAME_LENGTH = 64


def add_ignored_keys(totals: Counter[str], counts: Counter[str]) -> Counter[str]:
    """Add `counts` to `totals`, and return what was added. Keys past the first `MAX_NAMED_KEYS` share one name."""
    added = Counter[str]()
    for key, count in counts.most_common():
        name = key[:_MAX_NAME_LENGTH]
        if name not in totals and len(totals) >= MAX_NAMED_KEYS:
            name = OTHER_KEYS
        totals[name] += count
        added[name] += count
    return added


def record_ignored_keys(topic: str, counts: Counter[str] | None) -> None:
    """Add `counts` to this process's status and metrics."""
    if counts:
        for name, count in add_ignored_keys(metrics.ignored_key_counts[topic], counts).items():
            metrics.IGNORED_KEYS.labels(topic, name).inc(count)
