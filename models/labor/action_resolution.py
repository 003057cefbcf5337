"""Resolves a job's events into one action for each applicant, and into the job's time, employer and skills.

Every rule is a total order over events, so the result depends neither on arrival order nor on duplicates.
"""

from typing import NamedTuple

import numpy as np

from ..columnar.event_log import EventGroups
from ..columnar.jit import Scalar, compile_kernel, find_first_equal, mix_hash
from ..columnar.string_column import StringColumn, is_less_than

ACTIONS = ("reject", "hide", "ignore", "shortlist", "interview", "hire", "applied", "retract")
"""The first six are the levels, in ascending order. Frames store indexes into this tuple, so only append to it."""
IGNORE = ACTIONS.index("ignore")
SHORTLIST = ACTIONS.index("shortlist")
"""The lowest positive level."""
INTERVIEW = ACTIONS.index("interview")
HIRE = ACTIONS.index("hire")
RETRACT = ACTIONS.index("retract")

MAX_APPLICANTS = 5000
"""The limit for one job. A job's games are quadratic in its applicants, and would delay each refresh of its market."""
MIN_TIMESTAMP_MS = np.iinfo(np.int64).min
MAX_TIMESTAMP_MS = np.iinfo(np.int64).max

APPLICATION_DTYPE = np.dtype(
    [
        ("ts", "i8"),
        ("row_id", "i8"),
        ("worker", "i4"),
        ("employer", "i4"),
        ("skills", "i4"),
        ("worker_skills", "i4"),
        ("action", "i1"),
    ]
)
"""A row of a market's event log, which groups rows by job. Ids and skill lists are stored as codes."""


class MarketIdColumns(NamedTuple):
    """The string behind each of a market's codes. In `employers` and `skill_lists`, code 0 means absent."""

    workers: StringColumn
    employers: StringColumn
    jobs: StringColumn
    skill_lists: StringColumn


class ResolvedJobs(NamedTuple):
    """Jobs with their applications. An application is the one event that determines an applicant's level in a job."""

    starts: np.ndarray
    """Job j's applications span starts[j] to starts[j + 1], in order of worker id."""
    applications: np.ndarray
    """Rows of `APPLICATION_DTYPE`."""
    log_positions: np.ndarray
    """Each application's position in the event log."""
    ts_ms: np.ndarray
    """Each job's time: that of its first hire, or else of its earliest application."""
    employers: np.ndarray
    """Each job's employer code."""
    skill_lists: np.ndarray
    """The code of each job's list of required skills."""
    left_out_counts: np.ndarray
    """Each job's number of applicants beyond `MAX_APPLICANTS`."""


def resolve_jobs(job_events: EventGroups, id_columns: MarketIdColumns) -> tuple[ResolvedJobs, np.ndarray]:
    """Resolve each group of `job_events` into a job. Also return the log positions of exact duplicates."""
    events = job_events.events
    job_count = len(job_events.starts) - 1
    starts, rows, job_ts_ms, applicant_of_event, is_duplicate = _resolve_actions(job_events.starts, events)
    rows = rows[id_columns.workers.argsort_codes(events["worker"][rows], starts)]

    left_out_counts = np.maximum(np.diff(starts) - MAX_APPLICANTS, 0)
    if left_out_counts.any():
        rows = rows[_mask_within_limit(starts, events[rows], left_out_counts.nonzero()[0])]
        starts = starts - np.r_[0, left_out_counts.cumsum()]

    job_of_event = job_events.repeat_per_event(np.arange(job_count))
    ts_ms = events["ts"].copy()
    employers = select_newest_codes(job_of_event, job_count, ts_ms, events["employer"], id_columns.employers)
    skill_lists = select_newest_codes(job_of_event, job_count, ts_ms, events["skills"], id_columns.skill_lists)
    claimed_lists = select_newest_codes(
        applicant_of_event, len(events), ts_ms, events["worker_skills"], id_columns.skill_lists
    )
    applications = events.take(rows)
    applications["worker_skills"] = claimed_lists[applicant_of_event[rows]]
    jobs = ResolvedJobs(
        starts, applications, job_events.positions[rows], job_ts_ms, employers, skill_lists, left_out_counts
    )
    return jobs, job_events.positions[is_duplicate]


def select_newest_codes(
    groups: np.ndarray, group_count: int, ts_ms: np.ndarray, codes: np.ndarray, values: StringColumn
) -> np.ndarray:
    """Return, for each group, the nonzero code of its event with the greatest (ts, value), or 0 if it has none.

    `groups`, `ts_ms` and `codes` have an element for each event. `values` holds the string behind each code.
    """
    newest_codes = np.zeros(group_count, np.int64)
    return _select_newest_codes(groups, ts_ms, codes.astype(np.int64), values.data, values.starts, newest_codes)


