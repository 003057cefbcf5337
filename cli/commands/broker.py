"""`broker`: runs a local single-node Kafka in the foreground."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...streams.kafka.admin.local_broker import BrokerError, LocalBroker, run_local_broker
from ..console import stdout
from ..errors import CommandError


@contextmanager
def start_broker(broker_directory: Path, port: int) -> Iterator[LocalBroker]:
    """Run a broker for the duration of the block. Raises `CommandError` if it cannot start."""
    try:
        with run_local_broker(broker_directory, port) as broker:
            yield broker
    except BrokerError as error:
        raise CommandError(str(error)) from None


def run_broker(broker_directory: Path, port: int) -> None:
    """Run a broker until Ctrl-C or SIGTERM. Raises `CommandError` if it exits by itself."""
    with suppress(KeyboardInterrupt), start_broker(broker_directory, port) as broker:
        stdout.print(f"Kafka is ready at {broker.address}. Press Ctrl-C to stop it.", soft_wrap=True)
        exit_status = broker.process.wait()
        raise CommandError(f"Kafka ended with status {exit_status}; its log is in {broker_directory}")
