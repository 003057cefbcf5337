"""Waits for a condition that another process brings about."""

import time


def wait_until(check, timeout_seconds=120):
    """Call `check` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result
