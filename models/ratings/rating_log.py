"""A catalog's ratings in memory. The current rating of a (user, item) pair has the greatest (ts, rating)."""

from typing import NamedTuple

import numpy as np

from ..columnar.event_log import RELEASED, EventLog
from ..columnar.frame import ROW_ID, Frame
from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import IdInterner
from ..columnar.jit import Scalar, compile_kernel, mix_hash
from ..schema.fields import MICROS_PER_UNIT

_RATING_DTYPE = np.dtype([("ts", "i8"), (ROW_ID, "i8"), ("rating", "i8"), ("user", "i4"), ("item", "i4")])
_INITIAL_SLOT_COUNT = 16


class RatingIndex(NamedTuple):
    """`slots` is an open-addressing hash table from (user, item) to the row of `events` with the current rating.

    An empty slot holds 0.
    """

    events: np.ndarray
    slots: np.ndarray


class RatingLog:
    """The ratings of one catalog, with an index of the current ones. Its length is the number of current ratings.

    A superseded rating is released at once, because any erasure of the current rating would erase it too.

    Attributes:
        rating_counts: By user code, the number of items that the user has rated.
        last_changed_row: The last row of `event_log` that became a current rating.
    """

    def __init__(self) -> None:
        self.event_log = EventLog(_RATING_DTYPE)
        self.user_ids = IdInterner()
        self.item_ids = IdInterner()
        self.rating_counts = GrowableTable(np.int32)
        self.last_changed_row = 0
        self._slots = np.zeros(_INITIAL_SLOT_COUNT, np.int32)

    def __len__(self) -> int:
        return len(self.event_log) - self.event_log.superseded_row_count

    @property
    def index(self) -> RatingIndex:
        """The live index, which `add_events` modifies."""
        return RatingIndex(self.event_log.events.rows, self._slots)

    def copy_index(self) -> RatingIndex:
        """Return a snapshot of the index that another thread may read."""
        return RatingIndex(self.event_log.events.rows, self._slots.copy())

    def add_events(self, frame: Frame) -> None:
        """Append the ratings of `frame`, and release those that are superseded. Row ids are optional."""
        user_codes = self.user_ids.intern_ids(frame["user_id"])
        item_codes = self.item_ids.intern_ids(frame["item_id"])
        start_row = len(self.event_log) + 1
        self.event_log.append_events(
            user_codes, frame.get(ROW_ID), ts=frame["ts"], rating=frame["rating"], user=user_codes, item=item_codes
        )
        self.event_log.mark_scored(self.event_log.take_pending_groups())
        rating_counts = self.rating_counts.grow_to(len(self.user_ids))
        if 3 * len(self) > 2 * len(self._slots):  # Keep the load factor at or below 2/3.
            current_rows = np.sort(self._slots[self._slots > 0])
            self._slots = np.zeros(1 << (2 * len(self)).bit_length(), np.int32)
            _insert_rows(self.index, current_rows, np.zeros_like(rating_counts))
        new_rows = np.arange(start_row, len(self.event_log) + 1, dtype=np.int32)
        superseded_rows, last_changed_row = _insert_rows(self.index, new_rows, rating_counts)
        self.event_log.release_rows(superseded_rows)
        self.last_changed_row = max(self.last_changed_row, last_changed_row)

    def build_frame(self, user_codes: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of `event_log` back into a frame for `add_events`."""
        id_columns = {"user_id": self.user_ids.strings[user_codes], "item_id": self.item_ids.strings[events["item"]]}
        return id_columns | {name: events[name] for name in ("ts", ROW_ID, "rating")}

    def select_current_events(self, after_row: int, last_row: int) -> np.ndarray:
        """Return the current ratings among the rows from `after_row`, exclusive, to `last_row`, inclusive."""
        events = self.event_log.events.rows[after_row + 1 : last_row + 1]
        return events[events[ROW_ID] != RELEASED]

    def find_ratings(self, user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
        """Return the current rating of each pair of codes, or NaN."""
        return _find_ratings(self.index, user_codes, item_codes)


@compile_kernel
def find_slot(events: np.ndarray, slots: np.ndarray, user: Scalar, item: Scalar) -> Scalar:
    """Return the slot that holds the pair, or else the empty slot where it would be inserted."""
    slot = mix_hash(user << 32, item) & (len(slots) - 1)
    while slots[slot] and (events[slots[slot]]["user"] != user or events[slots[slot]]["item"] != item):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compile_kernel
def _insert_rows(index: RatingIndex, rows: np.ndarray, rating_counts: np.ndarray) -> tuple[np.ndarray, int]:
    """Insert `rows` into `index`. Return the rows that are now superseded, and the last row that became current."""
    events, slots = index
    superseded_rows = np.empty(len(rows), np.int64)
    superseded_count = 0
    last_changed_row = 0
    for row in rows:
        new = events[row]
        slot = find_slot(events, slots, np.int64(new["user"]), np.int64(new["item"]))
        old_row = slots[slot]
        old = events[old_row]
        is_current = not old_row or new["ts"] > old["ts"] or (new["ts"] == old["ts"] and new["rating"] > old["rating"])
        if is_current:
            slots[slot] = row
            last_changed_row = row
        if old_row:
            superseded_rows[superseded_count] = old_row if is_current else row
            superseded_count += 1
        else:
            rating_counts[new["user"]] += 1
    return superseded_rows[:superseded_count], last_changed_row


@compile_kernel
def _find_ratings(index: RatingIndex, user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
    events, slots = index
    ratings = np.empty(len(user_codes))
    for i in range(len(user_codes)):
        row = slots[find_slot(events, slots, user_codes[i], item_codes[i])]
        ratings[i] = events[row]["rating"] / MICROS_PER_UNIT if row else np.nan
    return ratings
