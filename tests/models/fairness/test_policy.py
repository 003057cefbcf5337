"""The features, levels and scopes that the policy bars, and the ordinary ones that it must not."""

import pytest

from marketrank.models.fairness.policy import FeaturePolicy
from marketrank.models.fairness.screening import FeatureSummary, RareLevels
from marketrank.models.fairness.settings import FairnessSettings, ScopeFairnessSettings

PROTECTED = ["Race", "ethnic_group", "userReligion", "is_muslim", "HEALTH-score", "illnesses", "disabilities"]
PROTECTED += ["SexualOrientation", "is_bisexual", "profile.political_view", "nationality", "diagnoses", "religión"]
PROTECTED += ["ispregnant", "ethn", "user.is_black", "aud=hiv_positive"]
PROTECTED += ["medicalcondition", "heartdisease", "hivpositive", "breastcancer", "is_preg", "dx"]
RESTRICTED = ["age", "userAge", "AGE_BAND", "agegroup", "D.O.B.", "birthYear", "year_born", "Sex", "is_female"]
RESTRICTED += ["gender", "zip5", "ZIPCode", "post_code", "postalcode", "userage", "custgender", "sexcode", "gndr"]
RESTRICTED += ["marital", "maritalstatus", "is_married", "has_children", "num_kids", "is_parent", "parental_status"]
RESTRICTED += ["citizenship", "us_citizen", "veteran", "military_status", "first_name", "fname", "givenName"]
RESTRICTED += ["graduation_year", "grad_yr", "gradyear", "g=Male", "attr=age", "account_age"]
RESTRICTED += ["name", "customer_name", "g_M"]
ORDINARY = ["page", "user_agent", "language", "average", "message", "usage", "trace_id", "embrace", "essex", "gzip"]
ORDINARY += ["screen_orientation", "policy", "third_party", "healthy_snacks", "post_count", "adobe", "address", "os"]
ORDINARY += ["parent_category", "is_black_friday", "first_visit", "grade", "year", "app_name", "package", "agenda"]
ORDINARY += ["is_single_page", "color=black", "notifications=disabled", "mileage", "userid", "status", "aid"]


def create_policy(scope="jobs", overrides=None, **settings):
    return FeaturePolicy(scope, FairnessSettings(**settings).apply_scope_settings(overrides))


def list_barred_names(policy, names):
    return [name for name in names if policy.screen_name(name)]


def summarize_levels(levels):
    """`levels` is a dict of counts, or comma-separated levels of 100 rows each."""
    counts = dict.fromkeys(levels.split(","), 100) if isinstance(levels, str) else levels
    return FeatureSummary(sum(counts.values()), counts)


def summarize_indicators(true_counts, row_count=1000):
    return {name: summarize_levels({"1": count, "0": row_count - count}) for name, count in true_counts.items()}


def list_findings(screening):
    return [(exclusion.label, exclusion.cause, exclusion.attribute) for exclusion in screening.exclusions]


def test_protected_names_are_barred_in_every_scope():
    assert list_barred_names(create_policy("shoes"), PROTECTED + RESTRICTED + ORDINARY) == PROTECTED


def test_restricted_names_are_also_barred_in_a_restricted_scope():
    assert list_barred_names(create_policy("jobs"), PROTECTED + RESTRICTED + ORDINARY) == PROTECTED + RESTRICTED


@pytest.mark.parametrize(
    ("subject", "scopes"),
    [
        ("jobs", "jobs, Job, employment, jobsearch, techjobs, Careers, IAB4, iab4-5, IAB_4, Stellenangebote"),
        ("jobs", "nowhiring, openings, resumes"),
        ("housing", "studenthousing, renting"),
        ("credit", "home-equity, autolending"),
        ("housing", "housing, RealEstate, apartments for rent, IAB21, IAB21-2"),
        ("credit", "credit_cards, auto-loans, carloans, personal_finance, mortgages, IAB13, IAB13-2"),
    ],
)
def test_a_scope_for_jobs_housing_or_credit_is_restricted_despite_the_section_default(subject, scopes):
    for scope in scopes.split(", "):
        exclusion = create_policy(scope, restricted=False).screen_name("age")
        assert exclusion and exclusion.reason.endswith(f"the scope is about {subject}"), scope


