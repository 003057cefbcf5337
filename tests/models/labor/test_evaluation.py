"""The labor backtest against golden values and brute force."""

import json
import random
from collections import Counter
from statistics import fmean

import pandas as pd
import pytest
from pytest import approx

from marketrank.models import Labor

from oracles.golden import make_application, make_golden_applications
from oracles.labor_backtest import BacktestOracle, compute_lift, get_outcome
from oracles.reference import LEVELS, group_by
from oracles.reference_labor import compute_auc, compute_average_precision
from support.builders.labor import METHODS, generate_backtest_events, make_review
from support.events import DAY_MS, START_MS
from support.paths import require_real_data


@pytest.fixture(scope="module", params=range(3))
def events(request):
    """The applications and the reviews."""
    return generate_backtest_events(request.param)


@pytest.fixture(scope="module")
def oracle(events):
    return BacktestOracle(*events)


@pytest.fixture(scope="module")
def labor(events):
    return Labor(*events, by=["tier"])


@pytest.fixture(scope="module")
def report(labor):
    return labor.evaluate()


def approx_reported(value):
    """Match `value` to the six significant digits of a report."""
    return approx(value, rel=1e-5, abs=1e-9)


def get_historical_scores(labor, market, method):
    return labor._methods_by_market[market].get_historical_scores(method).scores.tolist()


def compute_map(outcomes, k=None):
    return fmean(compute_average_precision(scores, hire_flags, k) for scores, hire_flags in outcomes)


@pytest.mark.parametrize(
    ("name", "expected"), [("se_travel", [0.668, 0.7438, 0.7469, 0.7587]), ("f1", [0.166, 0.4898, 0.5430, 0.5965])]
)
def test_real_files_give_the_golden_mean_average_precision(name, expected):
    methods = Labor(pd.read_csv(require_real_data(f"{name}.csv.gz"))).evaluate()["methods"]
    values = [methods[method]["map"]["value"] for method in ("random", "workerrank", "unweighted", "hire_model")]
    assert values == approx(expected, abs=0.001)


def test_predictions_equal_the_oracle(labor, oracle):
    expected = [
        (market, job["job_id"], applicant["worker_id"], approx(applicant["rating"]), approx(applicant["hire_score"]))
        for market, jobs in sorted(oracle.jobs_by_market.items())
        for job in jobs
        for applicant in job["seats"]
    ]
    assert expected
    assert list(labor.predictions()) == expected


def test_the_report_counts_its_input(events, oracle, report):
    _, reviews = events
    jobs = [job for market_jobs in oracle.jobs_by_market.values() for job in market_jobs]
    level_counts = Counter(applicant["level"] for job in jobs for applicant in job["seats"])
    assert report | {"methods": list(report["methods"]), "breakdowns": list(report["breakdowns"])} == {
        "jobs": len(jobs),
        "tested_jobs": len(oracle.tested_jobs),
        "tested_applications": sum(len(job["seats"]) for _, _, job in oracle.tested_jobs),
        "new_workers": len(oracle.list_new_workers("random")),
        "reviewed_workers": len({(review["market"], review["worker_id"]) for review in reviews}),
        "actions": {action: level_counts[level] for action, level in LEVELS.items()},
        "methods": METHODS,
        "breakdowns": ["market", "tier"],
    }


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethodEqualsBruteForce:
    @pytest.fixture
    def measures(self, report, method):
        return report["methods"][method]

    @pytest.fixture
    def outcomes(self, oracle, method):
        return oracle.list_outcomes(method)

    def test_in_its_scores_before_each_job(self, labor, oracle, method):
        # The regression that fits the skill weights stops before its exact optimum.
        tolerance = 0.25 if method == "skills" else 1e-9
        assert len(oracle.jobs_by_market) == 2
        for market, jobs in oracle.jobs_by_market.items():
            expected = [score for job in jobs for score in job["scores"][method]]
            assert get_historical_scores(labor, market, method) == approx(expected, abs=tolerance)

    def test_in_mean_average_precision(self, measures, outcomes, oracle):
        expected = compute_map(outcomes)
        assert measures["map"]["value"] == approx_reported(expected)
        assert measures["map"]["low"] < measures["map"]["value"] < measures["map"]["high"]
        stars_map = compute_map(oracle.list_outcomes("stars"))
        assert measures["map_over_stars"]["value"] == approx_reported(expected - stars_map)
        for k in range(1, 6):
            assert measures["map_at_k"][str(k)]["value"] == approx_reported(compute_map(outcomes, k))

    def test_in_auc(self, measures, outcomes):
        assert measures["auc"]["value"] == approx_reported(fmean(compute_auc(*outcome) for outcome in outcomes))

    def test_in_top_1(self, measures, outcomes):
        hire_rates = [
            fmean(is_hired for score, is_hired in zip(scores, hire_flags, strict=True) if score == max(scores))
            for scores, hire_flags in outcomes
        ]
        assert measures["top_1"]["value"] == approx_reported(fmean(hire_rates))

    def test_in_lift(self, measures, outcomes):
        applications = [pair for outcome in outcomes for pair in zip(*outcome, strict=True)]
        for percent in (0.25, 0.35, 0.5, 1, 5, 10, 25):
            assert measures["lift"][str(percent)]["value"] == approx_reported(compute_lift(applications, percent))

    def test_in_coverage(self, measures, oracle, method):
        assert measures["coverage"]["value"] == approx_reported(oracle.compute_coverage(method))

    def test_in_cold_start(self, measures, oracle, method):
        new_workers = oracle.list_new_workers(method)
        assert new_workers
        for days in (1, 3, 7, 14, 30, 60, 90, 120):
            period_ms = days * DAY_MS
            has_score = [delay_ms <= period_ms for delay_ms, observed_ms in new_workers if observed_ms >= period_ms]
            expected = approx_reported(fmean(has_score)) if has_score else None
            assert measures["cold_start"][str(days)]["value"] == expected


