"""Builds the HTML report of the ads backtest, with each category's tree and the plots of the thesis's section 3.4."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...models.ads.evaluation.report_types import AdsReport, AvoidReport, CategoryReport, LiftCurve, SegmentReport
from ..console import escape_control_characters
from .ads_wording import (
    METHODS,
    QUESTION,
    describe_experiments,
    describe_periods,
    format_answer,
    list_notes,
    sort_categories,
)
from .page import render_page
from .plots import BLUE, GREEN, GREY, VERMILION, LinePlot, PlotRow, PlotSeries, RowPlot, build_bar_plot, build_line_plot

type _LiftCurves = Mapping[str, LiftCurve]
"""By method name."""

_VERDICT_PALETTE_INDICES = {"target": GREEN, "avoid": VERMILION, "neutral": GREY}
_METHODS_WITH_REPUTATION = {"without_reputation": "rules", "served_without_reputation": "served"}
"""For each method that ignores reputation, the equivalent method that uses it."""


class _LiftFigure(NamedTuple):
    curves: _LiftCurves
    column_names: list[str]
    plot: LinePlot


class _RankedSegment(NamedTuple):
    rank: int
    segment: SegmentReport


class _TreeBranch(NamedTuple):
    """One side of a split. It has either `children` or a `leaf`."""

    condition: str
    children: list[_TreeBranch]
    leaf: _RankedSegment | None


class _CategorySection(NamedTuple):
    category: CategoryReport
    period_note: str
    lift: _LiftFigure
    importance_plot: RowPlot
    tree: list[_TreeBranch]


def render_html_report(report: AdsReport, file_names: Iterable[str]) -> str:
    """Render the result of `Ads.evaluate` with templates/ads.jinja."""
    experiment_curves = dict(report["refinement"]["lift"])
    if cold_start := report["cold_start"]:
        experiment_curves["cold_start"] = cold_start["lift"]
    return render_page(
        "ads.jinja",
        "Ads backtest",
        file_names,
        report=report,
        question=QUESTION,
        answer=format_answer(report),
        findings=describe_experiments(report),
        notes=list_notes(report),
        methods=METHODS,
        verdict_palette_indices=_VERDICT_PALETTE_INDICES,
        overall_lift=_build_lift_figure(report["lift"]),
        experiment_lift=_build_lift_figure(experiment_curves),
        avoidance_plot=_build_avoidance_plot(report["avoid"]),
        category_sections=map(_build_category_section, sort_categories(report)),
    )


def _build_lift_figure(curves: _LiftCurves) -> _LiftFigure:
    """Plot `curves`. A curve without reputation is initially hidden if it equals the one with reputation."""
    series = [
        PlotSeries(
            METHODS[method_name].label,
            METHODS[method_name].palette_index,
            [estimate["value"] for estimate in curve.values()],
            is_visible=curve != curves.get(_METHODS_WITH_REPUTATION.get(method_name, "")),
        )
        for method_name, curve in curves.items()
    ]
    reach_percents = curves["rules"].keys()
    plot = build_line_plot(reach_percents, series, includes_zero=True)
    return _LiftFigure(curves, [f"{percent}%" for percent in reach_percents], plot)


def _build_avoidance_plot(avoidance: AvoidReport) -> RowPlot:
    palette_index = _VERDICT_PALETTE_INDICES["avoid"]
    rows = [
        PlotRow.from_value("Pairs", palette_index, avoidance["share"], ".1%"),
        PlotRow.from_estimate("Spend", palette_index, avoidance["spend_saved"], ".1%"),
        PlotRow.from_estimate("Conversions", palette_index, avoidance["conversions_lost"], ".1%"),
    ]
    return build_bar_plot(rows)


def _build_category_section(category: CategoryReport) -> _CategorySection:
    importance_rows = [
        PlotRow.from_value(escape_control_characters(feature), BLUE, importance, ".1%")
        for feature, importance in category["importances"].items()
    ]
    ranked_segments = [_RankedSegment(rank, segment) for rank, segment in enumerate(category["segments"], start=1)]
    return _CategorySection(
        category=category,
        period_note=describe_periods(category),
        lift=_build_lift_figure(category["lift"]),
        importance_plot=build_bar_plot(importance_rows),
        tree=_build_tree(ranked_segments, depth=0),
    )


def _build_tree(ranked_segments: list[_RankedSegment], depth: int) -> list[_TreeBranch]:
    """Group segments whose paths agree before `depth` by their next condition. The best rank's branch comes first."""
    segments_by_condition: dict[str, list[_RankedSegment]] = {}
    for ranked_segment in ranked_segments:
        segments_by_condition.setdefault(ranked_segment.segment["path"][depth], []).append(ranked_segment)
    return [
        _TreeBranch(condition, [], segments[0])
        if len(segments) == 1
        else _TreeBranch(condition, _build_tree(segments, depth + 1), None)
        for condition, segments in segments_by_condition.items()
    ]
