"""Builders of rating events for the tests of the ratings domain."""

import json
from functools import cache

from marketrank.models.ratings.simulator import simulate_events
from marketrank.streams.inputs.json_encoding import encode_simulated_events

from support.events import DAY_MS, DOMAINS, START_MS

NEVER_AGAIN = 255
LATER_OFFSET_MS = 100 * DAY_MS
"""A rating at this offset is newer than every simulated one."""


def make_rating(user_id, item_id, rating, offset_ms=0, **fields):
    return {"ts": START_MS + offset_ms, "user_id": user_id, "item_id": item_id, "rating": rating, **fields}


def make_pairs(user_id, item_ids):
    return [{"user_id": user_id, "item_id": item_id} for item_id in item_ids]


def simulate_ratings(event_count, seed=1, **options):
    """Return simulated ratings as dicts, and the simulator's truth."""
    simulation = simulate_events(event_count, seed, **options)
    rows = zip(*(column.tolist() for column in simulation.columns.values()), strict=True)
    return [dict(zip(simulation.columns, row, strict=True)) for row in rows], simulation.truth


@cache
def get_star_ratings():
    """Return 6,000 simulated ratings of rank 2, by the users u000 to u150. Callers must not modify them."""
    return simulate_ratings(6000, rank=2)[0]


def make_colliding_ratings(event_count, seed):
    """Return ratings with three at each time, some "never again", and a catalog that is too small for a cutoff."""
    [(_, lines)] = encode_simulated_events(DOMAINS["ratings"], event_count, seed)
    events = [json.loads(line) | {"ts": START_MS + index // 3} for index, line in enumerate(lines)]
    never_again_events = [event | {"rating": NEVER_AGAIN} for event in events[::200]]
    return [*events, *never_again_events, make_rating("u001", "x", 3, LATER_OFFSET_MS, catalog="tiny")]
