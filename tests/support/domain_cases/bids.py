"""The bids domain's input to the contract suite."""

import warnings

from marketrank.models import Bids, OutsideWindowWarning

from support.builders.bids import SIMILAR_KEYWORDS, generate_colliding_bids, make_bid, simulate_keyword
from support.domain_cases import DomainCase
from support.events import DAY_MS


def generate_events(rng):
    """Return colliding bids, bids that are older than the default window, and a keyword whose bidders get values."""
    expired_bids = [make_bid(0, "expired", 3, -40 * DAY_MS, keyword) for keyword in SIMILAR_KEYWORDS]
    equilibrium_bids, _ = simulate_keyword(rng.randrange(1000), interval_count=48)
    return {"bids": [*generate_colliding_bids(rng), *expired_bids, *equilibrium_bids]}


def compute_library_records(events):
    with warnings.catch_warnings(action="ignore", category=OutsideWindowWarning):
        bids = Bids(events["bids"])
    return {"bidder-values": bids.values(), "bid-tiers": [bids.tiers(keyword) for keyword in bids.keywords]}


CASE = DomainCase(generate_events, compute_library_records=compute_library_records)
