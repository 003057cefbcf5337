"""Reputation as a feature of the rules."""

import random
import sqlite3
from contextlib import closing

import pytest

from marketrank.models import Ads

from oracles import reference
from support.builders.ad_campaigns import learn_shop_record, make_shop_event
from support.events import DAY_MS, START_MS

DAY_COUNT = 8
BASE_RATE = 0.04


def generate_returning_users(loyal_rate, user_count=1500, **extra_features):
    """Each user clicks six line items. Every tenth user converts at `loyal_rate`, and ios doubles anyone's rate."""
    rng = random.Random(1)
    events = []
    for user in range(user_count):
        features = {"os": rng.choice(["ios", "linux"])} | extra_features
        rate = BASE_RATE if user % 10 else loyal_rate
        if features["os"] == "ios":
            rate *= 2
        for item in range(6):
            fields = {"ts": START_MS + rng.randrange(DAY_COUNT * DAY_MS), "line_item_id": f"l{item}"}
            events.append(make_shop_event(user, "click", cost=1, features=features, **fields))
            if rng.random() < rate:
                value = rng.randrange(1, 50)
                events.append(make_shop_event(user, "conversion", value=value, features=features, **fields))
    return events


@pytest.fixture(scope="module")
def events():
    return generate_returning_users(0.45, Reputation="high")


@pytest.fixture(scope="module")
def ads(events):
    return Ads(events)


def select_users_of_day(events, day_start_ms, segments):
    """Return the users that each segment's SQL selects among a day's clicks, given the oracle's earlier scores."""
    scores = reference.compute_ads_scores([event for event in events if event["ts"] < day_start_ms])["user-scores"]
    score_rows = [(*key, float(f"{record['score']:.4g}")) for key, record in scores.items()]
    score_rows.append(("toys", "u1", 9))  # The join must ignore other categories.
    click_rows = [
        (event["user_id"], event["features"]["os"])
        for event in events
        if event["type"] == "click" and 0 <= event["ts"] - day_start_ms < DAY_MS
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (user_id, os); CREATE TABLE user_scores (category, user_id, score)")
        database.executemany("INSERT INTO t VALUES (?, ?)", click_rows)
        database.executemany("INSERT INTO user_scores VALUES (?, ?, ?)", score_rows)
        queries = (f"SELECT user_id FROM t {segment['join'] or ''} WHERE {segment['sql']}" for segment in segments)
        return [set(database.execute(query)) for query in queries]


def test_reputation_is_renamed_if_a_feature_has_its_name(ads):
    assert ads.segments("shop")["reputation_feature"] == "marketrank_reputation"


def test_only_a_segment_that_requires_a_reputation_is_retargeting(ads):
    best, *_, worst = ads.segments("shop")["segments"]
    assert (best["verdict"], best["retargeting"], worst["retargeting"]) == ("target", True, False)


def test_the_sql_joined_with_the_scores_from_before_each_day_selects_the_reach(ads, events):
    segments = ads.segments("shop")["segments"]
    assert any(segment["join"] for segment in segments)
    by_day = [select_users_of_day(events, START_MS + day * DAY_MS, segments) for day in range(DAY_COUNT)]
    reaches = [len(set().union(*users_by_day)) for users_by_day in zip(*by_day, strict=True)]
    assert reaches == [segment["reach"] for segment in segments]


@pytest.mark.parametrize("user_id", ["u0", "u1", "u2", "u10"])
def test_match_uses_the_users_score_as_reputation(ads, user_id):
    has_score = any(record["user_id"] == user_id for record in ads.users())
    assert ads.match("shop", user_id=user_id)["retargeting"] == has_score


def test_the_order_and_duplicates_of_events_change_no_record_with_reputation(ads, events):
    shuffled_ads = Ads(random.Random(2).sample(events + events[:2000], len(events) + 2000))
    for ids in [(), ("a",), ("a", "l3")]:
        assert shuffled_ads.segments("shop", *ids) == ads.segments("shop", *ids)


def test_reputation_is_unused_if_past_conversions_predict_nothing():
    record = learn_shop_record(generate_returning_users(BASE_RATE, user_count=6000))
    assert (list(record["importances"]), record["reputation_feature"]) == (["os"], None)


def test_reputation_is_unused_if_disabled(events):
    record = learn_shop_record(events, reputation=False)
    assert (list(record["importances"]), record["reputation_feature"]) == (["os"], None)
