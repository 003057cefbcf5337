"""The command `audit labor`: its groups file, its two sources of scores, and its output."""

import json

import pytest
from pytest import approx

from marketrank.cli.commands.audit import run_audit
from marketrank.cli.errors import CommandError

from oracles.golden import make_application, make_golden_applications
from support.builders.labor import list_group_statistics, make_job, score_applications
from support.commands import run_command
from support.embedded import build_settings
from support.events import write_json_lines

JOB_EVENTS = make_job(
    1, {"a": "reject", "b": "shortlist", "c": "interview", "d": "hire", "idle": "applied"}, market="m"
)
"""Ratings ascend along a, b, c and d. The worker `idle` has no score."""
GROUPS_WITH_UNSCORED_WORKERS = "worker_id,sex\na,f\nd,f\nidle,m\nstranger,m\n"


@pytest.fixture
def audit_events(tmp_path, capsys):
    """A function that runs the command in this process, and returns its parsed JSON or its text."""

    def audit_events(groups_content, events=JOB_EVENTS, as_json=True):
        groups_path = tmp_path / "groups.csv"
        groups_path.write_bytes(groups_content if isinstance(groups_content, bytes) else groups_content.encode())
        files = [write_json_lines(tmp_path / "events.jsonl", events)]
        assert run_audit("labor", files, None, build_settings(), groups_path=groups_path, json=as_json) == 0
        output = capsys.readouterr().out
        return json.loads(output) if as_json else output

    return audit_events


@pytest.fixture
def groups_path(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("worker_id,faith\nA,zoroastrian\nB,zoroastrian\nC,none\nD,none\n")
    return path


@pytest.fixture
def golden_state(tmp_path):
    score_applications(tmp_path / "state", make_golden_applications())
    return tmp_path / "state"


@pytest.mark.parametrize(
    "content",
    [
        "worker_id,sex\na,f\nd,m\n",
        "\ufeffWorker_ID;sex\r\n a ;f\r\n;\r\nd; m\r\n",
        "\nsex\tWORKER_ID\nf\ta\n\nm\td\nf\ta",
        '"worker_id","sex"\r"a","f"\r"d","m"\r',
    ],
)
def test_the_groups_file_may_use_any_spreadsheet_dialect(audit_events, content):
    rating, _ = audit_events(content)["comparisons"]
    assert rating["attributes"] == ["sex"]
    assert list_group_statistics(rating) == [("f", 1, 0, 0, 0), ("m", 1, 1, 1, 1), (None, 2, 1, 0.5, 0.5)]


def test_an_attribute_name_may_contain_another_delimiter(audit_events):
    rating, _ = audit_events("worker_id;city, state, country\na;x\n")["comparisons"]
    assert rating["attributes"] == ["city, state, country"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: expected a worker_id column, got an empty file"),
        ("id;sex\na;f\n", "line 1: expected a worker_id column, got 'id', 'sex'"),
        ("worker_id\na\n", "line 1: expected a column for each attribute"),
        ("worker_id,sex,\na,f,\n", "line 1: expected a name for column 3"),
        ("worker_id,sex,sex\na,f,m\n", "line 1: expected one column named 'sex', got 2"),
        ("worker_id,sex\n", "line 1: expected a row for each worker"),
        ('worker_id,sex\na,"two\nlines"\n\nb\n', "line 5: expected 2 cells as in the header, got 1"),
        ("worker_id,sex\na,f,x\n", "line 2: expected 2 cells as in the header, got 3"),
        ("worker_id,sex\n ,f\n", "line 2: worker_id: expected an id"),
        ("worker_id,sex\na,f\nb,m\na ,m\n", "line 4: worker 'a' has sex 'm' here, but 'f' on line 2"),
        ('worker_id,sex\na,"f\nb,m\n', "line 2: expected CSV"),
        (b"worker_id,city\na,Li\xe8ge\n", "line 2: expected UTF-8, got the byte 0xe8"),
    ],
)
def test_a_malformed_groups_file_is_rejected_with_its_line_number(audit_events, content, message):
    with pytest.raises(CommandError, match=f"groups.csv, {message}"):
        audit_events(content)


def test_the_json_counts_listed_workers_without_a_score(audit_events):
    report = audit_events(GROUPS_WITH_UNSCORED_WORKERS)
    assert (report["listed_workers"], report["listed_without_score"]) == (4, 2)


def test_the_text_has_a_table_for_each_comparison_and_the_count_of_unscored_workers(audit_events):
    output = audit_events(GROUPS_WITH_UNSCORED_WORKERS, as_json=False)
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[:4] == [
        "rating in m by sex: median 1.00",
        "sex workers above share ratio",
        "f 2 1 50.0% 1.00",
        "(unknown) 2 1 50.0% 1.00",
    ]
    assert lines[-1] == "Listed workers with no score, and so left out: 2 of 4."


def test_control_characters_and_markup_in_the_groups_file_are_printed_literally(audit_events):
    output = audit_events("worker_id,[/b]\x07\na,[/red]\x1b[2J\n", as_json=False)
    assert "[/b]\\x07" in output
    assert "[/red]\\x1b[2J" in output


def test_without_scores_there_are_no_comparisons(audit_events):
    arguments = ("worker_id,sex\na,f\n", [make_application(1, "a", "applied")])
    assert audit_events(*arguments) == {"listed_workers": 1, "listed_without_score": 1, "comparisons": []}
    assert "nothing to compare" in audit_events(*arguments, as_json=False)


def test_a_state_gives_the_same_audit_as_its_event_files(audit_events, golden_state, groups_path):
    result = run_command("audit", "labor", "--state", golden_state, "--groups", groups_path, "--json")
    assert result.returncode == 0
    report = json.loads(result.stdout)
    assert report == audit_events(groups_path.read_text(), make_golden_applications())
    rating, _ = report["comparisons"]
    assert rating["median"] == approx((5.57 - 0.12) / 2)
    assert list_group_statistics(rating) == [("none", 2, 0, 0, 0), ("zoroastrian", 2, 2, 1, 1)]


def test_the_groups_are_not_stored_in_the_state(golden_state, groups_path):
    assert run_audit("labor", [], None, build_settings(), state_directory=golden_state, groups_path=groups_path) == 0
    contents = [path.read_bytes() for path in golden_state.rglob("*") if path.is_file()]
    assert contents
    assert not any(b"zoroastrian" in content for content in contents)


def test_rejected_rows_are_counted_and_the_others_are_audited_with_exit_code_3(audit_events, tmp_path, groups_path):
    events = make_golden_applications()
    path = write_json_lines(tmp_path / "mixed.jsonl", [*events, make_application(1, "A", "promote")])
    result = run_command("audit", "labor", path, "--groups", groups_path, "--json")
    assert result.returncode == 3
    assert "13 taken, 1 refused" in result.stderr
    assert json.loads(result.stdout) == audit_events(groups_path.read_text(), events)


def test_a_directory_without_a_state_is_rejected_and_left_unchanged(tmp_path, groups_path):
    result = run_command("audit", "labor", "--state", tmp_path, "--groups", groups_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [groups_path])
    assert "is not a state " in result.stderr


@pytest.mark.parametrize("has_sources", [False, True], ids=["neither", "both"])
def test_the_command_requires_either_files_or_a_state(tmp_path, groups_path, has_sources):
    files = [groups_path] if has_sources else []
    state_directory = tmp_path if has_sources else None
    with pytest.raises(CommandError, match="either event files or --state"):
        run_audit("labor", files, None, build_settings(), state_directory=state_directory, groups_path=groups_path)
