"""One scope, such as a market: its stream time, its window, and the processor that holds its admitted events."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ...models.columnar.frame import Frame
from ...models.schema.event_window import EventWindow
from ...models.schema.stream_time import NEVER
from ...state.errors import StateError
from ...state.journal import ScopeTimeState
from ...state.store import Records
from ..config.settings import Settings
from .domain import Domain, Processor, refresh_processor
from .output_emitter import PublishedRecords
from .removal.admission import Removal, admit_events
from .removal.erasure_index import ErasureIndex
from .removal.erasure_records import ScopeKey
from .removal.erasure_set import ErasureSet

_MIN_RECLAIMABLE_ROWS = 1000  # Fewer superseded rows are not worth a rebuild.

logger = logging.getLogger(__name__)

EventScanner = Callable[[], Iterable[tuple[str, Frame]]]
"""Reads a scope's stored events as (topic, frame) pairs, with row ids. Safe on any thread."""


@dataclass
class _ProcessorState:
    """A processor, and the data that decides when it must be rebuilt. A rebuild replaces the whole object."""

    processor: Processor
    erasure_index: ErasureIndex
    oldest_event_ms: int = -NEVER
    rows_since_expiry: int = 0
    """The number of rows that arrived while the processor already held expired events."""
    link_revision: int = 0
    """The scope's `_link_revision` before the processor's first event was admitted."""


