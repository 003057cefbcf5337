"""The files of one local broker: its configuration, its log and its data directory."""

import fcntl
import json
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from .program_cache import BrokerError

HOST = "127.0.0.1"
CONFIG_FILE_NAME = "broker.properties"
LOG_FILE_NAME = "broker.log"

_DATA_DIRECTORY_NAME = "data"
# The entries that an interrupted `StorageTool format` can leave, and the one in the root of a new file system.
_UNFORMATTED_NAMES = {
    "__cluster_metadata-0",
    "bootstrap.checkpoint",
    "bootstrap.checkpoint.tmp",
    "meta.properties.tmp",
    "lost+found",
}


def build_default_config(node_id: int, port: int, controller_ports: list[int]) -> dict[str, str]:
    """Return the broker settings of node `node_id`. `controller_ports` has one port for each node, in order of id."""
    node_count = len(controller_ports)
    voters = [f"{voter_id}@{HOST}:{voter_port}" for voter_id, voter_port in enumerate(controller_ports, 1)]
    return {
        "process.roles": "broker,controller",
        "node.id": str(node_id),
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller_ports[node_id - 1]}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(voters),
        "log.dirs": _DATA_DIRECTORY_NAME,  # Relative, because Kafka would split an absolute path at any comma.
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "1",
        "offsets.topic.replication.factor": str(min(3, node_count)),
        "transaction.state.log.num.partitions": str(node_count),
        "transaction.state.log.replication.factor": str(min(3, node_count)),
        "transaction.state.log.min.isr": str(min(2, node_count)),
    }


def write_config(directory: Path, config: Mapping[str, str]) -> None:
    """Write `config` as a Java properties file, whose escape sequences are those of JSON."""
    lines = [f"{key}={json.dumps(value)[1:-1]}\n" for key, value in config.items()]
    (directory / CONFIG_FILE_NAME).write_text("".join(lines))


def is_formatted(directory: Path) -> bool:
    """Return whether `StorageTool format` has completed in `directory`."""
    return (directory / _DATA_DIRECTORY_NAME / "meta.properties").exists()


def lock_log_file(directory: Path) -> BinaryIO:
    """Open the broker's log for appending, with an exclusive lock. Raises `BrokerError` if another broker holds it.

    The broker process inherits the file, so `directory` stays locked even if the broker outlives this process.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        log_file = (directory / LOG_FILE_NAME).open("ab")
    except OSError as error:
        raise BrokerError(f"Cannot keep a broker's data in {directory}: {error.strerror}.") from error
    try:
        fcntl.flock(log_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log_file.close()
        raise BrokerError(
            f"{directory} is in use by another broker. Stop that one, or choose another directory."
        ) from None
    return log_file


def reject_foreign_files(directory: Path, overrides: Mapping[str, str]) -> None:
    """Raise `BrokerError` if the broker would change a file of the user's. Kafka deletes files in `data`."""
    config_path = directory / CONFIG_FILE_NAME
    data_directory = directory / _DATA_DIRECTORY_NAME
    if not _has_content(config_path):
        # The configuration is written first, so without it no other file can be the broker's.
        foreign_paths = list(filter(_has_content, (directory / LOG_FILE_NAME, data_directory)))
    elif not _is_generated_config(config_path, overrides):
        foreign_paths = [config_path]
    elif _has_content(data_directory) and not is_formatted(directory):
        foreign_paths = [path for path in data_directory.iterdir() if path.name not in _UNFORMATTED_NAMES]
    else:
        foreign_paths = []
    if foreign_paths:
        raise BrokerError(
            f"{foreign_paths[0]} was not written by this broker, which would change it. "
            "Move it, or choose another directory."
        )


def _has_content(path: Path) -> bool:
    if path.is_dir():
        return any(child.name != "lost+found" for child in path.iterdir())
    return path.exists() and path.stat().st_size > 0


def _is_generated_config(path: Path, overrides: Mapping[str, str]) -> bool:
    """Return whether the file has the keys of `build_default_config` in order, followed only by keys of `overrides`."""
    if not path.is_file():
        return False
    keys = [line.partition("=")[0] for line in path.read_text(errors="replace").splitlines()]
    default_keys = list(build_default_config(1, 0, [0]))
    return keys[: len(default_keys)] == default_keys and overrides.keys() >= set(keys[len(default_keys) :])
