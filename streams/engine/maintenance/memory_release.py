"""Frees memory that the garbage collector or the allocator would otherwise keep."""

import asyncio
import ctypes
import gc
import weakref
from typing import Any

_INITIAL_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 10


def release_free_memory() -> None:
    """Return free heap pages to the operating system. glibc keeps those in the middle of its heap until asked."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def collect_until_freed(reference: weakref.ref[Any], delay_seconds: float = _INITIAL_DELAY_SECONDS) -> None:
    """Schedule full garbage collections, with exponential backoff, until the target of `reference` is freed.

    This is for a large object in a reference cycle that may still be in use for a while. Automatic collections could
    take days to reach it.
    """

    def collect_garbage() -> None:
        gc.collect()
        collect_until_freed(reference, min(2 * delay_seconds, _MAX_DELAY_SECONDS))

    if reference() is not None:
        asyncio.get_running_loop().call_later(delay_seconds, collect_garbage)
