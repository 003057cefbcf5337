"""The evidence by which erasures reach linked events, in one scope. `ErasureLink` defines the rules."""

import threading

import numpy as np

from ....models.columnar.growable_table import GrowableTable
from ....models.columnar.id_interner import RecordInterner
from ....models.schema.stream_time import NEVER

NO_EVIDENCE = -NEVER
"""The start time of a group about which nothing is known."""

_MAX_BUFFERED_BATCHES = 256
_MAX_BUFFERED_ROWS = 1 << 14
_NO_LINKS = (np.zeros(0, np.int64), np.zeros(0, np.int64))


class ScopeLinks:
    """The start time of each group of events, which is the earliest time among the group's evidence.

    A start time only decreases, so it does not depend on the order of arrival. Stored events are evidence again at
    each load. Before one is deleted, the shard must journal the links of `take_unstored_links`. Thread-safe.
    """

    def __init__(self) -> None:
        self.erased_revision = 0
        """Grows when an erased event or a stored link lowers a start time."""
        self._spared_revision = 0
        self._lock = threading.Lock()
        self._keys = RecordInterner(np.int64)
        self._start_ms = GrowableTable([("ms", "i8")], default_row=(NO_EVIDENCE,))
        self._buffered_events: list[tuple[np.ndarray, np.ndarray]] = []
        self._buffered_row_count = 0
        self._spared_until_ms: dict[int, int] = {}  # By key: the latest erasure that `mask_covered` found too early.
        self._unstored_keys: list[np.ndarray] = []
        self._stored_keys = RecordInterner(np.int64)
        self._stored_links = GrowableTable([("ms", "i8"), ("row_id", "i8")], default_row=(NO_EVIDENCE, -1))

    def add_events(self, keys: np.ndarray, times_ms: np.ndarray) -> None:
        """Add events as evidence. They are buffered, so that a small batch costs next to nothing."""
        with self._lock:
            self._buffered_events.append((keys, times_ms.copy()))  # A view would keep its whole frame in memory.
            self._buffered_row_count += len(keys)
            if len(self._buffered_events) >= _MAX_BUFFERED_BATCHES or self._buffered_row_count >= _MAX_BUFFERED_ROWS:
                self._flush_events()

    def add_erased_events(self, keys: np.ndarray, times_ms: np.ndarray) -> None:
        """Add as evidence events that are about to be deleted. The key 0 belongs to no group."""
        has_key = keys != 0
        if has_key.any():
            with self._lock:
                self.erased_revision += self._lower_start_times(keys[has_key], times_ms[has_key])
                self._unstored_keys.append(keys[has_key])

    def add_stored_links(self, keys: np.ndarray, times_ms: np.ndarray, row_ids: np.ndarray) -> np.ndarray:
        """Add links that the journal has, and return the ids of the rows that are superseded now, new or old."""
        with self._lock:
            self.erased_revision += self._lower_start_times(keys, times_ms)
            codes = self._stored_keys.intern_records(keys)
            stored_links = self._stored_links.grow_to(len(self._stored_keys.records))
            order = np.lexsort((times_ms, codes))
            earliest_rows = order[np.unique(codes[order], return_index=True)[1]]
            adopted_rows = earliest_rows[times_ms[earliest_rows] < stored_links["ms"][codes[earliest_rows]]]
            replaced_row_ids = stored_links["row_id"][codes[adopted_rows]]
            stored_links["ms"][codes[adopted_rows]] = times_ms[adopted_rows]
            stored_links["row_id"][codes[adopted_rows]] = row_ids[adopted_rows]
        return np.concatenate([replaced_row_ids[replaced_row_ids >= 0], np.delete(row_ids, adopted_rows)])

    def get_start_times(self, keys: np.ndarray) -> np.ndarray:
        """Return the start time of the group of each of `keys`, or `NO_EVIDENCE`."""
        with self._lock:
            return self._find_start_times(keys)

    def mask_covered(self, keys: np.ndarray, erased_until_ms: np.ndarray) -> np.ndarray:
        """Return a mask of the `keys` whose groups began by `erased_until_ms`, and watch the other groups."""
        with self._lock:
            is_covered = self._find_start_times(keys) <= erased_until_ms
            for key, until_ms in zip(keys[~is_covered].tolist(), erased_until_ms[~is_covered].tolist(), strict=True):
                self._spared_until_ms[key] = max(until_ms, self._spared_until_ms.get(key, NEVER))
        return is_covered

    def get_spared_revision(self) -> int:
        """Return a number that grows when late evidence covers an event that `mask_covered` has spared."""
        with self._lock:
            if self._spared_until_ms:
                self._flush_events()
            return self._spared_revision

    def take_unstored_links(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and start times that the journal lacks for the erased events since the last call."""
        with self._lock:
            if not self._unstored_keys:
                return _NO_LINKS
            keys = np.unique(np.concatenate(self._unstored_keys))
            self._unstored_keys = []
            start_ms = self._find_start_times(keys)
            is_unstored = start_ms < _look_up_times(self._stored_keys, self._stored_links, keys)
        return keys[is_unstored], start_ms[is_unstored]

    def list_stored_links(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys of the links that the journal has, and the start times of their groups."""
        with self._lock:
            keys = self._stored_keys.records.copy()
            return keys, self._find_start_times(keys)

    def _find_start_times(self, keys: np.ndarray) -> np.ndarray:
        self._flush_events()
        return _look_up_times(self._keys, self._start_ms, keys)

    def _flush_events(self) -> None:
        if self._buffered_events:
            keys, times_ms = map(np.concatenate, zip(*self._buffered_events, strict=True))
            self._buffered_events = []
            self._buffered_row_count = 0
            self._lower_start_times(keys, times_ms)

    def _lower_start_times(self, keys: np.ndarray, times_ms: np.ndarray) -> bool:
        """Apply evidence, and return whether it changed any start time."""
        codes = self._keys.intern_records(keys)
        start_ms = self._start_ms.grow_to(len(self._keys.records))["ms"]
        rows = (times_ms < start_ms[codes]).nonzero()[0]
        np.minimum.at(start_ms, codes[rows], times_ms[rows])
        if self._spared_until_ms:
            for key, time_ms in zip(keys[rows].tolist(), times_ms[rows].tolist(), strict=True):
                if time_ms <= self._spared_until_ms.get(key, NEVER):
                    del self._spared_until_ms[key]
                    self._spared_revision += 1
        return bool(len(rows))


def _look_up_times(known_keys: RecordInterner, table: GrowableTable, keys: np.ndarray) -> np.ndarray:
    codes = known_keys.find_codes(keys)
    times_ms = np.full(len(keys), NO_EVIDENCE)
    times_ms[codes >= 0] = table.rows["ms"][codes[codes >= 0]]
    return times_ms
