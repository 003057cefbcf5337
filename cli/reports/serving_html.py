"""Builds the HTML report of the serving backtest."""

from collections.abc import Iterable
from typing import NamedTuple

from ...models.serving.evaluation import LogitRecord, PlacementReport, ServingReport
from ..console import escape_control_characters
from .page import render_page
from .plots import GREEN, GREY, VERMILION, PlotRow, RowPlot, build_row_plot
from .serving_wording import (
    METHODS,
    QUESTION,
    describe_logit,
    describe_skipped_placements,
    format_answer,
    format_policy_cells,
    format_summary,
    list_notes,
    sort_placements,
)

_MAX_PLOTTED_TERMS = 12


class _PlacementSection(NamedTuple):
    placement: PlacementReport
    answer: str
    summary: str
    notes: list[str]
    click_rate_plot: RowPlot
    logit_note: str
    term_plot: RowPlot


def render_html_report(report: ServingReport, file_names: Iterable[str]) -> str:
    """Render the result of `Serving.evaluate` with templates/serving.jinja."""
    return render_page(
        "serving.jinja",
        "Serving replay",
        file_names,
        question=QUESTION,
        methods=METHODS,
        placement_sections=map(_build_placement_section, sort_placements(report)),
        skipped_notes=describe_skipped_placements(report),
        format_policy_cells=format_policy_cells,
    )


def _build_placement_section(placement: PlacementReport) -> _PlacementSection:
    return _PlacementSection(
        placement=placement,
        answer=format_answer(placement),
        summary=format_summary(placement),
        notes=list_notes(placement),
        click_rate_plot=_build_click_rate_plot(placement),
        logit_note=describe_logit(placement["logit"]),
        term_plot=_build_term_plot(placement["logit"]),
    )


def _build_click_rate_plot(placement: PlacementReport) -> RowPlot:
    rows = [PlotRow.from_estimate("As logged", GREY, placement["logged_ctr"], ".2%")]
    for policy_name, policy in placement["policies"].items():
        if policy["verdict"]:
            rows.append(PlotRow.from_method(METHODS[policy_name], policy["ctr"], ".2%"))
    return build_row_plot(rows, includes_zero=True, is_percent=True)


def _build_term_plot(logit: LogitRecord) -> RowPlot:
    rows = []
    for term in logit["terms"][:_MAX_PLOTTED_TERMS]:
        palette_index = GREEN if term["effect"] > 0 else VERMILION
        rows.append(PlotRow.from_value(escape_control_characters(term["text"]), palette_index, term["effect"], "+.3f"))
    return build_row_plot(rows, includes_zero=True)
