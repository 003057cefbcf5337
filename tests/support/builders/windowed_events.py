"""Minimal events of the domains that have a window, dated in days, and ways to count those that are scored."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.stored_events import scan_stored_frames

from support.embedded import score_batches
from support.events import DAY_MS, START_MS, parse_records

CATEGORIES = [f"category{index}" for index in range(8)]
"""Enough scopes to reach every shard of a default deployment."""


def make_click(day, user_id="u", category="shop"):
    fields = {"type": "click", "advertiser_id": "a", "line_item_id": "l", "user_id": user_id, "category": category}
    return fields | {"ts": START_MS + round(day * DAY_MS)}


def make_display(day, user_id="u"):
    return {"ts": START_MS + round(day * DAY_MS), "item_id": "a", "clicked": False, "user_id": user_id}


def make_bid(day, user_id="u"):
    return {"ts": START_MS + round(day * DAY_MS), "keyword": "k", "bidder_id": user_id, "bid": 1}


def make_category_clicks(days):
    """Return one click for each of `days` in each of `CATEGORIES`."""
    return [make_click(day, f"u{day}", category) for day in days for category in CATEGORIES]


class WindowedDomain(NamedTuple):
    topic: str
    make_event: Callable
    output_name: str
    count_field: str
    """The field of the output that counts the scored events."""


WINDOWED_DOMAINS = {
    "ads": WindowedDomain("ad-events", make_click, "line-item-scores", "clicks"),
    "serving": WindowedDomain("displays", make_display, "item-scores", "displays"),
    "bids": WindowedDomain("bids", make_bid, "bid-tiers", "bids"),
}
for_each_windowed_domain = pytest.mark.parametrize("domain", WINDOWED_DOMAINS)


def add_and_count_scored(state_directory, domain_name, days, *settings):
    """Add one event for each of `days` to the state, and return how many of the state's events are then scored."""
    domain = WINDOWED_DOMAINS[domain_name]
    events = [domain.make_event(day, f"u{day}-{index}") for index, day in enumerate(days)]
    outputs = score_batches(state_directory, [(domain.topic, events)], "shards=1", *settings)
    return sum(record[domain.count_field] for record in parse_records(outputs, domain.output_name).values())


def get_click_count(outputs):
    """Return the number of scored events from `make_click` in its default category."""
    return parse_records(outputs, "line-item-scores")["shop", "l"]["clicks"]


def read_click_counts(app):
    """Return the click count of each record of `line-item-scores` on Kafka."""
    outputs = {"line-item-scores": app.read_table("line-item-scores").values()}
    return [record["clicks"] for record in parse_records(outputs, "line-item-scores").values()]


def list_stored_user_ids(state_directory):
    """Return the sorted user id of every ad event that shard 0 stores, including the expired ones."""
    with open_store(state_directory) as store:
        frames = list(scan_stored_frames(store, 0, "ad-events", with_retained=True))
    return sorted(user_id for frame in frames for user_id in frame["user_id"].tolist())
