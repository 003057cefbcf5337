"""The change in a category's totals when some users have new events: subtract their old edges, and add the new ones."""

from typing import NamedTuple

import numpy as np

from ...columnar.event_log import EventLog
from ..event_layout import AdEventContext
from .deduplication import DUPLICATE
from .edges import build_edges
from .hits import MAX_USER_CELLS, compute_matrix_contributions, count_cells_by_user


class TotalsDelta(NamedTuple):
    """`edge_starts`, `edges` and `signs` cover `users` twice: first before the new events, and then after them.

    `cells` and `amounts` are the changes in the HITS matrix. The fields that end in `_count` are differences.
    """

    users: np.ndarray
    heads: np.ndarray
    edge_starts: np.ndarray
    edges: np.ndarray
    signs: np.ndarray
    cells: np.ndarray
    amounts: np.ndarray
    last_ts: np.ndarray
    unattributed_count: int
    tie_count: int
    omitted_user_count: int
    duplicate_positions: np.ndarray

    @classmethod
    def from_users(
        cls, event_log: EventLog, users: np.ndarray, old_heads: np.ndarray, heads: np.ndarray, context: AdEventContext
    ) -> TotalsDelta:
        """Compute the difference between the events of `users` at `old_heads` and at `heads`. Safe on any thread."""
        user_edges = build_edges(event_log.gather_groups(np.concatenate((old_heads, heads))), context)
        starts = user_edges.starts
        edges = user_edges.edges
        signs = np.array([-1, 1]).repeat(len(users))
        cell_counts = count_cells_by_user(starts, edges)
        is_within_limit = cell_counts <= MAX_USER_CELLS
        new_events = slice(user_edges.users.starts[len(users)], None)
        return cls(
            users,
            heads,
            starts,
            edges,
            signs,
            *compute_matrix_contributions(starts, edges, signs * is_within_limit, int(cell_counts @ is_within_limit)),
            last_ts=user_edges.last_ts[len(users) :],
            unattributed_count=int(signs @ user_edges.unattributed_counts),
            tie_count=int(signs @ user_edges.tie_counts),
            omitted_user_count=int(signs @ ~is_within_limit),
            duplicate_positions=user_edges.users.positions[new_events][user_edges.status[new_events] == DUPLICATE],
        )

    def merge_cells(self) -> TotalsDelta:
        """Sum `amounts` by cell and drop the zeros. For a heavy user, most amounts cancel."""
        cells, cell_indices = np.unique(self.cells, return_inverse=True)
        amounts = np.zeros(len(cells), np.int64)
        np.add.at(amounts, cell_indices, self.amounts)
        return self._replace(cells=cells[amounts != 0], amounts=amounts[amounts != 0])
