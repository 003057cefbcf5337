"""The labor domain's routes and its accuracy gauge, checked against its published records and the library."""

from collections import Counter, defaultdict

import pytest
from pytest import approx

from marketrank.models import Labor
from marketrank.streams.monitoring import metrics

from oracles.golden import make_golden_applications
from support.web.http_queries import assert_error_response, get_json, post_json, simulate_event_dicts
from support.web.in_process_server import open_in_process_server

ACCURACY_DECAY_PER_JOB = 0.999


@pytest.fixture(scope="module")
def events():
    events = simulate_event_dicts("labor", 4000, market="m")
    events["applications"] += [event | {"market": "golden"} for event in make_golden_applications()]
    return events


@pytest.fixture(scope="module")
def server(tmp_path_factory, events):
    with open_in_process_server(tmp_path_factory.mktemp("state"), "domains=labor", events_by_topic=events) as server:
        yield server


@pytest.fixture(scope="module")
def worker_records(server):
    return [record for record in server.list_published_records("worker-scores") if record["market"] == "m"]


def test_the_first_skill_is_the_one_with_the_most_workers(server, worker_records):
    worker_counts = Counter(skill for record in worker_records for skill in record["skills"])
    first_entry = get_json(server, "skills", market="m")["skills"][0]
    assert first_entry["workers"] == worker_counts[first_entry["skill"]] == max(worker_counts.values())


def test_the_top_of_a_skill_is_sorted_by_the_rating_in_that_skill(server, worker_records):
    skill = get_json(server, "skills", market="m")["skills"][0]["skill"]
    expected = [record for record in worker_records if skill in record["skills"]]
    expected.sort(key=lambda record: (-record["skills"][skill], record["worker_id"]))
    assert len(expected) >= 7
    assert get_json(server, "skills/top", market="m", skill=skill, limit=5, offset=2)["records"] == expected[2:7]


def test_the_top_of_an_unknown_skill_is_empty(server):
    assert get_json(server, "skills/top", market="m", skill="unknown")["total"] == 0


def test_rank_agrees_with_the_library(server, events):
    applications = events["applications"]
    employer_id = applications[-100]["employer_id"]
    worker_ids = [*sorted({event["worker_id"] for event in applications[:300]})[:49], "unknown"]
    expected = Labor(applications, events["reviews"]).rank(worker_ids, employer_id, market="m")

    applicants = post_json(server, "rank", market="m", applicants=worker_ids, employer_id=employer_id)["applicants"]

    assert [tuple(applicant.values()) for applicant in applicants] == [
        (worker_id, approx(score, rel=1e-5), approx(chance, rel=1e-5), is_known)
        for worker_id, score, chance, is_known in expected
    ]


def test_rank_gives_equal_chances_in_an_unknown_market(server):
    applicants = post_json(server, "rank", market="unknown", applicants=[1, "2"])["applicants"]
    assert [applicant["chance"] for applicant in applicants] == [0.5, 0.5]


def test_a_ledger_has_the_newest_jobs_with_their_ratings_and_rivals(server):
    ledger = get_json(server, "ledger", market="golden", worker_id="D", limit=2)
    assert ledger["jobs"] == 3
    assert [entry["rating"] for entry in ledger["entries"]] == approx([-12.258072, -27.449448])
    assert ledger["entries"][-1]["rivals"] == {"B": "hire", "C": "hire"}


def test_a_ledger_for_the_worker_omits_actions_employers_and_rivals(server):
    entries = get_json(server, "ledger", market="golden", worker_id="D", for_worker=True)["entries"]
    assert {entry["action"] for entry in entries} == {"not selected"}
    assert {field for entry in entries for field in entry}.isdisjoint({"rivals", "employer_id"})


@pytest.mark.parametrize(
    ("path", "body", "status_code", "detail_prefix"),
    [
        ("ledger?market=m&worker_id=unknown", None, 404, "the market has no such worker"),
        ("ledger?worker_id=w", None, 422, "market: required"),
        ("rank", {"market": "m", "applicants": ["a", True]}, 422, "applicants.1: "),
        ("rank", {"market": "m", "applicants": ["a"] * 1001}, 422, "applicants: "),
        ("rank", {"market": "\ud800", "applicants": []}, 422, "market: "),
        ("rank", {"market": "m", "applicants": ["a" * 2_000_000]}, 413, "expected a body of at most"),
    ],
)
def test_an_invalid_query_names_the_field_and_the_cause(server, path, body, status_code, detail_prefix):
    assert_error_response(server, path, body, status_code, detail_prefix)


def compute_job_aucs(applications):
    """Return each market's per-job AUCs in chronological order, from the library's scores before each job."""
    final_actions = {}
    for event in sorted(applications, key=lambda event: str(event["ts"])):
        final_actions[event["market"], event["job_id"], event["worker_id"]] = event["action"]
    applicants_by_job = defaultdict(list)
    for market, job_id, worker_id, _, score in Labor(applications).predictions():
        applicants_by_job[market, job_id].append((score, final_actions[market, job_id, worker_id] == "hire"))
    aucs_by_market = defaultdict(list)
    for (market, _), applicants in applicants_by_job.items():
        hired_scores = [score for score, is_hired in applicants if is_hired]
        other_scores = [score for score, is_hired in applicants if not is_hired]
        outcomes = [(hired > other) + (hired == other) / 2 for hired in hired_scores for other in other_scores]
        if outcomes:
            aucs_by_market[market].append(sum(outcomes) / len(outcomes))
    return aucs_by_market


def test_the_accuracy_gauge_is_the_exponentially_weighted_mean_auc(server, events):
    weighted_sum = 0
    total_weight = 0
    for aucs in compute_job_aucs(events["applications"]).values():
        for age, auc in enumerate(reversed(aucs)):
            weighted_sum += ACCURACY_DECAY_PER_JOB**age * auc
            total_weight += ACCURACY_DECAY_PER_JOB**age

    server.http.get("/metrics").raise_for_status()

    accuracy = metrics.REGISTRY.get_sample_value("marketrank_ranking_accuracy_ratio")
    assert accuracy == approx(weighted_sum / total_weight, abs=0.01)
