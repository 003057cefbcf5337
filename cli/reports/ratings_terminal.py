"""Prints the ratings backtest for an 80-column terminal: each catalog's verdict, methods and cutoffs."""

from rich.table import Table

from ...models.ratings.evaluation import CatalogReport, RatingsReport
from ..console import escape_control_characters, stdout
from .formatting import create_number_table, format_interval, format_number
from .ratings_wording import METHODS, format_answer, get_estimate, list_findings, list_notes, sort_catalogs

_MAX_CATALOGS = 5


def print_report(report: RatingsReport) -> None:
    """Print the result of `Ratings.evaluate`."""
    for catalog in sort_catalogs(report)[:_MAX_CATALOGS]:
        stdout.print(f"Catalog {escape_control_characters(catalog['catalog'])}")
        stdout.print(format_answer(catalog), style="bold")
        stdout.print(
            *list_findings(catalog), "", _build_method_table(catalog), "", _build_cutoff_table(catalog), sep="\n"
        )
    stdout.print(*list_notes(report), "For every catalog and the plots, add --html FILE or --json.", sep="\n")


def _build_method_table(catalog: CatalogReport) -> Table:
    table = create_number_table("method", "RMSE", "95% interval", "MAE", "RMSE over live")
    for method_name, errors in catalog["methods"].items():
        table.add_row(
            METHODS[method_name].label,
            format_number(errors["rmse"]["value"]),
            format_interval(errors["rmse"]),
            format_number(errors["mae"]["value"]),
            "" if method_name == "live" else format_interval(errors["rmse_over_live"], "+.3f"),
        )
    return table


def _build_cutoff_table(catalog: CatalogReport) -> Table:
    table = create_number_table("cutoff", "pairs", "per user", "satisfaction", "95% interval", "unhappy")
    for point in catalog["curve"]:
        table.add_row(
            f"{point['cutoff']:g}",
            f"{point['pairs']:,}",
            f"{point['per_user']:.2f}",
            f"{point['satisfaction']:.1%}",
            format_interval(get_estimate(point, "satisfaction"), ".1%"),
            f"{point['unhappy']:.1%}",
        )
    return table
