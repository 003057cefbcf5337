"""`replay`: adds event files to a state through the embedded runtime, and writes every output to a file."""

import asyncio
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from rich.progress import Progress

from ...state.database import is_inside_database
from ...streams.config.settings import Settings
from ...streams.engine.embedded_runtime import EmbeddedRuntime, open_store
from ...streams.inputs.dead_letters import DEAD_LETTER_TOPIC
from ..console import create_progress_bars, escape_control_characters, print_notice
from ..errors import EXIT_ALL_REJECTED, EXIT_PROBLEMS_FOUND, CommandError
from ..inputs.dead_letter_files import FileDeadLetterFilter
from ..inputs.input_reader import AcceptedBatch, InputReader
from ..inputs.rejected_rows import RejectedRowRanges
from ..notices.replay_summary import print_replay_summary, print_row_counts
from ..notices.run_notices import RunNotices
from ..outputs.record_writers import WRITERS
from ..outputs.replay_files import stage_replay_files
from ..outputs.transaction import OutputTransaction


class _AllRejectedError(Exception):
    """No row was accepted. Raised to roll back the output transaction."""

    def __init__(self, rejected_rows: RejectedRowRanges) -> None:
        super().__init__()
        self.rejected_rows = rejected_rows


def run_replay(
    reader: InputReader, state_directory: Path, output_directory: Path, file_format: str, settings: Settings
) -> int:
    """Store the events of `reader`, replace the files in `output_directory`, and return the exit code.

    After an exception `output_directory` is unchanged. If every row is rejected, it is unchanged too, and the state is
    not opened. If a scope fails, the files are replaced, so that the scores and erasures of other scopes take effect.
    """
    if is_inside_database(output_directory, state_directory):
        message = f"--out: {output_directory} is inside the database of a state directory: choose another path"
        raise CommandError(escape_control_characters(message))
    run_notices = RunNotices(settings, reader.registry)
    try:
        runtime, withheld_count = _replay_files(
            reader, state_directory, output_directory, file_format, settings, run_notices
        )
    except _AllRejectedError as error:
        error.rejected_rows.print_ranges()
        print_row_counts(reader.counts)
        print_notice(f"Nothing was accepted, so {state_directory} and {output_directory} are unchanged.")
        return EXIT_ALL_REJECTED
    print_replay_summary(runtime, reader.counts, run_notices, output_directory, withheld_count)
    return EXIT_PROBLEMS_FOUND if runtime.failed_scopes else reader.counts.exit_code


def _replay_files(
    reader: InputReader,
    state_directory: Path,
    output_directory: Path,
    file_format: str,
    settings: Settings,
    run_notices: RunNotices,
) -> tuple[EmbeddedRuntime, int]:
    """Return the settled runtime, whose store is closed, and the number of dead letters that name an erased person.

    Raises `_AllRejectedError` if no row is accepted.
    """
    registry = reader.registry
    rejected_rows = RejectedRowRanges()
    is_new_state = not state_directory.exists()
    # The store closes last, so that its lock orders the commits of two runs on one state.
    with ExitStack() as store_stack, OutputTransaction(reader.files) as transaction, create_progress_bars() as progress:
        staged_files = stage_replay_files(transaction, output_directory, file_format, registry)
        if is_new_state and state_directory.exists():  # Staging created it, as the output directory or its parent.
            state_directory.chmod(0o700)
        # The dead letters wait in an unnamed file, because an erasure may come later in the input.
        unfiltered_file = store_stack.enter_context(tempfile.TemporaryFile(dir=output_directory.resolve()))

        def write_dead_letter(dead_letter: bytes) -> None:
            unfiltered_file.write(dead_letter + b"\n")
            if not reader.counts.accepted_count:
                rejected_rows.add_dead_letter(dead_letter)

        batches = reader.read_events(progress, write_dead_letter)
        if first_batch := next(batches, None):
            batches = chain([first_batch], batches)
        elif reader.counts.exit_code == EXIT_ALL_REJECTED:
            raise _AllRejectedError(rejected_rows)
        store = store_stack.enter_context(open_store(state_directory))
        runtime = EmbeddedRuntime(store, settings, registry)
        if reader.clock_records:
            runtime.set_clocks(reader.clock_records)
        asyncio.run(_score_batches(runtime, batches, run_notices, progress))
        for name, output in progress.track(registry.outputs.items(), description="Writing"):
            WRITERS[file_format](staged_files[name], output, runtime.scan_output_records(name))
        unfiltered_file.seek(0)
        file_filter = FileDeadLetterFilter(runtime.create_dead_letter_filter())
        withheld_count = file_filter.copy_dead_letters(unfiltered_file, staged_files[DEAD_LETTER_TOPIC])
    return runtime, withheld_count


async def _score_batches(
    runtime: EmbeddedRuntime, batches: Iterator[AcceptedBatch], run_notices: RunNotices, progress: Progress
) -> None:
    opening_task = progress.add_task("Opening the state", total=None)
    await runtime.load_shards()
    progress.remove_task(opening_task)
    await runtime.retention_limits.write_due_cutoffs(runtime.add_events)
    for batch in _prefetch_batches(batches):
        run_notices.add_events(batch.kind, batch.frame)
        await runtime.add_events(batch.kind, batch.frame)
    retraining_count = sum(len(runner.shard.scopes_awaiting_retraining) for runner in runtime.runners.values())
    scoring_task = progress.add_task("Scoring", total=runtime.shard_count)
    training_task = progress.add_task("Training", total=retraining_count)
    await runtime.settle_outputs(lambda: progress.advance(scoring_task), lambda: progress.advance(training_task))


def _prefetch_batches(batches: Iterator[AcceptedBatch]) -> Iterator[AcceptedBatch]:
    """Read one batch ahead on a thread. Reading holds the GIL and storing mostly does not, so the two overlap."""
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = executor.submit(next, batches, None)
            yield batch
