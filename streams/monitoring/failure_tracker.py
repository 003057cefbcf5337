"""Tracks the failures of a component that retries, for the log, the metrics and the health check."""

import logging
import time

from ...state.errors import StateError
from . import metrics

UNHEALTHY_TIMEOUT_SECONDS = 60
"""How long a component may keep failing, or make no progress, before `/healthz` reports it."""
_MAX_UNEXPECTED_ERRORS = 3  # After this many, a retry is unlikely to succeed.

log = logging.getLogger(__name__)


class FailureTracker:
    """Logs one line when a component starts to fail and one when it recovers, regardless of the number of retries.

    `component` is the `part` label of the `failures_total` metric. `instance_id`, such as a shard index, appears
    only in `name`. An error that is not among `expected_errors` may be a bug, so each new type of such an error is
    also logged, with its traceback.
    """

    def __init__(
        self, component: str, instance_id: str = "", expected_errors: tuple[type[BaseException], ...] = ()
    ) -> None:
        self.name = f"{component} {instance_id}".strip()
        self._expected_errors = expected_errors
        self._failure_counter = metrics.FAILURES.labels(component)
        self._first_failure_time: float | None = None
        self._seen_error_keys: set[object] = set()
        self._unexpected_error_count = 0

    @property
    def is_failing(self) -> bool:
        """Whether the last attempt failed."""
        return self._first_failure_time is not None

    @property
    def is_unhealthy(self) -> bool:
        """Whether failures have lasted for `UNHEALTHY_TIMEOUT_SECONDS`, or several of them were unexpected."""
        if self._first_failure_time is None:
            return False
        has_timed_out = time.monotonic() - self._first_failure_time > UNHEALTHY_TIMEOUT_SECONDS
        return has_timed_out or self._unexpected_error_count >= _MAX_UNEXPECTED_ERRORS

    def record_failure(self, error: BaseException) -> None:
        """Count a failed attempt. Log it if it is the first since a success, or a new kind of unexpected error."""
        self._failure_counter.inc()
        is_unexpected = not isinstance(error, self._expected_errors)
        if is_unexpected:
            self._unexpected_error_count += 1
        # The message of a StateError is a complete diagnosis: each distinct one is logged, without a traceback.
        is_state_error = isinstance(error, StateError)
        error_key = str(error) if is_state_error else type(error)
        if not self.is_failing or (is_unexpected and error_key not in self._seen_error_keys):
            log.warning(
                "%s failed and will be retried: %r",
                self.name,
                error,
                exc_info=error if is_unexpected and not is_state_error else None,
                extra={"part": self.name, "error": type(error).__name__},
            )
        self._seen_error_keys.add(error_key)
        if not self.is_failing:
            self._first_failure_time = time.monotonic()

    def record_success(self) -> None:
        """Reset the tracker, and log the recovery if the component was failing."""
        if self.is_failing:
            log.info("%s has recovered", self.name, extra={"part": self.name})
        self._first_failure_time = None
        self._seen_error_keys.clear()
        self._unexpected_error_count = 0
