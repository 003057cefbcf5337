"""The backtest of the rating model."""

import polars as pl
import pytest

from marketrank.models import Ratings, RatingsSettings
from marketrank.models.ratings.evaluation import PREDICTION_COLUMNS, CatalogReport, RatingsReport

from support.builders.ratings import get_star_ratings
from support.paths import require_real_data


@pytest.fixture(scope="module")
def movie_ratings():
    return Ratings(pl.read_csv(require_real_data("movietweetings100k.csv.gz")), settings=RatingsSettings(target=0.8))


def list_predicted_values(events):
    return [row[PREDICTION_COLUMNS.index("predicted") :] for row in Ratings(events).predictions()]


def test_the_backtest_does_not_learn_a_rating_before_it_predicts_it():
    *older_events, newest_event = get_star_ratings()
    changed_event = newest_event | {"rating": 1 if newest_event["rating"] > 2 else 5}
    expected = list_predicted_values([*older_events, newest_event])
    assert len(expected) > 500
    assert list_predicted_values([*older_events, changed_event]) == expected


def test_the_report_has_the_keys_that_its_types_declare():
    report = Ratings(get_star_ratings()[:100]).evaluate()
    assert report.keys() == RatingsReport.__required_keys__
    assert report["catalogs"][0].keys() == CatalogReport.__required_keys__


def test_the_frozen_model_has_the_documented_error_on_movietweetings(movie_ratings):
    [report] = movie_ratings.evaluate(0.2)["catalogs"]
    assert report["methods"]["frozen"]["rmse"]["value"] <= 1.635


def test_the_live_model_has_the_documented_error_on_movietweetings(movie_ratings):
    [report] = movie_ratings.evaluate(0.5)["catalogs"]
    assert report["methods"]["live"]["rmse"]["value"] <= 1.57


def test_the_cutoff_has_the_documented_precision_on_movietweetings(movie_ratings):
    [report] = movie_ratings.evaluate(0.2)["catalogs"]
    assert 7 < report["liked"] <= 8
    assert report["realised"]["precision"] >= 0.77
