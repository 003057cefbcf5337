"""Counts rejected records by cause, for `validate` and `dead-letters`."""

from collections.abc import Iterable
from typing import TypedDict

from ...streams.inputs.dead_letters import get_rejection_cause
from ..console import escape_control_characters, stdout

type RecordLocation = int | tuple[str | int, ...]
"""A line number, or the `source` of a dead letter."""

_MAX_LOCATIONS = 10


class CauseSummary(TypedDict):
    """The rejections that have one cause, as `validate --json` prints them."""

    cause: str
    count: int
    example: str
    """The full reason of the first rejection."""
    first: list[RecordLocation]
    """The locations of the first rejections."""


class RejectionCauses:
    """Groups rejections by `get_rejection_cause` of their reason."""

    def __init__(self) -> None:
        self._summaries_by_cause: dict[str, CauseSummary] = {}

    @property
    def rejected_count(self) -> int:
        return sum(summary["count"] for summary in self._summaries_by_cause.values())

    def add_rejection(self, reason: str, location: RecordLocation) -> None:
        cause = get_rejection_cause(reason)
        summary = self._summaries_by_cause.setdefault(
            cause, {"cause": cause, "count": 0, "example": reason, "first": []}
        )
        summary["count"] += 1
        if len(summary["first"]) < _MAX_LOCATIONS:
            summary["first"].append(location)

    def list_causes(self) -> list[CauseSummary]:
        """Return the summaries by descending count."""
        return sorted(self._summaries_by_cause.values(), key=lambda summary: -summary["count"])


def print_causes(summaries: Iterable[CauseSummary], location_prefix: str) -> None:
    """Print two lines for each cause: its count and example, and `location_prefix` followed by its first locations."""
    for summary in summaries:
        locations = list(map(_format_location, summary["first"]))
        if summary["count"] > len(locations):
            locations.append("…")
        stdout.print(escape_control_characters(f"{summary['count']:>9,}  {summary['example']}"), soft_wrap=True)
        stdout.print(escape_control_characters(f"{'':11}{location_prefix} {', '.join(locations)}"), soft_wrap=True)


def _format_location(location: RecordLocation) -> str:
    return ":".join(map(str, location)) if isinstance(location, tuple) else str(location)
