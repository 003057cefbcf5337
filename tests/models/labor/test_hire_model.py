"""The hire model against golden values, and the limit on its weights' steps."""

import numpy as np
from pytest import approx

from marketrank.models.labor.job_history import build_job_history
from marketrank.models.protocol import run_refresh

from oracles.golden import make_golden_applications
from support.builders.labor import add_applications, build_refreshed_market, make_duel


def test_the_golden_jobs_give_the_golden_hire_scores():
    market = build_refreshed_market(make_golden_applications())
    scores = build_job_history(market.take_snapshot(), market.settings).prior_hire_scores
    assert scores[4:7] == approx([0.856716, 0.219231, -0.579386], abs=1e-6)
    assert scores[10:] == approx([0.202756, -0.201264, -0.384847], abs=1e-6)


def test_the_golden_jobs_give_the_golden_weights():
    market = build_refreshed_market(make_golden_applications())
    assert market.hire_model.theta == approx([0.477158, 0.105128, 0.098164, 0.135760, -0.007404], abs=1e-6)


def test_one_upset_after_5000_expected_results_changes_no_weight_by_more_than_a_tenth():
    market = build_refreshed_market([event for number in range(5000) for event in make_duel(number, "strong", "weak")])
    previous_theta = market.hire_model.theta.copy()
    add_applications(market, make_duel(5000, "weak", "strong"))
    run_refresh(market.prepare_refresh())
    assert np.abs(market.hire_model.theta - previous_theta).max() == approx(0.1)
