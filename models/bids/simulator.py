"""Synthetic keywords whose values, click ratios and price tiers are known."""

from typing import Any, NamedTuple

import numpy as np

from ..simulation import START_MS, Simulation, make_numbered_ids, require_positive

INTERVAL_MS = 15 * 60_000
BEHAVIOURS = ("equilibrium", "flat clicks", "same bidders", "pennies", "fixed share")
"""The behaviours of `simulate_auctions`. Only under the first do the bids identify the values."""
NOISE_DISTRIBUTIONS = ("normal", "skewed", "heavy-tailed", "uniform")
TIER_SHARES = (0.5, 0.3, 0.2)
_RESERVE_PRICE = 1.0
_PRESENCE_PROBABILITY = 0.6
_TIERED_BIDDER_COUNT = 20
_KEYWORD_BEHAVIOURS = ("equilibrium", "tiers", "equilibrium", "pennies")
"""`simulate_events` assigns these to its keywords in rotation."""


class SimulatedKeyword(NamedTuple):
    """One keyword's bids, and the parameters that generated them."""

    bids: np.ndarray
    """By interval and bidder. An absent bidder has NaN."""
    truth: dict[str, Any]


def compute_equilibrium_bids(
    values: np.ndarray, is_present: np.ndarray, click_ratios: np.ndarray, reserve_price: float
) -> np.ndarray:
    """Return the bids by interval and bidder under the SAMSI report's equation (2), p = (1 − λ)q + λb.

    Higher `values` take higher positions. `is_present` is by interval and bidder, and `click_ratios` is by position.

    >>> values = np.array([10, 8, 5])
    >>> compute_equilibrium_bids(values, np.ones((1, 3), bool), np.array([0.8, 0.6, 0.5]), 1).round(9).tolist()
    [[6.0, 5.0, 3.0]]
    """
    bids = np.full(is_present.shape, np.nan)
    next_bids = np.full(len(is_present), float(reserve_price))
    higher_bidder_counts = is_present.sum(axis=1)
    for bidder in values.argsort():
        has_bid = is_present[:, bidder]
        higher_bidder_counts = higher_bidder_counts - has_bid
        ratios = click_ratios[higher_bidder_counts[has_bid]]
        bids[has_bid, bidder] = (1 - ratios) * values[bidder] + ratios * next_bids[has_bid]
        next_bids[has_bid] = bids[has_bid, bidder]
    return bids


def simulate_auctions(
    rng: np.random.Generator,
    behaviour: str = "equilibrium",
    interval_count: int = 96,
    bidder_count: int = 8,
    noise: float = 0.01,
) -> SimulatedKeyword:
    """Simulate bidders who follow `behaviour`. Each bid has log-normal `noise`, which the higher bidders do not see."""
    if behaviour not in BEHAVIOURS:
        raise ValueError(f"behaviour: expected one of {', '.join(BEHAVIOURS)}, got {behaviour!r}")
    values = 10 * np.exp(0.4 * rng.standard_normal(bidder_count))
    min_ratio, max_ratio = (0.95, 0.999) if behaviour == "flat clicks" else (0.55, 0.85)
    click_ratios = rng.uniform(min_ratio, max_ratio, bidder_count)
    presence_probability = 1 if behaviour == "same bidders" else _PRESENCE_PROBABILITY
    is_present = rng.random((interval_count, bidder_count)) < presence_probability
    if behaviour == "pennies":
        increments = is_present * rng.integers(1, 6, is_present.shape) * 0.01
        value_order = values.argsort()
        premiums = increments[:, value_order].cumsum(axis=1)[:, value_order.argsort()]
        base_prices = values.min() * rng.uniform(0.5, 0.9, (interval_count, 1))
        bids = np.where(is_present, base_prices + premiums, np.nan)
    elif behaviour == "fixed share":
        bids = np.where(is_present, 0.7 * values, np.nan)
    else:
        bids = compute_equilibrium_bids(values, is_present, click_ratios, _RESERVE_PRICE)
    bids *= np.exp(noise * rng.standard_normal(bids.shape))
    truth = {"behaviour": behaviour, "values": values.tolist(), "click_ratios": click_ratios.tolist()}
    return SimulatedKeyword(bids, truth)


