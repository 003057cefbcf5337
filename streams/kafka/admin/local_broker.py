"""Runs Apache Kafka on loopback, with one node or several, for demos and tests."""

import os
import socket
import struct
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

from .broker_directory import (
    CONFIG_FILE_NAME,
    HOST,
    LOG_FILE_NAME,
    build_default_config,
    is_formatted,
    lock_log_file,
    reject_foreign_files,
    write_config,
)
from .program_cache import BrokerError, fetch_kafka_classpath, find_java

__all__ = ["BrokerError", "LocalBroker", "run_local_broker", "run_local_cluster"]

_START_TIMEOUT_SECONDS = 120
_STOP_TIMEOUT_SECONDS = 30
_READY_POLL_SECONDS = 0.1
_QUOTED_LOG_LINE_COUNT = 10
_MAX_QUOTED_LINE_LENGTH = 500
_JAVA_OPTIONS = (
    "-Xmx1g",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)


class LocalBroker:
    """One node of a local cluster. Clients use `address` as their bootstrap server."""

    process: subprocess.Popen[bytes]

    def __init__(self, directory: Path, port: int, log_file: BinaryIO, exit_stack: ExitStack) -> None:
        self.address = f"{HOST}:{port}"
        self._directory = directory
        self._port = port
        self._log_file = log_file
        self._exit_stack = exit_stack

    def start_process(self) -> None:
        """Start the node, or restart it after `process` has exited. It keeps its data and its address."""
        arguments = ["kafka.Kafka", CONFIG_FILE_NAME]
        self.process = self._exit_stack.enter_context(_run_java(arguments, self._directory, self._log_file))

    def wait_until_ready(self) -> None:
        """Block until the node serves requests. A majority of the cluster's nodes must have been started."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not _is_ready(self._port):
            if self.process.poll() is not None:
                problem = f"exited with status {self.process.returncode} while starting"
                raise _build_startup_error(problem, self._directory)
            if time.monotonic() > deadline:
                raise _build_startup_error(f"did not answer within {_START_TIMEOUT_SECONDS} s", self._directory)
            time.sleep(_READY_POLL_SECONDS)


@contextmanager
def run_local_broker(
    directory: Path, port: int, overrides: Mapping[str, str] = MappingProxyType({})
) -> Iterator[LocalBroker]:
    """Run one Kafka node for the duration of the block, with its data and `broker.log` in `directory`.

    A `port` of 0 selects a free port. `overrides` are broker settings that replace the defaults. Blocks until the
    broker is ready, which on first use includes downloading it. Raises `BrokerError` if the broker cannot start.
    """
    with run_local_cluster({directory: port}, overrides) as [broker]:
        yield broker


@contextmanager
def run_local_cluster(
    ports_by_directory: Mapping[Path, int], overrides: Mapping[str, str] = MappingProxyType({})
) -> Iterator[list[LocalBroker]]:
    """Run a node in each directory, like `run_local_broker`. Node ids start at 1, and every node is a controller."""
    directories = [directory.absolute() for directory in ports_by_directory]
    cluster_id = uuid.uuid4().hex[:22]
    for directory in directories:
        reject_foreign_files(directory, overrides)
    with ExitStack() as exit_stack:
        log_files = [exit_stack.enter_context(lock_log_file(directory)) for directory in directories]
        brokers = []
        with ExitStack() as reservations:
            client_ports = [reservations.enter_context(_reserve_port(port)) for port in ports_by_directory.values()]
            controller_ports = [reservations.enter_context(_reserve_port(0)) for _ in directories]
            nodes = zip(directories, log_files, client_ports, strict=True)
            for node_id, (directory, log_file, port) in enumerate(nodes, 1):
                write_config(directory, {**build_default_config(node_id, port, controller_ports), **overrides})
                if not is_formatted(directory):
                    _format_storage(cluster_id, directory, log_file)
                brokers.append(LocalBroker(directory, port, log_file, exit_stack))
        for broker in brokers:
            broker.start_process()
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers


@contextmanager
def _reserve_port(port: int) -> Iterator[int]:
    """Bind `port`, or a free port if it is 0, for the duration of the block, and yield its number."""
    if not 0 <= port <= 65535:
        raise BrokerError(f"Expected a port from 0 to 65535, got {port}.")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise BrokerError(f"Cannot listen on {HOST}:{port}: {reason}. Choose another port.") from error
    with listener:
        yield listener.getsockname()[1]


def _format_storage(cluster_id: str, directory: Path, log_file: BinaryIO) -> None:
    arguments = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", f"--config={CONFIG_FILE_NAME}"]
    with _run_java(arguments, directory, log_file) as process:
        try:
            exit_status = process.wait(_START_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            problem = f"did not format its data directory within {_START_TIMEOUT_SECONDS} s"
            raise _build_startup_error(problem, directory) from None
    if exit_status != 0:
        raise _build_startup_error("could not format its data directory", directory)


@contextmanager
def _run_java(arguments: list[str], directory: Path, log_file: BinaryIO) -> Iterator[subprocess.Popen[bytes]]:
    """Run a class from Kafka's jars in `directory`, and stop it at the end of the block."""
    command = [str(find_java()), *_JAVA_OPTIONS, "-cp", fetch_kafka_classpath(), *arguments]
    process = subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)
    try:
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_SECONDS)
        finally:  # A second Ctrl-C interrupts the wait, and must not leave the process running.
            process.kill()
            process.wait()


def _is_ready(port: int) -> bool:
    """Return whether a Metadata response lists a live broker. The port accepts connections before one does."""
    # Metadata (API 3) version 4: correlation id 0, no client id, no topics, and no automatic topic creation.
    request = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection, connection.makefile("rb") as response:
            connection.sendall(struct.pack(">i", len(request)) + request)
            _size, _correlation_id, _throttle_ms, broker_count = struct.unpack(">iiii", response.read(16))
    except OSError, struct.error:
        return False
    return broker_count > 0


def _build_startup_error(problem: str, directory: Path) -> BrokerError:
    log_path = directory / LOG_FILE_NAME
    lines = log_path.read_text(errors="replace").splitlines()
    # Stack frames are omitted, because they would displace the line with the error message.
    messages = [line[:_MAX_QUOTED_LINE_LENGTH] for line in lines if not line.startswith(("\tat ", "\t... "))]
    return BrokerError(
        "\n".join([f"Kafka {problem}. The last lines of {log_path}:", *messages[-_QUOTED_LOG_LINE_COUNT:]])
    )