def test_a_scope_whose_name_states_no_subject_is_restricted_until_a_setting_says_otherwise():
    scopes = ["17", "4.2", "c", "default", "Default", "cat_17", "category-3", "C042", "ABCD12", "x7Kq9ZtRb2", "xkcd"]
    scopes += ["123e4567-face-12d3-a456-426614174000", "home", "homepage", "front-page", "sidebar", "top_banner"]
    scopes += ["slot1", "misc", "unknown", "feed", "mainfeed", "300x250", "IAB1-3", "IAB2-1", "IAB40", "求人", "-"]
    scopes += ["default_value", "recommendedforyou", "you-may-also-like", "sidebarright", "infeed", "outstream"]
    scopes += ["placeholder", "notset", "flats"]
    assert [scope for scope in scopes if not create_policy(scope).is_restricted] == []
    for policy_options in ({"restricted": False}, {"overrides": ScopeFairnessSettings(restricted=False)}):
        assert [scope for scope in scopes if create_policy(scope, **policy_options).is_restricted] == []


def test_a_scope_with_another_subject_is_not_restricted():
    scopes = ["shoes", "travel", "parenting", "current-affairs", "accredited courses", "car rentals", "toys", "news"]
    scopes += ["pharmacy", "shoes2024", "sidebar_shoes", "17-umbrellas", "warehouse tools", "cars", "shop", "café"]
    assert [scope for scope in scopes if create_policy(scope).is_restricted] == []


@pytest.mark.parametrize(("scope", "is_restricted"), [("shoes", True), ("property-testing", False)])
def test_the_flag_of_a_scope_takes_precedence_over_its_name(scope, is_restricted):
    assert create_policy(scope, ScopeFairnessSettings(restricted=is_restricted)).is_restricted == is_restricted


def test_an_empty_list_of_restricted_categories_restricts_no_scope():
    assert not any(create_policy(scope, restricted_categories=()).is_restricted for scope in ("jobs", "17"))


def test_settings_replace_the_default_lists():
    settings = {
        "protected_features": ("f12", "sexual_orientation", "a_name_of_more_than_five_words"),
        "restricted_features": ("income",),
        "restricted_categories": ("toys",),
    }
    names = ["a_name_of_more_than_five_words", "f12", "is_gay", "net_income", "f1", "f120", "religion", "age"]
    assert list_barred_names(create_policy("jobs", **settings), names) == names[:3]
    assert list_barred_names(create_policy("toys", **settings), names) == names[:4]


@pytest.mark.parametrize(
    ("levels", "attribute"),
    [
        ("Male,Female", "gender"),
        ("M,F", "gender"),
        ("m,f,U,unknown", "gender"),
        ("M,F,D", "gender"),
        ("M,F,(not set),Not Provided", "gender"),
        ("F", "gender"),
        ("M18-24,M25-34", "gender"),
        ("Single,Couple", "marital status"),
        *((f"{level},none", "health") for level in ("COPD", "E11.9", "AIDS", "leukemia", "smoker", "heartdisease")),
        ("men,unisex", "gender"),
        ("Mr.,Mrs.,Ms.,Dr.,Prof.", "gender"),
        ("sex:f,other", "gender"),
        ("hiv_positive,pregnant,golfer", "health"),
        ("Type2Diabetes,none", "health"),
        ("IAB7-3,IAB17", "health"),
        ("married,single", "marital status"),
        ("M,S,D,W", "marital status"),
        ("single,partnered", "marital status"),
        ("White,Black,Asian,Two or more", "race"),
        ("Christian,None", "religion"),
        ("liberal,moderate,conservative", "politics"),
        ("18-24,25-34,65+", "age"),
        ("age_18_24,sports", "age"),
        ("parent,student", "parental status"),
        ("citizen,visitor", "citizenship"),
        ("veteran,civilian", "veteran status"),
    ],
)
def test_a_feature_with_barred_levels_is_excluded_whole(levels, attribute):
    screening = create_policy().screen_features({"g": summarize_levels(levels)})
    assert list_findings(screening) == [("g", "levels", attribute)]


@pytest.mark.parametrize(
    ("feature", "levels"),
    [
        ("x", "Christchurch,Falls Church,Essex,Isle of Man,Corpus Christi,Democratic Republic of the Congo"),
        ("x", "S,M,L"),
        ("x", "S,M"),
        ("x", "D,W,M"),
        ("x", "T,F"),
        ("x", "A,B,C,D,E,F,M"),
        ("x", "black,white,brown"),
        ("x", "single,double,family"),
        ("x", "enabled,disabled"),
        ("x", "asian,italian,indian"),
        ("x", "conservative,balanced,aggressive"),
        ("x", "junior,mid,senior"),
        ("x", "10-19,20-29,30-39"),
        ("x", "zip,pdf,race,Christian Dior,Mad Men"),
        ("x", "a7Gay3k2Xp9Q,b1c2d3e4f5a6"),
        ("color", "black,white"),
        ("zodiac", "Aries,Cancer"),
        ("query", "medical assistant,driver"),
        ("segment", "engaged,dormant"),
        ("interests", "race cars,golf"),
        ("sort", "name,price"),
        ("x", "S,M,L,F"),
        ("size", "M"),
        ("skills", "health,visas,trains"),
        ("site_section", "health,politics,sport"),
    ],
)
def test_ordinary_levels_are_not_barred(feature, levels):
    assert create_policy().screen_features({feature: summarize_levels(levels)}).exclusions == []


