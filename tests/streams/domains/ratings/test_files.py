"""Ratings in files: `replay` and `evaluate ratings`."""

import csv
import json

import numpy as np
import pytest
from pytest import approx

from support.builders.ratings import LATER_OFFSET_MS, make_colliding_ratings, make_rating
from support.commands import replay_files, run_command
from support.embedded import score_batches
from support.events import START_MS, write_json_lines
from support.web.dashboard import MARKUP

RATINGS_ONLY = ("--set", "domains=ratings")
HOLDOUT = 0.3


@pytest.fixture(scope="module")
def events():
    return make_colliding_ratings(4000, 3)


@pytest.fixture(scope="module")
def evaluation(events, tmp_path_factory):
    """The JSON report, the HTML report and the prediction rows, for ids with markup and formulas. u002 is erased."""
    directory = tmp_path_factory.mktemp("evaluate")
    renamed = [event | {"user_id": f"={event['user_id']}", "catalog": MARKUP + event["catalog"]} for event in events]
    erasure = {"ts": START_MS + LATER_OFFSET_MS, "subject": "user", "id": "=u002"}
    paths = [write_json_lines(directory / "r.jsonl", renamed), write_json_lines(directory / "e.jsonl", [erasure])]
    options = ["--json", "--holdout", HOLDOUT, "--html", directory / "r.html", "--predictions", directory / "p.csv"]
    result = run_command("evaluate", "ratings", *paths, *options)
    assert result.returncode == 0, result.stderr
    rows = list(csv.DictReader((directory / "p.csv").read_text().splitlines()))
    return {"report": json.loads(result.stdout), "html": (directory / "r.html").read_text(), "rows": rows}


def write_csv(path, events, fields):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, fields, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(events)
    return path


def get_float_column(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_csv_files_with_and_without_a_catalog_column_need_no_settings(events, tmp_path):
    fields = ["ts", "user_id", "item_id", "rating"]
    default_path = write_csv(tmp_path / "a.csv", [event for event in events if event["catalog"] == "default"], fields)
    tiny_events = [event for event in events if event["catalog"] == "tiny"]
    tiny_path = write_csv(tmp_path / "b.csv", tiny_events, [*fields, "catalog"])
    expected = score_batches(tmp_path / "expected", [("ratings", events)])
    assert expected["item-recommendations"]
    assert replay_files(tmp_path, default_path, tiny_path) == expected


def test_evaluate_tests_the_holdout_share_of_the_unerased_pairs_of_large_catalogs(events, evaluation):
    pairs = {(event["user_id"], event["item_id"]) for event in events[:-1] if event["user_id"] != "u002"}
    assert evaluation["report"]["skipped_catalogs"] == 1
    assert len(evaluation["rows"]) == approx(HOLDOUT * len(pairs), abs=1)
    assert [row for row in evaluation["rows"] if "u002" in row["user_id"]] == []


def test_the_predictions_escape_formulas(evaluation):
    assert {row["user_id"][:2] for row in evaluation["rows"]} == {"'="}


def test_the_reported_error_and_recommendations_follow_from_the_predictions(evaluation):
    [catalog] = evaluation["report"]["catalogs"]
    errors = get_float_column(evaluation["rows"], "rating") - get_float_column(evaluation["rows"], "predicted")
    assert catalog["methods"]["live"]["rmse"]["value"] == approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert catalog["realised"]["pairs"] == get_float_column(evaluation["rows"], "recommended").sum()


def test_the_reported_curve_follows_from_the_predictions(evaluation):
    [catalog] = evaluation["report"]["catalogs"]
    ratings = get_float_column(evaluation["rows"], "rating")
    predicted_ratings = get_float_column(evaluation["rows"], "predicted")
    assert len(catalog["curve"]) > 5
    for point in catalog["curve"]:
        assert point["unhappy"] == approx(np.mean(ratings[predicted_ratings >= point["cutoff"]] < 4), abs=1e-5)


def test_the_html_report_has_the_three_curves_and_escapes_markup(evaluation):
    assert "<img" not in evaluation["html"]
    for title in ("Satisfaction", "Unhappy share", "per user"):
        assert title in evaluation["html"]


def test_evaluate_says_why_a_small_catalog_gets_no_recommendations(events, tmp_path):
    result = run_command("evaluate", "ratings", write_json_lines(tmp_path / "r.jsonl", events[:40]), *RATINGS_ONLY)
    assert result.returncode == 0
    assert "a cutoff needs 500 ratings" in result.stdout


@pytest.mark.parametrize(
    ("catalog_count", "expected_summary"), [(10, []), (11, ["And 1 more notice."]), (25, ["And 15 more notices."])]
)
def test_replay_prints_ten_notices_and_counts_the_rest(tmp_path, catalog_count, expected_summary):
    events = [make_rating("u", "i", 3, catalog=f"c{index}") for index in range(catalog_count)]
    path = write_json_lines(tmp_path / "a.jsonl", events)
    result = run_command("replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out", *RATINGS_ONLY)
    lines = result.stderr.splitlines()
    assert result.returncode == 0
    assert ["nothing is recommended" in line for line in lines[:10]] == [True] * 10
    assert lines[10:] == expected_summary
