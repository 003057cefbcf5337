"""Write the upgrade fixtures of a released state format, with that release's own commands.

    python tests/upgrade/write_fixtures.py RELEASE_PYTHON OUTPUT_DIRECTORY

`RELEASE_PYTHON` is the interpreter of an environment in which the release is installed. The output has:

    events/        the input: all five domains, with duplicates and erasures
    settings.toml  the settings of every command
    state.tar.gz   the state directory of `replay`
    export/        the export of that state
    outputs/       the outputs of that state
    journal.jsonl  every record of a worker's journal topic, ending in admin requests that no worker has applied
"""

import base64
import gzip
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.kafka.kafka_app import KafkaApp
from support.server_process import ServerProcess

EVENT_COUNTS = {"labor": 400, "ads": 1500, "serving": 400, "ratings": 300, "bids": 400}
TOPICS = {"labor": "applications", "ads": "ad-events", "serving": "displays", "ratings": "ratings", "bids": "bids"}
ERASED_FIELDS = [
    ("applications", "worker", "worker_id"),
    ("applications", "employer", "employer_id"),
    ("ad-events", "user", "user_id"),
    ("displays", "user", "user_id"),
    ("ratings", "user", "user_id"),
    ("bids", "bidder", "bidder_id"),
]
SETTINGS = """shards = 2

[ads]
window_days = 40

[ads.categories.travel]
window_days = 10
"""
PURGED_EVENT = {"ts": "2026-01-05", "keyword": "purged", "bidder_id": "b1", "bid": 1}


def run_release(*arguments):
    subprocess.run([*RELEASE, *map(str, arguments), "--config", OUTPUT / "settings.toml"], check=True)


def write_events(directory):
    for domain, count in EVENT_COUNTS.items():
        reviews = ["--reviews", directory / "reviews.jsonl"] if domain == "labor" else []
        run_release("simulate", domain, "--events", count, "--out", directory / f"{TOPICS[domain]}.jsonl", *reviews)
    with (directory / "erasures.jsonl").open("w") as erasures:
        for topic, subject, field in ERASED_FIELDS:
            newest_event = json.loads((directory / f"{topic}.jsonl").read_text().splitlines()[-1])
            print(json.dumps({"ts": newest_event["ts"], "subject": subject, "id": newest_event[field]}), file=erasures)


def write_state(event_files, temporary):
    state = temporary / "state"
    for files in (event_files, event_files[:2]):  # The second run stores duplicates.
        run_release("replay", *files, "--state", state, "--out", OUTPUT / "outputs")
    run_release("export", "--state", state, "--out", OUTPUT / "export")
    (OUTPUT / "outputs" / "dead-letters.jsonl").unlink()
    with tarfile.open(OUTPUT / "state.tar.gz", "w:gz") as archive:
        archive.add(state, "state", filter=lambda member: None if "/LOG" in member.name else member)


def write_journal(event_files, temporary):
    purged_file = temporary / "purged.jsonl"
    purged_file.write_text(json.dumps(PURGED_EVENT))
    with run_local_broker(temporary / "broker", 0) as broker:
        app = KafkaApp(broker.address, "marketrank", temporary)
        connection = ["--brokers", broker.address]
        arguments = [*connection, "--config", OUTPUT / "settings.toml"]
        settings = ["refresh_seconds=0.2", "retrain_seconds=1"]
        with ServerProcess("worker", temporary / "worker", *arguments, settings=settings, launcher=RELEASE) as worker:
            worker.wait_until_ready()
            run_release("send", *event_files, purged_file, *connection)
            worker.wait_until_settled()
            assert worker.stop() == 0
        run_release("send", OUTPUT / "export" / "clocks.jsonl", *connection)
        with subprocess.Popen([*RELEASE, "purge", "bids", "purged", "--yes", *connection]) as purge:
            while not any(b'"Purge"' in (record.value() or b"") for record in app.read_records("journal")):
                time.sleep(0.5)
            purge.kill()
        with (OUTPUT / "journal.jsonl").open("w") as journal:
            for record in app.read_records("journal"):
                value = None if record.value() is None else base64.b64encode(record.value()).decode()
                fields = {"partition": record.partition(), "key": record.key().decode(), "value": value}
                print(json.dumps(fields), file=journal)


def compress_json_lines():
    for path in list(OUTPUT.rglob("*.jsonl")):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


if __name__ == "__main__":
    RELEASE = [sys.argv[1], "-P", "-m", "marketrank.cli"]
    OUTPUT = Path(sys.argv[2]).absolute()
    (OUTPUT / "events").mkdir(parents=True)
    (OUTPUT / "settings.toml").write_text(SETTINGS)
    write_events(OUTPUT / "events")
    with tempfile.TemporaryDirectory() as temporary_name:
        write_state(sorted((OUTPUT / "events").iterdir()), Path(temporary_name))
        write_journal(sorted((OUTPUT / "events").iterdir()), Path(temporary_name))
    compress_json_lines()
