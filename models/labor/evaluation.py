"""The labor backtest: every measure of section 2.4 of the thesis, for every ranking method.

docs/evaluation.md defines the measures and describes the report.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from ..columnar.frame import DAY_MS
from ..stats.bootstrap import Estimate, estimate_mean, estimate_statistic
from ..stats.ranking_metrics import GroupedRanking
from .action_resolution import ACTIONS, HIRE, MAX_TIMESTAMP_MS
from .job_history import JobHistory
from .ranking_methods import HistoricalScores, RankingMethods

TOP_K = (1, 2, 3, 4, 5)
TOP_PERCENTS = (0.25, 0.35, 0.5, 1, 5, 10, 25)
COLD_START_DAYS = (1, 3, 7, 14, 30, 60, 90, 120)
MAX_BREAKDOWN_GROUPS = 30

type JobLabels = Mapping[str, np.ndarray]
"""For each breakdown column, the value of each job code. A job without a value has the empty string."""


class LaborMethodMeasures(TypedDict):
    """The measures of one ranking method. The keys of the nested dicts are k, the percentage and the days, as text."""

    map: Estimate
    map_at_k: dict[str, Estimate]
    top_1: Estimate
    auc: Estimate
    lift: dict[str, Estimate]
    coverage: Estimate
    cold_start: dict[str, Estimate]
    map_over_stars: Estimate


class LaborBreakdownGroup(TypedDict):
    """The tested jobs that have one value in a breakdown column, and their MAP by method."""

    value: str | None
    jobs: int
    map: dict[str, Estimate]


class LaborReport(TypedDict):
    """The result of the backtest, pooled over all markets. It holds only JSON types."""

    jobs: int
    tested_jobs: int
    tested_applications: int
    new_workers: int
    reviewed_workers: int
    actions: dict[str, int]
    methods: dict[str, LaborMethodMeasures]
    breakdowns: dict[str, list[LaborBreakdownGroup]]


class _MarketTestSet(NamedTuple):
    """One market's tested jobs and applications, and the workers who joined after the training period."""

    methods: RankingMethods
    labels: JobLabels
    job_indexes: np.ndarray
    application_indexes: np.ndarray
    new_workers: np.ndarray
    """Their codes, in order of id."""
    joined_ms: np.ndarray
    """The time of each new worker's first event."""
    last_event_ms: int

    @classmethod
    def from_methods(cls, methods: RankingMethods, labels: JobLabels) -> _MarketTestSet:
        history = methods.history
        market = methods.market
        events = market.event_log.events.rows[1:]
        is_tested = history.is_decided & (np.arange(len(history.job_codes)) >= methods.training_job_count)
        joined_ms = np.full(len(market.worker_ids), MAX_TIMESTAMP_MS)
        np.minimum.at(joined_ms, events["worker"], events["ts"])
        test_start_ms = history.jobs.ts_ms[methods.training_job_count]
        new_workers = ((joined_ms >= test_start_ms) & (joined_ms < MAX_TIMESTAMP_MS)).nonzero()[0]
        new_workers = new_workers[market.worker_ids.strings.argsort_codes(new_workers)]
        return cls(
            methods,
            labels,
            job_indexes=is_tested.nonzero()[0],
            application_indexes=is_tested[history.job_indexes].nonzero()[0],
            new_workers=new_workers,
            joined_ms=joined_ms[new_workers],
            last_event_ms=events["ts"].max(),
        )

    @property
    def history(self) -> JobHistory:
        return self.methods.history

    def select_scores(self, method: str) -> HistoricalScores:
        """Return the scores of `method`, restricted to the tested applications and the new workers."""
        scores, is_covered, first_evidence_ms = self.methods.get_historical_scores(method)
        rows = self.application_indexes
        return HistoricalScores(scores[rows], is_covered[rows], first_evidence_ms[self.new_workers])


