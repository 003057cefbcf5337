"""Price tiers: the clusters of a keyword's bids on a logarithmic scale.

Gaussian mixtures are fitted to the histogram of round(ln bid / `BIN_WIDTH`). The default method cuts at the valleys
of the best mixture's smoothed density. The literal method takes the best mixture whose components are well separated,
and makes each a tier. The SAMSI report (group 3B) gives no formula, so both methods are our interpretation.

>>> find_tier_boundaries(build_histogram(np.repeat([1.0, 9.0], 50))).round(2).tolist()
[3.0]
"""

from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from ..columnar.jit import compile_kernel
from ..stats.rounding import round_significant
from .auctions import Auctions
from .gaussian_mixture import GaussianMixtureFit, fit_mixtures
from .output_records import SIGNIFICANT_DIGITS, Tier

TIERS_CAVEAT = "An interpretation: tiers are clusters of bids, and say nothing of why bidders differ"

BIN_WIDTH = 0.01
MIN_TIER_SHARE = 0.03
MIN_TIER_BIDS = 3
_SMOOTHING_SIGMA = 0.07
"""The default method adds this to each component's σ in quadrature, so that a skewed tier keeps a single peak."""
_MAX_VALLEY_RATIO = 0.85
"""A valley separates two tiers only if its density is at most this share of the lower peak's."""
_MIN_SEPARATION_SIGMAS = 2.5
"""In the literal method, the minimum distance between neighbouring means, in pooled σ."""

TIER_DTYPE = np.dtype([(field.name, field.type) for field in msgspec.structs.fields(Tier)])


class BidHistogram(NamedTuple):
    """The non-empty bins of round(ln bid / `BIN_WIDTH`), in ascending order."""

    bins: np.ndarray
    counts: np.ndarray


class PriceTiers(NamedTuple):
    """A keyword's tiers, and the histogram that they were fitted to."""

    table: np.ndarray
    """Rounded rows of `TIER_DTYPE`, cheapest first."""
    bidder_tiers: np.ndarray
    """Each bidder's tier, counted from 1."""
    histogram: BidHistogram


def build_histogram(sorted_bids: np.ndarray) -> BidHistogram:
    """Return the histogram of `sorted_bids`, which must be positive and ascending."""
    bins = np.rint(np.log(sorted_bids) / BIN_WIDTH).astype(np.int64)
    counts = np.bincount(bins - bins[0])
    offsets = counts.nonzero()[0]
    return BidHistogram(offsets + bins[0], counts[offsets])


def find_tier_boundaries(histogram: BidHistogram, *, is_literal: bool = False) -> np.ndarray:
    """Return the ascending prices at which a higher tier begins. Each is halfway between two non-empty bins."""
    centers = histogram.bins * BIN_WIDTH
    fits = fit_mixtures(centers, histogram.counts)
    best_fit = min(filter(_is_well_separated, fits) if is_literal else fits, key=lambda fit: fit.bic)
    if len(best_fit.means) == 1:
        return np.zeros(0)
    bin_edges = (np.arange(histogram.bins[0] - 1, histogram.bins[-1] + 1) + 0.5) * BIN_WIDTH
    next_bins = centers.searchsorted(bin_edges)
    counts_below = np.concatenate(([0], histogram.counts.cumsum()))[next_bins]
    find_cuts = _find_crossings if is_literal else _find_valleys
    upper_bins = next_bins[find_cuts(best_fit, bin_edges, counts_below)]
    # In a range without bids, a valley's location depends on the far tails of the fit. The midpoint is more stable.
    return np.exp((centers[upper_bins - 1] + centers[upper_bins]) / 2)


