"""Holds one domain's event files in memory, for the commands that keep no state."""

from collections.abc import Callable, Iterator

from ...models.columnar.frame import Frame
from ...models.schema.stream_time import NEVER, StreamTime
from ...streams.engine.removal.admission import admit_events
from ...streams.engine.removal.erasures import ERASURES
from ...streams.inputs.event_kind import EventKind
from ..console import create_progress_bars
from ..errors import CommandError
from .input_reader import AcceptedBatch, InputReader


class EventFiles:
    """The events of `kinds` and the erasures in all files of `reader`, which the constructor reads.

    `build_extra_columns` returns columns to add to a batch's frame. Raises `CommandError` if the files contain another
    kind of event, or no event of the first of `kinds`.
    """

    def __init__(
        self,
        reader: InputReader,
        *kinds: EventKind,
        build_extra_columns: Callable[[AcceptedBatch], Frame] = lambda _: {},
    ) -> None:
        self._frames_by_topic: dict[str, list[Frame]] = {kind.topic: [] for kind in kinds}
        self._erasures = reader.registry.load_all_domains().create_erasure_set()
        kind_names = [kind.topic.replace("-", " ") for kind in kinds]
        with create_progress_bars() as progress:
            for batch in reader.read_events(progress):
                topic = batch.kind.topic
                if topic == ERASURES.topic:
                    self._erasures.add_erasures(batch.frame)
                elif topic in self._frames_by_topic:
                    self._frames_by_topic[topic].append(batch.frame | build_extra_columns(batch))
                else:
                    raise CommandError(f"expected {', '.join(kind_names)} or erasures, got {topic}")
        if not self._frames_by_topic[kinds[0].topic]:
            raise CommandError(f"the files hold no {kind_names[0]} that could be taken")
        for kind in kinds:
            for frame in self._frames_by_topic[kind.topic]:
                self._erasures.collect_evidence(kind, frame)

    def compute_stream_times(self, kind: EventKind) -> dict[str, StreamTime]:
        """Return each scope's stream time, for which erased events count too. Call before `iter_admitted_frames`."""
        return kind.compute_stream_times(self._frames_by_topic[kind.topic])

    def iter_admitted_frames(self, kind: EventKind) -> Iterator[Frame]:
        """Yield the events of `kind` that no erasure covers. Each frame is released, so this works only once."""
        frames = self._frames_by_topic[kind.topic]
        while frames:
            if admitted_frame := admit_events(kind, frames.pop(), NEVER, self._erasures):
                yield admitted_frame
