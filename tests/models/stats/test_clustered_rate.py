"""The Wilson interval of a rate, widened for users with several rows."""

import numpy as np
import pytest

from marketrank.models.stats.confidence_intervals import ClusteredRate


def test_the_wilson_interval_of_12_in_400():
    assert ClusteredRate(12, 400).compute_interval() == pytest.approx((0.017243, 0.051699), abs=5e-7)


def test_an_interval_stays_between_0_and_1():
    assert ClusteredRate(0, 0).compute_interval() == (0, 1)
    assert ClusteredRate(0, 10).compute_interval() == (0, pytest.approx(3.841459 / 13.841459))
    assert ClusteredRate(10, 10).compute_interval() == pytest.approx((10 / 13.841459, 1))


def test_users_whose_rows_all_agree_count_once():
    users = np.arange(400).repeat(5)
    rate = ClusteredRate.from_labels(users, users < 12)
    assert rate == (60, 2000, pytest.approx(5))
    assert rate.compute_interval() == pytest.approx((0.017243, 0.051699), abs=5e-7)


def test_users_whose_rows_disagree_never_narrow_the_interval():
    assert ClusteredRate.from_labels(np.arange(50).repeat(2), np.arange(100) % 2 == 0).design_effect == 1
