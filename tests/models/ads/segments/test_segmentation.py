"""The rules that are learned from campaigns whose conversions follow a simple, known rule."""

import pytest

from marketrank.models.ads.segments import training_sample

from oracles import reference
from oracles.ad_rules import assert_rules_select_their_reach, list_used_features
from support.builders.ad_campaigns import (
    draw_os,
    draw_special_features,
    generate_campaign,
    generate_line_item,
    get_ios_probability,
    get_special_probability,
    is_ios,
    learn_shop_record,
    list_verdicts,
    make_shop_event,
)


@pytest.mark.parametrize("noise", [0, 1])
def test_if_only_ios_converts_the_rule_is_os_equals_ios(noise):
    events = generate_campaign(2000, lambda rng: draw_os(rng) | {"n": noise * rng.randrange(50)}, is_ios)
    record = learn_shop_record(events)
    assert list_verdicts(record) == [("os = ios", "target"), ("os != ios", "avoid")]
    assert record["segments"][0]["rule"] == [{"feature": "os", "op": "=", "missing": False, "values": ["ios"]}]
    assert record["segments"][0]["sql"] == "COALESCE(CAST(\"os\" AS TEXT), '') = 'ios'"
    assert (record["importances"], record["source"], record["reason"]) == ({"os": 1}, "category", None)


@pytest.mark.parametrize("ages", [[30], range(18, 70)])
def test_if_only_unknown_ages_convert_the_rule_is_age_is_missing(ages):
    def draw_age(rng):
        return {"age": rng.choice(ages)} if rng.random() < 0.7 else rng.choice([{}, {"age": None}, {"age": ""}])

    record = learn_shop_record(generate_campaign(2000, draw_age, lambda features: 0 if features.get("age") else 0.5))
    assert list_verdicts(record) == [("age is missing", "target"), ("age is not missing", "avoid")]


def test_nested_objects_give_dotted_names():
    events = generate_campaign(
        1000, lambda rng: {"device": draw_os(rng)}, lambda features: get_ios_probability(features["device"])
    )
    assert list_verdicts(learn_shop_record(events))[0] == ("device.os = ios", "target")


def test_the_version_depends_on_the_rules_and_not_on_their_statistics():
    def learn_version(os, rate):
        events = generate_campaign(900, draw_os, lambda features: rate if features["os"] == os else 0)
        return learn_shop_record(events)["version"]

    assert learn_version("ios", 0.4) == learn_version("ios", 0.8) != learn_version("linux", 1)


@pytest.mark.parametrize("seed", range(10))
def test_pure_noise_gives_no_target(seed):
    def draw_features(rng):
        return draw_os(rng) | {"age": rng.randrange(18, 70), "town": f"t{rng.randrange(60)}"}

    record = learn_shop_record(generate_campaign(3000, draw_features, lambda _: 0.1, seed))
    assert record["segments"]
    assert "target" not in [segment["verdict"] for segment in record["segments"]]


def test_rules_select_their_reach_with_special_characters_lists_missing_values_and_values_on_a_threshold():
    events = generate_campaign(8000, draw_special_features, get_special_probability)
    record = learn_shop_record(events)
    assert list_used_features(record) >= {'the "town"', "größe", "select"}
    conditions = [condition for segment in record["segments"] for condition in segment["rule"]]
    assert {condition.get(side) for condition in conditions for side in ("above", "at_most")} == {None, 0.1, 16_777_216}
    assert_rules_select_their_reach(record, reference.list_edges(events)["shop"])


def test_a_feature_whose_levels_would_not_fit_in_a_kafka_message_is_dropped():
    def draw_features(rng):
        return draw_os(rng) | {"agent": f"{rng.randrange(40):02}" * 5000}

    def get_probability(features):
        return get_ios_probability(features) + (0.5 if features["agent"] < "20" else 0)

    assert list_used_features(learn_shop_record(generate_campaign(2000, draw_features, get_probability))) == {"os"}


def test_features_whose_names_differ_only_by_case_are_excluded():
    clicks = [make_shop_event(user, "click", os=user % 2, OS=user % 3, x=user % 4) for user in range(600)]
    record = learn_shop_record(clicks + [click | {"type": "conversion"} for click in clicks[::2]])
    assert (record["excluded_features"], list(record["importances"])) == (["OS", "os"], ["x"])


def test_sampling_keeps_the_tree_values_on_the_scale_of_all_rows(monkeypatch):
    # Linux converts above the mean of all rows (0.085), but below that of a sample with equally many of each label.
    monkeypatch.setattr(training_sample, "MAX_ROWS_PER_LABEL", 1000)
    rates = {"android": 0.01, "linux": 0.14, "ios": 0.5}
    events = generate_campaign(
        20_000, lambda rng: {"os": rng.choices(list(rates), (7, 2, 1))[0]}, lambda features: rates[features["os"]]
    )
    expected = [("os = ios", "target"), ("os = linux", "target"), ("os = android", "avoid")]
    assert list_verdicts(learn_shop_record(events)) == expected


@pytest.mark.parametrize(
    ("user_count", "draw_features", "rate", "expected_reason"),
    [
        pytest.param(500, draw_os, 0, "0 conversions", id="no conversions"),
        pytest.param(1, draw_os, 1, "rules need 30", id="one user"),
        pytest.param(500, draw_os, 1, "too few do not", id="everyone converts"),
        pytest.param(500, lambda _: None, 0.3, "no usable feature", id="no features"),
        pytest.param(500, lambda _: {"os": "ios"}, 0.3, "no usable feature", id="one constant feature"),
        pytest.param(500, lambda rng: {"race": rng.choice("ab")}, 0.3, "no usable feature", id="a protected feature"),
        pytest.param(10_000, lambda rng: {"id": f"x{rng.random()}"}, 0.3, "too rare", id="10,000 distinct values"),
    ],
)
def test_insufficient_data_gives_a_reason_and_no_segments(user_count, draw_features, rate, expected_reason):
    record = learn_shop_record(generate_campaign(user_count, draw_features, lambda _: rate))
    assert expected_reason in record["reason"]
    assert (record["segments"], record["reach_curve"], record["importances"]) == ([], [], {})


def test_10_000_distinct_values_do_not_hide_a_real_rule():
    def draw_features(rng):
        return draw_os(rng) | {"id": f"x{rng.random()}", "n": rng.random()}

    record = learn_shop_record(generate_campaign(10_000, draw_features, get_ios_probability))
    assert record["segments"]
    assert "id" not in list_used_features(record)
    assert all(text.startswith("os = ios") == (verdict == "target") for text, verdict in list_verdicts(record))


def test_beyond_the_feature_limit_the_most_frequent_features_are_kept():
    events = generate_campaign(1000, lambda rng: draw_os(rng) | {f"f{rng.randrange(400)}": 1}, is_ios)
    assert list_verdicts(learn_shop_record(events))[0] == ("os = ios", "target")


@pytest.mark.parametrize(("is_literal", "expected_rule"), [(False, "os = ios"), (True, "os = android")])
def test_literal_rules_follow_roi_and_default_rules_follow_conversions(is_literal, expected_rule):
    events = generate_line_item("a", 3000, value={"ios": 1, "android": 100, "linux": 1})
    assert learn_shop_record(events, literal=is_literal)["segments"][0]["text"] == expected_rule
