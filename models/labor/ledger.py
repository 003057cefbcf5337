"""A worker's ledger: the jobs that changed their rating, reconstructed from the events."""

from datetime import UTC, datetime, timedelta
from typing import NotRequired, TypedDict

import numpy as np

from .action_resolution import ACTIONS, SHORTLIST
from .market import Market
from .workerrank import INITIAL_RATING

NOT_SELECTED = "not selected"
"""Replaces every negative action in the worker's view, so that the view does not reveal a `hide`."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class LedgerEntry(TypedDict):
    """One job in a ledger. `rating` is the rating after it. The worker's view omits the last two keys."""

    job_id: str
    ts: datetime
    action: str
    applicants: int
    change: float
    rating: float
    employer_id: NotRequired[str | None]
    rivals: NotRequired[dict[str, str]]


def build_ledger(
    market: Market, worker: int, *, for_worker: bool, max_entries: int | None = None
) -> tuple[int, list[LedgerEntry]]:
    """Return the job count of the worker with the code `worker`, and their newest `max_entries` jobs, oldest first.

    With `for_worker`, entries name no employer or rival, and show each negative action as `NOT_SELECTED`.
    After a refresh, adding each `change` in turn to `INITIAL_RATING` gives the worker's rating to the last bit.
    """
    snapshot = market.take_snapshot()
    scores = market.scores
    positions = (market.event_log.events.rows["worker"] == worker).nonzero()[0]
    positions = positions[~np.isnan(scores.rating_changes[positions])]
    job_codes = market.event_log.find_groups(positions)
    change_by_job = dict(zip(job_codes.tolist(), scores.rating_changes[positions].tolist(), strict=True))
    job_codes = snapshot.sort_jobs(job_codes, scores.jobs["ts"][job_codes])
    running_ratings = np.cumsum([INITIAL_RATING, *(change_by_job[job] for job in job_codes.tolist())])[1:]
    rating_by_job = dict(zip(job_codes.tolist(), running_ratings.tolist(), strict=True))

    entries = []
    for chunk, jobs in snapshot.iter_resolved_jobs(job_codes[-max_entries:] if max_entries else job_codes):
        job_ids = market.job_ids.strings[chunk].tolist()
        employer_ids = market.employer_ids.strings[jobs.employers].tolist()
        for index, job in enumerate(chunk.tolist()):
            applications = jobs.applications[jobs.starts[index] : jobs.starts[index + 1]]
            is_worker = applications["worker"] == worker
            if not is_worker.any():  # The action was retracted after the job was last scored.
                continue
            level = int(applications["action"][is_worker][0])
            entry = LedgerEntry(
                job_id=job_ids[index],
                ts=_EPOCH + timedelta(milliseconds=int(jobs.ts_ms[index])),
                action=NOT_SELECTED if for_worker and level < SHORTLIST else ACTIONS[level],
                applicants=len(applications),
                change=change_by_job[job],
                rating=rating_by_job[job],
            )
            if not for_worker:
                entry["employer_id"] = employer_ids[index] or None
                entry["rivals"] = _index_actions_by_worker(market, applications[~is_worker])
            entries.append(entry)
    return len(job_codes), entries


def _index_actions_by_worker(market: Market, applications: np.ndarray) -> dict[str, str]:
    worker_ids = market.worker_ids.strings[applications["worker"]].tolist()
    actions = [ACTIONS[level] for level in applications["action"].tolist()]
    return dict(zip(worker_ids, actions, strict=True))
