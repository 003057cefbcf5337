"""The audit's statistics, on cases small enough to verify by inspection."""

import json

import pytest
from pytest import approx

from marketrank.models.labor.audit import audit_groups

from support.builders.labor import list_group_statistics

INTERSECTING_GROUPS = {
    "a": {"sex": "m", "age": "old"},
    "b": {"sex": "f"},
    "c": {"sex": "f", "age": "old"},
    "d": {"age": "old"},
}


def make_worker(worker_id, rating, hire_score=0.0, jobs=1, market="m"):
    return {"market": market, "worker_id": worker_id, "rating": rating, "hire_score": hire_score, "jobs": jobs}


def make_ordered_workers(worker_ids):
    """Return workers whose ratings ascend along `worker_ids`, and whose hire scores descend."""
    return [make_worker(worker_id, index, -index) for index, worker_id in enumerate(worker_ids)]


def make_sex_groups(**values):
    return {worker_id: {"sex": value} for worker_id, value in values.items()}


def test_each_score_is_compared_with_its_own_median():
    groups = make_sex_groups(a="f", b="f", c="m", d="f", e="m", f="m")
    rating, hire_score = audit_groups(make_ordered_workers("abcdef"), groups)
    assert (rating["score"], rating["workers"], rating["median"], hire_score["median"]) == ("rating", 6, 2.5, -2.5)
    assert list_group_statistics(rating) == [("f", 3, 1, approx(1 / 3), 0.5), ("m", 3, 2, approx(2 / 3), 1)]
    assert list_group_statistics(hire_score) == [("f", 3, 2, approx(2 / 3), 1), ("m", 3, 1, approx(1 / 3), 0.5)]


def test_the_unknown_group_counts_for_the_median_but_is_never_the_reference_of_the_ratios():
    rating, _ = audit_groups(make_ordered_workers("abcdef"), make_sex_groups(a="f", b="m", c="m", d="f", e=""))
    assert list_group_statistics(rating) == [("f", 2, 1, 0.5, 1), ("m", 2, 0, 0, 0), (None, 2, 2, 1, 2)]


@pytest.mark.parametrize(
    ("listed_worker", "expected"),
    [("a", [("f", 1, 0, 0, None), (None, 1, 1, 1, None)]), ("z", [(None, 2, 1, 0.5, None)])],
)
def test_there_is_no_ratio_if_no_known_worker_is_above_the_median(listed_worker, expected):
    rating, _ = audit_groups(make_ordered_workers("ab"), {listed_worker: {"sex": "f"}})
    assert list_group_statistics(rating) == expected


def test_scores_that_are_published_as_equal_are_tied():
    workers = [make_worker("a", 1.001, 0.001), make_worker("b", 1.004, 0.002)]
    rating, hire_score = audit_groups(workers, make_sex_groups(a="f", b="f"))
    assert (rating["median"], list_group_statistics(rating)) == (1, [("f", 2, 0, 0, None)])
    assert (hire_score["median"], list_group_statistics(hire_score)) == (0.0015, [("f", 2, 1, 0.5, 1)])


def test_markets_are_audited_separately_and_workers_without_jobs_are_ignored():
    workers = [
        make_worker("a", 9, market="y"),
        make_worker("a", 3, market="x"),
        make_worker("b", 1, jobs=0, market="x"),
        make_worker("c", 1, jobs=0, market="z"),
    ]
    by_rating = audit_groups(workers, make_sex_groups(a="f", b="m"))[::2]
    assert [(row["market"], row["workers"], row["median"]) for row in by_rating] == [("x", 1, 3), ("y", 1, 9)]


@pytest.mark.parametrize(
    ("attributes", "expected_sets"),
    [("", []), ("a", ["a"]), ("ba", ["a", "b", "ab"]), ("cab", ["a", "b", "c", "ab", "ac", "bc", "abc"])],
)
def test_attributes_are_compared_singly_in_pairs_and_all_together(attributes, expected_sets):
    comparisons = audit_groups(make_ordered_workers("w"), {"w": dict.fromkeys(attributes, "x")})
    assert ["".join(comparison["attributes"]) for comparison in comparisons] == expected_sets * 2


def test_a_worker_who_lacks_one_attribute_of_an_intersection_is_unknown_in_it():
    intersection = audit_groups(make_ordered_workers("abcd"), INTERSECTING_GROUPS)[2]
    assert list_group_statistics(intersection) == [("old/f", 1, 1, 1, 1), ("old/m", 1, 0, 0, 0), (None, 2, 1, 0.5, 0.5)]


def test_the_order_of_workers_and_groups_changes_no_byte():
    workers = make_ordered_workers("abcd")
    comparisons = audit_groups(reversed(workers), dict(reversed(INTERSECTING_GROUPS.items())))
    assert len(comparisons) == 6
    assert json.dumps(comparisons, allow_nan=False) == json.dumps(audit_groups(workers, INTERSECTING_GROUPS))
