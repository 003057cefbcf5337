"""Builds the HTML report of the labor backtest, with the plots of the thesis's section 2.4."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from ...models.labor.evaluation import LaborBreakdownGroup, LaborReport
from ...models.stats.bootstrap import Estimate
from .labor_wording import (
    MAIN_METHODS,
    METHODS,
    QUESTION,
    build_verdict,
    describe_omitted_jobs,
    describe_test_set,
    format_group_name,
)
from .page import render_page
from .plots import (
    GREY,
    LinePlot,
    PlotRow,
    PlotSeries,
    RowPlot,
    build_bar_plot,
    build_line_plot,
    build_row_plot,
    compute_row_scale,
)

_INITIALLY_HIDDEN_METHODS = ("unweighted", "literal")  # Their lines usually overlap WorkerRank's.


class _GroupPanel(NamedTuple):
    name: str
    group: LaborBreakdownGroup
    plot: RowPlot


class _BreakdownSection(NamedTuple):
    column: str
    note: str
    panels: list[_GroupPanel]


def render_html_report(report: LaborReport, file_names: Iterable[str]) -> str:
    """Render the result of `Labor.evaluate` with templates/labor.jinja."""
    curves = {measure: _select_measure(report, measure) for measure in ("map_at_k", "lift", "cold_start")}
    return render_page(
        "labor.jinja",
        "Labor backtest",
        file_names,
        report=report,
        question=QUESTION,
        verdict=build_verdict(report),
        test_set_note=describe_test_set(report),
        methods={method_name: METHODS[method_name] for method_name in report["methods"]},
        row_plots=_build_row_plots(report),
        curves=curves,
        line_plots={
            measure: _build_curve_plot(curves[measure], is_percent=measure == "cold_start") for measure in curves
        },
        breakdowns=[_build_breakdown_section(report, column) for column in report["breakdowns"]],
    )


def _build_row_plots(report: LaborReport) -> dict[str, RowPlot]:
    gains = _select_measure(report, "map_over_stars")
    del gains["stars"]
    return {
        "map_over_stars": build_row_plot(_build_method_rows(gains, "+.3f"), includes_zero=True),
        "map": build_row_plot(_build_method_rows(_select_measure(report, "map"), ".3f")),
        "top_1": build_row_plot(_build_method_rows(_select_measure(report, "top_1"), ".1%"), is_percent=True),
        "coverage": build_bar_plot(_build_method_rows(_select_measure(report, "coverage"), ".1%")),
        "actions": _build_action_plot(report["actions"]),
    }


def _build_action_plot(counts_by_action: dict[str, int]) -> RowPlot:
    total_count = sum(counts_by_action.values())
    rows = []
    for action, count in reversed(counts_by_action.items()):
        row = PlotRow.from_value(action, GREY, count / total_count if total_count else None, ".1%")
        rows.append(row._replace(value_text=f"{row.value_text} ({count:,})"))
    return build_bar_plot(rows)


def _build_curve_plot(curves: Mapping[str, Mapping[str, Estimate]], *, is_percent: bool) -> LinePlot:
    series = [
        PlotSeries(
            METHODS[method_name].label,
            METHODS[method_name].palette_index,
            [estimate["value"] for estimate in curve.values()],
            is_visible=method_name not in _INITIALLY_HIDDEN_METHODS,
        )
        for method_name, curve in curves.items()
    ]
    return build_line_plot(curves["random"].keys(), series, is_percent=is_percent)


def _build_breakdown_section(report: LaborReport, column: str) -> _BreakdownSection:
    """Return a panel for each value of `column`. All panels share one scale."""
    groups = report["breakdowns"][column]
    rows_by_group = [
        _build_method_rows({method_name: group["map"][method_name] for method_name in MAIN_METHODS}, ".3f")
        for group in groups
    ]
    scale = compute_row_scale(chain.from_iterable(rows_by_group))
    panels = [
        _GroupPanel(format_group_name(group), group, RowPlot(rows, scale))
        for group, rows in zip(groups, rows_by_group, strict=True)
    ]
    return _BreakdownSection(column, describe_omitted_jobs(groups, report), panels)


def _select_measure(report: LaborReport, measure: str) -> dict[str, Any]:
    """Return the estimate or the curve named `measure`, by method name."""
    return {method_name: measures[measure] for method_name, measures in report["methods"].items()}


def _build_method_rows(estimates: Mapping[str, Estimate], format_spec: str) -> list[PlotRow]:
    return [
        PlotRow.from_method(METHODS[method_name], estimate, format_spec) for method_name, estimate in estimates.items()
    ]
