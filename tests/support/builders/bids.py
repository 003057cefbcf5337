"""Builders of bid events."""

import numpy as np

from marketrank.models.bids.simulator import simulate_auctions

from support.events import START_MS
from support.web.dashboard import MARKUP

INTERVAL_MS = 900_000
SIMILAR_KEYWORDS = ["keyword", 'keyword"', "keyword\\", 'keyword",', f"{MARKUP}#?%41&"]
"""Keywords whose encoded keys share a prefix, or which need escaping in JSON, HTML or a URL."""


def make_bid(interval, bidder_id, price, offset_ms=0, keyword="k"):
    ts = START_MS + interval * INTERVAL_MS + offset_ms
    return {"ts": ts, "keyword": keyword, "bidder_id": bidder_id, "bid": price}


def convert_to_bid_events(prices):
    """Return the events of `prices`, which is by interval and bidder with NaN for no bid. Bidder 3 has the id b03."""
    return [
        make_bid(int(interval), f"b{bidder:02}", round(prices[interval, bidder], 6))
        for interval, bidder in np.argwhere(~np.isnan(prices))
    ]


def simulate_keyword(seed, *arguments, **options):
    """Return the events and the truth of `simulate_auctions`, on the keyword `k`."""
    prices, truth = simulate_auctions(np.random.default_rng(seed), *arguments, **options)
    return convert_to_bid_events(prices), truth


def generate_colliding_bids(rng):
    """Return bids on `SIMILAR_KEYWORDS`, with many ties, duplicates and repeated bids in one interval."""
    bidder_ids = [MARKUP, "=1+1", "é"]
    return [
        make_bid(rng.randrange(6), rng.choice(bidder_ids), rng.choice([0.1, 0.2, 0.3, 7]), rng.randrange(3), keyword)
        for keyword in SIMILAR_KEYWORDS * 40
    ]


def get_float_column(records, field):
    """Return `field` of each record as an array, with NaN for None."""
    return np.array([record[field] for record in records], float)
