"""The output formats of `replay`, with ids that a spreadsheet or a parser could misread."""

import csv
import json
import re

import pyarrow.parquet as pq
import pytest

from support.builders.sample_events import CLICK, HIRE
from support.commands import run_command
from support.events import OUTPUTS, START_MS, write_json_lines

IDS = sorted(["=1+1", "<script>", 'a/b"c', "@A1", "+1", "-x", "-7", "'a", "a;=1", "a,\nb", "042"])
REJECTED_WORKER_ID = "z"
OUTPUT_NAMES = [
    "worker-scores",
    "job-scores",
    "employer-scores",
    "user-scores",
    "line-item-scores",
    "advertiser-scores",
]


def make_events():
    """Return applications and ad events that use each of `IDS` in every id field."""
    labor_fields = ("market", "worker_id", "job_id", "employer_id")
    hires = [HIRE | dict.fromkeys(labor_fields, id_) | {"skills": [id_]} for id_ in IDS]
    rejections = [hire | {"worker_id": REJECTED_WORKER_ID, "action": "reject"} for hire in hires]
    ads_fields = ("user_id", "line_item_id", "advertiser_id")
    conversions = [CLICK | dict.fromkeys(ads_fields, id_) | {"type": "conversion"} for id_ in IDS]
    clicks = [conversion | {"type": "click", "cost": 1} for conversion in conversions]
    return hires + rejections, conversions + clicks


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with the outputs in the subdirectories `csv`, `parquet` and `jsonl`."""
    directory = tmp_path_factory.mktemp("formats")
    applications, ad_events = make_events()
    paths = [write_json_lines(directory / "a.jsonl", applications), write_json_lines(directory / "b.jsonl", ad_events)]
    for file_format in ("csv", "parquet", "jsonl"):
        options = ["--state", "state", "--out", file_format, "--format", file_format]
        assert run_command("replay", *paths, *options, cwd=directory).returncode == 0
    return directory


def get_id_field(output_name):
    return OUTPUTS[output_name].key_fields[1]


def read_json_ids(directory, output_name):
    lines = (directory / f"jsonl/{output_name}.jsonl").read_bytes().splitlines()
    assert lines
    return [json.loads(line)[get_id_field(output_name)] for line in lines]


def read_csv_rows(directory, output_name):
    with (directory / f"csv/{output_name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("output_name", OUTPUT_NAMES)
def test_json_lines_keep_every_id(directory, output_name):
    assert sorted(set(read_json_ids(directory, output_name)) - {REJECTED_WORKER_ID}) == IDS


@pytest.mark.parametrize("output_name", OUTPUT_NAMES)
def test_parquet_keeps_every_id(directory, output_name):
    table = pq.read_table(directory / f"parquet/{output_name}.parquet")
    assert table[get_id_field(output_name)].to_pylist() == read_json_ids(directory, output_name)


@pytest.mark.parametrize("output_name", OUTPUT_NAMES)
def test_csv_keeps_every_id_after_an_optional_apostrophe(directory, output_name):
    ids = [row[get_id_field(output_name)].removeprefix("'") for row in read_csv_rows(directory, output_name)]
    assert ids == read_json_ids(directory, output_name)


@pytest.mark.parametrize("output_name", OUTPUT_NAMES)
def test_no_csv_cell_is_a_formula(directory, output_name):
    cells = [cell for row in read_csv_rows(directory, output_name) for cell in row.values()]
    assert cells
    assert [cell for cell in cells if re.match(r"[=+@]|-\D", cell)] == []


def test_csv_quotes_text_that_has_a_semicolon(directory):
    assert '"a;=1"' in (directory / "csv/worker-scores.csv").read_text()


def test_parquet_has_typed_numbers_nulls_and_times_and_objects_as_json(directory):
    worker = pq.read_table(directory / "parquet/worker-scores.parquet").to_pylist()[0]
    assert (worker["rating"], worker["stars"], worker["last_ts"].timestamp()) == (17, None, START_MS / 1000)
    assert json.loads(worker["skills"]) == {worker["market"]: 17}
