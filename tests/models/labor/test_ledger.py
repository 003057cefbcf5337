"""How `Labor.ledger` explains a rating."""

from datetime import UTC, datetime
from itertools import accumulate

import pytest
from pytest import approx

from marketrank.models import Labor, LaborSettings

from oracles.golden import GOLDEN_JOBS, make_golden_applications
from oracles.reference_labor import compute_job_history
from support.builders.labor import generate_dense_events, make_job

NEGATIVE_ACTIONS = ["hide", "reject", "ignore"]


def build_worker_view(action):
    """Return the worker's view of a ledger whose first job ended in `action`."""
    events = make_job(1, {"me": action, "rival1": "hire", "rival2": "hide"}, employer_id="boss")
    return Labor(events + make_job(2, {"me": "interview"})).ledger("me", for_worker=True)


def test_a_ledger_has_the_golden_rating_after_each_job():
    entries = Labor(make_golden_applications()).ledger("B")
    assert [entry["rating"] for entry in entries] == approx([ratings[1] for _, _, ratings, _ in GOLDEN_JOBS], abs=1e-6)


def test_an_entry_describes_the_job_and_the_rivals():
    assert Labor(make_golden_applications()).ledger("B")[1] == {
        "job_id": "j2",
        "ts": datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC),
        "action": "hire",
        "applicants": 3,
        "change": approx(22.210712 - 6.333333, abs=1e-6),
        "rating": approx(22.210712, abs=1e-6),
        "employer_id": "e2",
        "rivals": {"A": "reject", "C": "shortlist"},
    }


@pytest.mark.parametrize("settings", [{}, {"literal": True}, {"employer_weights": False}], ids=str)
def test_the_changes_add_up_to_the_rating_exactly(settings):
    events, _ = generate_dense_events(3)
    labor = Labor(events + events[::3], settings=LaborSettings(**settings))
    assert labor.workers()
    for worker in labor.workers():
        entries = labor.ledger(worker["worker_id"], market=worker["market"])
        _, *running_ratings = accumulate((entry["change"] for entry in entries), initial=1.0)
        assert [entry["rating"] for entry in entries] == running_ratings
        assert running_ratings[-1] == worker["rating"]


def test_a_ledger_lists_the_workers_jobs_in_the_order_of_play():
    events, _ = generate_dense_events(3)
    labor = Labor(events + events[::3])
    history = compute_job_history(events)
    assert labor.workers()
    for worker in labor.workers():
        expected_job_ids = [
            job["job_id"]
            for job in history[worker["market"]]
            if any(applicant["worker_id"] == worker["worker_id"] for applicant in job["seats"])
        ]
        entries = labor.ledger(worker["worker_id"], market=worker["market"])
        assert [entry["job_id"] for entry in entries] == expected_job_ids


def test_an_unknown_worker_has_an_empty_ledger():
    assert Labor(make_golden_applications()).ledger("stranger") == []


@pytest.mark.parametrize("action", NEGATIVE_ACTIONS)
def test_the_workers_view_names_no_rival_no_employer_and_no_negative_action(action):
    entries = build_worker_view(action)
    assert [entry["action"] for entry in entries] == ["not selected", "interview"]
    assert [word for word in ("rival", "boss", "hide") if word in repr(entries)] == []


def test_the_workers_view_differs_between_negative_actions_only_in_the_points():
    hidden, rejected, ignored = (
        [entry | {"change": None, "rating": None} for entry in build_worker_view(action)] for action in NEGATIVE_ACTIONS
    )
    assert len(hidden) == 2
    assert hidden == rejected == ignored