class _PooledTestSet:
    """The test sets of all markets, concatenated.

    Jobs are numbered by time across markets, so that each block of the bootstrap is a period of time.
    """

    def __init__(self, test_sets: Sequence[_MarketTestSet]) -> None:
        self._test_sets = test_sets
        job_ts_ms = self.concat_arrays(lambda test: test.history.jobs.ts_ms[test.job_indexes])
        job_sizes = self.concat_arrays(lambda test: np.diff(test.history.jobs.starts)[test.job_indexes])
        self.job_order = job_ts_ms.argsort(kind="stable")
        self.job_numbers = self.job_order.argsort().repeat(job_sizes)
        """The number of each tested application's job."""
        self.is_hired = self.concat_arrays(lambda test: test.history.is_hired[test.application_indexes])
        self.joined_ms = self.concat_arrays(lambda test: test.joined_ms)
        self._observed_ms = self.concat_arrays(lambda test: test.last_event_ms - test.joined_ms)

    def concat_arrays(self, get_array: Callable[[_MarketTestSet], np.ndarray]) -> np.ndarray:
        return np.concatenate([get_array(test_set) for test_set in self._test_sets])

    def get_labels(self, column: str) -> np.ndarray:
        """Return each tested job's value in `column`, by job number."""
        labels = self.concat_arrays(lambda test: test.labels[column][test.history.job_codes[test.job_indexes]])
        return labels[self.job_order]

    def compute_average_precisions(self, method: str) -> np.ndarray:
        """Return each tested job's average precision under `method`, by job number."""
        ranking = GroupedRanking.from_scores(self._concat_scores(method).scores, self.job_numbers)
        return ranking.compute_average_precision(self.is_hired)

    def measure_method(self, method: str, stars_precisions: np.ndarray) -> tuple[np.ndarray, LaborMethodMeasures]:
        """Return each tested job's average precision under `method`, and all measures of that method."""
        scores, is_covered, first_evidence_ms = self._concat_scores(method)
        within_jobs = GroupedRanking.from_scores(scores, self.job_numbers)
        across_jobs = GroupedRanking.from_scores(scores)
        precisions = within_jobs.compute_average_precision(self.is_hired)
        map_at_k = {str(k): estimate_mean(within_jobs.compute_average_precision(self.is_hired, k)) for k in TOP_K}
        covered_counts = np.bincount(self.job_numbers, is_covered)
        return precisions, LaborMethodMeasures(
            map=estimate_mean(precisions),
            map_at_k=map_at_k,
            top_1=map_at_k["1"],
            auc=estimate_mean(within_jobs.compute_auc(self.is_hired)),
            lift={str(percent): self._estimate_lift(across_jobs, percent) for percent in TOP_PERCENTS},
            coverage=estimate_statistic(np.divide, covered_counts, np.bincount(self.job_numbers)),
            cold_start={str(days): self._estimate_cold_start(first_evidence_ms, days) for days in COLD_START_DAYS},
            map_over_stars=estimate_mean(precisions - stars_precisions),
        )

    def _concat_scores(self, method: str) -> HistoricalScores:
        parts = [test_set.select_scores(method) for test_set in self._test_sets]
        return HistoricalScores(*map(np.concatenate, zip(*parts, strict=True)))

    def _estimate_lift(self, ranking: GroupedRanking, percent: float) -> Estimate:
        """Estimate the hire rate of the top `percent` of all applications, divided by the overall hire rate."""
        top_chances = ranking.compute_top_probabilities(percent / 100)
        columns = (top_chances * self.is_hired, top_chances, self.is_hired, np.ones(len(self.is_hired)))
        return estimate_statistic(
            lambda top_hires, top_count, hires, count: top_hires / top_count / (hires / count),
            *(np.bincount(self.job_numbers, column) for column in columns),
        )

    def _estimate_cold_start(self, first_evidence_ms: np.ndarray, days: int) -> Estimate:
        """Estimate the share of new workers with a score within `days`, among those observed for that long."""
        order = self.joined_ms.argsort(kind="stable")
        has_score = first_evidence_ms <= self.joined_ms + days * DAY_MS
        return estimate_mean(has_score[order][self._observed_ms[order] >= days * DAY_MS])


def evaluate_markets(markets: Sequence[tuple[RankingMethods, JobLabels]]) -> LaborReport:
    """Backtest every method over `markets` together. Raises ValueError if no market has a job to test."""
    test_sets = [
        _MarketTestSet.from_methods(methods, labels) for methods, labels in markets if len(methods.history.job_codes)
    ]
    if not any(len(test_set.job_indexes) for test_set in test_sets):
        raise ValueError("nothing to evaluate: none of the last 60% of jobs has both a hire and another applicant")
    pooled = _PooledTestSet(test_sets)

    stars_precisions = pooled.compute_average_precisions("stars")
    precisions: dict[str, np.ndarray] = {}
    measures: dict[str, LaborMethodMeasures] = {}
    for method in test_sets[0].methods.by_name:
        precisions[method], measures[method] = pooled.measure_method(method, stars_precisions)

    levels = pooled.concat_arrays(lambda test: test.history.jobs.applications["action"])
    mean_stars = pooled.concat_arrays(lambda test: test.methods.market.reviews.mean_stars)
    return LaborReport(
        jobs=sum(len(test_set.history.job_codes) for test_set in test_sets),
        tested_jobs=len(pooled.job_order),
        tested_applications=len(pooled.is_hired),
        new_workers=len(pooled.joined_ms),
        reviewed_workers=int((~np.isnan(mean_stars)).sum()),
        actions=dict(zip(ACTIONS, np.bincount(levels, minlength=HIRE + 1).tolist(), strict=False)),
        methods=measures,
        breakdowns={column: _build_breakdown(pooled.get_labels(column), precisions) for column in test_sets[0].labels},
    )


def _build_breakdown(labels: np.ndarray, precisions: Mapping[str, np.ndarray]) -> list[LaborBreakdownGroup]:
    """Return the MAP of each method for the most frequent `labels`. Jobs without a label have the value None."""
    job_counts = sorted(Counter(labels.tolist()).items(), key=lambda pair: (-pair[1], pair[0]))
    return [
        LaborBreakdownGroup(
            value=label or None,
            jobs=job_count,
            map={method: estimate_mean(values[labels == label]) for method, values in precisions.items()},
        )
        for label, job_count in job_counts[:MAX_BREAKDOWN_GROUPS]
    ]
