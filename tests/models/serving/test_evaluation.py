"""The replay of a log, and the off-policy estimates that follow from it."""

import numpy as np
import pytest
from pytest import approx

from marketrank.models import Serving
from marketrank.models.serving.evaluation import LogitRecord, PlacementReport, PolicyReport, compute_weighted_estimates
from marketrank.models.serving.library import PREDICTION_COLUMNS
from marketrank.models.serving.simulator import simulate_events

from support.builders.displays import STEP_MS, convert_to_data_frame, make_display
from support.events import START_MS

TOO_MANY_CANDIDATES = [make_display(index, 0, placement="wide") for index in range(1001)]


@pytest.fixture(scope="module")
def simulation():
    return simulate_events(20_000, 2)


@pytest.fixture(scope="module")
def report(simulation):
    [placement_report] = Serving(convert_to_data_frame(simulation)).evaluate()["placements"]
    return placement_report


def test_weights_give_ips_snips_and_the_effective_size():
    estimates = compute_weighted_estimates(np.array([2, 1, 0.5, 0.5, 0]), np.array([True, False, True, False, True]))
    assert estimates["ips"] == approx(2.5 / 5, rel=1e-5)
    assert estimates["snips"] == approx(2.5 / 4, rel=1e-5)
    assert estimates["effective_size"] == approx(16 / 5.5, rel=1e-5)


def test_a_uniform_log_with_changing_candidates_is_recognized(report):
    assert (report["logging"], report["fixed_pool"], report["candidates"]) == ("uniform", False, 20)


def test_the_interval_of_the_random_policy_contains_its_true_rate(simulation, report):
    estimate = report["policies"]["random"]["ctr"]
    assert estimate["low"] < simulation.truth["random_ctr"] < estimate["high"]


def test_the_default_scheme_is_better_than_random_and_no_better_than_the_optimum(simulation, report):
    policy = report["policies"]["bayes"]
    assert policy["verdict"] == "better"
    assert policy["matched"] == approx(1000, rel=0.1)
    assert policy["ctr"]["low"] < simulation.truth["best_ctr"]


def test_the_report_has_the_keys_that_its_types_declare(report):
    assert report.keys() == PlacementReport.__required_keys__
    assert report["policies"]["bayes"].keys() == PolicyReport.__required_keys__
    assert report["logit"].keys() == LogitRecord.__required_keys__


def test_the_replay_learns_a_click_only_after_its_time():
    def list_predicted_rates(click_step):
        displays = [make_display("A", 0, ts=START_MS + step * STEP_MS, event_id=step) for step in range(4)]
        click = make_display("A", 1, ts=START_MS + click_step * STEP_MS + 1, event_id=0)
        return [row[PREDICTION_COLUMNS.index("bayes_ctr")] for row in Serving([*displays, click]).predictions()]

    with_early_click = list_predicted_rates(0)
    with_late_click = list_predicted_rates(2)
    without_click = list_predicted_rates(9)
    assert with_early_click[0] == with_late_click[0] == 0.5
    assert with_early_click[1] > with_late_click[1]
    assert with_late_click[:3] == without_click[:3]
    assert with_late_click[3] == approx(with_early_click[3])


@pytest.mark.parametrize(("display_count", "propensity", "is_consistent"), [(80, 0.25, True), (2000, 1, False)])
def test_a_log_that_is_small_or_never_explored_gives_no_verdict(display_count, propensity, is_consistent):
    displays = [
        make_display(index % 4, index % 7 == 0, ts=START_MS + index, propensity=propensity)
        for index in range(display_count)
    ]
    [report] = Serving(displays).evaluate()["placements"]
    assert report["propensities_fit"] is is_consistent
    assert {policy["verdict"] for policy in report["policies"].values()} == {None}


def test_only_a_placement_with_too_many_simultaneous_candidates_is_skipped():
    successive_candidates = [make_display(index, 0, ts=START_MS + index // 600 * STEP_MS) for index in range(1001)]
    report = Serving(TOO_MANY_CANDIDATES + successive_candidates).evaluate()
    assert [placement["placement"] for placement in report["placements"]] == ["default"]
    assert list(report["skipped"]) == ["wide"]


def test_evaluation_fails_with_the_reason_if_every_placement_is_skipped():
    with pytest.raises(ValueError, match="1,001 candidates at a time"):
        Serving(TOO_MANY_CANDIDATES).evaluate()
