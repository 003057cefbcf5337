"""The setup and the error handling that every command shares."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from ..state.errors import StateError
from ..streams.config.settings import Settings, SettingsError
from ..streams.domains import load_settings
from ..streams.monitoring.logging_setup import configure_logging
from .console import stderr
from .errors import EXIT_ERROR, CommandError

# Batches allocate many short-lived objects and no cycles, so the default threshold would collect far too often.
_GC_THRESHOLDS = (200_000, 10, 10)
# With the default, a thread that runs Python code delays the event loop by 5 ms each time that the loop needs the GIL.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0003


@contextmanager
def open_session(config_path: Path | None, assignments: list[str] | None) -> Iterator[Settings]:
    """Configure the process and its logging, and yield the settings from `--config`, the environment and `--set`.

    An expected error in the block is printed as one line, or logged if the log format is JSON, and the command exits
    with `EXIT_ERROR`. SIGTERM raises `KeyboardInterrupt`, so that cleanup code runs.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(*_GC_THRESHOLDS)
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    is_json_log = False
    try:
        settings = load_settings(config_path, os.environ, assignments or [])
        configure_logging(settings.log_format)
        is_json_log = settings.log_format == "json"
        yield settings
    except (CommandError, SettingsError, StateError, OSError) as error:
        if is_json_log:
            logging.getLogger("marketrank").critical("%s", error)
        else:
            stderr.print(f"marketrank: {error}")
        raise typer.Exit(EXIT_ERROR) from None


def require_state_or_brokers(state_directory: Path | None, brokers: str | None) -> None:
    """Raise `CommandError` unless exactly one of `--state` and `--brokers` was given."""
    if (state_directory is None) == (brokers is None):
        raise CommandError("give either --state or --brokers")
