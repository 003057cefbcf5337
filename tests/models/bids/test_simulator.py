"""The bids simulator, and whether the models recover its truth."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from marketrank.models import Bids
from marketrank.models.bids.simulator import compute_equilibrium_bids, simulate_events


@pytest.fixture(scope="module")
def simulation():
    return simulate_events(6000, 3)


@pytest.fixture(scope="module")
def bids(simulation):
    return Bids(pl.DataFrame({name: column.tolist() for name, column in simulation.columns.items()}))


def test_the_golden_values_give_the_golden_equilibrium():
    prices = compute_equilibrium_bids(np.array([8, 10, 5]), np.ones((1, 3), bool), np.array([0.8, 0.6, 0.5]), 1)
    assert prices[0] == approx([5, 6, 3])


@pytest.mark.parametrize("event_count", [1, 3, 1001])
def test_the_requested_number_of_events_comes_in_order_of_time(event_count):
    columns = simulate_events(event_count, 1).columns
    assert {len(column) for column in columns.values()} == {event_count}
    assert (np.diff(columns["ts"]) >= 0).all()


@pytest.mark.parametrize("event_count", [1, 3, 1001])
def test_the_seed_determines_the_bids(event_count):
    first, repeated, other = (simulate_events(event_count, seed).columns["bid"].tolist() for seed in (1, 1, 2))
    assert first == repeated != other


def test_the_true_values_are_recovered_only_for_keywords_in_equilibrium(simulation, bids):
    assert len(simulation.truth["keywords"]) == 4
    for keyword, truth in simulation.truth["keywords"].items():
        values = {record["bidder_id"]: record["value"] for record in bids.values(keyword) if record["value"]}
        assert len(values) == (7 if truth["behaviour"] == "equilibrium" else 0)
        assert values == approx({bidder_id: truth["values"][bidder_id] for bidder_id in values}, rel=0.03)


def test_the_true_tiers_are_recovered(simulation, bids):
    tiers = {record["bidder_id"]: record["tier"] for record in bids.values("keyword1")}
    assert tiers == simulation.truth["keywords"]["keyword1"]["tiers"]
