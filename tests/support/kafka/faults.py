"""The faults of the fault tests and of benchmarks/chaos.py. Each takes a `Deployment`, and returns once it recovers."""

import json
import signal
import subprocess
import time
from functools import partial

import psutil
from confluent_kafka.admin import NewPartitions

from marketrank.state.journal import FRAME_PREFIX, JOURNAL
from marketrank.state.store import Store

from support.events import EVENT_KINDS
from support.kafka.deployment import (
    FAULT_TEST_SETTINGS,
    HANG_TIMEOUT_SECONDS,
    SHARD_COUNT,
    WINDOW_SETTING,
    assert_outputs_equal,
)
from support.kafka.traffic import MARKETS, TRAFFIC_START_MS

# The steps at which fault_injection_worker.py has a trap.
COPY_STEPS = ("2-copying-journal", "3-copying-outputs")
REWRITE_STEPS = ("rewrite-sent", "rewrite-committed")
RUNNING_STEPS = ("5-applied", "6-sent", "7-committed", *REWRITE_STEPS, "ingested")
ALL_STEPS = ("1-fenced", *COPY_STEPS, "4-loaded", *RUNNING_STEPS, "8-failed")
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def kill_at_step(deployment, step, is_disk_lost):
    """Kill a worker at `step` and restart it. One that loses its disk also loses its window setting."""
    name = deployment.choose_worker()
    shards = deployment.wait_for_shards(name)
    deployment.set_trap(name, step)
    if step not in RUNNING_STEPS:  # The other steps occur only when a shard task fails or starts.
        _take_transactional_id(deployment, deployment.rng.choice(shards))
    deployment.wait_for_trap(name)
    deployment.expect_exit(name, -signal.SIGKILL)
    if is_disk_lost:
        deployment.delete_state(name)
    deployment.start_worker(name, FAULT_TEST_SETTINGS if is_disk_lost else (*FAULT_TEST_SETTINGS, WINDOW_SETTING))
    deployment.wait_for_recovery()


def kill_during_first_restore(deployment):
    """Kill a new worker while it fills an empty disk, and restart it on the partial replica."""
    deployment.scale_to(1)
    name = deployment.generate_worker_name()
    deployment.set_trap(name, deployment.rng.choice(COPY_STEPS))
    deployment.start_worker(name)
    deployment.wait_for_trap(name)
    deployment.expect_exit(name, -signal.SIGKILL)
    deployment.start_worker(name)
    deployment.wait_for_recovery()


def kill_with_default_settings(deployment):
    """Measure the failover time, first to a running worker and then to a new one with an empty disk."""
    deployment.stop_all_workers()
    names = [deployment.start_worker(settings=()) for _ in range(2)]
    deployment.wait_for_recovery()
    for name in names:
        deployment.workers[name].process.kill()
        kill_time = time.monotonic()
        deployment.expect_exit(name, -signal.SIGKILL)
        if not deployment.workers:
            deployment.start_worker(settings=())
        deployment.wait_for_new_scores()
        deployment.measurements["failover_seconds"].append(time.monotonic() - kill_time)
    deployment.stop_all_workers()
    deployment.scale_to(1)


def terminate_in_transaction(deployment):
    """Send SIGTERM to a worker that has an open transaction. It must exit with status 0."""
    name = deployment.choose_worker()
    deployment.set_trap(name, "6-sent", signal.SIGTERM)
    deployment.wait_for_trap(name)
    deployment.expect_exit(name, 0)
    deployment.start_worker(name)
    deployment.wait_for_recovery()


def fence_shard(deployment):
    """Take a shard's transactional id from its owner, as a zombie would."""
    _take_transactional_id(deployment, deployment.rng.randrange(SHARD_COUNT))
    deployment.wait_for_recovery()


def suspend_worker(deployment):
    """Suspend a worker at a random step until its shards have moved, and then resume it as a zombie."""
    deployment.scale_to(2)
    name = deployment.choose_worker()
    deployment.set_trap(name, deployment.rng.choice(RUNNING_STEPS), signal.SIGSTOP)
    deployment.wait_for_trap(name)
    [other_name] = deployment.workers.keys() - {name}
    deployment.wait_until(lambda: len(deployment.wait_for_shards(other_name)) == SHARD_COUNT, "its shards move")
    deployment.wait_for_new_scores()
    deployment.workers[name].process.send_signal(signal.SIGCONT)
    deployment.wait_for_recovery()


