"""When repeated failures make a part of the process unhealthy."""

import pytest

from marketrank.streams.monitoring.failure_tracker import FailureTracker


@pytest.mark.parametrize(("error", "is_unhealthy"), [(KeyError("bug"), True), (OSError("outage"), False)])
def test_only_unexpected_errors_make_a_part_unhealthy_after_three_attempts(error, is_unhealthy):
    tracker = FailureTracker("shard", "0", (OSError,))
    for _ in range(3):
        tracker.record_failure(error)
    assert tracker.is_unhealthy == is_unhealthy
