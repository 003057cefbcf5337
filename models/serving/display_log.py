"""A placement's display records in memory, and their resolution into distinct displays."""

from typing import NamedTuple

import numpy as np

from ..columnar.event_log import EventLog
from ..columnar.frame import ROW_ID, Frame
from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import IdInterner, RecordInterner
from ..columnar.jit import compile_kernel
from .feature_profiles import FeatureProfiles
from .identity import combine_hashes, compute_request_keys
from .settings import STEP_MS

RECENT_DISPLAY_COUNT = 50_000
"""The number of newest displays from which the terms are selected and the logit is trained."""
NO_CLICK = np.iinfo(np.int64).max
"""The click time of a display without a click."""

_RECORD_DTYPE = np.dtype(
    [
        ("ts", "i8"),
        (ROW_ID, "i8"),
        ("event_id", "i8"),  # A hash. With `is_copy`, it is the hash of a copy number.
        ("content_hash", "i8"),  # Of all fields except the copy number. It is greater for a click than for a view.
        ("propensity", "i8"),
        ("item", "i4"),
        ("user", "i4"),
        ("features", "i4"),
        ("item_features", "i4"),
        ("first_row", "i4"),  # The row of the display's first record, in order of arrival.
        ("clicked", "?"),
        ("is_new_display", "?"),  # The record is its display's first, in order of arrival.
        ("is_new_click", "?"),  # The record is its display's first click, in order of arrival.
        ("is_copy", "?"),
    ]
)
_DISPLAY_DTYPE = np.dtype([("first_row", "i4"), ("clicked", "?")])
_COPIED_COLUMNS = ("ts", "event_id", "is_copy", "propensity", "clicked")
_CLICK_BIT = 62


class ResolvedDisplays(NamedTuple):
    """Distinct displays, ordered by time and content hash: each one's earliest record and first click time."""

    records: np.ndarray
    click_ms: np.ndarray

    @property
    def is_clicked(self) -> np.ndarray:
        """A mask of the displays that have a click."""
        return self.click_ms != NO_CLICK

    def censor_clicks(self, ts_ms: int) -> ResolvedDisplays:
        """Return the same displays without the clicks at or after `ts_ms`."""
        return ResolvedDisplays(self.records, np.where(self.click_ms < ts_ms, self.click_ms, NO_CLICK))

    def select_rows(self, rows: slice | np.ndarray) -> ResolvedDisplays:
        """Return the displays at `rows`."""
        return ResolvedDisplays(self.records[rows], self.click_ms[rows])


def compute_time_steps(records: np.ndarray) -> np.ndarray:
    """Return the number of each record's five-minute time step."""
    return records["ts"] // STEP_MS


