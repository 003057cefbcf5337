"""The wall clock, in the unit of event timestamps."""

import time


def get_wall_time_ms() -> int:
    """Return the current time in epoch milliseconds."""
    return time.time_ns() // 1_000_000
