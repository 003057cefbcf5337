"""The HTML report of the labor backtest, in a real browser."""

import json
import re

import pytest

from marketrank.cli.reports.labor_html import render_html_report

from support.builders.labor_reports import (
    build_simulated_report,
    clear_estimates,
    make_jobs_with_same_hire,
    replace_breakdowns,
)
from support.events import write_json_lines
from support.web.report_pages import MARKUP_STRINGS, get_row_cells


@pytest.fixture
def report():
    return build_simulated_report()


@pytest.fixture
def page(open_report, report):
    return open_report(render_html_report(report, ["a.csv"]))


def format_estimate(estimate, format_spec):
    return f"{estimate['value']:{format_spec}} {estimate['low']:{format_spec}} to {estimate['high']:{format_spec}}"


def format_estimates(estimates_by_key, format_spec):
    return [format_estimate(estimate, format_spec) for estimate in estimates_by_key.values()]


def list_centers(locator, axis):
    """Return the center of each element of `locator` on `axis`, which is "x" or "y"."""
    size_key = {"x": "width", "y": "height"}[axis]
    boxes = [element.bounding_box() for element in locator.all()]
    return [box[axis] + box[size_key] / 2 for box in boxes]


def interpolate_values(tick_labels, tick_positions, positions):
    """Return the value at each of `positions`, on an axis whose `tick_labels` are at `tick_positions`."""
    first_value = float(tick_labels.first.text_content())
    last_value = float(tick_labels.last.text_content())
    slope = (last_value - first_value) / (tick_positions[-1] - tick_positions[0])
    return [first_value + slope * (position - tick_positions[0]) for position in positions]


def list_fill_colors(locator):
    return locator.evaluate_all("elements => elements.map(element => getComputedStyle(element).fill)")


def test_the_command_writes_a_page_with_the_values_of_its_json(open_report, invoke_command, tmp_path):
    write_json_lines(tmp_path / "applications.jsonl", make_jobs_with_same_hire(10, team="<b>red</b>"))
    result = invoke_command(
        "evaluate", "labor", "applications.jsonl", "--by", "team", "--json", "--html", "report.html"
    )
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["methods"]["random"]["map"]["value"] == 0.75
    page = open_report((tmp_path / "report.html").read_text("utf-8"))
    assert page.locator(".answer").inner_text() == "Cannot tell: there are no reviews."
    assert get_row_cells(page, "All measures", "Random")[0] == "0.750 0.750 to 0.750"
    assert page.get_by_role("heading", name="<b>red</b>").is_visible()


def test_the_tables_show_each_methods_measures(page, report):
    for method_name, label in (("hire_model", "Hire model"), ("stars", "Stars"), ("collaborative", "Collaborative")):
        measures = report["methods"][method_name]
        assert get_row_cells(page, "All measures", label) == [
            format_estimate(measures["map"], ".3f"),
            format_estimate(measures["map_over_stars"], "+.3f"),
            format_estimate(measures["top_1"], ".1%"),
            format_estimate(measures["auc"], ".3f"),
            format_estimate(measures["lift"]["10"], ".2f"),
            format_estimate(measures["coverage"], ".1%"),
        ]
        assert get_row_cells(page, "MAP@k", label) == format_estimates(measures["map_at_k"], ".3f")
        assert get_row_cells(page, "Lift at the top x%", label) == format_estimates(measures["lift"], ".2f")
        assert get_row_cells(page, "Cold start", label)[0] == format_estimate(measures["cold_start"]["1"], ".1%")


def test_a_breakdown_table_shows_every_method_for_each_value(page, report):
    groups = report["breakdowns"]["job_type"]
    assert groups
    for group in groups:
        assert get_row_cells(page, "MAP by job_type", group["value"]) == format_estimates(group["map"], ".3f")


def test_the_action_plot_shows_the_counts(page, report):
    assert f"({report['actions']['hire']:,})" in page.get_by_label("Share of each action").inner_text()


def test_the_methods_are_described(page):
    assert page.get_by_text("our addition, and is not in the thesis").is_visible()


def test_the_markers_of_a_row_plot_agree_with_its_axis(page, report):
    plot = page.get_by_label("MAP by method")
    tick_labels = plot.locator(".axis text")
    values = interpolate_values(tick_labels, list_centers(tick_labels, "x"), list_centers(plot.locator(".marker"), "x"))
    assert values == pytest.approx([measures["map"]["value"] for measures in report["methods"].values()], abs=0.002)


def test_the_markers_of_a_line_plot_agree_with_its_axis(page, report):
    plot = page.get_by_role("img", name="MAP@k")
    markers = plot.locator(".series", has_text="Hire model").locator(".marker")
    tick_positions = list_centers(plot.locator(".grid"), "y")
    values = interpolate_values(plot.locator(".level"), tick_positions, list_centers(markers, "y"))
    curve = report["methods"]["hire_model"]["map_at_k"]
    assert values == pytest.approx([estimate["value"] for estimate in curve.values()], abs=0.002)


def test_every_plot_is_drawn(page):
    titles = ["MAP by method", "MAP@k", "Lift at the top x%", "Coverage", "Cold start", "Share of each action"]
    assert {*titles, "hourly", "fixed"} <= set(page.locator("figure h3").all_inner_texts())
    for figure in page.locator("figure").all():
        assert figure.locator(".plot > svg :is(.marker, .bar):visible").count() >= 6


def test_each_method_has_one_distinct_color_in_each_color_scheme(page, report):
    colors = set()
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        marker_colors = list_fill_colors(page.get_by_label("MAP by method").locator(".marker"))
        assert list_fill_colors(page.get_by_label("Coverage").locator(".bar")) == marker_colors
        assert list_fill_colors(page.locator(".legend").first.locator(".marker")) == marker_colors
        colors.update(marker_colors)
    assert len(colors) == 2 * len(report["methods"])


def test_the_legend_shows_a_hidden_line(page):
    plot = page.locator(".lines").first
    line = plot.locator(".series", has_text="Literal")
    assert not line.is_visible()
    plot.get_by_label("Literal").check()
    assert line.is_visible()


@pytest.mark.parametrize("markup", MARKUP_STRINGS, ids=range(len(MARKUP_STRINGS)))
def test_markup_in_names_and_values_is_shown_as_text(open_report, report, markup):
    page = open_report(render_html_report(replace_breakdowns(report, markup, MARKUP_STRINGS), [markup, "\udcff.csv"]))
    assert page.title() == "Labor backtest"
    assert rf"{markup} · \udcff.csv" in page.locator("header").inner_text()
    assert f"MAP by {markup}" in page.locator("h2").all_inner_texts()
    assert page.locator("figure h3").all_inner_texts()[-len(MARKUP_STRINGS) :] == MARKUP_STRINGS
    assert page.locator("th bdi").all_text_contents() == MARKUP_STRINGS


def test_the_page_fits_a_phone_even_with_long_values(open_report, report):
    page = open_report(render_html_report(replace_breakdowns(report, "c" * 200, ["v" * 200, None]), ["f" * 200]))
    page.set_viewport_size({"width": 340, "height": 700})
    for summary in page.locator("summary").all():
        summary.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


@pytest.mark.parametrize("keys", [("low",), ("high",), ("value",), ("value", "low", "high")], ids="-".join)
def test_missing_values_and_bounds_are_not_rendered_as_none(open_report, report, keys):
    page = open_report(render_html_report(clear_estimates(report, keys), []))
    assert not re.search(r"\b(None|nan|inf)\b", page.locator("main").inner_html())
    assert get_row_cells(page, "All measures", "Stars")[0].startswith("–" if "value" in keys else "0.")
