"""Small labor and ads cases with independently calculated results, and builders of their events."""

GOLDEN_MOVES = [
    (["hire"], [0]),
    (["shortlist", "hire", "reject", "shortlist"], [0, 16, -16, 0]),
    (["hire"] * 2 + ["interview"] + ["reject"] * 3, [12.8] * 2 + [3.2] + [-9.6] * 3),
    (["hire"] + ["reject"] * 400, [16] + [-0.04] * 400),
]
"""The actions on the new workers of one job, and the change of each worker's rating."""
GOLDEN_JOBS = [
    ("e1", {"A": "hire", "B": "interview", "C": "reject", "D": "reject"}, [17, 6.333333, -9.666667, -9.666667], None),
    ("e2", {"A": "reject", "B": "hire", "C": "shortlist"}, [0.141648, 22.210712, -8.685693, -9.666667], -1 / 3),
    ("e2", {"A": "hire", "B": "ignore", "D": "ignore"}, [5.568879, 19.374886, -8.685693, -12.258072], 0),
    ("e1", {"B": "hire", "C": "hire", "D": "hide"}, [5.568879, 26.003799, -0.123230, -27.449448], 1),
]
"""Consecutive jobs: the employer, the actions, the ratings of A to D afterwards, and the job's importance."""
GOLDEN_EDGES = [
    ("u1", "A", 1, 4),
    ("u1", "B", 1, 0),
    ("u2", "A", 1, 0),
    ("u2", "B", 2, 2),
    ("u3", "B", 1, 1),
    ("u4", "A", 1, 0),
    ("u5", "C", 1, 2),
]
"""The user, the line item, the cost and the conversion value of each edge."""


def make_application(ts, worker_id, action, job_id="j", **fields):
    return {"ts": ts, "job_id": job_id, "worker_id": worker_id, "action": action, **fields}


def make_golden_applications(job_count=4):
    """Return the events of the first `job_count` of `GOLDEN_JOBS`."""
    return [
        make_application(number, worker_id, action, f"j{number}", employer_id=employer_id)
        for number, (employer_id, actions, _, _) in enumerate(GOLDEN_JOBS[:job_count], start=1)
        for worker_id, action in actions.items()
    ]


def make_ad_event(ts, event_type, line_item_id=None, user_id="u", **fields):
    scope = {"category": "c", "advertiser_id": "adv"}
    return {"ts": ts, "type": event_type, "user_id": user_id, "line_item_id": line_item_id, **scope, **fields}


def make_golden_ad_events():
    """Return a click for each of `GOLDEN_EDGES`, and a conversion for each that has a value."""
    clicks = [make_ad_event(1, "click", item, user, cost=cost) for user, item, cost, _ in GOLDEN_EDGES]
    return clicks + [
        make_ad_event(2, "conversion", item, user, value=value) for user, item, _, value in GOLDEN_EDGES if value
    ]


def get_column(table, field):
    """Return {id: `field`} for a table that is keyed by (scope, id)."""
    return {key: record[field] for (_, key), record in table.items()}
