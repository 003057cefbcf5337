"""Detection of a file's format and event kind, and files that cannot be read."""

import csv
import gzip
import json
import random
from base64 import b64decode
from codecs import BOM_UTF8

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketrank.streams.inputs.files.line_blocks import FileReadError

from support.builders.input_decoding import build_source
from support.builders.input_files import (
    CSV_EVENTS,
    CSV_HEADER,
    JSON_EVENTS,
    encode_parquet,
    read_chunks,
    write_and_read_chunks,
    write_and_read_field,
)
from support.commands import run_command
from support.embedded import run_embedded_runtime
from support.events import DOMAINS, START_MS, write_json_lines

INDENTED_JSON_ARRAY = json.dumps(list(map(json.loads, JSON_EVENTS.splitlines())), indent=2).encode()
EQUIVALENT_FILES = {
    "plain.csv": CSV_EVENTS,
    "tabs.tsv": CSV_EVENTS.replace(b",", b"\t"),
    "semicolons.csv": CSV_EVENTS.replace(b",", b";"),
    "spaces.csv": CSV_EVENTS.replace(b",", b" , "),
    "bom.csv": BOM_UTF8 + CSV_EVENTS,
    "crlf.csv": CSV_EVENTS.replace(b"\n", b"\r\n"),
    "cr.csv": CSV_EVENTS.replace(b"\n", b"\r"),
    "no-final-newline.csv": CSV_EVENTS.rstrip(),
    "header-case.CSV": CSV_EVENTS.replace(CSV_HEADER, b'TS,"Job_Id", WORKER_ID ,Action\n'),
    "blank-rows.csv": b"\n" + CSV_EVENTS.replace(b"hire\n", b"hire\n\n,,,\n  \n") + b"\n",
    "unnamed-columns.csv": CSV_EVENTS.replace(b"\n", b",,\n"),
    "no-break-space.csv": CSV_EVENTS.replace(b"\n", ",cost\xa0(€)\n".encode()),
    "pipes.txt": CSV_EVENTS.replace(b",", b"|"),
    "quoted.csv": b'"' + CSV_EVENTS.replace(b",", b'","').replace(b"\n", b'"\n"')[:-1],
    "title.csv": b'Applications, by job; all of "2026"\n,,,\nExported 2026-01-02,,,\n\n' + CSV_EVENTS,
    "separator-hint.csv": b"sep=;\r\n" + CSV_EVENTS.replace(b",", b";"),
    "header-words.csv": CSV_EVENTS.replace(CSV_HEADER, b'ts,Job ID,workerId,"Action\n"\n'),
    "concatenated.csv": CSV_EVENTS.replace(b"hire\n", b"hire\n" + BOM_UTF8 + CSV_HEADER),
    "part-00000": CSV_EVENTS,
    "part-00001": gzip.compress(JSON_EVENTS),
    "compressed.csv.gz": gzip.compress(BOM_UTF8 + CSV_EVENTS),
    "plain.jsonl": JSON_EVENTS,
    "windows.ndjson": BOM_UTF8 + JSON_EVENTS.replace(b"\n", b"\r\n \r\n"),
    "compressed.jsonl.gz": gzip.compress(JSON_EVENTS),
    "array.json": b"[" + b",".join(JSON_EVENTS.splitlines()) + b"]",
    "indented.json.gz": gzip.compress(BOM_UTF8 + INDENTED_JSON_ARRAY),
    "indented-objects": JSON_EVENTS.replace(b"{", b"{\r\n  ").replace(b",", b",\r\n  "),
}
UNREADABLE_FILES = {
    "missing-column.csv": (CSV_EVENTS.replace(b"action", b"outcome"), "outcome.*applications would need action"),
    "other-names.csv": (b"Report\nWhen;Who\n1;2\n", "'When', 'Who'.* a source that maps them"),
    "repeated-column.csv": (CSV_EVENTS.replace(b"\n", b",TS\n"), "ts twice"),
    "utf-16.csv": (CSV_EVENTS.decode().encode("utf-16"), "UTF-8"),
    "utf-16.jsonl": (JSON_EVENTS.decode().encode("utf-16"), "UTF-8"),
    "unclosed.json": (b"[" + JSON_EVENTS.splitlines()[0] + b",\n", "line 2: the file ends before its array does"),
    "malformed.json": (b"[" + JSON_EVENTS.replace(b'"042"', b"042") + b"]", "line 2: expected a whole JSON object"),
    "large.json": (b"[" + JSON_EVENTS.replace(b"042", b"x" * 300_000) + b"]", "line 2: .* at most 262144 bytes"),
    "truncated.csv.gz": (gzip.compress(CSV_EVENTS)[:-12], "damaged"),
    "uncompressed.csv.gz": (CSV_EVENTS, "gzip"),
    "text.parquet": (CSV_EVENTS, "cannot be read as Parquet"),
    "workbook.xlsx": (CSV_EVENTS, r"\.csv"),
}
AMBIGUOUS_CSV = CSV_EVENTS.replace(b"\n", b",subject\n")
"""Its columns match both applications and erasures."""


