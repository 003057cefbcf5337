"""The methods of ranking applicants that the backtest compares. docs/evaluation.md defines each of them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..stats.ranking_metrics import GroupedRanking
from .action_resolution import MAX_TIMESTAMP_MS, SHORTLIST
from .collaborative_filter import CollaborativeFilter
from .job_history import JobHistory, build_job_history
from .market import Market
from .settings import LaborSettings
from .skill_ratings import compute_weighted_means
from .skill_weights import fit_skill_weights
from .workerrank import INITIAL_RATING, WorkerRank

TRAINING_SHARE = 0.4
"""The share of a market's jobs that only train. The backtest reports on the later jobs."""
UNREVIEWED_SCORE = -1.0
"""The `stars` score of a worker without a review, which ranks below 0 stars."""
_RATING_TOLERANCE = 1e-9


class JobQuery(NamedTuple):
    """A new job. An unknown worker or employer has the first unassigned code."""

    workers: np.ndarray
    employer: int
    skills: list[str]


class HistoricalScores(NamedTuple):
    """What one method predicted before each past job."""

    scores: np.ndarray
    """Each application's score before its job."""
    is_covered: np.ndarray
    """For each application, whether the method had any evidence on the worker before the job."""
    first_evidence_ms: np.ndarray
    """For each worker code, the time of the method's first evidence, or `MAX_TIMESTAMP_MS`."""


class RankingMethod(NamedTuple):
    """One method, as a function for past jobs and a function for a new job."""

    score_history: Callable[[], HistoricalScores]
    score_job: Callable[[JobQuery], np.ndarray]