class DisplayLog:
    """The append-only records of one placement. The module `identity` defines which records are one display."""

    def __init__(self) -> None:
        self.event_log = EventLog(_RECORD_DTYPE)
        self.item_ids = IdInterner()
        self.user_ids = IdInterner(reserve_empty_id=True)
        self.user_profiles = FeatureProfiles()
        self.item_profiles = FeatureProfiles()
        self._display_keys = RecordInterner(np.int64)
        self._displays = GrowableTable(_DISPLAY_DTYPE)

    def add_events(self, frame: Frame) -> None:
        """Append the records of `frame`, which must be a result of `hash_event_ids`. Row ids are optional."""
        item_codes = self.item_ids.intern_ids(frame["item_id"])
        start_row = len(self.event_log) + 1
        user_profile_codes = self.user_profiles.intern_objects(frame["features"])
        item_profile_codes = self.item_profiles.intern_objects(frame["item_features"])
        parts = (
            frame["ts"],
            np.where(frame["is_copy"], 0, frame["event_id"]),
            frame["propensity"],
            frame["item_id"].compute_hashes(),
            frame["user_id"].compute_hashes(),
            self.user_profiles.profile_hashes[user_profile_codes],
            self.item_profiles.profile_hashes[item_profile_codes],
        )
        click_bits = frame["clicked"].astype(np.int64) << _CLICK_BIT
        content_hashes = combine_hashes(np.array(parts)) % (1 << _CLICK_BIT) | click_bits
        self.event_log.append_events(
            item_codes,
            row_id=frame.get(ROW_ID),
            item=item_codes,
            user=self.user_ids.intern_ids(frame["user_id"]),
            features=user_profile_codes,
            item_features=item_profile_codes,
            content_hash=content_hashes,
            **{name: frame[name] for name in _COPIED_COLUMNS},
        )
        request_keys = compute_request_keys(frame)
        display_keys = np.where(request_keys, request_keys, content_hashes ^ frame["event_id"])
        display_codes = self._display_keys.intern_records(display_keys)
        displays = self._displays.grow_to(int(display_codes.max()) + 1)
        _link_records(self.event_log.events.rows, start_row, display_codes, displays)

    def build_frame(self, records: np.ndarray) -> Frame:
        """Convert rows of `event_log` back into a frame for `add_events`."""
        return {
            "item_id": self.item_ids.strings[records["item"]],
            "user_id": self.user_ids.strings[records["user"]],
            "features": self.user_profiles.json_objects.strings[records["features"]],
            "item_features": self.item_profiles.json_objects.strings[records["item_features"]],
            **{name: np.ascontiguousarray(records[name]) for name in (ROW_ID, *_COPIED_COLUMNS)},
        }

    def resolve_displays(self) -> ResolvedDisplays:
        """Return the distinct displays of all records."""
        return self.resolve_prefix(len(self.event_log))[0]

    def resolve_prefix(self, record_count: int) -> tuple[ResolvedDisplays, np.ndarray]:
        """Return the distinct displays of the first `record_count` records, and the rows that duplicate another.

        It may run on any thread while more records are appended.
        """
        records = self.event_log.events.rows[: record_count + 1]
        display_rows, click_ms, duplicate_rows = _resolve_records(records, _sort_rows(records))
        return ResolvedDisplays(records.take(display_rows), click_ms), duplicate_rows


def _sort_rows(records: np.ndarray) -> np.ndarray:
    """Return the rows after the unused row 0, ordered by (ts, content_hash, event_id)."""
    order = records["ts"][1:].argsort(kind="stable") + 1
    ts = records["ts"][order]
    # Records mostly arrive in time order, so only those with equal times need the slower sort by several keys.
    equals_previous = np.zeros(len(ts) + 1, bool)
    equals_previous[1:-1] = ts[1:] == ts[:-1]
    tied = (equals_previous[1:] | equals_previous[:-1]).nonzero()[0]
    tied_rows = order[tied]
    sort_keys = (records["event_id"][tied_rows], records["content_hash"][tied_rows], ts[tied])
    order[tied] = tied_rows[np.lexsort(sort_keys)]
    return order


@compile_kernel
def _link_records(records: np.ndarray, start_row: int, display_codes: np.ndarray, displays: np.ndarray) -> None:
    """Set `first_row`, `is_new_display` and `is_new_click` of the records from `start_row` on."""
    for i in range(len(display_codes)):
        record = records[start_row + i]
        display = displays[display_codes[i]]
        if not display["first_row"]:
            display["first_row"] = start_row + i
            record["is_new_display"] = True
        if record["clicked"] and not display["clicked"]:
            display["clicked"] = True
            record["is_new_click"] = True
        record["first_row"] = display["first_row"]


@compile_kernel
def _resolve_records(records: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each display's earliest row in `order`, each display's first click time, and the duplicate rows."""
    display_numbers = np.zeros(len(records), np.int64)  # By `first_row`: the display's index plus 1, or 0.
    display_rows = np.empty(len(order), np.int64)
    click_ms = np.empty(len(order), np.int64)
    duplicate_rows = np.empty(len(order), np.int64)
    display_count = 0
    duplicate_count = 0
    for i in range(len(order)):
        record = records[order[i]]
        previous = records[order[i - 1]]
        if i and record["content_hash"] == previous["content_hash"] and record["event_id"] == previous["event_id"]:
            duplicate_rows[duplicate_count] = order[i]
            duplicate_count += 1
        if not display_numbers[record["first_row"]]:
            display_rows[display_count] = order[i]
            click_ms[display_count] = NO_CLICK
            display_count += 1
            display_numbers[record["first_row"]] = display_count
        index = display_numbers[record["first_row"]] - 1
        if record["clicked"] and click_ms[index] == NO_CLICK:
            click_ms[index] = record["ts"]
    return display_rows[:display_count], click_ms[:display_count], duplicate_rows[:duplicate_count]
