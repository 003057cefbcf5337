"""The lasso solver, the logit that it fits, and the selection of its training data."""

import random

import numpy as np
import pytest
from pytest import approx

from marketrank.models import Serving, ServingSettings
from marketrank.models.serving.display_log import DisplayLog
from marketrank.models.serving.identity import hash_event_ids
from marketrank.models.serving.lasso import TermFactors, fit_lasso
from marketrank.models.serving.recent_displays import load_recent_displays
from marketrank.models.serving.simulator import simulate_interactions

from support.builders.displays import convert_to_data_frame, get_candidate_values, make_display
from support.events import DAY_MS, START_MS, decode_events

LOGIT_SETTINGS = ServingSettings(scheme="logit")
SIX_AM_MS = START_MS + DAY_MS // 4


@pytest.fixture(scope="module")
def simulation():
    return simulate_interactions(20_000, 1)


@pytest.fixture(scope="module")
def serving(simulation):
    return Serving(convert_to_data_frame(simulation), settings=ServingSettings(scheme="logit", three_way=True))


def choose_between_topics(serving, cluster):
    item_features = {"first": {"topic1": 1}, "second": {"topic2": 1}}
    return serving.choose(["first", "second"], {cluster: 1}, item_features=item_features, ts=SIX_AM_MS)


def make_displays_without_features(count):
    """Return displays in which item 0 is never clicked, and item 1 every second time."""
    return [make_display(index % 2, index % 4 == 1, ts=START_MS + index) for index in range(count)]


def test_the_lasso_satisfies_the_optimality_conditions():
    rng = np.random.default_rng(0)
    row_count = 3000
    factors = TermFactors(
        *(np.column_stack([np.ones(row_count), rng.normal(1, size=(row_count, 2))]) for _ in range(3))
    )
    terms = np.array(list(np.ndindex(3, 3, 3))[1:])
    x = np.column_stack(
        [factors.user[:, user] * factors.item[:, item] * factors.time[:, time] for user, item, time in terms]
    )
    y = rng.random(row_count) < 1 / (1 + np.exp(1 - 0.5 * x[:, 11] + 0.3 * x[:, 0]))
    penalties = rng.uniform(5, 40, len(terms))

    fit = fit_lasso(factors, terms, penalties, y)

    residuals = y - 1 / (1 + np.exp(-fit.intercept - x @ fit.coefficients))
    negative_gradient = residuals @ ((x - x.mean(axis=0)) / x.std(axis=0))
    is_selected = fit.coefficients != 0
    assert 2 <= is_selected.sum() < 20
    assert residuals.sum() == approx(0, abs=1e-3)
    assert negative_gradient[is_selected] == approx((penalties * np.sign(fit.coefficients))[is_selected], rel=1e-3)
    assert (abs(negative_gradient) <= penalties)[~is_selected].all()


def test_the_logit_finds_the_true_interactions_and_few_others(simulation, serving):
    logit = serving.logit()
    coefficients = {term["text"]: term["coefficient"] for term in logit["terms"] if "×" in term["text"]}
    assert logit["interactions"] == 95
    assert len(coefficients) <= 25
    assert [coefficients[term] * value > 0 for term, value in simulation.truth["interactions"].items()] == [True] * 4


@pytest.mark.parametrize(("cluster", "expected"), [("cluster0", [0.99, 0.01]), ("cluster3", [0.01, 0.99])])
def test_the_logit_chooses_by_its_interactions(serving, cluster, expected):
    choice = choose_between_topics(serving, cluster)
    assert choice.scheme == "logit"
    assert get_candidate_values(choice, "propensity") == approx(expected)


def test_a_click_rate_follows_from_the_published_coefficients(serving):
    logit = serving.logit()
    # At 06:00 UTC the sine is 1 and the cosine is 0.
    unit_factors = {"user": (None, "cluster3"), "item": (None, "topic2"), "time": (None, "sin")}
    unit_terms = [term for term in logit["terms"] if all(term[group] in unit_factors[group] for group in unit_factors)]
    log_odds = logit["intercept"] + sum(term["coefficient"] for term in unit_terms)
    assert choose_between_topics(serving, "cluster3").candidates[1].ctr == approx(1 / (1 + np.exp(-log_odds)))


def test_without_item_features_the_logit_uses_item_ids():
    choice = Serving(make_displays_without_features(400), settings=LOGIT_SETTINGS).choose([0, 1])
    assert choice.scheme == "logit"
    assert get_candidate_values(choice, "ctr") == approx([0, 0.5], abs=0.02)


def test_with_too_few_clicks_the_logit_falls_back_to_the_default_scheme():
    assert Serving(make_displays_without_features(60), settings=LOGIT_SETTINGS).choose([0, 1]).scheme == "bayes"


@pytest.mark.parametrize("seed", range(6))
def test_retraining_loads_the_same_newest_displays_as_a_full_scan(seed):
    rng = random.Random(seed)
    event_ids = [None, *range(1, 20 + 60 * seed)]
    events = [
        make_display(index % 5, rng.random() < 0.3, ts=START_MS + rng.randrange(200), event_id=rng.choice(event_ids))
        for index in range(600)
    ]
    frames = [decode_events("displays", events[start : start + 30]) for start in range(0, 600, 30)]
    full_log = DisplayLog()
    full_log.add_events(hash_event_ids(decode_events("displays", events)))
    expected = full_log.resolve_displays().select_rows(slice(-25, None))

    _, recent_displays = load_recent_displays(frames.copy, 25)

    actual = recent_displays.select_rows(slice(-25, None))
    assert len(actual.records) == 25
    assert actual.records["content_hash"].tolist() == expected.records["content_hash"].tolist()
    assert actual.click_ms.tolist() == expected.click_ms.tolist()
