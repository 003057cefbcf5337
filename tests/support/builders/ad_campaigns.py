"""Generators of ad events whose conversions depend on known features, and shortcuts that score them."""

import random

from marketrank.models import Ads, AdsSettings

from oracles.golden import make_ad_event
from support.embedded import score_batches
from support.events import DAY_MS, START_MS

HOUR_MS = DAY_MS // 24
ADS_ONLY = ("domains=ads", "shards=1")
"""Settings under which the embedded runtime starts fastest."""
RATES_BY_OS = {"ios": 0.3, "android": 0.1, "linux": 0.02}


def score_ad_events(state_directory, events, *assignments):
    """Add `events` to the state, and return each output's lines of JSON."""
    return score_batches(state_directory, [("ad-events", events)], *ADS_ONLY, *assignments)


def learn_shop_record(events, **settings):
    """Return the library's `segments` record of the category `shop`."""
    return Ads(events, settings=AdsSettings(**settings)).segments("shop")


def index_segments(record, field="verdict"):
    """Return `field` of each segment by the segment's text, best segment first."""
    return {segment["text"]: segment[field] for segment in record["segments"]}


def list_verdicts(record):
    return list(index_segments(record).items())


def make_click(day, line_item_id="A", **fields):
    """Return a click of category `c` that costs 1, `day` days after START_MS."""
    return make_ad_event(START_MS + round(day * DAY_MS), "click", line_item_id, cost=1, **fields)


def make_conversion(day, value, event_id=None, line_item_id=None, **fields):
    """Return a conversion one hour after `make_click(day)`."""
    ts = START_MS + round(day * DAY_MS) + HOUR_MS
    return make_ad_event(ts, "conversion", line_item_id, value=value, event_id=event_id, **fields)


ORDER_EVENTS = (make_click(0), make_conversion(0, 50, "T1"))
"""A click on line item A, and the order T1 that is attributed to it."""


def make_shop_event(user, event_type="impression", ts=START_MS, **fields):
    scope = {"category": "shop", "advertiser_id": "a", "line_item_id": "l"}
    return {"ts": ts, "type": event_type, "user_id": f"u{user}"} | scope | fields


def generate_campaign(user_count, draw_features, get_probability, seed=1, **fields):
    """Give each user one impression with `draw_features(rng)`, and a conversion with `get_probability(features)`."""
    rng = random.Random(seed)
    events = []
    for user in range(user_count):
        features = draw_features(rng)
        events.append(make_shop_event(user, features=features, **fields))
        if rng.random() < get_probability(features):
            events.append(make_shop_event(user, "conversion", **fields))
    return events


def draw_os(rng):
    return {"os": rng.choice(["ios", "android", "linux"])}


def is_ios(features):
    return features["os"] == "ios"


def get_ios_probability(features):
    return 0.4 if is_ios(features) else 0


def draw_special_features(rng):
    """Draw features with quotes, non-Latin scripts, SQL keywords, lists, missing values and adjacent floats."""
    features = {
        'the "town"': rng.choice(["o'neil", "x' OR '1'='1", "東京", "Αθήνα", "a, b", "missing", "", None]),
        "größe": rng.choice([-1e-7, 0.1, 0.1 + 0.2, 16_777_216, 16_777_217, None]),
        "select": rng.sample(["a", "ab", "100%", "it's", "_"], rng.randrange(4)),
        "rare": f"r{int(rng.paretovariate(0.7))}",
    }
    return {name: value for name, value in features.items() if rng.random() < 0.95}


def get_special_probability(features):
    has_good_town = features.get('the "town"') in ("o'neil", "東京", None)
    has_good_size = features.get("größe") in (0.1 + 0.2, 16_777_216)
    has_good_entry = "it's" in features.get("select", ())
    return 0.02 + 0.25 * (has_good_town + has_good_size + has_good_entry)


def generate_tied_first_events():
    """Return events of 140 users whose first events tie. In the order of events, the first one always has `os` ios."""
    ios, linux, android = ({"features": {"os": name}} for name in ("ios", "linux", "android"))
    ties = [
        [ios, android, {}],  # Of copies of one event, the one with the greatest features counts.
        [ios | {"event_id": "1"}, android | {"event_id": "1"}],
        [ios | {"event_id": "10"}, linux | {"event_id": "9"}, android | {"event_id": "a"}],  # The least id is first.
        [ios, linux | {"event_id": "1"}],
        [android | {"event_id": "1"}, ios | {"event_id": "1"}, linux | {"event_id": "2"}],
        [linux | {"event_id": "1"}, {"event_id": "1", "type": "void"}, ios | {"event_id": "2"}],
        [linux | {"event_id": "1"}, ios | {"event_id": "2"}, linux | {"event_id": "1", "ts": START_MS + 1}],
    ]
    return [
        make_shop_event(f"tie{tie_index}-{user}", **fields)
        for tie_index, tie in enumerate(ties)
        for user in range(20)
        for fields in tie
    ]


def generate_line_item(advertiser_id, user_count, rates=RATES_BY_OS, item="1", value=20, delay_ms=0, seed=0):
    """Give each user one click on the line item `advertiser_id + item`, and a conversion at the rate of their `os`.

    The users have the keys of `rates` in turn. `value` is a number, or a dict of numbers by `os`.
    """
    rng = random.Random(f"{advertiser_id}{item}{seed}")
    line_item_id = advertiser_id + item
    events = []
    for user in range(user_count):
        os = list(rates)[user % len(rates)]
        fields = {"ts": START_MS, "category": "shop", "advertiser_id": advertiser_id, "line_item_id": line_item_id}
        fields |= {"user_id": f"{line_item_id}-{user}", "features": {"os": os}}
        events.append(fields | {"type": "click", "cost": 1})
        if rng.random() < rates[os]:
            order_value = value[os] if isinstance(value, dict) else value
            events.append(fields | {"type": "conversion", "ts": START_MS + delay_ms, "value": order_value})
    return events


def generate_three_advertisers():
    """Return a lendable category. Only advertiser a and its line item a1 have enough conversions to learn rules."""
    line_items = [("a", 3000, "1"), ("a", 60, "2"), ("b", 900, "1"), ("c", 300, "1")]
    return [event for name, count, item in line_items for event in generate_line_item(name, count, item=item)]


BACKTEST_RATES = {"ios": 0.4, "android": 0.1, "linux": 0.01}


def generate_backtest_campaign(
    get_probability=lambda os, ts: BACKTEST_RATES[os], draw_delay_ms=lambda rng: 0, user_count=4500, aliases=None
):
    """Spread one click per user evenly over 27 days and three advertisers.

    `aliases` renames the category `shop`, the feature `os` or its values. User ids look like spreadsheet formulas.
    """
    rng = random.Random(1)
    aliases = aliases or {}
    span_ms = 27 * DAY_MS
    events = []
    for user in range(user_count):
        [os] = rng.choices(list(BACKTEST_RATES), (2, 3, 5))
        ts = START_MS + user * span_ms // user_count
        fields = {
            "ts": ts,
            "category": aliases.get("shop", "shop"),
            "advertiser_id": f"a{user % 3}",
            "line_item_id": f"l{user % 6}",
            "user_id": f"=u{user}",
            "features": {aliases.get("os", "os"): aliases.get(os, os)},
        }
        events.append(fields | {"type": "click", "cost": 1})
        if rng.random() < get_probability(os, ts):
            conversion_ts = ts + draw_delay_ms(rng)
            if conversion_ts < START_MS + span_ms:
                events.append(fields | {"type": "conversion", "ts": conversion_ts, "value": 9})
    return events
