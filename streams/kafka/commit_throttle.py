"""Spaces out a shard's commits, so that under load they become larger and rarer."""

_DELAY_PER_COMPUTE_SECOND = 10
_MIN_DELAY_SECONDS = 0.005
_MAX_DELAY_SECONDS = 1.0
# Compute time up to this adds no delay, because the input's fetch interval already spaces such commits out.
_EXEMPT_COMPUTE_SECONDS = 0.005
_SMOOTHING_FACTOR = 0.25  # The weight of the latest commit in the moving average of compute time.
_FULL_UPDATE_DELAY_PER_COMPUTE_SECOND = 100


class CommitThrottle:
    """Computes the delay after each commit: 10 × (average compute time − 5 ms), between 5 ms and 1 s.

    An ordinary commit updates only the scopes in which a score may have changed. A full update also covers those in
    which only counts have changed. The next one is due after 100 × the previous one's compute time, and at most 1 s.
    """

    def __init__(self) -> None:
        self.full_update_time = 0.0
        """The time from which the next commit should be a full update."""
        self._average_compute_seconds = 0.0

    @property
    def delay_seconds(self) -> float:
        """How long to wait before the next commit."""
        delay_seconds = _DELAY_PER_COMPUTE_SECOND * (self._average_compute_seconds - _EXEMPT_COMPUTE_SECONDS)
        return min(max(delay_seconds, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)

    def record_commit(self, compute_seconds: float, end_time: float, *, is_full_update: bool) -> None:
        """Record a commit that computed for `compute_seconds` and finished at `end_time`."""
        if is_full_update:
            delay_seconds = min(_FULL_UPDATE_DELAY_PER_COMPUTE_SECOND * compute_seconds, _MAX_DELAY_SECONDS)
            self.full_update_time = end_time + delay_seconds
        self._average_compute_seconds += _SMOOTHING_FACTOR * (compute_seconds - self._average_compute_seconds)
