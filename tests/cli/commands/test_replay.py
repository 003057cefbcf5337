"""The `replay` command: its exit codes, its summary line, and the state that it keeps between runs."""

import json
from base64 import b64decode

import pytest

from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.inputs.json_encoding import encode_simulated_events

from support.builders.sample_events import CLICK, HIRE, INVALID_APPLICATION, REJECTION
from support.commands import run_command
from support.events import DAY_MS, DOMAINS, START_MS, write_json_lines
from support.file_safety import list_file_names


def make_old_click(age_days):
    return CLICK | {"ts": START_MS - age_days * DAY_MS}


def test_valid_events_exit_0_with_only_the_summary_line(run_replay):
    result = run_replay([HIRE, REJECTION])
    assert (result.exit_code, result.stdout, result.stderr) == (0, "2 accepted, 0 repeated, 0 expired, 0 refused\n", "")


def test_each_output_file_has_only_its_records(run_replay, read_output):
    run_replay([HIRE, REJECTION])
    ratings = [(worker["worker_id"], worker["rating"]) for worker in read_output("worker-scores")]
    # Both start at 1 and expect half a point, so the winner gains 32 × 0.5.
    assert ratings == [("first", 17), ("second", -15)]
    assert read_output("dead-letters") == read_output("user-scores") == []


def test_outputs_are_sorted_by_key_across_shards(run_replay, read_output):
    keys = [(market, worker_id) for market in "zyxwvuts" for worker_id in ("é", "b", "B", "9", "10")]
    run_replay([HIRE | {"market": market, "worker_id": worker_id} for market, worker_id in keys])
    assert [(worker["market"], worker["worker_id"]) for worker in read_output("worker-scores")] == sorted(keys)


def test_a_rejected_row_exits_3_and_becomes_a_dead_letter(run_replay, read_output):
    result = run_replay([HIRE, INVALID_APPLICATION])
    assert result.exit_code == 3
    assert "0.jsonl:2: action: " in result.stderr
    assert [json.loads(b64decode(record["bytes"])) for record in read_output("dead-letters")] == [INVALID_APPLICATION]


def test_the_next_run_keeps_the_events_but_not_the_dead_letters(run_replay, read_output):
    run_replay([HIRE, INVALID_APPLICATION])
    assert run_replay([REJECTION]).exit_code == 0
    assert len(read_output("worker-scores")) == 2
    assert read_output("dead-letters") == []


def test_a_rejected_file_exits_3_and_the_other_files_are_scored(run_replay, read_output):
    result = run_replay("absent.csv", [HIRE])
    assert result.exit_code == 3
    assert "absent.csv" in result.stderr
    assert "1 of 2 files refused" in result.stdout
    assert read_output("worker-scores")


@pytest.mark.parametrize(
    "arguments",
    [[[HIRE | {"ts": "soon"}]], ["absent.csv"], ["."], [[{"a": 1}]], [[HIRE], "--kind", "ad-events"]],
    ids=["rows", "missing file", "directory", "no kind", "other kind"],
)
def test_an_input_that_is_rejected_entirely_exits_2(run_replay, arguments):
    assert run_replay(*arguments).exit_code == 2


def test_every_reason_is_printed_if_the_input_is_rejected_entirely(run_replay):
    result = run_replay([*[INVALID_APPLICATION] * 10, HIRE | {"ts": "soon"}])
    first_range, second_range = result.stderr.partition("All refused rows:\n")[2].splitlines()[:2]
    assert first_range.startswith("0.jsonl:1-10: action: expected one of")
    assert second_range == "0.jsonl:11: ts: expected ISO 8601 or an epoch time, got 'soon'"
    assert result.stdout == "0 accepted, 0 repeated, 0 expired, 11 refused\n"


@pytest.mark.parametrize("domain_name", DOMAINS)
def test_the_files_of_a_disabled_domain_are_rejected(run_replay, tmp_path, domain_name):
    for kind, lines in encode_simulated_events(DOMAINS[domain_name], 200, 1):
        (tmp_path / f"{kind.topic}.jsonl").write_bytes(b"\n".join(lines))
    other_domains = ",".join(DOMAINS.keys() - {domain_name})
    result = run_replay(*tmp_path.glob("*.jsonl"), "--set", f"domains={other_domains}")
    assert result.exit_code == 2
    assert result.stdout.startswith("0 accepted")


@pytest.mark.parametrize(
    ("options", "env", "expected_text"),
    [
        (["--set", "shard=1"], {}, "shard"),
        (["--config", "absent.toml"], {}, "absent.toml"),
        (["--kind", "clicks"], {}, "clicks"),
        ([], {"MARKETRANK_SHARDS": "0"}, "shards"),
    ],
)
def test_an_invalid_setting_exits_2_before_anything_is_written(run_replay, tmp_path, options, env, expected_text):
    result = run_replay([HIRE], *options, env=env)
    assert result.exit_code == 2
    assert expected_text in result.stderr
    assert list_file_names(tmp_path) == {"0.jsonl"}


