"""The permutation test, against Fisher's exact test and against simulated groups that make no difference."""

import numpy as np
import pytest
from scipy import stats

from marketrank.models.stats.permutation import WeightMoments, compute_p_values


def compute_first_p_values(weights, group_size, trial_counts):
    """Test the first `group_size` users against the others, for each row of `weights`."""
    test_count, user_count = weights.shape
    moments = WeightMoments.from_weights(weights.ravel(), np.arange(test_count).repeat(user_count), test_count)
    group_sums = np.column_stack([weights[:, :group_size].sum(axis=1), weights[:, group_size:].sum(axis=1)])
    user_groups = (np.arange(user_count) >= group_size).astype(int)
    return compute_p_values(group_sums, moments, user_groups, trial_counts)[:, 0]


@pytest.mark.parametrize(
    "table", [[[60, 140], [35, 165]], [[12, 38], [90, 860]], [[2, 98], [120, 780]], [[5, 5], [6, 4]]], ids=str
)
def test_one_trial_for_each_user_is_at_most_ten_times_as_cautious_as_fishers_exact_test(table):
    weights = np.repeat([1.0, 0.0, 1.0, 0.0], np.ravel(table))
    [p_value] = compute_first_p_values(weights[None], sum(table[0]), np.ones(len(weights)))
    expected = min(1, 2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater")))
    assert 0.8 * expected < p_value < 10 * expected


@pytest.mark.parametrize(
    ("group_size", "group_trials", "other_trials", "mean"),
    [(100, 1, 1, 0.3), (4, 1, 1, 0.02), (20, 1, 100, 0.05), (100, 1, 100, 0.05), (100, 30, 30, 0.1)],
    ids=["binary", "rare", "small group of occasional users", "half are occasional users", "frequent users"],
)
def test_a_group_that_makes_no_difference_rarely_has_a_small_p_value(group_size, group_trials, other_trials, mean):
    rng = np.random.default_rng(1)
    trial_counts = np.where(np.arange(200) < group_size, group_trials, other_trials)
    preferences = rng.beta(20 * mean, 20 * (1 - mean), (5000, 200))
    p_values = compute_first_p_values(rng.binomial(trial_counts, preferences) / trial_counts, group_size, trial_counts)
    assert (p_values <= 0.002).sum() <= stats.binom.ppf(0.99, 5000, 0.002)


@pytest.mark.parametrize("weight", [0.0, 1 / 3, 1.0])
def test_equal_weights_have_the_p_value_1(weight):
    assert compute_first_p_values(np.full((1, 50), weight), 20, np.full(50, 3)).tolist() == [1]
