"""Replaces a command's output files: all or none, and only files that marketrank wrote."""

import fcntl
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, Self

from ...state.database import is_inside_database
from ...streams.inputs.files.reader import STANDARD_INPUT
from ..console import escape_control_characters
from ..errors import CommandError

Recognizer = Callable[[Path], bool]
"""Returns whether marketrank wrote the content of a regular file. Raises `ValueError` if it is in another format."""

_MAX_NAME_PREFIX = 50  # At four bytes a character, a temporary name then fits in 255 bytes.
_TEMPORARY_NAME = re.compile(r"\.(.+)\.marketrank-[0-9a-f]{8}\.partial", re.DOTALL)


@dataclass
class _FileChange:
    """The replacement of `path` by `staged_path`, or its removal if nothing is staged."""

    option: str
    path: Path
    recognize: Recognizer
    version: tuple[int, ...] | None
    backup_path: Path
    staged_path: Path | None = None
    staged_file: BinaryIO | None = None


class OutputTransaction:
    """Stages each file beside its destination, and renames them all when the block ends without an exception.

        with OutputTransaction(input_paths) as transaction:
            report_file = transaction.stage_file("--html", path, is_report)  # Raises for a foreign file.
            report_file.write(...)

    Stage every file before the work starts, so that a conflict is reported early. After an exception the
    destinations are unchanged. A reader finds the old or the new version of each file, never a partial one. Only a
    process that is killed between two renames leaves some old and some new files.
    """

    def __init__(self, input_paths: Iterable[Path] = ()) -> None:
        self._inputs = {file_id: path for path in input_paths if (file_id := _get_input_id(path))}
        self._changes: dict[Path, _FileChange] = {}
        self._streams: list[BinaryIO] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if error_type is None:
                self._commit_changes()

    def stage_file(self, option: str, path: Path, recognize: Recognizer, *, follow_symlinks: bool = True) -> BinaryIO:
        """Return the file whose content will replace `path`. The caller must not close it.

        Raises `CommandError`, naming `option`, if `path` is an input or holds anything that `recognize` rejects. An
        empty file is replaced. With `follow_symlinks`, which is for a path that the user gave in full, a link's target
        is replaced, and a pipe or a device such as /dev/stdout is written to directly. Without it these are refused.
        """
        self._reject_input(option, path)
        if follow_symlinks and _is_stream(path):
            stream = path.open("wb")
            self._cleanup.callback(_close_quietly, stream)
            self._streams.append(stream)
            return stream
        destination = path.resolve() if follow_symlinks else path.parent.resolve() / path.name
        if other_change := self._changes.get(destination):
            problem = f"is also the file of {other_change.option}: give each option its own file"
            raise _build_error(option, path, problem)
        if is_inside_database(destination.parent):
            raise _build_error(option, path, "is inside the database of a state directory: choose another path")
        version = _get_version(destination)
        if version and not _is_replaceable(destination, recognize):
            raise _build_foreign_error(option, path)
        if version and follow_symlinks and not os.access(destination, os.W_OK):  # A rename ignores this.
            raise _build_error(option, path, "is write-protected: choose another path")
        change = _FileChange(option, destination, recognize, version, _build_temporary_path(destination))
        try:
            staged_file = self._open_staged_file(change)
        except OSError as error:
            raise _build_error(option, path, f"cannot be written: {error.strerror}") from None
        self._changes[destination] = change
        return staged_file

    def remove_stale_file(self, option: str, path: Path, recognize: Recognizer) -> None:
        """Remove `path` at the commit if `recognize` accepts it. Any other file stays."""
        destination = path.parent.resolve() / path.name
        self._remove_abandoned_files(destination)
        version = _get_version(destination)
        if version and _is_recognized(destination, recognize):
            self._reject_input(option, path)
            self._changes[destination] = _FileChange(
                option, destination, recognize, version, _build_temporary_path(destination)
            )

    def _reject_input(self, option: str, path: Path) -> None:
        if input_path := self._inputs.get(_get_file_id(path) or ()):
            raise _build_error(
                option, path, f"is the input {input_path}, and would be lost: move the input, or choose another path"
            )

    def _open_staged_file(self, change: _FileChange) -> BinaryIO:
        missing_directories = list(takewhile(lambda parent: not parent.exists(), change.path.parents))
        for directory in reversed(missing_directories):
            directory.mkdir(exist_ok=True)
            self._cleanup.callback(_remove_if_empty, directory)
        self._remove_abandoned_files(change.path)
        change.staged_path = _build_temporary_path(change.path)
        self._cleanup.callback(_unlink_quietly, change.staged_path)
        staged_file = change.staged_path.open("xb")
        change.staged_file = staged_file
        self._cleanup.callback(_close_quietly, staged_file)
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(staged_file, fcntl.LOCK_EX)
        if change.version:
            with suppress(OSError):  # Not every file system has permissions.
                change.staged_path.chmod(stat.S_IMODE(change.path.stat().st_mode))
        return staged_file

    def _remove_abandoned_files(self, destination: Path) -> None:
        """Remove the temporary files of a killed run, which may list erased users. A running command locks its own."""
        for path in destination.parent.glob(".*.marketrank-????????.partial"):
            is_for_destination = get_destination_name(path.name) == destination.name[:_MAX_NAME_PREFIX]
            is_input = _get_file_id(path) in self._inputs
            if is_for_destination and not is_input and path.is_file(follow_symlinks=False):
                with suppress(OSError), path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()

    def _commit_changes(self) -> None:
        for stream in self._streams:
            stream.flush()
        for change in self._changes.values():
            if change.staged_file:
                change.staged_file.flush()
                os.fsync(change.staged_file)
        changes = list(filter(_revalidate_change, self._changes.values()))
        with ExitStack() as rollback:
            for change in changes:
                rollback.callback(_undo_change, change)
                _apply_change(change)
            rollback.pop_all()
        for change in changes:
            _unlink_quietly(change.backup_path)


