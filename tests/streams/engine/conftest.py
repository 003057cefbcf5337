"""Fixtures for the tests of the engine."""

import pytest

from support.commands import build_set_options
from support.events import write_json_lines
from support.in_process_cli import invoke_command  # noqa: F401


@pytest.fixture
def replay_events(invoke_command, tmp_path):  # noqa: F811
    """Return a function that runs `replay` on a list of events and on the state in `tmp_path / "state"`."""

    def invoke_replay(events, *settings):
        path = write_json_lines(tmp_path / "events.jsonl", events)
        return invoke_command("replay", path, "--state", "state", "--out", "out", *build_set_options(settings))

    return invoke_replay


@pytest.fixture
def export_state(invoke_command):  # noqa: F811
    """Return a function that runs `export` on a state directory, and returns the sorted paths that it wrote."""

    def invoke_export(state_directory, output_directory, *options):
        result = invoke_command("export", "--state", state_directory, "--out", output_directory, *options)
        assert result.exit_code == 0, result.stderr
        return sorted(output_directory.iterdir())

    return invoke_export
