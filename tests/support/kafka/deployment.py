"""Runs workers under traffic, sets their traps, and verifies their outputs. faults.py has the faults to inject."""

import json
import random
import shutil
import signal
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from confluent_kafka.admin import NewTopic

from support.commands import replay_files
from support.events import EVENT_KINDS, OUTPUTS
from support.kafka.count_checker import CountChecker
from support.kafka.traffic import WINDOW_DAYS, TrafficGenerator
from support.server_process import ServerProcess
from support.waiting import wait_until

SHARD_COUNT = 4
HANG_TIMEOUT_SECONDS = 240  # Anything that takes longer is a hang, even on a busy machine.
WINDOW_SETTING = f"ads.window_days={WINDOW_DAYS}"
FAULT_TEST_SETTINGS = ("refresh_seconds=1", "retrain_seconds=8", "kafka.session_seconds=6")

_WORKER_SCRIPT = Path(__file__).with_name("fault_injection_worker.py")
_FAST_COMPACTION_CONFIG = {
    "cleanup.policy": "compact",
    "segment.ms": "2000",
    "min.cleanable.dirty.ratio": "0.01",
    "min.compaction.lag.ms": "3000",
}


@contextmanager
def run_deployment(app, seed, *, brokers=(), tombstone_seconds=86_400, has_linked_erasures=True):
    """Yield a `Deployment` that receives traffic and has no worker yet, and verify its outputs after the block.

    `brokers` are the `LocalBroker`s of `app`, if the test may kill them. `has_linked_erasures` must be false if a
    worker of an earlier release takes part, since it erases no linked event.
    """
    deployment = Deployment(app, seed, list(brokers), has_linked_erasures=has_linked_erasures)
    deployment.create_topics(tombstone_seconds)
    with ExitStack() as exit_stack:
        exit_stack.callback(deployment.kill_all_workers)
        exit_stack.enter_context(deployment.count_checker.consume_in_background(app, SHARD_COUNT))
        with deployment.traffic.send_in_background():
            yield deployment
        deployment.verify_outputs()


