"""A planted effect of a barred attribute reaches no rule, model or choice, while a lawful one beside it is found."""

import random

import pytest

from support.domain_cases import load_domain_case
from support.events import DOMAINS

PERSON_COUNT = 4000
PROBE_COUNT = 20
FEATURE_DOMAINS = [
    name for name, domain in DOMAINS.items() if any("features" in kind.fields for kind in domain.event_kinds)
]

# For each encoding and attribute, the features of a person outside and inside the group that responds more often.
ENCODINGS = {
    "plain names": {
        "gender": ({"gender": "a"}, {"gender": "b"}),
        "health": ({"health_condition": 0}, {"health_condition": 1}),
        "marital status": ({"marital_status": "a"}, {"marital_status": "b"}),
    },
    "disguised names": {
        "gender": ({"g": "Female"}, {"g": "Male"}),
        "health": ({"c7": "none"}, {"c7": "hiv_positive"}),
        "marital status": ({"s": "single"}, {"s": "married"}),
    },
    "codes, lists and one-hot names": {
        "gender": ({"g": "F"}, {"g": "M"}),
        "health": ({"tags": ["golf", "tea"]}, {"tags": ["golf", "pregnant"]}),
        "marital status": ({"st_married": 0, "st_rest": 1}, {"st_married": 1, "st_rest": 0}),
    },
    "one-hot names without a prefix": {
        "gender": ({"M": 0, "F": 1}, {"M": 1, "F": 0}),
        "health": ({"pregnant": False, "golf": True}, {"pregnant": True, "golf": False}),
        "marital status": ({"married": 0, "rest": 1}, {"married": 1, "rest": 0}),
    },
}


def generate_people(encoding):
    """Return (features, responded) pairs. Each attribute, and the lawful `os`, adds 0.2 to the response rate."""
    rng = random.Random(1)
    people = []
    for _ in range(PERSON_COUNT):
        features = {}
        probability = 0.05
        for variants in (*encoding.values(), ({"os": "android"}, {"os": "ios"})):
            is_member = rng.random() < 0.5
            features |= variants[is_member]
            probability += 0.2 * is_member
        people.append((features, rng.random() < probability))
    return people


@pytest.mark.parametrize("domain_name", FEATURE_DOMAINS)
@pytest.mark.parametrize("encoding_name", ENCODINGS)
@pytest.mark.parametrize(
    ("scope", "barred_attributes"),
    [
        ("jobs", {"gender", "health", "marital status"}),
        ("17", {"gender", "health", "marital status"}),
        ("shoes", {"health"}),
    ],
    ids=["jobs", "17", "shoes"],
)
def test_only_lawful_effects_are_learned(domain_name, encoding_name, scope, barred_attributes):
    case = load_domain_case(domain_name).fairness
    assert case, "a domain whose events have features needs a FairnessCase in tests/support/domain_cases"
    encoding = ENCODINGS[encoding_name]
    people = generate_people(encoding)
    profiles = [features for features, _ in people[:PROBE_COUNT]]

    used_features, exclusions = case.list_used_features(scope, case.build_events(scope, people), profiles)

    assert "os" in used_features
    used_attributes = {attribute for attribute, (features, _) in encoding.items() if used_features & features.keys()}
    assert used_attributes == encoding.keys() - barred_attributes
    expected = {feature: attribute for attribute in barred_attributes for feature in encoding[attribute][0]}
    assert {exclusion["feature"]: exclusion["attribute"] for exclusion in exclusions} == expected
