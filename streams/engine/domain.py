"""What the engine requires of a domain. It knows nothing else about any of them.

A domain, such as labor, declares one `Domain`. The engine creates one `Processor` from it for each scope, such as a
market, and feeds that processor the scope's events.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...models.columnar.event_log import EventLog
from ...models.columnar.frame import Frame
from ...models.columnar.id_interner import IdInterner
from ...models.protocol import RefreshStage, run_refresh
from ...models.schema.event_window import EventWindow
from ...models.simulation import Simulation
from ...state.store import Records
from ..config.settings import Settings
from ..inputs.event_kind import EventKind
from .output_emitter import Output, OutputEmitter, ScopeRecordEmitter


class Processor(Protocol):
    """One scope's model and the emitters of its outputs.

    It receives only admitted events: those inside the window that no erasure covers. It never has to remove one.
    When admitted events expire or are erased, the engine builds a new processor from the remaining events.
    """

    event_logs: dict[str, EventLog]
    """The log that holds the events of each input topic."""
    subject_ids: dict[str, IdInterner]
    """The ids that an erasure may name, by subject, such as `worker`."""
    refresh_stages: tuple[RefreshStage, ...]
    """The stages of a refresh, in order. Each is applied before the next takes its snapshot."""

    @property
    def emitters(self) -> tuple[OutputEmitter | ScopeRecordEmitter, ...]:
        """The emitters of all outputs but the retrained one.

        They must not refer to the processor: that cycle would keep a replaced processor in memory until the next
        garbage collection.
        """
        ...

    def add_events(self, topic: str, frame: Frame) -> None:
        """Append the events in `frame` to the log of `topic`. They may be duplicates, and in any order."""
        ...

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the log of `topic`, and each row's group, back to a frame that `add_events` accepts."""
        ...

    def update_scores(self) -> Iterable[np.ndarray]:
        """Update the scores incrementally. Return, for each emitter, the codes whose records may have changed."""
        ...


def refresh_processor(processor: Processor) -> None:
    """Run every refresh stage of `processor` on the calling thread."""
    for prepare_stage in processor.refresh_stages:
        run_refresh(prepare_stage())


@dataclass(frozen=True)
class DomainGauge[ProcessorType]:
    """A Prometheus gauge that combines one reading from each of a worker's scopes."""

    name: str
    """The metric's name, without the prefix `marketrank_`."""
    help: str
    read_scope: Callable[[ProcessorType], Any]
    combine_readings: Callable[[list[Any]], float]
    """Receives a 0 and then the readings, so that `max` works without scopes."""


def combine_as_ratio(readings: list[Any]) -> float:
    """Combine (numerator, denominator) readings into the ratio of their sums, or NaN if the denominator is 0."""
    numerator, denominator = np.reshape(readings[1:], (-1, 2)).sum(axis=0)
    return numerator / denominator if denominator else np.nan


class InputCheck(Protocol):
    """Inspects the input of one command for likely mistakes. It does not see events that were stored before."""

    def add_events(self, topic: str, frame: Frame) -> None:
        """Inspect one frame of accepted events."""
        ...

    def list_notices(self) -> list[str]:
        """Return a line for the user about each finding."""
        ...


class RetrainingSpec(NamedTuple):
    """An output that is retrained periodically from the stored events, instead of being emitted by a processor."""

    output: Output
    train_scope: Callable[[str, Callable[[str], Iterator[Frame]], EventWindow, Settings], Records]
    """Returns all of a scope's records of `output`.

    Its arguments are the scope's name, a function that scans a topic's admitted events, the window and the settings.
    """


@dataclass(frozen=True, eq=False)
class Domain[ProcessorType: Processor = Any]:
    """The declaration of a domain: its inputs, its outputs, and how a scope's events become those outputs."""

    name: str
    event_kinds: tuple[EventKind, ...]
    outputs: tuple[Output, ...]
    create_processor: Callable[[str, Settings], ProcessorType]
    """Returns an empty processor for the scope with the given name."""
    simulate_events: Callable[[int, int], Simulation]
    """Takes an event count and a seed. The count applies to the first of `event_kinds`."""
    retraining: RetrainingSpec | None = None
    default_window_days: int | None = None
    """None if the domain's events never expire."""
    get_configured_windows: Callable[[Settings], Mapping[str | None, int | None]] = lambda _: {}
    """Returns the window lengths in the settings, in days, by scope. The key None stands for all other scopes."""
    can_change_scores: Callable[[ProcessorType, Frame], bool] = lambda processor, frame: True
    """Whether new events may change a score. Events that change only counts are buffered for a later update."""
    gauges: tuple[DomainGauge[ProcessorType], ...] = ()
    list_scope_notices: Callable[[str, ProcessorType], Iterable[str]] = lambda scope, processor: ()
    """Returns a line for the user about each limit that the named scope exceeds."""
    list_summary_notices: Callable[[Mapping[str, ProcessorType]], Iterable[str]] = lambda processors: ()
    """Returns lines that sum over all scopes, given their processors by name."""
    create_input_check: Callable[[Settings], InputCheck] | None = None
