"""The window that the libraries and the commands share."""

import numpy as np

from marketrank.models.columnar.frame import DAY_MS
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.schema.event_window import WindowedEvents, compute_stream_times
from marketrank.models.schema.stream_time import compute_time_keys

WINDOW_DAYS = 2


def get_time_keys(frame):
    return compute_time_keys(frame["ts"])


def build_frame(days, scopes=None):
    frame = {"ts": np.array(days) * DAY_MS}
    return frame | {"scope": StringColumn.from_strings(scopes)} if scopes else frame


def build_window(stream_times=None):
    return WindowedEvents(get_time_keys, lambda _: WINDOW_DAYS, stream_times)


def list_days(frames):
    return [day for frame in frames for day in (frame["ts"] // DAY_MS).tolist()]


def test_each_scope_has_its_own_window():
    frames = [build_frame([1, 1, 2], ["b", "a", "b"]), build_frame([3], ["b"])]
    frames_by_scope = build_window().add_frames(frames, "scope")
    assert [(scope, list_days(frames)) for scope, frames in frames_by_scope.items()] == [("a", [1]), ("b", [2, 3])]


def test_events_that_count_only_for_stream_time_move_the_window():
    stream_times = compute_stream_times([build_frame([1, 2, 3], ["a"] * 3)], "scope", get_time_keys)
    frames_by_scope = build_window(stream_times).add_frames([build_frame([1, 2], ["a"] * 2)], "scope")
    assert list_days(frames_by_scope["a"]) == [2]


def test_an_update_reports_an_advance_and_the_new_events_outside():
    window = build_window()
    window.advance_window("a", build_frame([2]))
    update = window.advance_window("a", build_frame([1, 3]))
    assert list_days(update.frames) == [3]
    assert (update.start_ms, update.has_advanced, update.outside_count) == (2 * DAY_MS, True, 1)


def test_expired_events_reenter_when_stream_time_moves_back():
    window = build_window()
    assert list_days(window.advance_window("a", build_frame([300, 2])).frames) == [300]
    update = window.advance_window("a", build_frame([1]))
    assert sorted(list_days(update.frames)) == [1, 2]
    assert not update.has_advanced
