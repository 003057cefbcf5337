"""The commands that read and write events."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import (
    BrokersOption,
    ConfigOption,
    FilesArgument,
    JsonOption,
    KindOption,
    SeedOption,
    SetOption,
    SourceOption,
    StateOption,
)

if TYPE_CHECKING:
    from ...streams.config.settings import Settings
    from ..inputs.input_reader import InputReader

commands = typer.Typer()
dead_letter_commands = typer.Typer(help="List refused records, and re-drive them after a fix.", no_args_is_help=True)
commands.add_typer(dead_letter_commands, name="dead-letters")

ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Only dead letters whose reason has this text.")]
TopicOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only dead letters from this topic, by its full name.")
]


class OutputFormat(StrEnum):
    """The choices of `replay --format`."""

    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


@commands.command()
def replay(
    files: FilesArgument,
    state: StateOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where each output is written.")],
    format_: Annotated[
        OutputFormat, typer.Option("--format", help="The format of the output files.")
    ] = OutputFormat.jsonl,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Add events from files to a state, settle, and write every output.

    Exits 3 if some rows or files were refused, and 2 if all were.
    """
    from ..commands.replay import run_replay

    with _open_input(files, kind, source, config, set_) as (reader, settings):
        raise typer.Exit(run_replay(reader, state, out, format_.value, settings))


@commands.command()
def send(
    files: FilesArgument,
    brokers: BrokersOption,
    create: Annotated[bool, typer.Option("--create", help="Allow an app_id with which no worker has run yet.")] = False,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Produce events from files to the input topics. Exits as replay does."""
    from ..commands.send import run_send

    with _open_input(files, kind, source, config, set_) as (reader, settings):
        raise typer.Exit(run_send(reader, brokers, settings, create=create))


@commands.command()
def validate(
    files: FilesArgument,
    kind: KindOption = None,
    source: SourceOption = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Say what would be taken from files and what refused, by cause and row. Exits as replay does."""
    from ..commands.validate import run_validate

    with _open_input(files, kind, source, config, set_) as (reader, _):
        raise typer.Exit(run_validate(reader, json=json))


@commands.command()
def schema(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One input or output.")] = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Print the JSON Schema of every input and output, or of one."""
    from ..commands.schema import print_schema
    from ..session import open_session

    with open_session(config, set_):
        print_schema(name)


@dead_letter_commands.command("list")
def list_dead_letters(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The dead-letters.jsonl of a replay.")] = None,
    brokers: Annotated[str | None, typer.Option(metavar="LIST", help="Read them from Kafka instead.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Withhold from FILE the people who are erased in this state.")
    ] = None,
    reason: ReasonOption = "",
    topic: TopicOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print the dead letters, as JSON Lines.")] = False,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Count the dead letters by cause."""
    from ..commands.dead_letters import build_dead_letter_predicate, run_list
    from ..session import open_session

    with open_session(config, set_) as settings:
        run_list(file, brokers, build_dead_letter_predicate(reason, topic), settings, json=json, state_directory=state)


@dead_letter_commands.command()
def redrive(
    brokers: BrokersOption,
    reason: ReasonOption = "",
    topic: TopicOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and write nothing.")] = False,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Take in the dead letters that these settings accept. The others stay as they are. Exits as replay does."""
    from ..commands.dead_letters import build_dead_letter_predicate, run_redrive
    from ..session import open_session

    with open_session(config, set_) as settings:
        raise typer.Exit(run_redrive(brokers, build_dead_letter_predicate(reason, topic), settings, dry_run=dry_run))


@commands.command()
def simulate(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="labor, ads, serving, ratings or bids.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file, with or without .gz.")
    ],
    events: Annotated[int, typer.Option(min=1, metavar="N")] = 100_000,
    seed: SeedOption = 0,
    reviews: Annotated[Path | None, typer.Option(metavar="FILE", help="For labor, also write reviews.")] = None,
    truth: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the true parameters, as JSON.")] = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Write synthetic events with planted truth."""
    from ..commands.simulate import write_simulation
    from ..session import open_session

    with open_session(config, set_):
        write_simulation(kind, events, seed, out, reviews, truth)


@contextmanager
def _open_input(
    files: list[Path],
    topic: str | None,
    source_name: str | None,
    config_path: Path | None,
    assignments: list[str] | None,
) -> Iterator[tuple[InputReader, Settings]]:
    """Open a session, and yield a reader for `files` together with the settings."""
    from ...streams.domains import create_registry
    from ..inputs.input_reader import InputReader
    from ..session import open_session

    with open_session(config_path, assignments) as settings:
        yield InputReader(files, topic, settings, create_registry(settings), source_name=source_name), settings
