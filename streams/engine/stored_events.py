"""Reads a shard's events from the store, for work that does not load the shard."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from ...models.columnar.frame import Frame, batch_frames
from ...state import frame_codec, journal
from ...state.journal import JOURNAL
from ...state.store import Store
from ..inputs.event_kind import EventKind
from .domain_registry import DomainRegistry
from .removal.erasure_set import ErasureSet
from .removal.erasures import ERASURES

BATCH_ROWS = 1 << 16
"""Small frames are concatenated up to this many rows before they are processed."""


def scan_stored_frames(store: Store, shard_index: int, topic: str, *, with_retained: bool = False) -> Iterator[Frame]:
    """Yield the stored events of `topic` in batches, followed by its expired events if `with_retained` is true.

    Duplicates and erased events are included until their frames are rewritten.
    """
    records = store.scan_records(shard_index, JOURNAL, journal.make_frame_prefix(topic))
    if not with_retained:  # Retained frames sort last.
        records = takewhile(lambda record: not journal.is_retained_key(record[0]), records)
    return batch_frames((frame_codec.decode_frame(blob) for _, blob in records), BATCH_ROWS)


def load_erasures(store: Store, shard_index: int, domains: DomainRegistry, kinds: Iterable[EventKind]) -> ErasureSet:
    """Return the stored erasures, with the evidence that they need to mask the stored events of `kinds` in one scan."""
    erasures = domains.create_erasure_set()
    for frame in scan_stored_frames(store, shard_index, ERASURES.topic):
        erasures.add_erasures(frame)
    for kind in filter(erasures.needs_evidence, kinds):
        for frame in scan_stored_frames(store, shard_index, kind.topic, with_retained=True):
            erasures.collect_evidence(kind, frame)
    return erasures


def scan_stored_topics(store: Store, shard_index: int) -> Iterator[str]:
    """Yield each topic of which the shard has a frame, reading one frame for each."""
    start_key = b""
    while record := next(store.scan_records(shard_index, JOURNAL, journal.FRAME_PREFIX, start_key), None):
        topic = journal.parse_topic(record[0])
        yield topic
        start_key = journal.make_frame_prefix(topic) + b"\xff"


def has_stored_events(store: Store, shard_index: int) -> bool:
    """Return whether the shard has any frame."""
    return any(store.scan_records(shard_index, JOURNAL, journal.FRAME_PREFIX))
