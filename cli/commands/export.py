"""`export`: writes the stored events of a state directory or a cluster as event files."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...state.journal import JOURNAL, MAX_SHARDS, JournalHeader
from ...state.store import Store
from ...streams.config.settings import Settings
from ...streams.domains import create_registry
from ...streams.engine.admin.clock_file import CLOCK_FILE_STEM
from ...streams.engine.admin.export import DataSubject, EventExporter
from ...streams.engine.domain_registry import DomainRegistry
from ...streams.engine.embedded_runtime import EMBEDDED_OWNER
from ...streams.engine.journal_header import check_format, read_stored_header, reconcile_header
from ...streams.engine.removal.erasure_records import SUBJECTS
from ...streams.engine.stored_events import has_stored_events
from ...streams.kafka.foreign_records import JournalFilter
from ..console import create_progress_bars, stderr, stdout
from ..errors import EXIT_OK, EXIT_SOME_REJECTED, CommandError
from ..outputs.export_directory import stage_export_directory
from ..session import require_state_or_brokers


class _StoredShard(NamedTuple):
    store: Store
    shard_index: int
    header: JournalHeader | None
    """None if `store` belongs to a worker that has no copy of the shard."""


def run_export(
    state_directory: Path | None,
    brokers: str | None,
    output_directory: Path,
    subject: str | None,
    subject_id: str | None,
    settings: Settings,
) -> int:
    """Export all events, or only those of one data subject, and return the exit code.

    The exit code is 3 if `state_directory` belongs to a worker and lacks some shards.
    """
    require_state_or_brokers(state_directory, brokers)
    data_subject = _parse_data_subject(subject, subject_id)
    registry = create_registry(settings)
    exporter = EventExporter(data_subject, registry)
    line_counts = Counter[str]()
    missing_shards = []
    with stage_export_directory(output_directory) as staging_directory:
        if state_directory:
            shards = _iter_local_shards(state_directory, registry)
        else:
            shards = _iter_cluster_shards(brokers or "", settings, registry, staging_directory)
        for store, shard_index, header in shards:
            if header:
                line_counts += _append_lines(staging_directory, exporter.export_shard(store, shard_index, header))
            else:
                missing_shards.append(shard_index)
        line_counts += _append_lines(staging_directory, exporter.export_metadata())
    entries = [f"{count:,} {name}" for name, count in sorted(line_counts.items()) if name != CLOCK_FILE_STEM]
    stdout.print(f"Exported {', '.join(entries) or 'no events'}", soft_wrap=True)
    if not missing_shards:
        return EXIT_OK
    shard_list = ", ".join(map(str, missing_shards))
    stderr.print(f"This worker's directory has no copy of shard {shard_list}: export the others' too.")
    return EXIT_SOME_REJECTED


def _parse_data_subject(subject: str | None, subject_id: str | None) -> DataSubject | None:
    if subject is None and subject_id is None:
        return None
    if subject is None or subject not in SUBJECTS or not subject_id or not subject_id.strip():
        raise CommandError(f"for one person's events give both --id and --subject, one of {', '.join(SUBJECTS)}")
    return DataSubject(subject, subject_id.strip())


def _append_lines(directory: Path, batches: Iterable[tuple[str, list[bytes]]]) -> Counter[str]:
    """Append each batch of lines to the file with its stem, and return the number of lines by stem."""
    line_counts = Counter[str]()
    for file_stem, lines in batches:
        if lines:
            with (directory / f"{file_stem}.jsonl").open("ab") as file:
                file.write(b"\n".join([*lines, b""]))
            line_counts[file_stem] += len(lines)
    return line_counts


def _iter_local_shards(state_directory: Path, registry: DomainRegistry) -> Iterator[_StoredShard]:
    """Yield every shard. An embedded state has one header for all, and a worker's has one for each copied shard."""
    with Store.open(state_directory, None) as store, create_progress_bars() as progress:
        is_embedded = store.owner == EMBEDDED_OWNER
        headers = [read_stored_header(store, shard_index) for shard_index in range(MAX_SHARDS)]
        first_header = next(filter(None, headers), None)
        if not first_header:
            if is_embedded:
                return
            raise CommandError(f"the worker in {state_directory} had not copied any shard")
        check_format(first_header)
        for shard_index in progress.track(range(first_header.shards), description="Exporting"):
            if is_embedded:
                yield _StoredShard(store, shard_index, first_header)
            else:
                # A worker of release 0.1.0 also stored foreign records.
                JournalFilter(JOURNAL, shard_index, registry.known_names, first_header.shards).delete_stored(store)
                yield _StoredShard(store, shard_index, headers[shard_index])


def _iter_cluster_shards(
    brokers: str, settings: Settings, registry: DomainRegistry, scratch_directory: Path
) -> Iterator[_StoredShard]:
    """Copy one journal partition at a time into a temporary store in `scratch_directory`, and yield it."""
    from ...streams.kafka.client.cluster import RETRIABLE_ERRORS, Cluster
    from ...streams.kafka.commands.journal_commands import copy_journal, count_unread_input, fetch_shard_count

    cluster = Cluster(brokers, settings, registry)
    try:
        shard_count = asyncio.run(fetch_shard_count(cluster))
        unread_count = asyncio.run(count_unread_input(cluster))
        with create_progress_bars() as progress:
            for shard_index in progress.track(range(shard_count), description="Exporting"):
                with (
                    tempfile.TemporaryDirectory(dir=scratch_directory) as store_directory,
                    Store.open(Path(store_directory), "export") as store,
                ):
                    asyncio.run(copy_journal(cluster, shard_index, store))
                    if header := read_stored_header(store, shard_index):
                        check_format(header)
                        yield _StoredShard(store, shard_index, header)
                    elif has_stored_events(store, shard_index):
                        yield _StoredShard(store, shard_index, reconcile_header(None, settings, registry))
    except RETRIABLE_ERRORS as error:
        raise CommandError(f"cannot read from Kafka at {brokers}: {error!r}") from None
    if unread_count:
        stderr.print(f"{unread_count:,} input records had not been read by a worker yet, and may be left out.")
