"""The commands and programs that the manual shows succeed, when run page by page as a reader would."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pandas as pd
import pytest

from support.commands import run_command
from support.events import DOMAINS
from support.paths import REPOSITORY_ROOT
from support.server_process import find_free_port
from support.waiting import wait_until

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]
# Other tests cover the demo, the broker, the manifests and the permissions.
COVERED_ELSEWHERE = re.compile(
    r"docker |kubectl |\$?acls|marketrank (broker|demo|doctor) |pytest|.*(benchmarks|examples)/\w+\.py"
)
SERVER_COMMAND = re.compile(r"(\w+=\w+ )?marketrank (serve|worker) ")
# A command with a here-document, or one with indented continuation lines.
SHELL_COMMAND = re.compile(r"^\S[^\n]*<<'END'\n.*?^END$|^\S[^\n]*(?:\n +\S[^\n]*)*", re.MULTILINE | re.DOTALL)
START_WORKER = "marketrank worker --brokers 127.0.0.1:9092 --state worker"
SEND_EVENTS = "marketrank send applications.csv ads.csv --brokers 127.0.0.1:9092"
WAIT_FOR_SCORES = "until curl -s '127.0.0.1:8066/v1/scopes' | grep -q travel; do sleep 0.2; done"
# The commands that a page assumes have been run.
PREREQUISITES = {
    "api": ["marketrank serve --state state"],
    "audits": ["marketrank replay ads.csv --state state --out out"],
    "data": [START_WORKER, SEND_EVENTS, WAIT_FOR_SCORES],
    "ratings": ["marketrank replay ratings.csv --state live --out out", "marketrank serve --state live"],
    "serving": ["marketrank serve --state state"],
    "sources": [START_WORKER],
}


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_commands(page):
    commands = [command for block in list_code_blocks(page, "sh") for command in SHELL_COMMAND.findall(block)]
    commands = [command.removeprefix("uv run ") for command in commands]
    return [command for command in commands if not COVERED_ELSEWHERE.match(command)]


@pytest.fixture(scope="module")
def reader_directory(tmp_path_factory):
    """A directory with the files that the manual assumes a reader has."""
    directory = tmp_path_factory.mktemp("reader")
    for name, domain in DOMAINS.items():
        options = ["--events", 5000, "--out", f"{domain.event_kinds[0].topic}.csv"]
        if name == "ads":
            options = ["--events", 20_000, "--out", "ads.csv"]
        if name == "labor":
            options += ["--reviews", "reviews.csv"]
        assert run_command("simulate", name, "--seed", 1, *options, cwd=directory).returncode == 0
    for path in (directory / "applications.csv", directory / "reviews.csv"):
        pd.read_csv(path).drop(columns="market").to_csv(path, index=False)
    (directory / "groups.csv").write_text("worker_id,team\n" + "".join(f"w{n:03},t{n % 2}\n" for n in range(200)))
    user_ids = sorted({id_ for name in ("ads.csv", "displays.csv") for id_ in pd.read_csv(directory / name)["user_id"]})
    (directory / "users.csv").write_text("user_id,team\n" + "".join(f"{id_},t{id_[-1]}\n" for id_ in user_ids))
    (directory / "marketrank.toml").write_text("[ads]\nwindow_days = 90\n")
    (directory / "fixed.toml").write_text("")
    shutil.copytree(REPOSITORY_ROOT / "examples", directory / "examples")
    return directory


class ReaderShell:
    """Runs the manual's commands with the test's broker and port. A server runs until the next one starts."""

    def __init__(self, directory, app):
        self._app = app
        self._port = find_free_port()
        self.server_stack = ExitStack()
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": search_path, "MARKETRANK_APP_ID": app.id, "no_proxy": "*"}
        self._options = {"cwd": directory, "env": environment, "shell": True, "executable": "bash"}

    def run_line(self, line):
        command = line.partition("   #")[0]
        command = re.sub(r"[\w.]+:9092", self._app.brokers, command)
        command = re.sub(r"\b806\d\b", str(self._port), command)
        command = command.replace("app_id=new", f"app_id={self._app.id}new")
        if SERVER_COMMAND.match(command):
            self._start_server(command)
            return
        command = re.sub("^curl ", "curl --fail-with-body ", command)
        result = subprocess.run(command, input="y\n", capture_output=True, text=True, timeout=120, **self._options)
        assert result.returncode == 0, f"{command}\n{result.stdout[-1000:]}{result.stderr[-2000:]}"

    def _start_server(self, command):
        self.server_stack.close()
        process = subprocess.Popen(f"{command} --port {self._port}", start_new_session=True, **self._options)
        self.server_stack.callback(process.wait)
        self.server_stack.callback(os.killpg, process.pid, signal.SIGKILL)
        wait_until(lambda: process.poll() is not None or self._is_server_ready())
        assert process.poll() is None, command

    def _is_server_ready(self):
        try:
            return httpx.get(f"http://127.0.0.1:{self._port}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False


@pytest.mark.kafka
@pytest.mark.parametrize("page", list(filter(list_commands, PAGES)), ids=lambda page: page.stem)
def test_the_commands_of_a_page_succeed(page, reader_directory, app, tmp_path):
    shell = ReaderShell(shutil.copytree(reader_directory, tmp_path / "reader"), app)
    with shell.server_stack:
        for line in PREREQUISITES.get(page.stem, []) + list_commands(page):
            shell.run_line(line)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_programs_of_a_page_run(page, reader_directory, monkeypatch):
    monkeypatch.chdir(reader_directory)
    exec("\n".join(list_code_blocks(page, "python")), {})
