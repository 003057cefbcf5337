"""The hire model, which predicts who among a job's applicants will be hired. It is our addition to the thesis.

A conditional logit scores each applicant, and the softmax of z over a job is each applicant's chance of the hire:

    z = θ · x
    x = max(r, 0.1) × (μ_slow, μ_fast, μ_duel, ln((1 + H) / (1 + X)), 1 / (1 + N))

- μ are the means of three Bayesian estimates of the worker's strength: see `strength_tracks`.
- H and X are decayed counts of the worker's hires, and of the hires expected by chance. N counts the worker's jobs.
- r is the employer's trust: how closely their decisions follow the slow track, from 0 to 1.5.
- θ are the market's weights. Each job with a hire updates them by one Newton step.

Before any job, every applicant has the same score:

>>> HireModel.create_empty().score_applicants(np.array([0, 1]), employer=0).tolist()
[0.0, 0.0]

docs/labor.md gives every update rule.
"""

from typing import NamedTuple

import numpy as np

from ..columnar.frame import DAY_MS
from ..columnar.growable_table import GrowableTable
from ..columnar.jit import Scalar, compile_kernel
from .action_resolution import HIRE, MIN_TIMESTAMP_MS, ResolvedJobs
from .strength_tracks import (
    MAX_VARIANCES,
    SCRATCH_ROW_COUNT,
    TRACK_COUNT,
    compute_pool_softmax,
    update_employer_trust,
    update_tracks,
)

_HIRE_RECORD_TERM = 3
_NOVELTY_TERM = 4
"""The index of 1 / (1 + N) in x. It is the only term whose weight may be negative."""
_TERM_COUNT = 5

_INITIAL_THETA = (0.5, 0.2, 0.2, 0.2, 0.0)
_INITIAL_THETA_PRECISION = 4
_PRECISION_DECAY = 0.999
_PRECISION_RIDGE = 0.004
_MAX_THETA_STEP = 0.1
"""Without this limit, one upset after a long run of expected results would move the weights arbitrarily far."""

_INITIAL_TRUST = 1
_INITIAL_TRUST_PRECISION = 20
_MAX_TRUST = 1.5
_MIN_SCORE_SCALE = 0.1
"""Even for an employer with no trust, applicants keep their order."""
_HIRE_RECORD_DECAY = 0.97
_ACCURACY_DECAY = 0.999

_WORKER_DTYPE = np.dtype(
    [
        ("mean", "f8", TRACK_COUNT),
        ("variance", "f8", TRACK_COUNT),
        ("hires", "f8"),
        ("expected_hires", "f8"),
        ("jobs", "f8"),
    ]
)
_EMPLOYER_DTYPE = np.dtype([("rho", "f8"), ("precision", "f8")])
_MARKET_DTYPE = np.dtype(
    [
        ("theta", "f8", _TERM_COUNT),
        ("precision", "f8", (_TERM_COUNT, _TERM_COUNT)),
        ("published_theta", "f8", _TERM_COUNT),  # θ at the start of `day`.
        ("day", "i8"),  # The UTC day of the newest job.
        ("auc_weight", "f8"),  # A decayed count of the jobs with a hire.
        ("auc_sum", "f8"),  # A decayed sum of those jobs' AUCs.
    ]
)


