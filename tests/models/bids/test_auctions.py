"""How bids become auctions, and the residuals of the auctions that the SAMSI report prints."""

import numpy as np
import pytest
from pytest import approx

from marketrank.models import Bids, BidsSettings
from marketrank.models.bids.auctions import build_auctions, compute_residuals

from support.builders.bids import INTERVAL_MS, convert_to_bid_events, get_float_column, make_bid
from support.events import START_MS

NAN = np.nan
REPORT_FIRST_INTERVAL = 45
REPORT_SQUARED_ERROR = 8.4840
# The report's bids in intervals 45 to 50 by bidder, and the values and click ratios that it fitted to the whole day.
REPORT_BIDS = {
    1: (11.5700, 11.7583, 11.7675, 11.9000, 12.3520, 12.3300),
    2: (11.6020, 11.8044, 11.9775, 12.1533, 12.3663, 12.5463),
    3: (11.5777, 11.7273, 11.7905, 11.9184, 12.3167, 12.4029),
    4: (11.5500, NAN, NAN, 12.2150, 12.2650, 12.6050),
    5: (NAN, 11.3000, NAN, NAN, NAN, NAN),
    6: (11.5500, 11.6533, NAN, 11.6200, 12.2567, NAN),
    7: (11.6179, 11.7963, 11.8797, 12.0964, 12.3615, 12.4913),
    9: (11.0700, 11.1850, 10.3100, NAN, NAN, NAN),
    10: (11.2600, NAN, NAN, NAN, NAN, NAN),
    11: (11.7000, 1.7000, NAN, NAN, NAN, NAN),
    12: (NAN, 3.1200, NAN, NAN, NAN, NAN),
}
REPORT_VALUES = (15.44, 16.95, 15.75, 15.46, 13.64, 15.44, 36.66, 12.18, 12.01, 14.01, 5.61)
REPORT_RATIOS = (
    (0.9900, 0.9973, 0.9659, 0.8790, 0.9696, NAN, NAN, NAN),
    (0.9961, 0.9942, 0.9957, NAN, NAN, NAN, NAN, NAN),
    (NAN, 0.8860, 0.9926, 0.9824, 0.9673, 0.3645, NAN, NAN),
    (0.9910, 0.9793, 0.9258, 0.9952, 0.9965, 0.9309, NAN, NAN),
    (NAN, NAN, NAN, NAN, NAN, 0.9532, NAN, NAN),
    (NAN, NAN, 0.9378, 0.9932, 0.8541, 0.2698, NAN, NAN),
    (0.9994, 0.9978, 0.9980, 0.9995, NAN, NAN, NAN, NAN),
    (NAN, NAN, NAN, NAN, NAN, NAN, 0.1102, NAN),
    (NAN, NAN, NAN, NAN, NAN, NAN, 0.5505, 0.7983),
    (0.9656, NAN, NAN, NAN, NAN, NAN, NAN, NAN),
    (NAN, NAN, NAN, NAN, NAN, NAN, NAN, 0.6365),
)

TIED_BIDS = [
    make_bid(0, "a", 0.1),
    make_bid(0, "a", 0.2, 1),
    make_bid(0, "a", 0.2, 1),
    make_bid(0, "b", 0.15, INTERVAL_MS - 1),
    make_bid(0, "c", 0.3),
    make_bid(0, "d", 0.1),
    make_bid(0, "e", 0.05),
    make_bid(0, "f", 0.05),
    make_bid(1, "a", 9),
]


@pytest.fixture
def report_prices():
    """By bidder and interval."""
    return np.array(list(REPORT_BIDS.values()))


def test_the_solution_of_the_report_leaves_the_golden_residuals(report_prices):
    bidders, intervals = (~np.isnan(report_prices)).nonzero()
    bid_micros = np.rint(report_prices[bidders, intervals] * 1e6).astype(np.int64)
    auctions, _ = build_auctions(bidders.searchsorted(np.arange(len(REPORT_BIDS) + 1)), intervals, bid_micros, 1)
    click_ratios = np.array(REPORT_RATIOS)[auctions.bidders, auctions.positions - 1]

    residuals = compute_residuals(auctions, np.array(REPORT_VALUES), click_ratios)

    keys = zip(np.array(list(REPORT_BIDS))[bidders], intervals + REPORT_FIRST_INTERVAL, strict=True)
    by_bidder_and_interval = dict(zip(keys, residuals, strict=True))
    assert round(by_bidder_and_interval[11, 45], 4) == 0.0002
    assert round(by_bidder_and_interval[5, 46], 4) == -0.0001
    assert round(np.nansum(residuals**2), 4) == REPORT_SQUARED_ERROR


def test_the_default_method_gives_no_value_for_the_auctions_of_the_report(report_prices):
    records = Bids(convert_to_bid_events(report_prices.T)).values()
    assert [record["value"] for record in records] == [None] * 11


def test_the_literal_method_fits_the_auctions_of_the_report_better_than_the_report(report_prices):
    bids = Bids(convert_to_bid_events(report_prices.T), settings=BidsSettings(literal=True))
    residuals = get_float_column(bids.residuals("k")["rows"], "residual")
    assert 0 < (residuals**2).sum() < REPORT_SQUARED_ERROR


def test_an_auction_uses_the_mean_of_each_bidder_and_ties_share_the_better_position():
    rows = Bids(TIED_BIDS).residuals("k")["rows"]
    assert [(row["ts"], row["bidder_id"], row["position"], row["bid"], row["next_bid"]) for row in rows] == [
        (START_MS, "a", 2, 0.15, 0.1),
        (START_MS, "b", 2, 0.15, 0.1),
        (START_MS, "c", 1, 0.3, 0.15),
        (START_MS, "d", 4, 0.1, 0.05),
    ]


def test_a_longer_interval_merges_auctions():
    [row] = Bids(TIED_BIDS, settings=BidsSettings(interval_minutes=30)).residuals("k", "a")["rows"]
    assert (row["position"], row["bid"]) == (1, approx(3.1))
