"""Decides which events the records of the topic `erasures` delete or change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from ....models.columnar.frame import ROW_ID, Frame, split_by_column, take_rows
from ....models.columnar.id_interner import IdInterner
from ....models.columnar.string_column import StringColumn
from ....models.schema.stream_time import NEVER
from ...inputs.event_kind import ErasureLink, EventKind
from .erasure_records import Cutoff, Erasure, Link, ScopeKey, decode_erasure_frame
from .erasures import CUTOFF_SUBJECT
from .fingerprints import FingerprintCache, get_fingerprint
from .links import NO_EVIDENCE, ScopeLinks

_FILTER_SIZE = 1 << 20  # With 100,000 erasures, one id in ten passes the filter and is looked up.
_ROW_INDEX = "row_index"


class ErasureArrival(NamedTuple):
    """An erasure that named a new id, or a later time for a known id. A later cutoff has `CUTOFF_SUBJECT`."""

    subject: str
    fingerprint: int = 0
    scope: ScopeKey | None = None


class _TableKey(NamedTuple):
    subject: str
    scope: ScopeKey | None
    covers_linked_events: bool


@dataclass
class _ErasureTable:
    """The time of the latest erasure of each id, by its digest, among the erasures with one `_TableKey`."""

    until_ms: dict[bytes, int] = field(default_factory=dict)
    latest_ms: int = NEVER


class ErasureSet:
    """The erasures, cutoffs and links of a shard. Other threads may use it while one thread adds to it.

    `domain_names` has the domain of each input topic. A method that takes `scope_name` needs it only for a frame
    without the kind's scope column.
    """

    def __init__(self, domain_names: Mapping[str, str]) -> None:
        self.arrivals: list[ErasureArrival] = []
        """Append-only, so its length tells a reader which erasures it has seen."""
        self.named_scopes: set[ScopeKey] = set()
        """The scopes that any erasure names."""
        self._domain_names = domain_names
        self._erasure_counts = Counter[str]()  # By subject.
        self._tables: dict[_TableKey, _ErasureTable] = {}
        self._cutoff_counts = Counter[str]()  # By domain name, as are the next two.
        self._cutoffs_ms: dict[str, int] = {}
        self._cutoff_row_ids: dict[str, int] = {}
        self._links: dict[str, dict[str, ScopeLinks]] = {}  # By scope field and scope name.
        # By subject: whether the fingerprint of any erasure that covers linked events has this remainder.
        self._linked_filters = defaultdict[str, np.ndarray](partial(np.zeros, _FILTER_SIZE, bool))
        self._fingerprint_caches: dict[ScopeKey, FingerprintCache] = {}

    def add_erasures(self, frame: Frame) -> np.ndarray:
        """Add the records of a stored `frame`, and return the ids of the rows, new or old, that are no longer needed.

        The result means nothing unless every frame has the column `ROW_ID`.
        """
        row_ids = frame[ROW_ID].tolist() if ROW_ID in frame else [0] * len(frame["ts"])
        superseded_row_ids = []
        links_by_scope = defaultdict[ScopeKey, list[tuple[int, int, int]]](list)
        for row_id, record in zip(row_ids, decode_erasure_frame(frame), strict=True):
            match record:
                case Erasure():
                    if not self._add_erasure(record):
                        superseded_row_ids.append(row_id)
                case Cutoff():
                    superseded_row_ids += self._add_cutoff(record, row_id)
                case Link():
                    links_by_scope[record.scope].append((record.key, record.time_ms, row_id))
        for scope, links in links_by_scope.items():
            keys, times_ms, link_row_ids = np.array(links, np.int64).T.copy()
            link_row_ids = self._get_or_create_links(scope).add_stored_links(keys, times_ms, link_row_ids)
            superseded_row_ids += link_row_ids.tolist()
        return np.array(superseded_row_ids, np.int64)

    def list_erasures(self) -> list[Erasure]:
        """Return the erasures that no other supersedes."""
        records: list[Erasure] = []
        for (subject, scope, covers_linked_events), table in self._tables.items():
            records += [
                Erasure(time_ms, subject, digest.hex(), (scope,) if scope else (), covers_linked_events)
                for digest, time_ms in table.until_ms.items()
            ]
        return records

    def iter_stored_links(self) -> Iterator[Link]:
        """Yield one link for each group that has any among the added records."""
        return self._iter_links(ScopeLinks.list_stored_links)

    def take_unstored_links(self) -> Iterator[Link]:
        """Yield, once, the links that must be stored before the rows that were masked so far are deleted."""
        return self._iter_links(ScopeLinks.take_unstored_links)

    def count_arrivals(self, kind: EventKind) -> int:
        """Return a number that grows whenever more of the expired events of `kind` may be covered."""
        count = sum(self._erasure_counts[subject] for subject in kind.erasure_fields)
        if kind.erasure_link and not kind.erasure_link.is_any_event_evidence:
            count += sum(links.erased_revision for links in list(self._get_links_by_name(kind).values()))
        return count + self._cutoff_counts[self._domain_names[kind.topic]]

    def get_link_revision(self, kind: EventKind, scope_name: str) -> int:
        """Return a number that grows whenever new evidence may cover events of the scope that were admitted before."""
        if not kind.erasure_link or not (links := self._get_links_by_name(kind).get(scope_name)):
            return 0
        return links.get_spared_revision() if kind.erasure_link.is_any_event_evidence else links.erased_revision

    def get_cutoff_ms(self, domain_name: str) -> int:
        """Return the time up to which all of the domain's events are deleted, or `NEVER`."""
        return self._cutoffs_ms.get(domain_name, NEVER)

    def get_erased_until_ms(self, subject: str, subject_id: str, scope: ScopeKey | None = None) -> int:
        """Return the time of the latest erasure of `subject_id` in `scope`, by default in any scope, or `NEVER`."""
        if scope:
            tables = self._list_tables(subject, scope)
        else:
            tables = [table for key, table in list(self._tables.items()) if key.subject == subject]
        digest = sha256(subject_id.encode()).digest()
        return max((table.until_ms.get(digest, NEVER) for table in tables), default=NEVER)

    def has_erasure(self, subject: str, subject_id: str, scope: ScopeKey | None = None) -> bool:
        """Return whether an erasure names `subject_id` in `scope`, by default in any scope, whatever its time."""
        return self.get_erased_until_ms(subject, subject_id, scope) > NEVER

    def needs_evidence(self, kind: EventKind) -> bool:
        """Return whether the fate of an event of `kind` may depend on other events. See `collect_evidence`."""
        return kind.erasure_link is not None and kind.erasure_link.subject in self._linked_filters

    def collect_evidence(self, kind: EventKind, frame: Frame, scope_name: str | None = None) -> None:
        """Record what the events of `frame` prove about their groups.

        Masking does that too, but a reader that masks each event only once must first pass all events to this method.
        """
        link = kind.erasure_link
        if link and self.needs_evidence(kind):
            for scope, _, events in self._split_by_scope(kind, frame, scope_name):
                if link.is_any_event_evidence:
                    self._get_or_create_links(scope).add_events(link.compute_keys(events), events["ts"])
                else:
                    self._collect_erased_evidence(kind, link, events, scope)

    def mask_erased_rows(self, kind: EventKind, frame: Frame, scope_name: str | None = None) -> np.ndarray:
        """Return a mask of the events that an erasure or a cutoff deletes, and record their evidence."""
        is_erased = frame["ts"] <= self.get_cutoff_ms(self._domain_names[kind.topic])
        link = kind.erasure_link
        for scope, rows, events in self._split_by_scope(kind, frame, scope_name):
            for subject, id_field in kind.erasure_fields.items():
                # The erasures that cover linked events are applied below.
                coverages = (False,) if link and link.subject == subject else (False, True)
                if tables := self._list_tables(subject, scope, coverages):
                    is_erased[rows] |= _mask_named_rows(tables, events[id_field], events["ts"])
            if link and link.is_any_event_evidence:
                is_erased[rows] = self._extend_to_begun_groups(kind, link, events, scope, is_erased[rows])
            elif link:
                is_erased[rows] |= self._mask_erased_groups(kind, link, events, scope)
        return is_erased

    def blank_erased_ids(
        self, kind: EventKind, frame: Frame, scope_name: str | None = None
    ) -> tuple[Frame, np.ndarray]:
        """Return `frame` with the erased ids in `kind.blanking_fields` emptied, and a mask of the changed rows."""
        is_blanked = np.zeros(len(frame["ts"]), bool)
        for subject, id_field in kind.blanking_fields.items():
            if not self._erasure_counts[subject]:
                continue
            is_named = np.zeros(len(is_blanked), bool)
            for scope, rows, events in self._split_by_scope(kind, frame, scope_name):
                is_named[rows] = _mask_named_rows(self._list_tables(subject, scope), events[id_field], events["ts"])
            if len(named_rows := is_named.nonzero()[0]):
                empty_ids = StringColumn.from_strings([""] * len(named_rows))
                frame = frame | {id_field: frame[id_field].replace_rows(named_rows, empty_ids)}
                is_blanked |= is_named
        return frame, is_blanked

    def _add_erasure(self, erasure: Erasure) -> bool:
        """Add `erasure`, and return whether that changed anything."""
        digest = bytes.fromhex(erasure.hex_digest)
        fingerprint = get_fingerprint(digest)
        self.named_scopes.update(erasure.scopes)
        if erasure.covers_linked_events:
            self._linked_filters[erasure.subject][fingerprint % _FILTER_SIZE] = True
        is_new = False
        for scope in erasure.scopes or (None,):
            table_key = _TableKey(erasure.subject, scope, erasure.covers_linked_events)
            table = self._tables.setdefault(table_key, _ErasureTable())
            if erasure.time_ms > table.until_ms.get(digest, NEVER):
                table.until_ms[digest] = erasure.time_ms
                table.latest_ms = max(erasure.time_ms, table.latest_ms)
                self.arrivals.append(ErasureArrival(erasure.subject, fingerprint, scope))
                self._erasure_counts[erasure.subject] += 1
                is_new = True
        return is_new

    def _add_cutoff(self, cutoff: Cutoff, row_id: int) -> list[int]:
        """Add `cutoff`, and return the row id of the cutoff that is superseded now, if there is one."""
        name = cutoff.domain_name
        if cutoff.time_ms <= self.get_cutoff_ms(name):
            return [row_id]
        superseded_row_ids = [self._cutoff_row_ids[name]] if name in self._cutoff_row_ids else []
        self._cutoffs_ms[name] = cutoff.time_ms
        self._cutoff_row_ids[name] = row_id
        self._cutoff_counts[name] += 1
        self.arrivals.append(ErasureArrival(CUTOFF_SUBJECT))
        return superseded_row_ids

    def _list_tables(
        self, subject: str, scope: ScopeKey, coverages: tuple[bool, ...] = (False, True)
    ) -> list[_ErasureTable]:
        """Return the tables of `subject` that apply in `scope`, and whose `covers_linked_events` is in `coverages`."""
        if not self._erasure_counts[subject]:
            return []
        keys = [_TableKey(subject, table_scope, coverage) for table_scope in (None, scope) for coverage in coverages]
        return [self._tables[key] for key in keys if key in self._tables]

    def _split_by_scope(
        self, kind: EventKind, frame: Frame, scope_name: str | None
    ) -> Iterator[tuple[ScopeKey, slice | np.ndarray, Frame]]:
        """Yield each scope of `frame`, its rows and its events. Scopes that are all treated alike stay together."""
        scope_field = kind.scope_field or ""
        if scope_name is not None or not (kind.erasure_link or self.named_scopes):
            yield ScopeKey(scope_field, scope_name or ""), slice(None), frame
            return
        for name, events in split_by_column(frame | {_ROW_INDEX: np.arange(len(frame["ts"]))}, scope_field):
            yield ScopeKey(scope_field, name), events[_ROW_INDEX], events

    def _extend_to_begun_groups(
        self, kind: EventKind, link: ErasureLink, events: Frame, scope: ScopeKey, is_erased: np.ndarray
    ) -> np.ndarray:
        """Add to `is_erased` each erased person's events in the groups that had any event by the erasure's time."""
        links = self._get_or_create_links(scope)
        keys = link.compute_keys(events)
        links.add_events(keys, events["ts"])
        if tables := self._list_tables(link.subject, scope, (True,)):
            ids = events[kind.erasure_fields[link.subject]]
            cache = self._fingerprint_caches.get(scope) or FingerprintCache()
            self._fingerprint_caches[scope] = cache
            rows = self._linked_filters[link.subject][cache.get_fingerprints(ids) % _FILTER_SIZE].nonzero()[0]
            if len(rows):
                until_ms = _find_erased_until(tables, ids[rows])
                rows = rows[until_ms > NEVER]
                is_erased[rows] |= links.mask_covered(keys[rows], until_ms[until_ms > NEVER])
        if is_erased.any():
            links.add_erased_events(keys[is_erased], events["ts"][is_erased])
            self._fingerprint_caches.pop(scope, None)  # It may hold a hash of the erased id.
        return is_erased

    def _mask_erased_groups(self, kind: EventKind, link: ErasureLink, events: Frame, scope: ScopeKey) -> np.ndarray:
        """Mask each erased person's events, and those of the same groups that name that person or nobody."""
        is_erased = self._collect_erased_evidence(kind, link, events, scope)
        if links := self._get_links_by_name(kind).get(scope.name):
            start_ms = links.get_start_times(link.compute_keys(events))
            if len(rows := (start_ms < NO_EVIDENCE).nonzero()[0]):
                ids = events[kind.erasure_fields[link.subject]][rows]
                until_ms = _find_erased_until(self._list_tables(link.subject, scope, (True,)), ids)
                is_erased[rows] |= (ids.get_byte_lengths() == 0) | (start_ms[rows] <= until_ms)
        return is_erased

    def _collect_erased_evidence(
        self, kind: EventKind, link: ErasureLink, events: Frame, scope: ScopeKey
    ) -> np.ndarray:
        """Return a mask of the events that an erasure of linked events covers by their own time, which are evidence."""
        tables = self._list_tables(link.subject, scope, (True,))
        is_named = _mask_named_rows(tables, events[kind.erasure_fields[link.subject]], events["ts"])
        if tables and is_named.any():
            named_events = take_rows(events, is_named.nonzero()[0])
            if (keys := link.compute_keys(named_events)).any():
                self._get_or_create_links(scope).add_erased_events(keys, named_events["ts"])
        return is_named

    def _get_links_by_name(self, kind: EventKind) -> Mapping[str, ScopeLinks]:
        return self._links.get(kind.scope_field or "", {})

    def _get_or_create_links(self, scope: ScopeKey) -> ScopeLinks:
        links_by_name = self._links.setdefault(scope.field, {})  # `setdefault` is atomic.
        return links_by_name.get(scope.name) or links_by_name.setdefault(scope.name, ScopeLinks())

    def _iter_links(self, get_links: Callable[[ScopeLinks], tuple[np.ndarray, np.ndarray]]) -> Iterator[Link]:
        for scope_field, links_by_name in list(self._links.items()):
            for name, links in list(links_by_name.items()):
                keys, times_ms = get_links(links)
                scope = ScopeKey(scope_field, name)
                yield from (Link(ms, scope, key) for key, ms in zip(keys.tolist(), times_ms.tolist(), strict=True))


def _mask_named_rows(tables: list[_ErasureTable], ids: StringColumn, times_ms: np.ndarray) -> np.ndarray:
    """Return a mask of the events whose id was erased at or after their time."""
    is_named = np.zeros(len(times_ms), bool)
    # Live events are mostly newer than every erasure, and so need no hashing.
    if tables and len(rows := (times_ms <= max(table.latest_ms for table in tables)).nonzero()[0]):
        is_named[rows] = times_ms[rows] <= _find_erased_until(tables, ids[rows])
    return is_named


def _find_erased_until(tables: list[_ErasureTable], ids: StringColumn) -> np.ndarray:
    """Return the time of the latest erasure in `tables` of each of `ids`, or `NEVER`."""
    codes, distinct_ids = IdInterner.factorize_column(ids)
    digests = [sha256(raw_id).digest() if raw_id else b"" for raw_id in distinct_ids.to_bytes_list()]
    until_ms = np.full(len(digests), NEVER)
    for table in tables:
        get_until_ms = table.until_ms.get
        np.maximum(until_ms, [get_until_ms(digest, NEVER) for digest in digests], out=until_ms)
    return until_ms[codes]
