"""The labor backtest in a terminal of 80 columns."""

import re

import pytest

from marketrank.cli.console import stdout
from marketrank.cli.reports.labor_terminal import print_report
from marketrank.models import Labor

from support.builders.labor_reports import (
    build_simulated_report,
    clear_estimates,
    make_jobs_with_same_hire,
    replace_breakdowns,
)
from support.events import DAY_MS, START_MS

BETTER = {"value": 0.05, "low": 0.03, "high": 0.07}
UNCLEAR = {"value": 0.01, "low": -0.01, "high": 0.03}
WORSE = {"value": -0.05, "low": -0.07, "high": -0.03}
WITHOUT_INTERVAL = {"value": 0.5, "low": None, "high": None}


@pytest.fixture
def report():
    return build_simulated_report()


@pytest.fixture
def capture_lines(monkeypatch):
    """Return a function that prints a report, checks that it fits, and returns its lines with single spaces."""
    monkeypatch.setattr(stdout, "_width", 80)

    def capture_report(report):
        with stdout.capture() as capture:
            print_report(report)
        text = re.sub(r"\x1b\[[01]m", "", capture.get())
        assert max(map(len, text.splitlines())) <= 80
        assert "…" not in text
        return [" ".join(line.split()) for line in text.splitlines()]

    return capture_report


@pytest.mark.parametrize(
    ("hire_model_gain", "workerrank_gain", "expected_answer", "expected_finding"),
    [
        (BETTER, BETTER, "Yes:", "beats stars: +0.050 MAP (+0.030 to +0.070)."),
        (WORSE, WORSE, "No:", "loses to stars: -0.050 MAP (-0.070 to -0.030)."),
        (UNCLEAR, UNCLEAR, "Not clearly:", "cannot be told from stars: +0.010 MAP (-0.010 to +0.030)."),
        (BETTER, WORSE, "Partly: the hire model beats stars, and WorkerRank loses", "beats stars"),
        (WORSE, UNCLEAR, "No: the hire model loses to stars, and WorkerRank is not clearly", "loses to stars"),
        (
            WITHOUT_INTERVAL,
            WITHOUT_INTERVAL,
            "Not clearly:",
            "against stars: +0.500 MAP, from too few jobs for an interval.",
        ),
    ],
)
def test_the_answer_follows_the_question_for_every_outcome(
    capture_lines, report, hire_model_gain, workerrank_gain, expected_answer, expected_finding
):
    report["methods"]["hire_model"]["map_over_stars"] = hire_model_gain
    report["methods"]["workerrank"]["map_over_stars"] = workerrank_gain
    lines = capture_lines(report)
    assert lines[0] == "Do these scores predict hires better than star ratings?"
    assert lines[1].startswith(expected_answer)
    assert lines[3].startswith(f"The hire model {expected_finding}")


def test_without_reviews_the_baseline_is_random_order(capture_lines):
    lines = capture_lines(Labor(make_jobs_with_same_hire(10)).evaluate())
    assert lines[1] == "Cannot tell: there are no reviews."
    assert "WorkerRank beats random order: +0.250 MAP (+0.250 to +0.250)." in lines
    assert "stars equal random order and the hybrid orders each job's applicants as WorkerRank" in " ".join(lines)


def test_each_method_has_a_row_of_measures(capture_lines):
    lines = capture_lines(Labor(make_jobs_with_same_hire(10)).evaluate())
    assert "WorkerRank 1.000 1.000 to 1.000 100.0% 1.000 2.00 100.0%" in lines
    assert "Stars 0.750 0.750 to 0.750 50.0% 0.500 1.00 0.0%" in lines


def test_reviews_after_the_last_job_give_no_comparison(capture_lines):
    late_reviews = [{"ts": START_MS + 20 * DAY_MS, "job_id": "j0", "worker_id": "ann", "stars": 5}]
    lines = capture_lines(Labor(make_jobs_with_same_hire(10), late_reviews).evaluate())
    assert lines[1] == "Cannot tell: no tested applicant had an earlier review."


@pytest.mark.parametrize("column", ["market", "job_type"])
def test_a_breakdown_has_a_row_for_each_value(capture_lines, report, column):
    lines = capture_lines(report)
    groups = report["breakdowns"][column]
    assert len(groups) > 1
    for line_index, group in enumerate(groups, start=lines.index(f"MAP by {column}") + 2):
        expected_start = f"{group['value']} {group['jobs']} {group['map']['hire_model']['value']:.3f}"
        assert lines[line_index].startswith(expected_start)


def test_a_missing_value_is_a_dash(capture_lines, report):
    assert "Hybrid – – – – – –" in capture_lines(clear_estimates(report, ("value", "low", "high")))


def test_control_characters_and_markup_in_values_are_printed_as_text(capture_lines, report):
    report = replace_breakdowns(report, "[red]\a", ["\x1b[2J", "[/b]:smile:", "x" * 200, None])
    text = "\n".join(capture_lines(report))
    for expected_text in (r"MAP by [red]\x07", r"\x1b[2J", "[/b]:smile:", "(no value)", "The 4 commonest values"):
        assert expected_text in text
