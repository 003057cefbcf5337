"""Sources on a real broker: other producers and formats, the circuit breaker, and redriving dead letters."""

import asyncio
import json
import random
import shutil
import subprocess
import tempfile
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from marketrank.cli.commands.dead_letters import build_dead_letter_predicate, run_list, run_redrive
from marketrank.streams.domains import create_registry
from marketrank.streams.inputs import circuit_breaker
from marketrank.streams.kafka import ingest
from marketrank.streams.kafka.admin import program_cache
from marketrank.streams.kafka.client.cluster import Cluster

from support.builders.input_decoding import HIRE, mutate_bytes
from support.commands import build_set_options, run_command
from support.embedded import build_settings, score_batches
from support.events import START_MS, write_json_lines
from support.paths import SUPPORT_DIRECTORY
from support.schema_registry import MockSchemaRegistry, encode_avro, make_record_schema
from support.waiting import wait_until

pytestmark = pytest.mark.kafka

AVRO_ARTIFACT = "org.apache.avro:avro:1.12.0"
AD_SCHEMA = make_record_schema(
    "Ad",
    ts={"type": "long", "logicalType": "timestamp-millis"},
    type={"type": "enum", "name": "Type", "symbols": ["impression", "click", "conversion"]},
    user_id="long",
    **dict.fromkeys(("advertiser_id", "category", "line_item_id"), "string"),
    cost="double",
    features={"type": "map", "values": "string"},
)
ATS_EVENTS = [HIRE | {"action": action, "worker_id": action} for action in ("offer_sent", "viewed", "lost", "reject")]
ATS_FIXES = ["sources.ats.values.action.offer_sent=hire", "sources.ats.skip.action=viewed"]


def fetch_java_classpath():
    def download_avro(directory, _):
        from jgo.maven import MavenContext

        with tempfile.TemporaryDirectory(dir=directory) as repository:
            maven = MavenContext(repo_cache=Path(repository), timeout=60)
            shutil.copy(maven.create_dependency(AVRO_ARTIFACT).artifact.resolve(), directory)

    avro_directory = program_cache._fetch_once(AVRO_ARTIFACT.replace(":", "-"), download_avro)
    return f"{program_cache.fetch_kafka_classpath()}:{avro_directory}/*"


def generate_ad_events(rng, user_count):
    """Yield a click for each user. Users whose `os` is "NA" convert far more often."""
    for user in range(user_count):
        operating_system = rng.choice(["ios", "андроид", "NA"])
        line_item = rng.randrange(4)
        click = {
            "ts": START_MS + user * 60_000,
            "type": "click",
            "user_id": 2**53 + user,
            "advertiser_id": f"a{line_item // 2}",
            "category": "Köln",
            "line_item_id": f"l{line_item}",
            "cost": rng.randrange(999) / 1000,
            "features": {"os": operating_system},
        }
        yield click
        if rng.random() < (0.5 if operating_system == "NA" else 0.03):
            yield click | {"ts": click["ts"] + 1000, "type": "conversion"}


def create_sources(app, kind, **formats_by_name):
    """Create a user-owned topic for each name, and return the settings of the sources that read them."""
    settings = []
    for name, record_format in formats_by_name.items():
        app.create_topic(name, 2, retention_ms="-1")
        assignments = (f"kind={kind}", f"topics={app.id}.{name}", f"format={record_format}")
        settings += [f"sources.{name}.{assignment}" for assignment in assignments]
    return settings


def produce_with_java(app, events):
    """Produce `events` with the Java client, alternately as Avro of schema 1 and as JSON."""
    java = [program_cache.find_java(), "-XX:TieredStopAtLevel=1", "-cp", fetch_java_classpath()]
    arguments = [app.brokers, f"{app.id}.json", f"{app.id}.avro", json.dumps(AD_SCHEMA), "1"]
    event_file = write_json_lines(app.directory / "java.jsonl", events)
    subprocess.run([*java, SUPPORT_DIRECTORY / "SendAds.java", *arguments, event_file], check=True)


def produce_with_send_command(app, events):
    """Produce `events` with `send`, through a source that maps their renamed `user_id`."""
    records = [event | {"who": event["user_id"], "user_id": None} for event in events]
    event_file = write_json_lines(app.directory / "a.jsonl", records)
    options = build_set_options([f"app_id={app.id}", "sources.s.kind=ad-events", "sources.s.fields.user_id=who"])
    result = run_command("send", event_file, "--create", "--brokers", app.brokers, "--source=s", *options)
    assert result.returncode == 0, result.stderr


