"""Displays in files: their two groups of features, and `evaluate serving`."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from marketrank.streams.inputs.files.line_blocks import FileReadError
from marketrank.streams.inputs.files.reader import read_file_chunks
from marketrank.streams.inputs.sources import build_sources

from support.builders.displays import BARRED_MARKUP_FEATURE, make_displays_with_markup
from support.commands import replay_files, run_command
from support.embedded import build_settings
from support.events import EVENT_KINDS, OUTPUTS, PLAIN_SOURCES, START_MS, parse_records, write_json_lines
from support.paths import require_real_data
from support.web.dashboard import MARKUP

SETTINGS = ["domains=serving"]


def run_successfully(*arguments):
    result = run_command(*arguments, "--set", *SETTINGS)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_features(path, sources=PLAIN_SOURCES):
    """Return the user and the item features of the file's only event, which must be equal in its frame and its JSON."""
    [chunk] = read_file_chunks(path, sources, lambda _: None)
    [event] = map(json.loads, chunk.batch.iter_json_events())
    features = [json.loads(chunk.batch.frame[name].tolist()[0] or "null") for name in ("features", "item_features")]
    assert features == [event.get("features"), event.get("item_features")]
    return features


def test_every_file_format_gives_the_same_records_and_the_same_displays(tmp_path):
    paths = [tmp_path / f"displays.{suffix}" for suffix in ("csv", "jsonl", "parquet")]
    for path in paths:
        run_successfully("simulate", "serving", "--events", 2000, "--out", path)
    expected = replay_files(tmp_path / "csv", paths[0], settings=SETTINGS)
    assert json.loads(expected["click-models"][0])["item_encoding"]["terms"] == [f"topic{k}" for k in range(5)]
    assert replay_files(tmp_path / "json", paths[1], settings=SETTINGS) == expected
    assert replay_files(tmp_path / "all", *paths, settings=SETTINGS) == expected


@pytest.mark.parametrize("user_columns", [{"features": {"os": "ios"}}, {"features": '{"os": "ios"}'}, {"os": "ios"}])
@pytest.mark.parametrize("item_columns", [{"item_features": {"size": 2}}, {"item_features.size": 2}])
def test_parquet_may_hold_each_group_of_features_in_one_column_or_in_many(tmp_path, user_columns, item_columns):
    row = {"ts": START_MS, "item_id": 1, "clicked": True} | user_columns | item_columns
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    assert read_features(tmp_path / "a.parquet") == [{"os": "ios"}, {"size": 2}]


@pytest.mark.parametrize("item_mapping", ["fields.item_features=story", "features.item_features.size=story.size"])
def test_a_source_maps_both_groups_of_features(tmp_path, item_mapping):
    mappings = ["kind=displays", "fields.item_id=id", "features.os=device.os", item_mapping]
    source = build_sources(build_settings(*(f"sources.log.{mapping}" for mapping in mappings)), EVENT_KINDS, OUTPUTS)[
        "log"
    ]
    row = {"ts": START_MS, "id": 1, "clicked": 0, "device": {"os": "ios"}, "story": {"size": 2}}
    assert read_features(write_json_lines(tmp_path / "a.jsonl", [row]), source) == [{"os": "ios"}, {"size": 2}]


def test_a_csv_file_with_a_single_column_of_item_features_is_rejected_with_the_expected_names(tmp_path):
    (tmp_path / "a.csv").write_text(f"ts,item_id,clicked,item_features\n{START_MS},1,0,x\n")
    with pytest.raises(FileReadError, match=r"item_features: .* named item_features.NAME"):
        read_features(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("campaign", "expected"),
    [
        (
            "men",
            {
                "ips": approx(0.003009, abs=5e-7),
                "snips": approx(0.003189, abs=5e-7),
                "effective_size": approx(655.7, abs=0.05),
            },
        ),
        ("women", {"effective_size": approx(2.1, abs=0.05), "verdict": None}),
    ],
)
def test_the_random_policy_has_the_golden_estimates_on_the_open_bandit_logs(campaign, expected):
    report = json.loads(
        run_successfully("evaluate", "serving", require_real_data(f"obd_bts_{campaign}.csv.gz"), "--json")
    )
    policy = report["placements"][0]["policies"]["random"]
    assert {field: policy[field] for field in expected} == expected


@pytest.mark.parametrize("campaign", ["men", "women"])
def test_every_row_of_an_open_bandit_log_is_a_display(tmp_path, campaign):
    outputs = replay_files(tmp_path, require_real_data(f"obd_bts_{campaign}.csv.gz"), settings=SETTINGS)
    assert sum(item["displays"] for item in parse_records(outputs, "item-scores").values()) == 10_000


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """The terminal output, the HTML report and the prediction rows of `evaluate serving` on ids with markup."""
    directory = tmp_path_factory.mktemp("evaluate")
    path = write_json_lines(directory / "log.jsonl", make_displays_with_markup(MARKUP))
    options = ["--html", directory / "report.html", "--predictions", directory / "rows.csv"]
    stdout = run_successfully("evaluate", "serving", path, *options)
    rows = list(csv.DictReader((directory / "rows.csv").read_text().splitlines()))
    return {"stdout": stdout, "html": (directory / "report.html").read_text(), "rows": rows}


def test_evaluate_prints_a_verdict(evaluation):
    assert "Yes: " in evaluation["stdout"]


def test_the_html_report_escapes_markup(evaluation):
    assert "<img" not in evaluation["html"]
    assert "user &lt;img" in evaluation["html"]


def test_the_reports_name_the_excluded_feature_and_the_reason(evaluation):
    assert f"Never used: {BARRED_MARKUP_FEATURE} (the name indicates religion" in evaluation["stdout"]
    assert "&lt;img&gt;religion" in evaluation["html"]


def test_the_predictions_have_a_row_for_each_display_with_formulas_escaped(evaluation):
    assert len(evaluation["rows"]) == 1200
    assert [evaluation["rows"][0][name] for name in ("item_id", "candidates", "bayes_ctr")] == ["'=1+1", "2", "0.5"]
