"""Number formats and terminal tables that the backtest reports share."""

from typing import NamedTuple

from rich.table import Column, Table

from ...models.stats.bootstrap import Estimate

MISSING_VALUE = "–"


class MethodStyle(NamedTuple):
    """How the reports present one of the methods that a backtest compares."""

    label: str
    palette_index: int
    """Selects the colour and the marker in plots."""
    description: str


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1.

    >>> format_count(1200, "job")
    '1,200 jobs'
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    return MISSING_VALUE if value is None else format(value, format_spec)


def has_interval(estimate: Estimate) -> bool:
    return estimate["low"] is not None and estimate["high"] is not None


def format_interval(estimate: Estimate, format_spec: str = ".3f") -> str:
    """Return the bounds of `estimate`, or `MISSING_VALUE` if either is None.

    >>> format_interval({"value": 0.5, "low": 0.25, "high": 0.75}, ".0%")
    '25% to 75%'
    """
    if not has_interval(estimate):
        return MISSING_VALUE
    return f"{estimate['low']:{format_spec}} to {estimate['high']:{format_spec}}"


def create_number_table(label_header: str, *number_headers: str) -> Table:
    """Return an empty terminal table with one column of labels, followed by right-aligned columns."""
    number_columns = (Column(header, justify="right", no_wrap=True) for header in number_headers)
    return Table(Column(label_header, overflow="fold"), *number_columns, box=None, pad_edge=False)
