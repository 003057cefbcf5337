"""The oracle of labor's further methods, against golden values and independently calculated cases."""

import csv
import gzip
import math
from datetime import datetime
from statistics import fmean

import pytest
from pytest import approx

from oracles.golden import GOLDEN_JOBS, get_column, make_application, make_golden_applications
from oracles.reference import DAY_MS, HIRE
from oracles.reference_labor import (
    compute_auc,
    compute_average_precision,
    compute_final_theta,
    compute_job_history,
    compute_worker_scores,
)
from support.paths import require_real_data


def make_job_events(number, actions, **fields):
    return [
        make_application(number, worker_id, action, f"j{number}", **fields) for worker_id, action in actions.items()
    ]


def make_review(ts, job_id, worker_id, stars):
    return {"ts": ts, "job_id": job_id, "worker_id": worker_id, "stars": stars}


def get_applicant_scores(job, field):
    return {applicant["worker_id"]: applicant[field] for applicant in job["seats"]}


def test_golden_jobs_give_the_golden_hire_scores_and_weights():
    jobs = compute_job_history(make_golden_applications())["default"]
    assert get_applicant_scores(jobs[1], "hire_score") == approx(
        {"A": 0.856716, "B": 0.219231, "C": -0.579386}, abs=1e-6
    )
    assert get_applicant_scores(jobs[3], "hire_score") == approx(
        {"B": 0.202756, "C": -0.201264, "D": -0.384847}, abs=1e-6
    )
    assert get_applicant_scores(jobs[3], "rating") == approx(
        {"B": 19.374886, "C": -8.685693, "D": -12.258072}, abs=1e-6
    )
    theta = (0.477158, 0.105128, 0.098164, 0.135760, -0.007404)
    assert compute_final_theta(make_golden_applications()) == {"default": approx(theta, abs=1e-6)}


def test_published_scores_use_new_weights_only_on_the_next_day():
    def compute_published_scores(ts, action):
        return compute_worker_scores(
            [*make_golden_applications(), make_application(ts, "new", action)], [make_review(1, "j0", "R", 5)]
        )

    assert compute_published_scores(DAY_MS - 1, "hire")["default", "new"]["hire_score"] == 0
    assert compute_published_scores(DAY_MS, "hire")["default", "new"]["hire_score"] == approx(-0.007404, abs=1e-6)
    assert compute_published_scores(DAY_MS, "hire")["default", "R"]["hire_score"] == approx(-0.007404, abs=1e-6)
    assert compute_published_scores(DAY_MS, "applied")["default", "R"]["hire_score"] == 0


def test_a_skill_that_every_job_requires_reproduces_the_golden_ratings():
    events = [event | {"skills": ["sql"]} for event in make_golden_applications()]
    ratings = {
        worker_id: skills["sql"] for worker_id, skills in get_column(compute_worker_scores(events), "skills").items()
    }
    assert ratings == approx(dict(zip("ABCD", GOLDEN_JOBS[-1][2], strict=True)), abs=1e-6)
    assert [job["skill_importances"] for job in compute_job_history(events)["default"]] == [
        {"sql": importance} for *_, importance in GOLDEN_JOBS
    ]


def test_a_skill_is_rated_only_among_the_workers_who_claim_it():
    events = [
        make_application(1, "unsaid", "hire", skills=["sql", "go", "sql"]),
        make_application(1, "some", "reject", worker_skills=["sql", "art"]),
        make_application(1, "none", "interview", worker_skills=[]),
    ]
    assert get_column(compute_worker_scores(events), "skills") == {
        "unsaid": {"go": 1, "sql": 17},
        "some": {"sql": -15},
        "none": {},
    }


@pytest.mark.parametrize(
    ("skill_lists", "expected_skills"),
    [
        ([(1, ["b"]), (2, ["a"]), (3, None)], ["a"]),
        ([(1, ["a"]), (2, [])], []),
        ([(1, ["a"]), (1, ["b", "a"])], ["a"]),  # "]" sorts after ",".
        ([(1, ["a"]), (1, [])], []),
    ],
)
def test_a_jobs_skills_come_from_the_greatest_event_that_has_them(skill_lists, expected_skills):
    events = [
        make_application(0, "w", "hire"),
        *(make_application(ts, "x", "applied", skills=skills) for ts, skills in skill_lists),
    ]
    assert compute_job_history(events)["default"][0]["skills"] == expected_skills


