"""Verifies a database without writing to it.

Opening RocksDB for writing is destructive if it is damaged: recovery drops the part of a log that it cannot read, and
then deletes every file that the remainder does not refer to. So these checks come first.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rocksdict import AccessType, DBRecoveryMode, Rdict

from .database import DATABASE_NAME, ROCKSDICT_CONFIG_NAME, build_options, read_synced_sequence
from .scratch import create_scratch_directory

# What RocksDB creates before its first CURRENT, and what the root of a new file system has.
_CREATION_FILE = re.compile(
    rf"{re.escape(ROCKSDICT_CONFIG_NAME)}|LOG(\.old\.\d+)?|LOCK|IDENTITY|MANIFEST-000001|00000[01]\.dbtmp|lost\+found"
)
_WAL_FILE = re.compile(r"\d+\.log")
_DATA_FILE = re.compile(r"\d+\.(sst|blob)")
_OPTIONS_FILE = re.compile(r"OPTIONS-\d+")
_CURRENT_CONTENT = re.compile(rb"(MANIFEST-\d+)\n")
# The log format, which the manifest shares with the write-ahead log (WAL).
_LOG_BLOCK_BYTES = 32 << 10
_LOG_HEADER = struct.Struct("<IHB")  # A fragment's checksum, length and type.
_FINAL_FRAGMENT_TYPES = (1, 4)  # kFullType and kLastType.


class CorruptionError(Exception):
    """A file of the database is missing or corrupt. The message names it."""


def is_corruption(error: Exception) -> bool:
    """Distinguish damage from other errors, such as a full disk. rocksdict raises plain `Exception` for them all."""
    if type(error) is not Exception:
        return isinstance(error, CorruptionError)
    message = str(error)
    if message.startswith("IO error"):
        return "No such file or directory" in message
    return message.startswith(("Corruption", "NotFound", "Not implemented", "Invalid argument"))


def is_unused(database_directory: Path) -> bool:
    """Return whether the directory is empty, or has only the files of a creation that was interrupted."""
    return all(_CREATION_FILE.fullmatch(path.name) for path in database_directory.iterdir())


def has_data_files(database_directory: Path) -> bool:
    """Return whether the directory has any table file or blob file."""
    return bool(_list_files(database_directory, _DATA_FILE))


@contextmanager
def open_verified(state_directory: Path) -> Iterator[Rdict]:
    """Verify the manifest, the WAL and the presence of all table files, and yield the database, read-only.

    The caller must hold the lock. Raises an error for which `is_corruption` is true if the database is damaged.
    """
    database_directory = state_directory / DATABASE_NAME
    _verify_manifest(database_directory)
    wal_count = len(_list_files(database_directory, _WAL_FILE))
    # RocksDB creates the first WAL before the first OPTIONS file, and each later one before it deletes the previous.
    if not wal_count and _list_files(database_directory, _OPTIONS_FILE):
        raise CorruptionError(f"{database_directory} has no write-ahead log (*.log)")
    if wal_count > 1:
        # The mode for writing stops at a torn record, so that no write is kept without those before it. The stricter
        # mode below would go on with the next WAL, and so overlook that synced writes follow the gap.
        with _open_read_only(state_directory, DBRecoveryMode.point_in_time()) as database:
            _verify_sequence(database, database_directory)
    with _open_read_only(state_directory, DBRecoveryMode.tolerate_corrupted_tail_records()) as database:
        _verify_sequence(database, database_directory)
        yield database


def verify_checksums(database: Rdict) -> None:
    """Read every record, which verifies the checksum of each table block and blob. Blocks for as long as that takes."""
    iterator = database.iter()
    iterator.seek_to_first()
    is_valid = iterator.valid
    advance = iterator.next
    while is_valid():
        advance()
    iterator.status()


def _list_files(database_directory: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in database_directory.iterdir() if pattern.fullmatch(path.name)]


def _verify_manifest(database_directory: Path) -> None:
    current_path = database_directory / "CURRENT"
    if not current_path.is_file():
        raise CorruptionError(f"{current_path} is missing")
    match = _CURRENT_CONTENT.fullmatch(current_path.read_bytes())
    if not match:
        raise CorruptionError(f"{current_path} does not name a MANIFEST file")
    manifest_path = database_directory / match[1].decode()
    if not manifest_path.is_file():
        raise CorruptionError(f"{manifest_path} is missing")
    # RocksDB ignores a torn last record. Ours is never torn by a crash: with max_manifest_file_size=1, each change
    # writes and syncs a new manifest before CURRENT names it.
    if not _ends_with_complete_record(manifest_path.read_bytes()):
        raise CorruptionError(f"{manifest_path} ends in an incomplete record")


def _ends_with_complete_record(log: bytes) -> bool:
    """Follow the lengths in the last block, which starts with a fragment header as every block does."""
    offset = max(len(log) - 1, 0) // _LOG_BLOCK_BYTES * _LOG_BLOCK_BYTES
    fragment_type = None
    while offset + _LOG_HEADER.size <= len(log):
        _, length, fragment_type = _LOG_HEADER.unpack_from(log, offset)
        offset += _LOG_HEADER.size + length
    return offset == len(log) and fragment_type in _FINAL_FRAGMENT_TYPES


def _verify_sequence(database: Rdict, database_directory: Path) -> None:
    """Detect what RocksDB takes for a torn tail: a truncated WAL, or a flipped bit in the length of a late record."""
    synced_sequence = read_synced_sequence(database_directory)
    recovered_sequence = database.latest_sequence_number()
    if recovered_sequence < synced_sequence:
        raise CorruptionError(
            f"the write-ahead log (*.log) or the MANIFEST in {database_directory} has lost acknowledged writes: "
            f"they end at sequence number {recovered_sequence}, but {synced_sequence} was synced"
        )


@contextmanager
def _open_read_only(state_directory: Path, recovery_mode: DBRecoveryMode) -> Iterator[Rdict]:
    database_directory = state_directory / DATABASE_NAME
    options = build_options()
    options.set_wal_recovery_mode(recovery_mode)
    with create_scratch_directory(state_directory) as scratch_directory:
        opened_directory = _link_files(database_directory, scratch_directory)
        try:
            with closing(Rdict(str(opened_directory), options, access_type=AccessType.read_only(False))) as database:
                yield database
        except Exception as error:
            if type(error) is Exception:  # RocksDB names the symlink, which is about to be removed.
                error.args = (str(error).replace(str(opened_directory), str(database_directory)),)
            raise


def _link_files(database_directory: Path, link_directory: Path) -> Path:
    """Return a directory of symlinks to open, because rocksdict rewrites its configuration even in read-only mode."""
    try:
        for path in database_directory.absolute().iterdir():
            if path.name != ROCKSDICT_CONFIG_NAME:
                (link_directory / path.name).symlink_to(path)
    except OSError:  # The file system has no symlinks. The configuration is then rewritten, with the same bytes.
        return database_directory
    return link_directory
