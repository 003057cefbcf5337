"""Retrains scopes from their stored frames alone, without a loaded shard."""

import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from ....models.columnar.frame import Frame, batch_frames, split_by_column, take_rows
from ....models.schema.event_window import EventWindow
from ....state import frame_codec
from ....state.errors import StateError
from ....state.store import Records, Store
from ...config.settings import Settings
from ..domain_registry import DomainRegistry
from ..removal.admission import admit_events
from ..stored_events import BATCH_ROWS, load_erasures, scan_stored_frames

_SPOOL_FRAME_ROWS = 8192

logger = logging.getLogger(__name__)


class RetrainingTask(NamedTuple):
    """The scopes of one domain to retrain in one shard."""

    shard_index: int
    domain_name: str
    windows: dict[str, EventWindow]
    """The current window of each scope to retrain, by scope name."""


RetrainedRecords = dict[str, Records]
"""All records of the retrained output, by scope name. A scope whose training raised is absent."""


def retrain_scopes(
    store: Store,
    task: RetrainingTask,
    settings: Settings,
    domains: DomainRegistry,
    scratch_directory: Path,
    on_scope_retrained: Callable[[], None],
) -> RetrainedRecords:
    """Train the scopes of `task` one at a time. An error in a scope is logged, and does not affect the others.

    `on_scope_retrained` is called after each scope, and may raise to abort the task.
    """
    retraining = domains.by_name[task.domain_name].retraining
    assert retraining
    records_by_scope = {}
    with tempfile.TemporaryFile(dir=scratch_directory) as spool_file:
        reader = TrainingEventReader(store, task, domains, spool_file)
        for scope_name, window in task.windows.items():
            scan_topic = partial(reader.scan_scope_events, scope_name)
            try:
                records_by_scope[scope_name] = retraining.train_scope(scope_name, scan_topic, window, settings)
            except StateError:  # A damaged store affects every scope.
                raise
            except Exception:
                logger.exception("retraining failed for the %s scope %r", task.domain_name, scope_name)
            on_scope_retrained()
    return records_by_scope


class TrainingEventReader:
    """Reads the admitted events of a task's scopes.

    If the task has several scopes, a topic is first partitioned by scope into `spool_file`, so that the stored frames
    are read once and not once for each scope.
    """

    def __init__(self, store: Store, task: RetrainingTask, domains: DomainRegistry, spool_file: IO[bytes]) -> None:
        self._store = store
        self._task = task
        self._event_kinds = domains.event_kinds
        self._spool_file = spool_file
        self._spans_by_topic: dict[str, dict[str, list[tuple[int, int]]]] = {}
        self._erasures = load_erasures(store, task.shard_index, domains, domains.by_name[task.domain_name].event_kinds)

    def scan_scope_events(self, scope_name: str, topic: str) -> Iterator[Frame]:
        """Yield the admitted events of one scope and topic, in batches. This may be called repeatedly."""
        if len(self._task.windows) == 1:
            return batch_frames((events for _, events in self._scan_admitted_events(topic)), BATCH_ROWS)
        if topic not in self._spans_by_topic:
            self._spans_by_topic[topic] = self._spool_topic(topic)
        spans = self._spans_by_topic[topic][scope_name]
        blobs = (os.pread(self._spool_file.fileno(), size_bytes, offset) for offset, size_bytes in spans)
        return batch_frames(map(frame_codec.decode_frame, blobs), BATCH_ROWS)

    def _scan_admitted_events(self, topic: str) -> Iterator[tuple[str, Frame]]:
        kind = self._event_kinds[topic]
        for frame in scan_stored_frames(self._store, self._task.shard_index, topic):
            for scope_name, events in split_by_column(frame, kind.scope_field or ""):
                if scope_name not in self._task.windows:
                    continue
                start_ms = self._task.windows[scope_name].start_ms
                admitted = admit_events(kind, events, start_ms, self._erasures, scope_name)
                if admitted:
                    yield scope_name, admitted

    def _spool_topic(self, topic: str) -> dict[str, list[tuple[int, int]]]:
        """Write the admitted events of `topic` to the spool file, and return each scope's (offset, size) spans."""
        spans_by_scope = defaultdict(list)
        for scope_name, events in self._scan_admitted_events(topic):
            for start in range(0, len(events["ts"]), _SPOOL_FRAME_ROWS):
                for _, blob in frame_codec.encode_frame(take_rows(events, slice(start, start + _SPOOL_FRAME_ROWS))):
                    spans_by_scope[scope_name].append((self._spool_file.tell(), len(blob)))
                    self._spool_file.write(blob)
        self._spool_file.flush()
        return spans_by_scope
