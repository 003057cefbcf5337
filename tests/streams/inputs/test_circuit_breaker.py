"""When the circuit breaker trips, and for how long it pauses.

In a pattern, `x` is a rejected record, `s` a skipped record and `.` an accepted record.
"""

import pytest

from marketrank.streams.inputs.circuit_breaker import CircuitBreaker
from marketrank.streams.inputs.field_mapping import DecodedBatch

TRIP_INDEXES = {"xxx": None, "xxxx.": 3, "x..xx.." * 9: None, ".....x.x.x.xx": 11, "xsssssxsssssxsssssx": 18}


def feed_pattern(breaker, pattern):
    """Count the records of `pattern` as one batch, and return the index at which `breaker` trips."""
    rejections = {index: "" for index, symbol in enumerate(pattern) if symbol == "x"}
    skipped_indexes = [index for index, symbol in enumerate(pattern) if symbol == "s"]
    return breaker.find_trip_index(DecodedBatch(None, rejections, skipped_indexes), len(pattern))


@pytest.mark.parametrize("pattern", TRIP_INDEXES)
def test_it_trips_only_when_most_of_enough_recent_records_are_rejected(pattern):
    assert feed_pattern(CircuitBreaker(4), pattern) == TRIP_INDEXES[pattern]


@pytest.mark.parametrize("pattern", TRIP_INDEXES)
def test_it_trips_at_the_same_record_with_batches_of_one(pattern):
    breaker = CircuitBreaker(4)
    trip_indexes = (index for index, symbol in enumerate(pattern) if feed_pattern(breaker, symbol) is not None)
    assert next(trip_indexes, None) == TRIP_INDEXES[pattern]


@pytest.mark.parametrize("pattern", TRIP_INDEXES)
def test_a_limit_of_zero_disables_it(pattern):
    assert feed_pattern(CircuitBreaker(0), pattern) is None


def test_the_pause_doubles_up_to_15_minutes():
    breaker = CircuitBreaker(4)
    pauses = []
    for _ in range(11):
        feed_pattern(breaker, "xxxx")
        pauses.append(breaker.pause_seconds)
    assert pauses == [2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]


def test_the_pause_resets_after_enough_accepted_records():
    breaker = CircuitBreaker(4)
    for pattern in ("xxxx", "xxxx", "." * 20 + "xxxx"):
        feed_pattern(breaker, pattern)
    assert breaker.pause_seconds == 2
