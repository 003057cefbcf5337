"""The collaborative-filter baseline (equation 2.7 of the thesis), which favours workers whom similar employers hired.

For a job of the employer e, summing over all other employers o:

    score(worker) = Σ similarity(e, o) × hires(o, worker) / Σ similarity(e, o)

An employer rates a worker 1 once they have hired them, and 0 after any other action. The similarity of two employers
is the cosine of their ratings over the workers whom both have rated. For example, if e and o both rated two workers,
and e hired both and o only the first, their similarity is 1 / √2.
"""

from typing import NamedTuple

import numpy as np

from ..columnar.jit import compile_kernel
from .job_history import JobHistory

_AFTER_ALL_JOBS = np.iinfo(np.int64).max


class _AdjacencyIndex(NamedTuple):
    """A relation between employers and workers. Key k's edges span starts[k] to starts[k + 1], oldest first."""

    starts: np.ndarray
    neighbours: np.ndarray
    job_indexes: np.ndarray
    """The job that created each edge."""

    @classmethod
    def from_edges(
        cls, keys: np.ndarray, neighbours: np.ndarray, job_indexes: np.ndarray, key_count: int
    ) -> _AdjacencyIndex:
        order = np.lexsort((job_indexes, keys))
        return cls(keys[order].searchsorted(np.arange(key_count + 1)), neighbours[order], job_indexes[order])


class CollaborativeFilter(NamedTuple):
    """Who rated and who hired whom. Only `all_hires_by_worker` has more than one edge for a pair."""

    rated_by_employer: _AdjacencyIndex
    hired_by_employer: _AdjacencyIndex
    raters_by_worker: _AdjacencyIndex
    hirers_by_worker: _AdjacencyIndex
    all_hires_by_worker: _AdjacencyIndex

    @classmethod
    def from_history(cls, history: JobHistory, worker_count: int, employer_count: int) -> CollaborativeFilter:
        """Index the jobs that name an employer. Each index has one further key, for an unknown worker or employer."""
        job_indexes = history.job_indexes
        employers = history.jobs.employers[job_indexes]
        workers = history.jobs.applications["worker"].astype(np.int64)

        def select_first_per_pair(rows: np.ndarray) -> np.ndarray:
            return rows[np.unique((employers[rows] << 32) + workers[rows], return_index=True)[1]]

        def index_by_employer(rows: np.ndarray) -> _AdjacencyIndex:
            return _AdjacencyIndex.from_edges(employers[rows], workers[rows], job_indexes[rows], employer_count + 1)

        def index_by_worker(rows: np.ndarray) -> _AdjacencyIndex:
            return _AdjacencyIndex.from_edges(workers[rows], employers[rows], job_indexes[rows], worker_count + 1)

        hires = ((employers > 0) & history.is_hired).nonzero()[0]
        first_ratings = select_first_per_pair((employers > 0).nonzero()[0])
        first_hires = select_first_per_pair(hires)
        return cls(
            index_by_employer(first_ratings),
            index_by_employer(first_hires),
            index_by_worker(first_ratings),
            index_by_worker(first_hires),
            index_by_worker(hires),
        )

    def score_history(self, history: JobHistory) -> np.ndarray:
        """Return the score of each application in `history`, from the jobs before its job."""
        jobs = history.jobs
        workers = jobs.applications["worker"].astype(np.int64)
        return _score_jobs(self, np.arange(len(jobs.ts_ms)), jobs.employers, jobs.starts, workers)

    def score_applicants(self, workers: np.ndarray, employer: int) -> np.ndarray:
        """Return the score of each worker code, as an applicant to a new job of `employer`."""
        starts = np.array([0, len(workers)])
        return _score_jobs(self, np.array([_AFTER_ALL_JOBS]), np.array([employer]), starts, workers)


@compile_kernel
def _count_shared_workers(
    by_employer: _AdjacencyIndex,
    by_worker: _AdjacencyIndex,
    employer: int,
    job_index: int,
    counts: np.ndarray,
    reached_employers: np.ndarray,
) -> int:
    """Add to `counts`, for each employer, the workers that link it to `employer` by edges from before `job_index`.

    Write the employers whose count was 0 to `reached_employers`, and return how many there are.
    """
    reached_count = 0
    for i in range(by_employer.starts[employer], by_employer.starts[employer + 1]):
        if by_employer.job_indexes[i] >= job_index:
            break
        worker = by_employer.neighbours[i]
        for k in range(by_worker.starts[worker], by_worker.starts[worker + 1]):
            if by_worker.job_indexes[k] >= job_index:
                break
            other = by_worker.neighbours[k]
            reached_employers[reached_count] = other
            reached_count += counts[other] == 0
            counts[other] += 1
    return reached_count


@compile_kernel
def _score_jobs(
    model: CollaborativeFilter, job_indexes: np.ndarray, employers: np.ndarray, starts: np.ndarray, workers: np.ndarray
) -> np.ndarray:
    capacity = len(model.rated_by_employer.starts)
    hires = model.all_hires_by_worker
    counts = np.zeros((3, capacity), np.int64)
    reached = np.empty((3, capacity), np.int64)
    similarities = np.zeros(capacity)
    scores = np.zeros(len(workers))
    for j in range(len(job_indexes)):
        employer = employers[j]
        job = job_indexes[j]
        # Ratings are 0 or 1, so the cosine's dot product and its two squared norms are counts of workers.
        reached_counts = (
            _count_shared_workers(
                model.hired_by_employer, model.hirers_by_worker, employer, job, counts[0], reached[0]
            ),
            _count_shared_workers(
                model.hired_by_employer, model.raters_by_worker, employer, job, counts[1], reached[1]
            ),
            _count_shared_workers(
                model.rated_by_employer, model.hirers_by_worker, employer, job, counts[2], reached[2]
            ),
        )
        similarity_sum = 0.0
        for other in reached[0, : reached_counts[0]]:
            if other != employer:
                similarities[other] = counts[0, other] / np.sqrt(counts[1, other] * counts[2, other])
                similarity_sum += similarities[other]
        if similarity_sum:
            for i in range(starts[j], starts[j + 1]):
                for k in range(hires.starts[workers[i]], hires.starts[workers[i] + 1]):
                    if hires.job_indexes[k] < job:
                        scores[i] += similarities[hires.neighbours[k]] / similarity_sum
        for row in range(3):
            for other in reached[row, : reached_counts[row]]:
                counts[row, other] = 0
                similarities[other] = 0.0
    return scores