def list_topics(chunks):
    return [chunk.kind.topic for chunk in chunks]


@pytest.mark.parametrize("file_name", EQUIVALENT_FILES)
def test_each_variant_of_a_file_gives_the_same_events(tmp_path, file_name):
    assert write_and_read_field(tmp_path / file_name, EQUIVALENT_FILES[file_name]) == (["Zoë", "042"], [])


@pytest.mark.parametrize(
    ("file_name", "content"), [("a.csv", b""), ("a.csv", CSV_HEADER), ("a.jsonl", b"\n"), ("a.json", b"[]")]
)
def test_a_file_without_rows_has_no_events(tmp_path, file_name, content):
    assert write_and_read_field(tmp_path / file_name, content) == ([], [])


@pytest.mark.parametrize(
    ("columns", "topic"),
    [
        ("action,note,worker_id,job_id,ts", "applications"),
        ("ts,type,user_id,advertiser_id,category,line_item_id", "ad-events"),
        ("ts,subject,id", "erasures"),
        ("ts,subject,id_sha256", "erasures"),
    ],
)
def test_the_columns_determine_the_event_kind(tmp_path, columns, topic):
    csv_content = f"{columns}\n{columns}\n".encode()
    json_content = json.dumps(dict.fromkeys(columns.split(","))).encode()
    assert list_topics(write_and_read_chunks(tmp_path / "a.csv", csv_content)) == [topic]
    assert list_topics(write_and_read_chunks(tmp_path / "a.jsonl", json_content)) == [topic]


def test_columns_that_match_two_kinds_are_an_error(tmp_path):
    with pytest.raises(FileReadError, match="--kind"):
        write_and_read_chunks(tmp_path / "a.csv", AMBIGUOUS_CSV)


def test_an_explicit_source_resolves_columns_that_match_two_kinds(tmp_path):
    chunks = write_and_read_chunks(tmp_path / "a.csv", AMBIGUOUS_CSV, build_source("applications"))
    assert list_topics(chunks) == ["applications"]


@pytest.mark.parametrize("file_name", UNREADABLE_FILES)
def test_an_unreadable_file_raises_with_the_cause(tmp_path, file_name):
    content, cause = UNREADABLE_FILES[file_name]
    with pytest.raises(FileReadError, match=cause):
        write_and_read_chunks(tmp_path / file_name, content)


def test_a_rejected_row_becomes_a_dead_letter_with_its_file_line_and_bytes(tmp_path):
    invalid_row = b"2026-01-01,j,Zo\xeb,hire"
    path = tmp_path / "a.csv"
    path.write_bytes(CSV_EVENTS + invalid_row)
    run_command("replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out", "--set", "domains=labor")
    dead_letter = json.loads((tmp_path / "out" / "dead-letters.jsonl").read_bytes())
    assert dead_letter["source"] == [str(path), 4]
    assert b64decode(dead_letter["bytes"]) == invalid_row
    assert dead_letter["reason"].startswith("worker_id: expected UTF-8")


