"""`OutputTransaction`, through `replay`: it never overwrites an input or a database, and replaces all files or none."""

import os
import resource
import shutil
import signal
import stat
from pathlib import Path

import pytest

from marketrank.cli.outputs import record_writers
from marketrank.models.ads.scores.category_graph import CategoryGraph

from support.builders.sample_events import CLICK, HIRE, INVALID_APPLICATION, SECOND_HIRE
from support.commands import run_command_in_new_interpreter
from support.events import OUTPUTS, write_json_lines
from support.file_safety import fail_on_call, list_file_names, list_replay_file_names, read_tree
from support.forking import ForkedCommand
from support.waiting import wait_until

REPLAY = "replay events.jsonl --state state --out out"


@pytest.fixture
def old_outputs(run_replay, output_directory):
    """Run `replay` with CSV output and one dead letter, and return the `read_tree` of its files."""
    assert run_replay([HIRE, INVALID_APPLICATION], "--format", "csv").exit_code == 3
    return read_tree(output_directory)


def start_replay_from_stdin(directory, stdin_path):
    arguments = ["replay", "-", "--state", "state", "--out", "out"]
    return ForkedCommand(arguments, directory / "replay.log", directory / "replay.log", stdin_path, cwd=directory)


def signal_waiting_replay(directory, signal_number):
    """Send a signal to a replay that has staged its files and waits for input, and return its exit status."""
    pipe_path = directory / "pipe"
    os.mkfifo(pipe_path)
    process = start_replay_from_stdin(directory, pipe_path)
    with pipe_path.open("wb"):
        wait_until(lambda: list(directory.glob("out/.dead-letters*")))
        process.send_signal(signal_number)
        return process.wait(60)


def test_an_output_directory_that_is_a_file_is_rejected(assert_fails_without_changes):
    command_line = "replay events.jsonl --state state --out events.jsonl"
    assert_fails_without_changes(command_line, "cannot be written: Not a directory")


def test_an_input_with_the_name_of_an_output_is_rejected(assert_fails_without_changes, output_directory, events_path):
    shutil.copy(events_path, output_directory / "job-scores.jsonl")
    assert_fails_without_changes("replay out/*.jsonl --state state --out out", "is the input out/job-scores.jsonl")


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_that_links_to_an_output_is_rejected(old_outputs, assert_fails_without_changes, tmp_path, create_link):
    create_link(tmp_path / "retry.jsonl", tmp_path / "out/dead-letters.jsonl")
    assert_fails_without_changes(f"{REPLAY} retry.jsonl", "out/dead-letters.jsonl is the input retry.jsonl")


def test_an_output_on_standard_input_is_rejected(old_outputs, tmp_path):
    assert start_replay_from_stdin(tmp_path, tmp_path / "out/dead-letters.jsonl").wait(60) == 2
    assert "dead-letters.jsonl is the input -" in (tmp_path / "replay.log").read_text()


def test_a_stale_output_that_is_an_input_is_not_removed(old_outputs, assert_fails_without_changes):
    assert_fails_without_changes(f"{REPLAY} out/job-scores.csv", "is the input out/job-scores.csv")


def test_a_file_that_the_user_writes_during_the_run_is_kept(run_replay, output_directory, monkeypatch):
    def write_as_user(*arguments):
        (output_directory / "segments.jsonl").write_text("notes")
        record_writers.write_json_lines(*arguments)

    monkeypatch.setitem(record_writers.WRITERS, "jsonl", write_as_user)
    assert run_replay([HIRE]).exit_code == 2
    assert {path.name: path.read_text() for path in output_directory.iterdir()} == {"segments.jsonl": "notes"}


@pytest.mark.parametrize("directory", ["state", "state/out", "state/scratch"])
def test_outputs_in_the_state_directory_survive_the_next_command(run_replay, invoke_command, tmp_path, directory):
    assert run_replay([HIRE], "--out", directory).exit_code == 0
    assert invoke_command("export", "--state", "state", "--out", "state/backup").exit_code == 0
    assert b'"first"' in (tmp_path / directory / "worker-scores.jsonl").read_bytes()


