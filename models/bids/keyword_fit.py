"""Fits values and tiers to one keyword's auctions, and reduces them to the rounded statistics that stay in memory."""

import math
from typing import NamedTuple

import numpy as np

from ..stats.rounding import round_significant
from .auctions import Auctions
from .output_records import SIGNIFICANT_DIGITS
from .tiers import TIER_DTYPE, compute_tiers
from .values import estimate_values

_FLOAT_FIELDS = ("value", "error", "bias", "mean_bid", "residual", "max_residual")
_INTEGER_FIELDS = ("bids", "rows", "reason", "tier")
BIDDER_FIELDS = (*_FLOAT_FIELDS, *_INTEGER_FIELDS)
"""The fields of `BidderValue` that a fit stores. `reason` is stored as an index into `REASONS`."""
BIDDER_DTYPE = np.dtype(
    [*((name, "f8") for name in _FLOAT_FIELDS), *((name, "i4") for name in _INTEGER_FIELDS), ("head", "i4")]
)
"""`head` is the log position of the bidder's newest event that the fit includes."""
_CLOSE_RESIDUAL_SHARE = 0.05
"""A row counts as close if its residual is at most this share of its bid."""


class KeywordFit(NamedTuple):
    """The result of a refresh. It is packed into few arrays because every keyword keeps one. NaN means null."""

    event_count: int
    """The length of the event log that was fitted."""
    bidders: np.ndarray
    """Rows of `BIDDER_DTYPE`, by bidder code."""
    tiers: np.ndarray
    histogram: np.ndarray
    """A row of bins, and a row of their counts."""
    summary: np.ndarray
    """The gain, the root mean square of the residuals, the share of close rows, and then each position's λ."""
    valued_count: int
    """The number of bidders who have a value."""
    left_out_count: int
    """The number of bids that are no rows because they are below `MAX_POSITIONS`."""


EMPTY_FIT = KeywordFit(
    event_count=0,
    bidders=np.zeros(0, BIDDER_DTYPE),
    tiers=np.zeros(0, TIER_DTYPE),
    histogram=np.zeros((2, 0), np.int32),
    summary=np.full(3, np.nan),
    valued_count=0,
    left_out_count=0,
)


def fit_keyword(
    auctions: Auctions, bidder_codes: np.ndarray, heads: np.ndarray, event_count: int, *, is_literal: bool
) -> KeywordFit:
    """Fit `auctions`, whose bidder j has the code bidder_codes[j]. `heads` and `event_count` identify the snapshot."""
    estimates = estimate_values(auctions, is_literal=is_literal)
    tiers = compute_tiers(auctions, is_literal=is_literal)
    bidder_starts = auctions.starts[:-1]
    absolute_residuals = np.abs(estimates.residuals)
    # `fmax` ignores the NaN of the entries that are no rows.
    squared_errors = np.add.reduceat(np.fmax(absolute_residuals * absolute_residuals, 0), bidder_starts)
    float_columns = (
        estimates.values,
        estimates.standard_errors,
        estimates.biases,
        estimates.mean_bids,
        np.sqrt(squared_errors / np.where(estimates.row_counts, estimates.row_counts, np.nan)),
        np.fmax.reduceat(absolute_residuals, bidder_starts),
    )
    rounded_columns = round_significant(np.concatenate(float_columns), SIGNIFICANT_DIGITS)

    bidders = np.empty(len(bidder_codes), BIDDER_DTYPE)
    for name, column in zip(_FLOAT_FIELDS, rounded_columns.reshape(len(_FLOAT_FIELDS), -1), strict=True):
        bidders[name][bidder_codes] = column
    bidders["bids"][bidder_codes] = auctions.starts[1:] - bidder_starts
    bidders["rows"][bidder_codes] = estimates.row_counts
    bidders["reason"][bidder_codes] = estimates.reason_codes
    bidders["tier"][bidder_codes] = tiers.bidder_tiers
    bidders["head"] = heads

    row_count = int(estimates.row_counts.sum())
    close_count = np.count_nonzero(absolute_residuals <= _CLOSE_RESIDUAL_SHARE * auctions.bids)
    rms_residual = math.sqrt(squared_errors.sum() / row_count) if row_count else math.nan
    close_share = close_count / row_count if row_count else math.nan
    summary = np.array([estimates.gain, rms_residual, close_share, *estimates.position_click_ratios])
    return KeywordFit(
        event_count=event_count,
        bidders=bidders,
        tiers=tiers.table,
        histogram=np.array(tiers.histogram, np.int32),
        summary=round_significant(summary, SIGNIFICANT_DIGITS),
        valued_count=int(np.count_nonzero(estimates.reason_codes == 0)),
        left_out_count=int(np.count_nonzero(auctions.next_bids > 0) - row_count),
    )
