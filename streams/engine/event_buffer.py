"""Holds the events that a shard has received but its processors have not, so that they are processed in batches."""

from collections.abc import Iterator

from ...models.columnar.frame import Frame, concat_frames

MAX_ENCODED_BYTES = 400 << 10
MAX_SCOPE_ROWS = 2048
MAX_SHARD_ROWS = 1 << 18  # A buffered event is a view that keeps its whole frame in memory.


class EventBuffer[ScopeType]:
    """Buffers events in two stages. The owner flushes a stage when it is full, or when it needs current scores.

    1. *Encoded frames* wait to be decoded together, since splitting by scope has a fixed cost for each scope.
    2. *Decoded events* wait by scope and topic, since a processor takes about as long to add one as to add hundreds.
    """

    def __init__(self) -> None:
        self._encoded_frames: list[tuple[bytes, bytes]] = []
        self._encoded_bytes = 0
        self._frames_by_scope: dict[ScopeType, dict[str, list[Frame]]] = {}
        self._row_counts: dict[ScopeType, int] = {}
        self._rows_since_full_flush = 0

    @property
    def has_encoded_frames(self) -> bool:
        return bool(self._encoded_frames)

    @property
    def needs_decoding(self) -> bool:
        """Whether the encoded frames have reached `MAX_ENCODED_BYTES`."""
        return self._encoded_bytes >= MAX_ENCODED_BYTES

    @property
    def needs_full_flush(self) -> bool:
        """Whether `MAX_SHARD_ROWS` decoded events were added since `begin_full_flush`."""
        return self._rows_since_full_flush >= MAX_SHARD_ROWS

    def add_encoded_frames(self, records: list[tuple[bytes, bytes]]) -> None:
        """Buffer the journal `records`, which are the (key, blob) pairs of frames."""
        self._encoded_frames += records
        self._encoded_bytes += sum(len(blob) for _, blob in records)

    def take_encoded_frames(self) -> list[tuple[bytes, bytes]]:
        """Remove and return all encoded frames, in order of arrival."""
        records = self._encoded_frames
        self._encoded_frames = []
        self._encoded_bytes = 0
        return records

    def add_events(self, scope: ScopeType, topic: str, events: Frame) -> None:
        """Buffer decoded `events`, which all belong to `scope`."""
        row_count = len(events["ts"])
        self._frames_by_scope.setdefault(scope, {}).setdefault(topic, []).append(events)
        self._row_counts[scope] = self._row_counts.get(scope, 0) + row_count
        self._rows_since_full_flush += row_count

    def is_scope_full(self, scope: ScopeType) -> bool:
        """Return whether `scope` has at least `MAX_SCOPE_ROWS` decoded events in the buffer."""
        return self._row_counts.get(scope, 0) >= MAX_SCOPE_ROWS

    def take_events(self, scope: ScopeType) -> Iterator[tuple[str, Frame]]:
        """Remove the decoded events of `scope`, and yield them as one (topic, frame) pair for each topic."""
        self._row_counts.pop(scope, None)
        frames_by_topic = self._frames_by_scope.pop(scope, {})
        return ((topic, concat_frames(frames_by_topic.pop(topic))) for topic in list(frames_by_topic))

    def begin_full_flush(self) -> list[ScopeType]:
        """Return the scopes that have decoded events. The caller must pass each to `take_events`."""
        self._rows_since_full_flush = 0
        return list(self._frames_by_scope)
