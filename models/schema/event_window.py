"""The window selects the events of a scope that are recent enough to be scored. The engine and the library share it.

A window is a view. It deletes nothing, and its start moves back if it is widened or if stream time moves back.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..columnar.frame import DAY_MS, Frame, batch_frames, split_by_column, take_rows
from .stream_time import NEVER, StreamTime

DEFAULT_WINDOW_DAYS = 30

_BATCH_ROW_COUNT = 1 << 16
_MODELS_DIRECTORY = str(Path(__file__).parents[1])
"""Warnings are attributed to the first stack frame outside this directory, which is the library's caller."""

TimeKeyGetter = Callable[[Frame], np.ndarray]
"""Returns each event's time key, or NEVER for an event that does not move stream time."""


class OutsideWindowWarning(UserWarning):
    """Some of the given events are older than their scope's window, and are not scored."""


class EventWindow(NamedTuple):
    """A scope's stream time, and the time of the oldest event that is scored.

    >>> [time_ms // DAY_MS for time_ms in EventWindow.from_stream_time(40 * DAY_MS + 1, days=30)]
    [40, 11]
    """

    stream_time_ms: int
    start_ms: int

    @classmethod
    def from_stream_time(cls, stream_time_ms: int, days: int | None) -> EventWindow:
        """Return the last `days` whole UTC days, including that of the stream time. None means no limit."""
        if days is None or stream_time_ms == NEVER:
            return cls(stream_time_ms, NEVER)
        return cls(stream_time_ms, (stream_time_ms // DAY_MS - days + 1) * DAY_MS)


class WindowUpdate(NamedTuple):
    """The result of adding events to one scope's window."""

    frames: list[Frame]
    """The events that entered the window: new events, and earlier ones if its start moved back."""
    start_ms: int
    has_advanced: bool
    """Whether `start_ms` increased, so that events which were in the window may have expired."""
    outside_count: int
    """The number of new events that are older than the window."""


class _ScopeTimeline:
    """A scope's stream time, and its event counts by day."""

    def __init__(self, stream_time: StreamTime | None = None) -> None:
        self.stream_time = stream_time or StreamTime()
        self.counts_by_day = Counter[int]()

    def add_events(self, events: Frame, get_time_keys: TimeKeyGetter) -> None:
        self.stream_time = self.stream_time.add_keys(get_time_keys(events))
        days, counts = np.unique(events["ts"] // DAY_MS, return_counts=True)
        self.counts_by_day.update(dict(zip(days.tolist(), counts.tolist(), strict=True)))

    def count_outside(self, window: EventWindow) -> int:
        return sum(count for day, count in self.counts_by_day.items() if day * DAY_MS < window.start_ms)


class WindowedEvents:
    """Applies each scope's window to events in memory, for the library.

    Events outside a window are kept for as long as stream time could move back far enough to include them.
    """

    def __init__(
        self,
        get_time_keys: TimeKeyGetter,
        get_window_days: Callable[[str], int | None],
        stream_times: Mapping[str, StreamTime] | None = None,
    ) -> None:
        """`stream_times` are the initial ones by scope. Through them, erased events count for stream time."""
        self._get_time_keys = get_time_keys
        self._get_window_days = get_window_days
        self._timelines = defaultdict[str, _ScopeTimeline](_ScopeTimeline)
        self._timelines.update({scope: _ScopeTimeline(time) for scope, time in (stream_times or {}).items()})
        self._outside_frames: dict[str, list[Frame]] = {}

    def get_window(self, scope: str) -> EventWindow:
        timeline = self._timelines.get(scope)
        return self._get_window_at(scope, timeline.stream_time.time_ms if timeline else NEVER)

    def add_frames(self, frames: Iterable[Frame], scope_field: str) -> dict[str, list[Frame]]:
        """Add events of any scopes. Return those in the window by scope, in sorted order and without `scope_field`.

        Small frames are concatenated, so one input frame gives at most one frame for each scope.
        """
        frames_by_scope = defaultdict[str, list[Frame]](list)
        for frame in frames:
            for scope, events in split_by_column(frame, scope_field):
                frames_by_scope[scope].append(events)
        return {
            scope: self._add_scope_frames(scope, list(batch_frames(frames_by_scope.pop(scope), _BATCH_ROW_COUNT)))
            for scope in sorted(frames_by_scope)
        }

    def advance_window(self, scope: str, events: Frame) -> WindowUpdate:
        """Add `events` of one scope, for a model that is updated incrementally."""
        previous_start_ms = self.get_window(scope).start_ms
        frames = self._add_scope_frames(scope, [events])
        start_ms = self.get_window(scope).start_ms
        return WindowUpdate(frames, start_ms, start_ms > previous_start_ms, int((events["ts"] < start_ms).sum()))

    def _add_scope_frames(self, scope: str, frames: list[Frame]) -> list[Frame]:
        """Advance stream time. Return the events of `frames` in the window, and earlier ones that have re-entered."""
        previous_start_ms = self.get_window(scope).start_ms
        for frame in frames:
            self._timelines[scope].add_events(frame, self._get_time_keys)
        if self.get_window(scope).start_ms != previous_start_ms:
            frames = frames + self._outside_frames.pop(scope, [])
        return self.select_events(scope, frames)

    def select_events(self, scope: str, frames: Iterable[Frame]) -> list[Frame]:
        """Return the events of `frames` that are in the window. They must have been added before."""
        start_ms = self.get_window(scope).start_ms
        earliest_start_ms = self._get_window_at(scope, self._timelines[scope].stream_time.lower_bound_ms).start_ms
        selected = []
        for frame in frames:
            is_inside = frame["ts"] >= start_ms
            if is_inside.any():
                selected.append(frame if is_inside.all() else take_rows(frame, is_inside.nonzero()[0]))
            if (can_reenter := ~is_inside & (frame["ts"] >= earliest_start_ms)).any():
                self._outside_frames.setdefault(scope, []).append(take_rows(frame, can_reenter.nonzero()[0]))
        return selected

    def count_outside(self) -> dict[str, int]:
        """Return the number of events outside the window, for each scope that has any."""
        return {
            scope: count
            for scope, timeline in sorted(self._timelines.items())
            if (count := timeline.count_outside(self.get_window(scope)))
        }

    def count_days_spanned(self, scope: str) -> int:
        """Return the `window_days` that would include all of the scope's events."""
        return self.get_window(scope).stream_time_ms // DAY_MS - min(self._timelines[scope].counts_by_day) + 1

    def _get_window_at(self, scope: str, stream_time_ms: int) -> EventWindow:
        return EventWindow.from_stream_time(stream_time_ms, self._get_window_days(scope) or DEFAULT_WINDOW_DAYS)


def advance_stream_time(stream_time: StreamTime, events: Frame, get_time_keys: TimeKeyGetter | None) -> StreamTime:
    """Return a scope's stream time after `events`. Without `get_time_keys`, it is the time of the newest event."""
    if get_time_keys:
        return stream_time.add_keys(get_time_keys(events))
    return StreamTime.from_stored(int(events["ts"].max(initial=stream_time.newest_ms)), ())


def compute_stream_times(
    frames: Iterable[Frame], scope_field: str, get_time_keys: TimeKeyGetter | None
) -> dict[str, StreamTime]:
    """Return the stream time of each scope that has events in `frames`."""
    stream_times = defaultdict[str, StreamTime](StreamTime)
    for frame in frames:
        for scope, events in split_by_column(frame, scope_field):
            stream_times[scope] = advance_stream_time(stream_times[scope], events, get_time_keys)
    return dict(stream_times)


def warn_outside_window(counts_by_scope: Mapping[str, int]) -> None:
    """Issue an `OutsideWindowWarning` at the library's caller, if any count is above 0."""
    if total := sum(counts_by_scope.values()):
        scope = max(counts_by_scope, key=counts_by_scope.__getitem__)
        warnings.warn(
            f"events older than the window are not scored: {total:,}, of which {counts_by_scope[scope]:,} in "
            f"{scope!r}. Raise window_days to include them",
            OutsideWindowWarning,
            skip_file_prefixes=(_MODELS_DIRECTORY,),
        )


def warn_unmatched_scopes(setting: str, configured_scopes: Iterable[str], scopes: Iterable[str]) -> None:
    """Warn about each scope that has its own settings but no events, which is usually a misspelling."""
    for scope in sorted(set(configured_scopes).difference(scopes)):
        warnings.warn(
            f"{setting} has settings for {scope!r}, which matches no event", skip_file_prefixes=(_MODELS_DIRECTORY,)
        )