@pytest.mark.parametrize("column", ["market", "tier"])
def test_a_breakdown_groups_jobs_by_their_newest_value_most_frequent_first(events, oracle, report, column):
    applications, _ = events
    events_by_job = group_by(applications, lambda event: (event["market"], event["job_id"]))

    def get_label(tested_job):
        market, _, job = tested_job
        labels = [(event["ts"], event[column]) for event in events_by_job[market, job["job_id"]] if event[column]]
        return max(labels, default=(0, ""))[1]

    groups = sorted(group_by(oracle.tested_jobs, get_label).items(), key=lambda pair: (-len(pair[1]), pair[0]))
    assert len(groups) > 1
    for row, (label, tested_jobs) in zip(report["breakdowns"][column], groups, strict=True):
        assert (row["value"], row["jobs"]) == (label or None, len(tested_jobs))
        for method in METHODS:
            expected = compute_map(get_outcome(job, method) for _, _, job in tested_jobs)
            assert row["map"][method]["value"] == approx_reported(expected)


def test_a_breakdown_is_limited_to_thirty_values():
    applications, _ = generate_backtest_events(0)
    assert len(Labor(applications, by=["job_id"]).evaluate()["breakdowns"]["job_id"]) == 30


def test_no_method_sees_the_outcome_of_the_scored_job_or_a_review_from_its_time_on():
    applications, reviews = generate_backtest_events(0)
    ts = START_MS + 45 * DAY_MS + 1
    worker_ids = ["W0", "w0", "w1", "ž2"]

    def build_labor(hired_id):
        fields = {"job_id": "probe", "employer_id": "e1", "skills": ["a", "b"]}
        job = [
            make_application(ts, worker_id, "hire" if worker_id == hired_id else "reject", **fields)
            for worker_id in worker_ids
        ]
        new_reviews = [make_review(hired_id, 5, ts + index, f"j{index}") for index in range(3)]
        return Labor(applications + job, reviews + new_reviews)

    first = build_labor("w0")
    second = build_labor("w1")
    job_ids = [job_id for market, job_id, *_ in first.predictions() if market == "default"]
    probe_end = job_ids.index("probe") + len(worker_ids)
    for method in METHODS:
        first_scores = get_historical_scores(first, "default", method)
        second_scores = get_historical_scores(second, "default", method)
        assert first_scores[:probe_end] == second_scores[:probe_end], method
        assert (first_scores == second_scores) == (method == "random"), method


def test_neither_the_order_of_events_nor_duplicates_change_the_report(events, report):
    rng = random.Random(1)
    with_duplicates = [rows + rng.sample(rows, len(rows) // 3) for rows in events]
    shuffled_report = Labor(*(rng.sample(rows, len(rows)) for rows in with_duplicates), by=["tier"]).evaluate()
    assert json.dumps(shuffled_report, allow_nan=False) == json.dumps(report)


def test_markets_without_a_tested_job_add_only_to_the_job_count():
    other_events = [make_application(1, "A", "applied", market="idle"), make_application(1, "A", "hire", market="tiny")]
    report = Labor(make_golden_applications() + other_events, [make_review("A", 5, market="reviewed")]).evaluate()
    expected = Labor(make_golden_applications()).evaluate()
    assert (report["jobs"], report["tested_jobs"]) == (5, 3)
    for method in METHODS:
        assert report["methods"][method]["map"] == expected["methods"][method]["map"]
