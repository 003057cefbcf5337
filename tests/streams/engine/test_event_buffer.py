"""`EventBuffer` on its own, with strings as scopes."""

import numpy as np

from marketrank.streams.engine.event_buffer import MAX_ENCODED_BYTES, MAX_SCOPE_ROWS, MAX_SHARD_ROWS, EventBuffer


def make_frame(timestamps):
    return {"ts": np.array(timestamps)}


def take_timestamps(buffer, scope):
    return [(topic, frame["ts"].tolist()) for topic, frame in buffer.take_events(scope)]


def test_encoded_frames_need_decoding_from_the_size_limit_until_they_are_taken():
    records = [(b"first", bytes(MAX_ENCODED_BYTES - 1)), (b"second", bytes(1))]
    buffer = EventBuffer()
    buffer.add_encoded_frames(records[:1])
    assert not buffer.needs_decoding
    buffer.add_encoded_frames(records[1:])
    assert buffer.needs_decoding
    assert buffer.take_encoded_frames() == records
    assert not buffer.needs_decoding
    assert not buffer.has_encoded_frames


def test_the_events_of_a_scope_are_taken_once_as_one_frame_for_each_topic():
    buffer = EventBuffer()
    buffer.add_events("cars", "applications", make_frame([3]))
    buffer.add_events("toys", "applications", make_frame([4]))
    buffer.add_events("cars", "reviews", make_frame([5]))
    buffer.add_events("cars", "applications", make_frame([1, 2]))
    assert take_timestamps(buffer, "cars") == [("applications", [3, 1, 2]), ("reviews", [5])]
    assert take_timestamps(buffer, "cars") == []
    assert buffer.begin_full_flush() == ["toys"]


def test_a_scope_is_full_from_its_row_limit_until_its_events_are_taken():
    buffer = EventBuffer()
    buffer.add_events("cars", "applications", make_frame(range(MAX_SCOPE_ROWS - 1)))
    assert not buffer.is_scope_full("cars")
    buffer.add_events("cars", "reviews", make_frame([0]))
    assert buffer.is_scope_full("cars")
    take_timestamps(buffer, "cars")
    assert not buffer.is_scope_full("cars")


def test_rows_that_were_already_taken_count_towards_a_full_flush():
    """The one buffered event is a view that keeps the memory of the others alive."""
    buffer = EventBuffer()
    buffer.add_events("cars", "applications", {"ts": np.arange(MAX_SHARD_ROWS - 1)})
    take_timestamps(buffer, "cars")
    assert not buffer.needs_full_flush
    buffer.add_events("toys", "applications", make_frame([0]))
    assert buffer.needs_full_flush
    buffer.begin_full_flush()
    assert not buffer.needs_full_flush
