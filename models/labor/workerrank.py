"""WorkerRank, which rates workers by treating each job as an Elo tournament among its applicants.

Daltayanni, "Reputation Systems in Labor and Advertising Marketplaces", chapter 2. docs/labor.md lists our departures.

Every pair of a job's n applicants plays a game, which the higher level wins. A win is worth 1 point and a draw ½. Two
applicants with the same negative level play no game. With all ratings r read from before the job:

    expected(i, k) = 1 / (1 + 10^((r_k − r_i) / 400))
    r_i += K / (n − 1) × weight × Σ_k (points(i, k) − expected(i, k))
    importance = (right − wrong) / (right + wrong)
    weight = max(0, (1 + Σ importance) / (1 + count))

`K_FACTOR` is K, which bounds the change from one job. A pair is right if the higher rating got the higher level, and
wrong if it got the lower. An employer's weight sums over their earlier jobs that have an importance.

Among three new workers, a hire, an interview and a rejection change the ratings by 16, 0 and −16:

>>> surprises = np.empty(3)
>>> importance = play_tournament(np.array([5, 4, 0]), np.ones(3), np.empty(3), surprises)
>>> (compute_k_factor(3, False) * surprises).tolist()
[16.0, 0.0, -16.0]
"""

from typing import NamedTuple

import numpy as np

from ..columnar.event_log import EventGroups
from ..columnar.growable_table import GrowableTable
from ..columnar.jit import Scalar, compile_kernel
from .action_resolution import HIRE, MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS, SHORTLIST, MarketIdColumns, ResolvedJobs
from .settings import LaborSettings

INITIAL_RATING = 1.0
K_FACTOR = 32.0
_LOG_ODDS_PER_POINT = np.log(10) / 400
_TIE_TOLERANCE = 1e-9
"""Ratings that differ by no more than this count as equal in a job's importance."""
_MIN_TOTAL_STRENGTH = 1e-200
"""Below this, the strengths of a pair are too close to underflow to be divided."""

_WORKER_DTYPE = np.dtype([("rating", "f8"), ("last_ts", "i8"), ("jobs", "i4"), ("hires", "i4")])
_EMPLOYER_DTYPE = np.dtype([("importance_sum", "f8"), ("importance_count", "i4"), ("jobs", "i4")])
_JOB_DTYPE = np.dtype(
    [("ts", "i8"), ("importance", "f8"), ("employer", "i4"), ("applicants", "i4"), ("left_out", "i4")]
)


class WorkerRankScores(NamedTuple):
    """Writable views of WorkerRank's tables. The first three are indexed by code."""

    workers: np.ndarray
    employers: np.ndarray
    jobs: np.ndarray
    rating_changes: np.ndarray
    """By log position: the change that the event caused in its worker's rating, or NaN if it is no application."""


