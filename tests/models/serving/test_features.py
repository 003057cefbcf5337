"""How features become terms, and how terms are encoded."""

import json
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

from marketrank.models import Serving, ServingSettings
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.serving.feature_profiles import FeatureProfiles
from marketrank.models.serving.simulator import simulate_events

from support.builders.displays import convert_to_data_frame, get_candidate_values, make_display
from support.events import START_MS

DEGENERATE_FEATURES = {
    "constant": lambda index: {"constant": 7, "zero": 0},
    "extreme": lambda index: {"huge": (-1) ** index * 1e100, "tiny": index * 1e-99},
    "wide": lambda index: {f"f{k}": (index + k) % 3 for k in range(2000 if index < 30 else 0)},
    "unique": lambda index: {"unique": f"v{index}"},
    "zero memberships": lambda index: {"a": 0, "b": 0} if index == 3 else {"a": 0.5, "b": 0.5},
}


@pytest.mark.parametrize(
    ("json_object", "expected_terms"),
    [
        ('{"a": 0.50, "b": "5e-1", "c": -2E+3, "d": "+7", "e": 0}', {"a": 0.5, "b": 0.5, "c": -2000, "d": 7, "e": 0}),
        ('{"a": "1.2.3", "b": "1e", "c": "-", "d": "007"}', {"a=1.2.3": 1, "b=1e": 1, "c=-": 1, "d=007": 1}),
        ('{"a": 1e999, "b": 0.1234567890123456789}', {"a=1e999": 1, "b": 0.123456789012345}),
        ('{"\\u00e9": "True", "b": false, "c": null, "d": ""}', {"é=true": 1, "b=false": 1}),
        ('{"tags": "x|y|x", "in": {"n": [3, "z"]}}', {"tags=x": 1, "tags=y": 1, "in.n[0]": 3, "in.n=z": 1}),
        (json.dumps({"v": list(range(99)), "long": "x" * 201}), {f"v[{index}]": index for index in range(64)}),
    ],
)
def test_features_become_terms(json_object, expected_terms):
    profiles = FeatureProfiles()
    profiles.intern_objects(StringColumn.from_strings([json_object]))
    matrix = profiles.term_matrix
    names = profiles.term_names.strings[matrix.term_codes].tolist()
    assert list(zip(names, matrix.values.tolist(), strict=True)) == list(expected_terms.items())


@pytest.mark.parametrize("minority_features", [{"mobile": 0}, {}])
def test_a_single_flag_that_nearly_all_users_have_still_distinguishes_the_others(minority_features):
    rng = random.Random(0)
    displays = []
    for index in range(6000):
        is_minority = rng.random() >= 0.95
        item_id = rng.choice("AB")
        click_rate = 0.4 if (item_id == "A") == is_minority else 0.02
        features = minority_features if is_minority else {"mobile": 1}
        displays.append(make_display(item_id, rng.random() < click_rate, event_id=index, **features))

    rate_a, rate_b = get_candidate_values(Serving(displays).choose(["A", "B"], minority_features), "ctr")

    assert rate_a > 0.25 > rate_b


def score_by_age(age_unit):
    """Return the scores of a pension and a game for users of 25 and 75, where users over 49 prefer the pension."""
    rng = random.Random(0)
    visits = [(rng.uniform(18, 80), rng.choice(["pension", "game"])) for _ in range(2000)]
    serving = Serving(
        (
            make_display(
                item_id, rng.random() < (0.3 if (age > 49) == (item_id == "pension") else 0.05), age=age * age_unit
            )
            for age, item_id in visits
        ),
        settings=ServingSettings(restricted=False),
    )
    choices = [serving.choose(["pension", "game"], {"age": age * age_unit}) for age in (25, 75)]
    return np.array([get_candidate_values(choice, "score") for choice in choices])


def test_a_numeric_feature_selects_the_best_item_for_each_user():
    assert score_by_age(1).argmax(axis=1).tolist() == [1, 0]


def test_the_unit_of_a_numeric_feature_does_not_change_the_scores():
    assert score_by_age(1e6) == approx(score_by_age(1), rel=1e-4)


def test_flat_and_nested_inputs_carry_the_same_user_and_item_features():
    flat_table = convert_to_data_frame(simulate_events(1500, 0)).drop(columns="propensity")
    flat_records = flat_table.to_dict("records")
    nested_records = [
        {name: record[name] for name in ("ts", "placement", "user_id", "item_id", "clicked")}
        | {"features": {f"cluster{k}": record[f"cluster{k}"] for k in range(5)}}
        | {"item_features": {f"topic{k}": record[f"item_features.topic{k}"] for k in range(5)}}
        for record in flat_records
    ]
    expected = Serving(nested_records).logit("front-page")
    assert expected["item_encoding"]["terms"] == [f"topic{k}" for k in range(5)]
    for data in (flat_table, flat_records, pl.DataFrame(flat_table.to_dict("list")), pd.DataFrame(nested_records)):
        assert Serving(data).logit("front-page") == expected


@pytest.mark.parametrize("case_name", DEGENERATE_FEATURES)
@pytest.mark.parametrize("click_period", [1, 3])
def test_degenerate_features_and_a_log_of_only_clicks_give_finite_results(case_name, click_period):
    make_features = DEGENERATE_FEATURES[case_name]
    displays = [
        make_display(index % 4, index % click_period == 0, ts=START_MS + index)
        | dict.fromkeys(["features", "item_features"], make_features(index))
        for index in range(300)
    ]
    for scheme_name in ("bayes", "literal", "logit"):
        serving = Serving(displays, settings=ServingSettings(scheme=scheme_name))
        choice = serving.choose(range(6), make_features(3))
        assert np.isfinite(get_candidate_values(choice, "score")).all()
        assert sum(get_candidate_values(choice, "propensity")) == approx(1)
    json.dumps([serving.evaluate(), serving.items()], allow_nan=False)  # Raises ValueError for NaN or infinity.
