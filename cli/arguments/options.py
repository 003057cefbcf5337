"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, as TOML.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")
]
FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="CSV, TSV, JSON Lines or Parquet, gzipped or not. A pattern, or - for standard input."
    ),
]
SourceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Read the files through this source of the settings.")
]
KindOption = Annotated[str | None, typer.Option(metavar="TOPIC", help="The kind of event, if the columns do not tell.")]
StateOption = Annotated[Path, typer.Option(metavar="DIR", help="The state directory. It is created if it is missing.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free port.")]
BrokersOption = Annotated[str, typer.Option(metavar="LIST", help="Kafka brokers, as host:port with commas between.")]
SeedOption = Annotated[int, typer.Option(min=0, metavar="S")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
