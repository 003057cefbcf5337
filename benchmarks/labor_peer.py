"""Compares the hire model with openskill: MAP, and throughput from a file to all scores. See docs/performance.md."""

import argparse
import csv
import gzip
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from openskill.models import PlackettLuce

from marketrank.models import Labor
from marketrank.models.stats.ranking_metrics import GroupedRanking

LEVELS = {name: level for level, name in enumerate(["reject", "hide", "ignore", "shortlist", "interview", "hire"])}
HIRE = LEVELS["hire"]
SHORTLIST = LEVELS["shortlist"]
TRAINING_SHARE = 0.4

type JobLevels = dict[tuple[str, str], int]
"""The level of each applicant to one job, by (market, worker id)."""


class OpenskillParameters(NamedTuple):
    """A worker's score is their mean, minus `sigma_penalty` standard deviations."""

    beta: float
    tau: float
    sigma_penalty: float


DEFAULT_PARAMETERS = OpenskillParameters(25 / 6, 25 / 300, 0)
PARAMETER_GRID = [
    DEFAULT_PARAMETERS,
    *map(OpenskillParameters._make, product([1, 25 / 6, 10], [25 / 300, 0.5, 1.5], [0, 1, 3])),
]


def read_jobs(path: Path) -> list[JobLevels]:
    """Return the jobs of a CSV file in order of time, resolved by the same rules as in marketrank."""
    events_by_job = defaultdict(lambda: defaultdict(list))
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            market = row.get("market", "default")
            event = (datetime.fromisoformat(row["ts"]), row["action"])
            events_by_job[market, row["job_id"]][market, row["worker_id"]].append(event)
    jobs = []
    for job_key, events_by_worker in events_by_job.items():
        resolved = {worker: resolve_action(events) for worker, events in sorted(events_by_worker.items())}
        actions = {worker: action for worker, action in resolved.items() if action}
        if actions:
            hire_times = [ts for level, ts in actions.values() if level == HIRE]
            job_time = min(hire_times or [ts for _, ts in actions.values()])
            jobs.append((job_time, job_key, {worker: level for worker, (level, _) in actions.items()}))
    return [levels for _, _, levels in sorted(jobs)]


def resolve_action(events: list[tuple[datetime, str]]) -> tuple[int, datetime] | None:
    """Return the level and the time of the action that counts among one applicant's (time, action) events."""
    retracted_at = max((ts for ts, action in events if action == "retract"), default=None)
    eligible = [
        (LEVELS[action], ts) for ts, action in events if action in LEVELS and (not retracted_at or ts >= retracted_at)
    ]
    if positive := [(level, ts) for level, ts in eligible if level >= SHORTLIST]:
        return min(positive, key=lambda action: (-action[0], action[1]))
    return max(eligible, key=lambda action: action[::-1], default=None)


def iter_openskill_scores(jobs: list[JobLevels], parameters: OpenskillParameters) -> Iterator[list[float]]:
    """Yield the scores of each job's applicants from before that job."""
    model = PlackettLuce(beta=parameters.beta, tau=parameters.tau)
    ratings = defaultdict(model.rating)
    for job in jobs:
        teams = [[ratings[worker]] for worker in job]
        yield [rating.mu - parameters.sigma_penalty * rating.sigma for [rating] in teams]
        if len(set(job.values())) > 1:
            updated_teams = model.rate(teams, ranks=[HIRE - level for level in job.values()])
            ratings.update(zip(job, (rating for [rating] in updated_teams), strict=True))


def compute_openskill_map(jobs: list[JobLevels], parameters: OpenskillParameters, is_tested: list[bool]) -> float:
    """Return the MAP over the jobs in `is_tested` that have both a hire and an applicant who was not hired."""
    scores = list(iter_openskill_scores(jobs, parameters))
    indexes = [i for i, job in enumerate(jobs) if is_tested[i] and 0 < list(job.values()).count(HIRE) < len(job)]
    is_hired = np.array([level == HIRE for i in indexes for level in jobs[i].values()])
    groups = np.arange(len(indexes)).repeat([len(jobs[i]) for i in indexes])
    ranking = GroupedRanking.from_scores(np.concatenate([scores[i] for i in indexes]), groups)
    return ranking.compute_average_precision(is_hired).mean()


def mask_test_period(jobs: list[JobLevels]) -> list[bool]:
    """Mask the jobs after the first `TRAINING_SHARE` of their market's jobs."""
    markets = np.array([next(iter(job))[0] for job in jobs])
    is_tested = np.zeros(len(jobs), bool)
    for market in set(markets):
        indexes = np.flatnonzero(markets == market)
        is_tested[indexes[int(TRAINING_SHARE * len(indexes)) :]] = True
    return is_tested.tolist()


def measure_median_seconds(function: Callable[[], object]) -> float:
    """Return the median time of three calls, after one warm-up call that loads the compiled kernels."""
    function()
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def compare_models(name: str, path: Path) -> None:
    """Print the MAP and the throughput of both models on the CSV file at `path`."""

    def load_labor() -> Labor:
        return Labor(pl.read_csv(path, infer_schema=False))

    jobs = read_jobs(path)
    is_tested = mask_test_period(jobs)
    training_jobs = [job for index, job in enumerate(jobs) if not is_tested[index]]
    tuned_parameters = max(
        PARAMETER_GRID,
        key=lambda parameters: compute_openskill_map(training_jobs, parameters, [True] * len(training_jobs)),
    )
    default_map = compute_openskill_map(jobs, DEFAULT_PARAMETERS, is_tested)
    tuned_map = compute_openskill_map(jobs, tuned_parameters, is_tested)
    hire_model_map = load_labor().evaluate()["methods"]["hire_model"]["map"]["value"]

    application_count = sum(map(len, jobs))
    rate = application_count / measure_median_seconds(lambda: load_labor().workers())
    openskill_seconds = measure_median_seconds(lambda: list(iter_openskill_scores(read_jobs(path), DEFAULT_PARAMETERS)))
    openskill_rate = application_count / openskill_seconds
    print(
        f"{name}: {application_count:,} applications\n"
        f"  MAP: hire model {hire_model_map:.4f}, openskill {default_map:.4f}, "
        f"tuned on the first 40% {tuned_map:.4f}\n"
        f"  a second: {rate:,.0f}, openskill {openskill_rate:,.0f}, {rate / openskill_rate:.1f} times",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="CSV files of applications, with times in ISO 8601")
    parser.add_argument("--events", type=int, default=100_000, help="the number of simulated events")
    parser.add_argument("--seed", type=int, default=11)
    arguments = parser.parse_args()
    for input_path in arguments.files:
        compare_models(input_path.name, input_path)
    with tempfile.TemporaryDirectory() as directory:
        simulated_path = Path(directory) / "simulated.csv"
        options = ["--events", str(arguments.events), "--seed", str(arguments.seed), "--out", simulated_path]
        command = [sys.executable, "-m", "marketrank.cli", "simulate", "labor", *options]
        subprocess.run(command, check=True, capture_output=True)
        compare_models("simulator", simulated_path)
