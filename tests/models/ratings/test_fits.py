"""The two fits and the Kalman update, against worked examples, direct implementations and simulated truth."""

import random

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from marketrank.models import Ratings, RatingsSettings
from marketrank.models.ratings.catalog import RatingCatalog
from marketrank.models.ratings.events import RATING_FIELDS
from marketrank.models.ratings.factor_model import MEAN, FactorModel, FactorPosterior
from marketrank.models.ratings.literal_fit import project_to_l1_ball
from marketrank.models.ratings.scale import RatingScale
from marketrank.models.ratings.simulator import simulate_events
from marketrank.models.ratings.variational_fit import fit_variational_model, generate_initial_factors
from marketrank.models.schema.record_coercion import coerce_frame

from support.builders.ratings import get_star_ratings, make_rating

USERS = 0
ITEMS = 1


def build_dataset(events, settings):
    catalog = RatingCatalog(settings)
    catalog.add_events(coerce_frame(events, RATING_FIELDS))
    return catalog.build_dataset()


def test_the_projection_has_the_golden_value():
    assert project_to_l1_ball(np.array([3.0, -2.0, 1.0]), 1.2) == approx([0.974166, -0.225834, 0], abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_the_projection_equals_a_bisection_for_the_threshold(seed):
    rng = np.random.default_rng(seed)
    vector = rng.normal(size=rng.integers(2, 40))
    max_l1_norm = rng.uniform(1.01, 4)
    low = 0
    high = abs(vector).max()
    for _ in range(60):
        threshold = (low + high) / 2
        thresholded = np.sign(vector) * np.maximum(abs(vector) - threshold, 0)
        if abs(thresholded).sum() > max_l1_norm * np.linalg.norm(thresholded):
            low = threshold
        else:
            high = threshold
    assert project_to_l1_ball(vector, max_l1_norm) == approx(thresholded / np.linalg.norm(thresholded), abs=1e-9)


def test_the_projection_divides_the_l1_norm_among_tied_entries():
    assert project_to_l1_ball(np.array([2.0, -2, 2, 2, 1]), 1.2) == approx([0.3, -0.3, 0.3, 0.3, 0])


def test_the_projection_of_zero_is_zero():
    assert project_to_l1_ball(np.zeros(3), 1.2).tolist() == [0, 0, 0]


@pytest.mark.parametrize("factor_count", [0, 1])
def test_the_literal_fit_of_a_full_matrix_is_its_means_plus_its_singular_vectors(factor_count):
    matrix = np.array([[5, 3, 1, 2], [4, 4, 2, 1], [1, 2, 5, 4], [2, 1, 3, 5], [3, 3, 3, 4.0]])
    events = [make_rating(user, item, rating) for (user, item), rating in np.ndenumerate(matrix)]
    means = matrix.mean(axis=0) + matrix.mean(axis=1)[:, None] - matrix.mean()
    u, d, v = np.linalg.svd(matrix - means)
    expected = means + u[:, :factor_count] * d[:factor_count] @ v[:factor_count]

    ratings = Ratings(events, settings=RatingsSettings((0, 9), literal=True, factors=factor_count, literal_l1=1))

    assert [prediction["rating"] for prediction in ratings.predict_many(events)] == approx(expected.ravel(), abs=1e-5)


def fit_dense_matrix(matrix, initial_factors):
    """Return the default fit's predictions and noise variance for a standardized `matrix` with NaN where unrated."""
    is_rated = ~np.isnan(matrix)
    residuals = np.nan_to_num(matrix)
    user_count, item_count = matrix.shape
    layer_count = len(initial_factors) + 2
    means = [
        np.zeros((layer_count, user_count)),
        np.vstack([np.ones(item_count), np.zeros(item_count), initial_factors]),
    ]
    means[USERS][1] = 1
    variances = [np.zeros_like(side_means) for side_means in means]
    priors = np.full((2, layer_count), 0.2)
    noise = 0.7
    for sweep in range(30):
        assumed_noise = 0.7 * noise if 3 <= sweep < 18 else noise
        for layer in range(2 if sweep < 3 else layer_count):
            residuals += is_rated * np.outer(means[USERS][layer], means[ITEMS][layer])
            for side in [USERS, ITEMS] * (3 if sweep == 3 else 1):
                other_side = 1 - side
                if layer == other_side:  # This side is the constant 1 in the other side's bias layer.
                    continue
                y = means[other_side][layer]
                s = (residuals.T if side == ITEMS else residuals) @ y
                c = (is_rated.T if side == ITEMS else is_rated) @ (y * y + variances[other_side][layer])
                c += assumed_noise / priors[side, layer]
                threshold = (0.05 if layer > 1 and sweep >= 6 else 0) * np.sqrt(assumed_noise * c)
                means[side][layer] = np.sign(s) * np.maximum(abs(s) - threshold, 0) / c
                variances[side][layer] = assumed_noise / c
                if layer < 2 or sweep >= 6:
                    priors[side, layer] = max(np.mean(means[side][layer] ** 2 + variances[side][layer]), 1e-6)
            residuals -= is_rated * np.outer(means[USERS][layer], means[ITEMS][layer])
        if sweep < 3 or sweep >= 6:
            squared_errors = residuals**2 + means[USERS].T ** 2 @ variances[ITEMS]
            squared_errors += variances[USERS].T @ (means[ITEMS] ** 2 + variances[ITEMS])
            noise = squared_errors[is_rated].mean()
    return means[USERS].T @ means[ITEMS], noise


def test_the_default_fit_equals_a_dense_implementation_of_its_equations():
    dataset = build_dataset(get_star_ratings(), RatingsSettings())
    matrix = np.full((len(dataset.user_codes), len(dataset.item_codes)), np.nan)
    matrix[dataset.user_indexes, dataset.item_indexes] = (
        dataset.ratings - dataset.ratings.mean()
    ) / dataset.ratings.std()
    expected, expected_noise = fit_dense_matrix(matrix, 0.3 * generate_initial_factors(dataset.item_seeds, 2))

    model = fit_variational_model(dataset, 2)

    assert model.factor_count == 2
    assert model.noise_variance == approx(expected_noise, rel=1e-4)
    assert model.users.moments[:-1, MEAN] @ model.items.moments[:-1, MEAN].T == approx(expected, abs=1e-3)


def test_one_rating_updates_its_user_and_its_item_by_the_kalman_equations():
    users = FactorPosterior(np.array([[0.5], [1], [1]]), np.array([[0.2], [0], [0.1]]), np.ones(3), 1)
    items = FactorPosterior(np.array([[1], [-0.5], [2]]), np.array([[0], [0.3], [0.4]]), np.ones(3), 0)
    model = FactorModel(users, items, mean=10, deviation=2, noise_variance=0.7, scale=RatingScale(0, 100, 75))
    codes = np.zeros(1, np.int64)
    # p·q = 2, and the gains are (0.2, 0, 0.2) and (0, 0.3, 0.4). The variance is 0.7 + 0.6 + 0.7 = 2. The standardized
    # rating is 3, so the error divided by the variance is 0.5.
    assert model.predict_deviations(codes, codes) == approx([2 * 2**0.5])
    assert model.learn_ratings(codes, codes, np.array([16.0])) == approx([14])
    assert users.moments[0] == approx(np.array([[0.6, 1, 1.1], [0.18, 0, 0.08]]))
    assert items.moments[0] == approx(np.array([[1, -0.35, 2.2], [0, 0.255, 0.32]]))


def measure_error_ratio(event_count, rank, seed):
    """Return the RMSE against the true matrix with 32 factors, divided by the RMSE with biases alone."""
    simulation = simulate_events(event_count, seed, rank=rank, rounds_to_stars=False)
    truth = simulation.truth
    events = pd.DataFrame({name: column.tolist() for name, column in simulation.columns.items()})
    dataset = build_dataset(events, RatingsSettings((-20, 20)))
    # The dataset indexes the rated users and items in order of id.
    true_users = [truth["users"][user_id] for user_id in sorted(set(events["user_id"]))]
    true_items = [truth["items"][item_id] for item_id in sorted(set(events["item_id"]))]
    rng = random.Random(0)
    user_indexes = np.array(rng.choices(dataset.user_indexes.tolist(), k=2000))
    item_indexes = np.array(rng.choices(range(len(true_items)), k=2000))
    true_pairs = [(true_users[user], true_items[item]) for user, item in zip(user_indexes, item_indexes, strict=True)]
    true_ratings = [
        truth["mean"] + user["bias"] + item["bias"] + np.dot(user["factors"], item["factors"])
        for user, item in true_pairs
    ]

    def compute_rmse(factor_count):
        predicted_ratings = fit_variational_model(dataset, factor_count).predict_ratings(user_indexes, item_indexes)
        return np.sqrt(np.mean((predicted_ratings - true_ratings) ** 2))

    return compute_rmse(32) / compute_rmse(0)


@pytest.mark.parametrize(("event_count", "rank", "max_ratio"), [(30_000, 3, 0.45), (20_000, 8, 0.8)])
def test_factors_recover_a_simulated_matrix_that_biases_cannot(event_count, rank, max_ratio):
    # One sample's ratio has a standard deviation of 0.02, and a NumPy release may draw another sample from a seed.
    assert np.mean([measure_error_ratio(event_count, rank, seed) for seed in range(1, 7)]) < max_ratio
