"""The input that `Labor` accepts, and the worker records that it returns."""

import math
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

from marketrank.models import BadRecordError, Labor, LaborSettings

from oracles.golden import make_application, make_golden_applications
from oracles.reference import compute_labor_scores
from oracles.reference_labor import compute_worker_scores
from support.builders.labor import METHODS, generate_dense_events, get_scores, make_job, make_review

EMPTY_INPUTS = pytest.mark.parametrize("empty", [[], pd.DataFrame(), pl.DataFrame()], ids=["list", "pandas", "polars"])


def collect_results(labor):
    return labor.workers(), list(labor.predictions()), labor.evaluate()


@pytest.mark.parametrize("seed", range(3))
def test_workers_equal_the_oracle_in_order_of_market_and_id(seed):
    events, reviews = generate_dense_events(seed)
    expected_scores = compute_worker_scores(events, reviews)
    expected_ratings = compute_labor_scores(events)["worker-scores"]
    workers = Labor(events, reviews).workers()
    assert workers
    assert [(worker["market"], worker["worker_id"]) for worker in workers] == sorted(expected_scores)
    for worker in workers:
        key = (worker["market"], worker["worker_id"])
        for field in ("hire_score", "skills", "stars"):
            assert worker[field] == approx(expected_scores[key][field])
        for field in ("rating", "jobs", "hires"):
            assert worker[field] == approx(expected_ratings[key][field])


def test_a_worker_with_only_reviews_has_stars_and_the_initial_rating():
    labor = Labor([], [make_review("A", 0), make_review("B", 4), make_review("B", 5, job_id="k")])
    workers = [(worker["worker_id"], worker["rating"], worker["jobs"], worker["stars"]) for worker in labor.workers()]
    assert workers == [("A", 1, 0, 0), ("B", 1, 0, 4.5)]


def test_neither_a_query_nor_mutating_its_result_changes_a_later_result():
    queried = Labor(*generate_dense_events(0))
    for method in reversed(METHODS):
        queried.rank([f"new{index}" for index in range(40)], "unknown", "x|y", method=method)
    queried.ledger("new1")
    queried.skill_weights().clear()
    queried.evaluate()["methods"].clear()

    fresh = Labor(*generate_dense_events(0))
    assert collect_results(queried) == collect_results(fresh)
    query = (["w0", "w1", "w2", "W0", "W1", "ž2", "stranger"], "e1", "a|b")
    for method in METHODS:
        assert queried.rank(*query, method=method) == fresh.rank(*query, method=method)


@pytest.fixture(scope="module")
def numeric_events():
    """Applications and reviews whose ids are integers. The applications have a further column `tier`."""
    codes = {}

    def replace_ids(row):
        ids = {name: row[name] for name in ("job_id", "worker_id", "employer_id") if row.get(name)}
        return row | {name: codes.setdefault(value, len(codes)) for name, value in ids.items()}

    events, reviews = generate_dense_events(4)
    applications = [replace_ids(event) | {"tier": (None, 1, 2)[index % 3]} for index, event in enumerate(events)]
    return applications, [replace_ids(review) for review in reviews]


def convert_to_text_records(rows):
    return [{name: str(value) if type(value) is int else value for name, value in row.items()} for row in rows]


def convert_to_pandas(rows):
    """Missing numbers become NaN, which turns the rest of their column into floats."""
    frame = pd.DataFrame(rows, index=range(len(rows), 0, -1))
    return frame.assign(ts=pd.to_datetime(frame["ts"], unit="ms"))


def convert_to_polars(rows):
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("ts").cast(pl.Datetime("ms")))


def convert_to_pandas_extension_types(rows):
    frame = convert_to_pandas(rows).convert_dtypes().astype({"market": "category"})
    return frame.assign(ts=frame["ts"].dt.tz_localize("UTC").dt.tz_convert(timezone(timedelta(hours=9))))


def convert_to_numpy_records(rows):
    def convert_value(name, value):
        if name == "ts":
            return np.datetime64(value, "ms")
        return pd.NaT if value is None else np.array(value)[()]

    return ({name: convert_value(name, value) for name, value in row.items()} for row in rows)


