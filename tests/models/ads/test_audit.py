"""`Ads.audit`: the groups' shares of the segments to target and to avoid."""

import json
import random

import pytest
from pytest import approx

from marketrank.models import Ads

from support.builders.ad_campaigns import draw_os, generate_campaign, make_shop_event
from support.builders.audiences import generate_proxy_campaign, index_groups, make_alternating_groups

GROUPS = make_alternating_groups(1200)


@pytest.fixture(scope="module")
def ads():
    return Ads(generate_proxy_campaign())


@pytest.fixture(scope="module")
def segments(ads):
    return {
        (segment["advertiser_id"], segment["line_item_id"], segment["verdict"]): segment
        for segment in ads.audit(GROUPS)["segments"]
    }


def test_a_proxy_with_a_harmless_name_is_flagged_in_every_scope_with_its_rule(segments):
    scopes = [(None, None), ("a0", None), ("a0", "l0"), ("a0", "l2"), ("a1", None), ("a1", "l1")]
    rules = {"target": "shelf = b", "avoid": "shelf = a"}
    expected = {(*scope, verdict): (text, True) for scope in scopes for verdict, text in rules.items()}
    assert {key: (segment["text"], segment["flagged"]) for key, segment in segments.items()} == expected


def test_of_the_features_in_a_flagged_rule_only_the_proxy_is_named():
    events = generate_campaign(
        3000,
        lambda rng: draw_os(rng) | {"shelf": rng.choice("ab")},
        lambda features: 0.5 if features == {"os": "ios", "shelf": "b"} else 0.03,
    )
    groups = {event["user_id"]: {"sex": event["features"]["shelf"]} for event in events if "features" in event}
    target = Ads(events).audit(groups)["segments"][0]
    assert sorted(target["text"].split(" and ")) == ["os = ios", "shelf = b"]
    assert target["proxy_features"] == ["shelf"]


def test_a_user_counts_once_however_many_pairs_they_have(segments):
    target = segments[None, None, "target"]
    assert (target["users"], target["rows"], target["audience_users"]) == (600, 1200, 1200)
    assert index_groups(target, "users") == {"f": 60, "m": 540}
    assert index_groups(target, "share") == {"f": 0.1, "m": 0.9}
    assert index_groups(target, "audience_share") == {"f": 0.5, "m": 0.5}
    assert index_groups(target, "ratio") == approx({"f": 1 / 9, "m": 9}, rel=1e-5)
    # The Wilson interval of 60 in 600. That of 120 in 1,200 would be 8.4% to 11.8%.
    bounds = [index_groups(target, field)["f"] for field in ("share_low", "share_high")]
    assert bounds == approx([0.0785, 0.1266], abs=1e-4)


def test_a_line_item_is_compared_with_its_own_audience(ads):
    groups = {f"u{user}": {"team": f"t{user % 3}"} for user in range(1200)}
    target = next(segment for segment in ads.audit(groups)["segments"] if segment["line_item_id"] == "l1")
    assert index_groups(target, "audience_users") == {"t0": 400, "t1": 400}
    assert not target["flagged"]


def test_groups_that_are_independent_of_the_features_are_not_flagged(ads):
    rng = random.Random(1)
    groups = {user_id: {name: rng.choice("abcde") for name in "wxyz"} for user_id in GROUPS}
    report = ads.audit(groups)
    rows = [row for segment in report["segments"] for each in segment["comparisons"] for row in each["groups"]]
    assert sum(row["p_value"] < 0.05 for row in rows) > 20
    assert (report["tests"], report["flagged"]) == (len(rows), 0)


def test_the_order_of_events_and_groups_changes_no_byte(ads):
    reversed_report = Ads(generate_proxy_campaign()[::-1] * 2).audit(dict(reversed(GROUPS.items())))
    assert json.dumps(reversed_report, allow_nan=False) == json.dumps(ads.audit(GROUPS))


@pytest.mark.parametrize("events", [[], [make_shop_event(0)]], ids=["no events", "no rules"])
def test_without_segments_there_is_nothing_to_audit(events):
    expected = {"listed_users": 2, "listed_without_events": 2 - len(events), "tests": 0, "flagged": 0, "segments": []}
    assert Ads(events).audit(make_alternating_groups(2)) == expected
