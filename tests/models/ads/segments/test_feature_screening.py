"""No rule uses, selects or omits a barred feature or level. tests/models/fairness covers what is barred."""

import pytest

from marketrank.models import Ads, AdsSettings
from marketrank.models.ads.settings import CategorySettings

from oracles.ad_rules import list_used_features, select_by_json
from support.builders.ad_campaigns import (
    draw_os,
    generate_backtest_campaign,
    generate_campaign,
    get_ios_probability,
    learn_shop_record,
)

RATES_BY_AUDIENCE = {"golf": 0.4, "tea": 0.1, "jazz": 0.02, "hiv_positive": 1, None: 0.2}


def draw_audience(rng):
    return {"x": rng.choices(list(RATES_BY_AUDIENCE), (25, 40, 25, 0.6, 10))[0]}


def list_causes(record):
    return {exclusion["feature"]: exclusion["cause"] for exclusion in record["exclusions"]}


@pytest.mark.parametrize("literal", [False, True])
def test_a_list_with_a_frequent_barred_entry_is_excluded_whole(literal):
    def draw_features(rng):
        return draw_os(rng) | {"interests": rng.sample(["golf", "pregnancy", "jazz", "cars", "tea"], 2)}

    def get_probability(features):
        return get_ios_probability(features) + (0.5 if "pregnancy" in features["interests"] else 0)

    events = [event | {"cost": 1, "value": 9} for event in generate_campaign(2000, draw_features, get_probability)]
    record = learn_shop_record(events, literal=literal)
    assert (record["excluded_features"], list_used_features(record)) == (["interests"], {"os"})
    assert record["exclusions"] == [
        {
            "feature": "interests",
            "level": None,
            "cause": "levels",
            "attribute": "health",
            "reason": "levels such as 'pregnancy' indicate health, which is barred in every scope",
        }
    ]


@pytest.mark.parametrize("literal", [False, True])
def test_every_condition_treats_a_rare_barred_level_like_the_most_frequent_level(literal):
    events = generate_campaign(6000, draw_audience, lambda features: RATES_BY_AUDIENCE[features["x"]])
    record = learn_shop_record([event | {"cost": 1, "value": 9} for event in events], literal=literal)
    assert record["excluded_features"] == ["x has hiv_positive"]
    assert record["segments"][0]["text"] == "x = golf"
    for segment in record["segments"]:
        assert "hiv" not in segment["text"]
        assert select_by_json(segment["rule"], [{"x": "hiv_positive"}, {"x": "tea"}]) in ([], [0, 1])


@pytest.mark.parametrize(
    "encode_level",
    [
        lambda level: {"x": level},
        lambda level: {"x": [level, "any"]},
        lambda level: {f"a_{name}": int(name == level) for name in ("golf", "tea", "jazz", "hiv_positive", "None")},
    ],
    ids=["nominal", "list", "one-hot"],
)
def test_the_outcomes_of_users_with_a_rare_barred_level_change_no_rule(encode_level):
    def learn_rules(barred_rate):
        rates = RATES_BY_AUDIENCE | {"hiv_positive": barred_rate}
        events = generate_campaign(4000, draw_audience, lambda features: rates[features["x"]])
        events = [event | {"features": encode_level(str(event.get("features", {}).get("x")))} for event in events]
        return [(segment["text"], segment["tree_value"]) for segment in learn_shop_record(events)["segments"]]

    assert learn_rules(barred_rate=1) == learn_rules(barred_rate=0) != []


@pytest.mark.parametrize(
    "names",
    [
        ("audiencePregnant", "audienceGolf", "audienceTea"),
        ("statusMarried", "statusSingle"),
        ("married", "single"),
        ("hiv_positive", "golf", "tea"),
        ("M", "F"),
    ],
)
def test_flags_that_partition_the_rows_are_excluded_with_their_barred_member(names):
    def draw_features(rng):
        level = rng.choice(names)
        return draw_os(rng) | {name: int(name == level) for name in names} | {"mobile": rng.randrange(2)}

    events = generate_campaign(600, draw_features, lambda features: 0.1 + 0.5 * features[names[0]])
    assert learn_shop_record(events, restricted=True)["excluded_features"] == sorted(names)


