"""The in-memory layout of ad events, and their total order."""

from typing import NamedTuple

import numpy as np

from ..columnar.frame import ABSENT, ROW_ID
from ..columnar.jit import Scalar, compile_kernel

EVENT_TYPES = ("impression", "click", "conversion", "void")
"""In sort order. Stored frames hold indices into this tuple, so new types must be appended."""
IMPRESSION, CLICK, CONVERSION, VOID = range(4)

KIND = np.dtype([("value", "i8"), ("item", "i4"), ("advertiser", "i4"), ("type", "i8")])
"""The fields that many events have in common. Each distinct combination is stored once, as a kind."""
AD_EVENT = np.dtype([("ts", "i8"), ("cost", "i8"), ("id", "i8"), (ROW_ID, "i8"), ("kind", "i4"), ("features", "i4")])
"""A row of the event log. `id` and `features` are hashes, and `kind` is an index into `AdEventContext.kinds`."""


class AdEventContext(NamedTuple):
    """The tables that events refer to by code, and the settings that turn events into edges.

    The ranks give each code's position in order of id. If `is_literal`, only edges with a click link the graph.
    """

    kinds: np.ndarray
    item_ranks: np.ndarray
    advertiser_ranks: np.ndarray
    is_literal: bool
    click_lookback_ms: int
    impression_lookback_ms: int


def is_refund(values: np.ndarray) -> np.ndarray:
    """Return a mask of the refunds. Only conversions have a value, and every negative one is below ABSENT."""
    return values < ABSENT


@compile_kernel
def compare_events(left: Scalar, right: Scalar, context: AdEventContext) -> Scalar:
    """Compare by (ts, type, value, line item, advertiser, cost). The result is positive if `left` is greater."""
    if left["ts"] != right["ts"]:
        return left["ts"] - right["ts"]
    left_kind = context.kinds[left["kind"]]
    right_kind = context.kinds[right["kind"]]
    if left_kind["type"] != right_kind["type"]:
        return left_kind["type"] - right_kind["type"]
    if left_kind["value"] != right_kind["value"]:
        return left_kind["value"] - right_kind["value"]
    if left_kind["item"] != right_kind["item"]:
        return context.item_ranks[left_kind["item"]] - context.item_ranks[right_kind["item"]]
    if left_kind["advertiser"] != right_kind["advertiser"]:
        return context.advertiser_ranks[left_kind["advertiser"]] - context.advertiser_ranks[right_kind["advertiser"]]
    return left["cost"] - right["cost"]
