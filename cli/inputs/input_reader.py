"""Reads a command's event files, and counts the accepted, skipped and rejected rows."""

import glob
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from rich.progress import Progress

from ...models.columnar.frame import Frame
from ...streams.config.settings import Settings
from ...streams.engine.admin.clock_file import read_clock_files
from ...streams.engine.admin.earlier_exports import ExportedErasureSource, is_exported_erasure_file
from ...streams.engine.domain_registry import DomainRegistry
from ...streams.engine.removal.erasures import ERASURES
from ...streams.inputs.dead_letters import encode_dead_letter
from ...streams.inputs.event_kind import EventKind
from ...streams.inputs.files.line_blocks import FileReadError
from ...streams.inputs.files.reader import CandidateSources, FileChunk, read_file_chunks
from ...streams.inputs.ignored_keys import add_ignored_keys
from ...streams.inputs.sources import Source, build_sources
from ..console import escape_control_characters, print_notice, stderr
from ..errors import CommandError, get_rejection_exit_code

MAX_PRINTED_REJECTIONS = 10
_MAX_PRINTED_IGNORED_KEYS = 10


@dataclass(frozen=True)
class InputCounts:
    """The rows and files that an `InputReader` has read so far. A source's filter skips a row, which is no error."""

    file_count: int
    rejected_file_count: int = 0
    accepted_count: int = 0
    skipped_count: int = 0
    rejected_count: int = 0

    @property
    def exit_code(self) -> int:
        return get_rejection_exit_code(self.accepted_count, self.rejected_count + self.rejected_file_count)

    def add_chunk(self, chunk: FileChunk) -> Self:
        """Return these counts plus the rows of `chunk`."""
        frame = chunk.batch.frame
        return replace(
            self,
            accepted_count=self.accepted_count + (len(frame["ts"]) if frame else 0),
            skipped_count=self.skipped_count + len(chunk.batch.skipped_indexes),
            rejected_count=self.rejected_count + len(chunk.rejected_rows),
        )

    def reclassify_as_rejected(self, row_count: int) -> Self:
        """Return these counts with `row_count` rows moved from accepted to rejected."""
        return replace(
            self, accepted_count=self.accepted_count - row_count, rejected_count=self.rejected_count + row_count
        )

    def describe_rejections(self) -> str:
        """Return the end of a command's summary line.

        >>> InputCounts(file_count=2, rejected_file_count=1, skipped_count=3).describe_rejections()
        '3 skipped, 0 refused; 1 of 2 files refused'
        """
        description = describe_unaccepted_rows(self.skipped_count, self.rejected_count)
        if self.rejected_file_count:
            description += f"; {self.rejected_file_count} of {self.file_count} files refused"
        return description


class AcceptedBatch(NamedTuple):
    """Accepted events of one kind."""

    kind: EventKind
    frame: Frame
    payloads: Iterator[bytes]
    """The same events as JSON, in the format of the input topic."""


