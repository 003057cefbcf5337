"""What the release with state format 1 stored opens whole, and its workers can be replaced one at a time."""

import base64
import gzip
import io
import json
import subprocess
import sys
import tarfile

import pytest
from confluent_kafka import Producer
from pytest import approx

from support.commands import replay_files, run_command
from support.events import write_json_lines
from support.kafka.deployment import FAULT_TEST_SETTINGS, WINDOW_SETTING, run_deployment
from support.kafka.kafka_app import LOSSLESS_PRODUCER_CONFIG
from support.paths import FORMAT_1_FIXTURES, REPOSITORY_ROOT

RELEASE_COMMIT = "fcb8b1d"
CONFIG = ["--config", FORMAT_1_FIXTURES / "settings.toml"]
ADDED_FIELDS = {"segments": {"exclusions": []}, "click-models": {"excluded_features": [], "exclusions": []}}
"""By output, the fields that the release lacks, with their values for its events. Only a retraining adds them."""


def read_fixture(name):
    return gzip.decompress((FORMAT_1_FIXTURES / f"{name}.jsonl.gz").read_bytes()).splitlines()


def assert_released_outputs(outputs):
    """Compare with the release's own outputs. Floats may differ in their last digit between platforms."""
    for path in (FORMAT_1_FIXTURES / "outputs").iterdir():
        name = path.name.removesuffix(".jsonl.gz")
        expected = [
            json.loads(line, parse_float=lambda text: approx(float(text), rel=1e-3, abs=1e-9))
            | ADDED_FIELDS.get(name, {})
            for line in read_fixture(f"outputs/{name}")
        ]
        assert expected
        assert list(map(json.loads, outputs[name])) == expected, name


@pytest.fixture
def release_directory(tmp_path):
    """A directory with the release's `state`, and a file with an erasure that names nobody."""
    with tarfile.open(FORMAT_1_FIXTURES / "state.tar.gz") as archive:
        archive.extractall(tmp_path)
    write_json_lines(tmp_path / "erasure.jsonl", [{"ts": "2020-01-01", "subject": "user", "id": "nobody"}])
    return tmp_path


@pytest.mark.parametrize("config", [CONFIG, []], ids=["same settings", "no settings"])
def test_the_state_directory_opens_whole(release_directory, config):
    assert_released_outputs(replay_files(release_directory, release_directory / "erasure.jsonl", *config))


def test_the_state_directory_exports_the_same_events(release_directory):
    assert (
        run_command("export", "--state", release_directory / "state", "--out", release_directory / "backup").returncode
        == 0
    )
    names = [path.name.removesuffix(".jsonl.gz") for path in (FORMAT_1_FIXTURES / "export").iterdir()]
    assert sorted(path.stem for path in (release_directory / "backup").iterdir()) == sorted(names)
    for name in set(names) - {"clocks"}:
        exported_lines = (release_directory / "backup" / f"{name}.jsonl").read_bytes().splitlines()
        expected_lines = read_fixture(f"export/{name}")
        if name == "erasures":  # An export now states what an erasure of the release means.
            expected_lines = [line[:-1] + b',"covers_linked_events":false}' for line in expected_lines]
        assert sorted(exported_lines) == sorted(expected_lines), name


def test_resending_brings_back_what_the_release_had_expired_but_not_what_it_erased(release_directory, tmp_path_factory):
    events = sorted((FORMAT_1_FIXTURES / "events").iterdir())
    wide_windows = ["--set", "ads.window_days=1000", "--set", "ads.categories.travel.window_days=1000"]
    expected = replay_files(tmp_path_factory.mktemp("new"), *events, *wide_windows)
    assert expected["line-item-scores"] != read_fixture("outputs/line-item-scores")
    assert (
        replay_files(release_directory, *(path for path in events if "erasures" not in path.name), *wide_windows)
        == expected
    )


def test_the_export_restores_whole(tmp_path):
    assert_released_outputs(replay_files(tmp_path, *(FORMAT_1_FIXTURES / "export").iterdir()))


@pytest.mark.kafka
def test_the_journal_restores_whole_and_its_pending_requests_are_applied(app):
    app.create_topic("journal", 2, cleanup_policy="compact")
    producer = Producer(app.client_config | LOSSLESS_PRODUCER_CONFIG)
    for record in map(json.loads, read_fixture("journal")):
        value = record["value"] and base64.b64decode(record["value"])
        producer.produce(f"{app.id}.journal", value, record["key"], partition=record["partition"])
    assert producer.flush(60) == 0
    with app.start_worker() as worker:
        worker.wait_until_ready().wait_until_settled()
        assert_released_outputs(app.read_outputs())
    assert not [key for key in app.read_table("journal") if key.startswith(b"order/")]


@pytest.fixture
def release_launcher(tmp_path):
    """The command line of the release, taken from the repository's history, with its kernels compiled."""
    packages = ["cli", "models", "state", "streams"]
    command = ["git", "archive", "--prefix=marketrank/", RELEASE_COMMIT, *packages]
    archive_bytes = subprocess.run(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        archive.extractall(tmp_path / "release")
    python = ["env", f"PYTHONPATH={tmp_path / 'release'}", sys.executable, "-P", "-m"]
    subprocess.run([*python, "marketrank.streams.warm_up", "labor,ads"], check=True)
    return [*python, "marketrank.cli"]


@pytest.mark.kafka
@pytest.mark.timeout(900)
def test_workers_are_replaced_one_at_a_time_under_traffic(release_launcher, app):
    settings = (*FAULT_TEST_SETTINGS, WINDOW_SETTING, "domains=labor,ads")

    def count_upgraded_workers():
        return sum("unmatched_scopes" in status for status in deployment.fetch_statuses())

    with run_deployment(app, seed=5, has_linked_erasures=False) as deployment:
        names = [deployment.start_worker(settings=settings, launcher=release_launcher) for _ in range(2)]
        deployment.wait_for_recovery()
        for upgraded_count, name in enumerate(names):
            assert count_upgraded_workers() == upgraded_count
            deployment.stop_workers(name)
            deployment.wait_for_recovery()
            deployment.start_worker(name, settings)
            deployment.wait_for_recovery()
        assert count_upgraded_workers() == 2
