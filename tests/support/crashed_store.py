"""Builds state directories as a crash leaves them, and checks that a damaged one is refused."""

import random
import shutil

import pytest

from marketrank.state.errors import DamagedStoreError
from marketrank.streams.engine.embedded_runtime import open_store

from support.file_safety import read_tree

FLUSHED_COUNT = 100
LOGGED_COUNT = 100
BLOB_KEY = b"flushed-000"
"""The key whose value is large enough for a blob file."""


def write_synced_records(store, prefix, count):
    """Write and sync `count` records, one at a time, to the table `table` of shard 0."""
    rng = random.Random(1)
    for index in range(count):
        key = b"%b-%03d" % (prefix, index)
        store.write_tables(0, {"table": {key: rng.randbytes(50_000 if key == BLOB_KEY else 200)}})
        store.sync_to_disk()


def create_crashed_state(state_directory):
    """Create a state as kill -9 leaves it: a table file, a blob file, and acknowledged writes only in the WAL."""
    live_directory = state_directory.with_name("live")
    with open_store(live_directory) as store:
        write_synced_records(store, b"flushed", FLUSHED_COUNT)
    with open_store(live_directory) as store:
        write_synced_records(store, b"logged", LOGGED_COUNT)
        shutil.copytree(live_directory, state_directory)
    return state_directory


def find_database_file(state_directory, pattern):
    """Return the one file of the database that matches the glob `pattern`."""
    [path] = (state_directory / "rocksdb").glob(pattern)
    return path


def assert_refused_unchanged(state_directory, message="is damaged"):
    expected = read_tree(state_directory)
    for _ in range(2):  # A first attempt must not prepare a second one that succeeds.
        with pytest.raises(DamagedStoreError, match=message):
            open_store(state_directory)
        assert read_tree(state_directory) == expected
