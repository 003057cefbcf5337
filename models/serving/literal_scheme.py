"""The SAMSI report's scheme (section 4.2): click rates by user cluster, over the last five time steps."""

import numpy as np

from ..columnar.jit import compile_kernel
from .scheme import INITIAL_STEP, ItemParameterPool, TrainingBatch

_WINDOW_STEPS = 5
_MEMBERSHIP_THRESHOLD = 0.9


class LiteralScheme:
    """Scores each item by its click rates in the user clusters, weighted by the user's memberships u.

        ctr = score = Σ_c u_c · clicks_c / views_c

    The counts of cluster c include only displays of the last five time steps to users with u_c > 0.9. A cluster without
    views contributes 0. An item's parameter row is a ring buffer with one slot for each time step. A slot holds the
    step's number, the views by cluster and the clicks by cluster.

    Args:
        cluster_count: The length of u.

    >>> scheme = LiteralScheme(2)
    >>> zeros, users = np.zeros(2, np.int64), np.eye(2)
    >>> scheme.learn_batch(TrainingBatch.from_arrays(zeros, zeros, users, views=np.ones(2), clicks=np.array([1, 0])))
    >>> scheme.score_items(np.array([0]), np.array([[0.6, 0.4]]))[0].tolist()
    [[0.6]]
    """

    def __init__(self, cluster_count: int) -> None:
        self._slot_width = 1 + 2 * cluster_count
        self._newest_step = INITIAL_STEP
        self.parameter_pool = ItemParameterPool(_WINDOW_STEPS * self._slot_width)

    def learn_batch(self, batch: TrainingBatch) -> None:
        """Count the rows of `batch` that are in the last five time steps."""
        self._newest_step = int(batch.time_steps.max(initial=self._newest_step))
        rows = self.parameter_pool.allocate_rows(batch.item_codes)
        _count_displays(batch, rows, self._get_ring_buffers(), self._newest_step)

    def score_items(self, item_codes: np.ndarray, user_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the click rates, clipped to [0, 1], and the scores. An item without a parameter row scores 0."""
        rows = self.parameter_pool.find_rows(item_codes)
        scores = _compute_scores(rows, user_vectors, self._get_ring_buffers(), self._newest_step)
        return scores.clip(0, 1), scores

    def _get_ring_buffers(self) -> np.ndarray:
        return self.parameter_pool.parameters.reshape(-1, _WINDOW_STEPS, self._slot_width)


@compile_kernel
def _count_displays(batch: TrainingBatch, rows: np.ndarray, ring_buffers: np.ndarray, newest_step: int) -> None:
    cluster_count = batch.user_vectors.shape[1]
    for i in range(len(rows)):
        row = rows[i]
        step = batch.time_steps[i]
        if row < 0 or step <= newest_step - _WINDOW_STEPS:
            continue
        slot = step % _WINDOW_STEPS
        if ring_buffers[row, slot, 0] != step:
            ring_buffers[row, slot, 0] = step
            for k in range(1, ring_buffers.shape[2]):
                ring_buffers[row, slot, k] = 0
        for cluster in range(cluster_count):
            if batch.user_vectors[i, cluster] > _MEMBERSHIP_THRESHOLD:
                ring_buffers[row, slot, 1 + cluster] += batch.views[i]
                ring_buffers[row, slot, 1 + cluster_count + cluster] += batch.clicks[i]


@compile_kernel
def _compute_scores(
    rows: np.ndarray, user_vectors: np.ndarray, ring_buffers: np.ndarray, newest_step: int
) -> np.ndarray:
    user_count, cluster_count = user_vectors.shape
    scores = np.zeros((user_count, len(rows)))
    for column in range(len(rows)):
        row = rows[column]
        if row < 0:
            continue
        for cluster in range(cluster_count):
            views = 0.0
            clicks = 0.0
            for slot in range(_WINDOW_STEPS):
                if ring_buffers[row, slot, 0] > newest_step - _WINDOW_STEPS:
                    views += ring_buffers[row, slot, 1 + cluster]
                    clicks += ring_buffers[row, slot, 1 + cluster_count + cluster]
            if views:
                for i in range(user_count):
                    scores[i, column] += user_vectors[i, cluster] * clicks / views
    return scores