class RankingMethods:
    """All methods for one market, which must be refreshed and must not change. Results are computed on first use."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self._historical_scores: dict[str, HistoricalScores] = {}
        self._workerrank_ratings: dict[LaborSettings, tuple[np.ndarray, np.ndarray]] = {}
        self.by_name = {
            "hire_model": RankingMethod(self._backtest_hire_model, self._score_by_hire_model),
            "workerrank": self._create_workerrank_method(market.settings),
            "unweighted": self._create_workerrank_method(LaborSettings(employer_weights=False)),
            "literal": self._create_workerrank_method(LaborSettings(literal=True)),
            "skills": RankingMethod(self._backtest_skills, self._score_by_skills),
            "hybrid": RankingMethod(self._backtest_hybrid, self._score_by_hybrid),
            "stars": RankingMethod(self._backtest_stars, self._score_by_stars),
            "collaborative": RankingMethod(self._backtest_collaborative, self._score_by_collaborative),
            "random": RankingMethod(self._backtest_random, lambda job: np.zeros(len(job.workers))),
        }

    @cached_property
    def history(self) -> JobHistory:
        """All of the market's jobs, under its settings."""
        return build_job_history(self.market.take_snapshot(), self.market.settings)

    @property
    def training_job_count(self) -> int:
        """The number of jobs that only train, which is also the index of the first job after them."""
        return int(TRAINING_SHARE * len(self.history.job_codes))

    @cached_property
    def skill_weights(self) -> dict[str, float]:
        """The weight of each skill that has one, in order of name."""
        skill_names = self.market.skill_lists.skill_names
        weights = zip(skill_names.strings.tolist(), fit_skill_weights(self.history, skill_names).tolist(), strict=True)
        return {skill: weight for skill, weight in sorted(weights) if not np.isnan(weight)}

    def get_historical_scores(self, method: str) -> HistoricalScores:
        """Return the predictions of `method`, a key of `by_name`, for all past jobs."""
        if method not in self._historical_scores:
            self._historical_scores[method] = self.by_name[method].score_history()
        return self._historical_scores[method]

    @cached_property
    def _collaborative_filter(self) -> CollaborativeFilter:
        market = self.market
        return CollaborativeFilter.from_history(self.history, len(market.worker_ids), len(market.employer_ids))

    @cached_property
    def _has_distinct_levels(self) -> np.ndarray:
        """For each application, whether its job has more than one level."""
        jobs = self.history.jobs
        job_indexes = self.history.job_indexes
        levels = jobs.applications["action"]
        first_levels = levels[jobs.starts[:-1]][job_indexes]
        return (np.bincount(job_indexes, levels != first_levels) > 0)[job_indexes]

    @cached_property
    def _has_played(self) -> np.ndarray:
        """For each application, whether the applicant played a game. Equal negative levels play none."""
        jobs = self.history.jobs
        has_rival = (np.diff(jobs.starts) > 1)[self.history.job_indexes]
        return self._has_distinct_levels | ((jobs.applications["action"] >= SHORTLIST) & has_rival)

    def _attach_coverage(self, scores: np.ndarray, is_evidence: np.ndarray) -> HistoricalScores:
        """Add coverage to `scores`. `is_evidence` masks the applications from which the method learns of the worker."""
        jobs = self.history.jobs
        job_indexes = self.history.job_indexes
        workers = jobs.applications["worker"]
        evidence_ms = np.maximum(jobs.ts_ms[job_indexes], jobs.applications["ts"])
        first_evidence_job = np.full(len(self.market.worker_ids), len(jobs.ts_ms))
        first_evidence_ms = np.full(len(self.market.worker_ids), MAX_TIMESTAMP_MS)
        np.minimum.at(first_evidence_job, workers[is_evidence], job_indexes[is_evidence])
        np.minimum.at(first_evidence_ms, workers[is_evidence], evidence_ms[is_evidence])
        return HistoricalScores(scores, first_evidence_job[workers] < job_indexes, first_evidence_ms)

    def _backtest_hire_model(self) -> HistoricalScores:
        return self._attach_coverage(self.history.prior_hire_scores, self._has_distinct_levels)

    def _score_by_hire_model(self, job: JobQuery) -> np.ndarray:
        return self.market.hire_model.score_applicants(job.workers, job.employer)

    def _create_workerrank_method(self, settings: LaborSettings) -> RankingMethod:
        def score_history() -> HistoricalScores:
            prior_ratings, _ = self._get_workerrank_ratings(settings)
            return self._attach_coverage(prior_ratings, self._has_played)

        def score_job(job: JobQuery) -> np.ndarray:
            _, final_ratings = self._get_workerrank_ratings(settings)
            return final_ratings[job.workers]

        return RankingMethod(score_history, score_job)

    def _get_workerrank_ratings(self, settings: LaborSettings) -> tuple[np.ndarray, np.ndarray]:
        """Return each application's prior rating, and the final rating of each worker code and of a newcomer."""
        if settings not in self._workerrank_ratings:
            market = self.market
            workerrank = WorkerRank.create_empty(settings)
            prior_ratings, _ = workerrank.play_jobs(
                market.id_columns, len(market.event_log), self.history.job_codes, self.history.jobs
            )
            final_ratings = workerrank.workers.grow_to(len(market.worker_ids) + 1)["rating"]
            self._workerrank_ratings[settings] = (prior_ratings, final_ratings)
        return self._workerrank_ratings[settings]

    def _backtest_skills(self) -> HistoricalScores:
        """Fit the weights to the training jobs only. A job without skills falls back to WorkerRank."""
        history = self.history
        tournaments = history.skill_tournaments
        application_count = len(history.prior_ratings)
        applications, skills = history.list_skill_entries()
        weights = fit_skill_weights(history, self.market.skill_lists.skill_names, self.training_job_count)
        entry_weights = np.nan_to_num(weights)[skills]
        means = compute_weighted_means(tournaments.prior_ratings, entry_weights, applications, application_count)
        has_no_skills = np.isnan(means)
        scores = np.where(has_no_skills, history.prior_ratings, means)

        has_claim = np.bincount(applications, tournaments.is_claimed, application_count) > 0
        is_entry_rated = abs(tournaments.prior_ratings - INITIAL_RATING) > _RATING_TOLERANCE
        has_skill_rating = np.bincount(applications, is_entry_rated, application_count) > 0
        is_covered = np.where(has_no_skills, self.get_historical_scores("workerrank").is_covered, has_skill_rating)
        return self._attach_coverage(scores, has_claim & self._has_played)._replace(is_covered=is_covered)

    def _score_by_skills(self, job: JobQuery) -> np.ndarray:
        if not job.skills:
            return self.by_name["workerrank"].score_job(job)
        ratings = [
            worker_ratings.get(skill, INITIAL_RATING)
            for worker_ratings in self.market.list_skill_ratings(job.workers)
            for skill in job.skills
        ]
        weights = np.tile([self.skill_weights.get(skill, 0.0) for skill in job.skills], len(job.workers))
        applicant_indexes = np.arange(len(ratings)) // len(job.skills)
        return compute_weighted_means(np.array(ratings), weights, applicant_indexes, len(job.workers))

    def _backtest_stars(self) -> HistoricalScores:
        """Score each application by the worker's mean after their last review from before the job's time."""
        jobs = self.history.jobs
        workers = jobs.applications["worker"].astype(np.int64)
        review_workers, review_ts_ms, running_means = self.market.reviews.build_timeline()

        # Replacing each time by its rank lets one sorted 64-bit key hold both the worker and the time.
        distinct_ts_ms = np.unique(review_ts_ms)
        review_keys = (review_workers << 32) + distinct_ts_ms.searchsorted(review_ts_ms)
        application_keys = (workers << 32) + distinct_ts_ms.searchsorted(jobs.ts_ms[self.history.job_indexes])
        preceding_counts = review_keys.searchsorted(application_keys)
        is_covered = np.r_[-1, review_workers][preceding_counts] == workers
        scores = np.where(is_covered, np.r_[0, running_means][preceding_counts], UNREVIEWED_SCORE)

        first_review_ms = np.full(len(self.market.worker_ids), MAX_TIMESTAMP_MS)
        np.minimum.at(first_review_ms, review_workers, review_ts_ms)
        return HistoricalScores(scores, is_covered, first_review_ms)

    def _score_by_stars(self, job: JobQuery) -> np.ndarray:
        return np.nan_to_num(np.r_[self.market.reviews.mean_stars, np.nan][job.workers], nan=UNREVIEWED_SCORE)

    def _backtest_hybrid(self) -> HistoricalScores:
        ratings = self.get_historical_scores("workerrank")
        stars = self.get_historical_scores("stars")
        stars_weight = self.market.settings.hybrid_stars_weight
        return HistoricalScores(
            compute_hybrid_scores(ratings.scores, stars.scores, self.history.job_indexes, stars_weight),
            ratings.is_covered | stars.is_covered,
            np.minimum(ratings.first_evidence_ms, stars.first_evidence_ms),
        )

    def _score_by_hybrid(self, job: JobQuery) -> np.ndarray:
        ratings = self.by_name["workerrank"].score_job(job)
        stars_weight = self.market.settings.hybrid_stars_weight
        return compute_hybrid_scores(ratings, self._score_by_stars(job), np.zeros_like(job.workers), stars_weight)

    def _backtest_collaborative(self) -> HistoricalScores:
        history = self.history
        scores = self._collaborative_filter.score_history(history)
        has_employer = history.jobs.employers[history.job_indexes] > 0
        return self._attach_coverage(scores, history.is_hired & has_employer)._replace(is_covered=scores > 0)

    def _score_by_collaborative(self, job: JobQuery) -> np.ndarray:
        return self._collaborative_filter.score_applicants(job.workers, job.employer)

    def _backtest_random(self) -> HistoricalScores:
        application_count = len(self.history.prior_ratings)
        return self._attach_coverage(np.zeros(application_count), np.zeros(application_count, bool))


def compute_hybrid_scores(
    ratings: np.ndarray, stars: np.ndarray, job_indexes: np.ndarray, stars_weight: float
) -> np.ndarray:
    """Return 1 − (r − ½) / n, where r is the weighted mean of an applicant's two ranks among their job's n applicants.

    Ordering by r minimises the squared Spearman distance from both rankings (section 2.3.3 of the thesis).

    >>> compute_hybrid_scores(np.array([17.0, -15.0]), np.array([5.0, 4.0]), np.array([0, 0]), 0.5).tolist()
    [0.75, 0.25]
    """
    rating_ranks = GroupedRanking.from_scores(ratings, job_indexes).compute_mid_ranks()
    stars_ranks = GroupedRanking.from_scores(stars, job_indexes).compute_mid_ranks()
    mean_ranks = (1 - stars_weight) * rating_ranks + stars_weight * stars_ranks
    return 1 - (mean_ranks - 0.5) / np.bincount(job_indexes)[job_indexes]
