"""A synthetic labor marketplace in which each worker's quality and each employer's reliability are known."""

from collections.abc import Sequence
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from ..columnar.frame import DAY_MS
from ..simulation import (
    START_MS,
    Simulation,
    make_numbered_ids,
    make_string_array,
    require_positive,
    sample_delays_ms,
    sample_heavy_tailed,
    select_first_events,
)

_POSTING_PERIOD_MS = 180 * DAY_MS
_MEAN_STEP_DELAY_MS = DAY_MS // 2
_EVENTS_PER_JOB = 22
_INITIAL_WORKER_SHARE = 0.4
_FILLED_JOB_SHARE = 0.9

_SKILL_WEIGHTS = {"copywriting": 0.0, "design": 0.9, "marketing": 0.1, "python": 1.2, "sql": 0.3, "translation": 0.5}
"""The merit of one standard deviation of a skill, in a job that requires it. That of overall quality is 1."""
_SKILLS = tuple(_SKILL_WEIGHTS)
# A set of skills is a bit mask, which indexes `_SKILL_SET_MEMBERS` and `_SKILL_SET_TEXTS`.
_SKILL_BITS = 1 << np.arange(len(_SKILLS))
_SKILL_SET_MEMBERS = np.arange(1 << len(_SKILLS))[:, None] & _SKILL_BITS > 0
_SKILL_SET_TEXTS = tuple("|".join(compress(_SKILLS, members)) for members in _SKILL_SET_MEMBERS)
_JOB_SKILL_SETS = (0, *_SKILL_BITS, *map(sum, combinations(_SKILL_BITS, 2)))

_STEPS = ("applied", "ignore", "hide", "shortlist", "interview", "hire", "reject", "retract")
"""The steps of an application, in the order in which they may occur."""
_APPLIED_STEP = _STEPS.index("applied")
_HIRE_STEP = _STEPS.index("hire")
_RETRACT_STEP = _STEPS.index("retract")

# An employer's reliability is the factor on a worker's merit in that employer's ranking.
_RELIABLE = 1.0
_RANDOM = 0.0
_CONTRARY = -1.0
_NOISE_BY_JOB_TYPE = {"fixed": 0.8, "hourly": 0.4}

_REVIEWED_HIRE_SHARE = 0.8
_STAR_THRESHOLDS = (-2.0, -1.7, -1.3, -0.6)
"""The satisfaction needed for 2, 3, 4 and 5 stars. It is about standard normal, so three in four reviews have 5."""


class _SimulatedWorkers(NamedTuple):
    """The workers of all markets, ordered by market and then by the time at which they join."""

    ids: np.ndarray
    quality: np.ndarray
    skill_quality: np.ndarray
    claimed_skill_sets: np.ndarray


