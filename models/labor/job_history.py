"""A market's jobs with each model's scores from just before them. Backtests and skill weights are computed from it."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from .action_resolution import HIRE, ResolvedJobs, resolve_jobs
from .hire_model import HireModel
from .job_replay import MarketSnapshot
from .settings import LaborSettings
from .skill_ratings import SkillRatings, SkillTournaments
from .workerrank import WorkerRank


class JobHistory(NamedTuple):
    """The jobs that have applicants, in the order of play. A job's index is its position in that order."""

    job_codes: np.ndarray
    jobs: ResolvedJobs
    prior_ratings: np.ndarray
    """Each application's WorkerRank rating before its job."""
    prior_hire_scores: np.ndarray
    """Each application's score by the hire model before its job."""
    skill_tournaments: SkillTournaments

    @property
    def job_indexes(self) -> np.ndarray:
        """The index of each application's job."""
        return np.arange(len(self.job_codes)).repeat(np.diff(self.jobs.starts))

    @property
    def is_hired(self) -> np.ndarray:
        """A mask of the applications that are hires."""
        return self.jobs.applications["action"] == HIRE

    @property
    def is_decided(self) -> np.ndarray:
        """A mask of the jobs with both a hire and an applicant who was not hired."""
        hire_counts = np.bincount(self.job_indexes, self.is_hired, len(self.job_codes))
        return (hire_counts > 0) & (hire_counts < np.diff(self.jobs.starts))

    def list_skill_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the application index and the skill code of each entry of `skill_tournaments`."""
        job_indexes = self.skill_tournaments.job_indexes
        sizes = np.diff(self.jobs.starts)[job_indexes]
        first_entries = sizes.cumsum() - sizes
        applications = np.arange(sizes.sum()) + (self.jobs.starts[job_indexes] - first_entries).repeat(sizes)
        return applications, self.skill_tournaments.skills.repeat(sizes)


def build_job_history(
    snapshot: MarketSnapshot,
    settings: LaborSettings,
    max_job_count: int | None = None,
    *,
    include_hire_scores: bool = True,
) -> JobHistory:
    """Play all jobs of `snapshot`, and return the history of the newest `max_job_count`, or of all.

    If `include_hire_scores` is false, the hire model is not run and `prior_hire_scores` is empty.
    """
    workerrank = WorkerRank.create_empty(settings)
    hire_model = HireModel.create_empty()
    skill_ratings = SkillRatings.create_empty()

    def play_chunk(job_codes: np.ndarray, jobs: ResolvedJobs) -> JobHistory:
        ratings, employer_weights = workerrank.play_jobs(snapshot.id_columns, snapshot.event_count, job_codes, jobs)
        hire_scores = hire_model.play_jobs(jobs) if include_hire_scores else ratings[:0]
        tournaments = skill_ratings.play_jobs(jobs, snapshot.skill_lists, employer_weights, settings.literal)
        return JobHistory(job_codes, jobs, ratings, hire_scores, tournaments)

    ordered_codes = _list_jobs_with_applicants(snapshot)
    skipped_count = max(0, len(ordered_codes) - max_job_count) if max_job_count else 0
    for chunk in snapshot.iter_resolved_jobs(ordered_codes[:skipped_count]):
        play_chunk(*chunk)
    # An empty first chunk gives a market without jobs its arrays of the right types.
    empty_jobs, _ = resolve_jobs(snapshot.event_log.gather_groups(snapshot.heads[:0]), snapshot.id_columns)
    chunks = chain([(ordered_codes[:0], empty_jobs)], snapshot.iter_resolved_jobs(ordered_codes[skipped_count:]))
    return _concat_histories([play_chunk(*chunk) for chunk in chunks])


def _list_jobs_with_applicants(snapshot: MarketSnapshot) -> np.ndarray:
    """Return the codes of the jobs that have an applicant, in the order of play."""
    job_codes = [np.zeros(0, np.int64)]
    ts_ms = [np.zeros(0, np.int64)]
    for chunk, jobs in snapshot.iter_resolved_jobs(np.arange(len(snapshot.heads))):
        has_applicants = np.diff(jobs.starts) > 0
        job_codes.append(chunk[has_applicants])
        ts_ms.append(jobs.ts_ms[has_applicants])
    return snapshot.sort_jobs(np.concatenate(job_codes), np.concatenate(ts_ms))


def _concat_histories(parts: list[JobHistory]) -> JobHistory:
    job_codes, jobs, ratings, hire_scores, tournaments = zip(*parts, strict=True)
    starts = np.r_[0, np.concatenate([np.diff(part.starts) for part in jobs]).cumsum()]
    job_offsets = np.cumsum([0, *map(len, job_codes)])
    tournaments = [
        part._replace(job_indexes=part.job_indexes + offset)
        for part, offset in zip(tournaments, job_offsets, strict=False)
    ]
    return JobHistory(
        np.concatenate(job_codes),
        ResolvedJobs(*map(np.concatenate, zip(*jobs, strict=True)))._replace(starts=starts),
        np.concatenate(ratings),
        np.concatenate(hire_scores),
        SkillTournaments(*map(np.concatenate, zip(*tournaments, strict=True))),
    )
