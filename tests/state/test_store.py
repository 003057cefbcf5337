"""Creating, locking and compacting a store."""

import subprocess
import sys
from contextlib import suppress
from unittest.mock import MagicMock, patch

import pytest
from rocksdict import Options, Rdict

from marketrank.state.errors import StateError
from marketrank.state.store import Store
from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_application
from support.crashed_store import assert_refused_unchanged, create_crashed_state, find_database_file
from support.embedded import score_batches
from support.events import START_MS
from support.file_safety import read_tree

CREATION_FILES = ["rocksdict-config.json", "LOG", "LOCK", "000000.dbtmp", "IDENTITY", "MANIFEST-000001", "000001.dbtmp"]
"""The files that RocksDB creates before CURRENT, in order."""


@pytest.mark.parametrize("file_count", range(len(CREATION_FILES) + 1))
def test_a_creation_that_was_killed_before_current_starts_again(tmp_path, file_count):
    (tmp_path / "rocksdb").mkdir()
    for name in CREATION_FILES[:file_count]:
        (tmp_path / "rocksdb" / name).touch()
    assert score_batches(tmp_path, [("applications", [make_application(START_MS, "w", "hire")])])["worker-scores"]


@pytest.mark.parametrize("missing_patterns", [[], ["OPTIONS-*"], ["OPTIONS-*", "*.log"]])
def test_a_creation_that_was_killed_before_the_identity_record_starts_again(tmp_path, missing_patterns):
    Rdict(str(tmp_path / "rocksdb"), Options(raw_mode=True)).close()
    for pattern in missing_patterns:
        find_database_file(tmp_path, pattern).unlink()
    with pytest.raises(StateError, match="is not a state directory"):
        Store.open(tmp_path, None)
    open_store(tmp_path).close()
    with Store.open(tmp_path, None) as store:
        assert store.owner == "replay and serve"


def test_a_state_of_a_newer_format_is_refused(tmp_path):
    with patch("marketrank.state.store.FORMAT", 2):
        open_store(tmp_path / "state").close()
    with pytest.raises(StateError, match="state has format 2, and this release reads 1: upgrade it"):
        open_store(tmp_path / "state")


@pytest.mark.parametrize(("raw_mode", "message"), [(True, "another program's database"), (False, "comparator")])
def test_the_database_of_another_program_is_refused(tmp_path, raw_mode, message):
    with Rdict(str(tmp_path / "rocksdb"), Options(raw_mode=raw_mode)) as database:
        database[b"key"] = b"value"
    assert_refused_unchanged(tmp_path, message)


def test_a_directory_of_the_users_named_rocksdb_is_refused(tmp_path):
    (tmp_path / "rocksdb").mkdir()
    (tmp_path / "rocksdb/2026.log").write_text("RocksDB would take this for a WAL")
    assert_refused_unchanged(tmp_path)


def test_the_state_of_another_owner_is_refused_unchanged(tmp_path):
    state_directory = create_crashed_state(tmp_path / "state")
    expected = read_tree(state_directory)
    with pytest.raises(StateError, match="holds the state of replay and serve"):
        Store.open(state_directory, "a worker of marketrank")
    assert read_tree(state_directory) == expected


def test_a_store_that_an_earlier_release_holds_is_reported_as_in_use(tmp_path):
    open_store(tmp_path).close()
    program = "import rocksdict, sys; db = rocksdict.Rdict(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", program, tmp_path / "rocksdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_holder:
        lock_holder.stdout.readline()
        expected = read_tree(tmp_path)
        with pytest.raises(StateError, match="another process is using it"):
            open_store(tmp_path)
        assert read_tree(tmp_path) == expected


def test_a_compaction_request_survives_restarts_until_it_is_fulfilled(tmp_path):
    pending_states = []
    for run_operation in (Store.request_compaction, Store.sync_to_disk, Store.compact_database, Store.sync_to_disk):
        with open_store(tmp_path) as store:
            pending_states.append(store.needs_compaction)
            run_operation(store)
    assert pending_states == [False, True, True, False]


@pytest.mark.parametrize(
    "interfere",
    [Store.request_compaction, lambda store: store.erase_shard(0), lambda _: 1 / 0],
    ids=["another request", "an erased shard", "a failure"],
)
def test_a_compaction_stays_pending_after_interference(tmp_path, interfere):
    with open_store(tmp_path) as store:
        store.request_compaction()
        database = store._database
        wrapper = MagicMock(wraps=database)
        wrapper.__setitem__.side_effect = database.__setitem__
        wrapper.__delitem__.side_effect = database.__delitem__
        wrapper.compact_range.side_effect = lambda *_: interfere(store)
        with patch.object(store, "_database", wrapper), suppress(StateError):
            store.compact_database()
        assert wrapper.compact_range.called
        assert store.needs_compaction
    with open_store(tmp_path) as store:
        assert store.needs_compaction


def test_erasing_a_shard_deletes_its_records_alone_and_requests_a_compaction(tmp_path):
    with open_store(tmp_path) as store:
        for shard_index in (1, 10):
            store.write_tables(shard_index, {"table": {b"key": b"value"}})
        store.erase_shard(1)
        assert store.needs_compaction
    with open_store(tmp_path) as store:
        assert [store.get_value(shard_index, "table", b"key") for shard_index in (1, 10)] == [None, b"value"]
        assert store.needs_compaction
