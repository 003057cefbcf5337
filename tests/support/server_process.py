"""Runs `serve` or `worker` in a process of its own, and talks to it over HTTP."""

import json
import socket
import subprocess
from pathlib import Path

import httpx

from support.commands import build_set_options
from support.forking import ForkedCommand
from support.waiting import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ServerProcess:
    """A `serve` or `worker` process. As a context manager, it is killed and prints its log at the end of the block.

    The process is forked, unless `launcher` gives the command line that starts it, such as `COMMAND`.
    """

    def __init__(self, command, state, *arguments, settings=(), launcher=None):
        self.port = find_free_port()
        self._log_path = Path(f"{state}.log")
        words = [command, "--state", state, "--port", self.port, *arguments, *build_set_options(settings)]
        with self._log_path.open("wb") as log_file:
            if launcher:
                self.process = subprocess.Popen(list(map(str, [*launcher, *words])), stdout=log_file, stderr=log_file)
            else:
                self.process = ForkedCommand(words, self._log_path, self._log_path)
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        print(self.log_text)

    @property
    def log_text(self):
        return self._log_path.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def wait_until_ready(self):
        wait_until(lambda: self.fetch_json("/readyz").get("ready"))
        return self

    def wait_until_settled(self):
        wait_until(lambda: self.fetch_json("/v1/status").get("settled"))

    def post_events(self, topic, events):
        return self.http.post(f"/v1/events/{topic}", content="\n".join(map(json.dumps, events)))

    def read_metric(self, sample):
        """Return the value of a sample such as `name{label="x"}`, or 0 if there is none."""
        lines = self.http.get("/metrics").text.splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{sample} ")), 0)

    def fetch_json(self, path):
        """Return the response's JSON, or an empty dict while the process does not listen. It must be running."""
        assert self.process.poll() is None, self.log_text
        try:
            return self.http.get(path).json()
        except httpx.TransportError:
            return {}