def compute_tiers(auctions: Auctions, *, is_literal: bool = False) -> PriceTiers:
    """Fit the tiers of `auctions`. A bidder is in the tier of their median bid, or of the lower of two middle bids."""
    sorted_bids = auctions.bids[auctions.bid_order]
    histogram = build_histogram(sorted_bids)
    boundaries = find_tier_boundaries(histogram, is_literal=is_literal)
    bidder_tiers = boundaries.searchsorted(_compute_median_bids(auctions), "right") + 1

    offsets = np.array([0, *sorted_bids.searchsorted(boundaries).tolist(), len(sorted_bids)])
    starts = offsets[:-1]
    stops = offsets[1:]
    prices = round_significant(np.concatenate((sorted_bids[:1], boundaries, sorted_bids[-1:])), SIGNIFICANT_DIGITS)
    medians = (sorted_bids[(starts + stops - 1) // 2] + sorted_bids[(starts + stops) // 2]) / 2
    table = np.empty(len(starts), TIER_DTYPE)
    table["low"] = prices[:-1]
    table["high"] = prices[1:]
    table["median"] = round_significant(medians, SIGNIFICANT_DIGITS)
    table["share"] = round_significant((stops - starts) / len(sorted_bids), SIGNIFICANT_DIGITS)
    table["bids"] = stops - starts
    table["bidders"] = np.bincount(bidder_tiers, minlength=len(offsets))[1:]
    return PriceTiers(table, bidder_tiers, histogram)


@compile_kernel
def _compute_median_bids(auctions: Auctions) -> np.ndarray:
    """Return each bidder's lower median bid, by one scan over all bids in ascending order."""
    medians = np.empty(len(auctions.starts) - 1)
    bids_until_median = np.empty(len(medians), np.int64)
    for j in range(len(medians)):
        bids_until_median[j] = (auctions.starts[j + 1] - auctions.starts[j] - 1) // 2
    for i in auctions.bid_order:
        bidder = auctions.bidders[i]
        if bids_until_median[bidder] == 0:
            medians[bidder] = auctions.bids[i]
        bids_until_median[bidder] -= 1
    return medians


def _is_well_separated(fit: GaussianMixtureFit) -> bool:
    order = fit.means.argsort()
    variances = fit.sigmas[order] ** 2
    pooled_sigmas = np.sqrt((variances[1:] + variances[:-1]) / 2)
    is_separated = np.diff(fit.means[order]) >= _MIN_SEPARATION_SIGMAS * pooled_sigmas
    return bool(fit.weights.min() >= MIN_TIER_SHARE and is_separated.all())


def _compute_log_densities(fit: GaussianMixtureFit, sigmas: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the log density by component and point. Between distant tiers, the density itself would underflow."""
    return np.log(fit.weights / sigmas)[:, None] - 0.5 * ((points - fit.means[:, None]) / sigmas[:, None]) ** 2


def _find_crossings(fit: GaussianMixtureFit, bin_edges: np.ndarray, counts_below: np.ndarray) -> list[int]:
    """Return the index of the edge between each two neighbouring means at which the upper component becomes likelier.

    `counts_below` is the number of bids below each edge. A cut that would leave a tier empty is omitted.
    """
    log_densities = _compute_log_densities(fit, fit.sigmas, bin_edges)
    cuts = [0]
    for lower, upper in pairwise(fit.means.argsort().tolist()):
        is_upper_likelier = (bin_edges > fit.means[lower]) & (log_densities[upper] >= log_densities[lower])
        cut = int((is_upper_likelier | (bin_edges >= fit.means[upper])).argmax())
        if counts_below[cuts[-1]] < counts_below[cut] < counts_below[-1]:
            cuts.append(cut)
    return cuts[1:]


def _find_valleys(fit: GaussianMixtureFit, bin_edges: np.ndarray, counts_below: np.ndarray) -> list[int]:
    """Return the indexes of the edges at which the smoothed density has a local minimum.

    `counts_below` is the number of bids below each edge. A shallow valley, or one that leaves a tier too small, is
    omitted.
    """
    log_densities = _compute_log_densities(fit, np.hypot(fit.sigmas, _SMOOTHING_SIGMA), bin_edges)
    max_log_densities = log_densities.max(axis=0)
    heights = max_log_densities + np.log(np.exp(log_densities - max_log_densities).sum(axis=0))
    is_minimum = (heights[1:-1] < heights[:-2]) & (heights[1:-1] <= heights[2:])
    cuts = (is_minimum.nonzero()[0] + 1).tolist()
    while cuts:
        peaks = np.maximum.reduceat(heights, [0, *cuts])
        log_valley_ratios = heights[cuts] - np.minimum(peaks[1:], peaks[:-1])
        bid_counts = np.diff(counts_below[[0, *cuts, -1]])
        if log_valley_ratios.max() > np.log(_MAX_VALLEY_RATIO):
            del cuts[log_valley_ratios.argmax()]
        elif bid_counts.min() < MIN_TIER_BIDS or bid_counts.min() / counts_below[-1] < MIN_TIER_SHARE:
            # The smallest tier merges with the neighbour across its higher valley.
            smallest_tier = int(bid_counts.argmin())
            adjacent_cuts = range(max(smallest_tier - 1, 0), min(smallest_tier + 1, len(cuts)))
            del cuts[max(adjacent_cuts, key=lambda index: heights[cuts[index]])]
        else:
            break
    return cuts
