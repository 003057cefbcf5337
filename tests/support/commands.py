"""Runs the `marketrank` command to its end, in a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.events import OUTPUTS
from support.forking import ForkedCommand

COMMAND = [sys.executable, "-m", "marketrank.cli"]
"""Starts the command in a new interpreter."""


def run_command(*arguments, cwd=None, env=None, input="", timeout=None):
    """Run the command in a forked process, and return a `CompletedProcess` with its output as text."""
    with tempfile.TemporaryDirectory() as directory_name:
        stdin_path, stdout_path, stderr_path = (Path(directory_name, name) for name in ("stdin", "stdout", "stderr"))
        stdin_path.write_text(input)
        process = ForkedCommand(arguments, stdout_path, stderr_path, stdin_path, cwd, env)
        try:
            exit_status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, exit_status, stdout_path.read_text(), stderr_path.read_text())


def run_command_in_new_interpreter(*arguments, **options):
    """Run the command with `subprocess.run(**options)`, for tests of start-up, pipes or resource limits."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def build_set_options(assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def replay_files(directory, *files, settings=()):
    """Run `replay` with `state` and `out` in `directory`, and return each output's lines of JSON.

    The outputs of a disabled domain have no file, and so no lines.
    """
    locations = ["--state", directory / "state", "--out", directory / "out"]
    result = run_command("replay", *files, *locations, *build_set_options(settings))
    assert result.returncode == 0, result.stderr
    paths = {name: directory / "out" / f"{name}.jsonl" for name in OUTPUTS}
    return {name: path.read_bytes().splitlines() if path.exists() else [] for name, path in paths.items()}
