"""The input that `Bids` accepts: data frames, windows, degenerate keywords and invalid values."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

from marketrank.models import BadRecordError, Bids, BidsSettings, KeywordSettings, OutsideWindowWarning

from support.builders.bids import get_float_column, make_bid, simulate_keyword
from support.events import DAY_MS

DEGENERATE_KEYWORDS = {
    "one bid": lambda: [make_bid(0, "a", 1)],
    "all equal": lambda: [make_bid(interval, bidder, 2.5) for interval in range(50) for bidder in range(4)],
    "constant": lambda: [
        make_bid(interval, bidder, 0.1 + bidder / 10) for interval in range(50) for bidder in range(4)
    ],
    "the whole range": lambda: [
        make_bid(interval, bidder, 10.0 ** ((interval + 5 * bidder) % 16 - 6))
        for interval in range(50)
        for bidder in range(3)
    ],
    "one bidder": lambda: [make_bid(0, "a", 1 + index % 7, index) for index in range(20_000)],
    "one auction": lambda: [make_bid(0, bidder, 1 + bidder / 100) for bidder in range(20_000)],
    "no bidder twice": lambda: [make_bid(index // 10, index, 1 + index * 7919 % 1000) for index in range(5000)],
}


@cache
def load_degenerate_keyword(name, is_literal):
    """Return the number of distinct bidders in a degenerate keyword's events, and the library object for them."""
    events = DEGENERATE_KEYWORDS[name]()
    return len({event["bidder_id"] for event in events}), Bids(events, settings=BidsSettings(literal=is_literal))


@pytest.fixture(scope="module")
def events():
    """One day of bids by eight bidders, and one bid on each side of the start of a 30-day window."""
    recent_events, _ = simulate_keyword(0)
    return [*recent_events, make_bid(0, "outside", 1, -29 * DAY_MS - 1), make_bid(0, "inside", 1, -29 * DAY_MS)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DEGENERATE_KEYWORDS)
class TestADegenerateKeyword:
    @pytest.mark.parametrize("is_literal", [False, True])
    def test_gives_every_bidder_a_consistent_record(self, name, is_literal):
        bidder_count, bids = load_degenerate_keyword(name, is_literal)
        records = bids.values()
        tier_count = len(bids.tiers("k")["tiers"])
        assert len(records) == bidder_count
        assert all((record["value"] is None) != (record["reason"] is None) for record in records)
        assert all(1 <= record["tier"] <= tier_count for record in records)
        for field in ("value", "error", "bias", "residual"):
            assert not np.isinf(get_float_column(records, field)).any()

    @pytest.mark.parametrize("is_literal", [False, True])
    def test_gives_consistent_tiers(self, name, is_literal):
        bidder_count, bids = load_degenerate_keyword(name, is_literal)
        tiers = bids.tiers("k")["tiers"]
        assert sum(tier["bidders"] for tier in tiers) == bidder_count
        assert all(tier["low"] <= tier["median"] <= tier["high"] for tier in tiers)
        assert all(tier["bids"] > 0 for tier in tiers)

    @pytest.mark.parametrize("is_literal", [False, True])
    def test_counts_the_bids_below_position_32(self, name, is_literal):
        _, bids = load_degenerate_keyword(name, is_literal)
        assert bids.fit("k")["left_out"] == (20_000 - 1 - 32 if name == "one auction" else 0)

    def test_gives_no_value_under_the_default_method(self, name):
        _, bids = load_degenerate_keyword(name, False)
        assert bids.fit("k")["valued"] == 0

    def test_counts_the_values_of_the_literal_method(self, name):
        _, bids = load_degenerate_keyword(name, True)
        expected_count = sum(record["rows"] > 0 and record["reason"] != "unbounded" for record in bids.values())
        assert bids.fit("k")["valued"] == expected_count


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_gives_the_same_records_as_mappings(container):
    events, _ = simulate_keyword(0)
    expected = Bids(events).values()
    assert len(expected) == 8
    assert Bids(container(events)).values("k") == expected


def test_the_default_window_is_thirty_whole_days(events):
    with pytest.warns(OutsideWindowWarning):
        records = Bids(events).values()
    assert [record["bidder_id"] for record in records[8:]] == ["inside"]


def test_the_window_can_be_set_for_all_keywords(events):
    with pytest.warns(OutsideWindowWarning):
        assert len(Bids(events, settings=BidsSettings(window_days=1)).values()) == 8


def test_the_window_of_a_keyword_overrides_that_of_all_keywords(events):
    settings = BidsSettings(window_days=1, keywords={"k": KeywordSettings(window_days=31)})
    assert len(Bids(events, settings=settings).values()) == 10


def test_without_events_there_are_no_keywords_and_no_values():
    assert (Bids([]).keywords, Bids([]).values()) == ([], [])


@pytest.mark.parametrize(
    ("price", "expectation"), [(0, "at least 0.000001"), (-1, "a number from 0"), ("much", "a number from 0")]
)
def test_the_error_for_an_invalid_bid_names_its_row_and_field(price, expectation):
    with pytest.raises(BadRecordError, match=f"row 1: bid: expected {expectation}"):
        Bids([make_bid(0, "a", 1), make_bid(0, "b", price)])


def test_a_setting_out_of_range_is_rejected():
    with pytest.raises(ValueError, match="interval_minutes"):
        Bids([], settings=BidsSettings(interval_minutes=0))


def test_an_unknown_keyword_is_rejected():
    with pytest.raises(ValueError, match=r"keyword: .* got 'other'"):
        Bids([make_bid(0, "a", 1)]).tiers("other")


def test_an_unknown_bidder_is_rejected():
    with pytest.raises(ValueError, match=r"bidder_id: .* got 'b'"):
        Bids([make_bid(0, "a", 1)]).residuals("k", "b")
