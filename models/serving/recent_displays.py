"""Loads the newest displays from stored events in any order, without parsing the features of the older events."""

from collections.abc import Callable, Iterable

import numpy as np

from ..columnar.frame import Frame, take_rows
from .display_log import RECENT_DISPLAY_COUNT, DisplayLog, ResolvedDisplays
from .identity import compute_request_keys, hash_event_ids


def load_recent_displays(
    scan_frames: Callable[[], Iterable[Frame]], min_display_count: int = RECENT_DISPLAY_COUNT
) -> tuple[DisplayLog, ResolvedDisplays]:
    """Return at least the newest `min_display_count` displays, or all if there are fewer, and their log.

    `scan_frames` is called again if too many of the newest records were duplicates or clicks on older displays.
    """
    record_count = 2 * min_display_count
    while True:
        frames, older_request_keys = _select_newest_records(scan_frames(), record_count)
        display_log = DisplayLog()
        for frame, is_older in zip(frames, _mask_older_displays(frames, older_request_keys), strict=False):
            if not is_older.all():
                display_log.add_events(take_rows(frame, (~is_older).nonzero()[0]))
        displays = display_log.resolve_displays()
        if not older_request_keys or len(displays.records) >= min_display_count:
            return display_log, displays
        record_count *= 4


def _mask_older_displays(frames: list[Frame], older_request_keys: list[np.ndarray]) -> list[np.ndarray]:
    """Return for each frame a mask of the records that belong to an older display, and so start no new display."""
    if not any(map(len, older_request_keys)):
        return [np.zeros(len(frame["ts"]), bool) for frame in frames]
    request_keys = np.concatenate([compute_request_keys(frame) for frame in frames])
    is_older = np.isin(request_keys, np.concatenate(older_request_keys))
    return np.split(is_older, np.cumsum([len(frame["ts"]) for frame in frames]))


def _select_newest_records(scanned: Iterable[Frame], record_count: int) -> tuple[list[Frame], list[np.ndarray]]:
    """Return the newest `record_count` records with all that tie with the oldest, and the others' request keys.

    The list of request keys has an array for each frame that lost records, so it is empty only if none did.
    """
    frames: list[Frame] = []
    older_request_keys: list[np.ndarray] = []

    def drop_older_records() -> int:
        ts = np.concatenate([frame["ts"] for frame in frames])
        start_ms = np.partition(ts, -record_count)[-record_count]
        remaining_frames = []
        for frame in frames:
            is_older = frame["ts"] < start_ms
            if is_older.any():
                request_keys = compute_request_keys(frame)
                older_request_keys.append(request_keys[is_older & (request_keys != 0)])
            if not is_older.all():
                remaining_frames.append(take_rows(frame, (~is_older).nonzero()[0]) if is_older.any() else frame)
        frames[:] = remaining_frames
        return int((ts >= start_ms).sum())

    buffered_count = 0
    max_buffered_count = 2 * record_count
    for frame in scanned:
        frames.append(hash_event_ids(frame))
        buffered_count += len(frame["ts"])
        if buffered_count > max_buffered_count:
            buffered_count = drop_older_records()
            max_buffered_count = 2 * buffered_count
    if buffered_count > record_count:
        drop_older_records()
    return frames, older_request_keys
