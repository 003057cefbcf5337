"""Simulators with known truth: a front page whose stories age and are replaced, and clicks with known interactions."""

from typing import NamedTuple

import numpy as np

from ..columnar.frame import DAY_MS
from ..simulation import START_MS, Simulation, make_numbered_ids, make_string_array, require_positive
from .settings import STEP_MS

CLUSTER_COUNT = 5
POOL_SIZE = 20
USERS_PER_STEP = 1000
_STEPS_PER_NEW_STORY = 2
_STORY_HALF_LIFE_STEPS = 50
_MEMBERSHIP_CONCENTRATION = 0.15
_INTERACTION_ITEM_COUNT = 200


class TrafficStep(NamedTuple):
    """The visitors of one time step. `click_rates` has the true rate of each visitor for each item of the pool."""

    ts: np.ndarray
    memberships: np.ndarray
    item_indexes: np.ndarray
    click_rates: np.ndarray


class StoryMarket:
    """A pool of stories in which a new story replaces the oldest every second step.

    A story's click rate in a user cluster is 0.035·exp(0.4·z_item + 0.5·z_item,cluster)·1.3·0.5^(age / 50), with
    standard normal z and the age in steps. A user's rate is the mean over clusters, weighted by their memberships.

    Attributes:
        initial_click_rates: The rate of each story in each cluster at age 0.
        topics: The item features. They show which clusters a story suits, but not its overall quality.
    """

    def __init__(self, step_count: int, seed: int) -> None:
        self._seed = seed
        rng = np.random.default_rng(seed)
        item_count = POOL_SIZE + step_count // _STEPS_PER_NEW_STORY
        qualities = rng.normal(size=(item_count, 1))
        affinities = rng.normal(size=(item_count, CLUSTER_COUNT))
        self.initial_click_rates = 0.035 * 1.3 * np.exp(0.4 * qualities + 0.5 * affinities)
        self.item_ids = make_numbered_ids("story", item_count)
        self.topics = (np.exp(affinities) / np.exp(affinities).sum(axis=1, keepdims=True)).round(3)

    def generate_step(self, step_number: int) -> TrafficStep:
        """Return the traffic of a step. It depends only on the seed and `step_number`."""
        rng = np.random.default_rng([self._seed, step_number])
        item_indexes = step_number // _STEPS_PER_NEW_STORY + np.arange(POOL_SIZE)
        ages = step_number - _STEPS_PER_NEW_STORY * (item_indexes - POOL_SIZE + 1).clip(0)
        memberships = _sample_memberships(rng, USERS_PER_STEP)
        initial_rates = np.einsum("uc,ic->ui", memberships, self.initial_click_rates[item_indexes])
        click_rates = initial_rates * 0.5 ** (ages / _STORY_HALF_LIFE_STEPS)
        ts = START_MS + step_number * STEP_MS + np.arange(USERS_PER_STEP) * (STEP_MS // USERS_PER_STEP)
        return TrafficStep(ts, memberships, item_indexes, click_rates.clip(0, 1))


def simulate_events(event_count: int, seed: int) -> Simulation:
    """Simulate a `StoryMarket` under a uniformly random policy, so that every scheme can be replayed on the log."""
    require_positive(events=event_count)
    step_count = -(-event_count // USERS_PER_STEP)
    rng = np.random.default_rng([seed, 0, 1])
    market = StoryMarket(step_count, seed)
    step_columns = []
    for step in map(market.generate_step, range(step_count)):
        served = rng.integers(POOL_SIZE, size=USERS_PER_STEP)
        served_rates = step.click_rates[np.arange(USERS_PER_STEP), served]
        best_rates = step.click_rates.max(axis=1)
        step_columns.append((step.ts, step.memberships, step.item_indexes[served], served_rates, best_rates))
    ts, memberships, item_indexes, served_rates, best_rates = (
        np.concatenate(parts)[:event_count] for parts in zip(*step_columns, strict=True)
    )
    columns = {
        "ts": ts,
        "placement": make_string_array(["front-page"]).repeat(event_count),
        "user_id": make_numbered_ids("u", event_count),
        "item_id": market.item_ids[item_indexes],
        "clicked": (rng.random(event_count) < served_rates).astype(np.float64),
        "propensity": np.full(event_count, 1 / POOL_SIZE),
        **{f"cluster{k}": memberships[:, k] for k in range(CLUSTER_COUNT)},
        **{f"item_features.topic{k}": market.topics[item_indexes, k] for k in range(CLUSTER_COUNT)},
    }
    truth = {
        "random_ctr": float(served_rates.mean()),
        "best_ctr": float(best_rates.mean()),
        "fresh_rates": dict(zip(market.item_ids.tolist(), market.initial_click_rates.tolist(), strict=True)),
    }
    return Simulation(columns, truth)


def simulate_interactions(event_count: int, seed: int) -> Simulation:
    """Simulate a day of displays with five user clusters and five topics. Four of the 95 interactions are non-zero."""
    require_positive(events=event_count)
    rng = np.random.default_rng(seed)
    ts = START_MS + np.sort(rng.integers(DAY_MS, size=event_count))
    clusters = _sample_memberships(rng, event_count).T
    item_topics = rng.dirichlet([0.3] * CLUSTER_COUNT, _INTERACTION_ITEM_COUNT).round(3)
    item_indexes = rng.integers(_INTERACTION_ITEM_COUNT, size=event_count)
    topics = item_topics[item_indexes].T
    angles = 2 * np.pi * (ts % DAY_MS) / DAY_MS
    interactions = {
        "user cluster0 × item topic1": (1.5, clusters[0] * topics[1]),
        "user cluster3 × item topic2": (1.5, clusters[3] * topics[2]),
        "user cluster2 × time sin": (0.8, clusters[2] * np.sin(angles)),
        "item topic4 × time cos": (-0.8, topics[4] * np.cos(angles)),
    }
    main_effects = -3.3 + 0.3 * clusters[1] - 0.3 * topics[0] + 0.2 * np.sin(angles)
    log_odds = main_effects + sum(coefficient * column for coefficient, column in interactions.values())
    columns = {
        "ts": ts,
        "item_id": make_numbered_ids("story", _INTERACTION_ITEM_COUNT)[item_indexes],
        "clicked": (rng.random(event_count) < 1 / (1 + np.exp(-log_odds))).astype(np.float64),
        **{f"cluster{k}": clusters[k] for k in range(CLUSTER_COUNT)},
        **{f"item_features.topic{k}": topics[k] for k in range(CLUSTER_COUNT)},
    }
    return Simulation(columns, {"interactions": {term: coefficient for term, (coefficient, _) in interactions.items()}})


def _sample_memberships(rng: np.random.Generator, user_count: int) -> np.ndarray:
    return rng.dirichlet([_MEMBERSHIP_CONCENTRATION] * CLUSTER_COUNT, user_count).round(4)