@pytest.mark.parametrize(
    "convert", [convert_to_pandas, convert_to_polars, convert_to_pandas_extension_types, convert_to_numpy_records]
)
def test_typed_input_gives_the_same_results_as_records_of_text(numeric_events, convert):
    events, reviews = numeric_events
    labor = Labor(convert(events), convert(reviews), by=["tier"])
    expected = Labor(convert_to_text_records(events), convert_to_text_records(reviews), by="tier")
    assert collect_results(labor) == collect_results(expected)
    worker_id = events[0]["worker_id"]
    assert labor.ledger(worker_id)
    assert labor.ledger(worker_id) == expected.ledger(str(worker_id))


@pytest.fixture
def labor_with_integer_ids():
    return Labor(make_job(1, {1: "hire", 2: "reject", 3: "reject"}, market=7, skills=[np.int64(5)], ts_note="ignored"))


def test_rank_accepts_integers_as_ids(labor_with_integer_ids):
    ranking = labor_with_integer_ids.rank(pd.Series([2, 1]), np.int64(4), np.array([5]), method="skills", market=7)
    assert get_scores(ranking) == {"1": 17, "2": -7}


def test_audit_accepts_numbers_as_ids_and_as_values(labor_with_integer_ids):
    by_rating, _ = labor_with_integer_ids.audit({1: {"age": 0}, "2": {"age": 40.0}, 3: {"age": math.nan}})
    shares = [(row["group"], row["share"]) for row in by_rating["groups"]]
    assert shares == [({"age": "0"}, 1), ({"age": "40"}, 0), (None, 0)]


def test_a_date_means_its_midnight_in_utc():
    [entry] = Labor([make_application(date(2026, 1, 5), "w", "hire")]).ledger("w")
    assert entry["ts"] == datetime(2026, 1, 5, tzinfo=UTC)


@pytest.mark.parametrize("container", [list, pd.DataFrame])
@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("action", "promote", "expected one of reject, .*, got 'promote'"),
        ("worker_id", None, "required, but missing"),
        ("worker_id", math.nan, "required, but missing"),
        ("job_id", " ", "expected an id"),
        ("job_id", 1.5, "expected .*, got float"),
        ("ts", pd.NaT, "required, but missing"),
        ("ts", "yesterday", "expected ISO 8601"),
        ("skills", [["a"]], "expected .*, got array"),
    ],
)
def test_the_error_for_an_invalid_value_names_its_row_and_field(container, field, value, reason):
    events = make_golden_applications()
    events[2][field] = value
    with pytest.raises(BadRecordError, match=f"^row 2: {field}: {reason}"):
        Labor(container(events))


def test_the_error_for_an_invalid_review_names_the_reviews():
    with pytest.raises(BadRecordError, match=r"^reviews, row 1: stars: expected a number from 0 to 5, got 6"):
        Labor([], [make_review("A", 5), make_review("B", 6)])


def test_a_missing_column_is_rejected():
    with pytest.raises(BadRecordError, match=r"^row 0: action: required, but missing"):
        Labor(pl.DataFrame(make_golden_applications()).drop("action"))


def test_a_dict_of_columns_is_rejected():
    with pytest.raises(BadRecordError, match=r"^row 0: expected a mapping of fields, got str"):
        Labor({"ts": [1], "job_id": ["j"]})


def test_a_breakdown_column_without_values_is_rejected():
    with pytest.raises(ValueError, match="by: no application has a value in the column 'tier'"):
        Labor(make_golden_applications(), by=["tier"])


def test_a_setting_out_of_range_is_rejected():
    with pytest.raises(ValueError, match="hybrid_stars_weight"):
        Labor([], settings=LaborSettings(hybrid_stars_weight=2))


@EMPTY_INPUTS
def test_without_events_all_results_are_empty(empty):
    labor = Labor(empty, empty)
    assert [labor.workers(), list(labor.predictions()), labor.ledger("A"), labor.audit({})] == [[]] * 4
    assert labor.skill_weights() == labor.skill_importances() == {}


@EMPTY_INPUTS
def test_without_events_every_applicant_is_a_newcomer(empty):
    labor = Labor(empty, empty)
    for method in METHODS:
        ranking = labor.rank(["A", "B"], "e", "a", method=method)
        assert [(applicant.chance, applicant.known) for applicant in ranking] == [(0.5, False)] * 2


@EMPTY_INPUTS
def test_without_events_evaluate_raises(empty):
    with pytest.raises(ValueError, match="nothing to evaluate"):
        Labor(empty, empty).evaluate()
