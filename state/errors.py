"""The errors of stored state."""

from pathlib import Path

_WORKER_OWNER_PREFIX = "a worker of "
_WORKER_RECOVERY = (
    "move the directory away and start the worker again, which restores its shards from the journal on Kafka"
)
_EMBEDDED_RECOVERY = (
    "keep the directory, which is the only copy of its events. Restore a backup, or replay an export or the original "
    "files into a new --state"
)


class StateError(Exception):
    """The stored state cannot be used. Retrying does not help, and the message says how to recover."""


class DamagedStoreError(StateError):
    """A file of the database is missing or corrupt. The recovery step depends on the `owner`, if that is known."""

    def __init__(self, state_directory: Path, owner: str | None, cause: object) -> None:
        if not owner:
            recovery = f"For a worker, {_WORKER_RECOVERY}. For replay and serve, {_EMBEDDED_RECOVERY}"
        elif owner.startswith(_WORKER_OWNER_PREFIX):
            recovery = f"To recover, {_WORKER_RECOVERY}"
        else:
            recovery = f"To recover, {_EMBEDDED_RECOVERY}. docs/data.md describes what can be salvaged"
        cause_line = " ".join(str(cause).split()).removesuffix(".")  # RocksDB's messages may span lines.
        super().__init__(f"the state in {state_directory} is damaged: {cause_line}. {recovery}")
