"""Decides which of a user's events count: the greatest of each set of copies, unless a void cancels it."""

from typing import NamedTuple

import numpy as np

from ...columnar.frame import ABSENT
from ...columnar.jit import compile_kernel, find_first_equal, mix_hash
from ..event_layout import CONVERSION, VOID, AdEventContext, compare_events

EFFECTIVE = 0
"""The event counts."""
VARIANT = 1
"""Equal to an effective event except for its features."""
SUPERSEDED = 2
"""A lesser copy of a conversion. It is kept because it may be the earliest copy in the window, now or later."""
DUPLICATE = 3
"""The event can never affect a result, and is deleted."""
CANCELLED = 4
"""A void, or an event that a void cancels."""


class ResolvedEvents(NamedTuple):
    """For each event: its status, its line item, the index of its greatest copy, and whether it won a tie of values."""

    status: np.ndarray
    items: np.ndarray
    greatest_copies: np.ndarray
    has_won_tie: np.ndarray


def resolve_duplicates(starts: np.ndarray, events: np.ndarray, context: AdEventContext) -> ResolvedEvents:
    """Classify the `events` of each user, which span `starts[user]` to `starts[user + 1]`.

    Modifies `events`: an effective conversion and its variants get the `ts` of the conversion's earliest copy.
    """
    return ResolvedEvents(*_classify_events(starts, events, context))


@compile_kernel
def _classify_events(starts: np.ndarray, events: np.ndarray, context: AdEventContext) -> tuple:
    event_count = len(events)
    event_ids = np.empty(event_count, np.int64)
    identity_hashes = np.empty(event_count, np.int64)  # Equal for copies of one event.
    content_hashes = np.empty(event_count, np.int64)  # Equal for events that agree in every field.
    status = np.empty(event_count, np.int64)
    items = np.empty(event_count, np.int64)
    greatest_copies = np.empty(event_count, np.int64)
    is_voided = np.empty(event_count, np.bool_)
    has_won_tie = np.empty(event_count, np.bool_)
    for i in range(event_count):
        event = events[i]
        kind = context.kinds[event["kind"]]
        event_ids[i] = event["id"]
        items[i] = kind["item"]
        greatest_copies[i] = i
        is_voided[i] = has_won_tie[i] = False
        fields_hash = mix_hash(mix_hash(mix_hash(event["ts"], 0), event["cost"]), np.int64(event["kind"]))
        # A refund has a type of its own here, because it is not a copy of the order whose id it has.
        event_type = -1 if kind["value"] < ABSENT else kind["type"]
        identity_hashes[i] = mix_hash(mix_hash(event_ids[i], 0), event_type) if event_ids[i] else fields_hash
        content_hashes[i] = mix_hash(mix_hash(fields_hash, event_ids[i]), np.int64(event["features"]))
    first_with_id = find_first_equal(starts, event_ids)
    first_copies = find_first_equal(starts, identity_hashes)
    first_identical = find_first_equal(starts, content_hashes)

    for i in range(event_count):
        first = first_copies[i]
        if first != i and compare_events(events[i], events[greatest_copies[first]], context) > 0:
            greatest_copies[first] = i
        if context.kinds[events[i]["kind"]]["type"] == VOID:
            is_voided[first_with_id[i]] = True
    has_superseded = False
    for i in range(event_count):
        greatest = greatest_copies[i] = greatest_copies[first_copies[i]]
        is_lesser = greatest != i and compare_events(events[i], events[greatest], context) < 0
        if first_identical[i] != i or (is_lesser and context.kinds[events[i]["kind"]]["type"] != CONVERSION):
            status[i] = DUPLICATE
        elif is_voided[first_with_id[i]]:
            status[i] = CANCELLED
        elif is_lesser:
            status[i] = SUPERSEDED
            has_superseded = True
        else:
            status[i] = EFFECTIVE if greatest == i else VARIANT
    if has_superseded:
        _merge_superseded(events, context, ResolvedEvents(status, items, greatest_copies, has_won_tie))
    return status, items, greatest_copies, has_won_tie


@compile_kernel
def _merge_superseded(events: np.ndarray, context: AdEventContext, resolved: ResolvedEvents) -> None:
    """Give each effective conversion the earliest `ts` of its copies, and the last line item that one of them names."""
    status, items, greatest_copies, has_won_tie = resolved
    earliest_ts = np.empty(len(events), np.int64)
    item_sources = np.empty(len(events), np.int64)  # The copy that each conversion takes its line item from.
    for i in range(len(events)):
        earliest_ts[i] = events[i]["ts"]
        item_sources[i] = i
    for i in range(len(events)):
        if status[i] != SUPERSEDED:
            continue
        greatest = greatest_copies[i]
        kind = context.kinds[events[i]["kind"]]
        greatest_kind = context.kinds[events[greatest]["kind"]]
        earliest_ts[greatest] = min(earliest_ts[greatest], events[i]["ts"])
        if events[i]["ts"] == events[greatest]["ts"] and kind["value"] != greatest_kind["value"]:
            has_won_tie[greatest] = True
        # One advertiser's revenue must never go to another's line item.
        if kind["item"] == 0 or kind["advertiser"] != greatest_kind["advertiser"]:
            continue
        if items[greatest] == 0 or compare_events(events[i], events[item_sources[greatest]], context) > 0:
            item_sources[greatest] = i
            items[greatest] = kind["item"]
    for i in range(len(events)):
        if status[i] <= VARIANT:
            events[i]["ts"] = earliest_ts[greatest_copies[i]]
