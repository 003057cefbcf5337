"""Ids, lists and amounts in CSV, as spreadsheets and data frames export them."""

import csv
import json

import pytest

from marketrank.models.columnar.frame import ABSENT

from support.builders.input_files import CSV_HEADER, format_csv_row, read_chunks, write_and_read_field
from support.events import START_MS

LISTS_BY_CELL = {
    "['go', \"it's\"]": ["go", "it's"],
    "['go'\n 'sql']": ["go", "sql"],
    "[1 2]": ["1", "2"],
    "[]": [],
    '["a,b","c"]': ["a,b", "c"],
    "[big data, go]": ["big data", "go"],
    "{go,sql}": ["go", "sql"],
    "[a]|[b]": ["[a]", "[b]"],
    "": None,
}


def read_worker_ids(directory, cells):
    content = CSV_HEADER + b"".join(format_csv_row(cell.encode()) for cell in cells)
    return write_and_read_field(directory / "a.csv", content)


def read_skills(directory, cells):
    path = directory / "a.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["ts", "job_id", "worker_id", "action", "skills"])
        writer.writerows([START_MS, "j", "w", "hire", cell] for cell in cells)
    [chunk] = read_chunks(path)
    return chunk


def read_clicks(directory, row_suffixes, field):
    """Read `field` from a semicolon-separated file, each of whose rows ends in the cells `cost;bmi`."""
    lines = ["ts;type;user_id;advertiser_id;category;line_item_id;cost;bmi"]
    lines += [f"2026-01-01;click;u;a;c;l;{suffix}" for suffix in row_suffixes]
    return write_and_read_field(directory / "a.csv", "\n".join([*lines, ""]).encode(), field)


def read_costs(directory, cells):
    return read_clicks(directory, [f"{cell};" for cell in cells], "cost")


def read_bmi_features(directory, cells):
    features, _ = read_clicks(directory, [f";{cell}" for cell in cells], "features")
    return [json.loads(value) for value in features]


def test_ids_stay_as_written_unless_a_spreadsheet_has_rounded_them(tmp_path):
    ids = ["042", "42", "9007199254740993", "NA", "null", "1e5", "TRUE"]
    worker_ids, [rejected_row] = read_worker_ids(tmp_path, [*ids, "9.0072E+15"])
    assert worker_ids == ids
    assert rejected_row.reason.startswith("worker_id: '9.0072E+15' is a number that a spreadsheet has rounded")


@pytest.mark.parametrize(
    "rounded_cell", ["9007199254740992.0", "1.2345678901234568e+16", "1.2345678901234568e16", '"1,25e+16"']
)
def test_an_integer_written_as_a_float_is_that_id_unless_it_may_be_rounded(tmp_path, rounded_cell):
    ids_by_cell = {"42.0": "42", '"43,0"': "43", "-7.0": "-7", "9007199254740991.0": "9007199254740991"}
    ids_by_cell |= {cell: cell for cell in ("042.0", "4.10", "42.00", "v1.0", "10.0.0.0")}
    worker_ids, [rejected_row] = read_worker_ids(tmp_path, [*ids_by_cell, rounded_cell])
    assert worker_ids == list(ids_by_cell.values())
    assert "is a float, which rounds long numbers" in rejected_row.reason


def test_a_bracketed_cell_is_a_list(tmp_path):
    skills = read_skills(tmp_path, LISTS_BY_CELL).batch.frame["skills"].tolist()
    assert [json.loads(value or "null") for value in skills] == list(LISTS_BY_CELL.values())


def test_a_bracketed_cell_is_forwarded_as_a_json_array(tmp_path):
    events = read_skills(tmp_path, LISTS_BY_CELL).batch.iter_json_events()
    assert [json.loads(event).get("skills") for event in events] == list(LISTS_BY_CELL.values())


def test_a_bracketed_list_with_an_escape_sequence_is_rejected(tmp_path):
    [rejected_row] = read_skills(tmp_path, ["[a]", '["\\u00e9"]']).rejected_rows
    assert rejected_row.line_number == 3
    assert rejected_row.reason.startswith("skills: expected a list of plain entries")


@pytest.mark.parametrize(
    ("cells", "costs"),
    [
        (["0,40", "1,234", "1.234,5", "1.234", "1 234,50 €", ""], [0.4, 1.234, 1234.5, 1234, 1234.5, None]),
        (["0,40", "1,234", "12"], [0.4, 1.234, 12]),
        (["0.40", "1,234", "$1,234.50", "1.234", "1e-3"], [0.4, 1234, 1234.5, 1.234, 0.001]),
        (["1.234", "12"], [1.234, 12]),
    ],
)
def test_amounts_are_parsed_with_the_detected_decimal_mark(tmp_path, cells, costs):
    expected_micros = [ABSENT if cost is None else round(cost * 10**6) for cost in costs]
    assert read_costs(tmp_path, cells) == (expected_micros, [])


def test_an_ambiguous_comma_is_rejected_if_no_decimal_mark_is_detected(tmp_path):
    costs, [rejected_row] = read_costs(tmp_path, ["12", "1,234"])
    assert costs == [12 * 10**6]
    assert rejected_row.line_number == 3
    assert rejected_row.reason.startswith("cost: the comma in '1,234' may mark decimals or thousands")


@pytest.mark.parametrize("other_cells", [["0,40"], ["0,40", "1 €"]])
def test_an_amount_with_a_trailing_comma_is_rejected_in_any_batch(tmp_path, other_cells):
    _, rejected_rows = read_costs(tmp_path, ["1,", *other_cells])
    assert [row.line_number for row in rejected_rows] == [2]


def test_a_feature_with_a_decimal_comma_is_a_number(tmp_path):
    assert read_bmi_features(tmp_path, ["22,5", "a,b", "NA"]) == [{"bmi": "22.5"}, {"bmi": "a,b"}, {"bmi": "NA"}]


def test_a_decimal_comma_in_a_feature_does_not_depend_on_the_other_rows(tmp_path):
    assert read_bmi_features(tmp_path, ["1.5", *["22"] * 1000, "22,5"])[-1] == {"bmi": "22.5"}
