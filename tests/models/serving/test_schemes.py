"""The Bayesian and the literal scheme, against worked examples and a direct implementation of their equations."""

import random

import numpy as np
import pytest
from pytest import approx

from marketrank.models import Serving, ServingSettings
from marketrank.models.serving import scheme

from support.builders.displays import (
    GOLDEN_SCORES,
    GOLDEN_USER,
    STEP_MS,
    get_candidate_values,
    make_display,
    make_golden_displays,
)
from support.events import START_MS

LITERAL_SETTINGS = ServingSettings(scheme="literal")
HALF_LIFE_STEPS = 96
USER_VECTOR = [0.2, 0.7, 0.1]


def compute_expected_scores(history, item_id, user_vector, shared_variance=0.25, independent_variance=0.25):
    """Return the click rate and the score by the documented equations. `history` has (step, u, item id, y) rows."""
    u = np.array(user_vector)
    newest_step = max(step for step, *_ in history)
    rows = [(0.5 ** ((newest_step - step) / HALF_LIFE_STEPS), np.array(x), name, y) for step, x, name, y in history]
    item_rows = [(weight, x, y) for weight, x, name, y in rows if name == item_id]
    m = (sum(weight * y for weight, _, _, y in rows) + 1) / (sum(weight for weight, *_ in rows) + 2)
    v = m * (1 - m)
    prior = m * m * (shared_variance * np.ones((len(u), len(u))) + independent_variance * np.eye(len(u)))
    covariance = np.linalg.inv(np.linalg.inv(prior) + sum(weight * np.outer(x, x) for weight, x, _ in item_rows) / v)
    click_rate = m + u @ covariance @ sum((weight * (y - m) * x for weight, x, y in item_rows), 0 * u) / v
    return click_rate, click_rate + 0.5 * np.sqrt(u @ covariance @ u)


@pytest.fixture(params=range(3))
def history(request):
    """1,500 rows of (step, memberships, item id, click), in random order of time."""
    rng = np.random.default_rng(request.param)
    return [
        (int(rng.integers(300)), rng.dirichlet([0.4] * 3).tolist(), "ABC"[index % 3], int(rng.random() < 0.2))
        for index in range(1500)
    ]


def learn_in_batches(history, batch_size):
    """Return a `Serving` that has learned `history` in batches, with an incremental update after each."""
    displays = [make_display(item_id, y, u, START_MS + step * STEP_MS) for step, u, item_id, y in history]
    serving = Serving()
    for start in range(0, len(displays), batch_size):
        serving.learn(displays[start : start + batch_size])
        serving.choose(["A"])
    return serving


def test_the_default_scheme_gives_the_worked_example():
    choice = Serving(make_golden_displays()).choose(["A", "B", "C"], GOLDEN_USER)
    assert get_candidate_values(choice, "ctr") == approx([0.502304, 0.478552, 0.5], abs=5e-7)
    assert get_candidate_values(choice, "score") == approx(GOLDEN_SCORES, abs=5e-7)
    assert get_candidate_values(choice, "propensity") == approx([0.02 / 3, 0.02 / 3, 0.98 + 0.02 / 3])


def test_the_literal_scheme_gives_the_worked_example_and_does_not_explore():
    choice = Serving(make_golden_displays(), settings=LITERAL_SETTINGS).choose(["A", "B", "C"], GOLDEN_USER)
    assert get_candidate_values(choice, "ctr") == approx([0.3, 0.4, 0])
    assert (choice.item_id, choice.propensity, choice.scheme) == ("B", 1, "literal")


@pytest.mark.parametrize(("age_steps", "expected_ctr"), [(4, 0.5), (5, 0), (400, 0)])
def test_the_literal_scheme_drops_a_click_after_five_steps(age_steps, expected_ctr):
    displays = [make_display("A", 1, [1, 0]), make_display("A", 0, [1, 0], START_MS + age_steps * STEP_MS)]
    assert Serving(displays, settings=LITERAL_SETTINGS).choose(["A"], {"u": [1, 0]}).ctr == expected_ctr


@pytest.mark.parametrize("batch_size", [100, 1500])
def test_decayed_scores_equal_the_equations_in_any_order_of_arrival(history, batch_size):
    choice = learn_in_batches(history, batch_size).choose(list("ABCD"), {"u": USER_VECTOR})
    expected = np.array([compute_expected_scores(history, item_id, USER_VECTOR) for item_id in "ABCD"])
    assert get_candidate_values(choice, "ctr") == approx(expected[:, 0])
    assert get_candidate_values(choice, "score") == approx(expected[:, 1])


def test_an_items_published_rate_is_for_the_average_user(history):
    average_user = np.mean([u for _, u, _, _ in history], axis=0)
    expected = [compute_expected_scores(history, item_id, average_user)[0] for item_id in "ABC"]
    assert [item["ctr"] for item in learn_in_batches(history, 100).items()] == approx(expected)


def test_free_features_are_scaled_to_unit_length_together_with_a_constant():
    def encode_user(os, city):
        return np.array([2**0.5, os == "a", os == "b", city == "x", city == "y"]) / 2

    rng = random.Random(0)
    visits = [(rng.choice("ab"), rng.choice("xy"), rng.choice("AB"), rng.random() < 0.3) for _ in range(60)]
    displays = [
        make_display(item_id, y, event_id=index, os=os, city=city)
        for index, (os, city, item_id, y) in enumerate(visits)
    ]
    history = [(0, encode_user(os, city), item_id, y) for os, city, item_id, y in visits]
    expected = [compute_expected_scores(history, item_id, encode_user("a", "y"), 0, 1)[1] for item_id in "ABC"]

    choice = Serving(displays).choose(list("ABC"), {"os": "a", "city": "y"})

    assert get_candidate_values(choice, "score") == approx(expected, rel=1e-5)


def test_an_item_beyond_the_pool_capacity_is_the_least_recent_and_has_one_rate_for_all_users(monkeypatch):
    monkeypatch.setattr(scheme, "_POOL_FLOAT_COUNT", 14)  # Two rows of seven floats, of which a refresh fills one.
    outcomes = zip("AABBBA", [1, 0, 1, 1, 0, 0], strict=True)
    serving = Serving(
        make_display(item_id, y, [y, 1 - y], START_MS + index) for index, (item_id, y) in enumerate(outcomes)
    )

    first_a, first_b = get_candidate_values(serving.choose(["A", "B"], {"u": [1, 0]}), "ctr")
    second_a, second_b = get_candidate_values(serving.choose(["A", "B"], {"u": [0, 1]}), "ctr")

    assert first_a > second_a
    assert first_b == second_b == approx(0.5 + (2 - 1.5) / 0.25 / (1 / 0.125 + 3 / 0.25))


@pytest.mark.parametrize("scheme_name", ["bayes", "literal"])
@pytest.mark.parametrize("delay_hours", [1, 48, 4800])
def test_a_few_stray_displays_weigh_as_much_as_current_ones_and_decay_no_other(scheme_name, delay_hours):
    def list_items(stray_ms):
        displays = [
            make_display(item_id, index % period < 2, ts=START_MS + index, event_id=index)
            for index in range(1000)
            for item_id, period in (("good", 10), ("poor", 100))
        ]
        strays = [make_display("poor", True, ts=stray_ms, event_id=f"stray{index}") for index in range(3)]
        return Serving(displays + strays, settings=ServingSettings(scheme=scheme_name)).items()

    good_item, poor_item = list_items(START_MS + delay_hours * 3_600_000)
    assert good_item["ctr"] > 5 * poor_item["ctr"]
    assert [good_item, poor_item] == list_items(START_MS + 1000)
