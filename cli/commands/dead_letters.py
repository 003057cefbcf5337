"""`dead-letters`: lists rejected records by cause, and re-drives them after a fix."""

import asyncio
from collections.abc import Coroutine, Iterator
from pathlib import Path

import msgspec
import typer

from ...streams.config.settings import Settings
from ...streams.domains import create_registry
from ...streams.engine.dead_letter_filter import DeadLetterFilter
from ...streams.engine.embedded_runtime import open_store
from ...streams.engine.removal.erasures import ERASURES
from ...streams.engine.stored_events import scan_stored_frames
from ...streams.inputs.dead_letters import DeadLetter, get_rejection_cause
from ...streams.inputs.schema_registry import SchemaRegistryError
from ...streams.kafka.client.cluster import RETRIABLE_ERRORS, Cluster
from ...streams.kafka.dead_letter_queue import DeadLetterPredicate, read_selected_dead_letters, redrive_dead_letters
from ...streams.kafka.format_gate import FrameFormatError
from ...streams.kafka.input_decoder import InputTopicDecoder
from ..console import escape_control_characters, print_notice, stdout
from ..errors import CommandError, get_rejection_exit_code
from ..inputs.dead_letter_files import FileDeadLetterFilter
from ..inputs.rejection_causes import RejectionCauses, print_causes


def build_dead_letter_predicate(reason_text: str, topic: str | None) -> DeadLetterPredicate:
    """Select the dead letters whose reason or cause contains `reason_text`, from `topic` or from any topic."""

    def is_selected(dead_letter: DeadLetter) -> bool:
        if topic not in (None, dead_letter.source[0]):
            return False
        return reason_text in dead_letter.reason or reason_text in get_rejection_cause(dead_letter.reason)

    return is_selected


def run_list(
    path: Path | None,
    brokers: str | None,
    is_selected: DeadLetterPredicate,
    settings: Settings,
    *,
    json: bool,
    state_directory: Path | None = None,
) -> None:
    """Count the selected dead letters in `path` or at `brokers` by cause. With `json`, print them as JSON Lines.

    Those that name a person who is erased at `brokers`, or in `state_directory`, are only counted.
    """
    if bool(path) == bool(brokers):
        raise CommandError("give either a file of dead letters or --brokers")
    if brokers and state_directory:
        raise CommandError(
            "--state goes with a file of dead letters: with --brokers, the erasures come from the journal"
        )
    causes = RejectionCauses()
    erased_count = 0

    def add_dead_letter(dead_letter: DeadLetter | None) -> None:
        nonlocal erased_count
        if dead_letter is None:
            erased_count += 1
            return
        causes.add_rejection(dead_letter.reason, dead_letter.source)
        if json:
            typer.echo(msgspec.json.encode(dead_letter))

    async def read_cluster(cluster: Cluster) -> None:
        async for batch in read_selected_dead_letters(cluster, is_selected, InputTopicDecoder(cluster)):
            for _, redacted in batch:
                add_dead_letter(redacted)

    if brokers:
        _run_kafka_operation(read_cluster(Cluster(brokers, settings, create_registry(settings))), brokers)
    elif path:
        file_filter = _load_file_filter(state_directory, settings) if state_directory else None
        for dead_letter in filter(is_selected, _read_dead_letter_file(path)):
            add_dead_letter(file_filter.redact_dead_letter(dead_letter) if file_filter else dead_letter)
    if not json:
        stdout.print(f"{causes.rejected_count + erased_count:,} dead letters")
        print_causes(causes.list_causes(), "at")
        _print_erased_count(erased_count)
    elif erased_count:
        print_notice(f"Not shown, because they name an erased person: {erased_count:,}.")


def run_redrive(brokers: str, is_selected: DeadLetterPredicate, settings: Settings, *, dry_run: bool) -> int:
    """Ingest the selected dead letters that `settings` accept, and return the exit code."""
    causes = RejectionCauses()
    accepted_count = 0
    erased_count = 0

    def record_result(dead_letter: DeadLetter | None, rejection_reason: str | None) -> None:
        nonlocal accepted_count, erased_count
        if rejection_reason is None:
            accepted_count += 1
        elif dead_letter is None:
            erased_count += 1
        else:
            causes.add_rejection(rejection_reason, dead_letter.source)

    cluster = Cluster(brokers, settings, create_registry(settings))
    _run_kafka_operation(redrive_dead_letters(cluster, is_selected, record_result, dry_run=dry_run), brokers)
    action = "would be re-driven" if dry_run else "re-driven"
    rejected_count = causes.rejected_count + erased_count
    stdout.print(f"{accepted_count:,} {action}, {rejected_count:,} still refused")
    print_causes(causes.list_causes(), "at")
    _print_erased_count(erased_count)
    return get_rejection_exit_code(accepted_count, rejected_count)


def _print_erased_count(erased_count: int) -> None:
    """Print the count as one more cause, so that the causes add up to the total."""
    if erased_count:
        stdout.print(f"{erased_count:>9,}  not shown, because they name an erased person", soft_wrap=True)


def _load_file_filter(state_directory: Path, settings: Settings) -> FileDeadLetterFilter:
    registry = create_registry(settings)
    erasures = registry.create_erasure_set()
    with open_store(state_directory, create=False) as store:
        for frame in scan_stored_frames(store, 0, ERASURES.topic):  # Every shard has all erasures.
            erasures.add_erasures(frame)
    return FileDeadLetterFilter(DeadLetterFilter(erasures, settings, registry))


def _read_dead_letter_file(path: Path) -> Iterator[DeadLetter]:
    with path.open("rb") as file:
        for line_number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                yield msgspec.json.decode(line, type=DeadLetter)
            except (msgspec.DecodeError, ValueError) as error:
                message = f"{path}:{line_number}: expected a dead letter: {error}"
                raise CommandError(escape_control_characters(message)) from None


def _run_kafka_operation(operation: Coroutine[object, object, None], brokers: str) -> None:
    """Run `operation`, and convert the errors that a retry may resolve into `CommandError`."""
    try:
        asyncio.run(operation)
    except (SchemaRegistryError, FrameFormatError) as error:
        raise CommandError(f"{error}; it is safe to try again") from None
    except BrokenPipeError:  # Standard output was closed, which is no failure of Kafka.
        raise
    except RETRIABLE_ERRORS as error:
        raise CommandError(f"Kafka at {brokers} did not answer, and it is safe to try again: {error!r}") from None
