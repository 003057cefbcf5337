"""Ranks within groups, and ranking metrics. For tied scores, each result is the mean over all orders of the tie."""

from typing import NamedTuple

import numpy as np

TIE_DECIMALS = 9
"""Scores that are equal after rounding to this many decimals are tied."""

_MAX_INVERSE_TEMPERATURE = 64.0  # For scores with a standard deviation of 1.
_BISECTION_STEP_COUNT = 24


class GroupedRanking(NamedTuple):
    """Items sorted by group and then by descending score."""

    order: np.ndarray
    """The input index of each sorted item."""
    groups: np.ndarray
    """The group of each sorted item."""
    group_sizes: np.ndarray
    ranks: np.ndarray
    """The one-based rank of each sorted item within its group."""
    tie_indexes: np.ndarray
    """The zero-based index of each sorted item's tie, which is a run of equal scores."""
    tie_starts: np.ndarray
    """The sorted index of each tie's first item."""

    @classmethod
    def from_scores(cls, scores: np.ndarray, groups: np.ndarray | None = None) -> GroupedRanking:
        """`groups` are dense codes from 0. By default, all items are in one group."""
        scores = scores.round(TIE_DECIMALS)
        if groups is None:
            groups = np.zeros(len(scores), np.int64)
        group_sizes = np.bincount(groups)
        order = np.lexsort((-scores, groups))
        groups = groups[order]
        scores = scores[order]
        ranks = np.arange(1, len(order) + 1) - (group_sizes.cumsum() - group_sizes)[groups]
        is_tie_start = (ranks == 1) | (scores != np.roll(scores, 1))
        return cls(order, groups, group_sizes, ranks, is_tie_start.cumsum() - 1, is_tie_start.nonzero()[0])

    def compute_mid_ranks(self) -> np.ndarray:
        """Return each item's mean rank, in input order. The best item of a group has the rank 1."""
        return self._average_over_ties(self.ranks)

    def compute_top_probabilities(self, fraction: float) -> np.ndarray:
        """Return each item's probability of being in the top `fraction` of its group, in input order."""
        return self._average_over_ties(np.clip(fraction * self.group_sizes[self.groups] - self.ranks + 1, 0, 1))

    def compute_average_precision(self, hits: np.ndarray, k: int | None = None) -> np.ndarray:
        """Return, for each group, Σ precision@rank over the `hits` with rank ≤ `k`, divided by min(hit count, `k`).

        >>> ranking = GroupedRanking.from_scores(np.array([2, 1, 1, 0]))
        >>> float(ranking.compute_average_precision(np.array([0, 1, 0, 0]))[0] * 12)
        5.0
        """
        hits = hits[self.order].astype(np.float64)
        cutoff = k or len(hits)
        hit_counts = np.bincount(self.groups, hits)
        earlier_hits = hits.cumsum() - hits - (hit_counts.cumsum() - hit_counts)[self.groups]
        tie_start = self.tie_starts[self.tie_indexes]
        tie_size = np.bincount(self.tie_indexes)[self.tie_indexes]
        tie_hits = np.bincount(self.tie_indexes, hits)[self.tie_indexes]
        # Given a hit here, each earlier rank of the tie is a hit with probability (tie_hits − 1)/(tie_size − 1).
        earlier_tie_hits = (np.arange(len(hits)) - tie_start) * (tie_hits - 1) / np.maximum(tie_size - 1, 1)
        expected_hits = earlier_hits[tie_start] + 1 + earlier_tie_hits
        precisions = (self.ranks <= cutoff) * tie_hits / tie_size * expected_hits / self.ranks
        return np.bincount(self.groups, precisions) / np.minimum(hit_counts, cutoff)

    def compute_auc(self, hits: np.ndarray) -> np.ndarray:
        """Return, for each group, the probability that a hit is ranked above a miss."""
        hit_counts = np.bincount(self.groups, hits[self.order])
        rank_sums = np.bincount(self.groups, (hits * self.compute_mid_ranks())[self.order])
        inversion_counts = rank_sums - hit_counts * (hit_counts + 1) / 2
        return 1 - inversion_counts / (hit_counts * (self.group_sizes - hit_counts))

    def _average_over_ties(self, sorted_values: np.ndarray) -> np.ndarray:
        tie_means = np.bincount(self.tie_indexes, sorted_values) / np.bincount(self.tie_indexes)
        result = np.empty(len(self.order))
        result[self.order] = tie_means[self.tie_indexes]
        return result


def compute_softmax(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return exp(score) / Σ exp(score), where the sum is over each item's group."""
    max_scores = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(max_scores, groups, scores)
    weights = np.exp(scores - max_scores[groups])
    return weights / np.bincount(groups, weights)[groups]


def fit_inverse_temperature(scores: np.ndarray, groups: np.ndarray, hits: np.ndarray) -> float:
    """Return the β ≥ 0 that maximizes the likelihood of `hits` under softmax(β·score).

    A standard normal prior on β·std(`scores`) keeps it finite. The gradient's root is found by bisection.
    """
    standard_deviation = round(float(scores.std()), TIE_DECIMALS) if len(scores) else 0.0
    if not standard_deviation:
        return 0.0
    scaled_scores = scores / standard_deviation
    hit_counts = np.bincount(groups, hits)[groups]
    low = 0.0
    high = _MAX_INVERSE_TEMPERATURE
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        if scaled_scores @ (hits - hit_counts * compute_softmax(middle * scaled_scores, groups)) > middle:
            low = middle
        else:
            high = middle
    return low / standard_deviation
