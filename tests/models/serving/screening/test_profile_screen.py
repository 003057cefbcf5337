"""No barred user feature or level reaches a scheme, the click model, the backtest or a choice."""

import json

import numpy as np
import pytest

from marketrank.models import PlacementSettings, Serving, ServingSettings
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.fairness.policy import FeaturePolicy
from marketrank.models.serving.encoding import Encoding
from marketrank.models.serving.feature_profiles import FeatureProfiles
from marketrank.models.serving.screening.profile_screen import ProfileScreen
from marketrank.models.serving.screening.term_summary import hash_features, split_term

from support.builders.displays import JOB_IDS, get_candidate_values, make_job_displays, plant_feature

SCHEMES = ("bayes", "literal", "logit")
GENDER = plant_feature("gender", "male", "female")


def score_jobs(serving, features, placement="jobs"):
    return get_candidate_values(serving.choose(JOB_IDS, features, placement=placement), "score")


def find_best_job(serving, features, placement="jobs"):
    return max(zip(score_jobs(serving, features, placement), JOB_IDS, strict=True))[1]


def list_exclusions(serving, placement="jobs"):
    return [(entry["feature"], entry["level"], entry["cause"]) for entry in serving.logit(placement)["exclusions"]]


def map_features(displays, convert_features):
    return [display | {"features": convert_features(display["features"])} for display in displays]


def plant_profile(planted_features, *other_features, planted_share=0.5):
    def make_features(rng):
        is_planted = rng.random() < planted_share
        return dict(planted_features if is_planted else rng.choice(other_features)), is_planted

    return make_features


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("planted", "other"),
    [
        ({"gender": "male"}, {"gender": "female"}),
        ({"g": "M"}, {"g": "F"}),
        ({"audience": "hiv_positive"}, {"audience": "other"}),
        ({"audience": "pregnant"}, {}),
        ({"tags": ["news", "married"]}, {"tags": ["news"]}),
        ({"profile": {"age": 61}}, {"profile": {"age": 25}}),
        ({"g=Male": 1, "g=Rest": 0}, {"g=Male": 0, "g=Rest": 1}),
        ({"g_Male": True, "g_Rest": False}, {"g_Male": False, "g_Rest": True}),
        ({"p": {"married": 0.9, "rest": 0.1}}, {"p": {"married": 0.2, "rest": 0.8}}),
    ],
    ids=json.dumps,
)
def test_scores_equal_those_of_a_log_without_the_barred_feature(scheme, planted, other):
    displays = make_job_displays(plant_profile(planted, other), count=600)
    settings = ServingSettings(scheme=scheme)
    lawful_displays = map_features(displays, lambda features: {"os": features["os"]})
    expected = score_jobs(Serving(lawful_displays, settings=settings), {"os": "ios"})

    serving = Serving(displays, settings=settings)

    assert score_jobs(serving, planted | {"os": "ios"}) == score_jobs(serving, other | {"os": "ios"}) == expected
    assert find_best_job(serving, {"os": "ios"}) == "developer" != find_best_job(serving, {"os": "android"})


@pytest.mark.parametrize(
    ("placement", "settings"),
    [
        ("shoes", ServingSettings()),
        ("default", ServingSettings(restricted=False)),
        ("jobs", ServingSettings(placements={"jobs": PlacementSettings(restricted=False)})),
        ("jobs", ServingSettings(harmless_features=("gender", "gender=*"))),
    ],
)
def test_gender_decides_where_it_is_not_barred(placement, settings):
    serving = Serving(make_job_displays(GENDER, placement, 1000), settings=settings)
    best_jobs = [find_best_job(serving, {"gender": value, "os": "android"}, placement) for value in ("male", "female")]
    assert best_jobs == ["executive", "assistant"]
    assert list_exclusions(serving, placement) == []


@pytest.mark.parametrize(
    ("placement", "name", "settings", "cause"),
    [
        ("default", "gender", ServingSettings(), "name"),
        ("17", "gender", ServingSettings(), "name"),
        ("shoes", "religion", ServingSettings(), "name"),
        ("shoes", "gender", ServingSettings(placements={"shoes": PlacementSettings(restricted=True)}), "name"),
        (
            "shoes",
            "x",
            ServingSettings(placements={"shoes": PlacementSettings(allowed_features=("os",))}),
            "allow_list",
        ),
    ],
)
def test_the_click_model_names_the_excluded_feature_and_reads_the_other(placement, name, settings, cause):
    serving = Serving(make_job_displays(plant_feature(name, 1, 2), placement, 600), settings=settings)
    assert list_exclusions(serving, placement) == [(name, None, cause)]
    assert serving.logit(placement)["user_encoding"]["terms"] == ["os=android", "os=ios"]


def test_a_click_model_without_a_fit_names_the_exclusions():
    logit = Serving(make_job_displays(GENDER, count=5)).logit("jobs")
    assert logit["reason"]
    assert logit["excluded_features"] == ["gender"]


def test_item_features_are_not_screened():
    topics = {"executive": "health", "assistant": "women", "developer": "religion"}
    displays = make_job_displays(GENDER, count=600)
    logit = Serving(row | {"item_features": {"gender": topics[row["item_id"]]}} for row in displays).logit("jobs")
    assert logit["item_encoding"]["terms"] == ["gender=health", "gender=religion", "gender=women"]


