"""Tracks which scopes of a shard wait for an incremental update, a refresh or retraining.

A refresh or a retraining takes its scopes as a batch, and reports back when it has published their records:

    batch = pending_work.begin_refresh()
    ...
    pending_work.finish_refresh(batch)  # A scope that changed in between stays pending.
"""

import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

REFRESH_TASK = "pass"
"""The name of the refresh in metric labels and in `pending_since`."""
RETRAINING_TASK = "retraining"


class TrackedScope(Protocol):
    """What `PendingWork` requires of a scope."""

    is_quarantined: bool
    has_retraining_failed: bool
    pending_since: dict[str, float]
    """By task, the time of the oldest change that the task has not published. Only `PendingWork` writes it."""

    @property
    def is_retrainable(self) -> bool:
        """Whether changes of the scope require retraining."""
        ...


class WorkBatch[ScopeType](NamedTuple):
    """The scopes that one refresh or retraining covers, as they were at `start_time`."""

    scopes: list[ScopeType]
    start_time: float


class PendingWork[ScopeType: TrackedScope]:
    """The only writer of a shard's pending work. It runs no work itself, and lists scopes in the order they changed."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._awaiting_update: dict[ScopeType, bool] = {}  # True if a score may have changed, and not only counts.
        self._awaiting_refresh: dict[ScopeType, None] = {}
        self._awaiting_retraining: dict[ScopeType, None] = {}
        self._has_deletions = False
        self._needs_backpressure = False

    @property
    def scopes_awaiting_update(self) -> Collection[ScopeType]:
        return self._awaiting_update.keys()

    @property
    def scopes_awaiting_refresh(self) -> Collection[ScopeType]:
        return self._awaiting_refresh.keys()

    @property
    def scopes_awaiting_retraining(self) -> Collection[ScopeType]:
        return self._awaiting_retraining.keys()

    @property
    def needs_refresh(self) -> bool:
        """Whether a scope waits for a refresh, or deletions wait for the refresh that requests their compaction."""
        return bool(self._awaiting_refresh) or self._has_deletions

    @property
    def needs_backpressure(self) -> bool:
        """Whether ingestion must wait until a refresh has freed memory."""
        return self._needs_backpressure

    def mark_dirty(self, scope: ScopeType, *, has_score_changes: bool = False) -> None:
        """Schedule every task for `scope`, whose events have changed."""
        self._awaiting_update[scope] = has_score_changes or self.has_score_changes(scope)
        self.request_refresh(scope)
        self._request_retraining(scope)

    def mark_rebuilt(self, scope: ScopeType) -> None:
        """Schedule an update and retraining for `scope`, whose refresh has just removed events from it."""
        self._awaiting_update.setdefault(scope, False)
        self._request_retraining(scope)

    def has_score_changes(self, scope: ScopeType) -> bool:
        """Return whether the pending update of `scope` may change a score. Other updates change only counts."""
        return self._awaiting_update.get(scope, False)

    def list_scopes_to_update(self, *, only_score_changes: bool) -> list[ScopeType]:
        """Return the scopes that wait for an incremental update. Pass each to `begin_update` just before its update."""
        return [scope for scope, has_changes in self._awaiting_update.items() if has_changes or not only_score_changes]

    def begin_update(self, scope: ScopeType) -> None:
        """Record that the incremental update of `scope` covers its events so far."""
        del self._awaiting_update[scope]

    def discard_updates(self) -> None:
        """Drop all pending incremental updates, because every score has been computed exactly."""
        self._awaiting_update.clear()

    def request_refresh(self, scope: ScopeType) -> None:
        """Schedule only a refresh for `scope`, as after an erasure that may or may not cover its events."""
        self._awaiting_refresh[scope] = None
        self._start_waiting(scope, REFRESH_TASK)

    def begin_refresh(self) -> WorkBatch[ScopeType]:
        """Take the scopes that wait for a refresh. A scope that changes from now on is pending again."""
        batch = WorkBatch(list(self._awaiting_refresh), self._get_time())
        self._awaiting_refresh = {}
        return batch

    def finish_refresh(self, batch: WorkBatch[ScopeType]) -> None:
        """Record that the scores of `batch` are published. A quarantined scope publishes none, so its wait goes on."""
        for scope in batch.scopes:
            if not scope.is_quarantined:
                _stop_waiting(scope, REFRESH_TASK, batch.start_time, is_pending=scope in self._awaiting_refresh)

    def requeue_refresh(self, scopes: Iterable[ScopeType]) -> None:
        """Schedule another refresh for `scopes`, which have stored events left to process but no new change."""
        self._awaiting_refresh |= dict.fromkeys(scopes)

    def begin_retraining(self) -> WorkBatch[ScopeType]:
        """Take the scopes that wait for retraining. A scope that changes from now on is pending again."""
        batch = WorkBatch(list(self._awaiting_retraining), self._get_time())
        self.discard_retraining()
        return batch

    def finish_retraining(self, batch: WorkBatch[ScopeType]) -> None:
        """Record that the retrained records of `batch` are published. The wait of a scope that failed goes on."""
        for scope in batch.scopes:
            if not scope.has_retraining_failed:
                _stop_waiting(scope, RETRAINING_TASK, batch.start_time, is_pending=scope in self._awaiting_retraining)

    def abort_retraining(self, batch: WorkBatch[ScopeType]) -> None:
        """Make the scopes of `batch` pending again, because the retraining as a whole has failed."""
        self._awaiting_retraining |= dict.fromkeys(batch.scopes)

    def discard_retraining(self) -> None:
        """Drop all pending retraining, because a retraining in progress already covers every change."""
        self._awaiting_retraining = {}

    def record_deletions(self) -> None:
        """Record that the next rewrite of frames may leave erased or expired data in the database's files."""
        self._has_deletions = True

    def take_deletions(self) -> bool:
        """Return whether deletions were recorded since the last call. If so, the caller must request a compaction."""
        has_deletions = self._has_deletions
        self._has_deletions = False
        return has_deletions

    def set_backpressure(self, *, is_needed: bool) -> None:
        """Set `needs_backpressure`."""
        self._needs_backpressure = is_needed

    def _request_retraining(self, scope: ScopeType) -> None:
        if scope.is_retrainable:
            self._awaiting_retraining[scope] = None
            self._start_waiting(scope, RETRAINING_TASK)

    def _start_waiting(self, scope: ScopeType, task: str) -> None:
        if task not in scope.pending_since:
            scope.pending_since[task] = self._get_time()


def _stop_waiting(scope: TrackedScope, task: str, start_time: float, *, is_pending: bool) -> None:
    """If the scope is pending again, its oldest unpublished change is no older than the task's `start_time`."""
    if is_pending:
        scope.pending_since[task] = start_time
    else:
        scope.pending_since.pop(task, None)
