"""Aggregates users' events into (user, line item) edges, independently of the order in which the events arrived."""

from typing import NamedTuple

import numpy as np

from ...columnar.event_log import EventGroups
from ...columnar.frame import ABSENT
from ...columnar.jit import Scalar, compile_kernel, find_first_equal
from ...schema.fields import MICROS_PER_UNIT
from ..event_layout import CLICK, CONVERSION, IMPRESSION, AdEventContext, compare_events
from .attribution import attribute_conversions
from .deduplication import EFFECTIVE, VARIANT, ResolvedEvents, resolve_duplicates

_MIN_COST_MICROS = 1000
_MAX_ROI_MILLIS = 10**12
_MAX_MICROS = 9 * 10**17  # Sums saturate here, so that ten times a sum fits in 64 bits.
_MAX_TS = np.iinfo(np.int64).max

EDGE = np.dtype(
    [
        ("user", "i4"),  # An index into the gathered users.
        ("item", "i4"),
        ("impressions", "i4"),
        ("clicks", "i4"),
        ("conversions", "i4"),
        ("first_event", "i4"),  # An index into the gathered events.
        ("cost_micros", "i8"),
        ("value_micros", "i8"),  # Net of refunds, and at least 0.
        ("refunded_micros", "i8"),
        ("roi_millis", "i8"),
        ("converted_ts", "i8"),  # Of the first conversion, or _MAX_TS.
        ("is_linked", "i8"),  # 1 if the edge is part of the HITS graph.
    ]
)


class UserEdges(NamedTuple):
    """The edges of user u are `edges[starts[u] : starts[u + 1]]`.

    `status` and `edge_indices` have an element per event, with -1 for no edge. The later fields have one per user.
    """

    users: EventGroups
    status: np.ndarray
    starts: np.ndarray
    edges: np.ndarray
    edge_indices: np.ndarray
    last_ts: np.ndarray
    unattributed_counts: np.ndarray
    tie_counts: np.ndarray


def build_edges(users: EventGroups, context: AdEventContext) -> UserEdges:
    """Deduplicate, attribute and aggregate the events of `users`. Modifies `users.events`: see `resolve_duplicates`."""
    resolved = resolve_duplicates(users.starts, users.events, context)
    attribute_conversions(users, context, resolved.status, resolved.items)
    edges = np.zeros(len(users.events), EDGE)
    return UserEdges(users, resolved.status, *_aggregate_edges(users.starts, users.events, context, resolved, edges))


@compile_kernel
def _compute_roi_millis(edge: Scalar) -> int:
    """Return floor(1000 · value / cost). An edge without a cost costs 1, and one without an exposure returns 0."""
    if edge["impressions"] + edge["clicks"] == 0 or edge["value_micros"] == 0:
        return 0
    cost = max(edge["cost_micros"], _MIN_COST_MICROS) if edge["cost_micros"] else MICROS_PER_UNIT
    quotient = edge["value_micros"] // cost
    remainder = edge["value_micros"] % cost
    for _ in range(3):  # Long division, because 1000 · value may overflow.
        quotient = 10 * quotient + 10 * remainder // cost
        remainder = 10 * remainder % cost
    return min(quotient, _MAX_ROI_MILLIS)


@compile_kernel
def _aggregate_edges(
    starts: np.ndarray, events: np.ndarray, context: AdEventContext, resolved: ResolvedEvents, edges: np.ndarray
) -> tuple:
    """Fill the zeroed `edges`, and return the fields of UserEdges from `starts` on. Modifies `resolved.items`."""
    status, items, greatest_copies, has_won_tie = resolved
    user_count = len(starts) - 1
    edge_starts = np.empty(user_count + 1, np.int64)
    edge_indices = np.empty(len(events), np.int64)
    last_ts = np.empty(user_count, np.int64)
    unattributed_counts = np.empty(user_count, np.int64)
    tie_counts = np.empty(user_count, np.int64)
    for i in range(len(events)):
        edge_indices[i] = -1
        if status[i] != EFFECTIVE:
            items[i] = items[greatest_copies[i]] if status[i] == VARIANT else 0
    first_with_item = find_first_equal(starts, items)
    edge_starts[0] = edge_count = 0
    for user in range(user_count):
        last_ts[user] = -_MAX_TS
        unattributed_counts[user] = tie_counts[user] = 0
        for i in range(starts[user], starts[user + 1]):
            event = events[i]
            kind = context.kinds[event["kind"]]
            if status[i] == EFFECTIVE:
                last_ts[user] = max(last_ts[user], event["ts"])
                unattributed_counts[user] += items[i] == 0
                tie_counts[user] += has_won_tie[i]
            if items[i] == 0:
                continue
            if first_with_item[i] == i:
                edge = edges[edge_count]
                edge["user"] = user
                edge["item"] = items[i]
                edge["converted_ts"] = _MAX_TS
                edge["first_event"] = i
                edge_indices[i] = edge_count
                edge_count += 1
            edge_indices[i] = edge_indices[first_with_item[i]]
            if status[i] == VARIANT:
                continue
            edge = edges[edge_indices[i]]
            if edge["first_event"] != i and compare_events(event, events[edge["first_event"]], context) < 0:
                edge["first_event"] = i
            edge["cost_micros"] = min(edge["cost_micros"] + max(event["cost"], 0), _MAX_MICROS)
            edge["impressions"] += kind["type"] == IMPRESSION
            edge["clicks"] += kind["type"] == CLICK
            if kind["value"] < ABSENT:
                edge["refunded_micros"] = min(edge["refunded_micros"] - kind["value"], _MAX_MICROS)
            elif kind["type"] == CONVERSION:
                value = MICROS_PER_UNIT if kind["value"] == ABSENT else kind["value"]
                edge["conversions"] += 1
                edge["value_micros"] = min(edge["value_micros"] + value, _MAX_MICROS)
                edge["converted_ts"] = min(edge["converted_ts"], event["ts"])
        edge_starts[user + 1] = edge_count
    for i in range(edge_count):
        edge = edges[i]
        edge["value_micros"] = max(0, edge["value_micros"] - edge["refunded_micros"])
        edge["is_linked"] = edge["clicks"] > 0 or not context.is_literal
        edge["roi_millis"] = _compute_roi_millis(edge) * edge["is_linked"]
    return edge_starts, edges[:edge_count], edge_indices, last_ts, unattributed_counts, tie_counts
