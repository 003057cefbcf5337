"""Star ratings. A worker's `stars` is the mean of one review for each job: the one with the greatest (ts, stars)."""

import numpy as np

from ..columnar.event_log import EventLog
from ..columnar.frame import ROW_ID, Frame
from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import IdInterner
from ..columnar.jit import compile_kernel, find_first_equal, mix_hash
from ..schema.fields import MICROS_PER_UNIT

_REVIEW_DTYPE = np.dtype([("ts", "i8"), ("row_id", "i8"), ("stars", "i4"), ("job", "i4"), ("employer", "i4")])


class Reviews:
    """One market's reviews, grouped by worker.

    Stars are summed as integer millionths, so an incremental update is exact and needs no refresh.
    """

    def __init__(self, worker_ids: IdInterner, employer_ids: IdInterner) -> None:
        """Share the codes in `worker_ids` and `employer_ids` with the market's applications."""
        self.event_log = EventLog(_REVIEW_DTYPE)
        self._worker_ids = worker_ids
        self._employer_ids = employer_ids
        self._job_ids = IdInterner()
        self._mean_stars = GrowableTable(np.float64, (np.nan,))

    @property
    def mean_stars(self) -> np.ndarray:
        """Each worker's mean as of the last `update_scores`, or NaN without a review."""
        return self._mean_stars.grow_to(len(self._worker_ids))

    def add_events(self, frame: Frame) -> None:
        """Append the reviews in `frame`."""
        self.event_log.append_events(
            self._worker_ids.intern_ids(frame["worker_id"]),
            row_id=frame.get(ROW_ID),
            ts=frame["ts"],
            stars=frame["stars"],
            job=self._job_ids.intern_ids(frame["job_id"]),
            employer=self._employer_ids.intern_ids(frame["employer_id"]),
        )

    def build_frame(self, workers: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the event log, and each row's worker code, to a frame that `add_events` accepts."""
        return {
            "worker_id": self._worker_ids.strings[workers],
            "job_id": self._job_ids.strings[events["job"]],
            "employer_id": self._employer_ids.strings[events["employer"]],
            **{name: events[name] for name in ("ts", ROW_ID, "stars")},
        }

    def update_scores(self) -> np.ndarray:
        """Recompute the means of the workers with new reviews, and return their codes."""
        pending_workers = self.event_log.take_pending_groups()
        for workers in self.event_log.split_into_chunks(pending_workers):
            self.event_log.mark_scored(workers)
            reviews = self.event_log.gather_groups(self.event_log.groups.rows["head"][workers])
            means, is_duplicate = _compute_means(reviews.starts, reviews.events)
            self.mean_stars[workers] = means
            self.event_log.release_rows(reviews.positions[is_duplicate])
        return pending_workers

    def build_timeline(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each review's worker code, its time, and the worker's mean after it, in order of worker and time."""
        heads = self.event_log.groups.rows["head"]
        reviews = self.event_log.gather_groups(heads)
        workers = reviews.repeat_per_event(np.arange(len(heads)))
        events = reviews.events
        order = np.lexsort((events["stars"], events["ts"], workers))
        return workers[order], events["ts"][order], _compute_running_means(reviews.starts, events[order])


@compile_kernel
def _compute_means(starts: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each worker's mean, and a mask of the exact duplicates among `events`."""
    event_count = len(events)
    jobs = np.empty(event_count, np.int64)
    content_hashes = np.empty(event_count, np.int64)
    winning_row = np.empty(event_count, np.int64)
    for i in range(event_count):
        event = events[i]
        jobs[i] = event["job"]
        winning_row[i] = i
        ids_hash = mix_hash((jobs[i] << 32) + event["employer"], 0)
        content_hashes[i] = mix_hash(mix_hash(ids_hash, event["ts"]), np.int64(event["stars"]))
    first_of_job = find_first_equal(starts, jobs)
    first_copy = find_first_equal(starts, content_hashes)

    is_duplicate = np.empty(event_count, np.bool_)
    for i in range(event_count):
        is_duplicate[i] = first_copy[i] != i
        event = events[i]
        current = events[winning_row[first_of_job[i]]]
        if event["ts"] > current["ts"] or (event["ts"] == current["ts"] and event["stars"] > current["stars"]):
            winning_row[first_of_job[i]] = i

    means = np.empty(len(starts) - 1)
    for worker in range(len(means)):
        total_micros = 0
        job_count = 0
        for i in range(starts[worker], starts[worker + 1]):
            if first_of_job[i] == i:
                total_micros += events[winning_row[i]]["stars"]
                job_count += 1
        means[worker] = total_micros / job_count / MICROS_PER_UNIT
    return means, is_duplicate


@compile_kernel
def _compute_running_means(starts: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return the worker's mean after each event.

    Each worker's events must be sorted by (ts, stars), so that each replaces the previous review of its job.
    """
    first_of_job = find_first_equal(starts, events["job"].astype(np.int64))
    means = np.empty(len(events))
    current_micros = np.zeros(len(events), np.int64)
    for worker in range(len(starts) - 1):
        total_micros = 0
        job_count = 0
        for i in range(starts[worker], starts[worker + 1]):
            total_micros += events[i]["stars"] - current_micros[first_of_job[i]]
            job_count += first_of_job[i] == i
            current_micros[first_of_job[i]] = events[i]["stars"]
            means[i] = total_micros / job_count / MICROS_PER_UNIT
    return means
