"""What every domain's simulator must do."""

import json

import numpy as np
import pytest

from support.builders.simulations import convert_to_events
from support.events import DOMAINS


@pytest.fixture(params=["labor", "ads", "serving", "ratings"])
def simulate_events(request):
    return DOMAINS[request.param].simulate_events


@pytest.mark.parametrize("event_count", [1, 2, 3, 17, 100, 5001])
def test_any_size_gives_exactly_that_many_typed_rows_in_time_order(simulate_events, event_count):
    simulation = simulate_events(event_count, event_count)
    assert len(simulation.columns["ts"]) == event_count
    for columns in (simulation.columns, *simulation.side_topics.values()):
        assert {len(values) for values in columns.values()} == {len(columns["ts"])}
        assert {values.dtype.kind for name, values in columns.items() if name != "ts"} <= {"T", "f"}
        assert columns["ts"].dtype == np.int64
        assert (np.diff(columns["ts"]) >= 0).all()
        assert (columns["ts"].astype("datetime64[ms]").astype("datetime64[Y]") == np.datetime64("2026")).all()


@pytest.mark.parametrize("event_count", [1, 2, 3, 17, 100, 5001])
def test_the_truth_is_plain_json(simulate_events, event_count):
    truth = simulate_events(event_count, event_count).truth
    assert json.loads(json.dumps(truth, allow_nan=False)) == truth


def test_the_seed_determines_the_events_and_the_truth(simulate_events):
    def describe_simulation(seed):
        simulation = simulate_events(500, seed)
        tables = (simulation.columns, *simulation.side_topics.values())
        return [convert_to_events(columns) for columns in tables], simulation.truth

    assert describe_simulation(1) == describe_simulation(1)


def test_another_seed_gives_other_events(simulate_events):
    assert convert_to_events(simulate_events(500, 1).columns) != convert_to_events(simulate_events(500, 2).columns)


def test_an_event_count_of_zero_is_rejected(simulate_events):
    with pytest.raises(ValueError, match="events: expected at least 1, got 0"):
        simulate_events(0, 1)
