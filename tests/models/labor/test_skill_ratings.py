"""How skill weights combine ratings and importances."""

import numpy as np
import pytest
from pytest import approx

from marketrank.models import Labor
from marketrank.models.labor.skill_ratings import compute_weighted_means

from oracles.reference_labor import compute_job_history, compute_worker_scores
from support.builders.labor import generate_dense_events, get_scores, make_job


@pytest.fixture(scope="module")
def events():
    """A always wins the `sql` jobs, and A and B take turns at winning the `art` jobs."""
    outcomes = [{"A": "hire", "B": "reject"}, {"A": "reject", "B": "hire"}]
    sql_jobs = [make_job(number, outcomes[0], skills=["sql"]) for number in range(1, 9)]
    art_jobs = [make_job(number, outcomes[number % 2], skills=["art"]) for number in range(10, 18)]
    return [event for job in sql_jobs + art_jobs for event in job]


@pytest.mark.parametrize(("weights", "expected"), [((3, 1), 9), ((2, -1), 17), ((-1, -1), 1)])
def test_the_mean_over_skills_clips_negative_weights_and_falls_back_to_equal_weights(weights, expected):
    assert compute_weighted_means(np.array([17, -15]), np.array(weights), np.array([0, 0]), 1).tolist() == [expected]


def test_a_predictive_skill_gets_a_positive_weight_and_a_misleading_skill_a_negative_one(events):
    weights = Labor(events).skill_weights()
    assert weights["sql"] > 0 > weights["art"]


def test_the_skills_method_ignores_misleading_and_unseen_skills(events):
    oracle_workers = compute_worker_scores(events)
    expected = {worker_id: oracle_workers["default", worker_id]["skills"]["sql"] for worker_id in "AB"}
    ranking = Labor(events).rank(["A", "B"], skills=["art", "sql", "unseen"], method="skills")
    assert get_scores(ranking) == approx(expected)


def test_the_skill_importance_of_a_job_is_the_weighted_mean_over_its_skills_that_have_one():
    applications, _ = generate_dense_events(0)
    labor = Labor(applications)
    expected = {}
    for job in compute_job_history(applications)["default"]:
        importances = {skill: value for skill, value in job["skill_importances"].items() if value is not None}
        if importances:
            weights = [max(labor.skill_weights()[skill], 0) for skill in importances]
            expected[job["job_id"]] = np.average(list(importances.values()), weights=weights if any(weights) else None)
    assert expected
    assert labor.skill_importances() == approx(expected)
