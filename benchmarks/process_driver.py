"""Runs the `marketrank` command in subprocesses, and prints benchmark results."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import psutil

COMMAND = [sys.executable, "-m", "marketrank.cli"]
_WAIT_TIMEOUT_SECONDS = 300
_POLL_INTERVAL_SECONDS = 0.05


def print_result(label: str, measurement: str) -> None:
    """Print one aligned line of a benchmark's results."""
    print(f"{label:<58} {measurement}", flush=True)


def time_command(*arguments: object) -> float:
    """Run `marketrank` with `arguments`, and return its wall-clock duration in seconds. It must succeed."""
    start_time = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start_time


@contextmanager
def start_server(command: str, *arguments: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    """Run `serve` or `worker` on an empty state directory. Yields a client and the process once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as state_directory,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        command_line = [*COMMAND, command, "--state", state_directory, "--port", str(port), *arguments]
        process = psutil.Popen(command_line, stderr=subprocess.DEVNULL)
        try:
            wait_for_field(client, "/readyz", "ready")
            yield client, process
        finally:
            process.terminate()
            process.wait()


def wait_for_field(client: httpx.Client, path: str, field: str, expected_value: object = True) -> None:
    """Poll `path` until `field` of its JSON body equals `expected_value`. Exits on a timeout."""
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get(path).json()[field] == expected_value:
                return
        time.sleep(_POLL_INTERVAL_SECONDS)
    raise SystemExit(f"{field} of {path} did not become {expected_value!r} within {_WAIT_TIMEOUT_SECONDS} s")
