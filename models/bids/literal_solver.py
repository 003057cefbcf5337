"""The literal value model: a global solution of the SAMSI report's problem (6).

It minimises Σ(q − λ(q − b) − p)², with a value q for each bidder and a click ratio λ for each bidder and position. The
problem is not convex, but it separates by bidder, and given q each of the bidder's ratios has a closed form:

    λ = Σ(q − p)(q − b) / Σ(q − b)²

For example, q = 8 and a single row with p = 5 and b = 3 give λ = 0.6. What remains is a one-dimensional search for q.
"""

import numpy as np

from ..columnar.jit import Scalar, compile_kernel
from .auctions import PositionStatistics
from .equilibrium_solver import ValueSolution, compute_cell_error

VALUE_CAP_FACTOR = 10
"""The search for a value ends at this multiple of the bidder's highest bid."""
_MIN_CLICK_RATIO = 1e-6
_INITIAL_GRID_STEPS = 200
_REFINED_GRID_STEPS = 8
_GRID_ROUNDS = 14
_RELATIVE_TOLERANCE = 1e-12


def solve_literal(statistics: PositionStatistics, min_values: np.ndarray, max_values: np.ndarray) -> ValueSolution:
    """Fit each bidder's value within their bounds. It equals the upper bound if no lower value fits better."""
    values, variances, biases = np.full((3, len(max_values)), np.nan)
    click_ratios = np.empty(len(statistics.cells))
    squared_error = _search_values(statistics, min_values, max_values, values, variances, click_ratios)
    parameter_count = len(click_ratios) + int(np.count_nonzero(~np.isnan(values)))
    return ValueSolution(values, variances, biases, click_ratios, max(squared_error, 0.0), parameter_count)


@compile_kernel
def _fit_click_ratios(cells: np.ndarray, value: Scalar, click_ratios: np.ndarray) -> Scalar:
    """Write the optimal `click_ratios` of one bidder's `cells` at `value`, and return the squared error."""
    squared_error = 0.0
    for i in range(len(cells)):
        cell = cells[i]
        margin = value - cell["mean_next_bid"]
        margin_squares = cell["row_count"] * margin * margin + cell["next_bid_squares"]
        gap_margin_products = cell["row_count"] * cell["mean_gap"] * margin - cell["cross_products"]
        loss = gap_margin_products / margin_squares if margin_squares else 0.0
        click_ratios[i] = min(max(1 - loss, _MIN_CLICK_RATIO), 1.0)
        squared_error += compute_cell_error(cell, value, 1 - click_ratios[i])
    return squared_error


@compile_kernel
def _search_values(
    statistics: PositionStatistics,
    min_values: np.ndarray,
    max_values: np.ndarray,
    values: np.ndarray,
    variances: np.ndarray,
    click_ratios: np.ndarray,
) -> Scalar:
    """Write `values`, `variances` and `click_ratios`, and return the total squared error.

    Each value is searched on a logarithmic grid, and then on successively finer grids around the best point.
    """
    total_error = 0.0
    for j in range(len(values)):
        cells = statistics.cells[statistics.starts[j] : statistics.starts[j + 1]]
        cell_ratios = click_ratios[statistics.starts[j] : statistics.starts[j + 1]]
        if not len(cells):
            continue
        low = min_values[j]
        high = max_values[j]
        step_count = _INITIAL_GRID_STEPS
        min_error = np.inf
        best_value = max_values[j]
        for _ in range(_GRID_ROUNDS):
            step_factor = np.exp(np.log(high / low) / step_count)
            value = low
            for _ in range(step_count + 1):
                error = _fit_click_ratios(cells, value, cell_ratios)
                if error < min_error:
                    min_error = error
                    best_value = value
                value *= step_factor
            low = max(best_value / step_factor, min_values[j])
            high = min(best_value * step_factor, max_values[j])
            step_count = _REFINED_GRID_STEPS

        error_scale = 0.0
        for cell in cells:
            error_scale += cell["row_count"] * cell["mean_gap"] * cell["mean_gap"] + cell["gap_squares"]
        error_at_cap = _fit_click_ratios(cells, max_values[j], cell_ratios)
        values[j] = max_values[j] if error_at_cap <= min_error + _RELATIVE_TOLERANCE * error_scale else best_value
        total_error += _fit_click_ratios(cells, values[j], cell_ratios)

        information = 0.0
        for i in range(len(cells)):
            cell = cells[i]
            if cell["next_bid_squares"]:
                margin = values[j] - cell["mean_next_bid"]
                loss = 1 - cell_ratios[i]
                margin_squares = cell["row_count"] * margin * margin + cell["next_bid_squares"]
                information += cell["row_count"] * loss * loss * cell["next_bid_squares"] / margin_squares
        variances[j] = 1 / information
    return total_error
