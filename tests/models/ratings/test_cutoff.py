"""The calibration of the cutoff, and the metrics of a cutoff."""

import numpy as np
import pytest
from pytest import approx

from marketrank.models.ratings.cutoff import CutoffPoint, CutoffPointRecord, HoldoutPredictions

THREE_USERS = HoldoutPredictions(
    user_indexes=np.array([0, 0, 0, 1, 5]),
    predicted_ratings=np.array([5, 4, 4, 4.5, 2]),
    is_liked=np.array([True, False, False, True, True]),
)


def make_predictions(*groups):
    """Each group is a predicted rating, and the numbers of liked and of disliked pairs that have it."""
    rows = [
        (rating, is_liked)
        for rating, liked_count, disliked_count in groups
        for is_liked in [True] * liked_count + [False] * disliked_count
    ]
    return HoldoutPredictions(np.arange(len(rows)), *map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("target", "expected"), [(0.81, None), (0.808, 8.97), (0.783, 8.97), (0.782, 6.97), (0.36, 5.97)]
)
def test_the_cutoff_is_just_below_the_lowest_prediction_whose_wilson_bound_reaches_the_target(target, expected):
    # The lower bounds are 0.8085 for 45 of 50, 0.6486 for 45 of 60, 0.7821 for 85 of 100 and 0.369 for 85 of 200.
    # The margin is 1% of the predictions' range.
    predictions = make_predictions((9, 45, 5), (8, 0, 10), (7, 40, 0), (6, 0, 100))
    assert predictions.find_cutoff(target) == approx(expected)


def test_the_margin_is_at_most_half_the_gap_to_the_next_prediction():
    assert make_predictions((9, 50, 0), (8.99, 0, 500), (1, 0, 1)).find_cutoff(0.5) == approx(8.995)


def test_a_cutoff_needs_50_pairs():
    assert make_predictions((9, 49, 0), (8, 0, 500)).find_cutoff(0.5) is None
    assert make_predictions((9, 50, 0), (8, 0, 500)).find_cutoff(0.5) == approx(8.99)


def test_a_cutoff_never_separates_equal_predictions():
    assert make_predictions((9, 100, 400)).find_cutoff(0.5) is None


def test_the_precision_and_the_unhappy_share_are_per_pair():
    point = THREE_USERS.evaluate_cutoff(4)
    assert (point.pairs, point.precision, point.unhappy) == (4, 0.5, 0.5)
    assert (point.precision_low, point.precision_high) == approx((0.15, 0.85), abs=1e-3)


def test_the_satisfaction_is_a_mean_over_users():
    point = THREE_USERS.evaluate_cutoff(4)
    assert (point.satisfaction, point.per_user) == approx((2 / 3, 4 / 3), abs=1e-5)


def test_a_cutoff_above_all_predictions_has_no_metrics():
    assert THREE_USERS.evaluate_cutoff(5.1) is None


def test_the_record_type_has_the_fields_of_the_struct():
    assert CutoffPointRecord.__annotations__ == CutoffPoint.__annotations__
