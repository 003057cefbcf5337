"""Last-touch attribution of the conversions that name no line item. docs/ads.md states the rules."""

import numpy as np

from ...columnar.event_log import EventGroups
from ...columnar.jit import find_first_equal
from ..event_layout import CLICK, CONVERSION, IMPRESSION, AdEventContext, is_refund
from .deduplication import EFFECTIVE

_UNLIMITED_MS = np.iinfo(np.int64).max


def attribute_conversions(users: EventGroups, context: AdEventContext, status: np.ndarray, items: np.ndarray) -> None:
    """Set `items` for the effective conversions that have 0 there. Those that cannot be attributed keep the 0."""
    is_effective = status == EFFECTIVE
    lacks_item = is_effective & (items == 0)
    if not lacks_item.any():
        return
    user_indices = users.repeat_per_event(np.arange(len(users.starts) - 1))
    rows = (np.isin(user_indices, user_indices[lacks_item]) & is_effective).nonzero()[0]
    kinds = context.kinds[users.events["kind"][rows]]
    ts = users.events["ts"][rows]
    group_keys = (user_indices[rows] << 32) + kinds["advertiser"]
    refund_mask = is_refund(kinds["value"])

    def sort_rows() -> np.ndarray:
        """Sort by user, advertiser and `ts`. At one `ts`, impressions come first, then clicks, orders and refunds."""
        return np.lexsort((context.item_ranks[items[rows]], kinds["type"] + refund_mask, ts, group_keys))

    def inherit_items(order: np.ndarray, is_target: np.ndarray, is_source: np.ndarray, lookback_ms: int) -> None:
        """Give each target without a line item that of the last source of its user and advertiser."""
        last_source_index = np.maximum.accumulate(np.where(is_source[order], np.arange(len(order)), -1))
        is_pending = (is_target & (items[rows] == 0))[order] & (last_source_index >= 0)
        targets = order[is_pending]
        sources = order[last_source_index[is_pending]]
        is_match = (group_keys[sources] == group_keys[targets]) & (ts[targets] - ts[sources] <= lookback_ms)
        items[rows[targets[is_match]]] = items[rows[sources[is_match]]]

    order = sort_rows()
    inherit_items(order, ~refund_mask, kinds["type"] == CLICK, context.click_lookback_ms)
    inherit_items(order, ~refund_mask, kinds["type"] == IMPRESSION, context.impression_lookback_ms)

    if (is_pending_refund := refund_mask & (items[rows] == 0)).any():
        is_order = (kinds["type"] == CONVERSION) & ~refund_mask
        order_rows = _find_orders_by_id(users, rows[is_order])[rows]
        has_order = is_pending_refund & (order_rows >= 0)
        items[rows[has_order]] = items[order_rows[has_order]]
        inherit_items(sort_rows(), is_pending_refund & ~has_order, is_order & (items[rows] > 0), _UNLIMITED_MS)


def _find_orders_by_id(users: EventGroups, order_rows: np.ndarray) -> np.ndarray:
    """Return, for each event, the one of `order_rows` that has its user and `event_id`, or -1."""
    event_ids = np.ascontiguousarray(users.events["id"])
    first_with_id = find_first_equal(users.starts, event_ids)
    order_rows = order_rows[event_ids[order_rows] != 0]
    orders_by_id = np.full(len(event_ids), -1)
    orders_by_id[first_with_id[order_rows]] = order_rows
    return orders_by_id[first_with_id]