def get_destination_name(file_name: str) -> str:
    """Return the name of the file that a temporary file will replace. Any other name is returned unchanged.

    >>> get_destination_name(".segments.csv.marketrank-0a1b2c3d.partial")
    'segments.csv'
    """
    match = _TEMPORARY_NAME.fullmatch(file_name)
    return match[1] if match else file_name


def _revalidate_change(change: _FileChange) -> bool:
    """Return whether the change still applies, as the user may have written to its path during the run."""
    version = _get_version(change.path)
    if version in (None, change.version):
        return True
    if not change.staged_path:
        return _is_recognized(change.path, change.recognize)
    if not _is_replaceable(change.path, change.recognize):
        raise _build_foreign_error(change.option, change.path)
    return True


def _apply_change(change: _FileChange) -> None:
    if change.path.exists():
        try:
            change.backup_path.hardlink_to(change.path)
        except OSError:  # Without hard links, the path is missing until the rename below.
            change.path.rename(change.backup_path)
    if change.staged_path:
        change.staged_path.replace(change.path)
    else:
        change.path.unlink(missing_ok=True)


def _undo_change(change: _FileChange) -> None:
    """Undo as much of `_apply_change` as has happened."""
    if change.backup_path.exists():
        change.backup_path.replace(change.path)
        change.backup_path.unlink(missing_ok=True)  # A rename between two links of one file leaves both.
    elif change.staged_path and not change.staged_path.exists():
        change.path.unlink(missing_ok=True)


def _is_recognized(path: Path, recognize: Recognizer) -> bool:
    try:
        return path.is_file(follow_symlinks=False) and recognize(path)
    except OSError, ValueError:
        return False


def _is_replaceable(path: Path, recognize: Recognizer) -> bool:
    is_empty = path.is_file(follow_symlinks=False) and path.stat().st_size == 0
    return is_empty or _is_recognized(path, recognize)


def _is_stream(path: Path) -> bool:
    # Standard output may also be a regular file that has no name.
    return path.is_fifo() or path.is_char_device() or (path.is_file() and path.stat().st_nlink == 0)


def _get_version(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes with the file, or None if there is no file."""
    try:
        status = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _get_file_id(path: Path | int) -> tuple[int, ...] | None:
    """Return a value that all links to one regular file share, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (It may be a descriptor.)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _get_input_id(path: Path) -> tuple[int, ...] | None:
    return _get_file_id(0 if path == STANDARD_INPUT else path)


def _build_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:_MAX_NAME_PREFIX]}.marketrank-{secrets.token_hex(4)}.partial")


def _build_error(option: str, path: Path, problem: str) -> CommandError:
    return CommandError(escape_control_characters(f"{option}: {path} {problem}"))


def _build_foreign_error(option: str, path: Path) -> CommandError:
    problem = "exists and is not a file that this command wrote"
    return _build_error(option, path, f"{problem}, so it is not replaced: move it, or choose another path")


def _close_quietly(file: BinaryIO) -> None:
    with suppress(OSError):  # A commit has flushed it. Otherwise its content is not needed.
        file.close()


def _unlink_quietly(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
