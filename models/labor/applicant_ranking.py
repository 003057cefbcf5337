"""Orders the applicants to a new job by score, and gives each a chance of the hire."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..columnar.id_interner import IdInterner
from ..columnar.string_column import StringColumn
from ..stats.ranking_metrics import TIE_DECIMALS, compute_softmax
from .market import Market


class Ranked(NamedTuple):
    """One applicant in a ranking.

    `known` is false for a worker with no action and no review in the market, who gets a newcomer's score.
    """

    worker_id: str
    score: float
    chance: float
    known: bool


def rank_applicants_by_score(
    market: Market,
    worker_ids: Iterable[str],
    score_workers: Callable[[np.ndarray], np.ndarray],
    inverse_temperature: float = 1.0,
) -> list[Ranked]:
    """Return the distinct `worker_ids`, best first, with ties in order of id.

    `score_workers` maps worker codes to scores. The chances are the softmax of `inverse_temperature` × score.
    """
    distinct_ids = sorted(set(worker_ids))
    if not distinct_ids:
        return []
    workers = find_codes(market.worker_ids, StringColumn.from_strings(distinct_ids))
    scores = score_workers(workers)
    chances = compute_softmax(inverse_temperature * scores, np.zeros_like(workers))
    is_known = market.mask_known_workers(workers)
    applicants = map(Ranked, distinct_ids, scores.tolist(), chances.tolist(), is_known.tolist(), strict=True)
    return sorted(applicants, key=lambda applicant: -round(applicant.score, TIE_DECIMALS))


def find_codes(interner: IdInterner, ids: StringColumn) -> np.ndarray:
    """Return the code of each id. An unknown id gets the first unassigned code, which models score as a newcomer."""
    codes = interner.find_codes(ids)
    return np.where(codes < 0, len(interner), codes)
