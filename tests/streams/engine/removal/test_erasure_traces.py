"""After an erasure, no file contains the id: neither in a live record nor in the remains of a deleted one."""

import random
import re
import sys
from contextlib import suppress

import cramjam
import pytest

from marketrank.state import database
from marketrank.streams.kafka.admin.local_broker import run_local_broker

from oracles.golden import make_ad_event, make_application
from support.builders.event_generators import generate_ad_events, generate_applications
from support.embedded import score_batches
from support.events import DAY_MS, OUTPUTS, START_MS
from support.kafka.kafka_app import KafkaApp
from support.waiting import wait_until

ERASED_IDS = {"user": "Qx7fK2pLm9Zr", "worker": "~Jd8sW3nVb5Ty", "employer": "Hc4gR6kXa1Ue"}
ERASURES = [
    {"ts": START_MS + 20 * DAY_MS, "subject": subject, "id": erased_id} for subject, erased_id in ERASED_IDS.items()
]
USER_EVENTS = [make_ad_event(START_MS, kind, "A", ERASED_IDS["user"]) for kind in ("click", "conversion")]
SCOPE_NAMES = "abcdefghijkl"
ALL_TRACES = {(location, subject) for location in ("record", "frame") for subject in ERASED_IDS}
ZSTD_MAGIC_PATTERN = re.compile(rb"\x28\xb5\x2f\xfd")
UNCOMPRESSED_LAUNCHER = [
    sys.executable,
    "-c",
    "from marketrank.state import database; database._COMPRESSION = database.DBCompressionType.none(); "
    "import marketrank.cli.__main__",
]


@pytest.fixture(autouse=True)
def disabled_compression(monkeypatch):
    """Disable RocksDB's compression, as `UNCOMPRESSED_LAUNCHER` does. It could hide an id from `find_traces`."""
    monkeypatch.setattr(database, "_COMPRESSION", database.DBCompressionType.none())


def generate_events():
    """Return events by topic, in which each of `ERASED_IDS` occurs in every scope of `SCOPE_NAMES`."""
    rng = random.Random(1)
    actions = [
        make_application(START_MS, ERASED_IDS["worker"], "hire"),
        make_application(START_MS, "w", "hide", employer_id=ERASED_IDS["employer"]),
    ]
    erased_ad_events = [event | {"category": name} for event in USER_EVENTS for name in SCOPE_NAMES]
    erased_applications = [event | {"market": name} for event in actions for name in SCOPE_NAMES]
    return {
        "ad-events": generate_ad_events(rng, 300) + erased_ad_events,
        "applications": generate_applications(rng, 100) + erased_applications,
    }


def decompress_zstd_frame(data, start):
    """Decompress the zstd frame at `data[start]`, whose end is found from the headers of RFC 8878."""
    flags = data[start + 4]
    is_single_segment = flags >> 5 & 1
    window_descriptor_bytes = 0 if is_single_segment else 1
    content_size_bytes = (is_single_segment, 2, 4, 8)[flags >> 6]
    checksum_bytes = 4 if flags >> 2 & 1 else 0
    end = start + 5 + window_descriptor_bytes + content_size_bytes
    is_last_block = False
    while not is_last_block and end < len(data):
        block_header = int.from_bytes(data[end : end + 3], "little")
        is_last_block = block_header & 1
        is_run_length_encoded = block_header >> 1 & 3 == 1
        end += 3 + (1 if is_run_length_encoded else block_header >> 3)
    return bytes(cramjam.zstd.decompress(data[start : end + checksum_bytes]))


def find_traces(*directories):
    """Return (location, subject) for each erased id that a file contains, as plain bytes or in a compressed frame."""
    traces = set()
    for path in (path for directory in directories for path in directory.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError):
            data = path.read_bytes()
            contents = [("record", data)]
            for match in ZSTD_MAGIC_PATTERN.finditer(data):
                with suppress(cramjam.DecompressionError, IndexError):
                    contents.append(("frame", decompress_zstd_frame(data, match.start())))
            for location, content in contents:
                traces |= {(location, subject) for subject, name in ERASED_IDS.items() if name.encode() in content}
    return traces


def test_a_replay_leaves_no_trace_in_the_state_directory_even_if_the_events_are_resent(tmp_path):
    events = generate_events()
    score_batches(tmp_path, events.items())
    assert find_traces(tmp_path) == ALL_TRACES
    expected = score_batches(tmp_path, [("erasures", ERASURES)])
    assert find_traces(tmp_path) == set()
    assert score_batches(tmp_path, events.items()) == expected
    assert find_traces(tmp_path) == set()


def test_events_that_were_purged_before_the_erasure_leave_no_trace(tmp_path, invoke_command):
    state_directory = tmp_path / "state"
    score_batches(state_directory, [("ad-events", USER_EVENTS)])
    assert invoke_command("purge", "ads", "c", "--state", state_directory, "--yes").exit_code == 0
    assert find_traces(state_directory)
    score_batches(state_directory, [("erasures", ERASURES)])
    assert find_traces(state_directory) == set()


@pytest.mark.kafka
def test_no_kafka_segment_and_no_worker_keeps_a_trace_although_no_more_events_arrive(tmp_path):
    events = generate_events()
    topic_config = {
        "cleanup_policy": "compact",
        "file_delete_delay_ms": "0",
        "max_compaction_lag_ms": "4000",
        "delete_retention_ms": "8000",
    }
    topic_names = ("journal", *OUTPUTS)
    partition_directories = [
        tmp_path / f"broker/data/erasing.{name}-{partition}" for name in topic_names for partition in (0, 1)
    ]
    with run_local_broker(tmp_path / "broker", 0, {"log.cleaner.backoff.ms": "200"}) as broker:
        app = KafkaApp(broker.address, "erasing", tmp_path)
        for name in topic_names:
            app.create_topic(name, 2, **topic_config)
        with app.start_worker(state="first", launcher=UNCOMPRESSED_LAUNCHER) as first:
            first.wait_until_ready()
            for topic, topic_events in events.items():
                app.produce_values(topic, topic_events)
            first.wait_until_settled()
            assert find_traces(*partition_directories) == find_traces(tmp_path / "first") == ALL_TRACES

            # The first worker keeps a copy of the shard that it hands over, and never sees the erasure there.
            with app.start_worker(state="second", launcher=UNCOMPRESSED_LAUNCHER) as second:
                second.wait_until_ready()
                app.produce_values("erasures", ERASURES)
                for topic, topic_events in events.items():
                    app.produce_values(topic, topic_events)
                first.wait_until_settled()
                second.wait_until_settled()
                wait_until(lambda: not find_traces(*partition_directories, tmp_path / "first", tmp_path / "second"))
                assert "our old copy of it is deleted" in first.log_text
        assert app.read_outputs() == score_batches(tmp_path / "replay", [*events.items(), ("erasures", ERASURES)])
