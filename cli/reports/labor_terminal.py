"""Prints the labor backtest for an 80-column terminal: the verdict, each method's main measures, and the breakdowns."""

from rich.table import Table

from ...models.labor.evaluation import LaborBreakdownGroup, LaborReport
from ..console import escape_control_characters, stdout
from .formatting import create_number_table, format_interval, format_number
from .labor_wording import (
    MAIN_METHODS,
    METHODS,
    QUESTION,
    build_verdict,
    describe_omitted_jobs,
    describe_test_set,
    format_group_name,
)

_MEASURE_LEGEND = """\
MAP       1 if every job's hires are ranked first
top-1     how often the applicant ranked first was hired
AUC       the chance that a hire is ranked above a rival who was not hired
lift 10%  the hire rate of the top tenth of applications, over that of all
coverage  the share of applications whose worker the method knew anything of"""


def print_report(report: LaborReport) -> None:
    """Print the result of `Labor.evaluate`."""
    verdict = build_verdict(report)
    stdout.print(QUESTION)
    stdout.print(verdict.answer, style="bold")
    stdout.print("", *verdict.findings, "", verdict.caveat, "", sep="\n")
    stdout.print(_build_method_table(report), "", _MEASURE_LEGEND, "", describe_test_set(report), sep="\n")
    for column, groups in report["breakdowns"].items():
        stdout.print(f"\nMAP by {escape_control_characters(column)}", style="bold")
        stdout.print(_build_breakdown_table(groups))
        if note := describe_omitted_jobs(groups, report):
            stdout.print(note)
    stdout.print("\nRanges are 95% intervals. For every measure, add --html FILE or --json.")


def _build_method_table(report: LaborReport) -> Table:
    table = create_number_table("method", "MAP", "95% interval", "top-1", "AUC", "lift 10%", "coverage")
    for method_name, measures in report["methods"].items():
        table.add_row(
            METHODS[method_name].label,
            format_number(measures["map"]["value"]),
            format_interval(measures["map"]),
            format_number(measures["top_1"]["value"], ".1%"),
            format_number(measures["auc"]["value"]),
            format_number(measures["lift"]["10"]["value"], ".2f"),
            format_number(measures["coverage"]["value"], ".1%"),
        )
    return table


def _build_breakdown_table(groups: list[LaborBreakdownGroup]) -> Table:
    table = create_number_table("value", "jobs", *(METHODS[method_name].label for method_name in MAIN_METHODS))
    for group in groups:
        map_cells = (format_number(group["map"][method_name]["value"]) for method_name in MAIN_METHODS)
        table.add_row(format_group_name(group), f"{group['jobs']:,}", *map_cells)
    return table
