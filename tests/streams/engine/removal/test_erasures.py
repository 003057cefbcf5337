"""The scopes, dates and cutoffs of the topic `erasures`."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketrank.streams.domains import create_registry
from marketrank.streams.engine.removal.erasure_records import Erasure, decode_erasure_frame
from marketrank.streams.engine.removal.erasures import build_cutoff_frame, encode_erasure_lines
from marketrank.streams.engine.stored_events import scan_stored_frames
from marketrank.streams.inputs.files.reader import read_file_chunks

from support.builders.input_decoding import (
    CLICK,
    HIRE,
    HOUR_MS,
    NOW_MS,
    OMITTED,
    build_source,
    decode_event,
    decode_with_source,
    encode_event,
)
from support.embedded import build_settings, run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, PLAIN_SOURCES, START_MS, decode_events

KIND = EVENT_KINDS["erasures"]
CUTOFF = build_cutoff_frame("ads", START_MS)
END_OF_DAY_MS = START_MS + DAY_MS - 1


def test_an_erasure_that_names_a_scope_erases_in_no_other_scope_or_domain(tmp_path):
    ratings = [{"ts": START_MS, "user_id": "u", "item_id": "i", "rating": 3, "catalog": name} for name in "cd"]
    erasure = {"ts": START_MS, "subject": "user", "id": "u", "catalog": "c"}
    outputs = score_batches(
        tmp_path, [("ratings", ratings), ("ad-events", [CLICK]), ("erasures", [erasure])], "shards=1"
    )
    assert [json.loads(line)["catalog"] for line in outputs["item-recommendations"]] == ["d"]
    assert outputs["line-item-scores"]


def test_an_erasure_may_name_the_scope_of_a_disabled_domain():
    kind = create_registry(build_settings("domains=labor")).event_kinds["erasures"]
    frame, _ = kind.decode_payloads([encode_event("erasures", subject="user", catalog="films")], NOW_MS)
    assert decode_erasure_frame(frame)[0].scopes == (("catalog", "films"),)


def test_a_scope_without_events_is_listed_until_it_has_one(tmp_path):
    erasure = {"ts": START_MS, "subject": "worker", "id": "w", "market": "eu"}

    async def list_unmatched_scopes(runtime):
        for topic, event, expected in [
            ("erasures", erasure, ["market/eu"]),
            ("applications", HIRE | {"market": "eu"}, []),
        ]:
            await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, [event]))
            shards = [runner.shard for runner in runtime.runners.values()]
            assert [name for shard in shards for name in shard.list_unmatched_erasure_scopes()] == expected

    run_embedded_runtime(tmp_path, list_unmatched_scopes, "domains=labor", "shards=3")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"catalog": "films"}, "subject: expected user in an erasure that has catalog, got worker"),
        ({"subject": "cutoff", "id": OMITTED, "cutoff_domain": "ads"}, "subject: expected"),
        ({"subject": "link", "id": OMITTED, "link_key": "ab" * 8}, "link_key: expected 16 hex digits and one scope"),
        ({"covers_linked_events": "maybe"}, "covers_linked_events: expected true, false"),
    ],
)
def test_fields_that_do_not_agree_are_rejected(overrides, expected):
    assert decode_event("erasures", **overrides).startswith(expected)


@pytest.mark.parametrize(("overrides", "expected"), [({}, 1), ({"market": "eu"}, 3)])
def test_only_what_an_earlier_worker_would_misread_needs_a_later_frame_format(overrides, expected):
    frame = decode_events("erasures", [{"ts": START_MS, "subject": "worker", "id": "w"} | overrides])
    assert KIND.get_frame_format(frame) == expected


@pytest.mark.parametrize(
    ("ts", "settings", "expected"),
    [
        ("2026-01-01", {}, END_OF_DAY_MS),
        ("2026-01-01T00:00:00Z", {}, START_MS),
        (START_MS // 1000, {}, START_MS),
        ("2026-01-01", {"time_zone": "Asia/Tokyo"}, END_OF_DAY_MS - 9 * HOUR_MS),
        ("2026-03-29", {"time_zone": "Europe/Berlin"}, END_OF_DAY_MS + 87 * DAY_MS - 2 * HOUR_MS),  # It has 23 hours.
        ("01/01/2026", {"time_format": "%d/%m/%Y"}, END_OF_DAY_MS),
        ("01/01/2026 +0100", {"time_format": "%d/%m/%Y %z"}, END_OF_DAY_MS - HOUR_MS),
        ("01/01/2026 00:00", {"time_format": "%d/%m/%Y %H:%M"}, START_MS),
        (46023, {"time_format": "spreadsheet"}, END_OF_DAY_MS),
        (46023.5, {"time_format": "spreadsheet"}, START_MS + 12 * HOUR_MS),
    ],
)
def test_a_date_covers_its_whole_day(ts, settings, expected):
    [erasure] = decode_with_source(build_source("erasures", **settings), encode_event("erasures", ts=ts))
    assert erasure["ts"] == expected


def test_a_date_in_a_table_covers_its_whole_day(tmp_path):
    (tmp_path / "e.csv").write_text("ts,subject,id,market\n1 Jan 2026,worker,w,\n1 Jan 2026 0:00,worker,w,eu\n")
    table = pa.table({"ts": [datetime(2026, 1, 1).date()], "subject": ["user"], "id": ["u"]})
    pq.write_table(table, tmp_path / "e.parquet")
    chunks = [next(read_file_chunks(tmp_path / name, PLAIN_SOURCES, lambda _: None)) for name in ("e.csv", "e.parquet")]
    assert [chunk.batch.frame["ts"].tolist() for chunk in chunks] == [[END_OF_DAY_MS, START_MS], [END_OF_DAY_MS]]


def test_the_date_of_today_and_its_export_are_accepted_but_not_that_of_tomorrow():
    today, tomorrow = (datetime.fromtimestamp(ms / 1000, UTC).date().isoformat() for ms in (NOW_MS, NOW_MS + DAY_MS))
    frame, rejections = KIND.decode_payloads([encode_event("erasures", ts=ts) for ts in (today, tomorrow)], NOW_MS)
    assert list(rejections) == [1]
    records = decode_erasure_frame(frame)
    assert decode_erasure_frame(KIND.decode_payloads(encode_erasure_lines(records), NOW_MS).frame) == records


def test_a_stored_erasure_of_an_earlier_release_covers_no_linked_event():
    frame = decode_events("erasures", [{"ts": 5, "subject": "worker", "id": "w"}])
    frame["id_sha256"] = type(frame["id_sha256"]).from_strings(["ab" * 32])
    assert decode_erasure_frame(frame) == [Erasure(5000, "worker", "ab" * 32, (), covers_linked_events=False)]


def test_a_cutoff_deletes_nothing_in_other_domains(tmp_path):
    outputs = score_batches(
        tmp_path, [("applications", [HIRE]), ("ad-events", [CLICK]), ("erasures", CUTOFF)], "shards=1"
    )
    assert outputs["worker-scores"]
    assert not outputs["line-item-scores"]


def test_a_cutoff_needs_a_later_frame_format():
    assert KIND.get_frame_format(CUTOFF) == 3


def test_restoring_an_export_that_was_cut_off_deletes_no_event_of_the_target(tmp_path, invoke_command):
    settings = ("domains=ads", "shards=1")
    score_batches(tmp_path / "old", [("ad-events", [CLICK | {"category": "cut"}]), ("erasures", CUTOFF)], *settings)
    expected = score_batches(tmp_path / "target", [("ad-events", [CLICK])], *settings)
    assert expected["line-item-scores"]

    assert invoke_command("export", "--state", "old", "--out", "export").exit_code == 0
    assert (
        invoke_command("replay", "export/*", "--state", "target", "--out", "out", "--set", settings[0]).exit_code == 0
    )

    assert score_batches(tmp_path / "target", [], *settings) == expected


def test_only_the_latest_cutoff_stays_stored(tmp_path):
    async def post_cutoffs(runtime):
        for offset_ms in (1, 3, 2):
            await runtime.post_events(KIND, build_cutoff_frame("ads", START_MS + offset_ms))
        await runtime.runners[0].run_refresh()
        [frame] = scan_stored_frames(runtime.store, 0, "erasures")
        assert frame["ts"].tolist() == [START_MS + 3]

    run_embedded_runtime(tmp_path, post_cutoffs, "domains=ads", "shards=1")
