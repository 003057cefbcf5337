"""The labor simulator's events have the documented structure, and reflect its truth."""

from collections import defaultdict

import numpy as np
import pytest

from marketrank.models.labor.simulator import simulate_events

from oracles import reference
from support.builders.simulations import compute_top_decile_share, convert_to_events


@pytest.fixture(scope="module")
def simulation():
    return simulate_events(30_000, seed=1)


@pytest.fixture(scope="module")
def applications(simulation):
    return convert_to_events(simulation.columns)


@pytest.fixture(scope="module")
def reviews(simulation):
    return convert_to_events(simulation.side_topics["reviews"])


@pytest.fixture(scope="module")
def scores(applications):
    return reference.compute_labor_scores(applications)


@pytest.fixture(scope="module")
def action_histories(applications):
    """The actions on each (job id, worker id), in order."""
    histories = defaultdict(list)
    for event in applications:
        histories[event["job_id"], event["worker_id"]].append(event["action"])
    return histories


def compute_correlation(points):
    return np.corrcoef(np.transpose(points))[0, 1]


def get_skill_qualities(truth, market, worker_id):
    return dict(zip(truth["skill_weights"], truth["skill_quality"][market][worker_id], strict=True))


def get_hire_key(event):
    return event["market"], event["employer_id"], event["job_id"], event["worker_id"]


def test_the_markets_are_those_of_the_argument():
    assert set(simulate_events(5000, 1, markets=["x", "y", "z"]).columns["market"]) == {"x", "y", "z"}


def test_a_job_has_about_nine_applicants(action_histories):
    assert 8 < len(action_histories) / len({job_id for job_id, _ in action_histories}) < 10


def test_an_application_starts_as_applied_and_is_revised(action_histories):
    histories = list(action_histories.values())
    assert {history[0] for history in histories} == {"applied"}
    assert ["applied", "shortlist", "interview", "hire"] in histories
    assert ["applied", "shortlist", "interview", "reject"] in histories
    assert 0 < sum("retract" in history for history in histories) < 0.03 * len(histories)


def test_ratings_correlate_with_the_true_quality(simulation, scores):
    qualities = simulation.truth["quality"]
    workers = scores["worker-scores"]
    points = [(qualities[market][worker_id], worker["rating"]) for (market, worker_id), worker in workers.items()]
    assert compute_correlation(points) > 0.5


def test_unreliable_employers_get_low_weights(simulation, scores):
    employers = scores["employer-scores"].items()
    weights = {employer_id: employer["weight"] for (_, employer_id), employer in employers if employer["jobs"] >= 5}
    unreliable_ids = weights.keys() & simulation.truth["unreliable_employers"]
    assert np.mean([weights[employer_id] for employer_id in unreliable_ids]) < 0.2
    assert np.mean([weights[employer_id] for employer_id in weights.keys() - unreliable_ids]) > 0.35


def test_reviews_have_the_columns_of_their_topic(simulation):
    assert list(simulation.side_topics["reviews"]) == ["ts", "job_id", "worker_id", "stars", "employer_id", "market"]


def test_most_hires_get_one_review_days_to_weeks_later(applications, reviews):
    hire_times = {get_hire_key(event): event["ts"] for event in applications if event["action"] == "hire"}
    assert 0.7 * len(hire_times) < len(set(map(get_hire_key, reviews))) == len(reviews) < 0.9 * len(hire_times)
    delays_days = [(review["ts"] - hire_times[get_hire_key(review)]) / reference.DAY_MS for review in reviews]
    assert 2 <= min(delays_days) <= max(delays_days) <= 50


def test_reviews_are_mostly_five_stars(reviews):
    assert {review["stars"] for review in reviews} == {1, 2, 3, 4, 5}
    assert 0.7 < np.mean([review["stars"] == 5 for review in reviews]) < 0.85


def test_reviews_correlate_weakly_with_the_true_quality(simulation, reviews):
    qualities = simulation.truth["quality"]
    points = [(qualities[review["market"]][review["worker_id"]], review["stars"]) for review in reviews]
    assert 0.05 < compute_correlation(points) < 0.3


def test_the_quality_of_hires_in_a_required_skill_grows_with_its_weight(simulation, applications):
    truth = simulation.truth
    qualities_by_skill = defaultdict(list)
    for event in applications:
        if (
            event["action"] == "hire"
            and "skills" in event
            and event["employer_id"] not in truth["unreliable_employers"]
        ):
            qualities = get_skill_qualities(truth, event["market"], event["worker_id"])
            for skill in event["skills"].split("|"):
                qualities_by_skill[skill].append(qualities[skill])
    points = [(weight, np.mean(qualities_by_skill[skill])) for skill, weight in truth["skill_weights"].items()]
    assert compute_correlation(points) > 0.7


def test_most_workers_list_their_skills_when_they_apply(applications):
    actions = [event["action"] for event in applications if "worker_skills" in event]
    assert set(actions) == {"applied"}
    assert 0.8 < len(actions) / sum(event["action"] == "applied" for event in applications) < 0.97


def test_workers_list_their_better_skills(simulation, applications):
    listings = {
        (event["market"], event["worker_id"], event["worker_skills"])
        for event in applications
        if "worker_skills" in event
    }
    qualities_by_listed = defaultdict(list)
    for market, worker_id, listed_skills in listings:
        for skill, quality in get_skill_qualities(simulation.truth, market, worker_id).items():
            qualities_by_listed[skill in listed_skills.split("|")].append(quality)
    assert np.mean(qualities_by_listed[False]) < 0 < np.mean(qualities_by_listed[True])


def test_a_job_has_one_type(applications):
    job_types = {(event["job_id"], event["job_type"]) for event in applications}
    assert len(job_types) == len(dict(job_types))
    assert {job_type for _, job_type in job_types} == {"fixed", "hourly"}


def test_workers_join_throughout_the_simulation(simulation):
    ts = simulation.columns["ts"]
    _, first_rows = np.unique(simulation.columns["worker_id"], return_index=True)
    counts_by_quarter, _ = np.histogram(ts[first_rows], bins=4, range=(ts[0], ts[-1]))
    assert (counts_by_quarter > 0.08 * len(first_rows)).all()


@pytest.mark.parametrize("field", ["worker_id", "employer_id"])
def test_activity_is_heavy_tailed(simulation, field):
    assert compute_top_decile_share(simulation.columns[field]) > 0.3
