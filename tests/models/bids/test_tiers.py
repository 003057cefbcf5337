"""Price tiers and their Gaussian mixtures, against golden values and simulated truth."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import adjusted_rand_score

from marketrank.models import Bids
from marketrank.models.bids.gaussian_mixture import fit_mixtures
from marketrank.models.bids.simulator import NOISE_DISTRIBUTIONS, TIER_SHARES, sample_tiered_bids
from marketrank.models.bids.tiers import build_histogram, find_tier_boundaries

from support.builders.bids import make_bid


def find_boundaries(prices, is_literal=False):
    return find_tier_boundaries(build_histogram(np.sort(prices)), is_literal=is_literal)


def test_the_golden_bids_give_the_golden_tiers():
    prices = np.repeat([0.9, 1, 1.1, 4.5, 5, 5.5, 18, 20, 22], [10, 30, 10, 6, 18, 6, 4, 12, 4])
    bids = Bids([make_bid(index, f"b{index:02}", price) for index, price in enumerate(prices.tolist())])
    tiers = bids.tiers("k")["tiers"]
    assert [tier["bids"] for tier in tiers] == [50, 30, 20]
    assert [tier["share"] for tier in tiers] == [0.5, 0.3, 0.2]
    assert [tier["median"] for tier in tiers] == [1, 5, 20]
    assert [tier["low"] for tier in tiers] == [0.9, approx(2.235, rel=0.01), approx(9.616, rel=0.04)]
    assert [tier["high"] for tier in tiers] == [tiers[1]["low"], tiers[2]["low"], 22]
    assert [record["tier"] for record in bids.values()] == [1] * 50 + [2] * 30 + [3] * 20


def test_tiers_carry_the_caveat_that_they_are_an_interpretation():
    assert "interpretation" in Bids([make_bid(0, "a", 1)]).tiers("k")["caveat"]


def test_a_bidder_is_in_the_tier_of_their_median_bid_and_counts_once_in_an_interval():
    events = [make_bid(0, "frequent", 10, offset_ms) for offset_ms in range(500)]
    for interval in range(20):
        prices = {"low": 1, "high": 10, "mostly low": 1 if interval < 11 else 10}
        events += [make_bid(interval, bidder_id, price) for bidder_id, price in prices.items()]
    bids = Bids(events)
    tiers_by_bidder = {record["bidder_id"]: record["tier"] for record in bids.values()}
    assert tiers_by_bidder == {"frequent": 2, "high": 2, "low": 1, "mostly low": 1}
    assert [(tier["bids"], tier["bidders"]) for tier in bids.tiers("k")["tiers"]] == [(31, 2), (30, 2)]


@pytest.mark.parametrize("bid_count", [300, 3000])
@pytest.mark.parametrize(
    ("distribution", "shares"), [*((name, TIER_SHARES) for name in NOISE_DISTRIBUTIONS), ("skewed", (1,))]
)
def test_simulated_tiers_are_recovered_within_the_accuracy_targets(bid_count, distribution, shares):
    has_true_count = []
    rand_indexes = []
    for rng in map(np.random.default_rng, range(10)):
        true_tiers = rng.choice(len(shares), bid_count, p=shares)
        prices = sample_tiered_bids(rng, true_tiers, distribution)
        boundaries = find_boundaries(prices)
        has_true_count.append(len(boundaries) + 1 == len(shares))
        rand_indexes.append(adjusted_rand_score(true_tiers, boundaries.searchsorted(prices)))
    assert np.mean(has_true_count) >= 0.9
    assert np.mean(rand_indexes) >= 0.9


@pytest.mark.parametrize("is_literal", [False, True])
@pytest.mark.parametrize(
    ("log_means", "counts", "expected_log_boundaries"),
    [
        ((0, 1), (1000, 1000), [0.5]),
        ((0, 0.2), (1000, 1000), []),  # Under 2.5σ apart, and without a valley.
        ((0, 1), (1920, 80), [0.53]),
        ((0, 0.6, 1.2), (1700, 200, 100), [0.34, 0.91]),  # Initialising by quantiles alone misses the small clusters.
    ],
)
def test_both_methods_separate_clusters_that_are_far_apart(is_literal, log_means, counts, expected_log_boundaries):
    log_prices = np.repeat(log_means, counts) + 0.1 * np.random.default_rng(0).standard_normal(2000)
    assert np.log(find_boundaries(np.exp(log_prices), is_literal)) == approx(expected_log_boundaries, abs=0.1)


@pytest.mark.parametrize("is_literal", [False, True])
@pytest.mark.parametrize(("small_count", "expected_tier_count"), [(29, 1), (31, 2)])
def test_a_tier_requires_three_percent_of_the_bids(is_literal, small_count, expected_tier_count):
    prices = np.repeat([1.0, 9], [1000 - small_count, small_count])
    assert len(find_boundaries(prices, is_literal)) + 1 == expected_tier_count


def test_the_bic_of_a_mixture_is_that_of_its_density():
    rng = np.random.default_rng(0)
    bins, counts = build_histogram(np.sort(sample_tiered_bids(rng, rng.choice(3, 500))))
    centers = bins / 100
    fits = list(fit_mixtures(centers, counts))
    assert {len(fit.means) for fit in fits} == {1, 2, 3, 4, 5, 6}
    for bic, weights, means, sigmas in fits:
        densities = (weights / sigmas * np.exp(-0.5 * ((centers[:, None] - means) / sigmas) ** 2)).sum(axis=1)
        assert bic == approx((3 * len(means) - 1) * np.log(500) - 2 * counts @ np.log(densities))
        assert weights.sum() == approx(1)
        assert sigmas.min() >= 0.02
