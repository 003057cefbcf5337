"""Time `replay` on large files of two sizes, and the start-up of the command. See docs/performance.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from event_generators import generate_ad_events, generate_applications
from process_driver import print_result, time_command

SEED = 5
GENERATORS = {"ads": generate_ad_events, "labor": generate_applications}
MAIN_WITHOUT_RETRAINING = """
from unittest.mock import patch
from marketrank.cli.main import main
with patch("marketrank.streams.engine.maintenance.retraining_coordinator.take_retraining_jobs", return_value=[]):
    main()
"""
"""The command has no option to skip retraining, because its outputs would be incomplete."""


def time_replay(path: Path, *, with_retraining: bool) -> float:
    """Return the seconds from start to exit of a replay of `path` into a new state."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["replay", str(path), "--state", f"{directory}/state", "--out", f"{directory}/out"]
        if with_retraining:
            return time_command(*arguments)
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-c", MAIN_WITHOUT_RETRAINING, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start_time


def benchmark_domain(domain_name: str, event_count: int, directory: Path) -> None:
    """Print the throughput for the events of race.py and for those of `simulate`."""
    json_path = directory / "events.jsonl"
    csv_path = directory / "events.csv"
    with json_path.open("wb") as file:
        file.writelines(line + b"\n" for line in GENERATORS[domain_name](event_count, SEED)[0])
    time_command("simulate", domain_name, "--events", event_count, "--seed", SEED, "--out", csv_path)
    for description, path in (("the race's JSON Lines", json_path), ("the simulator's CSV", csv_path)):
        seconds = time_replay(path, with_retraining=domain_name == "labor")
        label = f"{domain_name}, {event_count:,} events, {description}"
        print_result(label, f"{seconds:.1f} s, {event_count / seconds:,.0f} a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="the smaller size; the larger is ten times this")
    options = parser.parse_args()
    print_result("--help", f"{min(time_command('--help') for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        for domain_name in GENERATORS:
            for event_count in (options.events, 10 * options.events):
                benchmark_domain(domain_name, event_count, Path(directory))


if __name__ == "__main__":
    main()
