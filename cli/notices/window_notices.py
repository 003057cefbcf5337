"""The notices of `replay` and `send` about events that are outside their scope's window."""

from collections import Counter

import numpy as np

from ...models.schema.timestamp_parser import format_timestamps
from ...streams.config.settings import Settings
from ...streams.engine.domain import Domain
from ...streams.engine.embedded_runtime import EmbeddedRuntime
from ..console import print_notice

_MAX_NAMED_SCOPES = 3


def print_outside_window(domain: Domain, counts_by_scope: Counter[str], settings: Settings) -> None:
    """Print how many events are outside the window, in which scopes, and how to have them scored."""
    kind = domain.event_kinds[0]
    entries = [f"{count:,} in {scope!r}" for scope, count in counts_by_scope.most_common(_MAX_NAMED_SCOPES)]
    if len(counts_by_scope) > _MAX_NAMED_SCOPES:
        entries.append("…")
    print_notice(
        f"{kind.topic} older than their {kind.scope_field}'s window are not scored: {', '.join(entries)}. "
        + _describe_remedy(domain, settings)
    )


def print_retained_events(runtime: EmbeddedRuntime) -> None:
    """Print for each topic how many stored events are outside the window, and how to have them scored."""
    for topic, domain in runtime.domains.by_topic.items():
        retained_count = sum(runner.shard.retention.indexes[topic].row_count for runner in runtime.runners.values())
        if retained_count:
            print_notice(
                f"Stored {topic} older than their {domain.event_kinds[0].scope_field}'s window, by default "
                f"{runtime.header.windows[domain.name]} days, are not scored: {retained_count:,}. "
                + _describe_remedy(domain, runtime.settings)
            )


def print_future_outliers(runtime: EmbeddedRuntime) -> None:
    """Print the first scopes whose newest events are so far ahead that they do not advance stream time."""
    scopes = [scope for scope in runtime.scopes if scope.stream_time.newest_ms > scope.stream_time.time_ms]
    for scope in scopes[:_MAX_NAMED_SCOPES]:
        newest_time, stream_time = format_timestamps(np.array([scope.stream_time.newest_ms, scope.stream_time.time_ms]))
        print_notice(
            f"The {scope.domain.event_kinds[0].scope_field} {scope.name!r} has events up to {newest_time}, "
            f"far ahead of its others. They count, but its window follows {stream_time}."
        )
    if len(scopes) > _MAX_NAMED_SCOPES:
        print_notice(f"Further scopes with such events: {len(scopes) - _MAX_NAMED_SCOPES:,}.")


def _describe_remedy(domain: Domain, settings: Settings) -> str:
    return (
        f"They are deleted after {settings.expiry_grace_days:g} days. "
        f"To score them, raise {domain.name}.window_days before then."
    )
