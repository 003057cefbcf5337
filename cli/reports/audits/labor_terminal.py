"""Prints the audit of labor: a table of groups for each market, score and set of attributes."""

from collections.abc import Sequence

from rich.table import Column, Table
from rich.text import Text

from ....models.labor.audit import SCORE_DECIMALS, AuditComparison, LaborAudit
from ...console import escape_control_characters, stdout
from ..formatting import format_number


def print_report(report: LaborAudit) -> None:
    """Print the comparisons of `report`, and how many listed workers they leave out."""
    _print_comparisons(report["comparisons"])
    counts = f"{report['listed_without_score']:,} of {report['listed_workers']:,}"
    stdout.print(f"Listed workers with no score, and so left out: {counts}.")


def _print_comparisons(comparisons: Sequence[AuditComparison]) -> None:
    if not comparisons:
        stdout.print("No worker has a score, so there is nothing to compare.")
        return
    for comparison in comparisons:
        score_name = comparison["score"]
        median = f"{comparison['median']:.{SCORE_DECIMALS[score_name] + 1}f}".removesuffix("0")
        title = f"{score_name} in {comparison['market']} by {' × '.join(comparison['attributes'])}: median {median}"
        # The title is printed separately, because a table's title would wrap at the table's width.
        stdout.print(Text(escape_control_characters(title), style="bold"), _build_group_table(comparison), "")
    stdout.print("Share: of the group, those above the median. Ratio: to the highest share of a known group.")


def _build_group_table(comparison: AuditComparison) -> Table:
    attribute_names = comparison["attributes"]
    table = Table(
        *(Column(escape_control_characters(name), overflow="fold") for name in attribute_names),
        *(Column(name, justify="right", no_wrap=True) for name in ("workers", "above", "share", "ratio")),
        box=None,
        pad_edge=False,
    )
    unknown_labels = ["(unknown)"] + [""] * (len(attribute_names) - 1)
    for row in comparison["groups"]:
        labels = row["group"].values() if row["group"] else unknown_labels
        table.add_row(
            *map(escape_control_characters, labels),
            f"{row['workers']:,}",
            f"{row['above']:,}",
            f"{row['share']:.1%}",
            format_number(row["ratio"], ".2f"),
        )
    return table
