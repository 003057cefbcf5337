"""Compares each group's share of every `target` and `avoid` segment with its share of the scope's audience."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ..schema.event_window import EventWindow
from ..stats.audience_audit import AudienceAuditor, AuditedUsers, AuditSummary, SelectionAudit
from ..stats.groups import GroupsLike
from .segment_record import ScopeKey, ScopeRecord, SegmentEntry, get_record_key
from .segments.feature_table import AdFeatureTable
from .segments.pair_dataset import FrameScanner, PairDataset
from .segments.rules import Rule
from .segments.scope_records import iter_scope_records
from .settings import AdsSettings
from .targeting import parse_rules

_AUDITED_VERDICTS = ("target", "avoid")


class SegmentAudit(SelectionAudit):
    """One segment of one scope's record. Its `rows` are (user, line item) pairs."""

    category: str
    advertiser_id: str | None
    line_item_id: str | None
    source: str
    verdict: str
    text: str
    proxy_features: list[str]
    """In a flagged segment, the features whose conditions would be flagged on their own."""


class AdsAudit(AuditSummary):
    """The report of `marketrank audit ads --json`."""

    segments: list[SegmentAudit]
    """The flagged ones first, and otherwise in order of scope and then as in their record."""


class AuditedCategory(NamedTuple):
    """A category's pairs, and the `segments` records whose rules are run on them."""

    dataset: PairDataset
    records: Iterable[ScopeRecord]

    @classmethod
    def from_dataset(cls, dataset: PairDataset) -> AuditedCategory:
        """Learn the records from `dataset`."""
        return cls(dataset, iter_scope_records(dataset))

    @classmethod
    def from_published(
        cls, records: Sequence[ScopeRecord], name: str, scan: FrameScanner, window: EventWindow, settings: AdsSettings
    ) -> AuditedCategory:
        """Read every feature that `records` use, since they may have been learned under other `settings`."""
        settings = structs.replace(settings.resolve_for_scope(name), reputation=True)
        dataset = PairDataset.from_frames(name, scan, window, settings)
        used = {condition.feature for record in records for rule in parse_rules(record) for condition in rule}
        if unread_features := sorted(used - dataset.columns.keys()):
            table = AdFeatureTable()
            for frame in scan():
                table.add_objects(frame["features"])
            columns = table.build_columns(unread_features, dataset.rows["event_index"])
            dataset = replace(dataset, columns=dataset.columns | columns)
        return cls(dataset, records)


class _ComparedSegment(NamedTuple):
    record: ScopeRecord
    segment: SegmentEntry
    audit: SelectionAudit
    feature_audits: dict[str, SelectionAudit]
    """The audit of each feature's conditions alone. It is empty if `audit` cannot be flagged."""


def audit_segments(categories: Iterable[AuditedCategory], groups: GroupsLike) -> AdsAudit:
    """Audit the segments of all records of `categories`. `groups` is {user_id: {attribute: value}}.

    A scope's audience is the users of its own pairs, even if it inherits its segments. A user is in every segment that
    one of their pairs matches, as for a segment's `reach`.
    """
    auditor = AudienceAuditor(groups)
    results = [result for category in categories for result in _compare_segments(auditor, category)]
    summary = auditor.flag_disparities()
    segments = [
        SegmentAudit(
            category=record["category"],
            advertiser_id=record["advertiser_id"],
            line_item_id=record["line_item_id"],
            source=record["source"],
            verdict=segment["verdict"],
            text=segment["text"],
            proxy_features=[name for name, alone in feature_audits.items() if alone["flagged"] and audit["flagged"]],
            **audit,
        )
        for record, segment, audit, feature_audits in results
    ]
    segments.sort(key=lambda row: (not row["flagged"], [id_ or "" for id_ in get_record_key(dict(row))]))
    return AdsAudit(**summary, segments=segments)


def _compare_segments(auditor: AudienceAuditor, category: AuditedCategory) -> Iterator[_ComparedSegment]:
    users = auditor.index_users(category.dataset.context.graph.users)
    rows_by_scope = _index_scope_rows(category.dataset)
    for record in category.records:
        # A published record may outlast its events until the next retraining.
        scope = category.dataset.select_rows(rows_by_scope.get(get_record_key(record), np.zeros(0, np.int64)))
        yield from _compare_record(auditor, users, scope, record)


def _compare_record(
    auditor: AudienceAuditor, users: AuditedUsers, scope: PairDataset, record: ScopeRecord
) -> Iterator[_ComparedSegment]:
    @cache
    def compare_conditions(conditions: Rule) -> SelectionAudit:
        # A condition that nearly everyone meets discriminates through those who do not, as an exclusion does.
        matches = scope.match_rules([conditions])
        return auditor.compare_selections(users, scope.rows["user"], matches, [True], is_follow_up=True)[0]

    segments = [segment for segment in record["segments"] if segment["verdict"] in _AUDITED_VERDICTS]
    rules = parse_rules({"segments": segments})  # The rules of one record are disjoint.
    is_exclusion = [segment["verdict"] == "avoid" for segment in segments]
    audits = auditor.compare_selections(users, scope.rows["user"], scope.match_rules(rules), is_exclusion)
    for segment, rule, audit in zip(segments, rules, audits, strict=True):
        features = sorted({condition.feature for condition in rule}) if auditor.may_be_flagged(audit) else []
        feature_audits = {
            feature: compare_conditions(tuple(condition for condition in rule if condition.feature == feature))
            for feature in features
        }
        yield _ComparedSegment(record, segment, audit, feature_audits)


def _index_scope_rows(dataset: PairDataset) -> dict[ScopeKey, np.ndarray]:
    """Return the indices of the rows of the category, of each advertiser and of each line item."""
    category = dataset.context.name
    advertiser_ids = dataset.context.graph.advertisers.strings.tolist()
    item_ids = dataset.context.graph.items.strings.tolist()
    rows_by_scope: dict[ScopeKey, np.ndarray] = {(category, None, None): np.arange(len(dataset))}
    for advertiser, indices in dataset.group_rows_by("advertiser"):
        rows_by_scope[category, advertiser_ids[advertiser], None] = indices
    for item, indices in dataset.group_rows_by("item"):
        rows_by_scope[category, advertiser_ids[dataset.rows["advertiser"][indices[0]]], item_ids[item]] = indices
    return rows_by_scope