def scale_out_and_in(deployment):
    """Scale from one worker to three, and back."""
    for worker_count in (1, 3, 1):
        deployment.scale_to(worker_count)


def start_four_cold_workers(deployment):
    """Start four workers with empty disks at the same time."""
    deployment.stop_all_workers()
    deployment.scale_to(4)
    deployment.scale_to(2)


def move_shards_repeatedly(deployment, move_count=20):
    """Start and stop a second worker `move_count` times. The first worker must not leak file descriptors."""
    deployment.scale_to(1)
    process = psutil.Process(deployment.workers[deployment.choose_worker()].process.pid)
    second_name = None
    file_counts = []
    for _ in range(move_count):
        second_name = deployment.start_worker(second_name)
        deployment.wait_for_recovery()
        deployment.stop_workers(second_name)
        deployment.wait_for_recovery()
        file_counts.append(process.num_fds())
    deployment.measurements["open_file_counts"].append(file_counts)
    # RocksDB's files and a retraining's pipes make the count vary. A leak of one file per move would exceed the bound.
    growth = min(file_counts[-move_count // 4 :]) - min(file_counts[: move_count // 4])
    assert growth <= move_count // 2, f"the number of open files grows: {file_counts}"


def kill_brokers(deployment, outage_seconds=0):
    """Kill every broker while a commit is in flight, and restart them after `outage_seconds`."""
    name = deployment.choose_worker()
    deployment.set_trap(name, "committing", pids=[broker.process.pid for broker in deployment.brokers])
    deployment.wait_for_trap(name)
    time.sleep(outage_seconds)
    restart_brokers(deployment.brokers)
    deployment.wait_for_recovery()


def kill_partition_leader(deployment):
    """Kill the leader of a journal partition while a commit is in flight. Scoring must continue without it."""
    app = deployment.app
    name = deployment.choose_worker()
    shard = deployment.rng.choice(deployment.wait_for_shards(name))

    def get_leader_if_in_sync():
        partitions = app.list_topics()[JOURNAL].partitions
        return all(len(partition.isrs) == 3 for partition in partitions.values()) and partitions[shard].leader

    # The workers created this topic, so it shows their defaults on a cluster of three.
    assert len(app.list_topics()["dead-letters"].partitions[0].replicas) == 3
    assert app.get_topic_config("dead-letters")["min.insync.replicas"] == "2"
    leader_id = deployment.wait_until(get_leader_if_in_sync, "all replicas are in sync")
    broker = deployment.brokers[leader_id - 1]
    deployment.set_trap(name, "committing", pids=[broker.process.pid])
    deployment.wait_for_trap(name)
    deployment.wait_for_new_scores()
    restart_brokers([broker])
    deployment.wait_until(get_leader_if_in_sync, "all replicas are in sync")
    deployment.wait_for_recovery()


def abort_input(deployment):
    """Send input in a committed transaction, in an aborted one, and in one that its producer leaves open."""
    traffic = deployment.traffic
    options = {"transactional.id": f"{deployment.app.id}-input"}
    producer = traffic.create_producer(**options)
    producer.init_transactions(HANG_TIMEOUT_SECONDS)
    producer.begin_transaction()
    traffic.send_events(traffic.generate_events(100), producer)
    producer.commit_transaction(HANG_TIMEOUT_SECONDS)
    for end_transaction in (producer.abort_transaction, traffic.create_producer(**options).init_transactions):
        producer.begin_transaction()
        traffic.produce_events(traffic.generate_impressions("aborted"), producer)
        assert producer.flush(HANG_TIMEOUT_SECONDS) == 0
        end_transaction(HANG_TIMEOUT_SECONDS)
    deployment.wait_for_new_scores()


def compress_input(deployment):
    """Send input with each of Kafka's compression codecs."""
    traffic = deployment.traffic
    for codec in CODECS:
        producer = traffic.create_producer(**{"compression.type": codec, "linger.ms": 100})
        traffic.send_events(traffic.generate_events(100), producer)
        assert producer.flush(HANG_TIMEOUT_SECONDS) == 0
    deployment.wait_for_new_scores()


def compact_input(deployment):
    """Let compaction leave offset gaps and empty control batches in an input topic while no worker runs."""
    deployment.stop_all_workers()
    app = deployment.app
    worker_id = f"{deployment.rng.getrandbits(32):x}"
    producer = deployment.traffic.create_producer(**{"transactional.id": f"{app.id}-reviews"})
    producer.init_transactions(HANG_TIMEOUT_SECONDS)

    def commit_reviews(reviews_by_key):
        producer.begin_transaction()
        for key, review in reviews_by_key.items():
            producer.produce(f"{app.id}.reviews", review and json.dumps(review), key, partition=0)
        producer.commit_transaction(HANG_TIMEOUT_SECONDS)

    def is_compacted():
        commit_reviews({"filler": None})  # Only an append rolls a segment.
        return not any(b"superseded" in (record.value() or b"") for record in app.read_records("reviews"))

    fields = {"ts": TRAFFIC_START_MS, "job_id": "j0", "worker_id": worker_id, "stars": 4}
    reviews = {f"{worker_id}-{market}": fields | {"market": market} for market in MARKETS}
    commit_reviews({key: review | {"worker_id": "superseded"} for key, review in reviews.items()})
    deployment.traffic.record_events(("reviews", review) for review in reviews.values())
    commit_reviews(reviews)
    deployment.wait_until(is_compacted, "compaction has removed the superseded reviews")
    deployment.scale_to(1)


def add_partitions(deployment):
    """Add a partition to every input topic."""
    app = deployment.app
    traffic = deployment.traffic
    topics = [f"{app.id}.{name}" for name in EVENT_KINDS]
    partition_count = traffic.partition_count + 1

    def has_new_partition(topic):
        return len(traffic.producer.list_topics(topic).topics[topic].partitions) == partition_count

    for future in app.admin.create_partitions([NewPartitions(topic, partition_count) for topic in topics]).values():
        future.result()
    deployment.wait_until(lambda: all(map(has_new_partition, topics)), "the producer knows the new partitions")
    traffic.partition_count = partition_count
    deployment.wait_for_recovery()


def restore_after_compaction(deployment):
    """Fill an empty disk from a journal from which compaction has removed frames."""
    frame_keys, _ = _read_journal_keys(deployment)
    _wait_for_compaction(deployment, frame_keys, include_tombstones=False)
    deployment.stop_all_workers()
    deployment.scale_to(1)


def miss_tombstones(deployment):
    """Restart a worker whose disk has frames whose tombstones have expired. Those frames must stay deleted."""
    deployment.scale_to(2)
    name = deployment.choose_worker()
    deployment.stop_workers(name)
    deleted_keys = _wait_for_compaction(deployment, _read_stored_frame_keys(deployment, name), include_tombstones=True)
    deployment.stop_all_workers()
    deployment.start_worker(name)
    deployment.wait_for_recovery()
    deployment.stop_workers(name)
    assert not deleted_keys & _read_stored_frame_keys(deployment, name), "deleted frames are still on disk"
    # A worker that kept those frames would soon rewrite them, and so write their tombstones again.
    _, tombstone_keys = _read_journal_keys(deployment)
    assert not deleted_keys & tombstone_keys, "deleted frames were rewritten"
    deployment.start_worker(name)
    deployment.wait_for_recovery()


def export_during_rewrite(deployment):
    """Suspend an export while the frames are rewritten and compacted. It must miss no event from before its start."""
    app = deployment.app
    traffic = deployment.traffic
    name = deployment.generate_worker_name()
    output_directory = app.directory / name
    with traffic.pause_sending():
        deployment.wait_until(
            lambda: all(status.get("unread") == 0 for status in deployment.fetch_statuses()), "all input is read"
        )
        earlier_count = len(traffic.sent_lines)
    deployment.set_trap(name, "read-journal", signal.SIGSTOP)
    arguments = ["export", "--brokers", app.brokers, "--out", output_directory, "--set", f"app_id={app.id}"]
    with subprocess.Popen([*deployment.get_launcher(name), *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            deployment.wait_for_trap(name)
            frame_keys, _ = _read_journal_keys(deployment)
            _wait_for_compaction(deployment, frame_keys, include_tombstones=False)
            process.send_signal(signal.SIGCONT)
            assert process.wait(HANG_TIMEOUT_SECONDS) == 0, f"export exited with status {process.returncode}"
        finally:
            process.kill()
    lines = list(traffic.sent_lines)
    files = [path for path in sorted(output_directory.iterdir()) if path.stem in (*EVENT_KINDS, "clocks")]
    assert_outputs_equal(deployment.replay_events(lines[earlier_count:], *files), deployment.replay_events(lines))


def narrow_and_widen_window(deployment):
    """Run with too short a window, and kill a worker while it retains expired events. A wider window restores all."""
    checker = deployment.count_checker
    deployment.wait_for_new_scores()
    expected_counts = deployment.traffic.get_steady_counts()
    deployment.wait_until(lambda: checker.has_reached(expected_counts), "the events so far are scored")

    narrow_settings = (*FAULT_TEST_SETTINGS, f"ads.window_days={deployment.rng.randrange(1, 10)}")
    checker.is_window_narrowed = True
    _perform_rolling_restart(deployment, narrow_settings)
    deployment.wait_until(lambda: not checker.has_reached(expected_counts), "the narrow window lowers the counts")
    name = deployment.choose_worker()
    deployment.set_trap(name, deployment.rng.choice(REWRITE_STEPS))
    deployment.wait_for_trap(name)
    deployment.expect_exit(name, -signal.SIGKILL)
    if deployment.rng.random() < 0.5:
        deployment.delete_state(name)
    deployment.start_worker(name, narrow_settings)

    _perform_rolling_restart(deployment, (*FAULT_TEST_SETTINGS, "ads.window_days=400"))
    deployment.wait_for_recovery()
    deployment.wait_until(lambda: checker.has_reached(expected_counts), "every event is scored again")
    checker.is_window_narrowed = False
    _perform_rolling_restart(deployment, (*FAULT_TEST_SETTINGS, WINDOW_SETTING))
    deployment.wait_for_recovery()


def send_outliers(deployment):
    """Send a few events to every category that are dated years ahead. No steady count may decrease."""
    deployment.traffic.send_events(deployment.traffic.generate_outliers(2))
    deployment.wait_for_new_scores()


def restart_brokers(brokers):
    """Wait until the killed `brokers` have exited, and start them again."""
    for broker in brokers:
        broker.process.wait()
        broker.start_process()
    for broker in brokers:
        broker.wait_until_ready()


def _perform_rolling_restart(deployment, settings):
    for name in list(deployment.workers):
        deployment.wait_for_status("ready")
        deployment.stop_workers(name)
        deployment.start_worker(name, settings)
    deployment.wait_for_status("ready")


def _take_transactional_id(deployment, shard):
    options = {"transactional.id": f"{deployment.app.id}.shard-{shard}"}
    deployment.traffic.create_producer(**options).init_transactions(HANG_TIMEOUT_SECONDS)


def _read_journal_keys(deployment):
    """Return the keys of the frames that the broker holds, and the keys of the frames' tombstones."""
    records = [record for record in deployment.app.read_records(JOURNAL) if record.key().startswith(FRAME_PREFIX)]
    frame_keys = {record.key() for record in records if record.value()}
    tombstone_keys = {record.key() for record in records if record.value() is None}
    return frame_keys, tombstone_keys


def _read_stored_frame_keys(deployment, name):
    with Store.open_snapshot(deployment.app.directory / name) as store:
        return {key for shard in range(SHARD_COUNT) for key, _ in store.scan_records(shard, JOURNAL, FRAME_PREFIX)}


def _wait_for_compaction(deployment, keys, *, include_tombstones):
    """Wait until compaction has removed a quarter of the frames `keys`, and return the keys of the removed ones.

    With `include_tombstones`, a frame counts as removed only when its tombstone has been removed too.
    """

    def find_removed_keys():
        time.sleep(1)
        frame_keys, tombstone_keys = _read_journal_keys(deployment)
        removed_keys = keys - frame_keys
        if include_tombstones:
            removed_keys -= tombstone_keys
        return 4 * len(removed_keys) >= len(keys) and removed_keys

    return deployment.wait_until(find_removed_keys, "the log cleaner has run")


STEP_FAULTS = {
    f"kill-{step}-{disk_outcome}": partial(kill_at_step, step=step, is_disk_lost=disk_outcome == "wiped")
    for step in ALL_STEPS
    for disk_outcome in ("kept", "wiped")
}
_OTHER_FAULTS = (
    kill_during_first_restore,
    kill_with_default_settings,
    terminate_in_transaction,
    fence_shard,
    suspend_worker,
    scale_out_and_in,
    start_four_cold_workers,
    move_shards_repeatedly,
    kill_brokers,
    kill_partition_leader,
    abort_input,
    compress_input,
    compact_input,
    add_partitions,
    restore_after_compaction,
    miss_tombstones,
    export_during_rewrite,
    narrow_and_widen_window,
    send_outliers,
)
FAULTS = {
    **STEP_FAULTS,
    "long-broker-outage": partial(kill_brokers, outage_seconds=120),
    **{fault.__name__.replace("_", "-"): fault for fault in _OTHER_FAULTS},
}
"""Every fault, by the name that benchmarks/chaos.py accepts."""