def test_stars_are_the_mean_of_effective_reviews_and_a_job_sees_only_earlier_ones():
    reviews = [
        make_review(1, "a", "A", 5),
        make_review(2, "a", "A", 1),
        make_review(2, "a", "A", 2),
        make_review(3, "b", "A", 5),
    ]
    events = make_job_events(3, {"A": "hire", "B": "reject"})
    assert get_column(compute_worker_scores(events, reviews), "stars") == {"A": 3.5, "B": None}
    assert get_applicant_scores(compute_job_history(events, reviews)["default"][0], "stars") == {"A": 2, "B": None}
    assert get_column(compute_worker_scores([], reviews, [{"ts": 2, "subject": "worker", "id": "A"}]), "stars") == {
        "A": 5
    }


def test_a_replaced_review_counts_for_the_jobs_before_its_replacement():
    events = [
        *make_job_events(2, {"A": "hire"}),
        *make_job_events(3, {"A": "hire"}),
        *make_job_events(4, {"A": "hire"}),
    ]
    jobs = compute_job_history(events, [make_review(1, "a", "A", 5), make_review(3, "a", "A", 1)])["default"]
    assert [get_applicant_scores(job, "stars")["A"] for job in jobs] == [5, 5, 1]


def test_the_collaborative_filter_weighs_other_employers_hires_by_similarity():
    events = [
        *make_job_events(1, {"A": "hire", "B": "reject"}, employer_id="me"),
        *make_job_events(2, {"A": "hire", "B": "reject", "C": "hire"}, employer_id="alike"),
        *make_job_events(3, {"C": "hire"}, employer_id="alike"),
        *make_job_events(4, {"A": "hire", "B": "hire", "D": "hire"}, employer_id="partly"),
        *make_job_events(5, {"A": "reject", "E": "hire"}, employer_id="unlike"),
        *make_job_events(6, dict.fromkeys("ACDE", "reject"), employer_id="me"),
        *make_job_events(7, {"A": "hire"}),
    ]
    *_, known_employer_job, anonymous_job = compute_job_history(events)["default"]
    partial_similarity = 1 / math.sqrt(2)
    assert get_applicant_scores(known_employer_job, "collaborative") == approx(
        {"A": 1, "C": 2 / (1 + partial_similarity), "D": partial_similarity / (1 + partial_similarity), "E": 0}
    )
    assert get_applicant_scores(anonymous_job, "collaborative") == {"A": 0}


@pytest.mark.parametrize(
    ("values", "hired", "k", "expected"),
    [
        ([2, 1, 1, 0], [0, 1, 0, 0], None, 5 / 12),
        ([2, 1, 1, 0], [0, 1, 0, 0], 2, 1 / 4),
        ([3, 2, 1], [1, 0, 1], None, 5 / 6),
        ([3, 2, 1], [1, 0, 1], 1, 1),
        ([3, 2, 1], [1, 0, 1], 2, 1 / 2),
        ([0, 0, 0], [1, 0, 1], None, (1 + 5 / 6 + 7 / 12) / 3),
    ],
)
def test_average_precision_is_the_mean_over_the_orders_of_ties(values, hired, k, expected):
    assert compute_average_precision(values, hired, k) == approx(expected)


def test_auc_counts_a_tie_as_half():
    assert compute_auc([2, 1, 1, 0], [0, 1, 0, 0]) == 0.5
    assert compute_auc([3, 2, 1], [1, 1, 0]) == 1


@pytest.mark.parametrize(("name", "rating", "hire_score"), [("se_travel", 0.7438, 0.7587), ("f1", 0.4898, 0.5965)])
def test_real_files_give_the_golden_mean_average_precision(name, rating, hire_score):
    with gzip.open(require_real_data(f"{name}.csv.gz"), "rt", encoding="utf-8") as file:
        rows = [{field: value for field, value in row.items() if value} for row in csv.DictReader(file)]
    events = [row | {"ts": int(datetime.fromisoformat(row["ts"]).timestamp() * 1000), "skills": None} for row in rows]
    jobs = compute_job_history(events, includes_collaborative=False)["default"]
    tested_jobs = [
        (job["seats"], [applicant["level"] == HIRE for applicant in job["seats"]])
        for job in jobs[int(0.4 * len(jobs)) :]
    ]
    for field, expected in {"rating": rating, "hire_score": hire_score}.items():
        precisions = [
            compute_average_precision([applicant[field] for applicant in applicants], hired)
            for applicants, hired in tested_jobs
            if any(hired) and not all(hired)
        ]
        assert fmean(precisions) == approx(expected, abs=1e-4)
