"""Replays a log: computes what each policy would have served to its users, from the preceding events only."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ..fairness.exclusion import Exclusion
from ..fairness.policy import FeaturePolicy
from .choice_request import MAX_CANDIDATES
from .display_log import RECENT_DISPLAY_COUNT, DisplayLog, ResolvedDisplays, compute_time_steps
from .events import PROPENSITY_UNIT
from .logit import fit_screened_logit
from .placement_fit import create_scheme
from .policy import compute_propensities, sample_columns
from .scheme import TrainingBatch
from .screening.profile_screen import ProfileScreen
from .settings import ServingSettings

SCHEME_NAMES = ("bayes", "literal", "logit")
POLICY_NAMES = (*SCHEME_NAMES, "random")
_MAX_BATCH_DISPLAYS = 250
_MAX_BATCH_SCORES = 50_000
_LOGIT_FIT_COUNT = 20
_MIN_DISPLAYS_BETWEEN_FITS = 1000
_STANDARD_ERRORS = 3


class CandidatePools(NamedTuple):
    """The inferred candidates, which a log does not list. An item is a candidate from its first step to its last."""

    first_steps: np.ndarray
    last_steps: np.ndarray
    is_fixed: bool

    @classmethod
    def from_records(cls, records: np.ndarray, logged_propensities: np.ndarray) -> CandidatePools:
        """Infer the pools of the time-ordered `records`.

        The mean of 1 / propensity estimates the size of a pool. If it is consistent with the number of all items, they
        are all candidates at every step.
        """
        steps = compute_time_steps(records)
        item_codes = records["item"]
        first_steps = np.full(item_codes.max() + 1, steps[-1] + 1)
        last_steps = np.full(item_codes.max() + 1, steps[0] - 1)
        np.minimum.at(first_steps, item_codes, steps)
        np.maximum.at(last_steps, item_codes, steps)
        is_shown = first_steps <= last_steps
        sizes = 1 / logged_propensities[~np.isnan(logged_propensities)]
        if len(sizes) and sizes.mean() + _STANDARD_ERRORS * sizes.std() / len(sizes) ** 0.5 >= 0.99 * is_shown.sum():
            return cls(np.where(is_shown, steps[0], first_steps), np.where(is_shown, steps[-1], last_steps), True)
        return cls(first_steps, last_steps, False)

    def compute_max_size(self) -> int:
        """Return the greatest number of candidates at any step."""
        is_shown = self.first_steps <= self.last_steps
        first_steps = np.sort(self.first_steps[is_shown])
        last_steps = np.sort(self.last_steps[is_shown])
        return int((np.arange(1, len(first_steps) + 1) - last_steps.searchsorted(first_steps)).max())

    def find_candidates(self, step: int) -> np.ndarray:
        """Return the item codes of the candidates at `step`."""
        return ((self.first_steps <= step) & (step <= self.last_steps)).nonzero()[0]


class PolicyReplay(NamedTuple):
    """The result of a replay. Each array has an entry for each display, and each dict is keyed by policy name."""

    displays: ResolvedDisplays
    logged_propensities: np.ndarray
    """NaN where none was logged."""
    pool_sizes: np.ndarray
    has_fixed_pool: bool
    propensities: dict[str, np.ndarray]
    """The probability that the policy serves the logged item."""
    is_matched: dict[str, np.ndarray]
    """Whether one sampled choice of the policy was the logged item."""
    click_rates: dict[str, np.ndarray]
    """The click rate that the policy predicted for the logged item."""
    exclusions: list[Exclusion]
    """The user features and levels that no policy read."""


class ReplayBatch(NamedTuple):
    """Consecutive displays, their candidates in order of id, and by policy the matrices of (displays, candidates)."""

    rows: slice
    candidate_codes: np.ndarray
    click_rates: dict[str, np.ndarray]
    propensities: dict[str, np.ndarray]


class _PrequentialScheme:
    """A scheme that learns each display after scoring it, and each click only after the click's time."""

    def __init__(self, screen: ProfileScreen, displays: ResolvedDisplays, settings: ServingSettings) -> None:
        self._screen = screen
        self._records = displays.records
        sample_stride = -(-len(displays.records) // RECENT_DISPLAY_COUNT)
        self._encoding, self._scheme = create_scheme(screen, displays.records[::sample_stride], settings)
        self._clicked_rows = displays.click_ms.argsort(kind="stable")[: displays.is_clicked.sum()]
        self._click_ms = displays.click_ms[self._clicked_rows]
        self._learned_click_count = 0

    def score_and_learn(self, rows: slice, candidate_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the click rates and the scores for the displays at `rows`, and then learn those displays."""
        records = self._records[rows]
        past_click_count = self._click_ms.searchsorted(records["ts"][0])
        clicked_rows = self._clicked_rows[self._learned_click_count : past_click_count]
        if len(clicked_rows):
            self._learned_click_count += len(clicked_rows)
            self._scheme.learn_batch(self._build_batch(self._records[clicked_rows], are_clicks=True))
        batch = self._build_batch(records, are_clicks=False)
        click_rates, scores = self._scheme.score_items(candidate_codes, batch.user_vectors)
        self._scheme.learn_batch(batch)
        return click_rates, scores

    def _build_batch(self, records: np.ndarray, *, are_clicks: bool) -> TrainingBatch:
        user_vectors = self._encoding.encode_vectors(self._screen.screen_logged_profiles(records["features"]))
        is_click = np.full(len(records), are_clicks)
        time_steps = compute_time_steps(records)
        return TrainingBatch.from_arrays(records["item"], time_steps, user_vectors, ~is_click, is_click)


def replay_policies(
    display_log: DisplayLog,
    settings: ServingSettings,
    feature_policy: FeaturePolicy,
    *,
    includes_logit: bool = True,
    on_batch: Callable[[ReplayBatch], None] | None = None,
) -> PolicyReplay | str:
    """Replay every policy on `display_log`, or return the reason why it cannot be replayed.

    Without `includes_logit` no logit is fitted, and that policy equals `bayes`. `on_batch` is called with every batch,
    for callers that know the true click rates.
    """
    displays = display_log.resolve_displays()
    records = displays.records
    display_count = len(records)
    logged_propensities = np.where(records["propensity"] > 0, records["propensity"] / PROPENSITY_UNIT, np.nan)
    pools = CandidatePools.from_records(records, logged_propensities)
    max_pool_size = pools.compute_max_size()
    if max_pool_size > MAX_CANDIDATES:
        return f"it has {max_pool_size:,} candidates at a time, and a choice takes at most {MAX_CANDIDATES:,}"

    screen = ProfileScreen(display_log.user_profiles, records["features"], feature_policy)
    replay = PolicyReplay(
        displays,
        logged_propensities,
        pool_sizes=np.empty(display_count, np.int64),
        has_fixed_pool=pools.is_fixed,
        propensities={name: np.zeros(display_count) for name in POLICY_NAMES},
        is_matched={name: np.zeros(display_count, bool) for name in POLICY_NAMES},
        click_rates={name: np.zeros(display_count) for name in POLICY_NAMES},
        exclusions=screen.exclusions,
    )
    item_ranks = display_log.item_ids.get_sort_ranks()
    uniform_draws = np.random.default_rng(0).random(display_count)
    for batch in _score_batches(display_log, displays, pools, settings, screen, includes_logit):
        rows = batch.rows
        replay.pool_sizes[rows] = len(batch.candidate_codes)
        logged_columns = item_ranks[batch.candidate_codes].searchsorted(item_ranks[records["item"][rows]])
        logged_cells = (np.arange(len(logged_columns)), logged_columns)
        for name, propensities in batch.propensities.items():
            replay.propensities[name][rows] = propensities[logged_cells]
            replay.click_rates[name][rows] = batch.click_rates[name][logged_cells]
            if name == "random":  # In a uniform log, the random policy chose every display.
                replay.is_matched[name][rows] = True
            else:
                replay.is_matched[name][rows] = sample_columns(propensities, uniform_draws[rows]) == logged_columns
        if on_batch:
            on_batch(batch)
    return replay


def _score_batches(
    display_log: DisplayLog,
    displays: ResolvedDisplays,
    pools: CandidatePools,
    settings: ServingSettings,
    screen: ProfileScreen,
    includes_logit: bool,
) -> Iterator[ReplayBatch]:
    """Yield batches of displays, each within one time step. The logit falls back to `bayes` until it is fitted."""
    records = displays.records
    steps = compute_time_steps(records)
    item_ranks = display_log.item_ids.get_sort_ranks()
    policy_settings = {name: structs.replace(settings, scheme=name) for name in POLICY_NAMES}
    schemes = {name: _PrequentialScheme(screen, displays, policy_settings[name]) for name in ("bayes", "literal")}
    item_profile_codes = np.zeros(len(display_log.item_ids), np.int64)
    logit = None
    last_fit_row = 0
    for step_start, step_end in pairwise([0, *(np.diff(steps).nonzero()[0] + 1).tolist(), len(records)]):
        candidate_codes = pools.find_candidates(steps[step_start])
        candidate_codes = candidate_codes[item_ranks[candidate_codes].argsort()]
        # A candidate's features are known before it is shown, so reading them ahead does not leak the outcome.
        step_records = records[step_start:step_end]
        records_with_features = step_records[step_records["item_features"] != 0]
        item_profile_codes[records_with_features["item"]] = records_with_features["item_features"]
        batch_size = max(1, min(_MAX_BATCH_DISPLAYS, _MAX_BATCH_SCORES // len(candidate_codes)))
        for start in range(step_start, step_end, batch_size):
            rows = slice(start, min(start + batch_size, step_end))
            batch = records[rows]
            fit_interval = max(_MIN_DISPLAYS_BETWEEN_FITS, min(last_fit_row, len(records) // _LOGIT_FIT_COUNT))
            if includes_logit and start - last_fit_row >= fit_interval:
                past_displays = displays.select_rows(slice(max(0, start - RECENT_DISPLAY_COUNT), start))
                logit = fit_screened_logit(display_log, past_displays.censor_clicks(batch["ts"][0]), settings, screen)
                last_fit_row = start

            click_rates = {}
            scores = {}
            for name, scheme in schemes.items():
                click_rates[name], scores[name] = scheme.score_and_learn(rows, candidate_codes)
            if logit and not logit.reason:
                user_columns = logit.user_encoding.encode_columns(screen.screen_logged_profiles(batch["features"]))
                item_ids = display_log.item_ids.strings[candidate_codes]
                profile_codes = item_profile_codes[candidate_codes]
                item_columns = logit.encode_items(item_ids, display_log.item_profiles, profile_codes)
                click_rates["logit"] = logit.predict_click_rates(user_columns, item_columns, batch["ts"])
                scores["logit"] = click_rates["logit"]
            else:
                click_rates["logit"] = click_rates["bayes"]
                scores["logit"] = scores["bayes"]
            scores["random"] = np.zeros((len(batch), len(candidate_codes)))
            click_rates["random"] = scores["random"]
            propensities = {name: compute_propensities(scores[name], policy_settings[name].epsilon) for name in scores}
            yield ReplayBatch(rows, candidate_codes, click_rates, propensities)