@pytest.mark.parametrize(
    ("file_name", "original", "expected_outcomes"),
    [
        ("a.csv", CSV_EVENTS, {"read", "error"}),
        ("a.jsonl", JSON_EVENTS, {"read"}),
        ("a.csv.gz", gzip.compress(CSV_EVENTS, mtime=0), {"read", "error"}),
        (
            "a.parquet",
            encode_parquet(
                ts=[START_MS] * 2, job_id=["j"] * 2, worker_id=["a", "b"], action=["hire"] * 2, skills=[["x"], []]
            ),
            {"read", "error"},
        ),
    ],
    ids=["CSV", "JSON Lines", "gzip", "Parquet"],
)
def test_a_corrupt_file_raises_only_file_read_errors(tmp_path, file_name, original, expected_outcomes):
    rng = random.Random(6)
    outcomes = set()
    for _ in range(200):
        content = bytearray(original)
        content[rng.randrange(len(content))] = rng.choice([*b'",\n\r\0\xff{', rng.randrange(256)])
        try:
            outcomes.add("read" if write_and_read_chunks(tmp_path / file_name, bytes(content)) else "empty")
        except FileReadError:
            outcomes.add("error")
    assert outcomes >= expected_outcomes


def generate_applications(rng):
    return [
        {
            "ts": START_MS + index,
            "job_id": index // 4,
            "worker_id": rng.randrange(9),
            "action": rng.choice(["hire", "reject"]),
            "employer_id": rng.choice([None, 1, 2]),
            "skills": rng.sample(["sql", "go", "c"], 2),
        }
        for index in range(80)
    ]


def generate_ad_events(rng):
    """Return a click for each user. Users with more than 6 `visits` convert far more often."""
    events = []
    for user in range(1500):
        features = {"visits": rng.randrange(10), "likes": rng.sample("xyz", 2), "city": rng.choice([None, "Köln, DE"])}
        click = {"ts": START_MS + user * 60_000, "type": "click", "cost": 0.07, "value": None, "features": features}
        click |= {"user_id": user, "advertiser_id": 1, "category": "cars", "line_item_id": user % 3}
        events.append(click)
        if rng.random() < (0.6 if features["visits"] > 6 else 0.02):
            events.append(click | {"ts": click["ts"] + 1000, "type": "conversion", "cost": None, "value": 12.5})
    return events


def write_csv(path, events):
    rows = [
        {name: value for name, value in (event | event.get("features", {})).items() if name != "features"}
        for event in events
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow("|".join(value) if isinstance(value, list) else value for value in row.values())
    return path


def write_parquet(path, events):
    pq.write_table(pa.Table.from_pylist(events), path)
    return path


def test_csv_json_and_parquet_of_the_same_events_give_the_same_outputs(tmp_path):
    rng = random.Random(1)
    events_by_name = {"applications": generate_applications(rng), "ads": generate_ad_events(rng)}

    def score_files(suffix, write_file):
        async def add_files(runtime):
            for name, events in events_by_name.items():
                for chunk in read_chunks(write_file(tmp_path / f"{name}.{suffix}", events)):
                    assert not chunk.rejected_rows
                    await runtime.add_events(chunk.kind, chunk.batch.frame)

        return run_embedded_runtime(tmp_path / suffix, add_files)

    csv_outputs = score_files("csv", write_csv)
    assert all(csv_outputs[output.name] for name in ("labor", "ads") for output in DOMAINS[name].outputs)
    assert b"visits" in csv_outputs["segments"][0]
    assert csv_outputs == score_files("jsonl", write_json_lines) == score_files("parquet", write_parquet)
