"""The block bootstrap's confidence intervals."""

import math

import numpy as np
from pytest import approx

from marketrank.models.stats.bootstrap import estimate_mean

VALUES = np.random.default_rng(1).normal(size=5000)


def test_the_interval_of_independent_values_has_the_textbook_width():
    estimate = estimate_mean(VALUES)
    assert estimate["high"] - estimate["low"] == approx(2 * 1.96 / math.sqrt(5000), rel=0.25)


def test_the_interval_widens_when_consecutive_values_are_correlated():
    estimate = estimate_mean(VALUES[:50].repeat(100))
    assert estimate["high"] - estimate["low"] == approx(2 * 1.96 / math.sqrt(50), rel=0.25)


def test_one_value_has_a_mean_and_no_interval():
    assert estimate_mean(np.array([0.5])) == {"value": 0.5, "low": None, "high": None}


def test_no_values_have_no_mean():
    assert estimate_mean(np.array([])) == {"value": None, "low": None, "high": None}
