"""The ε-greedy policy, which turns scores into a choice and its propensity."""

from typing import NamedTuple

import numpy as np

from ..stats.ranking_metrics import TIE_DECIMALS
from .settings import SchemeName


class Candidate(NamedTuple):
    """A scored item. `ctr` is its expected click rate for the user, and `propensity` the probability of choosing it."""

    item_id: str
    ctr: float
    score: float
    propensity: float


class Choice(NamedTuple):
    """The chosen item. Log `propensity` with its display. `scheme` names the scheme that computed the scores."""

    item_id: str
    propensity: float
    ctr: float
    scheme: SchemeName
    candidates: list[Candidate]


class CandidateScores(NamedTuple):
    """The click rates and the scores, each of shape (users, items), and the scheme that computed them."""

    click_rates: np.ndarray
    scores: np.ndarray
    scheme: SchemeName


def compute_propensities(scores: np.ndarray, epsilon: float) -> np.ndarray:
    """Return for each row of K scores: ε/K for every candidate, plus 1 − ε shared among those with the best score.

    >>> compute_propensities(np.array([[0.1, 0.3, 0.3, 0.2]]), 0.2).tolist()
    [[0.05, 0.45, 0.45, 0.05]]
    """
    is_best = scores >= scores.max(axis=1, keepdims=True) - 10.0**-TIE_DECIMALS
    return epsilon / scores.shape[1] + (1 - epsilon) * is_best / is_best.sum(axis=1, keepdims=True)


def sample_columns(propensities: np.ndarray, uniform_draws: np.ndarray) -> np.ndarray:
    """Sample a column for each row of `propensities`, given a number in [0, 1) for each row.

    A column whose propensity is 0 is never sampled.
    """
    cumulative = propensities.cumsum(axis=1)
    return (cumulative <= uniform_draws[:, None] * cumulative[:, -1:]).sum(axis=1)


def make_choice(item_ids: list[str], scored: CandidateScores, epsilon: float, uniform_draw: float) -> Choice:
    """Choose an item for the single user of `scored`. `uniform_draw` is a random number in [0, 1)."""
    propensities = compute_propensities(scored.scores, epsilon)
    columns = (scored.click_rates[0].tolist(), scored.scores[0].tolist(), propensities[0].clip(0, 1).tolist())
    candidates = list(map(Candidate, item_ids, *columns, strict=True))
    chosen = candidates[sample_columns(propensities, np.array([uniform_draw]))[0]]
    return Choice(chosen.item_id, chosen.propensity, chosen.ctr, scored.scheme, candidates)