class HireModel(NamedTuple):
    """The state of the hire model for one market. `market` has a single row."""

    workers: GrowableTable
    employers: GrowableTable
    market: GrowableTable

    @classmethod
    def create_empty(cls) -> HireModel:
        """Return the state before any job."""
        workers = GrowableTable(_WORKER_DTYPE, ((0, 0, 0), MAX_VARIANCES, 0, 0, 0))
        employers = GrowableTable(_EMPLOYER_DTYPE, (_INITIAL_TRUST, _INITIAL_TRUST_PRECISION))
        precision = _INITIAL_THETA_PRECISION * np.eye(_TERM_COUNT)
        market = GrowableTable(_MARKET_DTYPE, (_INITIAL_THETA, precision, _INITIAL_THETA, MIN_TIMESTAMP_MS, 0, 0))
        market.grow_to(1)
        return cls(workers, employers, market)

    @property
    def theta(self) -> np.ndarray:
        """The current weights θ."""
        return self.market.rows["theta"][0]

    @property
    def running_accuracy(self) -> tuple[float, float]:
        """The numerator and the denominator of the mean AUC over about the last thousand jobs with a hire."""
        return float(self.market.rows["auc_sum"][0]), float(self.market.rows["auc_weight"][0])

    def copy(self) -> HireModel:
        """Return a copy that shares no table."""
        return HireModel(self.workers.copy(), self.employers.copy(), self.market.copy())

    def play_jobs(self, jobs: ResolvedJobs) -> np.ndarray:
        """Learn from `jobs` in order. Return each application's score from before its job."""
        workers = self.workers.grow_to(jobs.applications["worker"].max(initial=0) + 1)
        employers = self.employers.grow_to(jobs.employers.max(initial=0) + 1)
        return _play_jobs(workers, employers, self.market.rows, jobs)

    def score_applicants(self, workers: np.ndarray, employer: int) -> np.ndarray:
        """Return z for each worker code, as an applicant to a new job of the employer with the code `employer`."""
        trust = _get_trust(self.employers.grow_to(employer + 1)[employer])
        return self._score_workers(workers, trust, self.theta)

    def compute_published_scores(self, workers: np.ndarray) -> np.ndarray:
        """Return the `hire_score` of each worker code.

        It is z at a trust of 1, under weights that change once a day, so that one hire does not republish every worker.
        """
        return self._score_workers(workers, 1.0, self.market.rows["published_theta"][0])

    def _score_workers(self, workers: np.ndarray, trust: float, theta: np.ndarray) -> np.ndarray:
        rows = self.workers.grow_to(workers.max(initial=0) + 1).take(workers)
        return _compute_scores(rows, trust, theta.copy(), np.empty((len(rows), _TERM_COUNT)))


@compile_kernel
def _get_trust(employer: Scalar) -> float:
    return min(max(employer["rho"], 0.0), _MAX_TRUST)


