"""The numba decorator for kernels, and two hashing primitives that kernels share.

numba invalidates a cached kernel only when its own file changes. After editing a kernel that other files call, delete
the `__pycache__` directories.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import njit

Scalar = Any
"""An array element inside a kernel: a number or a record. Type checkers would infer an array."""

_MAX_LINEAR_SEARCH_SIZE = 8


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, cache it on disk, and run it without the GIL."""
    return cast(F, njit(cache=True, nogil=True, error_model="numpy")(function))


@compile_kernel
def mix_hash(state: Scalar, value: Scalar) -> Scalar:
    """Mix the integer `value` into the 64-bit hash `state`, with the finalizer of SplitMix64.

    The users in a holdout set are chosen by this hash, so it must never change.
    """
    x = (np.uint64(state) ^ np.uint64(value)) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))


@compile_kernel
def find_first_equal(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return, for each key, the index of the first equal key in its group `keys[starts[g] : starts[g + 1]]`."""
    first_indexes = np.empty(len(keys), np.int64)
    for group in range(len(starts) - 1):
        start = starts[group]
        stop = starts[group + 1]
        if stop - start <= _MAX_LINEAR_SEARCH_SIZE:
            for i in range(start, stop):
                k = start
                while keys[k] != keys[i]:
                    k += 1
                first_indexes[i] = k
            continue
        slot_count = 32
        while slot_count < 2 * (stop - start):
            slot_count *= 2
        slots = np.empty(slot_count, np.int64)
        for slot in range(slot_count):
            slots[slot] = -1
        for i in range(start, stop):
            slot = mix_hash(keys[i], slot_count) & (slot_count - 1)
            while slots[slot] >= 0 and keys[slots[slot]] != keys[i]:
                slot = (slot + 1) & (slot_count - 1)
            if slots[slot] < 0:
                slots[slot] = i
            first_indexes[i] = slots[slot]
    return first_indexes
