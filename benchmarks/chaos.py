"""Inject faults into workers and brokers under traffic, in a seeded order. Fails on any loss, duplicate or hang.

    uv run python benchmarks/chaos.py --seed 1 --faults 100
    uv run python benchmarks/chaos.py --only kill-partition-leader suspend-worker

It starts its own brokers on loopback. tests/support/kafka/ has the faults and the checks.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from marketrank.streams.kafka.admin.local_broker import run_local_cluster

from support.kafka.deployment import Deployment, run_deployment
from support.kafka.faults import FAULTS, STEP_FAULTS
from support.kafka.kafka_app import FAST_CLEANER_CONFIG, KafkaApp

MAX_FAILOVER_SECONDS = 30
TOMBSTONE_SECONDS = 30
THREE_NODE_FAULT = "kill-partition-leader"
# The sampling weights for the faults beyond the first of each kind. A slow fault has no weight, and runs only once.
FAULT_WEIGHTS = dict.fromkeys(STEP_FAULTS, 1) | {
    "fence-shard": 16,
    "abort-input": 10,
    "compress-input": 6,
    "terminate-in-transaction": 4,
    "suspend-worker": 4,
    "narrow-and-widen-window": 3,
    "send-outliers": 4,
}


def plan_faults(seed: int, fault_count: int, node_count: int) -> list[str]:
    """Return `fault_count` fault names in random order. They include every kind if `fault_count` allows that."""
    rng = random.Random(seed)
    possible_names = [name for name in FAULTS if node_count == 3 or name != THREE_NODE_FAULT]
    names = possible_names if fault_count >= len(possible_names) else []
    names += rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()), k=fault_count - len(names))
    return rng.sample(names, len(names))


def run_faults(names: list[str], seed: int, node_count: int, directory: Path) -> Deployment:
    """Inject the faults `names` into a new deployment, verify its outputs, and return it."""
    ports_by_directory = {directory / f"broker-{index}": 0 for index in range(node_count)}
    with run_local_cluster(ports_by_directory, FAST_CLEANER_CONFIG) as brokers:
        app = KafkaApp(",".join(broker.address for broker in brokers), "chaos", directory)
        try:
            with run_deployment(app, seed, brokers=brokers, tombstone_seconds=TOMBSTONE_SECONDS) as deployment:
                deployment.scale_to(2)
                for number, name in enumerate(names, 1):
                    print(f"{time.strftime('%X')} {number}/{len(names)} {name}", file=sys.stderr, flush=True)
                    FAULTS[name](deployment)
        finally:  # In a controlled shutdown, the last nodes would wait for a quorum that no longer exists.
            for broker in brokers:
                broker.process.kill()
    return deployment


def print_report(names: list[str], deployment: Deployment, elapsed_seconds: float) -> None:
    """Print the results as a Markdown table."""
    fault_counts = Counter(
        f"kill -9 at a step, disk {name.rpartition('-')[2]}" if name in STEP_FAULTS else name for name in names
    )
    rows = {
        "Faults": f"{len(names)} in {elapsed_seconds / 60:.1f} minutes",
        **{f"… {kind}": count for kind, count in sorted(fault_counts.items())},
        "Events sent": f"{len(deployment.traffic.sent_lines):,}",
        "Committed records checked on the way": f"{deployment.count_checker.record_count:,}",
        "Tracebacks in the workers' logs": deployment.log_path.read_text().count("Traceback"),
    }
    if failover_seconds := deployment.measurements["failover_seconds"]:
        rows["Longest failover after a kill, with default settings"] = f"{max(failover_seconds):.1f} s"
    for counts in deployment.measurements["open_file_counts"]:
        rows[f"Open files over {len(counts)} moves"] = f"{counts[0]} to {counts[-1]}, at most {max(counts)}"
    print("| | |", "|---|---|", *(f"| {label} | {value} |" for label, value in rows.items()), sep="\n")
    print("\nThe committed outputs equal those of replay, and no count exceeded its input or decreased.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=3, help="the number of brokers")
    parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help=f"any of {', '.join(FAULTS)}")
    arguments = parser.parse_args()
    names = arguments.only or plan_faults(arguments.seed, arguments.faults, arguments.nodes)
    if arguments.nodes == 1 and THREE_NODE_FAULT in names:
        parser.error(f"{THREE_NODE_FAULT} needs three nodes")
    # Brokers that live for only minutes would spend most of their time in the JIT compiler.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    start_time = time.monotonic()
    print(f"If this fails, the logs and the state stay in {directory}", file=sys.stderr)
    deployment = run_faults(names, arguments.seed, arguments.nodes, directory)
    print_report(names, deployment, time.monotonic() - start_time)
    if max(deployment.measurements["failover_seconds"], default=0) >= MAX_FAILOVER_SECONDS:
        sys.exit(f"A killed worker's shards must publish again within {MAX_FAILOVER_SECONDS} s.")
    shutil.rmtree(directory)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then stops the brokers and workers too.
    main()