def test_all_producers_and_formats_give_the_scores_of_replay_despite_a_registry_outage(app):
    events = list(generate_ad_events(random.Random(1), 1500))
    java_events = events[::5] + events[1::5]
    avro_events = events[2::5]
    with MockSchemaRegistry() as registry:
        settings = create_sources(app, "ad-events", json="json", avro="avro", framed="framed-json")
        header = registry.register_schema(AD_SCHEMA)
        registry.forced_response = 503, {}
        produce_with_java(app, java_events)
        app.produce_values("avro", [header + encode_avro(AD_SCHEMA, event) for event in avro_events], 2)
        app.produce_values("framed", [header + json.dumps(event).encode() for event in events[3::5]], 2)
        produce_with_send_command(app, events[4::5])

        with app.start_worker(*settings, f"registry.url={registry.url}") as worker:
            accepted_metric = 'marketrank_events_total{outcome="accepted",topic="ad-events"}'
            json_event_count = len(events) - len(avro_events) - (len(java_events) + 1) // 2
            wait_until(lambda: worker.wait_until_ready().read_metric(accepted_metric) == json_event_count)
            stopped_topics = wait_until(lambda: worker.fetch_json("/v1/status")["stopped_topics"])
            assert stopped_topics == {f"{app.id}.avro": "the schema registry answered 503"}
            assert not worker.fetch_json("/v1/status")["settled"]
            registry.forced_response = None
            worker.wait_until_settled()
            assert "Traceback" not in worker.log_text
    outputs = app.read_outputs()
    assert b"NA" in outputs["segments"][0]
    assert outputs == score_batches(app.directory / "replay", [("ad-events", events)])
    assert not app.read_records("dead-letters")
    # The worker must not reconfigure a topic that it does not own.
    assert len(app.list_topics()["avro"].partitions) == 2
    assert app.get_topic_config("avro")["retention.ms"] == "-1"


def test_corrupt_framed_records_are_dead_lettered_and_the_worker_continues(app):
    rng = random.Random(1)
    event = next(generate_ad_events(rng, 1))
    with MockSchemaRegistry() as registry:
        settings = create_sources(app, "ad-events", avro="avro", framed="framed-json")
        header = registry.register_schema(AD_SCHEMA)
        for name, body in (("avro", encode_avro(AD_SCHEMA, event)), ("framed", json.dumps(event).encode())):
            app.produce_values(name, [mutate_bytes(rng, header + body) for _ in range(400)], 2)
        with app.start_worker(*settings, f"registry.url={registry.url}") as worker:
            worker.wait_until_ready()
            app.produce_values("applications", [HIRE])
            worker.wait_until_settled()
            assert "Traceback" not in worker.log_text
    assert len(app.read_records("dead-letters")) > 400
    assert len(app.read_table("worker-scores")) == 1


def get_partition(app, topic_name):
    return TopicPartition(f"{app.id}.{topic_name}", 0)


def build_fetch(app, **records_by_topic):
    """Return a fetch of partition 0 of each topic. The records are (offset, event) pairs."""
    records_by_partition = {
        get_partition(app, name): [
            SimpleNamespace(offset=offset, timestamp=1, value=json.dumps(event).encode()) for offset, event in records
        ]
        for name, records in records_by_topic.items()
    }
    next_offsets = {partition: records[-1].offset + 1 for partition, records in records_by_partition.items()}
    return ingest.InputFetch(records_by_partition, next_offsets)


def run_with_ingestor(app, assignments, scenario):
    """Await `scenario(ingestor)`."""

    async def run_scenario():
        settings = build_settings(f"app_id={app.id}", *assignments)
        ingestor = ingest.Ingestor(Cluster(app.brokers, settings, create_registry(settings)), 1)
        try:
            await scenario(ingestor)
        finally:
            await ingestor.aclose()

    app.create_topic("journal", 1, cleanup_policy="compact")
    app.create_topic("dead-letters", 1)
    asyncio.run(run_scenario())


