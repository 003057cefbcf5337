"""Fixtures for the tests of the commands. The commands run in the test's process, with `tmp_path` as its directory."""

import json

import pytest

from oracles.golden import make_golden_applications
from support.events import write_json_lines
from support.file_safety import read_tree
from support.in_process_cli import invoke_command  # noqa: F401
from support.web.report_pages import open_report  # noqa: F401


@pytest.fixture
def run_replay(invoke_command, tmp_path):  # noqa: F811
    """Return a function that runs `replay --state state --out out`. Its own arguments override these options.

    An argument that is a list of events is written to a file, which is named after its index: 0.jsonl, 1.jsonl, ….
    """

    def replay_events(*arguments, env=None):
        arguments = [
            write_json_lines(tmp_path / f"{index}.jsonl", argument).name if isinstance(argument, list) else argument
            for index, argument in enumerate(arguments)
        ]
        return invoke_command("replay", "--state", "state", "--out", "out", *arguments, env=env)

    return replay_events


@pytest.fixture
def read_output(tmp_path):
    """Return a function that decodes one of the JSON Lines files in `out`."""
    return lambda name: list(map(json.loads, (tmp_path / "out" / f"{name}.jsonl").read_bytes().splitlines()))


@pytest.fixture
def output_directory(tmp_path):
    """Create the directory `out`."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def events_path(tmp_path):
    """Create events.jsonl, with valid applications."""
    return write_json_lines(tmp_path / "events.jsonl", make_golden_applications())


@pytest.fixture
def assert_fails_without_changes(invoke_command, tmp_path, events_path):  # noqa: F811
    """Return a function that asserts that a command exits 2 with a message, and changes nothing in `tmp_path`."""

    def assert_command_fails(command_line, expected_message):
        expected_tree = read_tree(tmp_path)
        result = invoke_command(*command_line.split())
        assert (result.exit_code, read_tree(tmp_path)) == (2, expected_tree)
        assert expected_message in result.stderr

    return assert_command_fails