def _mask_within_limit(starts: np.ndarray, applications: np.ndarray, oversized_jobs: np.ndarray) -> np.ndarray:
    """Mask the applications that count. An oversized job keeps its highest levels, then its earliest, then by id."""
    is_within_limit = np.ones(len(applications), bool)
    for job in oversized_jobs:
        job_applications = applications[starts[job] : starts[job + 1]]
        by_priority = np.lexsort((job_applications["ts"], -job_applications["action"]))
        is_within_limit[starts[job] + by_priority[MAX_APPLICANTS:]] = False
    return is_within_limit


@compile_kernel
def _select_newest_codes(
    groups: np.ndarray,
    ts_ms: np.ndarray,
    codes: np.ndarray,
    value_data: np.ndarray,
    value_starts: np.ndarray,
    newest_codes: np.ndarray,
) -> np.ndarray:
    newest_ts_ms = np.empty(len(newest_codes), np.int64)
    for i in range(len(groups)):
        group = groups[i]
        if codes[i] and (
            not newest_codes[group]
            or ts_ms[i] > newest_ts_ms[group]
            or (
                ts_ms[i] == newest_ts_ms[group]
                and is_less_than(value_data, value_starts, newest_codes[group], codes[i])
            )
        ):
            newest_codes[group] = codes[i]
            newest_ts_ms[group] = ts_ms[i]
    return newest_codes


@compile_kernel
def _takes_precedence(event: Scalar, current: Scalar) -> bool:
    """Return whether `event` replaces `current` as an applicant's action.

    The highest positive action wins, at its earliest event. Without a positive action, the newest negative one wins.
    """
    if max(event["action"], current["action"]) >= SHORTLIST:
        if event["action"] == current["action"]:
            return event["ts"] < current["ts"]
        return event["action"] > current["action"]
    if event["ts"] == current["ts"]:
        return event["action"] > current["action"]
    return event["ts"] > current["ts"]


@compile_kernel
def _resolve_actions(
    event_starts: np.ndarray, events: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Select the winning event of each applicant of each job.

    Return each job's start among the winning rows, those rows, each job's time, each event's applicant, and a mask of
    the duplicates. An applicant is identified by the row of the worker's first event in the job.
    """
    event_count = len(events)
    job_count = len(event_starts) - 1
    workers = np.empty(event_count, np.int64)
    content_hashes = np.empty(event_count, np.int64)
    retracted_at_ms = np.empty(event_count, np.int64)
    winning_row = np.empty(event_count, np.int64)
    for i in range(event_count):
        event = events[i]
        workers[i] = event["worker"]
        retracted_at_ms[i] = MIN_TIMESTAMP_MS
        winning_row[i] = -1
        packed_ids = (workers[i] << 32) + event["employer"]
        packed_skills = (np.int64(event["skills"]) << 32) + event["worker_skills"]
        content_hash = mix_hash(mix_hash(packed_ids, 0), event["ts"])
        content_hashes[i] = mix_hash(mix_hash(content_hash, packed_skills), np.int64(event["action"]))
    applicant_of_event = find_first_equal(event_starts, workers)
    first_copy = find_first_equal(event_starts, content_hashes)

    is_duplicate = np.empty(event_count, np.bool_)
    for i in range(event_count):
        is_duplicate[i] = first_copy[i] != i
        if events[i]["action"] == RETRACT:
            applicant = applicant_of_event[i]
            retracted_at_ms[applicant] = max(retracted_at_ms[applicant], events[i]["ts"])
    for i in range(event_count):
        applicant = applicant_of_event[i]
        current = winning_row[applicant]
        is_eligible = events[i]["action"] <= HIRE and events[i]["ts"] >= retracted_at_ms[applicant]
        if is_eligible and (current < 0 or _takes_precedence(events[i], events[current])):
            winning_row[applicant] = i

    starts = np.empty(job_count + 1, np.int64)
    rows = np.empty(event_count, np.int64)
    job_ts_ms = np.empty(job_count, np.int64)
    starts[0] = 0
    row_count = 0
    for job in range(job_count):
        first_hire_ms = MAX_TIMESTAMP_MS
        first_action_ms = MAX_TIMESTAMP_MS
        for i in range(event_starts[job], event_starts[job + 1]):
            if winning_row[i] >= 0:
                application = events[winning_row[i]]
                rows[row_count] = winning_row[i]
                row_count += 1
                first_action_ms = min(first_action_ms, application["ts"])
                if application["action"] == HIRE:
                    first_hire_ms = min(first_hire_ms, application["ts"])
        starts[job + 1] = row_count
        if first_action_ms == MAX_TIMESTAMP_MS:
            # A job without applicants plays no game, so its time does not affect any score.
            first_action_ms = events[event_starts[job]]["ts"]
        job_ts_ms[job] = first_hire_ms if first_hire_ms < MAX_TIMESTAMP_MS else first_action_ms
    return starts, rows[:row_count], job_ts_ms, applicant_of_event, is_duplicate
