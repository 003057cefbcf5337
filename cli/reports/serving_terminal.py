"""Prints the serving backtest for an 80-column terminal: each placement's verdict, policies, terms and exclusions."""

from rich.table import Table

from ...models.serving.evaluation import PlacementReport, ServingReport
from ..console import escape_control_characters, stdout
from .exclusions import print_exclusions
from .formatting import create_number_table, format_interval, format_number
from .serving_wording import (
    METHODS,
    QUESTION,
    describe_logit,
    describe_skipped_placements,
    format_answer,
    format_policy_cells,
    format_summary,
    list_interactions,
    list_notes,
    sort_placements,
)

_MAX_PLACEMENTS = 5
_MAX_TERMS = 5


def print_report(report: ServingReport) -> None:
    """Print the result of `Serving.evaluate`."""
    stdout.print(QUESTION)
    for placement in sort_placements(report)[:_MAX_PLACEMENTS]:
        _print_placement(placement)
    hint = "For every placement and term, add --html FILE or --json."
    stdout.print("", *describe_skipped_placements(report), hint, sep="\n")


def _print_placement(placement: PlacementReport) -> None:
    logit = placement["logit"]
    stdout.print(f"\nPlacement {escape_control_characters(placement['placement'])}", style="bold")
    stdout.print(format_answer(placement), style="bold")
    stdout.print(format_summary(placement))
    stdout.print("", _build_policy_table(placement), "", *list_notes(placement), "", describe_logit(logit), sep="\n")
    term_table = create_number_table("interaction", "effect")
    for term in list_interactions(logit)[:_MAX_TERMS]:
        term_table.add_row(escape_control_characters(term["text"]), f"{term['effect']:+.3f}")
    if term_table.rows:
        stdout.print(term_table)
    print_exclusions(placement["exclusions"])


def _build_policy_table(placement: PlacementReport) -> Table:
    table = create_number_table("policy", "click rate", "95% interval", "IPS", "effective size", "verdict")
    logged_rate = placement["logged_ctr"]
    table.add_row("As logged", format_number(logged_rate["value"], ".2%"), format_interval(logged_rate, ".2%"))
    for policy_name, policy in placement["policies"].items():
        table.add_row(
            METHODS[policy_name].label,
            format_number(policy["ctr"]["value"], ".2%"),
            format_interval(policy["ctr"], ".2%"),
            *format_policy_cells(policy),
        )
    return table
