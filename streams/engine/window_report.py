"""Counts how many events that were just sent are older than their window, before any shard has processed them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ...models.columnar.frame import DAY_MS, HOUR_MS, Frame, split_by_label
from ...models.columnar.id_interner import IdInterner
from ...models.schema.event_window import EventWindow
from ...models.schema.stream_time import SAMPLE_SIZE
from ...state.journal import ScopeTimeState
from ..inputs.event_kind import EventKind
from ..wall_clock import get_wall_time_ms

# A bucket is one integer with a scope's code in its high bits and a day in its low bits.
_DAY_BITS = 32
_DAY_OFFSET = 1 << 31  # Days before 1970 are negative.


class WindowReport:
    """Counts the events of one windowed kind by scope and day, and keeps each scope's newest time keys."""

    def __init__(self, kind: EventKind) -> None:
        self._kind = kind
        self._scopes = IdInterner()
        self._bucket_counts = Counter[int]()
        self._newest_codes = np.zeros(0, np.int64)
        self._newest_keys = np.zeros(0, np.int64)

    def add_events(self, frame: Frame) -> None:
        """Count the events in `frame`."""
        assert self._kind.scope_field and self._kind.get_time_keys
        codes = self._scopes.intern_ids(frame[self._kind.scope_field])
        buckets, counts = np.unique((codes << _DAY_BITS) + frame["ts"] // DAY_MS + _DAY_OFFSET, return_counts=True)
        self._bucket_counts.update(dict(zip(buckets.tolist(), counts.tolist(), strict=True)))
        self._keep_newest_keys(
            np.r_[self._newest_codes, codes], np.r_[self._newest_keys, self._kind.get_time_keys(frame)]
        )

    def list_scopes(self, min_window_days: int = 1) -> list[str]:
        """Return the scopes that have an event old enough to be outside a window of that length or longer."""
        latest_start_ms = get_latest_start_ms(min_window_days)
        codes = {bucket >> _DAY_BITS for bucket in self._bucket_counts if _get_day_ms(bucket) < latest_start_ms}
        return self._scopes.strings[np.array(sorted(codes), np.int64)].tolist()

    def count_outside(self, time_states: Mapping[str, ScopeTimeState]) -> Counter[str]:
        """Count by scope the events that are outside the window once they are added to the scope's `time_states`."""
        scopes = self._scopes.strings.tolist()
        starts_ms = {}
        for code, newest in split_by_label({"key": self._newest_keys}, self._newest_codes):
            if time_state := time_states.get(scopes[code]):
                stream_time = time_state.stream_time.add_keys(newest["key"])
                starts_ms[code] = EventWindow.from_stream_time(stream_time.time_ms, time_state.window_days).start_ms
        outside_counts = Counter[str]()
        for bucket, count in self._bucket_counts.items():
            code = bucket >> _DAY_BITS
            if code in starts_ms and _get_day_ms(bucket) < starts_ms[code]:
                outside_counts[scopes[code]] += count
        return outside_counts

    def _keep_newest_keys(self, codes: np.ndarray, keys: np.ndarray) -> None:
        """Keep the `SAMPLE_SIZE` greatest distinct `keys` of each scope code."""
        order = np.lexsort((keys, codes))
        codes = codes[order]
        keys = keys[order]
        is_distinct = np.r_[True, (codes[1:] != codes[:-1]) | (keys[1:] != keys[:-1])]
        codes = codes[is_distinct]
        keys = keys[is_distinct]
        is_newest = codes.searchsorted(codes, "right") - np.arange(len(codes)) <= SAMPLE_SIZE
        self._newest_codes = codes[is_newest]
        self._newest_keys = keys[is_newest]


def get_latest_start_ms(min_window_days: int) -> int:
    """Return the latest time at which a window of that length can start now. Events may be an hour in the future."""
    return EventWindow.from_stream_time(get_wall_time_ms() + HOUR_MS, min_window_days).start_ms


def _get_day_ms(bucket: int) -> int:
    return (bucket % (1 << _DAY_BITS) - _DAY_OFFSET) * DAY_MS
