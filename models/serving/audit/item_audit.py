"""Compares each group's share of every item that was shown with its share of the placement's audience."""

from collections.abc import Iterable

import numpy as np

from ...columnar.frame import Frame
from ...stats.audience_audit import AudienceAuditor, AuditSummary, SelectionAudit
from ...stats.groups import GroupsLike
from ..display_log import DisplayLog
from ..identity import hash_event_ids


class ItemAudit(SelectionAudit):
    """One item of one placement. Its `rows` are the displays that name a user."""

    placement: str
    item_id: str


class ServingAudit(AuditSummary):
    """The report of `marketrank audit serving --json`."""

    displays_without_user: int
    items: list[ItemAudit]
    """The flagged ones first, and otherwise in order of placement and item id."""


def load_display_log(frames: Iterable[Frame]) -> DisplayLog:
    """Return the log of one placement's stored `frames`."""
    display_log = DisplayLog()
    for frame in frames:
        display_log.add_events(hash_event_ids(frame))
    return display_log


def audit_items(display_logs: Iterable[tuple[str, DisplayLog]], groups: GroupsLike) -> ServingAudit:
    """Audit the items of each (placement, log) in `display_logs`. `groups` is {user_id: {attribute: value}}.

    Each user has the weight 1, which is divided among the items in proportion to the user's displays. So a heavy user
    can neither cause nor hide a disparity, and an item that everyone saw once but one group sees constantly shows one.
    """
    auditor = AudienceAuditor(groups)
    results = []
    anonymous_count = 0
    for placement, display_log in display_logs:
        displays = display_log.resolve_displays().records
        item_codes, item_indices = np.unique(displays["item"], return_inverse=True)
        has_user = displays["user"] != 0
        anonymous_count += int((~has_user).sum())
        audits = auditor.compare_selections(
            auditor.index_users(display_log.user_ids),
            displays["user"][has_user],
            item_indices[has_user],
            [False] * len(item_codes),
            divide_users=True,
        )
        item_ids = display_log.item_ids.strings[item_codes].tolist()
        results += [(placement, item_id, audit) for item_id, audit in zip(item_ids, audits, strict=True)]
    summary = auditor.flag_disparities()
    items = [ItemAudit(placement=placement, item_id=item_id, **audit) for placement, item_id, audit in results]
    items.sort(key=lambda item: (not item["flagged"], item["placement"], item["item_id"]))
    return ServingAudit(**summary, displays_without_user=anonymous_count, items=items)
