"""Reads the published records and the admitted events of a state directory, for `audit`. Nothing is written."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...models.columnar.frame import Frame
from ...models.schema.event_window import EventWindow
from ...state.store import Store
from ...streams.config.settings import Settings
from ...streams.engine.domain_registry import DomainRegistry
from ...streams.engine.embedded_runtime import open_store
from ...streams.engine.journal_header import read_stored_header, reconcile_header
from ...streams.engine.maintenance.retraining import RetrainingTask, TrainingEventReader
from ...streams.engine.output_emitter import Output, PublishedRecords
from ...streams.engine.shard import Shard
from ...streams.engine.stored_events import scan_stored_topics
from ...streams.inputs.event_kind import EventKind
from ..errors import CommandError


class StoredScope(NamedTuple):
    """One scope of a state. Its functions work only until the next scope is requested."""

    name: str
    window: EventWindow
    scan_events: Callable[[], Iterator[Frame]]
    """Yields the events that retraining would read: those in the window that no erasure covers."""
    scan_records: Callable[[Output], Iterator[dict[str, Any]]]


class StoredState:
    """A state of `replay` or `serve`."""

    def __init__(self, store: Store, settings: Settings, registry: DomainRegistry) -> None:
        self._store = store
        self._settings = settings
        self._registry = registry
        self._header = reconcile_header(read_stored_header(store, 0), settings, registry)

    def list_records(self, output: Output) -> list[dict[str, Any]]:
        """Return all published records of `output`."""
        return [
            msgspec.json.decode(record)
            for shard_index in range(self._header.shards)
            for _, record in self._store.scan_records(shard_index, output.name)
        ]

    def iter_scopes(self, kind: EventKind) -> Iterator[StoredScope]:
        """Yield each scope of the domain of `kind`, from the shards that have such events."""
        domain_name = self._registry.by_topic[kind.topic].name
        for shard_index in range(self._header.shards):
            if kind.topic not in scan_stored_topics(self._store, shard_index):
                continue
            task = RetrainingTask(shard_index, domain_name, self._load_windows(shard_index, domain_name))
            published = PublishedRecords(self._store, shard_index)
            with self._store.create_scratch_directory() as scratch, tempfile.TemporaryFile(dir=scratch) as spool_file:
                reader = TrainingEventReader(self._store, task, self._registry, spool_file)
                for name, window in task.windows.items():
                    scan_events = partial(reader.scan_scope_events, name, kind.topic)
                    yield StoredScope(name, window, scan_events, partial(published.scan_records, scope_name=name))

    def _load_windows(self, shard_index: int, domain_name: str) -> dict[str, EventWindow]:
        """Load the shard, since its stored stream times may lag behind its events, and return its scopes' windows."""
        shard = Shard(shard_index, self._store, self._header, self._settings, self._registry)
        shard.load_journal(lambda _: None)
        return {scope.name: scope.window for scope in shard.scopes.values() if scope.domain.name == domain_name}


@contextmanager
def open_stored_state(state_directory: Path, settings: Settings, registry: DomainRegistry) -> Iterator[StoredState]:
    """Open the existing state in `state_directory`. Raises `CommandError` or `StateError` if that is impossible."""
    if not (state_directory / "rocksdb").is_dir():
        raise CommandError(f"--state: {state_directory} is not a state directory")
    with open_store(state_directory, create=False) as store:
        yield StoredState(store, settings, registry)
