"""A scope's stream time is the time of its newest event, excluding a few outliers that are dated far ahead.

Windows and decay follow stream time, so one misdated event must not move it. Sort the events by time. The newest k are
*strays* if all of these hold, and the greatest such k counts:

- k is at most `MAX_STRAYS`, and less than the number of older events;
- the gap before them is longer than `min_gap_ms`;
- that gap is more than `GAP_RATIO` times every earlier gap among the newest `SAMPLE_SIZE` events. The oldest quarter
  of the earlier events is left out here, since an event that is misdated into the past makes a long gap.

Stream time is a function of the set of events. It can therefore move back, when older events arrive after a stray.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from ..columnar.frame import DAY_MS
from ..columnar.string_column import StringColumn

NEVER = -(2**62)
"""The stream time of a scope without events."""

MAX_STRAYS = 8
SAMPLE_SIZE = 32
GAP_RATIO = 5
WINDOW_MIN_GAP_MS = 3 * DAY_MS  # Longer than a weekend, so that Monday's first events are not strays.

_HASH_BITS = 16
_HASH_MASK = (1 << _HASH_BITS) - 1


def compute_stream_time(timestamps_ms: Sequence[int], min_gap_ms: int) -> int:
    """Return the newest timestamp that is not a stray. `timestamps_ms` is sorted and has one for each distinct event.

    >>> compute_stream_time([10, 11, 12, 500], min_gap_ms=5)
    12
    >>> compute_stream_time([10, 11, 12, 500, 501, 502], min_gap_ms=5)
    502
    """
    sample = timestamps_ms[-SAMPLE_SIZE:]
    if not sample:
        return NEVER
    max_strays = min(MAX_STRAYS, (len(sample) - 1) // 2)
    if sample[-1] - sample[-1 - max_strays] > min_gap_ms:
        gaps = [later - earlier for earlier, later in pairwise(sample)]
        for index in range(len(gaps) - max_strays, len(gaps)):
            longest_earlier_gap = max(gaps[(index + 1) // 4 : index])
            if gaps[index] > max(min_gap_ms, GAP_RATIO * longest_earlier_gap):
                return sample[index]
    return sample[-1]


def compute_time_keys(timestamps_ms: np.ndarray, *identity_columns: StringColumn | np.ndarray) -> np.ndarray:
    """Return a *time key* for each event: its timestamp, followed by a 16-bit hash of its identity.

    Duplicates have equal keys, so they count once. The hash is never 0, and is too short to identify a person.
    """
    hashes = np.zeros(len(timestamps_ms), np.int64)
    for column in identity_columns:
        hashes = 31 * hashes + (column.compute_hashes() if isinstance(column, StringColumn) else column)
    return (timestamps_ms << _HASH_BITS) | (hashes % _HASH_MASK + 1)


class StreamTime:
    """The time keys of a scope's newest `SAMPLE_SIZE` events, and the stream time that follows from them. Immutable.

    >>> good = compute_time_keys(np.array([1, 2, 3]) * DAY_MS)
    >>> stray = compute_time_keys(np.array([300]) * DAY_MS)
    >>> StreamTime().add_keys(stray).add_keys(good).time_ms // DAY_MS
    3
    """

    __slots__ = ("keys", "time_ms")

    def __init__(self, keys: Iterable[int] = ()) -> None:
        distinct = sorted(set(keys))
        # A key with the hash 0 stands for an event of which only the time is known, until such an event is added.
        self.keys = tuple(
            key
            for key, next_key in pairwise([*distinct, NEVER])
            if key & _HASH_MASK or key >> _HASH_BITS != next_key >> _HASH_BITS
        )[-SAMPLE_SIZE:]
        self.time_ms = compute_stream_time([key >> _HASH_BITS for key in self.keys], WINDOW_MIN_GAP_MS)

    @classmethod
    def from_stored(cls, newest_ms: int, keys: Iterable[int]) -> StreamTime:
        """Restore a stream time from stored values. Format 1 may store `newest_ms` without any keys."""
        return cls([*keys, newest_ms << _HASH_BITS] if newest_ms > NEVER else keys)

    @property
    def newest_ms(self) -> int:
        """The time of the newest event, even if that is a stray."""
        return self.keys[-1] >> _HASH_BITS if self.keys else NEVER

    @property
    def event_keys(self) -> tuple[int, ...]:
        """The keys to store. The newest is left out if it says no more than `newest_ms` does."""
        return self.keys[:-1] if self.keys and not self.keys[-1] & _HASH_MASK else self.keys

    @property
    def lower_bound_ms(self) -> int:
        """The earliest time to which further events could move stream time back."""
        return self.keys[-MAX_STRAYS - 1] >> _HASH_BITS if len(self.keys) > MAX_STRAYS else NEVER

    def merge_with(self, other: StreamTime) -> StreamTime:
        """Return the stream time of the events of both."""
        return StreamTime([*self.keys, *other.keys])

    def add_keys(self, keys: np.ndarray) -> StreamTime:
        """Return the stream time with these events too. A key that is NEVER is ignored."""
        keys = keys[keys > (self.keys[0] if len(self.keys) == SAMPLE_SIZE else NEVER)]
        if not len(keys):
            return self
        if len(keys) > SAMPLE_SIZE:
            keys = np.sort(keys)
            keys = keys[np.r_[True, keys[1:] != keys[:-1]]][-SAMPLE_SIZE:]
        return StreamTime([*self.keys, *keys.tolist()])
