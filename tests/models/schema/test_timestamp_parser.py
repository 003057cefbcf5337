"""The three timestamp parsers, through the JSON events, CSV files and sources that use them."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from marketrank.models.schema.fields import TimestampField

from support.builders.input_decoding import HIRE, HOUR_MS, build_source, decode_event, decode_with_source
from support.builders.input_files import CSV_HEADER, format_csv_row, write_and_read_field
from support.events import DAY_MS, START_MS

FIXED_WIDTH_PATTERNS = ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f+00:00"]


@pytest.mark.parametrize(
    ("value", "expected_ms"),
    [
        ("2026-01-01T00:00:00Z", START_MS),
        ("2026-01-01t00:00:00z", START_MS),
        ("2026-01-01T00:00:00", START_MS),
        (" 2026-01-01 01:00 ", START_MS + HOUR_MS),
        ("2026-01-01", START_MS),
        ("20260101T000000Z", START_MS),
        ("2026-01-01T02:00:00+02:00", START_MS),
        ("2026-01-01T00:00:00.123999Z", START_MS + 123),
        (1_767_225_600, START_MS),
        ("1767225600", START_MS),
        (1_767_225_600.123, START_MS + 123),
        ("1.7672256e9", START_MS),
        (START_MS + 1, START_MS + 1),
        (str(START_MS + 1), START_MS + 1),
        (10**11, 10**11),
        (0, 0),
    ],
)
def test_a_timestamp_is_iso_8601_or_epoch_seconds_or_milliseconds(value, expected_ms):
    assert decode_event("applications", ts=value)["ts"] == expected_ms


def test_a_number_just_below_10_to_the_11_is_in_seconds():
    column, _ = TimestampField().parse_column([10**11 - 1])
    assert column.tolist() == [10**14 - 1000]


@pytest.mark.parametrize("value", [20240101, "20240101", 20240101.0, 202401011230, "20240101123059"])
def test_a_number_that_may_be_a_compact_date_is_rejected(value):
    assert "may be a date" in decode_event("applications", ts=value)


@pytest.mark.parametrize("value", [45292, "45292", 45292.395833, "18264", 54788])
def test_a_number_that_may_be_a_spreadsheet_date_is_rejected(value):
    assert "as spreadsheets count days" in decode_event("applications", ts=value)


@pytest.mark.parametrize("pattern", FIXED_WIDTH_PATTERNS)
def test_the_fixed_width_fast_path_agrees_with_strptime(pattern):
    rng = random.Random(4)
    datetimes = [datetime(1000, 1, 1) + timedelta(seconds=rng.random() * 2.8e11) for _ in range(3000)]
    datetimes += [datetime(year, 3, 1) - timedelta(seconds=1) for year in (1900, 2000, 2023, 2024, 2100)]
    values = [value.strftime(pattern) for value in datetimes]
    epoch = datetime(1970, 1, 1)
    expected = [(datetime.strptime(value, pattern) - epoch) // timedelta(milliseconds=1) for value in values]
    assert TimestampField().parse_batch(values).tolist() == expected


@pytest.mark.parametrize("pattern", FIXED_WIDTH_PATTERNS)
@pytest.mark.parametrize(
    "invalid_date", ["2023-02-29", "2100-02-29", "2024-04-31", "2024-12-32", "2024-13-01", "2024-00-10", "0000-01-01"]
)
def test_an_invalid_date_in_a_fixed_width_batch_is_rejected_alone(pattern, invalid_date):
    valid_value = datetime(2024, 5, 6, 7, 8, 9).strftime(pattern)
    _, rejections = TimestampField().parse_column([valid_value, invalid_date + valid_value[10:]])
    assert list(rejections) == [1]


@pytest.mark.parametrize(
    "cell",
    [
        "2025-12-31 13:05",
        "2025/12/31 13:05:00",
        "2025.12.31 1:05 PM",
        "31/12/2025 13:05",
        "12/31/2025 1:05:00 pm",
        "31.12.2025 13:05",
        "31-Dec-2025 13:05",
        "December 31st, 2025 at 1:05 PM",
        "2025-12-31 13:05:00 UTC",
        "Wed, 31 Dec 2025 14:05:00 +0100",
        "1767186300",
        "1767186300000",
        "2025-12-31 13.05",
        "31.12.2025 13.05.00",
    ],
)
def test_csv_accepts_any_unambiguous_date_notation(tmp_path, cell):
    content = CSV_HEADER + f'"{cell}",j,w,hire'.encode()
    assert write_and_read_field(tmp_path / "a.csv", content, "ts") == ([1_767_186_300_000], [])


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("01/02/2025", "the day or the month first"),
        ("1.2.2025 10:00", "the day or the month first"),
        ("25/12/24", "which part is the year"),
        ("24-Dec-25", "which part is the year"),
        ("45292", "as spreadsheets count days"),
        ("1.76723E+12", "a spreadsheet has rounded"),
        ("2025-12-31+01:00", "expected ISO 8601"),
        ("2025-12-31 13.5", "expected ISO 8601"),
        ("31/31/2025", "expected ISO 8601"),
        ("31 Dec 2025 13:05 EST", "expected ISO 8601"),
    ],
)
def test_csv_rejects_an_ambiguous_or_invalid_date_with_the_cause(tmp_path, cell, cause):
    content = CSV_HEADER + format_csv_row(b"a") + f"{cell},j,w,hire\n".encode()
    timestamps, [rejected_row] = write_and_read_field(tmp_path / "a.csv", content, "ts")
    assert timestamps == [START_MS]
    assert rejected_row.reason.startswith("ts: ")
    assert cause in rejected_row.reason


@pytest.mark.parametrize(
    ("time_format", "time_zone", "value", "expected_ms"),
    [
        ("%d/%m/%Y", "UTC", "01/02/2026", START_MS + 31 * DAY_MS),
        ("%m/%d/%y %I:%M %p", "America/New_York", "1/2/26 7:00 PM", START_MS + 2 * DAY_MS),
        ("%Y%m%d", "UTC", 20260102, START_MS + DAY_MS),
        ("%d/%b/%Y:%H:%M:%S %z", "Asia/Tokyo", "01/Jan/2026:02:00:00 +0100", START_MS + HOUR_MS),
        ("", "Asia/Tokyo", "2026-01-01 09:00:00", START_MS),
        ("", "Asia/Tokyo", "2026-01-01T00:00:00Z", START_MS),
        ("spreadsheet", "Europe/Berlin", 46023.0416666, START_MS),
        ("seconds", "Asia/Tokyo", 45292, 45_292_000),
        ("seconds", "UTC", "1767225600.123", START_MS + 123),
        ("milliseconds", "UTC", 5, 5),
        ("microseconds", "UTC", str(START_MS * 1000 + 1999), START_MS + 1),
        ("nanoseconds", "UTC", START_MS * 10**6 - 1, START_MS - 1),
    ],
)
def test_a_source_parses_its_time_format_and_zone_on_both_paths(time_format, time_zone, value, expected_ms):
    source = build_source("applications", time_format=time_format, time_zone=time_zone)
    event = HIRE | {"ts": value}
    [fast_path_event] = decode_with_source(source, event)
    [slow_path_event, reason] = decode_with_source(source, event, HIRE | {"ts": "31/02/2026"})
    assert fast_path_event["ts"] == slow_path_event["ts"] == expected_ms
    assert reason.startswith("ts: expected")


@pytest.mark.parametrize("time_zone", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_local_times_follow_daylight_saving_and_a_repeated_hour_is_its_first(time_zone):
    local_times = [datetime(2018, 1, 1) + timedelta(minutes=53 * step) for step in range(10_000)]
    source = build_source("applications", time_format="%d.%m.%Y %H:%M", time_zone=time_zone)
    events = decode_with_source(source, *(HIRE | {"ts": f"{value:%d.%m.%Y %H:%M}"} for value in local_times))
    expected = [value.replace(tzinfo=ZoneInfo(time_zone)).timestamp() * 1000 for value in local_times]
    assert [event["ts"] for event in events] == expected
