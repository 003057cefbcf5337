"""The RocksDB database of a state directory, which holds each shard's journal and score tables.

A *table* mirrors one partition of a Kafka topic, and has the same keys. A *score table* has the last record that was
published under each key of an output.
"""

import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
from rocksdict import AccessType, BottommostLevelCompaction, Checkpoint, CompactOptions, Rdict, WriteBatch

from .database import BLOB_GC_AGE_CUTOFF, DATABASE_NAME, build_options, lock_database, write_synced_sequence
from .errors import DamagedStoreError, StateError
from .frame_codec import FORMAT
from .scratch import create_scratch_directory, remove_abandoned_scratch
from .verification import CorruptionError, has_data_files, is_corruption, is_unused, open_verified, verify_checksums

Records = dict[bytes, bytes | None]
"""Values by key. A value of None is a tombstone, which deletes its key."""

Tables = dict[str, Records]
"""Records by table name."""

_IDENTITY_KEY = b"identity"
_NEEDS_COMPACTION_KEY = b"unscrubbed"
_SIZE_PROPERTIES = ("live-sst-files-size", "live-blob-file-size", "cur-size-all-mem-tables")
_BLOB_AGE_OPTION = "blob_garbage_collection_age_cutoff"


class _Identity(msgspec.Struct):
    """The stored format of a state directory, and the runtime that created it."""

    format: int
    owner: str


