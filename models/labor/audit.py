"""Compares groups of workers by their share above the median score, and by that share's ratio to the highest.

The audit only reports statistics. Whether a gap matters depends on the group sizes, the use of the scores and the law.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from ..stats.groups import GroupKey, Groups, build_group_key, describe_group, list_attribute_sets
from ..stats.rounding import round_decimals
from .output_records import HIRE_SCORE_DECIMALS, RATING_DECIMALS

SCORE_DECIMALS = {"rating": RATING_DECIMALS, "hire_score": HIRE_SCORE_DECIMALS}
"""The audited scores, and the decimals they are published with. A difference too small to be published is a tie."""


class AuditGroup(TypedDict):
    """The statistics of one group in a comparison."""

    group: dict[str, str] | None
    """The group's value for each attribute, or None for the unknown group."""
    workers: int
    above: int
    """The number of its workers who are strictly above the median."""
    share: float
    ratio: float | None
    """`share` over the highest share of a known group. Only the unknown group's ratio can exceed 1.

    It is None if that highest share is 0, or if no group is known.
    """


class AuditComparison(TypedDict):
    """One market's workers, compared on one score by one set of attributes."""

    market: str
    score: str
    attributes: list[str]
    workers: int
    median: float
    groups: list[AuditGroup]
    """Sorted by value. The unknown group comes last, if it has any workers."""


class LaborAudit(TypedDict):
    """The report of `marketrank audit labor --json`."""

    listed_workers: int
    listed_without_score: int
    comparisons: list[AuditComparison]


def build_report(workers: Sequence[Mapping[str, Any]], groups: Groups) -> LaborAudit:
    """Return the result of `audit_groups`, with the number of people in `groups` whom it leaves out."""
    scored_ids = {worker["worker_id"] for worker in workers if worker["jobs"]}
    return LaborAudit(
        listed_workers=len(groups),
        listed_without_score=len(groups.keys() - scored_ids),
        comparisons=audit_groups(workers, groups),
    )


def audit_groups(workers: Iterable[Mapping[str, Any]], groups: Groups) -> list[AuditComparison]:
    """Compare groups by each attribute, by each pair of attributes, and by all attributes together.

    `workers` are `worker-scores` records, of which those without jobs are ignored. `groups` is
    `{worker_id: {attribute: value}}`. A worker who lacks any attribute of a comparison is in its unknown group.
    The comparisons are ordered by market, score and set of attributes.

    >>> workers = [
    ...     {"market": "design", "worker_id": name, "rating": rating, "hire_score": rating / 50, "jobs": 3}
    ...     for name, rating in {"ana": 40, "bo": 25, "cy": 9, "di": -3, "ed": -12}.items()
    ... ]
    >>> ages = {"ana": "under 40", "bo": "40 and over", "cy": "40 and over"}
    >>> by_rating, by_hire_score = audit_groups(workers, {name: {"age": age} for name, age in ages.items()})
    >>> by_rating["median"]
    9.0
    >>> for row in by_rating["groups"]:
    ...     print(row)
    {'group': {'age': '40 and over'}, 'workers': 2, 'above': 1, 'share': 0.5, 'ratio': 0.5}
    {'group': {'age': 'under 40'}, 'workers': 1, 'above': 1, 'share': 1.0, 'ratio': 1.0}
    {'group': None, 'workers': 2, 'above': 0, 'share': 0.0, 'ratio': 0.0}
    """
    workers_by_market: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for worker in workers:
        if worker["jobs"]:
            workers_by_market[worker["market"]].append(worker)
    attribute_sets = list_attribute_sets(groups)

    comparisons = []
    for market, market_workers in sorted(workers_by_market.items()):
        worker_values = [groups.get(worker["worker_id"], {}) for worker in market_workers]
        keys_by_attribute_set = {
            attributes: [build_group_key(values, attributes) for values in worker_values]
            for attributes in attribute_sets
        }
        for score, decimals in SCORE_DECIMALS.items():
            scores = round_decimals(np.array([worker[score] for worker in market_workers], np.float64), decimals)
            # A median between two published scores has one more decimal.
            median = float(round_decimals(np.median(scores, keepdims=True), decimals + 1)[0])
            is_above = (scores > median).tolist()
            comparisons += [
                AuditComparison(
                    market=market,
                    score=score,
                    attributes=list(attributes),
                    workers=len(market_workers),
                    median=median,
                    groups=_summarize_groups(attributes, group_keys, is_above),
                )
                for attributes, group_keys in keys_by_attribute_set.items()
            ]
    return comparisons


def _summarize_groups(attributes: Sequence[str], group_keys: list[GroupKey], is_above: list[bool]) -> list[AuditGroup]:
    """Return a row for each distinct key. `group_keys` and `is_above` have an element for each worker."""
    worker_counts = Counter(group_keys)
    above_counts = Counter(key for key, is_counted in zip(group_keys, is_above, strict=True) if is_counted)
    shares = {key: above_counts[key] / worker_count for key, worker_count in worker_counts.items()}
    known_keys = sorted(key for key in worker_counts if key is not None)
    highest_share = max((shares[key] for key in known_keys), default=0.0)
    return [
        AuditGroup(
            group=describe_group(key, attributes),
            workers=worker_counts[key],
            above=above_counts[key],
            share=shares[key],
            ratio=shares[key] / highest_share if highest_share else None,
        )
        for key in (*known_keys, None)
        if key in worker_counts
    ]
