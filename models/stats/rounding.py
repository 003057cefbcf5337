"""Rounding of published values."""

import numpy as np

from ..columnar.jit import compile_kernel

_STATISTIC_DIGIT_COUNT = 6


def round_decimals(values: np.ndarray, decimal_count: int) -> np.ndarray:
    """Round to `decimal_count` decimals. Negative zero becomes zero, so that equal values encode to equal bytes."""
    return values.round(decimal_count) + 0.0


@compile_kernel
def round_significant(values: np.ndarray, digit_count: int) -> np.ndarray:
    """Round to `digit_count` significant digits."""
    rounded = np.empty(len(values))
    for i in range(len(values)):
        shift = digit_count - 1 - np.floor(np.log10(abs(values[i]))) if values[i] else 0.0
        scale = 10.0 ** abs(shift)
        rounded[i] = np.rint(values[i] * scale) / scale if shift >= 0 else np.rint(values[i] / scale) * scale
    return rounded


def round_statistic(value: float) -> float:
    """Round one number to six significant digits."""
    return float(round_significant(np.array([value], np.float64), _STATISTIC_DIGIT_COUNT)[0])
