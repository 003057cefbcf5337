"""The commands that run and administer a deployment."""

from pathlib import Path
from typing import Annotated

import typer

from .options import BrokersOption, ConfigOption, PortOption, SetOption, StateOption

commands = typer.Typer()
WEB_PORT = 8066
KAFKA_PORT = 9092

OptionalStateOption = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", help="A state directory that is not in use.")
]
OptionalBrokersOption = Annotated[
    str | None, typer.Option("--brokers", metavar="LIST", help="Or a deployment's Kafka brokers.")
]


@commands.command()
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Keep the dashboard up afterwards.")] = False,
    kafka: Annotated[bool, typer.Option("--kafka", help="Run it all through a local Kafka broker.")] = False,
    port: PortOption = WEB_PORT,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Simulate labor and ads, and print the top workers and the segments."""
    from ..commands.demo import run_demo
    from ..session import open_session

    with open_session(config, set_) as settings:
        run_demo(settings, port if serve else None, uses_kafka=kafka)


@commands.command()
def serve(state: StateOption, port: PortOption = WEB_PORT, config: ConfigOption = None, set_: SetOption = None) -> None:
    """Take events and answer queries over HTTP, without Kafka."""
    from ..commands.serve import run_embedded
    from ..session import open_session

    with open_session(config, set_) as settings:
        run_embedded(state, port, settings)


@commands.command()
def worker(
    brokers: BrokersOption,
    state: StateOption,
    port: PortOption = WEB_PORT,
    skip_deleted: Annotated[
        bool, typer.Option("--skip-deleted-input", help="Go on past input that Kafka deleted unread.")
    ] = False,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Score the events on Kafka. Creates missing topics. Run more workers to scale."""
    from ..commands.serve import run_worker
    from ..session import open_session

    with open_session(config, set_) as settings:
        run_worker(brokers, state, port, settings, skip_deleted=skip_deleted)


@commands.command()
def broker(
    state: StateOption, port: PortOption = KAFKA_PORT, config: ConfigOption = None, set_: SetOption = None
) -> None:
    """Run a real single-node Kafka on loopback, for trying and testing."""
    from ..commands.broker import run_broker
    from ..session import open_session

    with open_session(config, set_):
        run_broker(state, port)


@commands.command()
def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory for the files.")],
    state: OptionalStateOption = None,
    brokers: OptionalBrokersOption = None,
    subject: Annotated[
        str | None, typer.Option(metavar="KIND", help="Only one worker, employer, user or bidder.")
    ] = None,
    id_: Annotated[str | None, typer.Option("--id", metavar="ID", help="The id of that subject.")] = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Write the stored events as files, which replay and send take again."""
    from ..commands.export import run_export
    from ..session import open_session

    with open_session(config, set_) as settings:
        raise typer.Exit(run_export(state, brokers, out, subject, id_, settings))


@commands.command()
def purge(
    domain: Annotated[str, typer.Argument(metavar="DOMAIN", help="labor, ads, serving, ratings or bids.")],
    scope: Annotated[str, typer.Argument(metavar="SCOPE", help="The market, category, placement, catalog or keyword.")],
    state: OptionalStateOption = None,
    brokers: OptionalBrokersOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Drop one scope's events and outputs for good, so that a bad backfill can be sent again."""
    from ..commands.purge import run_purge
    from ..session import open_session

    with open_session(config, set_) as settings:
        run_purge(domain, scope, state, brokers, settings, needs_confirmation=not yes)


@commands.command()
def doctor(brokers: BrokersOption, config: ConfigOption = None, set_: SetOption = None) -> None:
    """Check a cluster's connection, permissions and topics, and say what to change.

    Changes nothing itself. Exits 0 if all is well, 1 if there is something to fix, and 2 if it cannot connect.
    """
    from ..commands.doctor import run_doctor
    from ..session import open_session

    with open_session(config, set_) as settings:
        raise typer.Exit(run_doctor(brokers, settings))