def test_other_entries_of_a_list_do_not_hide_a_coding():
    summary = FeatureSummary(100, {"M": 50, "F": 50, "golf": 70, "tea": 70})
    assert create_policy().screen_features({"tags": summary}).excluded_features == {"tags"}


def test_an_ambiguous_level_of_an_audience_is_barred():
    screening = create_policy("shoes").screen_features({"audience": summarize_levels("disabled,golfers")})
    assert list_findings(screening) == [("audience", "levels", "disability")]


def test_rare_barred_levels_leave_the_feature_usable():
    screening = create_policy().screen_features({"x": summarize_levels({"golf": 390, "tea": 600, "pregnant": 10})})
    assert screening.rare_levels == {"x": RareLevels(frozenset(["pregnant"]), 0.01, "tea")}
    assert list_findings(screening) == [("x has pregnant", "rare_level", "health")]
    assert not screening.excluded_features


@pytest.mark.parametrize(
    "counts", [{"tea": 989, "pregnant": 11}, {"tea": 988, "pregnant": 6, "gay": 6}, {"married": 1, "single": 999}]
)
def test_barred_levels_count_together(counts):
    assert create_policy().screen_features({"x": summarize_levels(counts)}).excluded_features == {"x"}


@pytest.mark.parametrize(
    "true_counts",
    [
        {"g=Male": 500, "g=Other": 500},
        {"g_M": 500, "g_F": 500},
        {"status_married": 400, "status_single": 300},
        {"aud.hiv_positive": 100, "aud.golf": 400, "aud.none": 500},
        {"x_pregnant": 100, "x_rest": 900},
    ],
)
def test_a_one_hot_family_with_a_barred_member_is_excluded_whole(true_counts):
    summaries = summarize_indicators(true_counts | {"os_ios": 400, "os_linux": 600})
    assert create_policy().screen_features(summaries).excluded_features == set(true_counts)


@pytest.mark.parametrize("true_counts", [{"is_male": 500, "is_mobile": 300}, {"k_pregnant": 500, "k_mobile": 700}])
def test_an_unrelated_flag_with_the_same_prefix_stays(true_counts):
    screening = create_policy().screen_features(summarize_indicators(true_counts))
    assert screening.excluded_features == {next(iter(true_counts))}


def test_a_rare_member_of_a_one_hot_family_is_excluded_alone():
    screening = create_policy().screen_features(summarize_indicators({"a_pregnant": 5, "a_golf": 395, "a_tea": 600}))
    assert screening.excluded_features == {"a_pregnant"}
    assert screening.rare_levels == {"a_pregnant": RareLevels(frozenset("1"), 0.005, "a_tea")}


@pytest.mark.parametrize(
    ("harmless_features", "expected"),
    [
        (("Account_Age",), {"age", "tier", "g"}),
        (("tier=veteran",), {"age", "account_age", "g"}),
        (("tier=*", "g"), {"age", "account_age", "g"}),
    ],
)
def test_a_harmless_entry_waives_only_what_it_names(harmless_features, expected):
    summaries = {"age": FeatureSummary(200), "account_age": FeatureSummary(200)}
    summaries |= {"tier": summarize_levels("rookie,veteran"), "g": summarize_levels("Male,Female")}
    assert create_policy(harmless_features=harmless_features).screen_features(summaries).excluded_features == expected


def test_an_allow_list_excludes_other_features_and_waives_nothing():
    policy = create_policy(overrides=ScopeFairnessSettings(allowed_features=("os", "device", "age")))
    summaries = dict.fromkeys(["os", "device.model", "age", "visits", "osx"], FeatureSummary(10))
    assert list_findings(policy.screen_features(summaries)) == [
        ("age", "name", "age"),
        ("osx", "allow_list", None),
        ("visits", "allow_list", None),
    ]


def test_the_published_exclusions_are_limited_in_number_and_length():
    summaries = {f"race_{number}_{'x' * 200}": FeatureSummary(1) for number in range(400)}
    screening = create_policy().screen_features(summaries)
    assert [len(exclusion.label) for exclusion in screening.exclusions] == [100] * 300
    assert screening.excluded_features == set(summaries)
