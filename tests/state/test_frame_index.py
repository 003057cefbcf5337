"""Which frames the index selects for a rewrite."""

import pytest

from marketrank.state.frame_index import FrameIndex

SMALL_BYTES = 100
LARGE_BYTES = 50_000


def build_index(sizes_bytes):
    frame_index = FrameIndex()
    for number, size_bytes in enumerate(sizes_bytes):
        frame_index.add_frame(b"%d" % number, size_bytes, 1)
    return frame_index


@pytest.mark.parametrize(
    ("sizes_bytes", "expected_group_sizes"),
    [
        pytest.param([SMALL_BYTES] * 7, [], id="too few small frames"),
        pytest.param([SMALL_BYTES] * 8, [8], id="enough small frames"),
        pytest.param([SMALL_BYTES] * 7 + [LARGE_BYTES] + [SMALL_BYTES] * 7, [], id="separated by a large frame"),
        pytest.param([LARGE_BYTES - 1] * 9, [7], id="a group that reaches the size limit"),
        pytest.param([1] * 1008, [1000, 8], id="a group that reaches the frame limit"),
    ],
)
def test_runs_of_small_frames_are_merged(sizes_bytes, expected_group_sizes):
    assert [len(group) for group in build_index(sizes_bytes).plan_rewrites()] == expected_group_sizes


def test_an_uncommitted_frame_is_not_rewritten():
    [group] = build_index([SMALL_BYTES] * 9).plan_rewrites({b"8"})
    assert [entry.key for entry in group] == [b"%d" % number for number in range(8)]


def test_a_frame_is_not_merged_with_one_whose_row_ids_are_far_from_its_own():
    frame_index = build_index([SMALL_BYTES])
    frame_index.next_row_id += 10**9
    row_ids = frame_index.add_frame(b"new", SMALL_BYTES, 2)
    frame_index.mark_rows(row_ids[:1], "delete")
    assert [[entry.key for entry in group] for group in frame_index.plan_rewrites()] == [[b"new"]]
