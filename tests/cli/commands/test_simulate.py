"""The `simulate` command: its formats, its seed, and which existing files it replaces."""

import gzip
import json
import re

import pandas as pd
import pytest

from marketrank.cli.commands import simulate

from support.events import DOMAINS
from support.file_safety import fail_on_call, list_file_names


@pytest.mark.parametrize(("domain_name", "output_name"), [("labor", "worker-scores"), ("ads", "line-item-scores")])
def test_every_file_format_replays_to_the_same_outputs(invoke_command, tmp_path, domain_name, output_name):
    outputs = []
    for file_name in ("a.csv", "b.tsv.gz", "c.jsonl", "d.parquet"):
        assert invoke_command("simulate", domain_name, "--events", 2000, "--seed", 1, "--out", file_name).exit_code == 0
        result = invoke_command("replay", file_name, "--state", f"{file_name}-state", "--out", f"{file_name}-out")
        assert result.exit_code == 0
        assert sum(int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", result.stdout)) == 2000
        outputs.append({path.name: path.read_bytes() for path in (tmp_path / f"{file_name}-out").iterdir()})
    assert outputs[0][f"{output_name}.jsonl"]
    assert outputs[0] == outputs[1] == outputs[2] == outputs[3]


@pytest.mark.parametrize("event_count", [1, 50])
@pytest.mark.parametrize("domain_name", ["labor", "ads"])
class TestSmallSimulation:
    @pytest.fixture
    def simulate_lines(self, invoke_command, tmp_path, domain_name, event_count):
        def simulate_with_seed(seed):
            paths = ["--out", "new/events.jsonl.gz", "--truth", "other/truth.json"]
            assert (
                invoke_command("simulate", domain_name, "--events", event_count, "--seed", seed, *paths).exit_code == 0
            )
            return gzip.decompress((tmp_path / "new/events.jsonl.gz").read_bytes()).splitlines()

        return simulate_with_seed

    def test_the_seed_determines_the_events(self, simulate_lines):
        assert simulate_lines(1) == simulate_lines(1) != simulate_lines(2)

    def test_the_file_has_the_requested_number_of_events(self, simulate_lines, event_count):
        assert len(simulate_lines(1)) == event_count

    def test_the_truth_is_written_as_json(self, simulate_lines, tmp_path):
        simulate_lines(1)
        assert json.loads((tmp_path / "other/truth.json").read_bytes())


def test_an_unknown_format_is_rejected(assert_fails_without_changes):
    assert_fails_without_changes("simulate labor --out a.xlsx", "--out: expected a name that ends in")


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "json.gz", "parquet", "parquet.gz"])
@pytest.mark.parametrize("event_count", [1, 500])
def test_the_files_of_any_earlier_simulation_are_replaced(invoke_command, tmp_path, suffix, event_count):
    for seed, domain_name in enumerate([*DOMAINS, "labor"]):
        options = ["--events", event_count, "--seed", seed, "--out", f"events.{suffix}", "--truth", "truth.json"]
        reviews_option = ["--reviews", f"reviews.{suffix}"] if domain_name == "labor" else []
        result = invoke_command("simulate", domain_name, *options, *reviews_option)
        assert result.exit_code == 0, result.stderr
    assert list_file_names(tmp_path) == {f"events.{suffix}", f"reviews.{suffix}", "truth.json"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_real_events_with_the_same_columns_are_not_replaced(assert_fails_without_changes, tmp_path, suffix):
    columns = {"ts": "2026-01-01T00:00:00.000Z", "keyword": ["keyword1", "shoes"], "bidder_id": "bidder1", "bid": 1.5}
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "bids.csv", index=False)
    frame.to_json(tmp_path / "bids.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "bids.parquet")
    assert_fails_without_changes(f"simulate bids --events 10 --out bids.{suffix}", f"--out: bids.{suffix} exists")


@pytest.mark.parametrize(
    "content",
    [b'{"keywords":["mine"]}', b"\xff\x00", gzip.compress(b"notes" * 99)[:-9]],
    ids=["json", "binary", "truncated gzip"],
)
@pytest.mark.parametrize("arguments", ["--truth a.json", "--reviews a.json", "--reviews a.csv.gz", "--out a.parquet"])
def test_a_foreign_file_is_not_replaced(assert_fails_without_changes, tmp_path, arguments, content):
    option, file_name = arguments.split()
    (tmp_path / file_name).write_bytes(content)
    assert_fails_without_changes(
        f"simulate labor --events 10 --out new.csv {arguments}", f"{option}: {file_name} exists"
    )


def test_one_path_for_two_options_is_rejected(assert_fails_without_changes):
    command_line = "simulate labor --events 10 --out a.csv --reviews a.csv"
    assert_fails_without_changes(command_line, "--reviews: a.csv is also the file of")


def test_a_failed_write_keeps_the_old_files(invoke_command, assert_fails_without_changes, monkeypatch):
    command_line = "simulate labor --events 500 --out a.csv --reviews b.csv"
    assert invoke_command(*command_line.split()).exit_code == 0
    fail_on_call(monkeypatch, simulate, "_encode_lines", 2, OSError("No space left on device"))
    assert_fails_without_changes(f"{command_line} --seed 1", "No space left")