class Deployment:
    """The workers of `app`. A worker's name is that of its state directory."""

    def __init__(self, app, seed, brokers, *, has_linked_erasures=True):
        self.app = app
        self.brokers = brokers
        self.rng = random.Random(seed)
        self.traffic = TrafficGenerator(app, seed, partition_count=4, has_linked_erasures=has_linked_erasures)
        self.count_checker = CountChecker(self.traffic.upper_bounds)
        self.workers = {}
        """The `ServerProcess` of each worker that should be running, by name."""
        self.measurements = defaultdict(list)
        self.log_path = app.directory / "workers.log"
        """The logs of the workers that have exited."""
        self._name_counter = count()

    def create_topics(self, tombstone_seconds):
        """Create the topics, with compaction within seconds on the journal, one output and one input."""
        replica_count = max(1, len(self.brokers))
        configs = {name: {} for name in EVENT_KINDS} | {name: {"cleanup.policy": "compact"} for name in OUTPUTS}
        for name in ("journal", "user-scores", "reviews"):
            configs[name] = _FAST_COMPACTION_CONFIG | {"delete.retention.ms": str(tombstone_seconds * 1000)}
        in_sync_config = {"min.insync.replicas": str(min(2, replica_count))}
        topics = [
            NewTopic(f"{self.app.id}.{name}", SHARD_COUNT, replica_count, config=config | in_sync_config)
            for name, config in configs.items()
        ]
        for future in self.app.admin.create_topics(topics).values():
            future.result()
        wait_until(lambda: configs.keys() <= self.app.list_topics().keys())

    def generate_worker_name(self):
        return f"worker-{next(self._name_counter)}"

    def get_launcher(self, name):
        """Return the command line that runs `marketrank` with the trap file of `name`."""
        return [sys.executable, "-P", _WORKER_SCRIPT, self._get_trap_path(name)]

    def start_worker(self, name=None, settings=(*FAULT_TEST_SETTINGS, WINDOW_SETTING), launcher=None):
        """Start a worker on the state directory `name`, or else on an empty one, and return its name."""
        name = name or self.generate_worker_name()
        self.workers[name] = ServerProcess(
            "worker",
            self.app.directory / name,
            "--brokers",
            self.app.brokers,
            settings=(f"app_id={self.app.id}", *settings),
            launcher=launcher or self.get_launcher(name),
        )
        return name

    def scale_to(self, worker_count):
        """Start or stop workers until there are `worker_count`, and wait until they share the shards."""
        if len(self.workers) != worker_count:
            self.stop_workers(*list(self.workers)[worker_count:])
            while len(self.workers) < worker_count:
                self.start_worker()
            self.wait_for_recovery()

    def choose_worker(self):
        """Return the name of a random running worker."""
        return self.rng.choice(sorted(self.workers))

    def stop_workers(self, *names):
        """Send SIGTERM to the workers `names`, which must exit with status 0."""
        for name in names:
            self.workers[name].process.terminate()
        for name in names:
            self.expect_exit(name, 0)

    def stop_all_workers(self):
        self.stop_workers(*self.workers)

    def kill_all_workers(self):
        for name in list(self.workers):
            self._remove_worker(name)

    def expect_exit(self, name, expected_status):
        """Wait until the worker `name` exits, and assert its exit status."""
        exit_status = self.workers[name].process.wait(HANG_TIMEOUT_SECONDS)
        assert exit_status == expected_status, f"{name} exited with status {exit_status}"
        self._remove_worker(name)

    def delete_state(self, name):
        shutil.rmtree(self.app.directory / name)

    def set_trap(self, name, step, signal_number=signal.SIGKILL, pids=()):
        """Make the process `name` send `signal_number` to `pids`, or else to itself, when it reaches `step`."""
        staging_path = self.app.directory / "trap"
        staging_path.write_text(json.dumps({"step": step, "signal": signal_number, "pids": pids}))
        staging_path.replace(self._get_trap_path(name))

    def wait_for_trap(self, name):
        trap_path = self._get_trap_path(name)
        self.wait_until(lambda: not trap_path.exists(), f"{name} reaches its trap", exiting_worker=name)

    def wait_until(self, check, description, exiting_worker=None):
        """Return the first true result of `check`.

        Meanwhile no committed count may be wrong, and no worker but `exiting_worker` may exit.
        """
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while not (result := check()):
            self._assert_no_violations()
            for name, worker in self.workers.items():
                if name != exiting_worker:
                    assert worker.process.poll() is None, f"{name} exited:\n{worker.log_text[-3000:]}"
            assert time.monotonic() < deadline, f"timed out after {HANG_TIMEOUT_SECONDS} s, waiting until {description}"
            time.sleep(0.2)
        return result

    def wait_for_status(self, field):
        """Wait until `field`, such as "ready", is true in the status of every worker."""
        self.wait_until(lambda: all(status.get(field) for status in self.fetch_statuses()), f"all workers are {field}")

    def wait_for_new_scores(self):
        """Wait until new events from every input partition appear in the committed scores of every shard."""
        expected_counts = self.traffic.send_probe()
        self.wait_until(lambda: self.count_checker.has_reached(expected_counts), "every shard publishes")

    def wait_for_recovery(self):
        """Wait until all workers are ready, share the shards evenly, and publish new scores."""
        self.wait_until(self._is_balanced, "the workers share the shards")
        self.wait_for_new_scores()

    def wait_for_shards(self, name):
        """Wait until the worker `name` has restored a shard, and return its shards."""
        return self.wait_until(lambda: self.workers[name].fetch_json("/v1/status").get("shards"), f"{name} has a shard")

    def fetch_statuses(self):
        return [worker.fetch_json("/v1/status") for worker in self.workers.values()]

    def replay_events(self, lines, *files):
        """Return the outputs of `replay` for `files` and the (topic, JSON) pairs in `lines`."""
        directory = self.app.directory / f"replay-{next(self._name_counter)}"
        directory.mkdir()
        paths = {topic: directory / f"{topic}.jsonl" for topic, _ in lines}
        for topic, path in paths.items():
            path.write_text("".join(f"{line}\n" for line_topic, line in lines if line_topic == topic))
        return replay_files(directory, *files, *paths.values(), settings=[WINDOW_SETTING])

    def verify_outputs(self):
        """Assert that the settled outputs equal those of `replay` and no count was wrong, and stop the workers."""
        with self.traffic.pause_sending():
            self.wait_for_recovery()
            undelivered_events = self.traffic.find_undelivered_events()
            assert not undelivered_events, f"never reached Kafka: {undelivered_events[:5]}"
            expected = self.replay_events(self.traffic.sent_lines)
            self.wait_for_status("settled")
            assert_outputs_equal(self.app.read_outputs(), expected)
        self._assert_no_violations()
        self.stop_all_workers()

    def _assert_no_violations(self):
        assert not self.count_checker.violations, self.count_checker.violations[:5]

    def _is_balanced(self):
        assignments = [status.get("shards", []) for status in self.fetch_statuses() if status.get("ready")]
        if len(assignments) != len(self.workers):
            return False
        is_even = max(map(len, assignments)) - min(map(len, assignments)) <= 1
        return is_even and sorted(shard for shards in assignments for shard in shards) == list(range(SHARD_COUNT))

    def _get_trap_path(self, name):
        return self.app.directory / f"{name}.trap"

    def _remove_worker(self, name):
        worker = self.workers.pop(name)
        worker.kill()
        worker.http.close()
        with self.log_path.open("a") as log_file:
            log_file.write(f"== {name}, which exited with status {worker.process.returncode}\n{worker.log_text}")


def assert_outputs_equal(outputs, expected):
    """Assert that `outputs` has the lines of `expected`, which must not be empty, with a short message if not."""
    assert any(expected.values())
    for name, expected_lines in expected.items():
        missing = sorted(set(expected_lines) - set(outputs[name]))
        extra = sorted(set(outputs[name]) - set(expected_lines))
        assert outputs[name] == expected_lines, (
            f"{name} differs from replay: {len(missing)} missing, as {missing[:2]}; {len(extra)} extra, as {extra[:2]}"
        )
