"""`replay` replaces and removes the files of earlier runs in `--out`, and no other file."""

import gzip
import json
import os
import stat
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.builders.sample_events import CLICK, HIRE, INVALID_APPLICATION, SECOND_HIRE
from support.events import DOMAINS, START_MS
from support.file_safety import list_file_names, list_replay_file_names, read_tree
from support.paths import FORMAT_1_FIXTURES

REPLAY = "replay events.jsonl --state state --out out"
FORMATS = ("jsonl", "csv", "parquet")
RELEASED_HEADERS = {
    "advertiser-scores": "category,advertiser_id,score,users",
    "bid-tiers": "keyword,tiers,bids,bidders,caveat",
    "bidder-values": "keyword,bidder_id,value,error,reason,bias,tier,mean_bid,bids,rows,residual,max_residual,caveat",
    "click-models": "placement,model,displays,clicks,reason,interactions,intercept,terms,user_encoding,"
    "item_encoding,by_id",
    "employer-scores": "market,employer_id,weight,jobs",
    "item-recommendations": "catalog,user_id,items,ratings",
    "item-scores": "placement,item_id,ctr,displays,clicks",
    "job-scores": "market,job_id,employer_id,importance,applicants,left_out",
    "line-item-scores": "category,line_item_id,advertiser_id,score,users,impressions,clicks,conversions,cost,value",
    "segments": "category,advertiser_id,line_item_id,source,version,window,horizon_hours,base_rate,importances,"
    "reach_curve,excluded_features,reputation_feature,lendable,reason,segments",
    "skill-weights": "market,skill,weight",
    "user-scores": "category,user_id,score,last_ts",
    "worker-scores": "market,worker_id,rating,hire_score,jobs,hires,skills,stars,last_ts",
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("segments.jsonl", '{"name":"my own segment"}\n'),
        ("dead-letters.jsonl", "notes\n"),
        ("skill-weights.jsonl", '{"market":"m","skill":"s","weight":1,"note":"mine"}\n'),
        ("skill-weights.jsonl", '{"market": "m", "skill": "s", "weight": 1}\n'),
        ("skill-weights.jsonl", '{"market":"m","skill":"s","weight":1}\n{"note":"appended"}\n'),
        ("segments.csv", "segment,owner\nyoung,me\n"),
        ("skill-weights.csv", "market,skill,weight\nm,s,1\n"),
        ("skill-weights.csv", 'market,skill,weight\n"m","s",1\nappended\n'),
        ("segments.parquet", "PAR1"),
    ],
)
def test_a_foreign_file_is_not_replaced(assert_fails_without_changes, output_directory, name, content):
    (output_directory / name).write_text(content)
    command_line = f"{REPLAY} --format {name.partition('.')[2]}"
    assert_fails_without_changes(command_line, f"--out: out/{name} exists and is not a file that")


def test_a_data_frame_with_the_columns_of_an_output_is_not_replaced(assert_fails_without_changes, output_directory):
    frame = pd.DataFrame({"market": ["m"], "skill": ["s"], "weight": [1.0]})
    frame.to_parquet(output_directory / "skill-weights.parquet")
    assert_fails_without_changes(f"{REPLAY} --format parquet", "out/skill-weights.parquet exists")


@pytest.mark.parametrize(
    "create_entry",
    [Path.mkdir, os.mkfifo, lambda path: path.symlink_to("elsewhere")],
    ids=["directory", "fifo", "link"],
)
def test_only_a_regular_file_is_replaced(assert_fails_without_changes, output_directory, create_entry):
    create_entry(output_directory / "segments.jsonl")
    assert_fails_without_changes(REPLAY, "out/segments.jsonl exists")


def test_every_output_is_recognized_in_every_format(invoke_command, run_replay, output_directory):
    for domain_name in DOMAINS:
        invoke_command("simulate", domain_name, "--events", 2000, "--out", f"{domain_name}.csv")
    for file_format in (*FORMATS, "jsonl"):
        result = run_replay("*.csv", [INVALID_APPLICATION], "--format", file_format)
        assert (result.exit_code, list_file_names(output_directory)) == (3, list_replay_file_names(file_format))
    assert all(path.stat().st_size for path in output_directory.iterdir())


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_second_run_replaces_the_outputs(run_replay, output_directory, file_format):
    path = output_directory / f"worker-scores.{file_format}"
    run_replay([HIRE], "--format", file_format)
    previous_content = path.read_bytes()
    assert run_replay([SECOND_HIRE], "--format", file_format).exit_code == 0
    assert path.read_bytes() != previous_content


def test_a_second_run_keeps_the_permissions_of_an_output(run_replay, output_directory):
    path = output_directory / "worker-scores.jsonl"
    run_replay([HIRE])
    path.chmod(0o600)
    assert run_replay([SECOND_HIRE]).exit_code == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_fields_that_the_previous_release_wrote_are_recognized(run_replay, output_directory):
    for name, header in RELEASED_HEADERS.items():
        record = dict.fromkeys(header.split(","), "old")
        (output_directory / f"{name}.jsonl").write_text(json.dumps(record, separators=(",", ":")) + "\n")
        (output_directory / f"{name}.csv").write_text(header + "\n")
        pq.write_table(pa.Table.from_pylist([record]), output_directory / f"{name}.parquet")
    assert run_replay([HIRE]).exit_code == 0
    assert list_file_names(output_directory) == list_replay_file_names("jsonl")


def test_the_outputs_of_the_upgrade_fixture_are_replaced(run_replay, output_directory):
    for path in FORMAT_1_FIXTURES.glob("outputs/*.jsonl.gz"):
        (output_directory / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    assert (output_directory / "segments.jsonl").read_bytes() != b""
    assert run_replay([HIRE]).exit_code == 0
    assert (output_directory / "segments.jsonl").read_bytes() == b""


def test_an_erased_user_is_in_no_file_after_a_change_of_format(run_replay, output_directory):
    run_replay([HIRE, SECOND_HIRE], "--format", "csv")
    # An earlier release named its temporary files like this.
    (output_directory / ".worker-scores.csv.partial").write_text('market,worker_id\n"default","first')
    run_replay([{"ts": START_MS, "subject": "worker", "id": "first"}])
    assert b'"second"' in (output_directory / "worker-scores.jsonl").read_bytes()
    assert [path.name for path in output_directory.iterdir() if b"first" in path.read_bytes()] == []


def test_the_outputs_of_a_disabled_domain_are_removed(run_replay, output_directory):
    run_replay([CLICK])
    run_replay([HIRE], "--state", "labor-state", "--set", "domains=labor")
    labor_outputs = ["worker-scores", "job-scores", "employer-scores", "skill-weights"]
    assert list_file_names(output_directory) == list_replay_file_names("jsonl", labor_outputs)


def test_foreign_files_with_the_name_of_a_stale_output_are_kept(run_replay, output_directory, tmp_path):
    run_replay([HIRE], "--out", "archive", "--format", "csv")
    (output_directory / "job-scores.csv").symlink_to(tmp_path / "archive/job-scores.csv")
    (output_directory / "segments.csv").write_text("segment,owner\n")
    (output_directory / "user-scores.parquet").touch()
    (output_directory / ".notes.csv.partial").write_text("notes")
    foreign_files = read_tree(output_directory)
    assert run_replay([HIRE]).exit_code == 0
    assert foreign_files.items() <= read_tree(output_directory).items()
