"""The interface of the schemes that learn from each display, and the bounded storage for their item parameters."""

from typing import NamedTuple, Protocol

import numpy as np

from ..columnar.growable_table import GrowableTable

_POOL_FLOAT_COUNT = 4 << 20  # 32 MB of float64 for each placement.
INITIAL_STEP = -(1 << 40)
"""A time step that precedes the step of every display."""


class TrainingBatch(NamedTuple):
    """Training data with one row for each display. A click that arrives after its display has a row with 0 `views`."""

    item_codes: np.ndarray
    time_steps: np.ndarray
    user_vectors: np.ndarray
    views: np.ndarray
    clicks: np.ndarray

    @classmethod
    def from_arrays(
        cls,
        item_codes: np.ndarray,
        time_steps: np.ndarray,
        user_vectors: np.ndarray,
        views: np.ndarray,
        clicks: np.ndarray,
    ) -> TrainingBatch:
        """Return a batch with the dtypes that the kernels are compiled for."""
        return cls(
            item_codes.astype(np.int64), time_steps, user_vectors, views.astype(np.float64), clicks.astype(np.float64)
        )


class ItemParameterPool:
    """Allocates a row of `row_width` floats to each item, up to `capacity` rows. Rows are never freed."""

    def __init__(self, row_width: int) -> None:
        self.capacity = _POOL_FLOAT_COUNT // row_width
        self.allocated_count = 0
        self._row_width = row_width
        self._row_numbers = GrowableTable(np.int32)  # By item code: the row index plus 1, or 0 without a row.
        self._values = GrowableTable(np.float64)

    @property
    def parameters(self) -> np.ndarray:
        """A writable view of the allocated rows."""
        return self._values.rows.reshape(-1, self._row_width)

    def allocate_rows(self, item_codes: np.ndarray) -> np.ndarray:
        """Allocate rows to new items in the given order, until the pool is full. Return `find_rows(item_codes)`."""
        row_numbers = self._row_numbers.grow_to(int(item_codes.max(initial=0)) + 1)
        if self.allocated_count < self.capacity and len(new_codes := item_codes[row_numbers[item_codes] == 0]):
            first_occurrences = np.sort(np.unique(new_codes, return_index=True)[1])
            new_codes = new_codes[first_occurrences][: self.capacity - self.allocated_count]
            row_numbers[new_codes] = self.allocated_count + 1 + np.arange(len(new_codes))
            self.allocated_count += len(new_codes)
            self._values.grow_to(self.allocated_count * self._row_width)
        return row_numbers[item_codes] - 1

    def find_rows(self, item_codes: np.ndarray) -> np.ndarray:
        """Return each item's index into `parameters`, or -1 if it has no row or its code is -1."""
        row_numbers = self._row_numbers.grow_to(int(item_codes.max(initial=0)) + 1)
        return np.where(item_codes < 0, 0, row_numbers[item_codes]) - 1


class OnlineScheme(Protocol):
    """A click rate model that is updated by each display."""

    parameter_pool: ItemParameterPool

    def learn_batch(self, batch: TrainingBatch) -> None:
        """Update the model with the rows of `batch`, in order."""
        ...

    def score_items(self, item_codes: np.ndarray, user_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the click rates and the scores, each of shape (users, items). An unknown item has the code -1."""
        ...
