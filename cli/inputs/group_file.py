"""Reads the `--groups` file of `audit`: a CSV table with a column of ids and a column for each attribute."""

from pathlib import Path
from typing import NamedTuple

from ...streams.inputs.files.delimited import TableHeader, read_table
from ...streams.inputs.files.line_blocks import FileReadError
from ...streams.inputs.sources import normalize_column_name
from ..console import escape_control_characters
from ..errors import CommandError


class _GroupRow(NamedTuple):
    line_number: int
    cells: list[str]


def read_group_file(path: Path, subject: str) -> dict[str, dict[str, str]]:
    """Return each person's attributes by id. `subject`, such as `worker`, names the id column: `worker_id`.

    A person may be listed again with equal attributes. Raises `CommandError`, with the line number, at the first error.
    """
    id_column = f"{subject}_id"
    header, rows = _read_rows(path, id_column)
    column_names = _parse_column_names(path, header, id_column)
    if not rows:
        raise _build_error(path, header.first_line, f"expected a row for each {subject} after the header, got none")
    attributes_by_id: dict[str, dict[str, str]] = {}
    first_lines: dict[str, int] = {}
    for line_number, cells in rows:
        attributes = dict(zip(column_names, cells, strict=True))
        person_id = attributes.pop(id_column)
        if not person_id:
            raise _build_error(path, line_number, f"{id_column}: expected an id, got an empty cell")
        first_line = first_lines.setdefault(person_id, line_number)
        for name, first_value in attributes_by_id.setdefault(person_id, attributes).items():
            if attributes[name] != first_value:
                conflict = f"has {name} {attributes[name]!r} here, but {first_value!r} on line {first_line}"
                raise _build_error(path, line_number, f"{subject} {person_id!r} {conflict}")
    return attributes_by_id


def _read_rows(path: Path, id_column: str) -> tuple[TableHeader, list[_GroupRow]]:
    """Return the header and the rows, whose cells are stripped of whitespace."""
    rows = []
    try:
        with path.open("rb") as file:
            header, chunks = read_table(file, lambda names: any(_is_same_column(name, id_column) for name in names))
            for chunk in chunks:
                if chunk.rejected_rows:
                    line_number, _, reason = chunk.rejected_rows[0]
                    raise _build_error(path, line_number, reason.partition(": ")[2])
                columns = map(chunk.get_column, range(len(header.names)))
                for row_index, cells in enumerate(zip(*columns, strict=True)):
                    line_number, _ = chunk.get_original(row_index)
                    rows.append(_GroupRow(line_number, [cell.strip() for cell in cells]))
    except FileReadError as error:
        raise CommandError(escape_control_characters(f"{path}: {error}")) from None
    return header, rows


def _parse_column_names(path: Path, header: TableHeader, id_column: str) -> list[str]:
    """Return the column names, with any spelling of the id column replaced by `id_column`."""
    line_number = header.first_line
    names = [id_column if _is_same_column(name, id_column) else name for name in header.names]
    if id_column not in names:
        actual_names = ", ".join(map(repr, header.names)) or "an empty file"
        raise _build_error(path, line_number, f"expected a {id_column} column, got {actual_names}")
    if len(names) == 1:
        raise _build_error(path, line_number, f"expected a column for each attribute beside {id_column}, got none")
    for column_number, name in enumerate(names, start=1):
        if not name:
            raise _build_error(path, line_number, f"expected a name for column {column_number}, got an empty cell")
        if names.count(name) > 1:
            raise _build_error(path, line_number, f"expected one column named {name!r}, got {names.count(name)}")
    return names


def _is_same_column(name: str, id_column: str) -> bool:
    return normalize_column_name(name) == normalize_column_name(id_column)


def _build_error(path: Path, line_number: int, reason: str) -> CommandError:
    return CommandError(escape_control_characters(f"{path}, line {line_number}: {reason}"))