@pytest.mark.parametrize("directory", ["state", "state/out"])
def test_a_state_directory_that_is_created_for_the_outputs_is_private(run_replay, tmp_path, directory):
    assert run_replay([HIRE], "--out", directory).exit_code == 0
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "command_line",
    [
        "replay events.jsonl --state new --out new/rocksdb",
        "replay events.jsonl --state new --out state/rocksdb/out",
        "export --state state --out state/rocksdb/backup",
        "evaluate labor events.jsonl --html state/rocksdb/LOCK",
        "simulate labor --out state/rocksdb/events.csv",
    ],
)
def test_an_output_inside_a_database_is_rejected(run_replay, assert_fails_without_changes, command_line):
    run_replay([HIRE])
    assert_fails_without_changes(command_line, "is inside the database of a state directory")


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_an_exception_while_writing_keeps_the_old_outputs(
    run_replay, old_outputs, output_directory, monkeypatch, file_format
):
    fail_on_call(monkeypatch, record_writers, "_iter_column_batches", len(OUTPUTS), ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        run_replay([SECOND_HIRE], "--format", file_format)
    assert read_tree(output_directory) == old_outputs


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_a_failed_rename_restores_the_old_outputs(
    run_replay, old_outputs, output_directory, monkeypatch, file_format, has_hard_links
):
    def reject_link(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    fail_on_call(monkeypatch, Path, "replace", 5, PermissionError())
    assert run_replay([SECOND_HIRE], "--format", file_format).exit_code == 2
    assert read_tree(output_directory) == old_outputs


def test_an_interrupt_while_removing_stale_files_restores_the_old_outputs(
    run_replay, old_outputs, output_directory, monkeypatch
):
    fail_on_call(monkeypatch, Path, "unlink", 5, KeyboardInterrupt)
    assert run_replay([SECOND_HIRE]).exit_code == 130
    assert read_tree(output_directory) == old_outputs


def test_a_full_disk_keeps_the_old_outputs(old_outputs, output_directory, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    write_json_lines(tmp_path / "events.jsonl", [SECOND_HIRE, *[INVALID_APPLICATION] * 5000])
    result = run_command_in_new_interpreter(*REPLAY.split(), cwd=tmp_path, preexec_fn=limit_file_size)
    assert result.returncode == 2
    assert "File too large" in result.stderr
    assert read_tree(output_directory) == old_outputs


def test_sigterm_keeps_the_old_outputs(old_outputs, output_directory, tmp_path):
    assert signal_waiting_replay(tmp_path, signal.SIGTERM) != 0
    assert read_tree(output_directory) == old_outputs


def test_the_next_run_removes_the_temporary_files_of_a_killed_run(run_replay, old_outputs, output_directory, tmp_path):
    signal_waiting_replay(tmp_path, signal.SIGKILL)
    assert old_outputs.items() < read_tree(output_directory).items()
    run_replay([HIRE], "--format", "csv")
    assert list_file_names(output_directory) == list_replay_file_names("csv")


def test_a_second_run_on_a_locked_state_does_not_disturb_the_first(run_replay, output_directory, monkeypatch):
    def start_second_run(*arguments):
        monkeypatch.setitem(record_writers.WRITERS, "jsonl", record_writers.write_json_lines)
        assert "another process is using it" in run_replay([SECOND_HIRE]).stderr
        record_writers.write_json_lines(*arguments)

    monkeypatch.setitem(record_writers.WRITERS, "jsonl", start_second_run)
    assert run_replay([HIRE]).exit_code == 0
    assert list_file_names(output_directory) == list_replay_file_names("jsonl")


def test_an_input_that_is_rejected_entirely_changes_neither_outputs_nor_state(
    old_outputs, assert_fails_without_changes, events_path, tmp_path
):
    write_json_lines(events_path, [INVALID_APPLICATION])
    (tmp_path / "clocks.jsonl").write_text('{"domain":"ads","window_days":90}\n')
    command_line = f"{REPLAY} clocks.jsonl --set ads.window_days=1"
    assert_fails_without_changes(command_line, "events.jsonl:1: action: expected one of")


def test_an_input_that_is_rejected_entirely_creates_no_directory(assert_fails_without_changes):
    assert_fails_without_changes("replay missing.csv --state state --out new/out", "missing.csv: No such file")


def test_a_failed_scope_exits_1_and_the_other_outputs_are_replaced(run_replay, output_directory, monkeypatch):
    line_items_path = output_directory / "line-item-scores.jsonl"
    run_replay([CLICK])
    previous_line_items = line_items_path.read_bytes()
    fail_on_call(monkeypatch, CategoryGraph, "add_events", 1, ZeroDivisionError)
    assert run_replay([CLICK | {"line_item_id": "other"}], [HIRE]).exit_code == 1
    assert line_items_path.read_bytes() == previous_line_items != b""
    assert b'"first"' in (output_directory / "worker-scores.jsonl").read_bytes()