class Store:
    """A key-value store with tables for each shard. Reads are safe from any thread.

    A read that finds corruption raises `DamagedStoreError`, and so does every later write. The process therefore stops
    even if the caller of that read handled the error.
    """

    def __init__(self, database: Rdict, state_directory: Path, owner: str) -> None:
        self._database = database
        self._state_directory = state_directory
        self.owner = owner
        self._corruption_message: str | None = None
        self._cleanups = ExitStack()
        # A request that an earlier process left unfinished counts as the first.
        self._request_count = int(_NEEDS_COMPACTION_KEY in database)
        self._completed_request_count = 0
        self._compaction_lock = threading.Lock()

    @classmethod
    def open(cls, state_directory: Path, owner: str | None, *, create: bool = True) -> Self:
        """Verify the state in `state_directory` and open it for writing. Blocks while every record is read once.

        Raises `StateError`, with no file changed, if the state is damaged, is in use, has another format, or belongs
        to another `owner`. An `owner` of None accepts any existing state.
        """
        database_directory = state_directory / DATABASE_NAME
        may_create = bool(create and owner)
        with ExitStack() as stack, _translate_open_errors(state_directory, owner):
            if may_create:
                state_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
                database_directory.mkdir(exist_ok=True)
            stored_owner = None
            if database_directory.is_dir():
                stack.enter_context(lock_database(database_directory))
                stored_owner = _verify_state(state_directory, owner)
            if stored_owner is None and not may_create:
                raise StateError(f"{state_directory} is not a state directory")
            remove_abandoned_scratch(state_directory)
            database = Rdict(str(database_directory), build_options())
            stack.callback(_close_database, database)
            store = cls(database, state_directory, stored_owner or owner or "")
            if stored_owner is None:
                database[_IDENTITY_KEY] = msgspec.json.encode(_Identity(FORMAT, store.owner))
            stack.callback(store._sync_before_close)
            store._cleanups = stack.pop_all()
        return store

    @classmethod
    def open_snapshot(cls, snapshot_directory: Path) -> Self:
        """Open a snapshot from `create_snapshot`, read-only and without verification."""
        database_directory = snapshot_directory / DATABASE_NAME
        with _translate_open_errors(snapshot_directory, None):
            database = Rdict(str(database_directory), build_options(), access_type=AccessType.read_only())
            store = cls(database, snapshot_directory, owner="")
        store._cleanups.callback(_close_database, database)
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Sync and close the database, and release its lock."""
        self._cleanups.close()

    @property
    def size_bytes(self) -> int:
        """The size of the live table files, blob files and memtables."""
        return sum(self._database.property_int_value(f"rocksdb.{name}") or 0 for name in _SIZE_PROPERTIES)

    @property
    def needs_compaction(self) -> bool:
        """True until a compaction that started after the last `request_compaction` has succeeded."""
        return self._completed_request_count < self._request_count

    @property
    def free_disk_bytes(self) -> int:
        """The free space on the disk of the state directory."""
        return shutil.disk_usage(self._state_directory).free

    def create_scratch_directory(self) -> AbstractContextManager[Path]:
        """Return a temporary directory inside the state directory, and so on its disk and under its permissions."""
        return create_scratch_directory(self._state_directory)

    def create_snapshot(self, snapshot_directory: Path) -> None:
        """Write a checkpoint of hard links to `snapshot_directory`, which must be a scratch directory."""
        with self._guard_write():
            Checkpoint(self._database).create_checkpoint(str(snapshot_directory / DATABASE_NAME))

    def sync_to_disk(self) -> None:
        """Block until all writes so far would survive a power cut."""
        with self._guard_write():
            sequence_number = self._database.latest_sequence_number()
            self._database.flush_wal(True)
            write_synced_sequence(self._state_directory / DATABASE_NAME, sequence_number)

    def request_compaction(self) -> None:
        """Record that deleted data must be removed from the files. The request is stored, and survives a restart."""
        with self._compaction_lock, self._guard_write():
            self._request_count += 1
            self._database[_NEEDS_COMPACTION_KEY] = b""

    def compact_database(self) -> None:
        """Rewrite every file, so that none contains deleted data. Blocks for long, without the GIL.

        Raises `StateError` if the disk has no space for a second copy of the database.
        """
        required_bytes = self.size_bytes
        if required_bytes > self.free_disk_bytes:  # Filling the disk would stop all writing.
            raise StateError(
                f"erased and expired data stays in {self._state_directory} until {required_bytes >> 20} MiB are free "
                "for the compaction"
            )
        request_count = self._request_count
        compact_options = CompactOptions()
        compact_options.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        with self._guard_write():
            self._database.set_options({_BLOB_AGE_OPTION: "1"})
            self._database.flush()
            self._database.compact_range(None, None, compact_options)
            self._database.set_options({_BLOB_AGE_OPTION: str(BLOB_GC_AGE_CUTOFF)})
            self._database.flush_wal(True)  # A compaction that failed shows only in the next write.
            with self._compaction_lock:
                if request_count == self._request_count:
                    del self._database[_NEEDS_COMPACTION_KEY]
                self._completed_request_count = request_count

    def write_tables(self, shard_index: int, tables: Tables) -> None:
        """Write the records of all `tables` atomically. They are durable only after `sync_to_disk`."""
        batch = WriteBatch(raw_mode=True)
        put_value = batch.put
        delete_key = batch.delete
        for table, records in tables.items():
            prefix = _make_table_prefix(shard_index, table)
            for key, value in records.items():
                if value is None:
                    delete_key(prefix + key)
                else:
                    put_value(prefix + key, value)
        with self._guard_write():
            self._database.write(batch)

    def delete_records(self, shard_index: int, table: str | None = None) -> None:
        """Delete all records of `table`, or by default of every table of the shard."""
        prefix = _make_table_prefix(shard_index, table) if table else f"{shard_index}/".encode()
        with self._guard_write():
            self._database.delete_range(prefix, prefix[:-1] + b"0")  # "0" follows "/".

    def erase_shard(self, shard_index: int) -> None:
        """Delete all records of the shard, and request the compaction that removes them from the files."""
        with self._compaction_lock:
            with self._guard_write():
                self._database[_NEEDS_COMPACTION_KEY] = b""  # First, so that a crash cannot lose the request.
            self.delete_records(shard_index)
            self._request_count += 1  # Last, so that a compaction that has already started does not count.

    def get_value(self, shard_index: int, table: str, key: bytes) -> bytes | None:
        """Return the value of `key`, or None if it is absent."""
        return self._read_values(_make_table_prefix(shard_index, table) + key)

    def get_values(self, shard_index: int, table: str, keys: list[bytes]) -> list[bytes | None]:
        """Return the value of each of `keys`, with None for an absent key."""
        prefix = _make_table_prefix(shard_index, table)
        return self._read_values([prefix + key for key in keys])

    def scan_records(
        self, shard_index: int, table: str, prefix: bytes = b"", start: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield the (key, value) pairs whose keys begin with `prefix`, in byte order, from the key `start` on."""
        table_prefix = _make_table_prefix(shard_index, table)
        full_prefix = table_prefix + prefix
        iterator = self._database.iter()
        iterator.seek(table_prefix + max(prefix, start))
        while iterator.valid():
            key = iterator.key()
            if not key.startswith(full_prefix):
                break
            yield key[len(table_prefix) :], iterator.value()
            iterator.next()
        try:
            iterator.status()  # Raises if a read failed, which would otherwise look like the end.
        except Exception as error:
            self._raise_read_error(error)

    def _read_values(self, keys: bytes | list[Any]) -> Any:
        try:
            return self._database.get(keys)
        except Exception as error:
            self._raise_read_error(error)

    def _raise_read_error(self, error: Exception) -> NoReturn:
        if type(error) is not Exception:  # RocksDB's own errors have no narrower type. Others are bugs of the caller.
            raise error
        self._raise_if_corruption(error)
        raise StateError(f"cannot read the state directory {self._state_directory}: {error}") from None

    @contextmanager
    def _guard_write(self) -> Iterator[None]:
        """Refuse to write after corruption was found, and translate RocksDB's errors to `StateError`."""
        if self._corruption_message:
            raise DamagedStoreError(self._state_directory, self.owner, self._corruption_message)
        try:
            yield
        except Exception as error:
            self._raise_if_corruption(error)
            raise StateError(
                f"cannot write to the state directory {self._state_directory}: {error}. Nothing that was acknowledged "
                "is lost: free some space or repair the disk, and start again"
            ) from None

    def _raise_if_corruption(self, error: Exception) -> None:
        if is_corruption(error):
            self._corruption_message = str(error)
            raise DamagedStoreError(self._state_directory, self.owner, error) from None

    def _sync_before_close(self) -> None:
        """A worker never calls `sync_to_disk`, so this alone advances its sync marker."""
        with suppress(StateError):
            self.sync_to_disk()