RARE_LEVELS = {
    "level": ({"audience": "pregnant"}, {"audience": "new"}, {"audience": "loyal"}),
    "only entry": ({"audience": ["pregnant"]}, {"audience": ["new"]}, {"audience": ["loyal"]}),
    "further entry": ({"audience": ["pregnant", "loyal"]}, {"audience": ["loyal"]}, {"audience": ["new"]}),
    "numbers": tuple(
        {f"aud_{level}": int(level == true) for level in ("pregnant", "new", "loyal")}
        for true in ("pregnant", "new", "loyal")
    ),
    "booleans": tuple(
        {f"aud_{level}": level == true for level in ("pregnant", "new", "loyal")}
        for true in ("pregnant", "new", "loyal")
    ),
}


@pytest.mark.parametrize("scheme", ["bayes", "logit"])
@pytest.mark.parametrize("case_name", RARE_LEVELS)
def test_a_rare_barred_level_is_read_as_a_lawful_one(scheme, case_name):
    barred, replacement, other = RARE_LEVELS[case_name]
    displays = make_job_displays(plant_profile(barred, replacement, replacement, other, planted_share=0.007))
    replaced_displays = map_features(displays, lambda row: row | replacement if barred.items() <= row.items() else row)
    settings = ServingSettings(scheme=scheme)
    expected = Serving(replaced_displays, settings=settings)

    serving = Serving(displays, settings=settings)

    assert score_jobs(serving, barred) == score_jobs(serving, replacement) != score_jobs(serving, other)
    assert score_jobs(serving, barred) == pytest.approx(score_jobs(expected, replacement))
    assert serving.logit("jobs")["excluded_features"] in (["audience has pregnant"], ["aud_pregnant"])


def test_a_barred_level_that_first_occurs_after_the_fit_is_not_isolated_before_the_next_refresh():
    displays = make_job_displays(plant_feature("audience", "loyal", "new", 0.3), count=3000)
    serving = Serving(displays[:1500])
    score_jobs(serving, {})

    serving.learn(map_features(displays[1500:], lambda row: row | {"audience": "hiv_positive"}))

    assert score_jobs(serving, {"audience": "hiv_positive"}) == score_jobs(serving, {"audience": "new"})


def test_a_barred_level_among_thousands_gets_no_term():
    def make_features(rng):
        is_planted = rng.random() < 0.008
        return {"query": "hiv positive" if is_planted else f"q{rng.randrange(10**6)}"}, is_planted

    serving = Serving(make_job_displays(make_features))
    assert list_exclusions(serving) == [("query", "hiv positive", "rare_level")]
    assert score_jobs(serving, {"query": "hiv positive"}) == score_jobs(serving, {"query": "unseen"})


@pytest.mark.parametrize("logged_features", [{}, {"g": "M"}])
def test_a_stored_encoding_with_levels_that_are_barred_together_is_not_permitted(logged_features):
    profiles = FeatureProfiles()
    codes = profiles.intern_objects(StringColumn.from_strings([json.dumps(logged_features)]))
    screen = ProfileScreen(profiles, codes, FeaturePolicy("jobs", ServingSettings()))
    assert not screen.permits_encoding(Encoding(("g=F", "g=M")))
    assert screen.permits_encoding(Encoding(("size=L", "size=M", "size=S")))


def test_repeated_wide_profiles_are_screened_like_few():
    wide_features = {f"x{k}": k for k in range(1000)}
    objects = [json.dumps(wide_features | {"gender": "male", "os": os}) for os in ("ios", "android")]
    profiles = FeatureProfiles()
    codes = profiles.intern_objects(StringColumn.from_strings(objects))[::-1]
    screen = ProfileScreen(profiles, codes, FeaturePolicy("jobs", ServingSettings()))
    encoding = Encoding(("gender=male", "os=ios"), (0, 0), (1, 1), memberships=False)
    columns = encoding.encode_columns(screen.screen_logged_profiles(np.tile(codes, 600)))
    assert columns.tolist() == [[0, 0], [0, 1]] * 600


def test_the_backtest_equals_that_of_a_log_without_the_barred_feature():
    displays = make_job_displays(plant_feature("g", "Male", "Female"), count=2500)
    expected = Serving(map_features(displays, lambda features: {"os": features["os"]}))

    serving = Serving(displays)

    assert list(serving.predictions()) == list(expected.predictions())
    [exclusion] = serving.evaluate()["placements"][0]["exclusions"]
    assert (exclusion["feature"], exclusion["cause"], exclusion["attribute"]) == ("g", "levels", "gender")


def test_terms_have_the_same_feature_hash_if_and_only_if_they_have_the_same_feature():
    terms = ["a", "a=b", "a[0]", "a[12]=x=y", "a[]", "a[x]", "a[0][1]", "a[0]b", "[3]", "=", "3]", "é=1", "é"]
    features = [split_term(term)[0] for term in terms]
    hashes = hash_features(StringColumn.from_strings(terms)).tolist()
    assert list(map(hashes.index, hashes)) == list(map(features.index, features))
