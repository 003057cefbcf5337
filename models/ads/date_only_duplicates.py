"""Counts the rows that are merged as duplicates only because they have neither an `event_id` nor a time of day.

If a log has only dates, two clicks of one user on one day are indistinguishable from one click that was sent twice.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, time, tzinfo

import numpy as np

from ..columnar.frame import DAY_MS, Frame, take_rows
from ..columnar.jit import compile_kernel, mix_hash
from ..columnar.string_column import StringColumn

_IDENTITY_FIELDS = ("category", "user_id", "type", "ts", "line_item_id", "advertiser_id", "cost", "value")
_ZONE_OFFSET_STEP_MS = 15 * 60_000  # Every UTC offset is a multiple of this.


class DateOnlyDuplicates:
    """Compares the given rows with each other, and not with stored events. It holds 8 bytes for each date-only row."""

    def __init__(self, zones: Iterable[tzinfo] = ()) -> None:
        """A `ts` is date-only if it is midnight in UTC or in one of the `zones`."""
        self._zones = set(zones) - {UTC}
        self._hashes = [np.zeros(0, np.int64)]

    def add_events(self, frame: Frame) -> None:
        """Hash the date-only rows of `frame`. It may lack the column `category` if all frames are of one category."""
        rows = (self._is_midnight(frame["ts"]) & (frame["event_id"].get_byte_lengths() == 0)).nonzero()[0]
        if not len(rows):
            return
        hashes = np.zeros(len(rows), np.int64)
        for column in take_rows({name: frame[name] for name in _IDENTITY_FIELDS if name in frame}, rows).values():
            values = column.compute_hashes() if isinstance(column, StringColumn) else column.astype(np.int64)
            _mix_column(hashes, values)
        self._hashes.append(hashes)

    def count_merged(self) -> int:
        """Return the number of rows that equal an earlier row."""
        hashes = np.sort(np.concatenate(self._hashes))
        return int(np.count_nonzero(hashes[1:] == hashes[:-1]))

    def _is_midnight(self, timestamps_ms: np.ndarray) -> np.ndarray:
        is_midnight = timestamps_ms % DAY_MS == 0
        for zone in self._zones:
            candidates = np.unique(timestamps_ms[(timestamps_ms % _ZONE_OFFSET_STEP_MS == 0) & (timestamps_ms > 0)])
            midnights = [ms for ms in candidates.tolist() if ms == _get_day_start_ms(ms, zone)]
            is_midnight |= np.isin(timestamps_ms, midnights)
        return is_midnight


def _get_day_start_ms(timestamp_ms: int, zone: tzinfo) -> int:
    day = datetime.fromtimestamp(timestamp_ms // 1000, zone).date()
    return round(datetime.combine(day, time.min, zone).timestamp()) * 1000


@compile_kernel
def _mix_column(hashes: np.ndarray, column: np.ndarray) -> None:
    for i in range(len(hashes)):
        hashes[i] = mix_hash(hashes[i], column[i])
