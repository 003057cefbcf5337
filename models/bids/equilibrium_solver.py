"""The default value model, fitted by least squares (the SAMSI report, group 3A, assumption 2.1):

    p = (1 − λ) × q + λ × b

p is a bid, b the next lower bid, and q the bidder's value per click. The click ratio λ is a position's clicks over
those of the position above, and is shared by all bidders. For example, q = 8, λ = 0.6 and b = 3 give p = 5.

Given the ratios, each q has a closed form, so only the ratios are searched. The kernels use the click loss 1 − λ, in
terms of which the model is p − b = loss × (q − b).
"""

from typing import NamedTuple

import numpy as np

from ..columnar.jit import Scalar, compile_kernel
from .auctions import PositionStatistics

_MIN_LOSS = 0.001
_MAX_LOSS = 0.99
_INITIAL_LOSSES = (0.5, 0.1)
"""A descent starts from each of these, because the problem is not convex."""
_MAX_STEPS = 200
_RELATIVE_TOLERANCE = 1e-11
_INITIAL_DAMPING = 1e-3
_MIN_DAMPING = 1e-12
_MAX_DAMPING = 1e6


class ValueSolution(NamedTuple):
    """A least-squares solution. The first three arrays are by bidder."""

    values: np.ndarray
    """Each bidder's q, or NaN without a row."""
    variances: np.ndarray
    """The diagonal of (J'J)⁻¹ for the values."""
    biases: np.ndarray
    """The shift of each value that noise in the next lower bids would cause, per unit of `squared_error`."""
    click_ratios: np.ndarray
    """Each cell's λ."""
    squared_error: float
    parameter_count: int


class _NormalEquations(NamedTuple):
    """The normal equations in the losses, by position, after the values have been eliminated."""

    matrix: np.ndarray
    """Without `diagonal`."""
    gradient: np.ndarray
    diagonal: np.ndarray
    """The diagonal before the elimination. It is 0 for a position that has no row."""
    cholesky_factor: np.ndarray
    step: np.ndarray


def solve_equilibrium(statistics: PositionStatistics) -> ValueSolution:
    """Return the best solution of the descents from `_INITIAL_LOSSES`."""
    positions = statistics.cells["position"]
    size = int(positions.max(initial=0)) + 1
    bidder_count = len(statistics.starts) - 1
    equations = _NormalEquations(
        matrix=np.zeros((size, size)),
        gradient=np.zeros(size),
        diagonal=np.zeros(size),
        cholesky_factor=np.zeros((size, size)),
        step=np.zeros(size),
    )
    values, variances, biases = np.empty((3, bidder_count))
    candidates = [np.full(size, initial_loss) for initial_loss in _INITIAL_LOSSES]
    errors = [_minimize_error(statistics, losses, np.empty(size), values, equations) for losses in candidates]
    losses = candidates[errors.index(min(errors))]
    squared_error = _linearize_model(statistics, losses, values, equations)
    _compute_uncertainty(statistics, losses, equations, values, variances, biases)
    parameter_count = np.count_nonzero(equations.diagonal) + np.count_nonzero(~np.isnan(values))
    click_ratios = 1 - losses[positions]
    return ValueSolution(values, variances, biases, click_ratios, max(squared_error, 0.0), int(parameter_count))


@compile_kernel
def compute_cell_error(cell: Scalar, value: Scalar, loss: Scalar) -> Scalar:
    """Return the sum of the squared residuals of the rows in `cell`."""
    mean_residual = cell["mean_gap"] - loss * (value - cell["mean_next_bid"])
    return (
        cell["row_count"] * mean_residual * mean_residual
        + cell["gap_squares"]
        + loss * (2 * cell["cross_products"] + loss * cell["next_bid_squares"])
    )


@compile_kernel
def _linearize_model(
    statistics: PositionStatistics, losses: np.ndarray, values: np.ndarray, equations: _NormalEquations
) -> Scalar:
    """Write the optimal `values` for `losses`, and the `equations` at that point. Return the squared error."""
    for k in range(len(losses)):
        equations.gradient[k] = 0
        equations.diagonal[k] = 0
        for m in range(len(losses)):
            equations.matrix[k, m] = 0
    squared_error = 0.0
    for j in range(len(values)):
        start = statistics.starts[j]
        stop = statistics.starts[j + 1]
        weighted_sum = 0.0
        weight = 0.0
        for i in range(start, stop):
            cell = statistics.cells[i]
            loss = losses[cell["position"]]
            weighted_sum += cell["row_count"] * loss * (cell["mean_gap"] + loss * cell["mean_next_bid"])
            weight += cell["row_count"] * loss * loss
        values[j] = weighted_sum / weight

        for i in range(start, stop):
            cell = statistics.cells[i]
            k = cell["position"]
            margin = values[j] - cell["mean_next_bid"]
            squared_error += compute_cell_error(cell, values[j], losses[k])
            equations.gradient[k] += cell["row_count"] * (cell["mean_gap"] - losses[k] * margin) * margin
            equations.gradient[k] -= cell["cross_products"] + losses[k] * cell["next_bid_squares"]
            equations.diagonal[k] += cell["row_count"] * margin * margin + cell["next_bid_squares"]
            coupling = cell["row_count"] * losses[k] * margin / weight
            for other_index in range(start, stop):
                other = statistics.cells[other_index]
                m = other["position"]
                other_margin = values[j] - other["mean_next_bid"]
                equations.matrix[k, m] -= coupling * other["row_count"] * losses[m] * other_margin
    return squared_error


