"""A damaged store is refused, with no file changed and a message that says how to recover."""

# ruff: noqa: F811 (A fixture is imported.)

import asyncio
import shutil
from pathlib import Path

import pytest
from rocksdict import Options, Rdict

from marketrank.state.errors import DamagedStoreError
from marketrank.state.store import Store
from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_application
from support.crashed_store import (
    BLOB_KEY,
    FLUSHED_COUNT,
    LOGGED_COUNT,
    assert_refused_unchanged,
    create_crashed_state,
    find_database_file,
    write_synced_records,
)
from support.embedded import create_runtime
from support.events import START_MS, write_json_lines
from support.file_safety import read_tree
from support.in_process_cli import invoke_command  # noqa: F401


@pytest.fixture(scope="module")
def crashed_template(tmp_path_factory):
    return create_crashed_state(tmp_path_factory.mktemp("crashed") / "state")


@pytest.fixture
def state(crashed_template, tmp_path):
    return shutil.copytree(crashed_template, tmp_path / "state")


def flip_bit(path, offset=None, mask=1):
    with path.open("r+b") as file:
        offset = path.stat().st_size // 10 if offset is None else offset
        file.seek(offset)
        [byte] = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ mask]))


def truncate_tail(path):
    path.write_bytes(path.read_bytes()[:-5])


def truncate_to_zero(path):
    path.write_bytes(b"")


def count_records(state_directory):
    with open_store(state_directory) as store:
        return len(list(store.scan_records(0, "table")))


def test_a_crashed_store_opens_with_every_acknowledged_write(state):
    assert count_records(state) == FLUSHED_COUNT + LOGGED_COUNT


@pytest.mark.parametrize("damage_file", [Path.unlink, flip_bit, truncate_tail, truncate_to_zero])
@pytest.mark.parametrize("pattern", ["CURRENT", "MANIFEST-*", "*.sst", "*.blob", "*.log"])
def test_a_missing_or_corrupt_file_is_refused(state, pattern, damage_file):
    damage_file(find_database_file(state, pattern))
    assert_refused_unchanged(state)


@pytest.mark.parametrize(
    ("pattern", "damage_file"),
    [("CURRENT", Path.unlink), ("MANIFEST-*", truncate_tail), ("*.log", Path.unlink), ("*.log", flip_bit)],
)
def test_damage_is_detected_in_a_store_of_an_earlier_release_without_a_sync_marker(state, pattern, damage_file):
    find_database_file(state, "SYNCED").unlink()
    damage_file(find_database_file(state, pattern))
    assert_refused_unchanged(state)


def test_a_flipped_record_length_that_looks_like_a_torn_tail_is_refused(state):
    flip_bit(find_database_file(state, "*.log"), offset=5, mask=0x80)  # Bytes 4 and 5 are the first record's length.
    assert_refused_unchanged(state, "lost acknowledged writes")


def test_a_gap_between_two_wal_files_is_refused(tmp_path):
    with open_store(tmp_path / "live") as store:
        write_synced_records(store, b"older", 10)
        shutil.copytree(tmp_path / "live", tmp_path / "state")
        older_wal = find_database_file(tmp_path / "state", "*.log")
        store.compact_database()
        write_synced_records(store, b"newer", 10)
        for pattern in ("*.log", "SYNCED"):
            shutil.copy(find_database_file(tmp_path / "live", pattern), tmp_path / "state/rocksdb")
    assert count_records(shutil.copytree(tmp_path / "state", tmp_path / "intact")) == 20
    truncate_tail(older_wal)
    assert_refused_unchanged(tmp_path / "state", "lost acknowledged writes")


def test_a_torn_write_that_was_not_acknowledged_is_dropped(tmp_path):
    with open_store(tmp_path / "live") as store:
        write_synced_records(store, b"logged", 10)
        store.write_tables(0, {"table": {b"unacknowledged": b"value"}})
        shutil.copytree(tmp_path / "live", tmp_path / "state")
    truncate_tail(find_database_file(tmp_path / "state", "*.log"))
    assert count_records(tmp_path / "state") == 10


@pytest.mark.parametrize("damage_file", [Path.unlink, flip_bit, truncate_to_zero])
@pytest.mark.parametrize("pattern", ["SYNCED", "rocksdict-config.json", "IDENTITY"])
def test_damage_to_a_file_without_data_is_tolerated(state, pattern, damage_file):
    damage_file(find_database_file(state, pattern))
    assert count_records(state) == FLUSHED_COUNT + LOGGED_COUNT


def test_a_store_in_which_an_earlier_release_recreated_current_is_refused(state):
    find_database_file(state, "CURRENT").unlink()
    find_database_file(state, "SYNCED").unlink()
    with pytest.raises(Exception, match="wal_dir contains existing log file"):
        Rdict(str(state / "rocksdb"), Options(raw_mode=True))
    assert_refused_unchanged(state)


