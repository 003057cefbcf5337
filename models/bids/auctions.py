"""Groups a keyword's bids into auctions (the SAMSI report, group 3A, section 1).

Each interval is one auction, in which a bidder's bid p is the mean of their events. Bidders are ranked by bid. A bid
that has a strictly lower one is a *row* of the value model, and b is the next lower bid. A *cell* summarises all rows
of one bidder in one position.
"""

from typing import NamedTuple

import numpy as np

from ..columnar.jit import compile_kernel
from ..schema.fields import MICROS_PER_UNIT

MAX_POSITIONS = 32
"""A bid below this position is no row, because it says little about a value. It still counts for the tiers."""

_CELL_DTYPE = np.dtype(
    [
        ("position", "i8"),
        ("row_count", "f8"),
        ("mean_gap", "f8"),  # The gap is p − b.
        ("mean_next_bid", "f8"),
        ("gap_squares", "f8"),  # This and the next two are sums of products of deviations from the means.
        ("cross_products", "f8"),
        ("next_bid_squares", "f8"),
    ]
)


class Auctions(NamedTuple):
    """An entry for each bidder and interval with a bid, sorted by bidder and then by interval."""

    starts: np.ndarray
    """Bidder j's entries span starts[j] to starts[j + 1]."""
    bidders: np.ndarray
    intervals: np.ndarray
    bids: np.ndarray
    positions: np.ndarray
    """Counted from 1, or 0 for an entry that is no row. Tied bids share the better position."""
    next_bids: np.ndarray
    """The next strictly lower bid of the auction, or NaN."""
    bid_order: np.ndarray
    """The permutation that sorts `bids` in ascending order."""


class PositionStatistics(NamedTuple):
    """The sufficient statistics of the rows for least squares. Bidder j's cells span starts[j] to starts[j + 1]."""

    starts: np.ndarray
    cells: np.ndarray


def build_auctions(
    starts: np.ndarray, ts_ms: np.ndarray, bid_micros: np.ndarray, interval_ms: int
) -> tuple[Auctions, np.ndarray]:
    """Return the auctions, and the indexes of the events that duplicate an earlier event.

    Bidder j's events span starts[j] to starts[j + 1] of `ts_ms` and `bid_micros`, in order of arrival.
    """
    event_bidders = np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
    needs_sorting = ((ts_ms[1:] <= ts_ms[:-1]) & (event_bidders[1:] == event_bidders[:-1])).any()
    order = np.lexsort((bid_micros, ts_ms, event_bidders)) if needs_sorting else np.arange(len(ts_ms))
    bidders, intervals, bids, is_duplicate = _average_bids(event_bidders, ts_ms[order], bid_micros[order], interval_ms)

    bid_order = bids.argsort()
    interval_offsets = intervals - intervals.min()
    # The narrowest type is used because numpy sorts 16-bit integers in linear time.
    interval_offsets = interval_offsets.astype(np.min_scalar_type(interval_offsets.max()))
    auction_order = bid_order[interval_offsets[bid_order].argsort(kind="stable")]
    positions, next_bids = _rank_bids(intervals, bids, auction_order)
    entry_starts = bidders.searchsorted(np.arange(len(starts)))
    return Auctions(entry_starts, bidders, intervals, bids, positions, next_bids, bid_order), order[is_duplicate]


def compute_position_statistics(auctions: Auctions) -> PositionStatistics:
    """Summarise the rows of `auctions` into one cell for each bidder and position."""
    bidder_count = len(auctions.starts) - 1
    starts = np.zeros(bidder_count + 1, np.int64)
    cells = np.zeros(min(len(auctions.bids), bidder_count * MAX_POSITIONS), _CELL_DTYPE)
    _accumulate_cells(auctions, starts, cells, np.full(MAX_POSITIONS + 1, -1, np.int64))
    return PositionStatistics(starts, cells[: starts[-1]])


def compute_residuals(auctions: Auctions, values: np.ndarray, click_ratios: np.ndarray) -> np.ndarray:
    """Return q − λ(q − b) − p for each entry, or NaN if it is no row. q is by bidder, and λ is by entry."""
    entry_values = values[auctions.bidders]
    residuals = entry_values - click_ratios * (entry_values - auctions.next_bids) - auctions.bids
    return np.where(auctions.positions > 0, residuals, np.nan)


