"""Stages the files in the `--out` directory of `replay`, and recognizes those of earlier runs by their content."""

import csv
import re
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from ...streams.engine.domain_registry import DomainRegistry
from ...streams.engine.output_emitter import Output
from ...streams.inputs.dead_letters import DEAD_LETTER_TOPIC, DeadLetter
from .record_writers import WRITERS
from .transaction import OutputTransaction, Recognizer, get_destination_name

_OPTION = "--out"
_OPTIONAL_FIELDS = {
    "worker-scores": ("hire_score", "skills", "stars"),
    "segments": ("reputation_feature", "lendable", "exclusions"),
    "click-models": ("excluded_features", "exclusions"),
}
"""The fields that the files of an earlier release lack. List each field here that is added to an output."""
_MAX_CSV_FIELD_CHARACTERS = 1 << 30
_MAX_HEADER_BYTES = 1 << 12
# The temporary file of a killed run of an earlier release. It may be truncated, so only its name identifies it.
_LEGACY_TEMPORARY_NAME = re.compile(r"\.(.+)\.partial")
_COMPACT_JSON_START = re.compile(rb'\{"\w+":["\[]')


def stage_replay_files(
    transaction: OutputTransaction, output_directory: Path, file_format: str, registry: DomainRegistry
) -> dict[str, BinaryIO]:
    """Return a staged file for the dead letters and for each enabled output, by name.

    The commit also removes earlier outputs in other formats and of disabled domains, which may list erased users.
    """
    targets = {name: (file_format, _build_recognizer(output, file_format)) for name, output in registry.outputs.items()}
    targets[DEAD_LETTER_TOPIC] = "jsonl", partial(_is_json_lines, DeadLetter.__struct_fields__, ())
    staged_files = {
        # `--out` names the directory. A link in it is the user's, and so is the file that it points to.
        name: transaction.stage_file(_OPTION, output_directory / f"{name}.{suffix}", recognize, follow_symlinks=False)
        for name, (suffix, recognize) in targets.items()
    }
    current_names = {f"{name}.{suffix}" for name, (suffix, _) in targets.items()}
    for file_name in sorted({get_destination_name(path.name) for path in output_directory.resolve().iterdir()}):
        if file_name in current_names:
            continue
        if recognize := _find_stale_recognizer(file_name, registry):
            transaction.remove_stale_file(_OPTION, output_directory / file_name, recognize)
    return staged_files


def _find_stale_recognizer(file_name: str, registry: DomainRegistry) -> Recognizer | None:
    """Return the recognizer for a file that an earlier run may have written, or None if no run writes `file_name`."""
    legacy_match = _LEGACY_TEMPORARY_NAME.fullmatch(file_name)
    name, _, suffix = (legacy_match[1] if legacy_match else file_name).rpartition(".")
    if suffix not in WRITERS:
        return None
    if name == DEAD_LETTER_TOPIC:
        return Path.is_file if legacy_match else None
    # Disabled domains are imported only if `name` is not an enabled output.
    output = registry.outputs.get(name) or registry.load_all_domains().outputs.get(name)
    if not output:
        return None
    return Path.is_file if legacy_match else _build_recognizer(output, suffix)


def _build_recognizer(output: Output, file_format: str) -> Recognizer:
    is_format = {"jsonl": _is_json_lines, "csv": _is_csv, "parquet": _is_parquet}[file_format]
    optional_fields = (*output.omitted_if_zero, *_OPTIONAL_FIELDS.get(output.name, ()))
    return partial(is_format, tuple(output.field_types), optional_fields)


def _is_json_lines(fields: tuple[str, ...], optional_fields: tuple[str, ...], path: Path) -> bool:
    """Return whether every line is compact JSON with exactly `fields`. An output without records is an empty file."""
    record_type = msgspec.defstruct(
        "Record",
        [(name, msgspec.Raw, None) if name in optional_fields else (name, msgspec.Raw) for name in fields],
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )
    decode_record = msgspec.json.Decoder(record_type).decode
    with path.open("rb") as file:
        return all(_COMPACT_JSON_START.match(line) and decode_record(line) for line in file)


def _is_csv(fields: tuple[str, ...], optional_fields: tuple[str, ...], path: Path) -> bool:
    """Return whether the header has `fields`, text is quoted, and every row is as wide as the header."""
    with path.open(encoding="utf-8", newline="") as file:
        names = file.readline(_MAX_HEADER_BYTES).removesuffix("\n").split(",")
        first_row_offset = file.tell()
        if not _matches_fields(names, fields, optional_fields) or file.read(1) not in ('"', ""):
            return False
        file.seek(first_row_offset)
        previous_limit = csv.field_size_limit(_MAX_CSV_FIELD_CHARACTERS)
        try:
            return all(len(row) == len(names) for row in csv.reader(file))
        except csv.Error:
            return False
        finally:
            csv.field_size_limit(previous_limit)


def _is_parquet(fields: tuple[str, ...], optional_fields: tuple[str, ...], path: Path) -> bool:
    """Return whether the columns are `fields`, and the schema has no metadata. pandas, for one, adds metadata."""
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        parquet_file = pq.ParquetFile(file)
        schema = parquet_file.schema_arrow
        is_from_arrow = (parquet_file.metadata.created_by or "").startswith("parquet-cpp-arrow")
    return is_from_arrow and not schema.metadata and _matches_fields(schema.names, fields, optional_fields)


def _matches_fields(names: list[str], fields: tuple[str, ...], optional_fields: tuple[str, ...]) -> bool:
    return names == [name for name in fields if name in names or name not in optional_fields]
