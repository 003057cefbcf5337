"""Prints the ads backtest for an 80-column terminal: the verdict, the methods, the experiments and the best rules."""

from rich.table import Table

from ...models.ads.evaluation.report_types import AdsReport, CategoryReport
from ..console import escape_control_characters, stdout
from .ads_wording import (
    METHODS,
    QUESTION,
    describe_experiments,
    describe_periods,
    format_answer,
    list_notes,
    sort_categories,
)
from .exclusions import print_exclusions
from .formatting import create_number_table, format_interval, format_number

_MAX_CATEGORIES = 5
_MAX_TARGET_SEGMENTS = 3
_MAX_AVOID_SEGMENTS = 2


def print_report(report: AdsReport) -> None:
    """Print the result of `Ads.evaluate`."""
    stdout.print(QUESTION)
    stdout.print(format_answer(report), style="bold")
    stdout.print("", _build_method_table(report), sep="\n")
    for experiment, finding in describe_experiments(report).items():
        stdout.print(f"\n{experiment}", style="bold")
        stdout.print(finding)
    for category in sort_categories(report)[:_MAX_CATEGORIES]:
        _print_category(category)
    stdout.print("", *list_notes(report), sep="\n")
    stdout.print("\nRanges are 95% intervals. For every category and segment, add --html FILE or --json.")


def _build_method_table(report: AdsReport) -> Table:
    table = create_number_table("lift of the best", "5%", "10%", "95% interval", "20%", "50%")
    for method_name, curve in report["lift"].items():
        table.add_row(
            METHODS[method_name].label,
            format_number(curve["5"]["value"], ".2f"),
            format_number(curve["10"]["value"], ".2f"),
            format_interval(curve["10"], ".2f"),
            format_number(curve["20"]["value"], ".2f"),
            format_number(curve["50"]["value"], ".2f"),
        )
    return table


def _print_category(category: CategoryReport) -> None:
    stdout.print(f"\nSegments for {escape_control_characters(category['category'])}", style="bold")
    stdout.print(describe_periods(category))
    target_segments = [segment for segment in category["segments"] if segment["verdict"] == "target"]
    avoid_segments = [segment for segment in category["segments"] if segment["verdict"] == "avoid"]
    table = create_number_table("rule", "verdict", "users", "promised", "realised")
    for segment in target_segments[:_MAX_TARGET_SEGMENTS] + avoid_segments[-_MAX_AVOID_SEGMENTS:]:
        table.add_row(
            escape_control_characters(segment["text"]),
            segment["verdict"],
            f"{segment['reach']:,}",
            format_number(segment["promised"]["value"], ".1%"),
            format_number(segment["realised"]["value"], ".1%"),
        )
    stdout.print(table if table.rows else "No segment is one to target or to avoid.")
    print_exclusions(category["exclusions"])
