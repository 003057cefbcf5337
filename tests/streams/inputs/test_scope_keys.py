"""An erasure that may have lost its scope to a misspelt key is rejected, in every input format."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketrank.streams.engine.removal.erasure_records import decode_erasure_frame
from marketrank.streams.inputs.files.line_blocks import FileReadError
from marketrank.streams.inputs.files.reader import read_file_chunks

from support.builders.input_decoding import NOW_MS, build_source
from support.events import START_MS
from support.waiting import wait_until

ERASURE = {"ts": START_MS, "subject": "user", "id": "u"}
NESTED_FIELDS = {"id": "user.id", "catalog": "user.catalog"}
FILMS = (("catalog", "films"),)


def decode_erasures(*overrides, is_avro=False, **settings):
    payloads = [json.dumps(ERASURE | fields).encode() for fields in overrides]
    source = build_source("erasures", **settings)
    return source.decode_objects(payloads, json.loads, NOW_MS) if is_avro else source.decode_json(payloads, NOW_MS)


def read_erasure_file(path, **settings):
    return next(read_file_chunks(path, build_source("erasures", **settings), lambda _: None)).batch


def list_scopes(batch):
    return [erasure.scopes for erasure in decode_erasure_frame(batch.frame)]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        *((key, "did you mean catalog?") for key in ("Catalog", "catalogue", "catalog_id", "catalogID", "catlog")),
        *((key, "did you mean category?") for key in ("categories", "ad_category", "catagory_name")),
        ("marketplace", "did you mean market?"),
        ("scope", "expected one of market, category"),
    ],
)
def test_a_key_that_resembles_a_scope_field_is_rejected(key, expected):
    batch = decode_erasures({key: "films"})
    assert batch.frame is None
    assert repr(key) in batch.rejections[0]
    assert expected in batch.rejections[0]


@pytest.mark.parametrize("key", ["request_id", "reason", "source", "score", "marketing_opt_out", "replacement", ""])
def test_an_unrelated_key_is_ignored(key):
    assert list_scopes(decode_erasures({key: "x"})) == [()]


@pytest.mark.parametrize("options", [{}, {"time_zone": "Asia/Tokyo"}, {"is_avro": True}])
def test_only_the_misspelt_record_of_a_batch_is_dropped(options):
    batch = decode_erasures({"ts": "never"}, {"catalogue": "films"}, {"catalog": "films"}, **options)
    assert list(batch.rejections) == [0, 1]
    assert list_scopes(batch) == [FILMS]
    assert [json.loads(line)["catalog"] for line in batch.iter_json_events()] == ["films"]


@pytest.mark.parametrize("is_avro", [False, True])
def test_a_mapped_scope_must_be_present_but_may_be_null_or_empty(is_avro):
    users = [{"id": "u"}, *({"id": "u", "catalog": value} for value in ("films", None, ""))]
    batch = decode_erasures(*({"user": user} for user in users), is_avro=is_avro, fields=NESTED_FIELDS)
    assert batch.rejections[0].startswith("catalog: the source maps it to user.catalog, which the record lacks")
    assert list_scopes(batch) == [FILMS, (), ()]


def test_an_unmapped_scope_beside_a_nested_field_is_rejected():
    batch = decode_erasures({"user": {"id": "u", "catalog": "films"}}, fields={"id": "user.id"})
    assert batch.rejections[0].startswith("catalog: 'catalog' is not read")


def test_a_skipped_record_is_not_rejected():
    batch = decode_erasures({"catalogue": "films"}, skip={"subject": ["user"]})
    assert (batch.rejections, batch.skipped_indexes) == ({}, [0])


def test_a_source_that_sets_a_scope_field_ignores_the_keys_that_resemble_it():
    assert list_scopes(decode_erasures({"request_category": "GDPR"}, constants={"category": ""})) == [()]


@pytest.mark.parametrize("name", ["e.csv", "e.parquet"])
def test_a_column_that_resembles_a_scope_field_rejects_its_file(tmp_path, name):
    (tmp_path / "e.csv").write_text("ts,subject,id,catalog_id\n2026-01-01,user,u,films\n")
    pq.write_table(pa.Table.from_pylist([ERASURE | {"catalog_id": "films"}]), tmp_path / "e.parquet")
    with pytest.raises(FileReadError, match=r"'catalog_id' is not read.*did you mean catalog\?"):
        read_erasure_file(tmp_path / name)


def test_a_scope_column_may_differ_in_case_and_have_empty_cells(tmp_path):
    path = tmp_path / "e.csv"
    path.write_text("ts,subject,id,Catalog,reason\n2026-01-01,user,u,films,x\n2026-01-01,user,v,,x\n")
    assert list_scopes(read_erasure_file(path)) == [FILMS, ()]


def test_a_mapped_scope_must_be_present_in_a_nested_column(tmp_path):
    path = tmp_path / "e.parquet"
    pq.write_table(pa.Table.from_pylist([ERASURE | {"user": {"id": "u", "catalog": "films"}}]), path)
    assert list_scopes(read_erasure_file(path, fields=NESTED_FIELDS)) == [FILMS]
    batch = read_erasure_file(path, fields=NESTED_FIELDS | {"catalog": "user.catalogue"})
    assert "which the record lacks" in batch.rejections[0]


@pytest.mark.kafka
def test_a_worker_rejects_a_misspelt_scope_and_a_cutoff_from_kafka_and_http(app):
    records = [ERASURE | {"catalogue": "films"}, {"ts": START_MS, "subject": "cutoff", "cutoff_domain": "ads"}]
    with app.start_worker("domains=ads", "shards=1") as worker:
        worker.wait_until_ready()
        for record, expected in zip(records, ["did you mean catalog?", "subject: expected"], strict=True):
            assert expected in worker.http.post("/v1/events/erasures", json=record).text
            app.produce_values("erasures", [record | {"request_id": "from-kafka"}])
        wait_until(lambda: worker.http.get("/v1/dead-letters").text.count("from-kafka") == 2)
