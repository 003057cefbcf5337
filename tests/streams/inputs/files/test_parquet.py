"""The conversion of Parquet's column types to event fields."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support.builders.input_decoding import CLICK
from support.builders.input_files import encode_parquet, write_and_read_field
from support.events import START_MS

REVIEWS = encode_parquet(
    ts=[START_MS] * 4, job_id=[2**53 + 1] * 4, worker_id=[42.0, 4.5, None, 7.0], stars=[Decimal("4.5")] * 4
)


@pytest.mark.parametrize(
    "timestamps",
    [
        pa.array([START_MS * 10**6 + 999], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([datetime(2026, 1, 1)]),
        pa.array([date(2026, 1, 1)]),
        pa.array([START_MS // 1000]),
        pa.array(["2026-01-01"]).dictionary_encode(),
    ],
    ids=lambda timestamps: str(timestamps.type),
)
def test_a_timestamp_column_may_have_any_temporal_type(tmp_path, timestamps):
    content = encode_parquet(ts=timestamps, job_id=["j"], worker_id=["w"], action=["hire"])
    assert write_and_read_field(tmp_path / "a.parquet", content, "ts") == ([START_MS], [])


def test_a_gzipped_file_gives_the_same_events(tmp_path):
    worker_ids, _ = write_and_read_field(tmp_path / "a.parquet.gz", gzip.compress(REVIEWS))
    assert worker_ids == ["42", "7"]


def test_a_decimal_without_a_fraction_is_an_integer_id(tmp_path):
    ids = [Decimal("42.00"), Decimal("9007199254740993.00")]
    content = encode_parquet(ts=[START_MS] * 2, job_id=["j"] * 2, worker_id=ids, action=["hire"] * 2)
    assert write_and_read_field(tmp_path / "a.parquet", content) == (["42", "9007199254740993"], [])


def test_a_large_integer_id_is_exact(tmp_path):
    job_ids, _ = write_and_read_field(tmp_path / "a.parquet", REVIEWS, "job_id")
    assert job_ids == ["9007199254740993"] * 2


def test_an_invalid_row_is_rejected_with_its_number_and_its_json(tmp_path):
    worker_ids, rejected_rows = write_and_read_field(tmp_path / "a.parquet", REVIEWS)
    assert worker_ids == ["42", "7"]
    assert [(row.line_number, json.loads(row.original)["worker_id"], row.reason) for row in rejected_rows] == [
        (2, 4.5, "worker_id: expected int | str, got float"),
        (3, None, "worker_id: required, but missing"),
    ]


@pytest.mark.parametrize(
    "feature_columns",
    [
        {"os": ["ios"], "bmi": pa.array([0.1], pa.float32()), "city": [None], "__index_level_0__": [7]},
        {"features": [{"os": "ios", "bmi": 0.1}]},
        {"features": ['{"os": "ios", "bmi": 0.1}']},
    ],
    ids=["columns", "struct", "JSON"],
)
def test_features_may_be_separate_columns_or_one_object(tmp_path, feature_columns):
    content = encode_parquet(**{name: [value] for name, value in CLICK.items()}, **feature_columns)
    [features], _ = write_and_read_field(tmp_path / "a.parquet", content, "features")
    assert json.loads(features) == {"os": "ios", "bmi": 0.1}
