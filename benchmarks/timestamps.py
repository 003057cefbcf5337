"""Compares the calendar kernel with pyarrow, in CPU time for each timestamp string.

python benchmarks/timestamps.py
"""

import time
import timeit
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marketrank.models.schema.calendar_kernel import parse_fixed_width_timestamps

BATCH_SIZE = 8192
REPETITION_COUNT = 100
ISO_PATTERN = "%Y-%m-%dT%H:%M:%S.%fZ"
CUSTOM_PATTERN = "%d.%m.%Y %H:%M:%S"


def parse_with_arrow(pattern: str, values: list[str]) -> np.ndarray:
    """Use `cast` for ISO 8601, because it is faster than `strptime`, which does not support `%f`."""
    strings = pa.array(values, pa.string())
    if pattern == ISO_PATTERN:
        return strings.cast(pa.timestamp("us", "UTC")).to_numpy().view(np.int64) // 1000
    return pc.call_function("strptime", [strings], pc.StrptimeOptions(pattern, "ms")).to_numpy().view(np.int64)


def measure_nanoseconds(parse_batch: Callable[[], object]) -> float:
    """Return the best time for one value."""
    seconds = min(timeit.repeat(parse_batch, timer=time.process_time, repeat=REPETITION_COUNT, number=1))
    return seconds / BATCH_SIZE * 1e9


def run_benchmark() -> None:
    datetimes = [datetime(2026, 1, 1) + timedelta(seconds=37.123 * index) for index in range(BATCH_SIZE)]
    for pattern in (CUSTOM_PATTERN, ISO_PATTERN):
        values = [value.strftime(pattern) for value in datetimes]
        run_kernel = partial(parse_fixed_width_timestamps, pattern, values)
        run_arrow = partial(parse_with_arrow, pattern, values)
        np.testing.assert_array_equal(run_kernel(), run_arrow())
        kernel_ns = measure_nanoseconds(run_kernel)
        arrow_ns = measure_nanoseconds(run_arrow)
        print(f"{pattern:<24} kernel {kernel_ns:4.0f} ns   pyarrow {pa.__version__} {arrow_ns:4.0f} ns")


if __name__ == "__main__":
    run_benchmark()