@pytest.mark.parametrize("resume_cause", ["pause ends", "buffer is full"])
def test_a_burst_of_rejected_records_pauses_only_its_topic_until_it_resumes(app, monkeypatch, resume_cause):
    monkeypatch.setattr(circuit_breaker, "INITIAL_PAUSE_SECONDS", 0.2 if resume_cause == "pause ends" else 9999)
    invalid_events = [HIRE | {"action": f"secret {index}"} for index in range(25)]
    records = list(enumerate([HIRE] * 3 + invalid_events + [HIRE] * 2))

    async def ingest_burst(ingestor):
        await ingestor.process_fetch(build_fetch(app, applications=records[:20], reviews=[(7, HIRE | {"stars": 4})]))
        await ingestor.process_fetch(build_fetch(app, applications=records[20:]))
        [reason] = ingestor.stopped_topics.values()
        assert "refused, mainly for action: expected one of" in reason
        assert "secret" not in reason
        assert ingestor.committable_offsets[get_partition(app, "applications")] == 13
        assert ingestor.committable_offsets[get_partition(app, "reviews")] == 8
        assert len(app.read_records("dead-letters")) == 10
        if resume_cause == "buffer is full":
            monkeypatch.setattr(ingest, "_MAX_HELD_BYTES", 0)
            await ingestor.process_fetch(ingest.InputFetch({}, {}))
        while ingestor.stopped_topics:
            await asyncio.sleep(0.05)
        assert ingestor.committable_offsets[get_partition(app, "applications")] == 30

    run_with_ingestor(app, ["stop_after_refusals=10"], ingest_burst)
    assert [json.loads(record.key())[2] for record in app.read_records("dead-letters")] == list(range(3, 28))


@pytest.fixture
def ats_settings(app):
    """The settings of a source that has dead-lettered three records for their `action`, and one for its `ts`."""
    assignments = [f"app_id={app.id}", *create_sources(app, "applications", ats="json")]

    async def ingest_twice(ingestor):
        for _ in range(2):  # A crash redelivers the records.
            await ingestor.process_fetch(build_fetch(app, ats=enumerate([*ATS_EVENTS, HIRE | {"ts": "soon"}])))

    run_with_ingestor(app, assignments, ingest_twice)
    return assignments


def list_dead_letters(app, capsys, assignments, reason="", source=None, as_json=False):
    run_list(None, app.brokers, build_dead_letter_predicate(reason, source), build_settings(*assignments), json=as_json)
    return capsys.readouterr().out


def redrive_dead_letters(app, capsys, assignments, dry_run=False):
    """Redrive the dead letters whose reason is `action`. Return the exit code and the first line of output."""
    predicate = build_dead_letter_predicate("action", None)
    exit_code = run_redrive(app.brokers, predicate, build_settings(*assignments), dry_run=dry_run)
    return exit_code, capsys.readouterr().out.splitlines()[0]


def test_a_redelivered_record_is_listed_as_one_dead_letter(app, capsys, ats_settings):
    assert list_dead_letters(app, capsys, ats_settings).split()[:5] == ["4", "dead", "letters", "3", "action:"]
    assert list_dead_letters(app, capsys, ats_settings, source="other") == "0 dead letters\n"


def test_a_redrive_without_a_fix_and_a_dry_run_write_nothing(app, capsys, ats_settings):
    record_count = len(app.read_records("journal", "dead-letters"))
    assert redrive_dead_letters(app, capsys, ats_settings) == (2, "0 re-driven, 3 still refused")
    dry_run_result = redrive_dead_letters(app, capsys, [*ats_settings, *ATS_FIXES], dry_run=True)
    assert dry_run_result == (3, "2 would be re-driven, 1 still refused")
    assert len(app.read_records("journal", "dead-letters")) == record_count


def test_dead_letters_are_redriven_once_after_a_fix(app, capsys, ats_settings):
    fixed_settings = [*ats_settings, *ATS_FIXES]
    assert redrive_dead_letters(app, capsys, fixed_settings) == (3, "2 re-driven, 1 still refused")
    assert redrive_dead_letters(app, capsys, fixed_settings) == (2, "0 re-driven, 1 still refused")
    [remaining_line] = list_dead_letters(app, capsys, ats_settings, reason="action", as_json=True).splitlines()
    assert json.loads(b64decode(json.loads(remaining_line)["bytes"])) == ATS_EVENTS[2]
    assert not app.read_records("ats")
    with app.start_worker() as worker:
        worker.wait_until_settled()
    accepted_events = [ATS_EVENTS[0] | {"action": "hire"}, ATS_EVENTS[3]]
    assert app.read_outputs() == score_batches(app.directory / "replay", [("applications", accepted_events)])
