"""Opening a store removes abandoned scratch directories, and none of the user's files."""

import shutil

import pytest

from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_application
from support.embedded import score_batches
from support.events import START_MS


@pytest.mark.parametrize(
    "name", ["scratch", "scratch/notes.txt", "scratch/tmp_results/notes.txt", "scratch/tmp_results/rocksdb/notes.txt"]
)
def test_the_users_scratch_files_are_kept(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("notes")
    score_batches(tmp_path, [("applications", [make_application(START_MS, "w", "hire")])])
    assert (tmp_path / name).read_text() == "notes"


def test_an_abandoned_snapshot_is_removed(tmp_path):
    with open_store(tmp_path / "live") as store, store.create_scratch_directory() as scratch_directory:
        store.create_snapshot(scratch_directory)
        shutil.copytree(tmp_path / "live", tmp_path / "state")
    assert (tmp_path / "state" / scratch_directory.name / "rocksdb/CURRENT").exists()
    open_store(tmp_path / "state").close()
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["rocksdb"]


@pytest.mark.parametrize("user_files", [[], ["notes.txt"]])
def test_the_scratch_directories_of_an_earlier_release_are_removed(tmp_path, user_files):
    state = tmp_path / "state"
    with open_store(state) as store:
        (state / "scratch/tmpab_4k9zq").mkdir(parents=True)
        store.create_snapshot(state / "scratch/tmpab_4k9zq")
    (state / "scratch/tmp0s8d7f6g/v1/tables").mkdir(parents=True)
    for name in user_files:
        (state / "scratch" / name).write_text("notes")
    open_store(state).close()
    assert [path.name for path in state.glob("scratch/*")] == user_files
    assert (state / "scratch").exists() == bool(user_files)
