"""Builds the rows that rules are learned and tested on: one for each (user, line item) pair."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...columnar.frame import ABSENT, Frame, concat_frames, take_rows
from ...columnar.jit import compile_kernel, mix_hash
from ..event_layout import CONVERSION, AdEventContext
from ..scores.category_graph import CategoryGraph
from ..scores.deduplication import EFFECTIVE, SUPERSEDED, VARIANT
from ..scores.edges import UserEdges
from .feature_table import AdFeatureTable

HOLDOUT_PERCENT = 30
_HORIZON_QUANTILE = 0.95

PAIR = np.dtype(
    [
        ("first_ts", "i8"),
        ("converted_ts", "i8"),
        ("cost_micros", "i8"),
        ("value_micros", "i8"),
        ("sample_hash", "i8"),  # Of the user id and the line item id.
        ("user", "i4"),
        ("item", "i4"),
        ("advertiser", "i4"),
        ("event_index", "i4"),  # Of the pair's first event, among the category's events.
        ("roi", "f4"),
        ("has_conversion", "?"),
        ("starts_with_exposure", "?"),  # The first event is an impression or a click.
        ("has_click", "?"),
        ("has_value", "?"),
        ("is_held_out", "?"),
        ("is_on_large_item", "?"),  # The line item has at least `min_reach` users.
    ]
)


class CategoryPairs(NamedTuple):
    """`rows` has dtype PAIR and is sorted by (user, line item). `status` has each event's deduplication status."""

    rows: np.ndarray
    status: np.ndarray

    @property
    def has_counted_features(self) -> np.ndarray:
        """Mask of the effective events and their variants."""
        return self.status <= VARIANT

    @property
    def is_in_history(self) -> np.ndarray:
        """Mask of the effective events, and of the copies of conversions that they superseded."""
        return (self.status == EFFECTIVE) | (self.status == SUPERSEDED)


def build_pairs(graph: CategoryGraph, frames: Iterable[Frame], min_reach: int) -> CategoryPairs:
    """Return the pairs of `graph`, which must be refreshed.

    `frames` are its events, in the order in which they were added. They are read only if there are ties to break.
    """
    context = graph.event_context._replace(is_literal=False)
    totals = graph.item_totals.rows
    all_users = graph.users.strings.argsort_codes(np.arange(len(graph.users)))
    rows = np.zeros(totals["users"].sum(), PAIR)
    status = np.zeros(len(graph.event_log), np.int8)
    ties = [np.zeros((0, 2), np.int64)]
    offset = 0
    for users, user_edges in graph.iter_user_edges(all_users, graph.event_log.groups.rows["head"][all_users], context):
        edges = user_edges.edges
        event_indices = user_edges.users.positions - 1
        status[event_indices] = user_edges.status
        order = np.lexsort((context.item_ranks[edges["item"]], edges["user"]))
        rows[offset : offset + len(edges)] = _build_rows(users, user_edges, context).take(order)
        tied = _find_tied_first_events(user_edges)
        ties.append(np.column_stack((offset + order.argsort()[user_edges.edge_indices[tied]], event_indices[tied])))
        offset += len(edges)
    user_hashes = graph.users.strings.compute_hashes()[rows["user"]]
    rows["is_held_out"] = user_hashes % 100 < HOLDOUT_PERCENT
    rows["sample_hash"] = _combine_hashes(user_hashes, graph.items.strings.compute_hashes()[rows["item"]])
    rows["advertiser"] = totals["advertiser"][rows["item"]]
    rows["is_on_large_item"] = (totals["users"] >= min_reach)[rows["item"]]
    _break_ties(rows, np.concatenate(ties), frames)
    return CategoryPairs(rows, status)


def estimate_horizon_ms(rows: np.ndarray) -> int:
    """Return the 95th percentile of the delays from a pair's first exposure to its first conversion, or 0."""
    converted = rows[rows["has_conversion"] & rows["starts_with_exposure"]]
    delays_ms = converted["converted_ts"] - converted["first_ts"]
    return int(np.quantile(delays_ms, _HORIZON_QUANTILE, method="inverted_cdf")) if len(delays_ms) else 0


def _build_rows(users: np.ndarray, user_edges: UserEdges, context: AdEventContext) -> np.ndarray:
    """Return a PAIR for each edge, with the fields that depend only on the edge's events."""
    edges = user_edges.edges
    events = user_edges.users.events
    first_events = events.take(edges["first_event"])
    rows = np.zeros(len(edges), PAIR)
    for name in ("item", "converted_ts", "cost_micros", "value_micros"):
        rows[name] = edges[name]
    rows["user"] = users[edges["user"]]
    rows["first_ts"] = first_events["ts"]
    rows["event_index"] = user_edges.users.positions[edges["first_event"]] - 1
    rows["roi"] = edges["roi_millis"] / 1000
    rows["has_conversion"] = edges["conversions"] > 0
    rows["has_click"] = edges["clicks"] > 0
    rows["starts_with_exposure"] = context.kinds["type"][first_events["kind"]] != CONVERSION
    has_value = (context.kinds["value"][events["kind"]] != ABSENT) & (user_edges.edge_indices >= 0)
    rows["has_value"][user_edges.edge_indices[has_value]] = True
    return rows


def _find_tied_first_events(user_edges: UserEdges) -> np.ndarray:
    """Return the indices of the events that tie for first in their pair, in pairs where their features differ."""
    event_indices = (user_edges.edge_indices >= 0).nonzero()[0]
    edge_indices = user_edges.edge_indices[event_indices]
    events = user_edges.users.events.take(event_indices)
    first_events = user_edges.users.events.take(user_edges.edges["first_event"][edge_indices])
    is_tied = np.logical_and.reduce([events[name] == first_events[name] for name in ("ts", "kind", "cost")])
    ambiguous_edges = edge_indices[is_tied & (events["features"] != first_events["features"])]
    return event_indices[is_tied & np.isin(edge_indices, ambiguous_edges)]


def _break_ties(rows: np.ndarray, ties: np.ndarray, frames: Iterable[Frame]) -> None:
    """Set `event_index` in `rows`, given `ties` as (row index, event index).

    The event with the least `event_id` is first. Of events with one id, that with the greatest features is.
    """
    if not len(ties):
        return
    ties = ties[ties[:, 1].argsort()]
    tied_frames = []
    start = 0
    for frame in frames:
        stop = start + len(frame["ts"])
        tied_frames.append(take_rows(frame, ties[slice(*ties[:, 1].searchsorted([start, stop])), 1] - start))
        start = stop
    events = concat_frames(tied_frames)
    event_ids = events["event_id"].to_bytes_list()
    profiles = AdFeatureTable(events["features"]).list_profiles()
    best_by_row = {}
    for (row_index, event_index), event_id, profile in zip(ties.tolist(), event_ids, profiles, strict=True):
        best = best_by_row.get(row_index)
        if not best or event_id < best[0] or (event_id == best[0] and profile > best[1]):
            best_by_row[row_index] = event_id, profile
            rows["event_index"][row_index] = event_index


@compile_kernel
def _combine_hashes(user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    """Overwrite `user_hashes` with the hash of each (user, line item), and return it."""
    for i in range(len(user_hashes)):
        user_hashes[i] = mix_hash(mix_hash(user_hashes[i], 0), item_hashes[i])
    return user_hashes