def test_the_documented_repair_of_current_recovers_every_write(state):
    find_database_file(state, "CURRENT").unlink()
    (state / "rocksdb/CURRENT").write_text(find_database_file(state, "MANIFEST-*").name + "\n")
    assert count_records(state) == FLUSHED_COUNT + LOGGED_COUNT


def test_the_documented_removal_of_the_wal_recovers_the_flushed_writes(state):
    find_database_file(state, "*.log").unlink()
    find_database_file(state, "SYNCED").unlink()
    (state / "rocksdb/000000.log").touch()
    assert count_records(state) == FLUSHED_COUNT


def test_the_error_names_the_damaged_file(state):
    table_path = find_database_file(state, "*.sst")
    flip_bit(table_path)
    assert_refused_unchanged(state, f"checksum mismatch.* in {table_path}")


def test_a_store_is_verified_on_a_file_system_without_symlinks(state, monkeypatch):
    def reject_symlink(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", reject_symlink)
    flip_bit(find_database_file(state, "*.log"))
    with pytest.raises(DamagedStoreError, match="checksum mismatch"):
        open_store(state)


# Commands


@pytest.mark.parametrize(
    "command",
    [
        "replay events.jsonl --out out",
        "serve --port 0",
        "export --out backup",
        "purge labor default --yes",
        "audit labor --groups groups.csv",
    ],
)
def test_a_command_exits_2_and_says_to_keep_the_only_copy(invoke_command, state, tmp_path, command):
    write_json_lines(tmp_path / "events.jsonl", [make_application(START_MS, "w", "hire")])
    (tmp_path / "groups.csv").write_text("worker_id,team\nw,a\n")
    find_database_file(state, "CURRENT").unlink()
    expected = read_tree(state)
    result = invoke_command(*command.split(), "--state", "state")
    assert result.exit_code == 2
    assert "state/rocksdb/CURRENT is missing" in result.stderr
    assert "keep the directory, which is the only copy" in result.stderr
    assert read_tree(state) == expected


@pytest.mark.kafka
def test_a_worker_exits_2_and_recovers_from_kafka_once_its_directory_is_moved(app):
    with app.start_worker() as worker:
        worker.wait_until_ready().post_events("applications", [make_application(START_MS, "w", "hire")])
        worker.wait_until_settled()
        assert worker.stop() == 0
    state_directory = app.directory / "worker"
    flip_bit(max((state_directory / "rocksdb").glob("*.sst")), offset=0)
    expected = read_tree(state_directory)
    with app.start_worker() as worker:
        assert worker.process.wait(60) == 2
        assert "move the directory away and start the worker again" in worker.log_text.splitlines()[-1]
        assert "only copy" not in worker.log_text
    assert read_tree(state_directory) == expected
    state_directory.rename(app.directory / "damaged")
    with app.start_worker() as worker:
        response = worker.wait_until_ready().http.get(
            "/v1/worker-scores", params={"market": "default", "worker_id": "w"}
        )
        assert response.json()["hires"] == 1


# Corruption while the store is open


@pytest.mark.parametrize("pattern", ["*.sst", "*.blob"])
@pytest.mark.parametrize(
    "access_store",
    [
        lambda store: [store.get_value(0, "table", b"flushed-%03d" % index) for index in range(FLUSHED_COUNT)],
        lambda store: store.get_values(0, "table", [b"flushed-%03d" % index for index in range(FLUSHED_COUNT)]),
        lambda store: list(store.scan_records(0, "table")),
        Store.compact_database,
    ],
    ids=["get", "get_many", "scan", "compaction"],
)
def test_corruption_after_opening_is_a_state_error(state, pattern, access_store):
    path = find_database_file(state, pattern)
    with open_store(state) as store:
        flip_bit(path, path.stat().st_size // 2)
        with pytest.raises(DamagedStoreError, match=r"is damaged: Corruption.*Restore a backup"):
            access_store(store)


def test_corruption_that_a_reader_handled_fails_the_run(tmp_path):
    async def settle_after_corruption(runtime):
        await runtime.load_shards()
        flip_bit(find_database_file(tmp_path, "*.blob"))
        with pytest.raises(DamagedStoreError):
            runtime.store.get_value(0, "table", BLOB_KEY)
        await runtime.settle_outputs(lambda: None, lambda: None)

    with open_store(tmp_path) as store:
        write_synced_records(store, b"flushed", 1)
    with open_store(tmp_path) as store, pytest.raises(DamagedStoreError, match="Blob CRC mismatch"):
        asyncio.run(settle_after_corruption(create_runtime(store)))