class WorkerRank(NamedTuple):
    """The state of WorkerRank for one market."""

    settings: LaborSettings
    workers: GrowableTable
    employers: GrowableTable
    jobs: GrowableTable
    rating_changes: GrowableTable

    @classmethod
    def create_empty(cls, settings: LaborSettings) -> WorkerRank:
        """Return the state before any job."""
        return cls(
            settings,
            workers=GrowableTable(_WORKER_DTYPE, (INITIAL_RATING, MIN_TIMESTAMP_MS, 0, 0)),
            employers=GrowableTable(_EMPLOYER_DTYPE),
            jobs=GrowableTable(_JOB_DTYPE, (MAX_TIMESTAMP_MS, np.nan, 0, 0, 0)),
            rating_changes=GrowableTable(np.float64, (np.nan,)),
        )

    def copy(self) -> WorkerRank:
        """Return a copy that shares no table."""
        return WorkerRank(
            self.settings, self.workers.copy(), self.employers.copy(), self.jobs.copy(), self.rating_changes.copy()
        )

    def get_scores(self, id_columns: MarketIdColumns, event_count: int) -> WorkerRankScores:
        """Return the tables, grown to have a row for each id in `id_columns` and for `event_count` events."""
        return WorkerRankScores(
            self.workers.grow_to(len(id_columns.workers)),
            self.employers.grow_to(len(id_columns.employers)),
            self.jobs.grow_to(len(id_columns.jobs)),
            self.rating_changes.grow_to(event_count + 1),
        )

    def play_jobs(
        self, id_columns: MarketIdColumns, event_count: int, job_codes: np.ndarray, jobs: ResolvedJobs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Play `jobs` in order. Return each application's rating before its job, and each job's employer weight."""
        scores = self.get_scores(id_columns, event_count)
        return _play_jobs(scores, job_codes, jobs, self.settings.employer_weights, self.settings.literal)


@compile_kernel
def compute_employer_weights(employers: np.ndarray) -> np.ndarray:
    """Return the weight of each row of `WorkerRankScores.employers`."""
    weights = np.empty(len(employers))
    for i in range(len(employers)):
        weights[i] = _compute_employer_weight(employers[i])
    return weights


@compile_kernel
def revert_jobs(scores: WorkerRankScores, job_codes: np.ndarray, job_events: EventGroups) -> None:
    """Undo the effect of `WorkerRank.play_jobs` for these jobs, except on `last_ts`."""
    for i in range(len(job_events.positions)):
        rating_change = scores.rating_changes[job_events.positions[i]]
        if not np.isnan(rating_change):
            worker = scores.workers[job_events.events[i]["worker"]]
            worker["rating"] -= rating_change
            worker["jobs"] -= 1
            worker["hires"] -= job_events.events[i]["action"] == HIRE
            scores.rating_changes[job_events.positions[i]] = np.nan
    for code in job_codes:
        job = scores.jobs[code]
        _update_employer_totals(scores.employers[job["employer"]], job, -1)
        job["applicants"] = 0
        job["importance"] = np.nan


@compile_kernel
def compute_k_factor(applicant_count: int, is_literal: bool) -> float:
    """Return K divided by the number of opponents, or by the number of pairs if `is_literal`."""
    divisor = applicant_count * (applicant_count - 1) // 2 if is_literal else applicant_count - 1
    return K_FACTOR / max(divisor, 1)


@compile_kernel
def play_tournament(levels: np.ndarray, ratings: np.ndarray, strengths: np.ndarray, surprises: np.ndarray) -> float:
    """Play one job's games, and return its importance, or NaN if no pair differs in both level and rating.

    Each applicant's actual minus expected points are written to `surprises`. `strengths` is a scratch buffer.
    """
    max_rating = -np.inf
    for i in range(len(levels)):
        max_rating = max(max_rating, ratings[i])
    for i in range(len(levels)):
        strengths[i] = np.exp((ratings[i] - max_rating) * _LOG_ODDS_PER_POINT)
        surprises[i] = 0.0
    agreement_sum = 0
    graded_pair_count = 0
    for i in range(len(levels)):
        level = levels[i]
        for k in range(i):
            outcome = np.int64(level > levels[k]) - np.int64(level < levels[k])
            if outcome == 0 and level < SHORTLIST:
                continue
            rating_gap = ratings[i] - ratings[k]
            total_strength = strengths[i] + strengths[k]
            if total_strength > _MIN_TOTAL_STRENGTH:
                expected_points = strengths[i] / total_strength
            else:
                expected_points = 0.5 + 0.5 * np.tanh(rating_gap * _LOG_ODDS_PER_POINT / 2)
            surprise = 0.5 + 0.5 * outcome - expected_points
            surprises[i] += surprise
            surprises[k] -= surprise
            agreement = outcome * (np.int64(rating_gap > _TIE_TOLERANCE) - np.int64(rating_gap < -_TIE_TOLERANCE))
            agreement_sum += agreement
            graded_pair_count += agreement * agreement
    return agreement_sum / graded_pair_count if graded_pair_count else np.nan


@compile_kernel
def _play_jobs(
    scores: WorkerRankScores, job_codes: np.ndarray, jobs: ResolvedJobs, use_employer_weights: bool, is_literal: bool
) -> tuple[np.ndarray, np.ndarray]:
    application_count = len(jobs.applications)
    weights = np.empty(len(job_codes))
    levels = np.empty(application_count, np.int64)
    prior_ratings = np.empty(application_count)
    strengths = np.empty(application_count)
    surprises = np.empty(application_count)
    for j in range(len(job_codes)):
        start = jobs.starts[j]
        stop = jobs.starts[j + 1]
        for i in range(start, stop):
            levels[i] = jobs.applications[i]["action"]
            prior_ratings[i] = scores.workers[jobs.applications[i]["worker"]]["rating"]
        job = scores.jobs[job_codes[j]]
        job["ts"] = jobs.ts_ms[j]
        job["employer"] = jobs.employers[j]
        job["applicants"] = stop - start
        job["left_out"] = jobs.left_out_counts[j]
        job["importance"] = play_tournament(levels[start:stop], prior_ratings[start:stop], strengths, surprises)

        employer = scores.employers[jobs.employers[j]]
        if use_employer_weights and not is_literal and jobs.employers[j]:
            weights[j] = _compute_employer_weight(employer)
        else:
            weights[j] = 1.0
        _update_employer_totals(employer, job, 1)

        step_size = compute_k_factor(stop - start, is_literal) * weights[j]
        for i in range(start, stop):
            rating_change = step_size * surprises[i - start]
            scores.rating_changes[jobs.log_positions[i]] = rating_change
            worker = scores.workers[jobs.applications[i]["worker"]]
            worker["rating"] += rating_change
            worker["jobs"] += 1
            worker["hires"] += levels[i] == HIRE
            worker["last_ts"] = max(worker["last_ts"], jobs.applications[i]["ts"])
    return prior_ratings, weights


@compile_kernel
def _compute_employer_weight(employer: Scalar) -> float:
    return max(0.0, (1 + employer["importance_sum"]) / (1 + employer["importance_count"]))


@compile_kernel
def _update_employer_totals(employer: Scalar, job: Scalar, sign: int) -> None:
    """Add `job` to the totals of `employer` if `sign` is 1, or remove it if `sign` is -1."""
    if job["applicants"]:
        employer["jobs"] += sign
    if not np.isnan(job["importance"]):
        employer["importance_sum"] += sign * job["importance"]
        employer["importance_count"] += sign
