"""Bidders' values against simulated truth, and against direct implementations of the formulas."""

from collections import defaultdict

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize

from marketrank.models import Bids, BidsSettings
from marketrank.models.bids.simulator import BEHAVIOURS

from support.builders.bids import convert_to_bid_events, get_float_column, make_bid, simulate_keyword


def list_model_rows(events):
    """Return the bidder, the position from 0, the bid and the next lower bid of each row, as four arrays.

    Each bidder must have at most one event in an interval.
    """
    prices_by_auction = defaultdict(dict)
    for event in events:
        prices_by_auction[event["ts"]][int(event["bidder_id"][1:])] = event["bid"]
    rows = []
    for prices in prices_by_auction.values():
        for bidder, price in prices.items():
            if lower_prices := [other for other in prices.values() if other < price]:
                rows.append((bidder, sum(other > price for other in prices.values()), price, max(lower_prices)))
    return map(np.array, zip(*rows, strict=True))


class ScipyValueFit:
    """The default model's formulas, minimised by scipy. Bidders without a row are omitted."""

    def __init__(self, events):
        bidders, self.positions, self.bids, self.next_bids = list_model_rows(events)
        self.bidders, self.bidder_indexes = np.unique(bidders, return_inverse=True)
        self.position_count = self.positions.max() + 1
        result = min(map(self._minimize_from, (0.5, 0.9)), key=lambda candidate: candidate.fun)
        self.click_ratios = result.x
        self.squared_error = result.fun
        self.values, self.residuals = self._solve_values(result.x)

    def compute_constant_gap_error(self):
        cells = self.bidder_indexes * self.position_count + self.positions
        gaps = self.bids - self.next_bids
        return sum(np.var(gaps[cells == cell]) * (cells == cell).sum() for cell in set(cells))

    def compute_standard_errors(self):
        by_value = np.eye(len(self.values))[self.bidder_indexes] * (1 - self.click_ratios[self.positions])[:, None]
        margins = self.next_bids - self.values[self.bidder_indexes]
        jacobian = np.hstack((by_value, np.eye(self.position_count)[self.positions] * margins[:, None]))
        residual_variance = self.squared_error / (len(self.bids) - jacobian.shape[1])
        return np.sqrt(residual_variance * np.linalg.inv(jacobian.T @ jacobian).diagonal()[: len(self.values)])

    def _solve_values(self, click_ratios):
        ratios = click_ratios[self.positions]
        numerators = np.bincount(self.bidder_indexes, (1 - ratios) * (self.bids - ratios * self.next_bids))
        values = numerators / np.bincount(self.bidder_indexes, (1 - ratios) ** 2)
        return values, (1 - ratios) * values[self.bidder_indexes] + ratios * self.next_bids - self.bids

    def _minimize_from(self, initial_ratio):
        return minimize(
            lambda click_ratios: (self._solve_values(click_ratios)[1] ** 2).sum(),
            np.full(self.position_count, initial_ratio),
            method="L-BFGS-B",
            bounds=[(0.01, 0.999)] * self.position_count,
            options={"ftol": 1e-14, "gtol": 1e-10},
        )


def fit_top_bidder(interval_count, noise=0.0, extra_events=()):
    """Return the record of a bidder with a value of 10 and a click ratio of 0.9, whose rival bids from 1 to 2."""
    next_bids = np.linspace(1, 2, interval_count)
    bids = 0.1 * 10 + 0.9 * next_bids + noise * (-1) ** np.arange(interval_count)
    return Bids([*convert_to_bid_events(np.c_[bids, next_bids]), *extra_events]).values()[0]


def test_bids_without_noise_give_the_true_values_and_ratios():
    events, truth = simulate_keyword(1, noise=0)
    bids = Bids(events)
    lowest_bidder = np.argmin(truth["values"])
    values = np.delete(get_float_column(bids.values(), "value"), lowest_bidder)
    assert values == approx(np.delete(truth["values"], lowest_bidder), rel=1e-5)
    assert bids.values()[lowest_bidder]["reason"] == "too few rows"
    assert bids.fit("k")["click_ratios"][:5] == approx(truth["click_ratios"][:5], abs=1e-5)


@pytest.mark.parametrize(("seed", "behaviour"), [*enumerate(BEHAVIOURS), (5, "equilibrium"), (6, "equilibrium")])
def test_the_default_method_fits_at_least_as_well_as_scipy_and_reports_its_gain(seed, behaviour):
    events, _ = simulate_keyword(seed, behaviour)
    expected = ScipyValueFit(events)
    fit = Bids(events).fit("k")
    squared_error = fit["residual"] ** 2 * fit["rows"]
    assert fit["rows"] == len(expected.bids)
    assert squared_error <= expected.squared_error * 1.0001
    assert 1 - fit["gain"] == approx(squared_error / expected.compute_constant_gap_error(), rel=1e-3)


