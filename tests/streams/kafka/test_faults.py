"""Faults under traffic. No committed count may ever be wrong, and the final outputs must equal those of `replay`.

Each test chains several faults, because a worker takes seconds to start. benchmarks/chaos.py also runs the slow ones.
"""

import subprocess
import sys

import pytest

from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.kafka import faults
from support.kafka.deployment import run_deployment
from support.kafka.kafka_app import FAST_CLEANER_CONFIG, KafkaApp
from support.paths import REPOSITORY_ROOT

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(900)]


def test_sigkill_at_each_step_changes_no_output_with_the_disk_kept_or_lost(app):
    with run_deployment(app, seed=1) as deployment:
        deployment.scale_to(1)
        for index, step in enumerate(faults.ALL_STEPS):
            faults.kill_at_step(deployment, step, is_disk_lost=index % 2 == 1)


def test_cold_starts_a_zombie_and_scaling_change_no_output(app):
    with run_deployment(app, seed=2) as deployment:
        faults.start_four_cold_workers(deployment)
        faults.suspend_worker(deployment)
        deployment.scale_to(1)
        first_worker = deployment.workers[deployment.choose_worker()]
        restore_count = first_worker.log_text.count("is restored")
        faults.scale_out_and_in(deployment)
        # It kept at least one of the four shards in memory throughout.
        assert first_worker.log_text.count("is restored") - restore_count <= 3


def test_irregular_input_and_compaction_change_no_output(app):
    with run_deployment(app, seed=3, tombstone_seconds=4) as deployment:
        faults.compact_input(deployment)
        faults.abort_input(deployment)
        faults.compress_input(deployment)
        faults.export_during_rewrite(deployment)
        faults.add_partitions(deployment)
        faults.miss_tombstones(deployment)


def test_outliers_and_a_temporarily_narrowed_window_change_no_output(app):
    with run_deployment(app, seed=6) as deployment:
        deployment.scale_to(1)
        faults.send_outliers(deployment)
        faults.narrow_and_widen_window(deployment)


def test_a_worker_waits_for_its_broker_and_survives_a_broker_crash_during_a_commit(tmp_path):
    with (
        run_local_broker(tmp_path / "broker", 0, FAST_CLEANER_CONFIG) as broker,
        run_deployment(KafkaApp(broker.address, "outage", tmp_path), seed=4, brokers=[broker]) as deployment,
    ):
        broker.process.kill()
        worker = deployment.workers[deployment.start_worker()]
        deployment.wait_until(lambda: "cluster failed" in worker.log_text, "the worker logs the outage")
        assert worker.http.get("/readyz").status_code == 503
        faults.restart_brokers(deployment.brokers)
        deployment.wait_for_recovery()
        faults.kill_brokers(deployment)
        assert len(worker.log_text.splitlines()) < 60


def test_a_short_run_of_the_chaos_benchmark_passes():
    command = [sys.executable, REPOSITORY_ROOT / "benchmarks" / "chaos.py", "--seed=1", "--faults=4", "--nodes=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "| Faults | 4 in " in result.stdout
