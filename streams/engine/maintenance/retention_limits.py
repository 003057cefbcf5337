"""Applies the setting `retention_days`, by journaling a cutoff for each limited domain once in each UTC day.

The wall clock decides only which cutoff is written. Its effect is that of any stored event, so it is the same after a
restart and on another worker. All processes compute the same cutoff on one day, so a race is harmless.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping

import numpy as np

from ....models.columnar.frame import DAY_MS, Frame
from ....models.schema.stream_time import NEVER
from ....models.schema.timestamp_parser import format_timestamps
from ....state.errors import StateError
from ....state.journal import JournalHeader
from ...config.settings import Settings
from ...inputs.event_kind import EventKind
from ...wall_clock import get_wall_time_ms
from ..domain_registry import DomainRegistry
from ..removal.erasures import ERASURES, build_cutoff_frame
from ..shard_runner import ShardRunner

MIN_DAYS_WITHOUT_WINDOW = 30
"""A domain without a window scores its whole history, so a shorter limit is probably a typing error."""

EventWriter = Callable[[EventKind, Frame], Awaitable[None]]

logger = logging.getLogger(__name__)


class RetentionLimits:
    """Writes the cutoffs that are due for the shards in `runners`."""

    def __init__(self, runners: Mapping[int, ShardRunner], settings: Settings, domains: DomainRegistry) -> None:
        self._runners = runners
        self._kind = domains.event_kinds[ERASURES.topic]
        self._days_by_domain = {name: days for name, days in settings.retention_days.items() if name in domains.by_name}
        # By domain. On Kafka a cutoff takes a moment to reach the shards.
        self._written_cutoffs_ms: dict[str, int] = {}

    async def write_due_cutoffs(self, write_events: EventWriter) -> None:
        """Pass to `write_events` today's cutoff of each domain, unless every running shard has it or a later one."""
        for domain_name, days in self._days_by_domain.items():
            cutoff_ms = compute_cutoff_ms(get_wall_time_ms(), days)
            if cutoff_ms <= max(0, self._written_cutoffs_ms.get(domain_name, NEVER)):
                continue
            if all(runner.shard.erasures.get_cutoff_ms(domain_name) >= cutoff_ms for runner in self._runners.values()):
                continue
            await write_events(self._kind, build_cutoff_frame(domain_name, cutoff_ms))
            self._written_cutoffs_ms[domain_name] = cutoff_ms
            [start_time] = format_timestamps(np.array([cutoff_ms + 1]))
            logger.info("retention_days.%s is %d, so its events before %s are deleted", domain_name, days, start_time)


def compute_cutoff_ms(now_ms: int, retention_days: int) -> int:
    """Return the last millisecond of the latest UTC day that ended at least `retention_days` before `now_ms`.

    >>> compute_cutoff_ms(10 * DAY_MS + 5, 3) == 7 * DAY_MS - 1
    True
    """
    return (now_ms // DAY_MS - retention_days) * DAY_MS - 1


def check_retention_limits(settings: Settings, header: JournalHeader) -> None:
    """Raise `StateError` for a limit that is shorter than a window of its domain in `header`.

    Unlike a narrowed window, a cutoff has no grace period. So one mistyped setting must not delete what is scored.
    """
    for domain_name, days in settings.retention_days.items():
        windows = {key: length for key, length in header.windows.items() if key.partition("/")[0] == domain_name}
        key = max(windows, key=windows.__getitem__, default=None)
        min_days = windows[key] if key else MIN_DAYS_WITHOUT_WINDOW
        if domain_name in settings.domains and days < min_days:
            cause = f"the window of {key}" if key else "for a domain without a window"
            remedy = ". If that is meant, lower its window_days too" if key else ""
            raise StateError(
                f"bad setting retention_days.{domain_name}: expected at least {min_days}, {cause}, got {days}. "
                f"Older events would be deleted for good{remedy}"
            )