class Scope:
    """Admits one scope's events to a processor, and rebuilds that processor when events expire or are erased.

    A scope belongs to one event loop, or to the thread that loads it.

    If its processor raises, the scope is *quarantined* until its shard is loaded again. It then publishes no new
    records, but its events are still stored, and they still expire and are erased.
    """

    def __init__(
        self,
        domain: Domain,
        name: str,
        settings: Settings,
        window_days: int | None,
        erasures: ErasureSet,
        time_state: ScopeTimeState,
    ) -> None:
        self.domain = domain
        self.name = name
        self.stream_time = time_state.stream_time
        self.window = EventWindow.from_stream_time(self.stream_time.time_ms, window_days)
        self.newest_expired_ms = NEVER
        """An upper bound on the times of the scope's expired events that are still on disk."""
        self.is_quarantined = False
        self.has_retraining_failed = False
        self.pending_since: dict[str, float] = {}
        """By task, the monotonic time of the oldest unpublished change. Only `PendingWork` writes it."""
        self._settings = settings
        self._window_days = window_days
        self._erasures = erasures
        self._key = ScopeKey(domain.event_kinds[0].scope_field or "", name)
        self._event_kinds = {kind.topic: kind for kind in domain.event_kinds}
        self._state = self._create_state()
        self._removals: list[Removal] = []
        self._needs_tombstones = False

    @property
    def processor(self) -> Processor:
        return self._state.processor

    @property
    def time_state(self) -> ScopeTimeState:
        """The current stream time and window length, in their stored form."""
        return ScopeTimeState.from_stream_time(self.stream_time, self._window_days)

    @property
    def is_retrainable(self) -> bool:
        """Whether changes of the scope require retraining."""
        return self.domain.retraining is not None and not self.is_quarantined

    @property
    def needs_readmission(self) -> bool:
        """Whether expired events may be inside the window again, because it was widened or stream time moved back."""
        return self.newest_expired_ms >= self.window.start_ms > NEVER

    @property
    def needs_quarantine_scan(self) -> bool:
        """Whether the scope is quarantined, and stored events may have expired or been erased since its last scan."""
        return self.is_quarantined and (
            self._has_expired_events
            or self._state.erasure_index.has_unchecked_erasures
            or self.has_newly_covered_events
        )

    @property
    def has_newly_covered_events(self) -> bool:
        """Whether a cutoff, or new evidence for the links of erasures, may cover events that were admitted before."""
        if self._state.oldest_event_ms == -NEVER:
            return False
        is_cut_off = self._state.oldest_event_ms <= self._erasures.get_cutoff_ms(self.domain.name)
        return is_cut_off or self._state.link_revision != self._link_revision

    @property
    def row_count(self) -> int:
        """The number of rows in the processor's event logs, including superseded rows such as duplicates."""
        return sum(map(len, self.processor.event_logs.values()))

    @property
    def event_count(self) -> int:
        """The number of rows that are not superseded."""
        return self.row_count - self._superseded_row_count

    @property
    def surplus_row_count(self) -> int:
        """An estimate of the number of rows that a refresh would free."""
        return self._state.rows_since_expiry + self._reclaimable_row_count

    @property
    def _has_expired_events(self) -> bool:
        return self._state.oldest_event_ms < self.window.start_ms

    @property
    def _link_revision(self) -> int:
        return sum(self._erasures.get_link_revision(kind, self.name) for kind in self.domain.event_kinds)

    @property
    def _superseded_row_count(self) -> int:
        return sum(event_log.superseded_row_count for event_log in self.processor.event_logs.values())

    @property
    def _reclaimable_row_count(self) -> int:
        """The number of superseded rows if they are enough to justify a rebuild, and otherwise 0."""
        superseded_count = self._superseded_row_count
        return superseded_count if superseded_count > max(_MIN_RECLAIMABLE_ROWS, self.row_count // 4) else 0

    def get_wait_seconds(self, task: str) -> float:
        """Return how long a change has waited for `task`, which is `REFRESH_TASK` or `RETRAINING_TASK`, or 0."""
        return time.monotonic() - self.pending_since[task] if task in self.pending_since else 0.0

    def can_change_scores(self, events: Frame) -> bool:
        """Return whether `events` may change a score, as opposed to only counts."""
        with self._quarantine_on_error():
            return self.domain.can_change_scores(self.processor, events)
        return False

    def add_events(self, topic: str, events: Frame) -> None:
        """Advance the stream time with `events`, and add those that are admitted to the processor, unscored."""
        self.stream_time = self._event_kinds[topic].advance_stream_time(self.stream_time, events)
        self.window = EventWindow.from_stream_time(self.stream_time.time_ms, self._window_days)
        removals: list[Removal] = []
        with self._quarantine_on_error():
            self._admit_events(self._state, topic, events, removals)
        self._record_removals([removal._replace(is_on_arrival=True) for removal in removals])
        if self._has_expired_events:
            self._state.rows_since_expiry += len(events["ts"])

    def update_scores(self, published: PublishedRecords) -> Iterator[tuple[str, Records]]:
        """Run the incremental update, and yield each output's name with its changed records."""
        if self.is_quarantined:
            return
        with self._quarantine_on_error():
            for emitter, codes in zip(self.processor.emitters, self.processor.update_scores(), strict=True):
                yield emitter.output.name, emitter.diff_records(codes, published)

    def refresh_synchronously(self) -> None:
        """Recompute all scores on the calling thread, without removing any event."""
        if not self.is_quarantined:
            with self._quarantine_on_error():
                refresh_processor(self.processor)

    async def run_refresh(self) -> bool:
        """Recompute all scores on a thread, and return whether that required a rebuild of the processor.

        Events may be added meanwhile. At most one refresh of a scope may be in progress.
        """
        if self.is_quarantined:
            return False
        with self._quarantine_on_error():
            if await self._needs_rebuild():
                await self._rebuild_processor()
                return True
            for prepare_stage in self.processor.refresh_stages:
                refresh = prepare_stage()
                refresh.apply_result(await asyncio.to_thread(refresh.compute_result))
        return False

    def diff_all_records(self, published: PublishedRecords) -> Iterator[tuple[str, Records]]:
        """Yield, in bounded chunks, each output's name with the records that differ from `published`."""
        if not self.is_quarantined:
            with self._quarantine_on_error():
                for emitter in self.processor.emitters:
                    # An update may quarantine the scope between two chunks.
                    for records in takewhile(lambda _: not self.is_quarantined, emitter.diff_all_records(published)):
                        yield emitter.output.name, records
        if self._needs_tombstones:
            for output in self.domain.outputs:
                for tombstones in published.iterate_tombstones(output, self.name):
                    yield output.name, tombstones

    async def scan_quarantined_events(self, scan_events: EventScanner, published: PublishedRecords) -> None:
        """Find the stored events that have expired or were erased. For a quarantined scope, this replaces the refresh.

        A quarantined scope cannot recompute its scores, so after an erasure all of its records are tombstoned.
        """
        self._state = self._create_state()
        removals: list[Removal] = []

        def scan_for_erased_data() -> bool:
            if any(map(self._erasures.needs_evidence, self.domain.event_kinds)):
                for topic, events in scan_events():
                    self._erasures.collect_evidence(self._event_kinds[topic], events, self.name)
            for topic, events in scan_events():
                self._admit_events(self._state, topic, events, removals)
            has_erased_events = any(removal.cause in ("erased", "blanked") for removal in removals)
            return has_erased_events or self._has_published_erased_id(published)

        if await asyncio.to_thread(scan_for_erased_data):
            self._needs_tombstones = True
        self._record_removals(removals)

    def take_removals(self) -> list[Removal]:
        """Return the rows that have stopped counting since the last call."""
        self._collect_superseded_rows()
        removals = self._removals
        self._removals = []
        return removals

    def _create_state(self) -> _ProcessorState:
        return _ProcessorState(
            self.domain.create_processor(self.name, self._settings), ErasureIndex(self._erasures, self._key)
        )

    def _admit_events(self, state: _ProcessorState, topic: str, events: Frame, removals: list[Removal]) -> None:
        """Add the admitted rows of `events` to the processor of `state`, and append the others to `removals`."""
        if state.oldest_event_ms == -NEVER:
            state.link_revision = self._link_revision
        kind = self._event_kinds[topic]
        admitted = admit_events(kind, events, self.window.start_ms, self._erasures, self.name, removals.append)
        if admitted:
            state.oldest_event_ms = min(state.oldest_event_ms, int(admitted["ts"].min()))
            if not self.is_quarantined:
                state.processor.add_events(topic, admitted)

    def _record_removals(self, removals: list[Removal]) -> None:
        self._removals += removals
        for removal in removals:
            if removal.cause == "expired":
                self.newest_expired_ms = max(self.newest_expired_ms, removal.newest_ms)

    def _collect_superseded_rows(self) -> None:
        for topic, event_log in self.processor.event_logs.items():
            self._removals += [Removal(topic, "repeated", row_ids) for row_ids in event_log.released_row_ids]
            event_log.released_row_ids.clear()

    async def _needs_rebuild(self) -> bool:
        if self._has_expired_events or self._reclaimable_row_count or self.has_newly_covered_events:
            return True
        return await self._state.erasure_index.check_new_erasures(self.processor.subject_ids)

    async def _rebuild_processor(self) -> None:
        """Admit every event again into a new processor, so that memory keeps no trace of the rejected ones."""
        old_processor = self.processor
        old_logs = old_processor.event_logs
        new_state = self._create_state()
        removals: list[Removal] = []
        snapshot_heads = {topic: event_log.groups.rows["head"].copy() for topic, event_log in old_logs.items()}
        snapshot_lengths = {topic: len(event_log) for topic, event_log in old_logs.items()}

        def scan_frames(topic: str, heads: np.ndarray, skipped_row_count: int) -> Iterator[Frame]:
            for groups, rows in old_logs[topic].scan_events(heads, skipped_row_count):
                yield old_processor.build_frame(topic, groups, rows)

        def copy_events(topic: str, heads: np.ndarray, skipped_row_count: int) -> None:
            for events in scan_frames(topic, heads, skipped_row_count):
                self._admit_events(new_state, topic, events, removals)

        def build_from_snapshot() -> None:
            for topic, heads in snapshot_heads.items():
                kind = self._event_kinds[topic]
                # If any event is evidence, it was collected on arrival. Otherwise new erasures make new evidence.
                if (
                    kind.erasure_link
                    and not kind.erasure_link.is_any_event_evidence
                    and self._erasures.needs_evidence(kind)
                ):
                    for events in scan_frames(topic, heads, 0):
                        self._erasures.collect_evidence(kind, events, self.name)
            for topic, heads in snapshot_heads.items():
                copy_events(topic, heads, 0)
            refresh_processor(new_state.processor)

        await asyncio.to_thread(build_from_snapshot)
        for topic, row_count in snapshot_lengths.items():  # Copy the events that arrived since the snapshot.
            copy_events(topic, old_logs[topic].groups.rows["head"], row_count)
        if not self.is_quarantined:
            self._collect_superseded_rows()
            self._state = new_state
            self._record_removals(removals)

    def _has_published_erased_id(self, published: PublishedRecords) -> bool:
        """Return whether a record names an erased id. The events behind that record may have expired already."""
        subject_fields = {
            pair for kind in self.domain.event_kinds for pair in (kind.erasure_fields | kind.blanking_fields).items()
        }
        return any(
            self._erasures.has_erasure(subject, record.get(field) or "", self._key)
            for output in self.domain.outputs
            for record in published.scan_records(output, self.name)
            for subject, field in subject_fields
        )

    @contextmanager
    def _quarantine_on_error(self) -> Iterator[None]:
        """Suppress an error of the processor, log it once, and replace the processor with an empty one."""
        try:
            yield
        except StateError:  # A damaged store affects the whole shard.
            raise
        except Exception:
            if not self.is_quarantined:
                fields = {"domain": self.domain.name, "scope": self.name}
                logger.exception(
                    "scoring failed in %(domain)s scope %(scope)r, which is quarantined with its events",
                    fields,
                    extra=fields,
                )
            self.is_quarantined = True
            self._state = self._create_state()
            # These two make the next refresh scan the stored events.
            self._state.oldest_event_ms = NEVER
            self._state.erasure_index.mark_all_unchecked()
