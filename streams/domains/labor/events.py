"""The input topics of the labor domain.

Erasing a worker deletes their events, including later ones on jobs that had any event by then: employers go on
rejecting and reviewing a worker who has left. Erasing an employer only clears `employer_id`, because the events still
rate the workers.
"""

from ....models.labor.events import APPLICATION_FIELDS, REVIEW_FIELDS
from ...inputs.event_kind import ErasureLink, EventKind

_JOB_LINK = ErasureLink("worker", lambda frame: frame["job_id"].compute_hashes(), is_any_event_evidence=True)

APPLICATIONS = EventKind(
    "applications",
    APPLICATION_FIELDS,
    scope_field="market",
    erasure_fields={"worker": "worker_id"},
    blanking_fields={"employer": "employer_id"},
    erasure_link=_JOB_LINK,
)
REVIEWS = EventKind(
    "reviews",
    REVIEW_FIELDS,
    scope_field="market",
    erasure_fields={"worker": "worker_id"},
    blanking_fields={"employer": "employer_id"},
    erasure_link=_JOB_LINK,
)