@pytest.mark.parametrize("seed", [0, 5, 6])
def test_in_equilibrium_the_values_errors_and_residuals_equal_those_of_scipy(seed):
    events, _ = simulate_keyword(seed)
    expected = ScipyValueFit(events)
    bids = Bids(events)
    records = [bids.values()[bidder] for bidder in expected.bidders]
    residuals_by_bidder = [expected.residuals[expected.bidder_indexes == index] for index in range(len(records))]

    assert get_float_column(records, "value") == approx(expected.values, rel=1e-4)
    assert get_float_column(records, "error") == approx(expected.compute_standard_errors(), rel=1e-3)
    rms_residuals = [np.sqrt(np.mean(residuals**2)) for residuals in residuals_by_bidder]
    assert get_float_column(records, "residual") == approx(rms_residuals, rel=1e-3)
    max_residuals = [abs(residuals).max() for residuals in residuals_by_bidder]
    assert get_float_column(records, "max_residual") == approx(max_residuals, rel=1e-3)
    assert bids.fit("k")["close_share"] == approx((abs(expected.residuals) <= 0.05 * expected.bids).mean(), abs=1e-5)


@pytest.mark.parametrize("behaviour", ["equilibrium", "pennies"])
def test_the_literal_method_finds_the_global_minimum_of_each_bidder_or_reports_it_unbounded(behaviour):
    events, _ = simulate_keyword(2, behaviour)
    bidders, positions, bids, next_bids = list_model_rows(events)
    records = Bids(events, settings=BidsSettings(literal=True)).values()
    for bidder in set(bidders):
        prices = [event["bid"] for event in events if event["bidder_id"] == f"b{bidder:02}"]
        grid = np.geomspace(np.mean(prices), 10 * max(prices), 4000)
        errors = np.zeros(len(grid))
        for position in set(positions[bidders == bidder]):
            rows = (bidders == bidder) & (positions == position)
            surpluses = grid[:, None] - bids[rows]
            margins = grid[:, None] - next_bids[rows]
            ratios = ((surpluses * margins).sum(1) / (margins**2).sum(1)).clip(1e-6, 1)
            errors += ((ratios[:, None] * margins - surpluses) ** 2).sum(1)
        best = errors.argmin()
        expected = (None, "unbounded") if best == len(grid) - 1 else (approx(grid[best], rel=2e-3), None)
        record = records[bidder]
        assert (record["value"], record["reason"]) == expected
        assert record["residual"] ** 2 * record["rows"] == approx(errors.min(), rel=1e-3)
    assert ("unbounded" in [record["reason"] for record in records]) == (behaviour == "pennies")


def test_simulated_values_are_recovered_within_the_accuracy_targets():
    errors = []
    for events, truth in map(simulate_keyword, range(20)):
        relative_errors = abs(get_float_column(Bids(events).values(), "value") / truth["values"] - 1)
        errors += np.delete(relative_errors, np.argmin(truth["values"])).tolist()  # The lowest bidder has no rows.
    assert np.isnan(errors).mean() <= 0.05
    assert (np.nanpercentile(errors, [50, 90]) <= [0.015, 0.03]).all()


def test_over_a_long_window_the_interval_covers_the_truth_only_after_subtracting_the_bias():
    is_covered = []
    is_covered_after_correction = []
    for seed in range(8):
        events, truth = simulate_keyword(seed, interval_count=1000, noise=0.02)
        records = Bids(events).values()
        values, errors, biases = (get_float_column(records, field) for field in ("value", "error", "bias"))
        is_covered += (abs(values - truth["values"]) <= 1.96 * errors)[values > 0].tolist()
        is_covered_after_correction += (abs(values - biases - truth["values"]) <= 1.96 * errors)[values > 0].tolist()
    assert np.mean(is_covered) < 0.6
    assert np.mean(is_covered_after_correction) > 0.85


@pytest.mark.parametrize("behaviour", BEHAVIOURS[1:])
def test_bids_that_do_not_identify_a_value_give_a_reason_instead(behaviour):
    records = [record for seed in range(8) for record in Bids(simulate_keyword(seed, behaviour)[0]).values()]
    assert {(record["value"], record["error"], record["bias"]) for record in records} == {(None, None, None)}
    expected_reason = "rivals ignored" if behaviour == "fixed share" else "poor fit"
    assert {record["reason"] for record in records if record["rows"] >= 10} == {expected_reason}
    assert all("first-price" in record["caveat"] for record in records)


def test_noisy_bidders_who_ignore_their_rivals_get_no_value_although_ranking_correlates_their_bids():
    events, _ = simulate_keyword(0, "fixed share", bidder_count=20, noise=0.05)
    bids = Bids(events)
    assert bids.fit("k")["gain"] >= 0.5
    assert np.median(bids.fit("k")["click_ratios"]) >= 0.2
    assert {record["reason"] for record in bids.values() if record["rows"] >= 10} == {"rivals ignored"}


def test_a_value_requires_ten_rows():
    assert fit_top_bidder(9)["reason"] == "too few rows"
    assert fit_top_bidder(10)["value"] == approx(10, rel=1e-4)


def test_a_value_requires_a_narrow_interval():
    assert fit_top_bidder(12, noise=0.02)["reason"] == "imprecise"


def test_a_value_must_not_be_below_the_mean_bid():
    assert fit_top_bidder(10, extra_events=[make_bid(99, "b00", 500)])["reason"] == "below the mean bid"
