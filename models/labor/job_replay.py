"""Computes a market's exact scores by playing its jobs in order, from the last checkpoint before any changed job."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..columnar.event_log import EventLog
from ..columnar.growable_table import GrowableTable
from .action_resolution import MIN_TIMESTAMP_MS, MarketIdColumns, ResolvedJobs, resolve_jobs
from .hire_model import HireModel
from .settings import LaborSettings
from .skill_ratings import SkillListIndex, SkillRatings
from .workerrank import WorkerRank

_CHECKPOINT_DISTANCES = 1024 * 4 ** np.arange(12)
"""How many jobs before the newest each checkpoint lies. Most corrections concern recent jobs."""


class MarketSnapshot(NamedTuple):
    """A market's application events at one moment. Any thread may read it while the market receives more."""

    event_log: EventLog
    event_count: int
    heads: np.ndarray
    """The log position of each job's newest event."""
    id_columns: MarketIdColumns
    skill_lists: SkillListIndex

    def iter_resolved_jobs(self, job_codes: np.ndarray) -> Iterator[tuple[np.ndarray, ResolvedJobs]]:
        """Yield consecutive chunks of `job_codes`, each with its resolved jobs."""
        for chunk in self.event_log.split_into_chunks(job_codes):
            jobs, _ = resolve_jobs(self.event_log.gather_groups(self.heads[chunk]), self.id_columns)
            yield chunk, jobs

    def sort_jobs(self, job_codes: np.ndarray, ts_ms: np.ndarray) -> np.ndarray:
        """Return `job_codes` in the order of play: by their times `ts_ms`, and then by id."""
        by_time = ts_ms.argsort()
        job_codes = job_codes[by_time]
        ts_ms = ts_ms[by_time]
        tie_starts = np.flatnonzero(np.r_[True, ts_ms[1:] != ts_ms[:-1], len(ts_ms) > 0])
        return job_codes[self.id_columns.jobs.argsort_codes(job_codes, tie_starts)]


class _ReplayCheckpoint(NamedTuple):
    """The state of all models after the `played_count` jobs whose time is before `ts_ms`."""

    ts_ms: int
    played_count: int
    workers: GrowableTable
    employers: GrowableTable
    hire_model: HireModel
    skill_ratings: SkillRatings


class JobReplay:
    """A market's exact models as of the last `advance_to`. Only one thread at a time may use it."""

    def __init__(self, settings: LaborSettings) -> None:
        self.workerrank = WorkerRank.create_empty(settings)
        self.hire_model = HireModel.create_empty()
        self.skill_ratings = SkillRatings.create_empty()
        self._checkpoints = [self._create_checkpoint(MIN_TIMESTAMP_MS, 0)]
        self._event_count = 0

    def advance_to(self, snapshot: MarketSnapshot) -> np.ndarray:
        """Bring the models up to `snapshot`. Return the log positions of exact duplicates in the changed jobs."""
        changed_jobs = (snapshot.heads > self._event_count).nonzero()[0]
        self._event_count = snapshot.event_count
        scores = self.workerrank.get_scores(snapshot.id_columns, snapshot.event_count)
        if not len(changed_jobs):
            return np.zeros(0, np.int64)

        # New events may move a job's time either way, so the replay starts before both its old and its new time.
        job_ts_ms = scores.jobs["ts"]
        earliest_old_ms = job_ts_ms[changed_jobs].min()
        duplicate_positions = []
        for chunk in snapshot.event_log.split_into_chunks(changed_jobs):
            job_events = snapshot.event_log.gather_groups(snapshot.heads[chunk])
            jobs, chunk_duplicates = resolve_jobs(job_events, snapshot.id_columns)
            job_ts_ms[chunk] = jobs.ts_ms
            scores.rating_changes[job_events.positions] = np.nan
            duplicate_positions.append(chunk_duplicates)
        checkpoint = self._restore_checkpoint(min(earliest_old_ms, job_ts_ms[changed_jobs].min()))

        job_codes = (job_ts_ms >= checkpoint.ts_ms).nonzero()[0]
        job_codes = snapshot.sort_jobs(job_codes, job_ts_ms[job_codes])
        for start, stop in pairwise([0, *_choose_checkpoint_indexes(job_ts_ms[job_codes]), len(job_codes)]):
            if start:
                ts_ms = int(job_ts_ms[job_codes[start]])
                self._checkpoints.append(self._create_checkpoint(ts_ms, checkpoint.played_count + start))
            self._play_jobs(snapshot, job_codes[start:stop])
        self._prune_checkpoints(checkpoint.played_count + len(job_codes))
        return np.concatenate(duplicate_positions)

    def _play_jobs(self, snapshot: MarketSnapshot, job_codes: np.ndarray) -> None:
        for chunk, jobs in snapshot.iter_resolved_jobs(job_codes):
            _, employer_weights = self.workerrank.play_jobs(snapshot.id_columns, snapshot.event_count, chunk, jobs)
            self.hire_model.play_jobs(jobs)
            self.skill_ratings.play_jobs(jobs, snapshot.skill_lists, employer_weights, self.workerrank.settings.literal)

    def _create_checkpoint(self, ts_ms: int, played_count: int) -> _ReplayCheckpoint:
        return _ReplayCheckpoint(
            ts_ms,
            played_count,
            self.workerrank.workers.copy(),
            self.workerrank.employers.copy(),
            self.hire_model.copy(),
            self.skill_ratings.copy(),
        )

    def _restore_checkpoint(self, ts_ms: int) -> _ReplayCheckpoint:
        """Reset the models to the last checkpoint at or before `ts_ms`, delete all later ones, and return it."""
        self._checkpoints = [checkpoint for checkpoint in self._checkpoints if checkpoint.ts_ms <= ts_ms]
        checkpoint = self._checkpoints[-1]
        self.workerrank = self.workerrank._replace(
            workers=checkpoint.workers.copy(), employers=checkpoint.employers.copy()
        )
        self.hire_model = checkpoint.hire_model.copy()
        self.skill_ratings = checkpoint.skill_ratings.copy()
        return checkpoint

    def _prune_checkpoints(self, played_count: int) -> None:
        """Keep the initial checkpoint, and the oldest one for each power of 4 in the distance from the newest job."""
        oldest_by_distance = {
            (played_count - checkpoint.played_count).bit_length() // 2: checkpoint
            for checkpoint in reversed(self._checkpoints[1:])
        }
        self._checkpoints[1:] = reversed(oldest_by_distance.values())


def _choose_checkpoint_indexes(ts_ms: np.ndarray) -> list[int]:
    """Return the indexes into the sorted job times `ts_ms` at which to checkpoint. None separates equal times."""
    distances = _CHECKPOINT_DISTANCES[len(ts_ms) > _CHECKPOINT_DISTANCES]
    indexes = ts_ms.searchsorted(ts_ms[len(ts_ms) - distances])
    return sorted(set(indexes.tolist()) - {0})
