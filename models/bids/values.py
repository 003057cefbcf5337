"""Estimates each bidder's value per click and its standard error, or gives the reason that the bids do not identify it.

`equilibrium_solver` and `literal_solver` have the models. docs/bids.md lists the reasons and their thresholds.
"""

import math
from statistics import median
from typing import NamedTuple, get_args

import numpy as np

from .auctions import MAX_POSITIONS, Auctions, PositionStatistics, compute_position_statistics, compute_residuals
from .equilibrium_solver import solve_equilibrium
from .literal_solver import VALUE_CAP_FACTOR, solve_literal
from .output_records import Reason

VALUES_CAVEAT = "Assumes a generalised first-price auction in equilibrium"

REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
"""The reason for each reason code. A bidder gets the first that applies, or code 0 if they have a value."""

MIN_ROWS = 10
MIN_GAIN = 0.5
MIN_MEDIAN_CLICK_RATIO = 0.2
MAX_RELATIVE_MARGIN = 0.2
"""The greatest half-width of a value's 95% interval, as a share of the value."""
Z_95 = 1.96
_MIN_RELATIVE_VARIANCE = 1e-20
"""Below this, the variation of the gaps between bids is rounding error, and the gain is undefined."""


class ValueEstimates(NamedTuple):
    """The estimates for one keyword. The arrays up to `mean_bids` are by bidder. NaN marks a missing number."""

    values: np.ndarray
    standard_errors: np.ndarray
    biases: np.ndarray
    reason_codes: np.ndarray
    row_counts: np.ndarray
    mean_bids: np.ndarray
    click_ratios: np.ndarray
    """By entry of the auctions."""
    residuals: np.ndarray
    """By entry of the auctions."""
    position_click_ratios: list[float]
    """λ from position 1 down. In the literal model, it is the mean over the position's rows."""
    gain: float
    """The share of squared error that the model removes, relative to "outbid the next bid by a constant"."""


def estimate_values(auctions: Auctions, *, is_literal: bool = False) -> ValueEstimates:
    """Fit the default model to `auctions`, or the literal model if `is_literal`, and check each bidder's value."""
    statistics = compute_position_statistics(auctions)
    cells = statistics.cells
    bidder_starts = auctions.starts[:-1]
    row_counts = np.add.reduceat(auctions.positions > 0, bidder_starts)
    mean_bids = np.add.reduceat(auctions.bids, bidder_starts) / (auctions.starts[1:] - bidder_starts)
    max_values = VALUE_CAP_FACTOR * np.maximum.reduceat(auctions.bids, bidder_starts)
    solution = solve_literal(statistics, mean_bids, max_values) if is_literal else solve_equilibrium(statistics)

    constant_gap_error = float(cells["gap_squares"].sum())
    bid_scale = float((cells["row_count"] * cells["mean_next_bid"] ** 2).sum())
    has_varying_gaps = constant_gap_error > _MIN_RELATIVE_VARIANCE * bid_scale
    gain = 1 - solution.squared_error / constant_gap_error if has_varying_gaps else math.nan
    degrees_of_freedom = int(row_counts.sum()) - solution.parameter_count
    residual_variance = solution.squared_error / degrees_of_freedom if degrees_of_freedom > 0 else math.nan
    with np.errstate(invalid="ignore"):
        standard_errors = np.sqrt(solution.variances * residual_variance)
        ratio_sums = np.bincount(cells["position"], cells["row_count"] * solution.click_ratios)
        position_ratios = (ratio_sums / np.bincount(cells["position"], cells["row_count"]))[1:].tolist()

    failed_checks: dict[Reason, np.ndarray | bool]
    if is_literal:
        failed_checks = {"too few rows": row_counts == 0, "unbounded": solution.values == max_values}
        click_ratios = _expand_cell_ratios(auctions, statistics, solution.click_ratios)
    else:
        # The comparisons are negated so that NaN fails them.
        failed_checks = {
            "too few rows": row_counts < MIN_ROWS,
            "poor fit": not gain >= MIN_GAIN,
            "rivals ignored": not _depends_on_rivals(cells, solution.squared_error, position_ratios),
            "imprecise": ~(Z_95 * standard_errors <= MAX_RELATIVE_MARGIN * solution.values),
            "below the mean bid": solution.values < mean_bids,
        }
        click_ratios = np.array([math.nan, *position_ratios])[auctions.positions]
    reason_codes = np.zeros(len(bidder_starts), np.int8)
    for reason, has_failed in reversed(failed_checks.items()):
        reason_codes[has_failed] = REASONS.index(reason)

    has_reason = reason_codes > 0
    return ValueEstimates(
        values=np.where(has_reason, np.nan, solution.values),
        standard_errors=np.where(has_reason | np.isinf(standard_errors), np.nan, standard_errors),
        biases=np.where(has_reason, np.nan, solution.biases * solution.squared_error),
        reason_codes=reason_codes,
        row_counts=row_counts,
        mean_bids=mean_bids,
        click_ratios=click_ratios,
        residuals=compute_residuals(auctions, solution.values, click_ratios),
        position_click_ratios=position_ratios,
        gain=gain,
    )


def _depends_on_rivals(cells: np.ndarray, squared_error: float, position_ratios: list[float]) -> bool:
    """Return whether the bids respond to the next lower bid.

    Ranking noisy bids correlates each with the one below, which looks like a plausible click ratio. So the model must
    also beat a constant bid for each bidder and position.
    """
    median_ratio = median([ratio for ratio in position_ratios if not math.isnan(ratio)] or [1])
    next_bid_terms = 2 * cells["cross_products"] + cells["next_bid_squares"]
    constant_bid_error = float(cells["gap_squares"].sum()) + float(next_bid_terms.sum())
    return median_ratio >= MIN_MEDIAN_CLICK_RATIO and squared_error <= (1 - MIN_GAIN) * constant_bid_error


def _expand_cell_ratios(auctions: Auctions, statistics: PositionStatistics, cell_ratios: np.ndarray) -> np.ndarray:
    """Return the click ratio of each entry of `auctions`, given that of each cell."""
    bidder_count = len(statistics.starts) - 1
    cell_bidders = np.arange(bidder_count).repeat(np.diff(statistics.starts))
    ratios = np.zeros((bidder_count, MAX_POSITIONS + 1))
    ratios[cell_bidders, statistics.cells["position"]] = cell_ratios
    return ratios[auctions.bidders, auctions.positions]
