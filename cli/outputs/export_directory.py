"""Writes the files of `export` into an empty directory: all of them or none."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...state.database import is_inside_database
from ..errors import CommandError


@contextmanager
def stage_export_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose `.jsonl` files are moved to `output_directory` when the block succeeds.

    The files appear only after all of them are on disk, so a failed export cannot be mistaken for a backup. Raises
    `CommandError` if `output_directory` is not empty.
    """
    if is_inside_database(output_directory):
        raise CommandError(
            f"--out: {output_directory} is inside the database of a state directory: choose another path"
        )
    output_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    _require_empty_directory(output_directory)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=output_directory) as directory_name:
        staging_directory = Path(directory_name)
        yield staging_directory
        staged_paths = sorted(staging_directory.glob("*.jsonl"))
        for path in staged_paths:
            with path.open("rb") as file:
                os.fsync(file)
        # The user may have added files during the export.
        _require_empty_directory(output_directory, ignored_name=staging_directory.name)
        with ExitStack() as rollback:
            for path in staged_paths:
                destination = output_directory / path.name
                rollback.callback(destination.unlink, missing_ok=True)
                path.rename(destination)
            rollback.pop_all()


def _require_empty_directory(directory: Path, ignored_name: str | None = None) -> None:
    if any(path.name != ignored_name for path in directory.iterdir()):
        raise CommandError(
            f"{directory} is not empty: give --out a new directory, so that no backup is mixed with another"
        )