@compile_kernel
def _compute_scores(workers: np.ndarray, trust: float, theta: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return z = θ · x for each row of `workers`, and write each x to a row of `terms`."""
    scores = np.empty(len(workers))
    for i in range(len(workers)):
        for track in range(TRACK_COUNT):
            terms[i, track] = workers[i]["mean"][track]
        terms[i, _HIRE_RECORD_TERM] = np.log((1 + workers[i]["hires"]) / (1 + workers[i]["expected_hires"]))
        terms[i, _NOVELTY_TERM] = 1 / (1 + workers[i]["jobs"])
        scores[i] = 0.0
        for term in range(_TERM_COUNT):
            terms[i, term] *= max(trust, _MIN_SCORE_SCALE)
            scores[i] += theta[term] * terms[i, term]
    return scores


@compile_kernel
def _play_jobs(workers: np.ndarray, employers: np.ndarray, markets: np.ndarray, jobs: ResolvedJobs) -> np.ndarray:
    market = markets[0]
    capacity = 0
    for j in range(len(jobs.ts_ms)):
        capacity = max(capacity, jobs.starts[j + 1] - jobs.starts[j])
    prior_scores = np.empty(len(jobs.applications))
    theta = np.empty(_TERM_COUNT)
    applicants = np.empty(capacity, workers.dtype)
    levels = np.empty(capacity, np.int64)
    terms = np.empty((capacity, _TERM_COUNT))
    scratch = np.empty((SCRATCH_ROW_COUNT, capacity))

    for j in range(len(jobs.ts_ms)):
        start = jobs.starts[j]
        count = jobs.starts[j + 1] - start
        day = jobs.ts_ms[j] // DAY_MS
        is_new_day = count > 0 and day > market["day"]
        for term in range(_TERM_COUNT):
            theta[term] = market["theta"][term]
            if is_new_day:
                market["published_theta"][term] = theta[term]
                market["day"] = day

        hire_count = 0
        has_distinct_levels = False
        for i in range(count):
            applicants[i] = workers[jobs.applications[start + i]["worker"]]
            levels[i] = jobs.applications[start + i]["action"]
            hire_count += levels[i] == HIRE
            has_distinct_levels |= levels[i] != levels[0]
        employer = employers[jobs.employers[j]]
        trust = _get_trust(employer)
        scores = _compute_scores(applicants[:count], trust, theta, terms)
        for i in range(count):
            prior_scores[start + i] = scores[i]
        if not has_distinct_levels:
            continue

        if hire_count:
            _record_accuracy(market, scores, levels[:count], hire_count)
            _update_theta(market, terms, scores, levels[:count], hire_count, scratch[0])
        if jobs.employers[j]:
            update_employer_trust(employer, applicants[:count], levels[:count], scratch)
        update_tracks(applicants[:count], levels[:count], trust, scratch)
        for i in range(count):
            worker = applicants[i]
            worker["hires"] = _HIRE_RECORD_DECAY * worker["hires"] + trust * (levels[i] == HIRE)
            worker["expected_hires"] = _HIRE_RECORD_DECAY * worker["expected_hires"] + trust * hire_count / count
            worker["jobs"] += 1
            workers[jobs.applications[start + i]["worker"]] = worker
    return prior_scores


@compile_kernel
def _record_accuracy(market: Scalar, scores: np.ndarray, levels: np.ndarray, hire_count: int) -> None:
    """Add one job's AUC to the running accuracy: the share of (hire, non-hire) pairs in order. A tie counts half."""
    ordered_pairs = 0.0
    for i in range(len(scores)):
        if levels[i] != HIRE:
            continue
        for k in range(len(scores)):
            if levels[k] != HIRE:
                ordered_pairs += (scores[i] > scores[k]) + 0.5 * (scores[i] == scores[k])
    pair_count = hire_count * (len(scores) - hire_count)
    market["auc_sum"] = _ACCURACY_DECAY * market["auc_sum"] + ordered_pairs / pair_count
    market["auc_weight"] = _ACCURACY_DECAY * market["auc_weight"] + 1


@compile_kernel
def _update_theta(
    market: Scalar, terms: np.ndarray, scores: np.ndarray, levels: np.ndarray, hire_count: int, chances: np.ndarray
) -> None:
    """Take one Newton step on θ under a decayed precision matrix. This overwrites `terms` and `chances`."""
    compute_pool_softmax(scores, levels, np.int64(HIRE), chances)
    precision = market["precision"]
    system = np.empty((_TERM_COUNT, _TERM_COUNT + 1))  # The precision matrix, augmented with the gradient.
    for row in range(_TERM_COUNT):
        mean_term = 0.0
        for i in range(len(scores)):
            mean_term += chances[i] * terms[i, row]
        gradient = 0.0
        for i in range(len(scores)):
            terms[i, row] -= mean_term
            gradient += terms[i, row] * (levels[i] == HIRE)
        system[row, _TERM_COUNT] = gradient / hire_count
        for column in range(row + 1):
            entry = _PRECISION_DECAY * precision[row, column] + _PRECISION_RIDGE * (row == column)
            for i in range(len(scores)):
                entry += chances[i] * terms[i, row] * terms[i, column]
            precision[row, column] = precision[column, row] = entry
            system[row, column] = system[column, row] = entry

    # Gauss–Jordan elimination. A positive definite matrix needs no pivoting.
    for pivot in range(_TERM_COUNT):
        for row in range(_TERM_COUNT):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(pivot, _TERM_COUNT + 1):
                system[row, column] -= factor * system[pivot, column]

    step_divisor = 1.0
    for term in range(_TERM_COUNT):
        step_divisor = max(step_divisor, abs(system[term, _TERM_COUNT] / system[term, term]) / _MAX_THETA_STEP)
    for term in range(_TERM_COUNT):
        weight = market["theta"][term] + system[term, _TERM_COUNT] / system[term, term] / step_divisor
        market["theta"][term] = weight if term == _NOVELTY_TERM else max(weight, 0.0)
