"""Terminal output: the two consoles, progress bars, and escaping of untrusted text."""

import msgspec
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Ids come from users, so no text is interpreted as markup.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def create_progress_bars() -> Progress:
    """Return a progress display on standard error. It is disabled unless that is a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
    )


def print_json(value: object) -> None:
    """Print `value` as indented JSON on standard output."""
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_notice(text: str) -> None:
    """Print one line on standard error. `text` may contain ids and file names, so it is escaped."""
    stderr.print(escape_control_characters(text))


def escape_control_characters(text: str) -> str:
    r"""Replace unprintable characters with escape sequences, so that `text` cannot control the terminal.

    >>> print(escape_control_characters("a\x1b[2J"))
    a\x1b[2J
    """
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