@compile_kernel
def _average_bids(
    event_bidders: np.ndarray, ts_ms: np.ndarray, bid_micros: np.ndarray, interval_ms: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each entry's bidder, interval and mean bid, and a mask of the duplicates among the sorted events.

    Whole millionths are summed before the division, so that equal means tie exactly.
    """
    event_count = len(ts_ms)
    bidders = np.empty(event_count, np.int64)
    intervals = np.empty(event_count, np.int64)
    bids = np.empty(event_count)
    is_duplicate = np.empty(event_count, np.bool_)
    entry_count = 0
    total_micros = 0.0
    summed_count = 0
    for i in range(event_count):
        is_same_bidder = i > 0 and event_bidders[i] == event_bidders[i - 1]
        is_duplicate[i] = is_same_bidder and ts_ms[i] == ts_ms[i - 1] and bid_micros[i] == bid_micros[i - 1]
        if is_duplicate[i]:
            continue
        if not is_same_bidder or ts_ms[i] // interval_ms != intervals[entry_count - 1]:
            bidders[entry_count] = event_bidders[i]
            intervals[entry_count] = ts_ms[i] // interval_ms
            entry_count += 1
            total_micros = 0.0
            summed_count = 0
        total_micros += bid_micros[i]
        summed_count += 1
        bids[entry_count - 1] = total_micros / summed_count / MICROS_PER_UNIT
    return bidders[:entry_count], intervals[:entry_count], bids[:entry_count], is_duplicate


@compile_kernel
def _rank_bids(intervals: np.ndarray, bids: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's position and next lower bid. `order` sorts the entries by interval and then by bid.

    Each auction is scanned from its highest bid. One iteration handles the tied bids from `low` + 1 to `high`.
    """
    positions = np.empty(len(bids), np.int64)
    next_bids = np.empty(len(bids))
    auction_top = len(bids) - 1
    high = auction_top
    while high >= 0:
        low = high
        while low >= 0 and intervals[order[low]] == intervals[order[high]] and bids[order[low]] == bids[order[high]]:
            low -= 1
        is_lowest = low < 0 or intervals[order[low]] != intervals[order[high]]
        position = auction_top - high + 1
        for i in range(low + 1, high + 1):
            positions[order[i]] = 0 if is_lowest or position > MAX_POSITIONS else position
            next_bids[order[i]] = np.nan if is_lowest else bids[order[low]]
        high = low
        if is_lowest:
            auction_top = low
    return positions, next_bids


@compile_kernel
def _accumulate_cells(auctions: Auctions, starts: np.ndarray, cells: np.ndarray, cell_by_position: np.ndarray) -> None:
    """Fill `starts` and `cells` by Welford's algorithm, which gives a constant series a variance of exactly 0."""
    cell_count = 0
    for j in range(len(starts) - 1):
        for i in range(auctions.starts[j], auctions.starts[j + 1]):
            position = auctions.positions[i]
            if not position:
                continue
            if cell_by_position[position] < starts[j]:  # That cell is an earlier bidder's.
                cell_by_position[position] = cell_count
                cell_count += 1
            cell = cells[cell_by_position[position]]
            next_bid = auctions.next_bids[i]
            gap = auctions.bids[i] - next_bid
            gap_deviation = gap - cell["mean_gap"]
            next_bid_deviation = next_bid - cell["mean_next_bid"]
            cell["position"] = position
            cell["row_count"] += 1
            cell["mean_gap"] += gap_deviation / cell["row_count"]
            cell["mean_next_bid"] += next_bid_deviation / cell["row_count"]
            cell["gap_squares"] += gap_deviation * (gap - cell["mean_gap"])
            cell["cross_products"] += gap_deviation * (next_bid - cell["mean_next_bid"])
            cell["next_bid_squares"] += next_bid_deviation * (next_bid - cell["mean_next_bid"])
        starts[j + 1] = cell_count
