"""The delay between a shard's commits."""

import pytest

from marketrank.streams.kafka.commit_throttle import CommitThrottle


@pytest.mark.parametrize(("compute_seconds", "expected_seconds"), [(0.004, 0.005), (0.025, 0.2), (5, 1)])
def test_the_steady_delay_is_ten_times_the_compute_time_beyond_5_ms_within_its_bounds(
    compute_seconds, expected_seconds
):
    throttle = CommitThrottle()
    for _ in range(100):
        throttle.record_commit(compute_seconds, 0, is_full_update=False)
    assert throttle.delay_seconds == pytest.approx(expected_seconds)


def test_one_slow_commit_counts_for_a_quarter():
    throttle = CommitThrottle()
    throttle.record_commit(0.1, 0, is_full_update=False)
    assert throttle.delay_seconds == pytest.approx(0.2)


@pytest.mark.parametrize(("compute_seconds", "expected_time"), [(0.002, 50.2), (0.5, 51)])
def test_a_full_update_defers_the_next_by_100_times_its_compute_time_up_to_a_second(compute_seconds, expected_time):
    throttle = CommitThrottle()
    throttle.record_commit(compute_seconds, 50, is_full_update=True)
    throttle.record_commit(compute_seconds, 50.1, is_full_update=False)
    assert throttle.full_update_time == pytest.approx(expected_time)