def test_the_summary_line_puts_each_row_in_one_class(run_replay):
    applications = [HIRE, REJECTION, HIRE]
    clicks = [*map(make_old_click, (30, 45, 60)), CLICK, CLICK, make_old_click(15), CLICK | {"cost": -1}]
    assert run_replay(applications, clicks).stdout == "4 accepted, 2 repeated, 3 expired, 1 refused\n"
    assert run_replay(applications, clicks).stdout == "0 accepted, 6 repeated, 3 expired, 1 refused\n"


def test_an_expired_row_exits_0_with_a_notice(run_replay):
    run_replay([CLICK])
    result = run_replay([make_old_click(30)])
    assert (result.exit_code, result.stdout) == (0, "0 accepted, 0 repeated, 1 expired, 0 refused\n")
    assert "ads.window_days" in result.stderr


def test_a_duplicate_erasure_counts_once(run_replay):
    erasures = [{"ts": START_MS, "subject": "worker", "id": "a"}]
    run_replay(erasures)
    assert run_replay(erasures).stdout == "0 accepted, 1 repeated, 0 expired, 0 refused\n"


def test_a_state_directory_that_is_in_use_is_rejected(events_path, tmp_path):
    with open_store(tmp_path / "state"):
        result = run_command("replay", events_path, "--state", tmp_path / "state", "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "another process is using it" in result.stderr


def test_a_changed_shard_count_is_rejected(run_replay):
    run_replay([HIRE], "--set", "shards=2")
    result = run_replay([REJECTION], "--set", "shards=3")
    assert result.exit_code == 2
    assert "shards" in result.stderr
    assert run_replay([REJECTION]).stdout.startswith("1 accepted")


def test_the_stored_shard_count_applies_if_the_setting_is_omitted(run_replay, read_output):
    run_replay([HIRE], "--set", "shards=2")
    assert run_replay([REJECTION]).exit_code == 0
    assert len(read_output("worker-scores")) == 2


def test_the_stored_window_applies_if_the_setting_is_omitted(run_replay, read_output):
    run_replay([make_old_click(90)], "--set", "ads.window_days=100")
    assert run_replay([CLICK]).exit_code == 0
    assert read_output("line-item-scores")[0]["clicks"] == 2


def test_the_window_of_an_export_applies_to_a_new_state(invoke_command, run_replay, read_output):
    run_replay([make_old_click(90), CLICK], "--set", "ads.window_days=100")
    assert invoke_command("export", "--state", "state", "--out", "export").exit_code == 0
    assert run_replay("export/*", "--state", "restored").exit_code == 0
    assert read_output("line-item-scores")[0]["clicks"] == 2


def test_a_numeric_id_equals_its_text_across_formats_and_runs(run_replay, read_output, tmp_path):
    assert run_replay([HIRE | {"worker_id": 42}, HIRE | {"worker_id": 2**53 + 1}]).exit_code == 0
    rows = [f"2026-01-01T00:00:00Z,j,{worker_id},hire" for worker_id in ("42", "042", "9007199254740993", "NA")]
    (tmp_path / "a.csv").write_text("\n".join(["ts,job_id,worker_id,action", *rows]))
    applications = [HIRE | {"worker_id": True}, HIRE | {"worker_id": "42", "ts": START_MS // 1000}]
    assert run_replay("a.csv", applications).stdout == "2 accepted, 3 repeated, 0 expired, 1 refused\n"
    assert [worker["worker_id"] for worker in read_output("worker-scores")] == ["042", "42", "9007199254740993", "NA"]
    assert [record["reason"].split(":")[0] for record in read_output("dead-letters")] == ["worker_id"]


def test_rejected_rows_do_not_advance_stream_time(run_replay, read_output):
    run_replay([CLICK])
    later_clicks = [CLICK | {"ts": START_MS + 300 * DAY_MS, "cost": cost} for cost in (float("nan"), float("inf"), -1)]
    result = run_replay([HIRE], [*later_clicks, CLICK | {"ts": "2999-01-01"}])
    assert result.stdout == "1 accepted, 0 repeated, 0 expired, 4 refused\n"
    assert [record["reason"].split(":")[0] for record in read_output("dead-letters")] == ["cost", "cost", "cost", "ts"]
    assert read_output("line-item-scores")[0]["clicks"] == 1


def test_an_erasure_of_an_unknown_scope_is_reported(tmp_path):
    erasure = {"ts": "2026-01-01", "subject": "worker", "id": "w7", "market": "ue"}
    path = write_json_lines(tmp_path / "erasures.jsonl", [erasure])

    result = run_command("replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out")

    assert result.returncode == 0
    assert "An erasure names the market 'ue', which has no events" in result.stderr
