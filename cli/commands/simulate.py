"""`simulate`: writes a domain's synthetic events to a file."""

import csv
import gzip
import io
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from ...streams.domains import DOMAIN_NAMES, load_domain
from ...streams.inputs.event_kind import EventKind
from ...streams.inputs.files.line_blocks import FileReadError
from ...streams.inputs.files.reader import JSON_SUFFIXES, PARQUET_SUFFIX, get_format_suffix
from ...streams.inputs.json_encoding import encode_columns, iter_simulated_columns
from ..console import create_progress_bars, stdout
from ..errors import CommandError
from ..outputs.simulated_files import is_simulated_events, is_simulated_truth
from ..outputs.transaction import OutputTransaction


def write_simulation(
    domain_name: str,
    event_count: int,
    seed: int,
    events_path: Path,
    reviews_path: Path | None,
    truth_path: Path | None,
) -> None:
    """Simulate `event_count` events, and write each file in the format that its suffix names.

    `reviews_path` is for labor only. `truth_path` receives the simulator's true parameters, as JSON.
    """
    if domain_name not in DOMAIN_NAMES:
        raise CommandError(f"expected one of {', '.join(DOMAIN_NAMES)}, got {domain_name!r}")
    if reviews_path and domain_name != "labor":
        raise CommandError("--reviews: only labor has reviews")
    paths_by_option = {"--out": events_path}
    if reviews_path:
        paths_by_option["--reviews"] = reviews_path
    summaries = []
    with OutputTransaction() as transaction:
        event_files = [_stage_event_file(transaction, option, path) for option, path in paths_by_option.items()]
        truth_file = truth_path and transaction.stage_file("--truth", truth_path, is_simulated_truth)
        domain = load_domain(domain_name)
        with create_progress_bars() as progress:
            progress.add_task(f"Simulating {domain_name}", total=None)
            simulation = domain.simulate_events(event_count, seed)
        for kind, path, file in zip(domain.event_kinds, paths_by_option.values(), event_files, strict=False):
            columns = simulation.side_topics.get(kind.topic, simulation.columns)
            _write_events(kind, columns, path, file)
            summaries.append(f"Wrote {len(columns['ts']):,} simulated {kind.topic} to {path}")
        if truth_file:
            truth_file.write(msgspec.json.encode(simulation.truth) + b"\n")
    stdout.print("\n".join(summaries), soft_wrap=True)


def _stage_event_file(transaction: OutputTransaction, option: str, path: Path) -> BinaryIO:
    try:
        suffix = get_format_suffix(path)
    except FileReadError as error:
        raise CommandError(f"{option}: {error}") from None
    recognizer = partial(is_simulated_events, suffix=suffix, is_compressed=_is_gzip(path))
    return transaction.stage_file(option, path, recognizer)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _write_events(kind: EventKind, columns: dict[str, np.ndarray], path: Path, staged_file: BinaryIO) -> None:
    suffix = get_format_suffix(path)
    file_context = gzip.GzipFile(path, "wb", fileobj=staged_file) if _is_gzip(path) else nullcontext(staged_file)
    with create_progress_bars() as progress, file_context as file:
        task_id = progress.add_task(f"Writing {kind.topic}", total=len(columns["ts"]))
        if suffix == PARQUET_SUFFIX:
            _write_parquet(file, columns)
            return
        for batch_index, batch_columns in enumerate(iter_simulated_columns(columns)):
            file.write(_encode_lines(kind, batch_columns, suffix, has_header=batch_index == 0))
            progress.advance(task_id, len(batch_columns["ts"]))


def _encode_lines(kind: EventKind, columns: dict[str, list[Any]], suffix: str, *, has_header: bool) -> bytes:
    if suffix in JSON_SUFFIXES:
        return b"\n".join(encode_columns(kind, columns, keep_extra_columns=True)) + b"\n"
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    if has_header:
        writer.writerow(columns.keys())
    writer.writerows(zip(*columns.values(), strict=True))
    return buffer.getvalue().encode()


def _write_parquet(file: BinaryIO | gzip.GzipFile, columns: dict[str, np.ndarray]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # `from_pandas` stores NaN as null, as data frames do.
    arrays = {name: pa.array(column, from_pandas=True) for name, column in columns.items()}
    arrays["ts"] = arrays["ts"].cast(pa.timestamp("ms", "UTC"))
    pq.write_table(pa.table(arrays), file)
