"""Detects that most of a topic's recent records are rejected, so that ingestion of the topic can pause."""

from collections import deque

import numpy as np

from .field_mapping import DecodedBatch

INITIAL_PAUSE_SECONDS = 2
MAX_PAUSE_SECONDS = 900


class CircuitBreaker:
    """Trips when `rejection_limit` rejections occur within fewer than twice as many records.

    Skipped records are not counted.
    """

    def __init__(self, rejection_limit: int) -> None:
        """A `rejection_limit` of 0 disables the breaker."""
        self._rejection_limit = rejection_limit
        self._record_count = 0
        self._record_count_at_trip = 0
        self._rejected_record_numbers = deque[int](maxlen=rejection_limit)
        self.pause_seconds: float = 0
        """The backoff for the last trip. It doubles if a trip follows within 3 × `rejection_limit` records."""

    def find_trip_index(self, batch: DecodedBatch, record_count: int) -> int | None:
        """Count the `record_count` records of `batch`. If one trips the breaker, stop there and return its index."""
        previous_count = self._record_count
        self._record_count += record_count - len(batch.skipped_indexes)
        if not self._rejection_limit or not batch.rejections:
            return None
        rejected_indexes = list(batch.rejections)
        skipped_counts = np.searchsorted(batch.skipped_indexes, rejected_indexes).tolist()
        for index, skipped_count in zip(rejected_indexes, skipped_counts, strict=True):
            record_number = previous_count + index - skipped_count + 1
            self._rejected_record_numbers.append(record_number)
            span = record_number - self._rejected_record_numbers[0] + 1
            if len(self._rejected_record_numbers) == self._rejection_limit and span < 2 * self._rejection_limit:
                self._record_trip(record_number)
                return index
        return None

    def _record_trip(self, record_number: int) -> None:
        if self.pause_seconds and record_number - self._record_count_at_trip <= 3 * self._rejection_limit:
            self.pause_seconds = min(2 * self.pause_seconds, MAX_PAUSE_SECONDS)
        else:
            self.pause_seconds = INITIAL_PAUSE_SECONDS
        self._record_count = record_number
        self._record_count_at_trip = record_number
        self._rejected_record_numbers.clear()
