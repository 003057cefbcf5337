"""No interface shows the dead letters of an erased person, and each counts them."""

import json

import pytest

from oracles.golden import make_application
from support.commands import run_command
from support.events import START_MS, write_json_lines
from support.schema_registry import MockSchemaRegistry, encode_avro, make_record_schema
from support.waiting import wait_until
from support.web.http_queries import get_json

ERASURE = {"ts": START_MS + 1, "subject": "worker", "id": "1"}
CSV_TEXT = "ts,job_id,worker_id,action\n2026-01-01,1,3,hire\n2026-01-01,1,2,public\n2026-01-01,2,1,secret\n"


@pytest.fixture
def replay(tmp_path):
    """Return a function that replays files, of which `a.csv` has a rejected row of worker 1 and one of worker 2."""
    (tmp_path / "a.csv").write_text(CSV_TEXT)
    write_json_lines(tmp_path / "erasures.jsonl", [ERASURE])

    def replay_files(*names, out="out"):
        return run_command("replay", *names, "--state", "state", "--out", out, "--set", "domains=labor", cwd=tmp_path)

    return replay_files


def test_replay_writes_no_dead_letter_for_a_person_whom_a_later_file_erases(replay, tmp_path):
    result = replay("a.csv", "erasures.jsonl")

    [line] = (tmp_path / "out" / "dead-letters.jsonl").read_text().splitlines()
    assert json.loads(line)["text"] == "2026-01-01,1,2,public"
    assert "2 refused" in result.stdout
    assert "erased person: 1." in " ".join(result.stderr.split())


def test_a_listed_file_is_filtered_by_the_later_erasures_of_a_state(replay, tmp_path):
    replay("a.csv")
    replay("erasures.jsonl", out="later")

    result = run_command("dead-letters", "list", "out/dead-letters.jsonl", "--state", "state", cwd=tmp_path)

    assert result.stdout.startswith("2 dead letters\n")
    assert "public" in result.stdout
    assert "secret" not in result.stdout
    assert "1  not shown" in result.stdout


def test_replay_keeps_the_position_and_cause_of_a_rejected_erasure(replay, tmp_path):
    write_json_lines(tmp_path / "requests.jsonl", [ERASURE, ERASURE | {"ts": "soon"}])
    replay("requests.jsonl")

    dead_letter = json.loads((tmp_path / "out" / "dead-letters.jsonl").read_text())
    assert (dead_letter["source"], dead_letter["bytes"]) == (["requests.jsonl", 2], "")
    assert dead_letter["reason"].startswith("ts: ")


@pytest.mark.kafka
def test_on_kafka_the_route_the_list_and_a_redrive_withhold_json_and_avro(app):
    schema = make_record_schema("Application", ts="long", job_id="long", worker_id="long", action="string")
    events = [make_application(START_MS, 2, "public", 1), make_application(START_MS, 1, "secret", 2)]
    app.create_topic("ats", 1)
    with MockSchemaRegistry() as registry:
        header = registry.register_schema(schema)
        settings = ["domains=labor", "shards=1", f"registry.url={registry.url}", "sources.ats.kind=applications"]
        settings += [f"sources.ats.topics={app.id}.ats", "sources.ats.format=avro"]
        with app.start_worker(*settings) as first, app.start_worker(*settings, state="second") as second:
            wait_until(lambda: len(first.fetch_json("/v1/workers").get("workers", ())) == 2)
            app.produce_values("ats", [header + encode_avro(schema, event) for event in events])
            wait_until(lambda: app.read_records("dead-letters"))
            app.produce_values("applications", [events[0], *[events[1]] * 250])
            app.produce_values("erasures", [ERASURE])
            for worker in (first, second):  # One of them has no shard.
                wait_until(lambda worker=worker: worker.fetch_json("/v1/dead-letters?limit=2").get("erased") == 251)
                response = get_json(worker, "dead-letters", limit=2)
                assert list(response["causes"].values()) == [2]
                assert "secret" not in json.dumps(response)
        listing = app.run_command("dead-letters", "list", "--json", settings=settings)
        redrive = app.run_command("dead-letters", "redrive", settings=settings)

    assert ["public" in line for line in listing.stdout.splitlines()] == [True, True]
    assert "251" in listing.stderr
    assert redrive.stdout.startswith("0 re-driven, 253 still refused")
    assert "251  not shown" in redrive.stdout
    assert "secret" not in listing.stdout + redrive.stdout
