"""The records that the bids domain publishes. docs/outputs.md describes their fields."""

from typing import Literal

import msgspec

from ..schema.output_record import OutputRecord

SIGNIFICANT_DIGITS = 6
"""Every published float is rounded to this many digits."""

Reason = Literal["too few rows", "poor fit", "rivals ignored", "imprecise", "below the mean bid", "unbounded"]
"""Why a bidder has no value."""


class Tier(msgspec.Struct):
    """The bids from `low` up to the next tier's. `bidders` are those whose median bid is among them."""

    low: float
    high: float
    median: float
    share: float
    bids: int
    bidders: int


class BidderValue(OutputRecord):
    """A record of `bidder-values`."""

    keyword: str
    bidder_id: str
    value: float | None
    error: float | None
    reason: Reason | None
    bias: float | None
    tier: int
    mean_bid: float
    bids: int
    rows: int
    residual: float | None
    max_residual: float | None
    caveat: str


class KeywordTiers(OutputRecord):
    """A record of `bid-tiers`."""

    keyword: str
    tiers: list[Tier]
    bids: int
    bidders: int
    caveat: str