class InputReader:
    """Decodes event files through the configured sources.

    `files` may contain glob patterns. `topic` (`--kind`) fixes the kind of event, which the columns determine
    otherwise. The source `source_name` (`--source`) reads every file. Without it, a source reads the files that match
    its `files` setting. With `keep_extra_columns`, a table's unknown columns are included in the JSON as `features`.

    Raises `CommandError` if `topic` or `source_name` is unknown, or if they contradict each other.
    """

    def __init__(
        self,
        files: Sequence[Path],
        topic: str | None,
        settings: Settings,
        registry: DomainRegistry,
        *,
        source_name: str | None = None,
        keep_extra_columns: bool = False,
    ) -> None:
        _validate_options(topic, source_name, settings, registry)
        self._topic = topic
        self._source_name = source_name
        self._keep_extra_columns = keep_extra_columns
        self._sources = build_sources(settings, registry.event_kinds, registry.outputs)
        self._default_sources = [self._sources[name] for name in registry.event_kinds]
        clock_records, event_files = read_clock_files(expand_patterns(files), registry.known_names)
        self.registry = registry
        self.clock_records = clock_records
        """The windows and stream times of an export. A command that stores events must apply them first."""
        self.files = event_files
        self.counts = InputCounts(file_count=len(event_files))
        self.ignored_keys = Counter[str]()
        """The JSON keys that no field maps, in the file that was read last."""

    def read_events(
        self, progress: Progress, on_dead_letter: Callable[[bytes], object] | None = None
    ) -> Iterator[AcceptedBatch]:
        """Yield the accepted events of all files, and pass the dead letter of each rejected row to `on_dead_letter`.

        Prints the first `MAX_PRINTED_REJECTIONS` rejected rows, every unreadable file, and the ignored keys.
        """
        printed_count = 0
        for path in self.files:
            file_name = escape_control_characters(str(path))
            try:
                for kind, batch, rejected_rows in self.read_file(path, progress):
                    for line_number, original, reason in rejected_rows:
                        if on_dead_letter:
                            _, dead_letter = encode_dead_letter((file_name, line_number), original, reason)
                            on_dead_letter(dead_letter)
                        if printed_count < MAX_PRINTED_REJECTIONS:
                            print_notice(f"{file_name}:{line_number}: {reason}")
                            printed_count += 1
                    if batch.frame:
                        yield AcceptedBatch(kind, batch.frame, batch.iter_json_events())
            except FileReadError as error:
                print_notice(f"{file_name}: {error}")
            if self.ignored_keys and not self._keep_extra_columns:
                print_notice(f"{file_name}: {describe_ignored_keys(self.ignored_keys)}")

    def read_file(self, path: Path, progress: Progress) -> Iterator[FileChunk]:
        """Yield the chunks of one file, and update `counts`. Raises `FileReadError` if the file is rejected."""
        file_size = path.stat().st_size if path.is_file() else None
        task_id = progress.add_task(f"Reading {escape_control_characters(path.name)}", total=file_size)

        def report_progress(byte_count: int) -> None:
            progress.update(task_id, completed=byte_count)

        self.ignored_keys = Counter[str]()
        try:
            for chunk in read_file_chunks(path, self._select_source(path), report_progress, self._keep_extra_columns):
                self.counts = self.counts.add_chunk(chunk)
                add_ignored_keys(self.ignored_keys, chunk.batch.ignored_keys or Counter())
                yield chunk
        except FileReadError:
            self.counts = replace(self.counts, rejected_file_count=self.counts.rejected_file_count + 1)
            raise
        finally:
            progress.remove_task(task_id)

    def print_rejection_summary(self) -> None:
        """Print the counts on standard error, if any row or file was rejected."""
        if self.counts.exit_code:
            stderr.print(f"{self.counts.accepted_count:,} taken, {self.counts.describe_rejections()}")

    def _select_source(self, path: Path) -> Source | CandidateSources:
        """Return the source that reads `path`, or the candidates among which its columns decide."""
        if self._source_name:
            return self._sources[self._source_name]
        absolute_path = path.absolute()
        names = [name for name, source in self._sources.items() if any(map(absolute_path.match, source.settings.files))]
        if not names and self._topic in (None, ERASURES.topic) and is_exported_erasure_file(path):
            return ExportedErasureSource(self._sources[ERASURES.topic].kind)
        if not names:
            return self._sources[self._topic] if self._topic else self._default_sources
        if len(names) > 1:
            raise FileReadError(f"the sources {' and '.join(names)} both list it: choose with --source")
        source = self._sources[names[0]]
        if self._topic not in (None, source.kind.topic):
            raise FileReadError(f"the source {names[0]} lists it, and does not give {self._topic}")
        return source


def describe_unaccepted_rows(skipped_count: int, rejected_count: int) -> str:
    """Return the two counts as text, without `skipped_count` if it is 0."""
    rejected_text = f"{rejected_count:,} refused"
    return f"{skipped_count:,} skipped, {rejected_text}" if skipped_count else rejected_text


def describe_ignored_keys(counts_by_key: Mapping[str, int]) -> str:
    """Return a notice that lists the most frequent ignored keys, with control characters escaped."""
    entries = [f"{key} ({count:,})" for key, count in Counter(counts_by_key).most_common(_MAX_PRINTED_IGNORED_KEYS)]
    if len(counts_by_key) > _MAX_PRINTED_IGNORED_KEYS:
        entries.append("…")
    return escape_control_characters(
        f"ignored keys: {', '.join(entries)}. In JSON, a feature must be inside `features` or listed by a source"
    )


def expand_patterns(paths: Sequence[Path]) -> list[Path]:
    """Replace each glob pattern by the files that it matches. A pattern without a match stays, as a missing file."""
    files = []
    for path in paths:
        matches = [] if path.exists() else _find_matching_files(path)
        files += matches or [path]
    return files


def _find_matching_files(pattern: Path) -> list[Path]:
    names = sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern.)
    return list(filter(Path.is_file, map(Path, names)))


def _validate_options(topic: str | None, source_name: str | None, settings: Settings, registry: DomainRegistry) -> None:
    if topic is not None and topic not in registry.event_kinds:
        raise CommandError(f"--kind takes one of {', '.join(registry.event_kinds)}, not {topic!r}")
    if source_name is None:
        return
    if source_name not in settings.sources:
        known_names = ", ".join(settings.sources) or "none"
        raise CommandError(f"--source: the settings have no source {source_name!r}, only {known_names}")
    source_topic = settings.sources[source_name].kind
    if topic and source_topic != topic:
        raise CommandError(f"--kind: the source {source_name} gives {source_topic}, not {topic}")
