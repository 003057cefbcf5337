"""The in-memory state of a shard: its scopes, its erasures and the index of its frames. Both runtimes use it."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import batched

import msgspec
import numpy as np

from ...models.columnar.frame import ROW_ID, Frame, batch_frames, split_by_column
from ...state import frame_codec, journal
from ...state.errors import StateError
from ...state.frame_index import FrameIndex, RewriteAction
from ...state.journal import JOURNAL, JournalHeader, ScopeTimeState
from ...state.store import Records, Store
from ..config.settings import Settings
from ..inputs.event_kind import get_shard_index
from ..monitoring import metrics
from .domain import Domain
from .domain_registry import DomainRegistry
from .event_buffer import EventBuffer
from .journal_header import get_window_days
from .output_emitter import PublishedRecords
from .pending_work import PendingWork
from .removal.admission import Removal, RemovalCause
from .removal.erasure_records import encode_erasure_frame
from .removal.erasures import CUTOFF_SUBJECT, ERASURES
from .removal.retention import Retention
from .scope import EventScanner, Scope
from .settings_hash import hash_model_settings
from .stored_events import BATCH_ROWS, scan_stored_topics
from .time_state_tracker import TimeStateTracker

# Backpressure starts once the rows that a refresh would free reach both limits.
MIN_SURPLUS_ROWS = 1 << 19
MAX_SURPLUS_SHARE = 1 / 3

_LINK_CHUNK_ROWS = 1024  # About 10 ms of work, during which queries wait.
_REWRITE_ACTIONS: dict[RemovalCause, RewriteAction] = {
    "repeated": "delete",
    "erased": "delete",
    "expired": "retain",
    "blanked": "rewrite",
}

logger = logging.getLogger(__name__)


class Shard:
    """Routes events to their scopes, and collects what the scopes remove. It reads the store, but never writes it."""

    def __init__(
        self, index: int, store: Store, header: JournalHeader, settings: Settings, domains: DomainRegistry
    ) -> None:
        self.index = index
        self.store = store
        self.domains = domains
        self.published_records = PublishedRecords(store, index)
        self.scopes: dict[tuple[str, str], Scope] = {}
        """By domain name and scope name."""
        self.erasures = domains.create_erasure_set()
        self.event_buffer = EventBuffer[Scope]()
        self.pending_work = PendingWork[Scope]()
        self.time_states = TimeStateTracker()
        self.frame_indexes = {topic: FrameIndex() for topic in domains.event_kinds}
        self.retention = Retention(store, index, domains.event_kinds, self.erasures, settings.expiry_grace_days)
        self.removed_row_counts: Counter[tuple[str, bool]] = Counter()
        """By cause, and by whether the rows arrived after the shard was loaded."""
        self.readmitted_count = 0
        """The number of rows that were readmitted after the shard was loaded."""
        self.settings_hashes = hash_model_settings(settings, header)
        """By domain, with the windows of this shard's header."""
        self._header = header
        self._settings = settings
        self._first_new_row_ids = dict.fromkeys(domains.event_kinds, np.inf)  # By topic. Known once loading has ended.
        self._duplicate_erasures: list[Removal] = []  # One for each batch of erasures, even if it has no duplicates.

    @property
    def scopes_awaiting_update(self) -> Collection[Scope]:
        return self.pending_work.scopes_awaiting_update

    @property
    def scopes_awaiting_retraining(self) -> Collection[Scope]:
        return self.pending_work.scopes_awaiting_retraining

    @property
    def needs_backpressure(self) -> bool:
        """Whether ingestion must wait until a refresh has freed memory."""
        return self.pending_work.needs_backpressure

    @property
    def needs_refresh(self) -> bool:
        """Whether a refresh would have anything to do, in memory or in the retained frames."""
        return (
            self.pending_work.needs_refresh
            or bool(self._duplicate_erasures)
            or self.event_buffer.has_encoded_frames
            or self.retention.has_pending_work
        )

    def load_journal(self, record_progress: Callable[[int], None]) -> None:
        """Build the scopes from the stored journal, and compute their scores. Blocks for long.

        `record_progress` receives the number of events loaded since its last call, and may raise to abort the load.
        Raises `StateError` if the journal has records of a domain that is not enabled.
        """
        self._load_time_states()
        for topic in scan_stored_topics(self.store, self.index):
            self._check_topic_enabled(topic)
        for topic in (ERASURES.topic, *self.domains.by_topic):
            for events in self._decode_frames(topic, self._scan_frames(topic, record_progress)):
                self._route_events(topic, events)
                record_progress(len(events["ts"]))
                if self.needs_backpressure:  # The journal may hold many windows of events that were never rewritten.
                    asyncio.run(self._free_surplus_rows(record_progress))
        self.finish_loading()
        # A scope that has records but no events must exist too, so that its first refresh tombstones them.
        for domain in self.domains.by_name.values():
            for output in domain.outputs:
                for name in self.published_records.scan_scope_names(output):
                    self._get_or_create_scope(domain, name)
        # Scores must be exact before the first update, or a restart would publish values and then retract them.
        for scope in self.scopes.values():
            self._flush_scope(scope)
            scope.refresh_synchronously()
            self.pending_work.mark_dirty(scope)
            record_progress(0)
        self.pending_work.discard_updates()

    def finish_loading(self) -> None:
        """Count all rows so far as stored earlier, and not as new, in `removed_row_counts` and `readmitted_count`."""
        self._first_new_row_ids = {topic: index.next_row_id for topic, index in self.frame_indexes.items()}
        self.readmitted_count = 0

    def get_time_state(self, domain: Domain, name: str) -> ScopeTimeState:
        """Return the current stream time and window length of the scope `name`, even if it has no events."""
        scope = self.scopes.get((domain.name, name))
        return scope.time_state if scope else ScopeTimeState(window_days=get_window_days(self._header, domain, name))

    def get_min_window_days(self, domain: Domain) -> int:
        """Return the length of the shortest window of any scope of `domain`, which must have windows."""
        return min(days for key, days in self._header.windows.items() if key.partition("/")[0] == domain.name)

    def list_unmatched_scopes(self) -> list[str]:
        """Return the `domain/scope` of each scope that belongs to this shard and has settings, but no events."""
        return [
            f"{domain.name}/{name}"
            for domain in self.domains.by_name.values()
            for name in domain.get_configured_windows(self._settings)
            if name is not None
            and get_shard_index(name, self._header.shards) == self.index
            and (domain.name, name) not in self.scopes
        ]

    def list_unmatched_erasure_scopes(self) -> list[str]:
        """Return the `field/name` of each scope that belongs to this shard and that an erasure names, but no event."""
        domains = self.domains
        return sorted(
            f"{field}/{name}"
            for field, name in self.erasures.named_scopes
            if get_shard_index(name, self._header.shards) == self.index
            and not any(
                domains.event_kinds[topic].scope_field == field and (domain.name, name) in self.scopes
                for topic, domain in domains.by_topic.items()
            )
        )

    def log_unmatched_scopes(self) -> None:
        """Warn about each scope of `list_unmatched_scopes`."""
        for key in self.list_unmatched_scopes():
            logger.warning("the settings of %s match no event: check the name's spelling", key)

    def apply_frames(self, records: Iterable[tuple[bytes, bytes]]) -> None:
        """Decode and index the frames in the journal `records`, and buffer their events by scope."""
        records_by_topic = defaultdict(list)
        for key, blob in records:
            records_by_topic[journal.parse_topic(key)].append((key, blob))
        for topic, topic_records in records_by_topic.items():
            self._check_topic_enabled(topic)
            for events in self._decode_frames(topic, topic_records):
                self._route_events(topic, events)

    def decode_buffered_frames(self) -> None:
        """Apply the encoded frames in `event_buffer`. Do not call while `update_scores` is being iterated."""
        self.apply_frames(self.event_buffer.take_encoded_frames())

    def flush_buffered_events(self) -> None:
        """Add all decoded events in `event_buffer` to their scopes, unscored, and update `needs_backpressure`."""
        for scope in self.event_buffer.begin_full_flush():
            self._flush_scope(scope)
        surplus_row_count = sum(scope.surplus_row_count for scope in self.pending_work.scopes_awaiting_refresh)
        if surplus_row_count >= MIN_SURPLUS_ROWS:
            total_row_count = sum(scope.row_count for scope in self.scopes.values())
            self.pending_work.set_backpressure(is_needed=surplus_row_count > MAX_SURPLUS_SHARE * total_row_count)

    def update_scores(self, *, only_score_changes: bool = False) -> Iterator[tuple[str, Records]]:
        """Run the pending incremental updates, and yield each output's name with its changed records.

        With `only_score_changes`, a scope in which only counts have changed stays pending.
        """
        for scope in self.pending_work.list_scopes_to_update(only_score_changes=only_score_changes):
            self.pending_work.begin_update(scope)
            self._flush_scope(scope)
            # Finish the scope before yielding: while the caller is suspended, a refresh may replace its processor.
            yield from list(scope.update_scores(self.published_records))

    async def refresh_scope(self, scope: Scope) -> bool:
        """Refresh `scope` with its buffered events included, and return whether its processor was rebuilt."""
        self._flush_scope(scope)
        return await scope.run_refresh()

    def create_scanner(self, scope: Scope, uncommitted_frames: Records) -> EventScanner:
        """Return a scanner over `scope`'s frames in the store and `uncommitted_frames`.

        It covers the frames that are indexed now. Do not create or run it while frames are being rewritten.
        """
        entries = [
            (kind, entry) for kind in scope.domain.event_kinds for entry in self.frame_indexes[kind.topic].entries
        ]

        def scan_events() -> Iterator[tuple[str, Frame]]:
            for kind, entry in entries:
                blob = uncommitted_frames.get(entry.key) or self.store.get_value(self.index, JOURNAL, entry.key)
                if not blob:
                    continue
                frame = frame_codec.decode_frame(blob) | {ROW_ID: entry.get_row_ids()}
                for name, events in split_by_column(frame, kind.scope_field or ""):
                    if name == scope.name:
                        yield kind.topic, events

        return scan_events

    def collect_removals(self, scopes: Iterable[Scope]) -> None:
        """Mark the rows that `scopes` have removed for the next rewrite. Do not call while one is in progress."""
        removals = self._duplicate_erasures
        self._duplicate_erasures = []
        if removals:  # Erasures have arrived. Even if they match no event, the files may hold deleted ones.
            self.pending_work.record_deletions()
        for scope in scopes:
            scope_removals = scope.take_removals()
            removals += scope_removals
            self.time_states.check_scope(scope, has_removals=bool(scope_removals))
        row_id_arrays = defaultdict(list)
        for removal in removals:
            row_id_arrays[removal.topic, removal.cause, removal.is_on_arrival].append(removal.row_ids)
        for (topic, cause, is_on_arrival), arrays in row_id_arrays.items():
            self._apply_removal(Removal(topic, cause, np.concatenate(arrays), is_on_arrival=is_on_arrival))

    def take_link_records(self) -> Iterator[tuple[str, Records]]:
        """Index and yield, in bounded chunks, journal records with the evidence of the rows that were erased so far.

        The caller must iterate under the commit lock, and commit all chunks before it deletes those rows.
        """
        for links in batched(self.erasures.take_unstored_links(), _LINK_CHUNK_ROWS, strict=False):
            # The keys are marked as rewritten, so that a worker does not apply the frames again as new events.
            records = [
                (journal.make_rewritten_key(journal.make_frame_key(ERASURES.topic)), blob)
                for _, blob in frame_codec.encode_frame(encode_erasure_frame(links))
            ]
            for frame in self._decode_frames(ERASURES.topic, records):
                if len(superseded_row_ids := self.erasures.add_erasures(frame)):
                    self._duplicate_erasures.append(Removal(ERASURES.topic, "repeated", superseded_row_ids))
            yield JOURNAL, dict(records)

    def begin_readmission(self) -> dict[str, dict[str, int]]:
        """Return the window starts, by topic and scope name, of the scopes that need readmission.

        The caller must then rewrite the frames, so that all expired events of those scopes are in retained frames,
        and review the retained frames. Do not call during a rewrite, or while a refresh holds a batch of scopes.
        """
        self.flush_buffered_events()
        # A window moves only with new events, and each refresh requeues the scopes that still need readmission.
        scopes = [scope for scope in self.pending_work.scopes_awaiting_refresh if scope.needs_readmission]
        window_starts = defaultdict[str, dict[str, int]](dict)
        for scope in scopes:
            scope.newest_expired_ms = scope.window.start_ms - 1
            for kind in scope.domain.event_kinds:
                window_starts[kind.topic][scope.name] = scope.window.start_ms
        self.collect_removals(scopes)
        return window_starts

    def _load_time_states(self) -> None:
        for key, value in self.store.scan_records(self.index, JOURNAL, journal.TIME_STATE_PREFIX):
            domain_name, scope_name = journal.parse_time_state_key(key)
            if domain_name not in self.domains.by_name:
                raise _create_disabled_domain_error(domain_name, self.domains)
            time_state = msgspec.json.decode(value, type=ScopeTimeState)
            scope = self._create_scope(self.domains.by_name[domain_name], scope_name, time_state)
            self.time_states.register_stored_state(scope, time_state)

    def _scan_frames(self, topic: str, record_progress: Callable[[int], None]) -> Iterator[tuple[bytes, bytes]]:
        """Yield the ordinary frames of `topic`, and index its retained frames."""
        for key, blob in self.store.scan_records(self.index, JOURNAL, journal.make_frame_prefix(topic)):
            if not journal.is_retained_key(key):
                yield key, blob
                continue
            for name, newest_ms in self.retention.load_frame(topic, key, blob).items():
                scope = self._get_or_create_scope(self.domains.by_topic[topic], name)
                scope.newest_expired_ms = max(scope.newest_expired_ms, newest_ms)
            record_progress(0)

    async def _free_surplus_rows(self, record_progress: Callable[[int], None]) -> None:
        for scope in self.scopes.values():
            if scope.surplus_row_count:
                await self.refresh_scope(scope)
                self.collect_removals([scope])
                record_progress(0)
        self.pending_work.set_backpressure(is_needed=False)

    def _check_topic_enabled(self, topic: str) -> None:
        if topic not in self.domains.event_kinds:
            domain = self.domains.load_all_domains().by_topic.get(topic)
            raise _create_disabled_domain_error(domain.name if domain else topic, self.domains)

    def _decode_frames(self, topic: str, records: Iterable[tuple[bytes, bytes]]) -> Iterator[Frame]:
        """Decode and index `records` lazily, and yield their events with row ids, in batches of `BATCH_ROWS`."""

        def decode_record(key: bytes, blob: bytes) -> Frame:
            frame = self.domains.event_kinds[topic].to_memory_frame(frame_codec.decode_frame(blob))
            return frame | {ROW_ID: self.frame_indexes[topic].add_frame(key, len(blob), len(frame["ts"]))}

        return batch_frames((decode_record(key, blob) for key, blob in records), BATCH_ROWS)

    def _route_events(self, topic: str, frame: Frame) -> None:
        scope_field = self.domains.event_kinds[topic].scope_field
        if scope_field is None:
            self._add_erasures(frame)
            return
        domain = self.domains.by_topic[topic]
        for name, events in split_by_column(frame, scope_field):
            scope = self._get_or_create_scope(domain, name)
            self.event_buffer.add_events(scope, topic, events)
            has_score_changes = self.pending_work.has_score_changes(scope) or scope.can_change_scores(events)
            if self.event_buffer.is_scope_full(scope):
                self._flush_scope(scope)
            self.pending_work.mark_dirty(scope, has_score_changes=has_score_changes)
        if self.event_buffer.needs_full_flush:
            self.flush_buffered_events()

    def _add_erasures(self, frame: Frame) -> None:
        arrival_count = len(self.erasures.arrivals)
        self._duplicate_erasures.append(Removal(ERASURES.topic, "repeated", self.erasures.add_erasures(frame)))
        names_person = any(arrival.subject != CUTOFF_SUBJECT for arrival in self.erasures.arrivals[arrival_count:])
        for scope in self.scopes.values():
            if names_person or scope.has_newly_covered_events:
                self.pending_work.request_refresh(scope)

    def _flush_scope(self, scope: Scope) -> None:
        for topic, events in self.event_buffer.take_events(scope):
            scope.add_events(topic, events)

    def _apply_removal(self, removal: Removal) -> None:
        """Mark the rows of `removal` in their frames, and count them."""
        topic = removal.topic
        cause = removal.cause
        self.frame_indexes[topic].mark_rows(removal.row_ids, _REWRITE_ACTIONS[cause])
        if cause != "repeated":
            self.pending_work.record_deletions()
        row_count = len(removal.row_ids)
        new_row_count = int((removal.row_ids >= self._first_new_row_ids[topic]).sum())
        if topic != ERASURES.topic or self.index == 0:  # Every shard has each erasure, so only one counts it.
            self.removed_row_counts.update({(cause, True): new_row_count, (cause, False): row_count - new_row_count})
        metrics.record_removed_events(topic, cause, row_count)
        if cause == "expired" and removal.is_on_arrival:
            metrics.record_outside_window_events(topic, new_row_count)

    def _get_or_create_scope(self, domain: Domain, name: str) -> Scope:
        return self.scopes.get((domain.name, name)) or self._create_scope(domain, name, ScopeTimeState())

    def _create_scope(self, domain: Domain, name: str, time_state: ScopeTimeState) -> Scope:
        window_days = get_window_days(self._header, domain, name)
        scope = Scope(domain, name, self._settings, window_days, self.erasures, time_state)
        self.scopes[domain.name, name] = scope
        return scope


def _create_disabled_domain_error(name: str, domains: DomainRegistry) -> StateError:
    """The events of a domain that is not enabled would neither expire nor be erased, so the shard must not load."""
    if name not in domains.known_names:
        return StateError(f"the journal holds events of {name}, which this release does not know: upgrade it")
    return StateError(
        f"the journal holds events of {name}, which the setting domains leaves out: list it, or purge its scopes first"
    )