def _make_table_prefix(shard_index: int, table: str) -> bytes:
    return f"{shard_index}/{table}/".encode()


def _verify_state(state_directory: Path, owner: str | None) -> str | None:
    """Return the stored owner, or None if the creation of the state has not been completed. Changes no file."""
    database_directory = state_directory / DATABASE_NAME
    if is_unused(database_directory):
        return None
    with open_verified(state_directory) as database:
        encoded_identity = database.get(_IDENTITY_KEY)
        if encoded_identity is None:
            if database.latest_sequence_number() or has_data_files(database_directory):
                raise CorruptionError(
                    f"{database_directory} has data but no identity record, unless it is another program's database"
                )
            return None
        try:
            identity = msgspec.json.decode(encoded_identity, type=_Identity)
        except msgspec.DecodeError as error:
            raise CorruptionError(f"the identity record in {database_directory} is invalid: {error}") from None
        if identity.format != FORMAT:
            raise StateError(
                f"{state_directory} has format {identity.format}, and this release reads {FORMAT}: upgrade it"
            )
        if owner and identity.owner != owner:
            raise StateError(
                f"{state_directory} holds the state of {identity.owner}, not of {owner}: use another directory"
            )
        verify_checksums(database)
    return identity.owner


@contextmanager
def _translate_open_errors(state_directory: Path, owner: str | None) -> Iterator[None]:
    try:
        yield
    except StateError:
        raise
    except Exception as error:  # rocksdict raises nothing narrower.
        if is_corruption(error):
            raise DamagedStoreError(state_directory, owner, error) from None
        cause = str(error)
        if isinstance(error, BlockingIOError) or "While lock file" in cause or "lock hold by" in cause:
            cause = "another process is using it. Stop that one, or use another directory"
        raise StateError(f"cannot open the state directory {state_directory}: {cause}") from None


def _close_database(database: Rdict) -> None:
    with suppress(Exception):  # It fails only to flush what the log holds anyway, as on a full disk.
        database.close()
