"""Decides when a scope's stream time must be written to the journal."""

from typing import NamedTuple

import msgspec

from ...models.columnar.frame import DAY_MS
from ...models.schema.stream_time import StreamTime
from ...state import journal
from ...state.journal import ScopeTimeState
from ...state.store import Records
from .scope import Scope


class _WindowSummary(NamedTuple):
    """The parts of a time state that determine the window, alone or together with a backfill."""

    window_days: int | None
    key_count: int
    stream_day: int
    lower_bound_day: int


class _StoredTimeState(NamedTuple):
    """A time state as the journal has it. The summary is computed once, since every refresh compares it."""

    time_state: ScopeTimeState
    summary: _WindowSummary

    @classmethod
    def from_time_state(cls, time_state: ScopeTimeState) -> _StoredTimeState:
        return cls(time_state, _summarize_window(time_state, time_state.stream_time))


def _summarize_window(time_state: ScopeTimeState, stream_time: StreamTime) -> _WindowSummary:
    return _WindowSummary(
        time_state.window_days,
        len(time_state.time_keys),
        stream_time.time_ms // DAY_MS,
        stream_time.lower_bound_ms // DAY_MS,
    )


_NOTHING_STORED = _StoredTimeState.from_time_state(ScopeTimeState())


class TimeStateTracker:
    """Knows the stored time state of each scope of a shard, and which of them to store again.

    Stream time is recomputed from the stored events when a shard loads. It therefore needs storing only before events
    are removed, or when the window has moved: `send` reads the stored time states to report events outside the window.
    """

    def __init__(self) -> None:
        self._stored: dict[Scope, _StoredTimeState] = {}
        self._scopes_to_store: dict[Scope, None] = {}

    def register_stored_state(self, scope: Scope, time_state: ScopeTimeState) -> None:
        """Record that the journal has `time_state` for `scope`."""
        self._stored[scope] = _StoredTimeState.from_time_state(time_state)

    def check_scope(self, scope: Scope, *, has_removals: bool) -> None:
        """Schedule the time state of `scope` for storing if it `has_removals` or its stored window is outdated."""
        if has_removals or self._is_window_outdated(scope):
            self._scopes_to_store[scope] = None

    def take_records(self) -> Records:
        """Return the journal records of the scheduled time states that changed. The caller must commit them."""
        records: Records = {}
        for scope in self._scopes_to_store:
            time_state = scope.time_state
            if time_state != self._stored.get(scope, _NOTHING_STORED).time_state:
                self.register_stored_state(scope, time_state)
                records[journal.make_time_state_key(scope.domain.name, scope.name)] = msgspec.json.encode(time_state)
        self._scopes_to_store = {}
        return records

    def _is_window_outdated(self, scope: Scope) -> bool:
        if not scope.domain.default_window_days:
            return False
        stored_summary = self._stored.get(scope, _NOTHING_STORED).summary
        return stored_summary != _summarize_window(scope.time_state, scope.stream_time)
