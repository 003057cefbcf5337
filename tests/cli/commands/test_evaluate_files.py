"""Which existing files `evaluate --html` and `--predictions` replace."""

import os

import pytest

from marketrank.models.ads.evaluation.backtest import PREDICTION_FIELDS as ADS_COLUMNS
from marketrank.models.ratings.evaluation import PREDICTION_COLUMNS as RATINGS_COLUMNS
from marketrank.models.serving.library import PREDICTION_COLUMNS as SERVING_COLUMNS

from oracles.golden import make_golden_applications
from support.builders.sample_events import CLICK
from support.events import write_json_lines
from support.file_safety import list_file_names

EVALUATE = "evaluate labor events.jsonl"
RELEASED_REPORT = """<!doctype html>
<html lang="en">
<head>
<title>Labor backtest</title>
</head>
<body><main>
<header><h1>Labor backtest</h1><p class="note">marketrank · labor.csv</p></header>
"""

pytestmark = pytest.mark.usefixtures("events_path")


def format_header(column_names):
    return ",".join(column_names) + "\n"


@pytest.mark.parametrize("option", ["--html", "--predictions"])
def test_an_input_is_not_replaced(assert_fails_without_changes, tmp_path, option):
    (tmp_path / "link").symlink_to("events.jsonl")
    assert_fails_without_changes(f"{EVALUATE} {option} link", f"{option}: link is the input events.jsonl")


@pytest.mark.parametrize("option", ["--html", "--predictions"])
def test_a_foreign_file_is_not_replaced(assert_fails_without_changes, tmp_path, option):
    (tmp_path / "index.html").write_text("<!doctype html>\n<title>Notes on marketrank</title>")
    assert_fails_without_changes(f"{EVALUATE} {option} index.html", f"{option}: index.html exists")


def test_one_path_for_two_options_is_rejected(assert_fails_without_changes):
    command_line = f"{EVALUATE} --html new/result --predictions new/../new/result"
    assert_fails_without_changes(command_line, "is also the file of --html")


def test_a_second_run_replaces_the_files_of_the_first(invoke_command, events_path, tmp_path):
    for market in ("first", "second"):
        write_json_lines(events_path, [event | {"market": market} for event in make_golden_applications()])
        assert invoke_command(*EVALUATE.split(), "--html", "r.html", "--predictions", "p.csv").exit_code == 0
    assert "\nsecond," in (tmp_path / "p.csv").read_text()
    assert list_file_names(tmp_path) == {"events.jsonl", "r.html", "p.csv"}


@pytest.mark.parametrize(
    ("option", "content"),
    [
        pytest.param("--html", "", id="empty"),
        pytest.param("--html", RELEASED_REPORT, id="released report"),
        pytest.param("--predictions", format_header(ADS_COLUMNS), id="ads"),
        pytest.param("--predictions", format_header(SERVING_COLUMNS), id="serving"),
        pytest.param("--predictions", format_header(RATINGS_COLUMNS), id="ratings"),
    ],
)
def test_an_earlier_result_is_replaced_through_a_symlink(invoke_command, tmp_path, option, content):
    (tmp_path / "result").write_text(content)
    (tmp_path / "link").symlink_to("result")
    assert invoke_command(*EVALUATE.split(), option, "link").exit_code == 0
    assert (tmp_path / "result").read_text() != content


def test_a_failed_backtest_keeps_the_old_predictions(assert_fails_without_changes, tmp_path):
    write_json_lines(tmp_path / "ads.jsonl", [CLICK])
    (tmp_path / "p.csv").write_text(format_header(ADS_COLUMNS) + "old\n")
    assert_fails_without_changes("evaluate ads ads.jsonl --predictions p.csv --html new/r.html", "can be tested")


def test_predictions_can_be_written_to_a_pipe(invoke_command):
    read_descriptor, write_descriptor = os.pipe()
    assert invoke_command(*EVALUATE.split(), "--predictions", f"/dev/fd/{write_descriptor}").exit_code == 0
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        assert pipe.readline() == "market,job_id,worker_id,rating,hire_score\n"
