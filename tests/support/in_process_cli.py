"""Runs the `marketrank` command in the test's own process, where `monkeypatch` affects it."""

import gc
import signal
import sys

import pytest
from typer.testing import CliRunner

from marketrank.cli.main import app


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    """Return a function that runs a command in `tmp_path`, and returns Typer's `Result`.

    The process-wide settings that a command changes are restored after the test.
    """

    def invoke_app(*arguments, env=None):
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    gc_threshold = gc.get_threshold()
    switch_interval = sys.getswitchinterval()
    yield invoke_app
    signal.signal(signal.SIGTERM, sigterm_handler)
    gc.set_threshold(*gc_threshold)
    sys.setswitchinterval(switch_interval)
