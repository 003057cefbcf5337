"""A scope's events in memory: an append-only table with one linked list for each group, such as a user or a job."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .frame import ROW_ID
from .growable_table import GrowableTable
from .jit import compile_kernel

RELEASED = -1
"""The row id of a superseded event."""

_CHUNK_ROW_COUNT = 1 << 16
# `head` is the position of a group's newest event, `seen` its head when it was last scored, and `size` its event count.
# Position 0 is unused, and terminates every list.
_GROUP_DTYPE = np.dtype([("head", "i4"), ("seen", "i4"), ("size", "i4")])


class EventGroups(NamedTuple):
    """The events of some groups, in arrival order. Group g is `events[starts[g] : starts[g + 1]]`."""

    starts: np.ndarray
    positions: np.ndarray
    """Each event's position in the log."""
    events: np.ndarray

    def repeat_per_event(self, group_values: np.ndarray) -> np.ndarray:
        """Repeat each group's value once for each of its events."""
        return group_values.repeat(self.starts[1:] - self.starts[:-1])


class EventLog:
    """Events are only appended, so a copy of the heads is a snapshot that another thread can pass to `gather_groups`.

    The engine gives each event a row id, which locates it in the stored frames, and deletes the rows whose ids are in
    `released_row_ids`. Callers that store nothing, such as the library, omit the row ids.

    >>> event_log = EventLog([("ts", "i8"), (ROW_ID, "i8")])
    >>> event_log.append_events(np.array([0, 1, 0]), ts=np.array([10, 20, 30]))
    >>> event_log.gather_groups(event_log.groups.rows["head"][:1]).events["ts"].tolist()
    [10, 30]
    """

    def __init__(self, dtype: Any) -> None:
        """`dtype` is that of an event. It must have the int64 field `row_id`."""
        self.events = GrowableTable(dtype)
        self.events.grow_to(1)
        self.groups = GrowableTable(_GROUP_DTYPE)
        self.released_row_ids: list[np.ndarray] = []
        self.superseded_row_count = 0
        self._previous_positions = GrowableTable(np.int32)
        self._previous_positions.grow_to(1)
        self._pending_groups: list[np.ndarray] = []
        self._has_row_ids = False

    def __len__(self) -> int:
        return len(self.events.rows) - 1

    def append_events(self, groups: np.ndarray, row_id: np.ndarray | None = None, **columns: np.ndarray) -> None:
        """Append one event for each code in `groups`. Pass `row_id` in every call or in none."""
        start = len(self.events.rows)
        new_events = self.events.grow_to(start + len(groups))[start:]
        for name, column in columns.items():
            new_events[name] = column
        if row_id is not None:
            new_events[ROW_ID] = row_id
            self._has_row_ids = True
        previous_positions = self._previous_positions.grow_to(start + len(groups))
        group_table = self.groups.grow_to(int(groups.max()) + 1)
        self._pending_groups.append(_link_events(group_table, previous_positions, groups, start))

    def take_pending_groups(self) -> np.ndarray:
        """Remove and return the groups with unscored events. Pass each to `mark_scored` or `defer_groups`."""
        pending_groups = self._pending_groups
        self._pending_groups = []
        return np.concatenate(pending_groups) if pending_groups else np.zeros(0, np.int64)

    def mark_scored(self, groups: np.ndarray) -> None:
        self.groups.rows["seen"][groups] = self.groups.rows["head"][groups]

    def defer_groups(self, groups: np.ndarray) -> None:
        """Make `groups` pending again."""
        self._pending_groups.append(groups)

    def gather_groups(self, heads: np.ndarray) -> EventGroups:
        """Return the events in the list that starts at each of `heads`."""
        starts, positions = _traverse_lists(self._previous_positions.rows, np.ascontiguousarray(heads))
        return EventGroups(starts, positions, self.events.rows.take(positions))

    def find_groups(self, positions: np.ndarray) -> np.ndarray:
        """Return the group of the event at each of `positions`. This scans the whole log."""
        heads = self.groups.rows["head"].copy()
        return _label_events_by_group(self._previous_positions.rows, heads)[positions].astype(np.int64)

    def split_into_chunks(self, groups: np.ndarray) -> Iterator[np.ndarray]:
        """Split `groups`, in order, into chunks that are small enough for `gather_groups`."""
        chunk_indexes = self.groups.rows["size"][groups].cumsum() // _CHUNK_ROW_COUNT
        boundaries = ((chunk_indexes[1:] != chunk_indexes[:-1]).nonzero()[0] + 1).tolist()
        return (groups[start:stop] for start, stop in pairwise([0, *boundaries, len(groups)]) if stop > start)

    def release_rows(self, positions: np.ndarray) -> None:
        """Mark the events at the distinct `positions` as superseded. They stay in memory until the scope is rebuilt."""
        if not len(positions):
            return
        row_ids = self.events.rows[ROW_ID]
        positions = positions[row_ids[positions] != RELEASED]
        if self._has_row_ids:
            self.released_row_ids.append(row_ids[positions])
        self.superseded_row_count += len(positions)
        row_ids[positions] = RELEASED

    def scan_events(self, heads: np.ndarray, after_position: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (groups, events) for the events after `after_position` that are not superseded.

        `heads` is a snapshot of the heads of all groups.
        """
        for groups in self.split_into_chunks((heads > after_position).nonzero()[0]):
            gathered = self.gather_groups(heads[groups])
            is_selected = (gathered.positions > after_position) & (gathered.events[ROW_ID] != RELEASED)
            if is_selected.any():
                yield gathered.repeat_per_event(groups)[is_selected], gathered.events[is_selected]


@compile_kernel
def _link_events(group_table: np.ndarray, previous_positions: np.ndarray, groups: np.ndarray, start: int) -> np.ndarray:
    """Link the events from position `start` into their groups' lists. Return the groups that become pending."""
    pending_groups = np.empty(len(groups), np.int64)
    pending_count = 0
    for i in range(len(groups)):
        group = group_table[groups[i]]
        if group["head"] == group["seen"]:
            pending_groups[pending_count] = groups[i]
            pending_count += 1
        previous_positions[start + i] = group["head"]
        group["head"] = start + i
        group["size"] += 1
    return pending_groups[:pending_count]


@compile_kernel
def _label_events_by_group(previous_positions: np.ndarray, heads: np.ndarray) -> np.ndarray:
    groups = np.empty(len(previous_positions), np.int32)
    for group in range(len(heads)):
        groups[heads[group]] = group
    for position in range(len(previous_positions) - 1, 0, -1):
        groups[previous_positions[position]] = groups[position]
    return groups


@compile_kernel
def _traverse_lists(previous_positions: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.empty(len(heads) + 1, np.int64)
    starts[0] = 0
    for group in range(len(heads)):
        position = heads[group]
        stop = starts[group]
        while position:
            position = previous_positions[position]
            stop += 1
        starts[group + 1] = stop
    positions = np.empty(starts[-1], np.int64)
    for group in range(len(heads)):
        position = heads[group]
        for i in range(starts[group + 1] - 1, starts[group] - 1, -1):
            positions[i] = position
            position = previous_positions[position]
    return starts, positions
