"""A simulator of star ratings with known truth: biases and a few latent factors, plus noise."""

import numpy as np

from ..columnar.frame import DAY_MS
from ..simulation import (
    START_MS,
    Simulation,
    make_numbered_ids,
    make_string_array,
    require_positive,
    sample_heavy_tailed,
)

_MEAN_RATING = 3.6
_USER_BIAS_DEVIATION = 0.35
_ITEM_BIAS_DEVIATION = 0.45
_INTERACTION_DEVIATION = 0.7  # Of the product of a user's and an item's factors.
_NOISE_DEVIATION = 0.5
_ACTIVITY_SIGMA = 0.8
_RATINGS_PER_USER = 40
_DURATION_MS = 90 * DAY_MS


def simulate_events(event_count: int, seed: int, *, rank: int = 4, rounds_to_stars: bool = True) -> Simulation:
    """Simulate ratings of mean + user bias + item bias + user factors · item factors + noise, with `rank` factors.

    With `rounds_to_stars`, ratings are rounded to 1 to 5. The activity of users and items is heavy-tailed, and a few
    pairs are rated twice. The truth lists the biases and the factors by id.
    """
    require_positive(events=event_count, rank=rank)
    rng = np.random.default_rng(seed)
    user_ids = make_numbered_ids("u", event_count // _RATINGS_PER_USER + 1)
    item_ids = make_numbered_ids("i", int(4 * event_count**0.5) + 1)
    users = sample_heavy_tailed(rng, len(user_ids), event_count, sigma=_ACTIVITY_SIGMA)
    items = sample_heavy_tailed(rng, len(item_ids), event_count, sigma=_ACTIVITY_SIGMA)
    user_biases = rng.normal(0, _USER_BIAS_DEVIATION, len(user_ids))
    item_biases = rng.normal(0, _ITEM_BIAS_DEVIATION, len(item_ids))
    factor_deviation = (_INTERACTION_DEVIATION**2 / rank) ** 0.25
    user_factors = rng.normal(0, factor_deviation, (len(user_ids), rank))
    item_factors = rng.normal(0, factor_deviation, (len(item_ids), rank))
    interactions = (user_factors[users] * item_factors[items]).sum(axis=1)
    ratings = _MEAN_RATING + user_biases[users] + item_biases[items] + interactions
    ratings += rng.normal(0, _NOISE_DEVIATION, event_count)
    columns = {
        "ts": START_MS + np.sort(rng.integers(_DURATION_MS, size=event_count)),
        "user_id": user_ids[users],
        "item_id": item_ids[items],
        "rating": ratings.round().clip(1, 5) if rounds_to_stars else ratings,
        "catalog": make_string_array(["default"]).repeat(event_count),
    }
    truth = {
        "mean": _MEAN_RATING,
        "noise": _NOISE_DEVIATION,
        "rank": rank,
        "users": _describe_parameters(user_ids, user_biases, user_factors),
        "items": _describe_parameters(item_ids, item_biases, item_factors),
    }
    return Simulation(columns, truth)


def _describe_parameters(
    ids: np.ndarray, biases: np.ndarray, factors: np.ndarray
) -> dict[str, dict[str, float | list[float]]]:
    rows = zip(ids.tolist(), biases.tolist(), factors.tolist(), strict=True)
    return {name: {"bias": bias, "factors": vector} for name, bias, vector in rows}
