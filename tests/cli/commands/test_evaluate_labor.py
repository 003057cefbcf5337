"""The command `evaluate labor`: its input files, breakdowns, predictions and exit codes."""

import csv
import json

import pytest
from pytest import approx

from marketrank.cli.commands.evaluate import run_evaluate
from marketrank.cli.errors import CommandError
from marketrank.models import Labor

from oracles.golden import make_application, make_golden_applications
from oracles.reference import group_by_market
from support.builders.labor import generate_backtest_events, make_review
from support.commands import run_command
from support.embedded import build_settings
from support.events import DAY_MS, START_MS, write_json_lines


@pytest.fixture
def evaluate_files(capsys):
    """A function that runs the command in this process, and returns its JSON report."""

    def evaluate_files(*files, by=(), predictions=None, assignments=()):
        settings = build_settings(*assignments)
        assert run_evaluate("labor", files, None, settings, by=by, json=True, html=None, predictions=predictions) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate_files


@pytest.fixture(scope="module")
def library_report():
    return Labor(*generate_backtest_events(0), by=["tier"]).evaluate()


def format_cell(value):
    if isinstance(value, list):
        return "|".join(value) if value else "|"
    return value


def write_csv(path, events):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(events[0]))
        writer.writeheader()
        writer.writerows({name: format_cell(value) for name, value in event.items()} for event in events)
    return path


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_the_command_prints_the_report_of_the_library_as_json(tmp_path, library_report):
    events, reviews = generate_backtest_events(0)
    files = [write_json_lines(tmp_path / "events.jsonl", events), write_json_lines(tmp_path / "reviews.jsonl", reviews)]
    result = run_command("evaluate", "labor", *files, "--by", "tier", "--json")
    assert (result.returncode, result.stderr, json.loads(result.stdout)) == (0, "", library_report)


def test_a_csv_column_gives_the_same_breakdown_as_a_json_key(evaluate_files, tmp_path, library_report):
    events, reviews = generate_backtest_events(0)
    files = [
        write_csv(tmp_path / "reviews.csv", reviews),
        write_csv(tmp_path / "first.csv", events[:600]),
        write_json_lines(tmp_path / "second.jsonl", events[600:]),
    ]
    assert evaluate_files(*files, by=["tier"]) == library_report


@pytest.mark.parametrize(("write_file", "file_name"), [(write_csv, "events.csv"), (write_json_lines, "events.jsonl")])
class TestBreakdownColumns:
    @pytest.fixture
    def path(self, tmp_path, write_file, file_name):
        events = [event | {"budget": 2.5 if event["job_id"] == "j3" else 10} for event in make_golden_applications()]
        return write_file(tmp_path / file_name, events)

    def test_a_declared_field_and_a_numeric_column_can_be_used(self, evaluate_files, path):
        breakdowns = evaluate_files(path, by=["budget", "employer_id"])["breakdowns"]
        assert {column: [(row["value"], row["jobs"]) for row in rows] for column, rows in breakdowns.items()} == {
            "budget": [("10", 2), ("2.5", 1)],
            "employer_id": [("e2", 2), ("e1", 1)],
        }

    def test_a_column_without_values_is_rejected(self, evaluate_files, path):
        with pytest.raises(CommandError, match="--by: no application has a value in the column 'tier'"):
            evaluate_files(path, by=["tier"])


def test_invalid_utf8_in_another_key_does_not_prevent_a_breakdown(evaluate_files, tmp_path):
    events = [event | {"tier": "tin"} for event in make_golden_applications()]
    path = write_json_lines(tmp_path / "events.jsonl", events)
    path.write_bytes(path.read_bytes().replace(b'"hide"', b'"hide", "n\xf6te": 1'))
    assert [row["value"] for row in evaluate_files(path, by=["tier"])["breakdowns"]["tier"]] == ["tin"]


