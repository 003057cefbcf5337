"""`serve` and `worker`: run the embedded or the Kafka runtime with its web server, until a signal stops it."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

from ...streams.config.settings import Settings
from ...streams.domains import create_registry, get_route_installers
from ...streams.engine.embedded_runtime import EmbeddedRuntime, open_store
from ...streams.engine.runtime import Runtime
from ...streams.engine.warm_up import warm_up_kernels
from ...streams.monitoring.watchdog import StalledError
from ...streams.web.server import run_server
from ..errors import EXIT_OK, EXIT_PROBLEMS_FOUND

_THREAD_JOIN_TIMEOUT_SECONDS = 3


def run_embedded(state_directory: Path, port: int, settings: Settings) -> None:
    """Accept events and answer queries over HTTP, with RocksDB as the only store."""
    _install_startup_signal_handler()
    registry = create_registry(settings)
    with open_store(state_directory) as store:
        runtime = EmbeddedRuntime(store, settings, registry)
        warm_up_kernels(store, settings, registry)
        _serve_runtime(runtime, port)


def run_worker(
    brokers: str, state_directory: Path, port: int, settings: Settings, *, skip_deleted: bool = False
) -> None:
    """Run a Kafka worker. With `skip_deleted`, it continues past input that Kafka deleted before it was read."""
    from ...streams.kafka.client.cluster import Cluster
    from ...streams.kafka.worker import Worker, open_worker_store

    cluster = Cluster(brokers, settings, create_registry(settings))
    _install_startup_signal_handler()
    with open_worker_store(state_directory, cluster) as store:
        _serve_runtime(Worker(store, settings, cluster, skip_deleted=skip_deleted), port)


def _serve_runtime(runtime: Runtime, port: int) -> None:
    # Closing the loop joins its threads. A compaction or a scope rebuild on a thread cannot be interrupted, and the
    # state is consistent without it, so the process exits after a timeout.
    exit_timer = threading.Timer(_THREAD_JOIN_TIMEOUT_SECONDS, os._exit, [EXIT_OK])
    try:
        with asyncio.Runner() as runner:
            runner.run(run_server(runtime, get_route_installers(), port))
            exit_timer.start()
    except StalledError:
        sys.exit(EXIT_PROBLEMS_FOUND)
    finally:
        exit_timer.cancel()


def _install_startup_signal_handler() -> None:
    """Make SIGTERM exit with status 0 until `run_server` installs its own handlers."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_OK))
