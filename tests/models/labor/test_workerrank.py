"""WorkerRank against golden values."""

import numpy as np
import pytest
from pytest import approx

from marketrank.models.labor.market import Market
from marketrank.models.labor.settings import LaborSettings

from oracles.golden import GOLDEN_JOBS, GOLDEN_MOVES, get_column, make_golden_applications
from oracles.reference import compute_labor_scores
from support.builders.labor import add_applications, build_refreshed_market, get_ratings, make_job


def build_market_incrementally(events):
    market = Market(LaborSettings())
    for event in events:
        add_applications(market, [event])
        market.update_scores()
    return market


def compute_ratings_after_job(actions_by_worker, leader):
    """Play one job in which `leader` starts 200,000 points ahead of the others."""
    market = Market(LaborSettings())
    add_applications(market, make_job(1, actions_by_worker))
    market.scores.workers["rating"][list(actions_by_worker).index(leader)] += 200_000
    market.update_scores()
    return get_ratings(market)


@pytest.mark.parametrize("build_market", [build_refreshed_market, build_market_incrementally])
@pytest.mark.parametrize("job_index", range(len(GOLDEN_JOBS)))
def test_the_golden_jobs_give_the_golden_ratings_and_importances(build_market, job_index):
    _, _, expected_ratings, expected_importance = GOLDEN_JOBS[job_index]
    market = build_market(make_golden_applications(job_index + 1))
    assert get_ratings(market) == approx(dict(zip("ABCD", expected_ratings, strict=True)), abs=1e-6)
    importance = market.scores.jobs["importance"][job_index]
    assert importance == approx(np.nan if expected_importance is None else expected_importance, nan_ok=True)


@pytest.mark.parametrize(("actions", "expected_changes"), GOLDEN_MOVES)
def test_the_ratings_of_new_workers_change_by_the_golden_amounts(actions, expected_changes):
    market = build_refreshed_market(make_job(1, {f"w{index}": action for index, action in enumerate(actions)}))
    assert [rating - 1 for rating in get_ratings(market).values()] == approx(expected_changes)


def test_an_upset_across_a_gap_of_200_000_changes_both_ratings_by_32():
    assert compute_ratings_after_job({"low": "hire", "high": "reject"}, leader="high") == {"low": 33, "high": 199_969}


def test_two_workers_far_behind_the_leader_still_play_an_even_game():
    ratings = compute_ratings_after_job({"a": "interview", "b": "reject", "high": "hire"}, leader="high")
    assert ratings == {"a": 9, "b": -7, "high": 200_001}


def test_the_literal_mode_divides_k_by_the_number_of_pairs():
    market = build_refreshed_market(make_golden_applications(1), literal=True)
    # Four applicants make six pairs, and A wins half a point more than expected in each of three games.
    assert get_ratings(market)["A"] == approx(1 + 32 / 6 * 1.5)


def test_employer_weights_can_be_disabled():
    expected = compute_labor_scores(make_golden_applications(), weighted=False)["worker-scores"]
    market = build_refreshed_market(make_golden_applications(), employer_weights=False)
    assert get_ratings(market) == approx(get_column(expected, "rating"))
