"""The `Ratings` class: recommendations, the scale, incremental learning and invalid input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

from marketrank.models import BadRecordError, Ratings, RatingsSettings
from marketrank.models.ratings import shortlist

from support.builders.ratings import NEVER_AGAIN, get_star_ratings, make_pairs, make_rating

DEGENERATE_CATALOGS = {
    "one rating": [make_rating("u", "i", 3)],
    "only never again": [make_rating(index, index % 7, NEVER_AGAIN) for index in range(600)],
    "constant": [make_rating(index, index % 7, 4) for index in range(600)],
    "one user": [make_rating("u", index, index % 5 + 1) for index in range(5000)],
    "one item": [make_rating(index, "i", index % 5 + 1) for index in range(600)],
    "one pair": [make_rating("u", "i", index % 5 + 1, index) for index in range(600)],
}
LOW_RATINGS = [make_rating("ann", f"i{index:03}", 1) for index in range(5)]
NEVER_AGAIN_CASES = pytest.mark.parametrize(
    ("settings", "code", "lowest_rating"),
    [(RatingsSettings(), NEVER_AGAIN, 1), (RatingsSettings(scale=(0.5, 5), never_again=-1), -1, 0.5)],
)


def predict_mean_rating(ratings, user_id):
    predictions = ratings.predict_many(make_pairs(user_id, [f"i{index}" for index in range(100, 200)]))
    return np.mean([prediction["rating"] for prediction in predictions])


def test_recommendations_are_the_best_unseen_predictions_above_the_cutoff():
    events = get_star_ratings()
    newer_events = [make_rating(f"u{index:03}", f"i{index:03}", 5, 10**10) for index in range(150)]
    ratings = Ratings(events, settings=RatingsSettings(target=0.9))
    cutoff = ratings.cutoff()["cutoff"]
    ratings.learn(newer_events)
    item_ids = {event["item_id"] for event in events}
    list_lengths = set()
    for user_id in ["unknown", *(f"u{index:03}" for index in range(0, 150, 3))]:
        seen_ids = {event["item_id"] for event in events + newer_events if event["user_id"] == user_id}
        predictions = ratings.predict_many(make_pairs(user_id, sorted(item_ids - seen_ids)))
        eligible = {item["item_id"]: item["rating"] for item in predictions if item["rating"] >= cutoff}
        assert eligible.keys() == {item["item_id"] for item in predictions if item["recommended"]}

        items = ratings.recommend(user_id, limit=40)

        listed_ratings = [item["rating"] for item in items]
        assert listed_ratings == approx(sorted(eligible.values(), reverse=True)[:40], abs=1e-5)
        assert listed_ratings == approx([eligible[item["item_id"]] for item in items], abs=1e-5)
        list_lengths.add(len(items))
    assert min(list_lengths) < max(list_lengths) == 40


def test_only_the_items_of_the_shortlist_are_recommended(monkeypatch):
    monkeypatch.setattr(shortlist, "MAX_CANDIDATES", 2)
    events = [make_rating(user, item, item) for user in range(30) for item in (3, 5, 1, 4, 2)]
    assert [item["item_id"] for item in Ratings(events).recommend("new", cutoff=0)] == ["5", "4"]


@pytest.mark.parametrize("user_count", [300, 400, 700])
def test_an_item_that_all_users_like_equally_is_recommended(user_count):
    stars = {"good": 4, "fine": 4, "bad": 1}
    events = [make_rating(user, item_id, stars[item_id], user) for user in range(user_count) for item_id in stars]
    ratings = Ratings(events, settings=RatingsSettings(target=0.9))
    assert {item["item_id"] for item in ratings.recommend("new")} == {"good", "fine"}


def test_equal_items_are_listed_in_order_of_id():
    items = Ratings(DEGENERATE_CATALOGS["constant"][::-1]).recommend(2, limit=3)
    assert items == [{"item_id": item_id, "rating": 4} for item_id in "013"]


def test_the_newest_rating_of_a_pair_wins_and_among_equally_new_ones_the_greatest():
    history = [make_rating("u001", "i001", rating, offset_ms) for rating, offset_ms in [(5, 1), (2, 2), (1, 2)]]
    other_events = [event for event in get_star_ratings() if event["item_id"] != "i001"]
    expected = Ratings([*other_events, history[1]]).predict("u001", "i001")
    assert Ratings(other_events + history).predict("u001", "i001") == expected
    assert Ratings(history[::-1] + other_events).predict("u001", "i001") == expected


@NEVER_AGAIN_CASES
def test_never_again_is_learned_as_the_lowest_rating(settings, code, lowest_rating):
    def predict_after(rating):
        events = [*get_star_ratings(), make_rating("ann", "i001", rating)]
        return Ratings(events, settings=settings).predict("ann", "i002")

    assert predict_after(code) == predict_after(lowest_rating)


@NEVER_AGAIN_CASES
def test_never_again_blocks_the_pair_until_it_is_rated_again(settings, code, lowest_rating):
    ratings = Ratings([*get_star_ratings(), make_rating("ann", "i001", code)], settings=settings)
    [prediction] = ratings.predict_many(make_pairs("ann", ["i001"]))
    assert (prediction["rating"], prediction["blocked"], prediction["recommended"]) == (lowest_rating, True, False)
    ratings.learn([make_rating("ann", "i001", 4, 1)])
    assert not ratings.predict_many(make_pairs("ann", ["i001"]))[0]["blocked"]


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (range(1, 6), {}, 3.75),
        (range(11), {}, 7.5),
        ([*range(1, 6)] * 300 + [50], {}, 3.75),
        ([2, 3], {"scale": (1, 5)}, 4),
        ([0, 255], {"scale": (0, 1000)}, 750),
        ([2, 3], {"liked": 3}, 3),
    ],
)
def test_liked_is_three_quarters_of_the_scale_unless_it_is_set(values, settings, expected):
    events = [make_rating(user, "i", value) for user, value in enumerate(values)]
    assert Ratings(events, settings=RatingsSettings(**settings)).cutoff()["liked"] == expected


def test_learning_changes_predictions_and_learning_a_duplicate_does_not():
    ratings = Ratings(get_star_ratings())
    initial_mean = predict_mean_rating(ratings, "ann")
    ratings.learn(LOW_RATINGS)
    updated_mean = predict_mean_rating(ratings, "ann")
    assert updated_mean < initial_mean - 0.3
    ratings.learn(LOW_RATINGS)
    assert predict_mean_rating(ratings, "ann") == updated_mean


def test_a_refit_removes_the_effect_of_the_order_of_learning():
    expected = list(Ratings(pd.DataFrame(LOW_RATINGS + get_star_ratings()[::-1])).recommendations())
    ratings = Ratings(pl.DataFrame(get_star_ratings()))
    ratings.cutoff()
    ratings.learn(LOW_RATINGS)
    ratings.refit()
    assert any(record["items"] for record in expected)
    assert list(ratings.recommendations()) == expected


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("case_name", DEGENERATE_CATALOGS)
def test_a_degenerate_catalog_gives_predictions_on_the_scale(case_name, literal):
    events = DEGENERATE_CATALOGS[case_name]
    ratings = Ratings(events, settings=RatingsSettings(literal=literal, factors=4))
    low, high = ratings.cutoff()["scale"]
    ratings.learn([make_rating("new", "i", 4)])

    predictions = ratings.predict_many(events[:3] + make_pairs("new", ["i", "other"]))
    recommendations = ratings.recommend("new", cutoff=-1)

    assert bool(recommendations) == any(event["item_id"] != "i" for event in events)
    assert min(prediction["error"] for prediction in predictions) >= 0
    for item in predictions + recommendations:
        assert low <= item["rating"] <= high


@pytest.mark.parametrize(("value", "settings"), [(101, {}), (-1, {}), (0, {"scale": (1, 5)}), ("good", {}), (None, {})])
def test_an_invalid_rating_is_reported_by_row_and_field(value, settings):
    with pytest.raises(BadRecordError, match=r"^row 1: rating: "):
        Ratings([make_rating("a", "i", 3), make_rating("b", "i", value)], settings=RatingsSettings(**settings))


@pytest.mark.parametrize(
    ("call_method", "message"),
    [
        (lambda ratings: ratings.predict("a", "b", "films"), "catalog"),
        (lambda ratings: ratings.recommend("a", limit=0), "limit"),
        (lambda ratings: ratings.evaluate(1), "holdout"),
        (lambda ratings: ratings.evaluate(), "10 ratings"),
    ],
)
def test_an_invalid_call_is_reported_with_its_cause(call_method, message):
    with pytest.raises(ValueError, match=message):
        call_method(Ratings(get_star_ratings()[:5]))


@pytest.mark.parametrize(
    ("settings", "invalid_name"), [({"scale": (0, 10), "never_again": 0}, "never_again"), ({"scale": (5, 1)}, "scale")]
)
def test_inconsistent_settings_are_reported_by_name(settings, invalid_name):
    with pytest.raises(ValueError, match=invalid_name):
        RatingsSettings(**settings)
