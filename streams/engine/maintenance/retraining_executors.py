"""Runs retraining tasks on a thread or in a subprocess. Run with `python -m`, this module is that subprocess."""

import asyncio
import os
import pickle
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cramjam

from ....state.store import Store
from ...config.settings import Settings
from ...monitoring.logging_setup import configure_logging
from ..domain_registry import DomainRegistry
from .retraining import RetrainedRecords, RetrainingTask, retrain_scopes

_SUBPROCESS_NICENESS = 10


class RetrainingError(Exception):
    """The retraining as a whole did not finish. A failed subprocess has written the cause to standard error."""


class RetrainingExecutor(Protocol):
    """Runs retraining tasks without blocking the event loop."""

    async def run_tasks(self, snapshot_directory: Path, tasks: list[RetrainingTask]) -> list[RetrainedRecords]:
        """Run `tasks` on the snapshot in `snapshot_directory`, and return one result for each.

        Once this returns, raises or is cancelled, nothing reads the snapshot any more.
        """
        ...


@dataclass(frozen=True)
class ThreadRetrainingExecutor:
    """Retrains on a thread, for batch commands: it has no start-up cost, and reports progress."""

    settings: Settings
    domains: DomainRegistry
    on_scope_retrained: Callable[[], None]
    """Is called on the retraining thread."""

    async def run_tasks(self, snapshot_directory: Path, tasks: list[RetrainingTask]) -> list[RetrainedRecords]:
        """Run `tasks` in order. If this is cancelled, it waits until the thread has finished its current scope."""
        is_cancelled = threading.Event()

        def finish_scope() -> None:
            if is_cancelled.is_set():
                raise RetrainingError("the retraining was cancelled")
            self.on_scope_retrained()

        def retrain_all_tasks() -> list[RetrainedRecords]:
            with Store.open_snapshot(snapshot_directory) as snapshot:
                return [
                    retrain_scopes(snapshot, task, self.settings, self.domains, snapshot_directory, finish_scope)
                    for task in tasks
                ]

        thread_task = asyncio.create_task(asyncio.to_thread(retrain_all_tasks))
        try:
            return await asyncio.shield(thread_task)
        finally:
            is_cancelled.set()
            await asyncio.gather(thread_task, return_exceptions=True)


@dataclass(frozen=True)
class ProcessRetrainingExecutor:
    """Retrains in a subprocess of low priority, for live runtimes: it never competes with queries for the GIL."""

    settings: Settings
    domains: DomainRegistry

    async def run_tasks(self, snapshot_directory: Path, tasks: list[RetrainingTask]) -> list[RetrainedRecords]:
        """Run `tasks` in a new subprocess, which exits if this is cancelled or if this process dies."""
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert child.stdin and child.stdout
        try:
            child.stdin.write(pickle.dumps((snapshot_directory, tasks, self.settings, self.domains)))
            response = await child.stdout.read()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                child.kill()
            raise
        finally:
            child.stdin.close()
            exit_status = await child.wait()
        if exit_status:
            raise RetrainingError(f"the retraining process ended with status {exit_status}")
        return [pickle.loads(cramjam.zstd.decompress(compressed)) for compressed in pickle.loads(response)]


def _run_subprocess() -> None:
    """Read the tasks from standard input, and write their results to standard output."""
    snapshot_directory, tasks, settings, domains = pickle.load(sys.stdin.buffer)
    # The parent may have died during the imports. Opening the snapshot would then write into a state directory that
    # its next owner is already cleaning, so check now instead of racing with the thread.
    if select.select([sys.stdin], [], [], 0)[0]:
        _exit_with_parent()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.nice(_SUBPROCESS_NICENESS)
    configure_logging(settings.log_format)
    with Store.open_snapshot(snapshot_directory) as snapshot:
        compressed_results = [
            _compress_result(retrain_scopes(snapshot, task, settings, domains, snapshot_directory, lambda: None))
            for task in tasks
        ]
    pickle.dump(compressed_results, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # The parent closes standard input once the output ends, which must not count as a failure.


def _compress_result(result: RetrainedRecords) -> bytes:
    """Inherited records repeat each other. Compressed, they take little memory while both processes hold them."""
    return bytes(cramjam.zstd.compress(pickle.dumps(result), level=1))


def _exit_with_parent() -> None:
    """Block until standard input is closed, which means that the parent has died, and then exit."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _run_subprocess()
