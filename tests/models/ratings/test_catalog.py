"""A catalog's refresh, when ratings arrive between its snapshot and its result."""

import pytest

from marketrank.models import RatingsSettings
from marketrank.models.protocol import run_refresh
from marketrank.models.ratings.catalog import RatingCatalog
from marketrank.models.ratings.events import RATING_FIELDS
from marketrank.models.ratings.factor_model import MEAN, USER_BIAS_LAYER
from marketrank.models.schema.record_coercion import coerce_frame

from support.builders.ratings import get_star_ratings, make_rating


@pytest.fixture
def interleaved_refresh():
    """A catalog whose new user rated during a refresh, that user's code, and their list before the refresh's end."""
    catalog = RatingCatalog(RatingsSettings())
    catalog.add_events(coerce_frame(get_star_ratings()[:5000], RATING_FIELDS))
    run_refresh(catalog.prepare_refresh())
    catalog.add_events(coerce_frame(get_star_ratings()[5000:], RATING_FIELDS))
    refresh = catalog.prepare_refresh()
    catalog.add_events(coerce_frame([make_rating("ann", "i001", 5)], RATING_FIELDS))
    user_code = catalog.update_scores()[-1]
    recommendations = catalog.recommendations[user_code].copy()
    run_refresh(refresh)
    return catalog, user_code, recommendations


def test_a_user_who_rates_during_a_refresh_keeps_their_recommendations(interleaved_refresh):
    catalog, user_code, expected = interleaved_refresh
    assert expected["items"][0] >= 0
    assert catalog.recommendations[user_code] == expected


def test_a_rating_that_arrives_during_a_refresh_is_learned_by_the_new_model(interleaved_refresh):
    catalog, user_code, _ = interleaved_refresh
    assert catalog.current_fit.model.users.moments[user_code, MEAN, USER_BIAS_LAYER] > 0


def test_a_rating_that_arrives_during_a_refresh_is_part_of_the_next_fit(interleaved_refresh):
    catalog, _, _ = interleaved_refresh
    run_refresh(catalog.prepare_refresh())
    pair_count = len({(event["user_id"], event["item_id"]) for event in get_star_ratings()})
    assert catalog.current_fit.rating_count == pair_count + 1