@compile_kernel
def _factorize_matrix(equations: _NormalEquations, damping: float) -> None:
    """Write the Cholesky factor of the damped matrix. A position whose `diagonal` is 0 gets a step of 0."""
    factor = equations.cholesky_factor
    diagonal = equations.diagonal
    for k in range(len(factor)):
        for m in range(k + 1):
            remainder = equations.matrix[k, m] + (diagonal[k] * (1 + damping) if m == k else 0.0)
            for i in range(m):
                remainder -= factor[k, i] * factor[m, i]
            if m < k:
                factor[k, m] = remainder / factor[m, m] if diagonal[k] else 0.0
            else:
                factor[k, k] = np.sqrt(max(remainder, diagonal[k] * damping)) if diagonal[k] else np.inf


@compile_kernel
def _substitute_forward(factor: np.ndarray, vector: np.ndarray) -> Scalar:
    """Replace `vector` with factor⁻¹ × vector, and return the squared norm of the result."""
    squared_norm = 0.0
    for k in range(len(vector)):
        for m in range(k):
            vector[k] -= factor[k, m] * vector[m]
        vector[k] /= factor[k, k]
        squared_norm += vector[k] * vector[k]
    return squared_norm


@compile_kernel
def _minimize_error(
    statistics: PositionStatistics,
    losses: np.ndarray,
    trial_losses: np.ndarray,
    values: np.ndarray,
    equations: _NormalEquations,
) -> Scalar:
    """Optimise `losses` in place by the bounded Levenberg–Marquardt method, and return the squared error."""
    error = _linearize_model(statistics, losses, values, equations)
    damping = _INITIAL_DAMPING
    step = equations.step
    factor = equations.cholesky_factor
    for _ in range(_MAX_STEPS):
        for k in range(len(losses)):
            step[k] = equations.gradient[k]
            if losses[k] == (_MAX_LOSS if step[k] > 0 else _MIN_LOSS):
                equations.diagonal[k] = 0  # The loss stays fixed at its bound.
        _factorize_matrix(equations, damping)
        if _substitute_forward(factor, step) <= _RELATIVE_TOLERANCE * error or damping > _MAX_DAMPING:
            break
        for k in range(len(losses) - 1, -1, -1):
            for m in range(k + 1, len(losses)):
                step[k] -= factor[m, k] * step[m]
            step[k] /= factor[k, k]
            trial_losses[k] = min(max(losses[k] + step[k], _MIN_LOSS), _MAX_LOSS)
        trial_error = _linearize_model(statistics, trial_losses, values, equations)
        if trial_error < error:
            error = trial_error
            damping = max(damping / 10, _MIN_DAMPING)
            for k in range(len(losses)):
                losses[k] = trial_losses[k]
        else:
            damping *= 10
            _linearize_model(statistics, losses, values, equations)
    return error


@compile_kernel
def _compute_uncertainty(
    statistics: PositionStatistics,
    losses: np.ndarray,
    equations: _NormalEquations,
    values: np.ndarray,
    variances: np.ndarray,
    biases: np.ndarray,
) -> None:
    """Write the `variances` and `biases` of `values`. This overwrites the gradient and the step of `equations`.

    A variance is the one under known ratios, plus the contribution of the ratios' uncertainty. If each bid has a
    relative error of variance s², the squared error grows by s² Σ(p² + λ²b²). That biases the ratios and the values.
    """
    _factorize_matrix(equations, _MIN_DAMPING)
    noise_gradient = equations.gradient
    for k in range(len(losses)):
        noise_gradient[k] = 0
    noise_scale = 0.0  # Σ(p² + λ²b²)
    for cell in statistics.cells:
        click_ratio = 1 - losses[cell["position"]]
        raw_squares = cell["row_count"] * cell["mean_next_bid"] * cell["mean_next_bid"] + cell["next_bid_squares"]
        noise_gradient[cell["position"]] += click_ratio * raw_squares
        noise_scale += (1 + click_ratio * click_ratio) * raw_squares + cell["gap_squares"] + 2 * cell["cross_products"]
        noise_scale += cell["row_count"] * cell["mean_gap"] * (cell["mean_gap"] + 2 * cell["mean_next_bid"])
    _substitute_forward(equations.cholesky_factor, noise_gradient)

    coupling = equations.step
    for j in range(len(values)):
        for k in range(len(losses)):
            coupling[k] = 0
        weight = 0.0
        for i in range(statistics.starts[j], statistics.starts[j + 1]):
            cell = statistics.cells[i]
            k = cell["position"]
            weight += cell["row_count"] * losses[k] * losses[k]
            coupling[k] = cell["row_count"] * losses[k] * (values[j] - cell["mean_next_bid"])
        variances[j] = (1 + _substitute_forward(equations.cholesky_factor, coupling) / weight) / weight
        shift = 0.0
        for k in range(len(losses)):
            shift -= coupling[k] * noise_gradient[k]
        biases[j] = shift / weight / noise_scale
