"""What the simulators share: their result type, and functions that sample and name a population."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z


class Simulation(NamedTuple):
    """Synthetic events, and the ground truth that generated them."""

    columns: dict[str, np.ndarray]
    """The columns of a flat event file, sorted by `ts`.

    `ts` is int64 epoch milliseconds. Strings are `StringDType` with "" for null, and numbers are float64 with NaN.
    """
    truth: dict[str, Any]
    """Serializable as JSON."""
    side_topics: dict[str, dict[str, np.ndarray]] = {}  # noqa: RUF012 (never mutated)
    """The `columns` of each additional topic, by its name. They may have no rows."""


def require_positive(**counts: int) -> None:
    """Raise ValueError, naming the argument, for a count below 1."""
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name}: expected at least 1, got {count}")


def make_string_array(values: Sequence[str]) -> np.ndarray:
    return np.array(values, dtype=StringDType())


def make_numbered_ids(prefix: str, count: int) -> np.ndarray:
    """Return `count` ids, zero-padded so that they sort numerically.

    >>> make_numbered_ids("w", 10)[:2].tolist()
    ['w00', 'w01']
    """
    digits = np.arange(count).astype(StringDType())
    return np.strings.add(prefix, np.strings.zfill(digits, len(str(count))))


def sample_heavy_tailed(
    rng: np.random.Generator, population_size: int, sample_size: int, sigma: float = 1.2
) -> np.ndarray:
    """Sample from `range(population_size)` with replacement, with weights that are log-normal with `sigma`."""
    weights = rng.lognormal(sigma=sigma, size=population_size)
    counts = rng.multinomial(sample_size, weights / weights.sum())
    return rng.permutation(np.repeat(np.arange(population_size), counts))


def sample_delays_ms(rng: np.random.Generator, count: int, mean_ms: int) -> np.ndarray:
    """Sample exponential delays of at least 1 ms, modulo 6 × `mean_ms` so that a simulation's duration is bounded."""
    return 1 + rng.exponential(mean_ms, count).astype(np.int64) % (6 * mean_ms)


def select_first_events(ts_ms: np.ndarray, has_event: np.ndarray, event_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Select the first `event_count` true cells of `has_event`, and return their (rows, columns) sorted by `ts_ms`.

    A row of the two matrices is a sequence of related events, such as those of one application, and a column is one
    step. Selecting in row-major order truncates only the last sequence, so every event keeps its earlier steps.
    """
    cells = np.flatnonzero(has_event)[:event_count]
    cells = cells[np.argsort(ts_ms.ravel()[cells], kind="stable")]
    return np.divmod(cells, has_event.shape[1])
