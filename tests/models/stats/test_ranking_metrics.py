"""Ranking metrics with tied scores. The labor backtest's tests compare them with brute force on larger input."""

import numpy as np
from pytest import approx

from marketrank.models.stats.ranking_metrics import GroupedRanking


def test_tied_scores_count_as_the_mean_over_their_orders():
    ranking = GroupedRanking.from_scores(np.array([2, 1, 1 + 1e-12, 0]))
    is_hit = np.array([False, True, False, False])
    assert ranking.compute_average_precision(is_hit).tolist() == [approx(5 / 12)]
    assert ranking.compute_auc(is_hit).tolist() == [0.5]
