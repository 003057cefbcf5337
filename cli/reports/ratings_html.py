"""Builds the HTML report of the ratings backtest, with the curves of the SAMSI report's figures 6 to 8."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...models.ratings.evaluation import CatalogReport, RatingsReport
from .page import render_page
from .plots import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    LinePlot,
    PlotRow,
    PlotSeries,
    RowPlot,
    build_line_plot,
    build_row_plot,
)
from .ratings_wording import METHODS, format_answer, get_estimate, list_findings, list_notes, sort_catalogs

_CUTOFF_MEASURES = {
    "satisfaction": ("Satisfaction", GREEN),
    "unhappy": ("Unhappy share", VERMILION),
    "per_user": ("Recommendations per user", BLUE),
}
"""The label and the palette index of each measure that is plotted against the cutoff."""


class _CatalogSection(NamedTuple):
    catalog: CatalogReport
    answer: str
    findings: list[str]
    error_plot: RowPlot
    cutoff_plots: dict[str, LinePlot]
    precision_plot: RowPlot


def render_html_report(report: RatingsReport, file_names: Iterable[str]) -> str:
    """Render the result of `Ratings.evaluate` with templates/ratings.jinja."""
    return render_page(
        "ratings.jinja",
        "Ratings backtest",
        file_names,
        methods=METHODS,
        notes=list_notes(report),
        catalog_sections=map(_build_catalog_section, sort_catalogs(report)),
        get_estimate=get_estimate,
    )


def _build_catalog_section(catalog: CatalogReport) -> _CatalogSection:
    error_rows = [
        PlotRow.from_method(METHODS[method_name], errors["rmse"], ".3f")
        for method_name, errors in catalog["methods"].items()
    ]
    return _CatalogSection(
        catalog=catalog,
        answer=format_answer(catalog),
        findings=list_findings(catalog),
        error_plot=build_row_plot(error_rows),
        cutoff_plots={measure: _build_cutoff_plot(catalog["curve"], measure) for measure in _CUTOFF_MEASURES},
        precision_plot=_build_precision_plot(catalog),
    )


def _build_cutoff_plot(curve: Sequence[Mapping[str, Any]], measure: str) -> LinePlot:
    """Plot `measure` against the cutoff, with the bounds of its interval if `curve` has them."""
    styles_by_field = {
        measure: _CUTOFF_MEASURES[measure],
        f"{measure}_low": ("95% low", GREY),
        f"{measure}_high": ("95% high", BLACK),
    }
    series = [
        PlotSeries(label, palette_index, [point[field] for point in curve])
        for field, (label, palette_index) in styles_by_field.items()
        if field in curve[0]
    ]
    cutoffs = [f"{point['cutoff']:g}" for point in curve]
    return build_line_plot(cutoffs, series, y_step_count=5, includes_zero=True, is_percent=measure != "per_user")


def _build_precision_plot(catalog: CatalogReport) -> RowPlot:
    points = {"At calibration": catalog["promised"], "In the test": catalog["realised"]}
    rows = [
        PlotRow.from_estimate(label, BLUE, get_estimate(point, "precision"), ".1%")
        for label, point in points.items()
        if point
    ]
    rows.append(PlotRow.from_value("Target", GREY, catalog["target"], ".1%"))
    rows.append(PlotRow.from_value("With no cutoff", GREY, catalog["liked_share"], ".1%"))
    return build_row_plot(rows, is_percent=True)
