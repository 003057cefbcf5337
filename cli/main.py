"""The entry point of the `marketrank` command."""

from typing import Annotated

import typer

from .arguments import deployment_commands, event_commands, report_commands

app = typer.Typer(
    help="Worker ratings, ad scores and audience rules from streams of events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_module in (deployment_commands, event_commands, report_commands):
    app.add_typer(command_module.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from ..streams.version import VERSION

        typer.echo(f"marketrank {VERSION}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    app(prog_name="marketrank")
