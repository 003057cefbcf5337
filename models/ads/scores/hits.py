"""Weighted HITS on the graph of users u and line items l, where g(u, l) is the ROI of an edge.

    M[l, k] = Σ_u edge(u, l) · g(u, k)
    b ← (1 - damping) · Mb / ΣMb + damping / L      the scores of the L line items, iterated to a fixed point
    z(u) = Σ_l g(u, l) · b(l)                       the scores of the users

Daltayanni, "Reputation Systems in Labor and Advertising Marketplaces", section 3.3.1. docs/ads.md lists our changes.
"""

from typing import NamedTuple

import numpy as np

from ...columnar.jit import compile_kernel, find_first_equal
from ...schema.fields import MICROS_PER_UNIT
from .edges import UserEdges

DAMPING = 0.05
TOLERANCE = 1e-12
MAX_ITERATIONS = 1000
MAX_USER_CELLS = 100_000
"""A user contributes to (line items) · (line items with a return) cells of M. Above this limit, to none."""
_MIN_SCORE = 1e-10  # Without damping, a lower score is the residue of one that converges to 0.

# Amounts are summed as separate units and micros, so that no total can overflow.
ITEM_TOTALS = np.dtype(
    [(name, "i8") for name in ("users", "impressions", "clicks", "conversions", "advertiser")]
    + [(name, "i8") for name in ("cost_units", "cost_micros", "value_units", "value_micros")]
)


class SparseMatrix(NamedTuple):
    """The non-zero entries of M, in coordinate format."""

    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray


class HitsSolution(NamedTuple):
    """`residual` is the L1 change of `item_scores` in the last iteration."""

    item_scores: np.ndarray
    residual: float

    @property
    def has_converged(self) -> bool:
        return self.residual < TOLERANCE


def solve_item_scores(
    matrix: SparseMatrix,
    initial_scores: np.ndarray,
    damping: float,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> HitsSolution:
    """Iterate b from `initial_scores` until its L1 change is below `tolerance`. Sums follow the order of `matrix`.

    >>> matrix = SparseMatrix(np.array([0]), np.array([0]), np.array([4.0]))  # Only line item 0 has a return.
    >>> solve_item_scores(matrix, np.array([0.5, 0.5]), DAMPING).item_scores.round(6).tolist()
    [0.975, 0.025]
    """
    scores, residual = _run_power_iteration(matrix, initial_scores.copy(), damping, tolerance, max_iterations)
    return HitsSolution(np.where(scores < _MIN_SCORE, 0.0, scores), residual)


def compute_user_scores(user_edges: UserEdges, item_scores: np.ndarray, item_ranks: np.ndarray) -> np.ndarray:
    """Return z(u) for each user of `user_edges`. The sum is in order of line item id, for reproducible rounding."""
    edges = user_edges.edges[user_edges.edges["roi_millis"].nonzero()[0]]
    edges = edges[item_ranks[edges["item"]].argsort()]
    return np.bincount(edges["user"], edges["roi_millis"] / 1000 * item_scores[edges["item"]], len(user_edges.last_ts))


@compile_kernel
def _run_power_iteration(
    matrix: SparseMatrix, scores: np.ndarray, damping: float, tolerance: float, max_iterations: int
) -> tuple[np.ndarray, float]:
    item_count = len(scores)
    product = np.empty(item_count)
    residual = 0.0
    for _ in range(max_iterations):
        total = residual = 0.0
        for item in range(item_count):
            product[item] = 0.0
        for i in range(len(matrix.entries)):
            product[matrix.rows[i]] += matrix.entries[i] * scores[matrix.columns[i]]
        for item in range(item_count):
            total += product[item]
        for item in range(item_count):
            score = (1 - damping) * product[item] / total + damping / item_count if total else 1 / item_count
            residual += abs(score - scores[item])
            scores[item] = score
        if residual < tolerance:
            break
    return scores, residual


@compile_kernel
def accumulate_item_totals(edges: np.ndarray, signs: np.ndarray, item_totals: np.ndarray) -> None:
    """Add each of `edges` to `item_totals`, multiplied by its user's element of `signs`."""
    for i in range(len(edges)):
        edge = edges[i]
        totals = item_totals[edge["item"]]
        sign = signs[edge["user"]]
        totals["users"] += sign
        totals["impressions"] += sign * edge["impressions"]
        totals["clicks"] += sign * edge["clicks"]
        totals["conversions"] += sign * edge["conversions"]
        totals["cost_units"] += sign * (edge["cost_micros"] // MICROS_PER_UNIT)
        totals["cost_micros"] += sign * (edge["cost_micros"] % MICROS_PER_UNIT)
        totals["value_units"] += sign * (edge["value_micros"] // MICROS_PER_UNIT)
        totals["value_micros"] += sign * (edge["value_micros"] % MICROS_PER_UNIT)


@compile_kernel
def accumulate_advertiser_users(
    starts: np.ndarray, edges: np.ndarray, signs: np.ndarray, advertisers: np.ndarray, user_counts: np.ndarray
) -> None:
    """Add each user's sign to `user_counts` once per distinct advertiser. `advertisers` has an element per edge."""
    first_with_advertiser = find_first_equal(starts, advertisers)
    for i in range(len(edges)):
        if first_with_advertiser[i] == i:
            user_counts[advertisers[i]] += signs[edges[i]["user"]]


def count_cells_by_user(starts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the number of cells of M that each user contributes to."""
    return np.diff(starts) * np.bincount(edges["user"][edges["roi_millis"] > 0], minlength=len(starts) - 1)


@compile_kernel
def compute_matrix_contributions(
    starts: np.ndarray, edges: np.ndarray, signs: np.ndarray, cell_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells of M, packed as l · 2³² + k, and the signed amounts that the users contribute to them.

    Users whose sign is 0 are skipped. `cell_count` must be the sum of `count_cells_by_user` over the others.
    """
    cells = np.empty(cell_count, np.int64)
    amounts = np.empty(cell_count, np.int64)
    index = cell_count
    for i in range(len(edges)):
        user = edges[i]["user"]
        roi_millis = edges[i]["roi_millis"]
        if roi_millis and signs[user]:
            for j in range(starts[user], starts[user + 1]):
                index -= 1
                cells[index] = (np.int64(edges[j]["item"]) << 32) + edges[i]["item"]
                amounts[index] = signs[user] * roi_millis * edges[j]["is_linked"]
    return cells, amounts


def build_matrix(cells: np.ndarray, entries: np.ndarray, items: np.ndarray) -> SparseMatrix:
    """Unpack `cells` into M, with rows and columns numbered by index in `items`: all line items that have an edge."""
    item_indices = np.zeros(items.max(initial=0) + 1, np.int64)
    item_indices[items] = np.arange(len(items))
    nonzero = entries.nonzero()[0]
    cells = cells[nonzero]
    return SparseMatrix(item_indices[cells >> 32], item_indices[cells & 0xFFFFFFFF], entries[nonzero].astype(float))
