"""The `validate` and `dead-letters list` commands, which count rejected rows by cause."""

import json
import re

import pytest

from support.builders.sample_events import CLICK, HIRE
from support.events import DAY_MS, START_MS, write_json_lines
from support.file_safety import list_file_names

INVALID_TIME = HIRE | {"ts": "soon"}
APPLICATIONS = [
    HIRE,
    INVALID_TIME,
    HIRE | {"action": "won"},
    HIRE | {"action": "lost"},
    HIRE | {"ts": START_MS + DAY_MS},
]


@pytest.fixture
def applications_path(tmp_path):
    return write_json_lines(tmp_path / "a.jsonl", APPLICATIONS)


def test_validate_counts_rejected_rows_by_cause(invoke_command, applications_path):
    result = invoke_command("validate", "a.jsonl", "absent.csv")
    assert result.exit_code == 3
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "a.jsonl: 2 applications would be taken from 2026-01-01T00:00:00.000Z to 2026-01-02T00:00:00.000Z, 3 refused",
        "2 action: expected one of reject, hide, ignore, shortlist, interview, hire, applied, retract, got 'won'",
        "rows 3, 4",
        "1 ts: expected ISO 8601 or an epoch time, got 'soon'",
        "rows 2",
        "absent.csv: No such file or directory",
    ]


def test_validate_writes_no_file(invoke_command, applications_path, tmp_path):
    assert invoke_command("validate", "a.jsonl").exit_code == 3
    assert list_file_names(tmp_path) == {"a.jsonl"}


def test_validate_skips_the_clock_file_of_an_export(invoke_command, run_replay, tmp_path):
    run_replay([CLICK], "--set", "ads.window_days=100")
    invoke_command("export", "--state", "state", "--out", "export")
    assert (tmp_path / "export/clocks.jsonl").exists()
    assert invoke_command("validate", "export/*").exit_code == 0


def test_the_dead_letters_of_a_replay_are_listed_by_cause(invoke_command, run_replay, applications_path):
    run_replay("a.jsonl")
    listing = invoke_command("dead-letters", "list", "out/dead-letters.jsonl").stdout
    assert re.fullmatch(
        r"3 dead letters\s+2  action: .*\s+at a.jsonl:3, a.jsonl:4\s+1  ts: .*\s+at a.jsonl:2\n", listing
    )


def test_dead_letters_are_filtered_by_reason_and_printed_as_json(invoke_command, run_replay, applications_path):
    run_replay("a.jsonl")
    result = invoke_command("dead-letters", "list", "out/dead-letters.jsonl", "--reason", "ts:", "--json")
    assert [json.loads(json.loads(line)["text"]) for line in result.stdout.splitlines()] == [INVALID_TIME]
