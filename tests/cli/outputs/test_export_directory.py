"""`export` writes all of its files or none."""

from pathlib import Path

from marketrank.streams.engine.admin.export import EventExporter

from support.builders.sample_events import HIRE
from support.file_safety import fail_on_call, list_file_names


def test_a_file_that_the_user_writes_during_the_export_is_kept(run_replay, invoke_command, tmp_path, monkeypatch):
    def write_as_user(_):
        (tmp_path / "backup/applications.jsonl").write_text("notes")
        return []

    run_replay([HIRE])
    monkeypatch.setattr(EventExporter, "export_metadata", write_as_user)
    assert invoke_command("export", "--state", "state", "--out", "backup").exit_code == 2
    assert (tmp_path / "backup/applications.jsonl").read_text() == "notes"


def test_a_failed_rename_leaves_no_file(run_replay, invoke_command, tmp_path, monkeypatch):
    run_replay([HIRE])
    fail_on_call(monkeypatch, Path, "rename", 2, PermissionError())
    assert invoke_command("export", "--state", "state", "--out", "backup").exit_code == 2
    assert list_file_names(tmp_path / "backup") == set()
