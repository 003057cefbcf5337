"""The RocksDB directory of a state: its options, its lock, and the marker of its last sync."""

import fcntl
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rocksdict import BlockBasedOptions, Cache, DBCompressionType, Options

DATABASE_NAME = "rocksdb"
ROCKSDICT_CONFIG_NAME = "rocksdict-config.json"
SYNC_MARKER_NAME = "SYNCED"
BLOB_GC_AGE_CUTOFF = 0.25
_COMPRESSION = DBCompressionType.lz4()
_SYNC_MARKER = struct.Struct("<8sI")  # A sequence number and its CRC-32.


def build_options() -> Options:
    """Return the options with which every database and snapshot is opened."""
    table_options = BlockBasedOptions()
    table_options.set_block_cache(Cache(16 << 20))
    table_options.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table_options)
    options.set_compression_type(_COMPRESSION)
    options.set_write_buffer_size(32 << 20)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(4 << 20)
    options.set_max_manifest_file_size(1)  # Its history would keep the first and last key of files that are long gone.
    # Frames go to blob files, so that compacting the score tables does not rewrite them.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(16 << 10)
    options.set_enable_blob_gc(True)
    options.set_blob_gc_age_cutoff(BLOB_GC_AGE_CUTOFF)
    options.set_blob_gc_force_threshold(0.5)
    return options


def is_inside_database(path: Path, state_directory: Path | None = None) -> bool:
    """Return whether `path` is at or below a database directory, in which RocksDB deletes files by their names.

    That is any existing one, and that of `state_directory`, which need not exist yet.
    """
    resolved = path.resolve()
    if state_directory and resolved.is_relative_to((state_directory / DATABASE_NAME).resolve()):
        return True
    return any((directory / ROCKSDICT_CONFIG_NAME).exists() for directory in (resolved, *resolved.parents))


@contextmanager
def lock_database(database_directory: Path) -> Iterator[None]:
    """Lock the directory for the duration of the block. Raise `BlockingIOError` if the database is in use.

    RocksDB locks its LOCK file only when it opens the database for writing, which is after verification.
    """
    with ExitStack() as stack:
        descriptor = os.open(database_directory, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Earlier releases hold only RocksDB's lock. Closing the file releases every POSIX lock that this process has
        # on it, so this test must follow the flock, which excludes a store that is open in this process.
        with suppress(FileNotFoundError), (database_directory / "LOCK").open("r+b") as lock_file:
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def write_synced_sequence(database_directory: Path, sequence_number: int) -> None:
    """Record that all writes up to `sequence_number` are durable, so that their loss can be detected.

    The marker is a lower bound, and needs no fsync: an outdated or torn one only detects less.
    """
    encoded = sequence_number.to_bytes(8, "little")
    descriptor = os.open(database_directory / SYNC_MARKER_NAME, os.O_WRONLY | os.O_CREAT, 0o644)
    try:
        os.write(descriptor, _SYNC_MARKER.pack(encoded, zlib.crc32(encoded)))
    finally:
        os.close(descriptor)


def read_synced_sequence(database_directory: Path) -> int:
    """Return the recorded sequence number, or 0 if the marker is invalid or missing, as in earlier releases."""
    try:
        encoded, checksum = _SYNC_MARKER.unpack_from((database_directory / SYNC_MARKER_NAME).read_bytes())
    except FileNotFoundError, struct.error:
        return 0
    return int.from_bytes(encoded, "little") if zlib.crc32(encoded) == checksum else 0
