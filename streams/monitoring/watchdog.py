"""Terminates a process that stops making progress, so that it is restarted and its shards are reassigned."""

import asyncio
import faulthandler
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from .failure_tracker import UNHEALTHY_TIMEOUT_SECONDS

_POLL_INTERVAL_SECONDS = 0.25
_MAX_SHUTDOWN_SECONDS = 15
"""How long the shutdown after a stall may take before `faulthandler` terminates the process."""
_BLOCKED_LOOP_TIMEOUT_FACTOR = 1.5
"""The `faulthandler` timer as a multiple of the timeout. Re-arming it every half timeout leaves at least one."""

log = logging.getLogger(__name__)


class StalledError(Exception):
    """A component had pending work but made no progress within the timeout. The details are already logged."""


class _ComponentProgress(NamedTuple):
    marker: object
    stalled_seconds: float
    """How long `marker` has been unchanged."""


class Watchdog:
    """Polls the progress of a process's components.

    `get_progress` returns a marker for each component that has pending work, by the component's name. A component
    is stalled once its marker has been unchanged for `timeout_seconds`.
    """

    def __init__(self, get_progress: Callable[[], dict[str, object]], timeout_seconds: float) -> None:
        self._get_progress = get_progress
        self._timeout_seconds = timeout_seconds
        self._progress_by_component: dict[str, _ComponentProgress] = {}

    @property
    def slow_components(self) -> list[str]:
        """The components that `/healthz` reports. A stall appears here after at most half the timeout."""
        return self._list_stalled_components(min(UNHEALTHY_TIMEOUT_SECONDS, self._timeout_seconds / 2))

    async def monitor_progress(self) -> None:
        """Poll until a component is stalled, and then raise StalledError.

        If the event loop is blocked, or the shutdown after a stall hangs, the native thread of `faulthandler` dumps
        all stacks and exits with status 1.
        """
        next_rearm_time = 0.0
        while not (stalled_components := self._list_stalled_components(self._timeout_seconds)):
            if time.monotonic() >= next_rearm_time:
                faulthandler.dump_traceback_later(_BLOCKED_LOOP_TIMEOUT_FACTOR * self._timeout_seconds, exit=True)
                next_rearm_time = time.monotonic() + self._timeout_seconds / 2
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            self._poll_progress()
        log.error(
            "%s made no progress for %g s (watchdog_seconds); exiting",
            " and ".join(stalled_components),
            self._timeout_seconds,
        )
        faulthandler.dump_traceback_later(min(self._timeout_seconds, _MAX_SHUTDOWN_SECONDS), exit=True)
        raise StalledError

    def _poll_progress(self) -> None:
        progress_by_component = {}
        for component, marker in self._get_progress().items():
            previous = self._progress_by_component.get(component)
            stalled_seconds = 0.0
            if previous and previous.marker == marker:
                # Counting polls instead of elapsed time lets a process resume after it was suspended.
                stalled_seconds = previous.stalled_seconds + _POLL_INTERVAL_SECONDS
            progress_by_component[component] = _ComponentProgress(marker, stalled_seconds)
        self._progress_by_component = progress_by_component

    def _list_stalled_components(self, min_stalled_seconds: float) -> list[str]:
        return [
            component
            for component, progress in self._progress_by_component.items()
            if progress.stalled_seconds >= min_stalled_seconds
        ]
