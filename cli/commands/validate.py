"""`validate`: reports which rows of event files would be accepted and which rejected, and stores nothing."""

from pathlib import Path
from typing import TypedDict

import numpy as np
from rich.progress import Progress

from ...models.schema.timestamp_parser import format_timestamps
from ...streams.inputs.files.line_blocks import FileReadError
from ..console import create_progress_bars, escape_control_characters, print_json, stdout
from ..inputs.input_reader import InputReader, describe_ignored_keys, describe_unaccepted_rows
from ..inputs.rejection_causes import CauseSummary, RejectionCauses, print_causes


class FileReport(TypedDict):
    """The result for one file, as `--json` prints it."""

    file: str
    kind: str | None
    taken: int
    skipped: int
    refused: int
    first_ts: str | None
    last_ts: str | None
    causes: list[CauseSummary]
    ignored_keys: dict[str, int]
    error: str | None
    """Why the file, or the rest of it, could not be read."""


def run_validate(reader: InputReader, *, json: bool) -> int:
    """Print a report for each file of `reader`, and return the exit code that `replay` would."""
    with create_progress_bars() as progress:
        reports = [_validate_file(reader, path, progress) for path in reader.files]
    if json:
        print_json(reports)
    else:
        for report in reports:
            _print_file_report(report)
    return reader.counts.exit_code


def _validate_file(reader: InputReader, path: Path, progress: Progress) -> FileReport:
    previous_counts = reader.counts
    topic = None
    error_message = None
    causes = RejectionCauses()
    time_bounds_ms: list[int] = []
    try:
        for kind, batch, rejected_rows in reader.read_file(path, progress):
            topic = kind.topic
            if batch.frame:
                time_bounds_ms += [batch.frame["ts"].min(), batch.frame["ts"].max()]
            for line_number, _, reason in rejected_rows:
                causes.add_rejection(reason, line_number)
    except FileReadError as error:
        error_message = str(error)
    first_time, last_time = _format_time_range(time_bounds_ms)
    return FileReport(
        file=escape_control_characters(str(path)),
        kind=topic,
        taken=reader.counts.accepted_count - previous_counts.accepted_count,
        skipped=reader.counts.skipped_count - previous_counts.skipped_count,
        refused=reader.counts.rejected_count - previous_counts.rejected_count,
        first_ts=first_time,
        last_ts=last_time,
        causes=causes.list_causes(),
        ignored_keys=dict(reader.ignored_keys.most_common()),
        error=error_message,
    )


def _format_time_range(times_ms: list[int]) -> list[str | None]:
    return format_timestamps(np.array([min(times_ms), max(times_ms)])) if times_ms else [None, None]


def _print_file_report(report: FileReport) -> None:
    file_name = report["file"]
    if report["kind"] or not report["error"]:
        time_range = f" from {report['first_ts']} to {report['last_ts']}" if report["taken"] else ""
        accepted_text = f"{report['taken']:,} {report['kind'] or 'events'} would be taken{time_range}"
        unaccepted_text = describe_unaccepted_rows(report["skipped"], report["refused"])
        stdout.print(f"{file_name}: {accepted_text}, {unaccepted_text}", soft_wrap=True)
    print_causes(report["causes"], "rows")
    if report["ignored_keys"]:
        stdout.print(f"{file_name}: {describe_ignored_keys(report['ignored_keys'])}", soft_wrap=True)
    if report["error"]:
        stdout.print(f"{file_name}: {escape_control_characters(report['error'])}", soft_wrap=True)
