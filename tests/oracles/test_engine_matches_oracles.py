"""The engine's labor and ads scores equal those of the oracles, on seeded random events."""

import random

import pytest
from pytest import approx

from oracles import reference, reference_labor
from support.builders import event_generators
from support.embedded import score_batches
from support.events import parse_records

WINDOW_DAYS = 9
# The other fields are published with 6 significant digits, and users' scores with 4.
DECIMAL_COUNTS = {"rating": 2, "skills": 2, "importance": 3, "weight": 3, "hire_score": 3}
WORKER_WITHOUT_JOBS = {"rating": 1, "jobs": 0, "hires": 0, "last_ts": None}


def allow_rounding(output_name, field, exact_value):
    if type(exact_value) not in (float, dict):
        return exact_value
    if field in DECIMAL_COUNTS:
        return approx(exact_value, abs=0.501 / 10 ** DECIMAL_COUNTS[field])
    return approx(exact_value, rel=5.01e-4 if output_name == "user-scores" else 5.01e-6)


def assert_outputs_match(outputs, expected_outputs):
    for name, expected_records in expected_outputs.items():
        records = parse_records(outputs, name)
        assert records.keys() == expected_records.keys()
        for key, expected_record in expected_records.items():
            for field, exact_value in expected_record.items():
                assert records[key][field] == allow_rounding(name, field, exact_value), (key, field)


@pytest.mark.parametrize("seed", range(25))
def test_labor_scores_equal_those_of_the_oracle(tmp_path, seed):
    rng = random.Random(seed)
    applications = event_generators.generate_applications(rng, rng.choice([5, 60, 400]))
    reviews = event_generators.generate_reviews(rng, rng.choice([0, 8, 150]))
    erasures = event_generators.generate_erasures(rng, rng.choice([0, 2, 6]))
    expected = reference.compute_labor_scores(applications, erasures, reviews=reviews)
    for key, fields in reference_labor.compute_worker_scores(applications, reviews, erasures).items():
        expected["worker-scores"].setdefault(key, dict(WORKER_WITHOUT_JOBS)).update(fields)

    batches = [("applications", applications), ("reviews", reviews), ("erasures", erasures)]
    assert_outputs_match(score_batches(tmp_path, batches, "domains=labor"), expected)


@pytest.mark.parametrize("seed", range(25))
def test_ad_scores_equal_those_of_the_oracle(tmp_path, seed):
    rng = random.Random(seed)
    events = event_generators.generate_ad_events(rng, rng.choice([5, 100, 700]))
    erasures = event_generators.generate_erasures(rng, rng.choice([0, 2, 6]))
    lookback_days = rng.choice([reference.LOOKBACK_DAYS, {"click": 0.5, "impression": 3}])
    expected = reference.compute_ads_scores(events, erasures, WINDOW_DAYS, lookback_days)

    settings = [f"ads.{event_type}_lookback_days={days}" for event_type, days in lookback_days.items()]
    settings += ["domains=ads", f"ads.window_days={WINDOW_DAYS}"]
    assert_outputs_match(score_batches(tmp_path, [("ad-events", events), ("erasures", erasures)], *settings), expected)