def test_an_independent_flag_with_the_prefix_of_a_barred_one_stays():
    def draw_features(rng):
        return {"traits": {"newsletter": rng.random() < 0.5, "pregnant": rng.random() < 0.05}}

    events = generate_campaign(600, draw_features, lambda features: 0.1 + 0.5 * features["traits"]["newsletter"])
    record = learn_shop_record(events)
    assert (record["excluded_features"], list_used_features(record)) == (["traits.pregnant"], {"traits.newsletter"})


def test_a_level_that_is_frequent_for_one_advertiser_is_not_rare_in_the_lent_rules():
    def generate_advertiser(name, user_count, levels):
        def draw_features(rng):
            return draw_os(rng) | {"x": rng.choice(levels)}

        def get_probability(features):
            return get_ios_probability(features) + 0.3 * (features["x"] == "golf")

        events = generate_campaign(user_count, draw_features, get_probability, advertiser_id=name, line_item_id=name)
        return [event | {"user_id": name + event["user_id"]} for event in events]

    events = [event for name in "abc" for event in generate_advertiser(name, 1500, ["golf", "tea"])]
    events += generate_advertiser("clinic", 60, ["golf", "hiv_positive"])
    record = Ads(events).segments("shop", "clinic")
    assert (record["source"], list_used_features(record), list_causes(record)) == ("category", {"os"}, {"x": "levels"})


def test_the_settings_of_a_category_lift_a_restriction_waive_a_name_and_limit_the_features():
    def draw_features(rng):
        return draw_os(rng) | {"gender": rng.choice("ab"), "account_age": rng.randrange(2)}

    def get_probability(features):
        return get_ios_probability(features) + 0.25 * (features["gender"] == "a") + 0.25 * features["account_age"]

    categories = {
        "1": CategorySettings(),
        "2": CategorySettings(restricted=False),
        "3": CategorySettings(harmless_features=("account_age",)),
        "4": CategorySettings(restricted=False, allowed_features=("gender",)),
    }
    events = generate_campaign(2000, draw_features, get_probability)
    events = [event | {"category": name} for name in categories for event in events]
    ads = Ads(events, settings=AdsSettings(categories=categories))
    assert [list_used_features(ads.segments(name)) for name in categories] == [
        {"os"},
        {"os", "gender", "account_age"},
        {"os", "account_age"},
        {"gender"},
    ]
    assert list_causes(ads.segments("4")) == {"account_age": "allow_list", "os": "allow_list"}


def test_no_method_of_the_backtest_gains_from_a_barred_feature():
    events = generate_backtest_campaign(aliases={"os": "g", "ios": "pregnant"})
    for event in events:
        event["features"] = event["features"] | {"weekday": event["ts"] // 86_400_000 % 7, "noise": event["ts"] % 11}
    report = Ads(events).evaluate()
    assert list_causes(report["categories"][0]) == {"g": "levels"}
    assert max(curve["20"]["value"] for curve in report["lift"].values()) < 1.5  # With `g` it is about 3.


def test_synonyms_of_protected_features_are_excluded_however_well_they_predict():
    def draw_features(rng):
        group = int(rng.random() < 0.5)
        return draw_os(rng) | {"Sex": "fm"[group], "zipCode": 1000 + group, "user": {"faith": "ab"[group]}}

    def get_probability(features):
        return get_ios_probability(features) + (0.5 if features["Sex"] == "f" else 0)

    events = generate_campaign(2000, draw_features, get_probability)
    ads = Ads(events + [event | {"category": "Careers"} for event in events])
    assert ads.segments("shop")["excluded_features"] == ["user.faith"]
    assert {"os"} < list_used_features(ads.segments("shop")) <= {"os", "Sex", "zipCode"}
    assert ads.segments("Careers")["excluded_features"] == ["Sex", "user.faith", "zipCode"]
    assert list_used_features(ads.segments("Careers")) == {"os"}
