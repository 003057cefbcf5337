"""Prints the features that the protected-attribute policy excluded, and the reasons."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..console import escape_control_characters, stdout

_MAX_PRINTED_EXCLUSIONS = 10


def format_exclusion_label(exclusion: Mapping[str, Any]) -> str:
    level = exclusion["level"]
    return exclusion["feature"] if level is None else f"{exclusion['feature']} has {level}"


def print_exclusions(exclusions: Sequence[Mapping[str, Any]]) -> None:
    """Print a line for each of the first entries of a record's `exclusions`."""
    for exclusion in exclusions[:_MAX_PRINTED_EXCLUSIONS]:
        line = f"Never used: {format_exclusion_label(exclusion)} ({exclusion['reason']})"
        stdout.print(escape_control_characters(line))
    if len(exclusions) > _MAX_PRINTED_EXCLUSIONS:
        stdout.print(f"Never used: {len(exclusions) - _MAX_PRINTED_EXCLUSIONS} more")