def simulate_events(event_count: int, seed: int, markets: Sequence[str] = ("design", "software")) -> Simulation:
    """Return exactly `event_count` application events, for jobs posted in the first half of 2026, and their reviews.

    A job requires up to two skills and draws about nine applicants. Its employer ranks them by merit plus noise,
    which is greater where `job_type` is `fixed` than where it is `hourly`. Merit is a worker's overall quality plus,
    for each required skill, the skill's weight times the worker's quality in it. A fifth of the employers are
    unreliable: they rank at random, or in reverse. No worker or employer is in two markets.

    Two workers in five are present from the start, and the others join at a constant rate. Most workers list their
    better skills in `worker_skills`, on their `applied` events only. `side_topics["reviews"]` has a review for most
    hires, days to weeks later. Reviews usually have five stars, and correlate only weakly with quality.

    The truth has `quality[market][worker_id]`, `skill_weights[skill]`, and `skill_quality[market][worker_id]`, which is
    a list in the order of the weights. All qualities are independent and standard normal. The truth also lists
    `unreliable_employers`, and `contrary_employers`, which are the unreliable employers who rank in reverse.

    >>> len(simulate_events(1000, seed=1).columns["ts"])
    1000
    """
    require_positive(events=event_count, markets=len(markets))
    rng = np.random.default_rng(seed)
    workers_per_market = max(100, event_count // (50 * len(markets)))
    workers = _sample_workers(rng, workers_per_market * len(markets))
    employer_count = max(10 * len(markets), event_count // 250)
    reliability = rng.permutation(np.resize([_RELIABLE] * 8 + [_RANDOM, _CONTRARY], employer_count))
    employer_market = np.arange(employer_count) % len(markets)

    # `job`, `employer` and `worker` have an element for each application.
    job, worker_in_market = _sample_applications(rng, event_count, workers_per_market)
    job_count = int(job[-1]) + 1
    job_employer = sample_heavy_tailed(rng, employer_count, job_count)
    job_skills = rng.choice(_JOB_SKILL_SETS, job_count)
    job_type = rng.integers(len(_NOISE_BY_JOB_TYPE), size=job_count)
    posted_ms = START_MS + np.sort(rng.integers(_POSTING_PERIOD_MS, size=job_count))
    employer = job_employer[job]
    worker = employer_market[employer] * workers_per_market + worker_in_market

    noise = np.take(list(_NOISE_BY_JOB_TYPE.values()), job_type)[job] * rng.standard_normal(len(job))
    perceived_merit = reliability[employer] * _compute_merit(workers, worker, job_skills[job]) + noise
    ranks = np.empty_like(job)
    ranks[np.lexsort((-perceived_merit, job))] = np.arange(len(job)) - np.searchsorted(job, job)
    has_step = _sample_steps(rng, ranks, is_filled=(rng.random(job_count) < _FILLED_JOB_SHARE)[job])
    delays_ms = sample_delays_ms(rng, has_step.size, _MEAN_STEP_DELAY_MS).reshape(has_step.shape)
    ts_ms = posted_ms[job, None] + delays_ms.cumsum(axis=1)
    # `application` and `step` have an element for each event.
    application, step = select_first_events(ts_ms, has_step, event_count)

    employer_ids = make_numbered_ids("e", employer_count)
    skill_set_texts = make_string_array(_SKILL_SET_TEXTS)
    claimed_skill_sets = np.where(step == _APPLIED_STEP, workers.claimed_skill_sets[worker[application]], 0)
    columns = {
        "ts": ts_ms[application, step],
        "job_id": make_numbered_ids("j", job_count)[job[application]],
        "worker_id": workers.ids[worker[application]],
        "action": make_string_array(_STEPS)[step],
        "employer_id": employer_ids[employer[application]],
        "skills": skill_set_texts[job_skills[job[application]]],
        "worker_skills": skill_set_texts[claimed_skill_sets],
        "market": make_string_array(markets)[employer_market[employer[application]]],
        "job_type": make_string_array(list(_NOISE_BY_JOB_TYPE))[job_type[job[application]]],
    }
    hire_rows = np.flatnonzero((step == _HIRE_STEP) & ~has_step[application, _RETRACT_STEP])
    reviews = _sample_reviews(rng, columns, hire_rows, workers.quality[worker[application[hire_rows]]])

    is_active_worker = np.bincount(worker[application], minlength=len(workers.ids)) > 0
    is_active_employer = np.bincount(employer[application], minlength=employer_count) > 0
    truth = {
        **_build_worker_truth(workers, is_active_worker, markets),
        "skill_weights": dict(_SKILL_WEIGHTS),
        "unreliable_employers": employer_ids[is_active_employer & (reliability != _RELIABLE)].tolist(),
        "contrary_employers": employer_ids[is_active_employer & (reliability == _CONTRARY)].tolist(),
    }
    return Simulation(columns, truth, {"reviews": reviews})


def _sample_workers(rng: np.random.Generator, count: int) -> _SimulatedWorkers:
    """Sample workers who claim about two skills in three, by a noisy estimate of their quality. A tenth list none."""
    quality = rng.standard_normal(count).round(4)
    skill_quality = rng.standard_normal((count, len(_SKILLS))).round(4)
    is_claimed = skill_quality + rng.standard_normal(skill_quality.shape) > -0.7
    claimed_skill_sets = np.where(rng.random(count) < 0.9, is_claimed @ _SKILL_BITS, 0)
    return _SimulatedWorkers(make_numbered_ids("w", count), quality, skill_quality, claimed_skill_sets)


def _compute_merit(workers: _SimulatedWorkers, worker: np.ndarray, required_skill_sets: np.ndarray) -> np.ndarray:
    """Return each application's merit, given its worker's index and the set of skills that its job requires."""
    merit = workers.quality[worker]
    for skill, weight in enumerate(_SKILL_WEIGHTS.values()):
        rows = np.flatnonzero(_SKILL_SET_MEMBERS[required_skill_sets, skill])
        merit[rows] += weight * workers.skill_quality[worker[rows], skill]
    return merit


def _sample_applications(
    rng: np.random.Generator, event_count: int, worker_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return distinct (job, worker within the market) pairs, sorted by job: enough for two events each.

    A job draws from the workers who have joined by its time, in proportion to their log-normal activity.
    """
    required_count = (event_count + 1) // 2
    job_count = event_count // 17 + 1
    cumulative_activity = rng.lognormal(sigma=1.2, size=worker_count).cumsum()
    while True:
        # All workers have joined by the last job that the events are expected to reach. Later jobs are spares.
        joined_counts = np.interp(
            np.arange(job_count),
            [0, event_count / _EVENTS_PER_JOB],
            [_INITIAL_WORKER_SHARE * worker_count, worker_count],
        )
        job = np.repeat(np.arange(job_count), 2 + rng.negative_binomial(4, 0.36, job_count))
        joined_activity = cumulative_activity[joined_counts.astype(np.int64) - 1][job]
        worker = np.searchsorted(cumulative_activity, rng.random(len(job)) * joined_activity)
        pairs = np.sort(job * worker_count + worker)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        if len(pairs) >= required_count:
            return np.divmod(pairs[:required_count], worker_count)
        job_count *= 2


def _sample_steps(rng: np.random.Generator, ranks: np.ndarray, is_filled: np.ndarray) -> np.ndarray:
    """Return a mask by application and step, with at least two steps in each row. `ranks` start at 0 in each job."""
    draws = rng.random(len(ranks))
    is_hired = (ranks == 0) & is_filled
    is_shortlisted = ranks < 2 + (draws < 0.5)
    # The negative actions follow the ranking too: the next best are ignored, and the worst are rejected.
    masks = {
        "applied": np.ones_like(is_hired),
        "ignore": ~is_shortlisted & (ranks < 5),
        "hide": ranks == 5,
        "shortlist": is_shortlisted,
        "interview": ranks < 1 + (draws < 0.6),
        "hire": is_hired,
        "reject": (ranks > 5) | (is_shortlisted & ~is_hired & (draws >= 0.4)),
        "retract": rng.random(len(ranks)) < 0.01,
    }
    return np.column_stack([masks[step] for step in _STEPS])


def _sample_reviews(
    rng: np.random.Generator, columns: dict[str, np.ndarray], hire_rows: np.ndarray, quality: np.ndarray
) -> dict[str, np.ndarray]:
    """Return reviews in order of time, given the rows of `columns` that are hires and each hired worker's quality."""
    ts_ms = columns["ts"][hire_rows] + 2 * DAY_MS + sample_delays_ms(rng, len(hire_rows), 8 * DAY_MS)
    satisfaction = 0.25 * quality + rng.standard_normal(len(hire_rows))
    reviewed = np.flatnonzero(rng.random(len(hire_rows)) < _REVIEWED_HIRE_SHARE)
    reviewed = reviewed[np.argsort(ts_ms[reviewed], kind="stable")]
    rows = hire_rows[reviewed]
    return {
        "ts": ts_ms[reviewed],
        "job_id": columns["job_id"][rows],
        "worker_id": columns["worker_id"][rows],
        "stars": 1.0 + np.searchsorted(_STAR_THRESHOLDS, satisfaction[reviewed]),
        "employer_id": columns["employer_id"][rows],
        "market": columns["market"][rows],
    }


def _build_worker_truth(workers: _SimulatedWorkers, is_active: np.ndarray, markets: Sequence[str]) -> dict[str, Any]:
    quality = {}
    skill_quality = {}
    for market, market_rows in zip(markets, np.split(np.arange(len(is_active)), len(markets)), strict=True):
        rows = market_rows[is_active[market_rows]]
        worker_ids = workers.ids[rows].tolist()
        quality[market] = dict(zip(worker_ids, workers.quality[rows].tolist(), strict=True))
        skill_quality[market] = dict(zip(worker_ids, workers.skill_quality[rows].tolist(), strict=True))
    return {"quality": quality, "skill_quality": skill_quality}
