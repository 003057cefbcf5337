"""Temporary directories inside a state directory, and the removal of those that a killed process left.

They hold snapshots, which may contain data that has since been erased. The state directory may also hold the user's
files, so only directories with marketrank's own names and contents are removed.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".marketrank-scratch-"
# Earlier releases used `scratch/tmpXXXXXXXX`, for a checkpoint, for a throwaway state, and for Faust's directories.
_LEGACY_PARENT_NAME = "scratch"
_LEGACY_NAME = re.compile(r"tmp[a-z0-9_]{8}")
_LEGACY_DIRECTORY = re.compile(r"rocksdb(\.tmp)?|scratch|v1(/tables)?")
_LEGACY_FILE = re.compile(
    r"rocksdb(\.tmp)?/(\d+\.(sst|blob|log|dbtmp)|(MANIFEST|OPTIONS)-\d+(\.dbtmp)?"
    r"|CURRENT|IDENTITY|LOCK|LOG(\.old\.\d+)?|rocksdict-config\.json)"
)


@contextmanager
def create_scratch_directory(state_directory: Path) -> Iterator[Path]:
    """Yield a directory that is on the state's disk and under its permissions, and remove it after the block."""
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=state_directory, ignore_cleanup_errors=True) as directory:
        yield Path(directory)


def remove_abandoned_scratch(state_directory: Path) -> None:
    """Remove the scratch directories of earlier processes. The caller must hold the database's lock."""
    for directory in state_directory.glob(f"{_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)
    legacy_parent = state_directory / _LEGACY_PARENT_NAME
    if legacy_parent.is_symlink():
        return
    for directory in list(filter(_is_legacy_scratch, legacy_parent.glob("tmp*"))):
        shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):  # It fails while the parent has other entries.
            legacy_parent.rmdir()


def _is_legacy_scratch(directory: Path) -> bool:
    if not _LEGACY_NAME.fullmatch(directory.name) or directory.is_symlink() or not directory.is_dir():
        return False
    for path in directory.rglob("*"):
        pattern = _LEGACY_DIRECTORY if path.is_dir() else _LEGACY_FILE
        if path.is_symlink() or not pattern.fullmatch(path.relative_to(directory).as_posix()):
            return False
    return True
