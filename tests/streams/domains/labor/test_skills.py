"""The skill ratings and skill weights that the labor domain publishes."""

import random

from pytest import approx

from oracles.golden import make_application
from oracles.labor_backtest import fit_logistic_regression
from oracles.reference_labor import compute_job_history
from support.builders.labor import get_output_column, make_duel, score_applications


def test_a_skill_is_played_only_among_the_applicants_who_claim_it(tmp_path):
    events = [
        make_application(1, "a", "hire", skills="go|sql", worker_skills=["sql"]),
        make_application(1, "b", "interview", skills="go|sql", worker_skills=None),
        make_application(1, "c", "reject", skills="go|sql", worker_skills=["go", "art"]),
    ]
    skills = get_output_column(score_applications(tmp_path, events), "worker-scores", "skills")
    assert skills == {"a": {"sql": 17}, "b": {"go": 17, "sql": -15}, "c": {"go": -15}}


def test_a_record_keeps_the_250_skills_that_are_furthest_from_the_initial_rating(tmp_path):
    uncontested_jobs = [
        make_application(number, "w", "hire", f"solo{number}", skills=[f"s{number}-{index}" for index in range(200)])
        for number in (1, 2)
    ]
    outputs = score_applications(tmp_path, uncontested_jobs + make_duel(3, "rival", "w", skills=["zz"]))
    skills = get_output_column(outputs, "worker-scores", "skills")["w"]
    assert (len(skills), skills["zz"]) == (250, -15)


def test_skill_weights_equal_those_of_a_plain_logistic_regression(tmp_path):
    rng = random.Random(1)
    events = []
    for number in range(600):
        pair = rng.sample(range(12), 2)
        skill = rng.choice(["predictive", "noise"])
        winner, loser = sorted(pair, reverse=True) if skill == "predictive" and rng.random() < 0.9 else pair
        events += make_duel(number, f"w{winner}", f"w{loser}", skills=[skill])

    weights = get_output_column(score_applications(tmp_path, events), "skill-weights", "weight")

    applicants = [applicant for job in compute_job_history(events)["default"] for applicant in job["seats"]]
    assert weights == approx(fit_logistic_regression(applicants, ["noise", "predictive"]), abs=0.01)
    assert weights["predictive"] > max(0, weights["noise"])