def sample_tiered_bids(rng: np.random.Generator, tiers: np.ndarray, distribution: str = "normal") -> np.ndarray:
    """Sample a bid for each of `tiers`, counted from 0: ln bid = ln 2 + 0.6 × tier + 0.12 × noise of variance 1."""
    match distribution:
        case "normal":
            noise = rng.standard_normal(tiers.shape)
        case "skewed":
            noise = (rng.gamma(2, size=tiers.shape) - 2) / np.sqrt(2)
        case "heavy-tailed":
            noise = rng.standard_t(4, tiers.shape) / np.sqrt(2)
        case "uniform":
            noise = rng.uniform(-1, 1, tiers.shape) * np.sqrt(3)
        case _:
            raise ValueError(f"distribution: expected one of {', '.join(NOISE_DISTRIBUTIONS)}, got {distribution!r}")
    return 2 * np.exp(0.6 * tiers + 0.12 * noise)


def simulate_tiered_auctions(rng: np.random.Generator, interval_count: int = 96) -> SimulatedKeyword:
    """Simulate bidders who each stay in one price tier and ignore their rivals."""
    tiers = np.arange(len(TIER_SHARES)).repeat([round(share * _TIERED_BIDDER_COUNT) for share in TIER_SHARES])
    bids = sample_tiered_bids(rng, np.tile(tiers, (interval_count, 1)))
    bids[rng.random(bids.shape) >= _PRESENCE_PROBABILITY] = np.nan
    return SimulatedKeyword(bids, {"behaviour": "tiers", "tiers": (tiers + 1).tolist()})


def simulate_events(event_count: int, seed: int, *, keyword_count: int | None = None) -> Simulation:
    """Return exactly `event_count` bids, in order of time.

    Of every four keywords, two are in equilibrium, one has three tiers, and on one bidders outbid by pennies. By
    default there is a keyword for every 2,000 events, and there are at least four.
    """
    if keyword_count is None:
        keyword_count = max(4, event_count // 2000)
    require_positive(events=event_count, keywords=keyword_count)
    rng = np.random.default_rng(seed)
    keywords = make_numbered_ids("keyword", keyword_count)
    bidder_ids = make_numbered_ids("bidder", _TIERED_BIDDER_COUNT)
    keyword_columns = []
    truth = {}
    for index, keyword in enumerate(keywords.tolist()[:event_count]):
        bid_count = (event_count + keyword_count - 1 - index) // keyword_count
        behaviour = _KEYWORD_BEHAVIOURS[index % len(_KEYWORD_BEHAVIOURS)]
        simulated, intervals, bidders = _simulate_keyword(rng, behaviour, bid_count)
        ts_ms = START_MS + intervals * INTERVAL_MS + rng.integers(0, INTERVAL_MS, bid_count)
        keyword_columns.append((ts_ms, np.full(bid_count, index), bidders, simulated.bids[intervals, bidders].round(4)))
        parameter = "tiers" if behaviour == "tiers" else "values"
        by_bidder_id = dict(zip(bidder_ids.tolist(), simulated.truth[parameter], strict=False))
        truth[keyword] = simulated.truth | {parameter: by_bidder_id}

    ts_ms, keyword_indexes, bidders, bids = map(np.concatenate, zip(*keyword_columns, strict=True))
    order = ts_ms.argsort(kind="stable")
    columns = {
        "ts": ts_ms[order],
        "keyword": keywords[keyword_indexes[order]],
        "bidder_id": bidder_ids[bidders[order]],
        "bid": bids[order],
    }
    return Simulation(columns, {"keywords": truth})


def _simulate_keyword(
    rng: np.random.Generator, behaviour: str, bid_count: int
) -> tuple[SimulatedKeyword, np.ndarray, np.ndarray]:
    """Return a simulated keyword, and the interval and the bidder of each of its first `bid_count` bids."""
    interval_count = bid_count // 4 + 20  # At a mean of 4.8 bids an interval, a retry is rare.
    while True:
        if behaviour == "tiers":
            simulated = simulate_tiered_auctions(rng, interval_count)
        else:
            simulated = simulate_auctions(rng, behaviour, interval_count)
        intervals, bidders = (~np.isnan(simulated.bids)).nonzero()
        if len(bidders) >= bid_count:
            # The last auction loses its lowest bids, which leaves the other bids' positions unchanged.
            selected = np.lexsort((-simulated.bids[intervals, bidders], intervals))[:bid_count]
            return simulated, intervals[selected], bidders[selected]
