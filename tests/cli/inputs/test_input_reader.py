"""How the commands find their input files, and choose a source for each."""

import gzip
import json
import os
import shutil

import pytest

from marketrank.cli.inputs.input_reader import InputCounts

from support.builders.sample_events import HIRE
from support.events import START_MS, write_json_lines
from support.forking import ForkedCommand
from support.paths import REPOSITORY_ROOT

ATS_EXAMPLE = REPOSITORY_ROOT / "examples" / "ats"
ATS_CONFIG = ("--config", ATS_EXAMPLE / "marketrank.toml")
OPENRTB_EXAMPLE = REPOSITORY_ROOT / "examples" / "openrtb"


def test_a_recursive_pattern_is_expanded(run_replay, tmp_path):
    for day in range(3):
        directory = tmp_path / "logs" / f"day={day}"
        directory.mkdir(parents=True)
        write_json_lines(directory / "a.jsonl", [HIRE | {"job_id": day}])
    assert run_replay("logs/**/*.jsonl").stdout.startswith("3 accepted")


def test_a_pattern_without_a_match_exits_2(run_replay, events_path):
    assert run_replay("*.csv").exit_code == 2


def test_gzipped_csv_is_read_from_a_pipe_on_standard_input(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    process = ForkedCommand(["validate", "-", "--json"], tmp_path / "stdout", tmp_path / "stderr", pipe_path)
    rows = f"ts,job_id,worker_id,action\n{START_MS},j,w,hire\n{START_MS},j,w,won\n"
    pipe_path.write_bytes(gzip.compress(rows.encode()))
    assert process.wait(60) == 3
    reports = json.loads((tmp_path / "stdout").read_bytes())
    assert [(report["taken"], report["refused"]) for report in reports] == [(1, 1)]


def test_control_characters_in_values_keys_and_file_names_are_escaped(run_replay):
    result = run_replay([HIRE | {"action": "\x1b[2J"}], [{"\x1b[2J": 1}], "\x1b[2J.csv")
    assert "\x1b" not in result.stderr
    assert result.stderr.count(r"\x1b[2J") == 3


def test_the_applicant_tracking_example_is_mapped_beside_plain_events(run_replay, read_output):
    result = run_replay(ATS_EXAMPLE / "stage-changes.csv", [HIRE], *ATS_CONFIG)
    assert (result.exit_code, result.stdout) == (0, "6 accepted, 0 repeated, 0 expired, 2 skipped, 0 refused\n")
    workers = {worker["worker_id"]: worker for worker in read_output("worker-scores") if worker["market"] == "berlin"}
    ratings = {worker_id: worker["rating"] for worker_id, worker in workers.items()}
    # Among four new workers, a hire, two shortlists and a rejection move the ratings by 16, 0, 0 and -16.
    assert ratings == {"0041": 17, "0042": 1, "0043": 1, "0044": -15}
    assert workers["0041"]["last_ts"] == "2026-01-12T15:00:00.000Z"
    assert list(workers["0041"]["skills"]) == ["forklift", "stock"]


def test_the_openrtb_example_is_mapped_through_two_sources(run_replay, read_output):
    paths = [OPENRTB_EXAMPLE / "auctions.jsonl", OPENRTB_EXAMPLE / "orders.csv"]
    result = run_replay(*paths, "--config", OPENRTB_EXAMPLE / "marketrank.toml")
    assert (result.exit_code, result.stdout) == (0, "7 accepted, 0 repeated, 0 expired, 3 skipped, 0 refused\n")
    fields = ("category", "line_item_id", "impressions", "clicks", "conversions", "cost", "value")
    assert [tuple(record[field] for field in fields) for record in read_output("line-item-scores")] == [
        ("home", "steel", 1, 0, 1, 0.0008, 39.5),
        ("travel", "sleeper", 1, 0, 0, 0.004, 0),
        ("travel", "summer", 2, 1, 1, 0.004, 249),
    ]


@pytest.mark.parametrize(("options", "expected_exit_code"), [([], 2), (["--source", "ats"], 0)])
def test_a_source_reads_an_unlisted_file_only_if_it_is_named(run_replay, tmp_path, options, expected_exit_code):
    shutil.copy(ATS_EXAMPLE / "stage-changes.csv", tmp_path / "other.csv")
    assert run_replay("other.csv", *ATS_CONFIG, *options).exit_code == expected_exit_code


def test_an_unknown_source_is_rejected_with_the_known_ones(run_replay):
    assert "no source 'hr', only ats" in run_replay([HIRE], *ATS_CONFIG, "--source", "hr").stderr


@pytest.mark.parametrize(("row_count", "expected_exit_code"), [(0, 0), (1, 3), (5, 2)])
def test_reclassified_rows_determine_the_exit_code(row_count, expected_exit_code):
    counts = InputCounts(file_count=1, accepted_count=5).reclassify_as_rejected(row_count)
    assert (counts.accepted_count, counts.rejected_count) == (5 - row_count, row_count)
    assert counts.exit_code == expected_exit_code