def test_erased_workers_and_employers_neither_count_nor_appear(evaluate_files, tmp_path):
    events, reviews = generate_backtest_events(1)
    erasures = [
        {"ts": START_MS + 99 * DAY_MS, "subject": "worker", "id": "w0"},
        {"ts": START_MS + 99 * DAY_MS, "subject": "employer", "id": "e1"},
    ]
    files = [write_json_lines(tmp_path / f"{i}.jsonl", rows) for i, rows in enumerate((events, erasures, reviews))]
    report = evaluate_files(*files, by=["employer_id"], predictions=tmp_path / "predictions.csv")

    def apply_erasures(rows):
        return [row for market_rows in group_by_market(rows, erasures).values() for row in market_rows]

    assert report == Labor(apply_erasures(events), apply_erasures(reviews), by=["employer_id"]).evaluate()
    assert '"e1"' not in json.dumps(report)
    predicted_workers = {row[2] for row in read_csv(tmp_path / "predictions.csv")}
    assert predicted_workers & {"w0", "w1"} == {"w1"}


def test_the_labor_settings_apply_to_the_workerrank_method(evaluate_files, tmp_path):
    events, _ = generate_backtest_events(0)
    path = write_json_lines(tmp_path / "events.jsonl", events)
    methods = evaluate_files(path, assignments=["labor.literal=true"])["methods"]
    assert methods["workerrank"] == methods["literal"] != methods["unweighted"]


def test_predictions_hold_the_scores_before_each_job(evaluate_files, tmp_path):
    path = tmp_path / "new" / "predictions.csv"
    evaluate_files(write_json_lines(tmp_path / "events.jsonl", make_golden_applications()), predictions=path)
    header, *rows = read_csv(path)
    assert header == ["market", "job_id", "worker_id", "rating", "hire_score"]
    scores_before_j2 = [float(cell) for row in rows if row[1] == "j2" for cell in row[3:]]
    assert scores_before_j2 == approx([17, 0.856716, 6.333333, 0.219231, -9.666667, -0.579386], abs=1e-6)


def test_predictions_escape_ids_that_a_spreadsheet_would_run_as_formulas(evaluate_files, tmp_path):
    escaped = {"=1+1": "'=1+1", "+a": "'+a", "-a": "'-a", "@a": "'@a", "'a": "''a", "-12": "-12", 'a,"=\nb': 'a,"=\nb'}
    events = make_golden_applications() + [make_application(9, name, "hire", name, market=name) for name in escaped]
    path = tmp_path / "predictions.csv"
    evaluate_files(write_json_lines(tmp_path / "events.jsonl", events), predictions=path)
    _, *rows = read_csv(path)
    assert [row[:3] for row in rows if row[0] != "default"] == [[escaped[name]] * 3 for name in sorted(escaped)]


def test_rejected_rows_are_named_and_the_others_are_evaluated_with_exit_code_3(tmp_path):
    events = [event | {"tier": event["job_id"]} for event in make_golden_applications()]
    events.insert(1, make_application(1, "A", "promote"))
    path = write_json_lines(tmp_path / "events.jsonl", events)
    result = run_command("evaluate", "labor", path, "--json", "--by", "tier")
    assert result.returncode == 3
    assert [row["value"] for row in json.loads(result.stdout)["breakdowns"]["tier"]] == ["j2", "j3", "j4"]
    assert "events.jsonl:2: action: expected one of" in result.stderr
    assert "13 taken, 1 refused" in result.stderr


def test_without_a_job_to_test_the_command_fails_with_exit_code_2(tmp_path):
    path = write_json_lines(tmp_path / "events.jsonl", [make_application(1, "A", "hire")])
    result = run_command("evaluate", "labor", path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("marketrank: nothing to evaluate")


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (make_review("A", 5), "hold no applications"),
        ({"ts": 1, "type": "conversion", "user_id": "u", "advertiser_id": "a", "category": "c"}, "got ad-events"),
    ],
)
def test_files_without_applications_are_rejected(evaluate_files, tmp_path, event, message):
    with pytest.raises(CommandError, match=message):
        evaluate_files(write_json_lines(tmp_path / "events.jsonl", [event]))
