"""Ad events with colliding times, ids and line items, of which the oldest days are outside the window."""

import warnings

import numpy as np

from marketrank.models import Ads, AdsSettings, OutsideWindowWarning
from marketrank.models.stats.rounding import round_significant

from oracles import ad_rules
from support.builders.ad_campaigns import make_shop_event
from support.builders.event_generators import generate_ad_events
from support.domain_cases import DomainCase, FairnessCase

WINDOW_DAYS = 9


def generate_events(rng):
    return {"ad-events": generate_ad_events(rng, 500)}


def round_scores(records):
    scores = round_significant(np.array([record["score"] for record in records]), 6)
    return [record | {"score": score} for record, score in zip(records, scores.tolist(), strict=True)]


def compute_library_records(events):
    """Return all outputs except `user-scores`, whose `last_ts` the library omits."""
    with warnings.catch_warnings(action="ignore", category=OutsideWindowWarning):
        ads = Ads(events["ad-events"], settings=AdsSettings(window_days=WINDOW_DAYS))
    line_items = ads.line_items()
    item_keys = [(record["category"], record["advertiser_id"], record["line_item_id"]) for record in line_items]
    scope_keys = {key[:length] for key in item_keys for length in (1, 2, 3)}
    return {
        "line-item-scores": round_scores(line_items),
        "advertiser-scores": round_scores(ads.advertisers()),
        "segments": [ads.segments(*key) for key in sorted(scope_keys)],
    }


def build_campaign(category, people):
    """Spread `people` over advertisers of which the first learns its own rules, and the others inherit them."""
    events = []
    for user, (features, responded) in enumerate(people):
        advertiser_id = {0: "b", 1: "c"}.get(user % 20, "a")
        fields = {"category": category, "advertiser_id": advertiser_id, "line_item_id": advertiser_id}
        events.append(make_shop_event(user, features=features, **fields))
        if responded:
            events.append(make_shop_event(user, "conversion", **fields))
    return events


def list_used_features(category, events, _profiles):
    ads = Ads(events)
    records = [ads.segments(category, advertiser_id) for advertiser_id in (None, "a", "b", "new")]
    return set().union(*map(ad_rules.list_used_features, records)), records[0]["exclusions"]


CASE = DomainCase(
    generate_events,
    (f"ads.window_days={WINDOW_DAYS}",),
    compute_library_records,
    FairnessCase(build_campaign, list_used_features),
)
