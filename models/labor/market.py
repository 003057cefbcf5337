"""One market's events and scores. An incremental update approximates the scores, and a refresh makes them exact."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from ..columnar.event_log import EventLog
from ..columnar.frame import ROW_ID, Frame
from ..columnar.id_interner import IdInterner
from ..stats.rounding import round_decimals
from .action_resolution import APPLICATION_DTYPE, MarketIdColumns, resolve_jobs
from .hire_model import HireModel
from .job_replay import JobReplay, MarketSnapshot
from .reviews import Reviews
from .settings import LaborSettings
from .skill_ratings import SkillListInterner, SkillProfiles
from .workerrank import WorkerRank, WorkerRankScores, revert_jobs

MAX_INCREMENTAL_EVENTS = 1000
"""A job with more events than this is scored only by a refresh, because its games are quadratic in its size."""


class ChangedCodes(NamedTuple):
    """The codes whose scores an incremental update may have changed."""

    workers: np.ndarray
    employers: np.ndarray
    jobs: np.ndarray


class MarketRefreshResult(NamedTuple):
    """The exact models as of a snapshot, and the log positions of the duplicates that the refresh detected."""

    workerrank: WorkerRank
    hire_model: HireModel
    skill_profiles: SkillProfiles
    duplicate_positions: np.ndarray


class Market:
    """The applications and reviews of one market, and the models that score them.

    It is not thread-safe, except for `MarketRefresh.compute_result`. Only one refresh may be in progress at a time.
    """

    def __init__(self, settings: LaborSettings) -> None:
        self.settings = settings
        self.worker_ids = IdInterner()
        self.employer_ids = IdInterner(reserve_empty_id=True)
        self.job_ids = IdInterner()
        self.skill_lists = SkillListInterner()
        self.event_log = EventLog(APPLICATION_DTYPE)
        self.reviews = Reviews(self.worker_ids, self.employer_ids)
        self._workerrank = WorkerRank.create_empty(settings)
        self._replay = JobReplay(settings)
        self.hire_model = HireModel.create_empty()
        """As of the last refresh."""
        self.skill_profiles = self._replay.skill_ratings.build_profiles(0)
        """As of the last refresh."""

    @property
    def id_columns(self) -> MarketIdColumns:
        """The string behind each code so far."""
        return MarketIdColumns(
            self.worker_ids.strings, self.employer_ids.strings, self.job_ids.strings, self.skill_lists.list_ids.strings
        )

    @property
    def scores(self) -> WorkerRankScores:
        """WorkerRank's scores as of the last refresh, with the incremental updates since."""
        return self._workerrank.get_scores(self.id_columns, len(self.event_log))

    def take_snapshot(self) -> MarketSnapshot:
        """Return a view of the applications so far, which later events do not change."""
        heads = self.event_log.groups.rows["head"].copy()
        return MarketSnapshot(self.event_log, len(self.event_log), heads, self.id_columns, self.skill_lists.index)

    def add_events(self, frame: Frame) -> None:
        """Append the application events in `frame`. Scores change at the next `update_scores` or refresh."""
        self.event_log.append_events(
            self.job_ids.intern_ids(frame["job_id"]),
            row_id=frame.get(ROW_ID),
            ts=frame["ts"],
            action=frame["action"],
            worker=self.worker_ids.intern_ids(frame["worker_id"]),
            employer=self.employer_ids.intern_ids(frame["employer_id"]),
            skills=self.skill_lists.intern_lists(frame["skills"]),
            worker_skills=self.skill_lists.intern_lists(frame["worker_skills"]),
        )

    def build_frame(self, jobs: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the event log, and each row's job code, to a frame that `add_events` accepts."""
        return {
            "job_id": self.job_ids.strings[jobs],
            "worker_id": self.worker_ids.strings[events["worker"]],
            "employer_id": self.employer_ids.strings[events["employer"]],
            **{name: self.skill_lists.list_ids.strings[events[name]] for name in ("skills", "worker_skills")},
            **{name: events[name] for name in ("ts", ROW_ID, "action")},
        }

    def update_scores(self) -> ChangedCodes:
        """Rescore the jobs with new events against the current ratings, and the workers with new reviews."""
        pending_jobs = self.event_log.take_pending_groups()
        self.event_log.mark_scored(pending_jobs)
        changed = self._rescore_jobs(pending_jobs)
        is_changed_worker = np.zeros(len(self.worker_ids), bool)
        is_changed_worker[changed.workers] = True
        is_changed_worker[self.reviews.update_scores()] = True
        return ChangedCodes(is_changed_worker.nonzero()[0], changed.employers, changed.jobs)

    def prepare_refresh(self) -> MarketRefresh:
        """Take a snapshot, and return the refresh that computes its exact scores."""
        self.event_log.mark_scored(self.event_log.take_pending_groups())
        self.reviews.update_scores()
        return MarketRefresh(self, self._replay, self.take_snapshot())

    def install_models(self, result: MarketRefreshResult, snapshot_event_count: int) -> None:
        """Replace the models with `result`, and repeat the incremental updates made since its snapshot."""
        self._workerrank = result.workerrank
        self.hire_model = result.hire_model
        self.skill_profiles = result.skill_profiles
        self.event_log.release_rows(result.duplicate_positions)
        self._rescore_jobs((self.event_log.groups.rows["seen"] > snapshot_event_count).nonzero()[0])

    def mask_known_workers(self, workers: np.ndarray) -> np.ndarray:
        """Mask the worker codes that have an application or a review. A code that is not assigned has neither."""
        is_known = workers < len(self.worker_ids)
        assigned = workers[is_known]
        has_review = ~np.isnan(self.reviews.mean_stars[assigned])
        is_known[is_known] = (self.scores.workers["jobs"][assigned] > 0) | has_review
        return is_known

    def list_skill_ratings(self, workers: np.ndarray, decimals: int | None = None) -> list[dict[str, float]]:
        """Return each worker's ratings by skill, in order of name. They are rounded if `decimals` is given."""
        starts, skills, ratings, _ = self.skill_profiles
        # A worker who was added after the last refresh gets an empty range.
        first_rows = starts[np.minimum(workers, len(starts) - 1)]
        skill_counts = starts[np.minimum(workers + 1, len(starts) - 1)] - first_rows
        offsets = np.r_[0, skill_counts.cumsum()]
        rows = np.arange(offsets[-1]) + (first_rows - offsets[:-1]).repeat(skill_counts)
        skill_names = self.skill_lists.skill_names.strings
        rows = rows[skill_names.argsort_codes(skills[rows], offsets)]
        values = ratings[rows] if decimals is None else round_decimals(ratings[rows], decimals)
        pairs = zip(skill_names[skills[rows]].tolist(), values.tolist(), strict=True)
        return [dict(islice(pairs, count)) if count else {} for count in skill_counts.tolist()]

    def _rescore_jobs(self, job_codes: np.ndarray) -> ChangedCodes:
        """Revert the jobs in WorkerRank and play them again. Jobs over `MAX_INCREMENTAL_EVENTS` are skipped."""
        scores = self.scores
        id_columns = self.id_columns
        groups = self.event_log.groups.rows
        job_codes = job_codes[groups["size"][job_codes] <= MAX_INCREMENTAL_EVENTS]
        previous_employers = scores.jobs["employer"][job_codes]
        workers = [job_codes[:0]]
        for chunk in self.event_log.split_into_chunks(job_codes):
            job_events = self.event_log.gather_groups(groups["head"][chunk])
            revert_jobs(scores, chunk, job_events)
            jobs, _ = resolve_jobs(job_events, id_columns)
            self._workerrank.play_jobs(id_columns, len(self.event_log), chunk, jobs)
            workers.append(job_events.events["worker"])
        employers = np.concatenate([previous_employers, scores.jobs["employer"][job_codes]]).astype(np.int64)
        return ChangedCodes(np.concatenate(workers), employers, job_codes)


class MarketRefresh:
    """The `Refresh` of a market. It has exclusive use of the market's `JobReplay` until it is applied."""

    def __init__(self, market: Market, replay: JobReplay, snapshot: MarketSnapshot) -> None:
        self._market = market
        self._replay = replay
        self._snapshot = snapshot

    def compute_result(self) -> MarketRefreshResult:
        """Replay the jobs from the earliest changed one, and return copies of the models."""
        duplicate_positions = self._replay.advance_to(self._snapshot)
        return MarketRefreshResult(
            self._replay.workerrank.copy(),
            self._replay.hire_model.copy(),
            self._replay.skill_ratings.build_profiles(len(self._snapshot.id_columns.workers)),
            duplicate_positions,
        )

    def apply_result(self, result: MarketRefreshResult, /) -> None:
        """Install `result` in the market. Events that arrived since the snapshot keep their effect."""
        self._market.install_models(result, self._snapshot.event_count)
