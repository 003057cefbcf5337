"""Measures the bid models against simulated truth and against scipy and scikit-learn, and the cost of a keyword.

uv run python benchmarks/bids.py [--only values|tiers|speed] [--seeds N] [--events N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.optimize import least_squares, minimize
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from marketrank.models.bids.auctions import Auctions, build_auctions
from marketrank.models.bids.simulator import (
    BEHAVIOURS,
    NOISE_DISTRIBUTIONS,
    TIER_SHARES,
    sample_tiered_bids,
    simulate_auctions,
    simulate_events,
)
from marketrank.models.bids.tiers import build_histogram, find_tier_boundaries
from marketrank.models.bids.values import Z_95, estimate_values
from marketrank.models.columnar.string_column import StringColumn
from marketrank.state.journal import ScopeTimeState
from marketrank.streams.domains import load_settings
from marketrank.streams.domains.bids.domain import BIDS
from marketrank.streams.engine.removal.erasure_set import ErasureSet
from marketrank.streams.engine.scope import Scope

type ValueMethod = Callable[[Auctions], tuple[np.ndarray, ...]]
"""Returns each bidder's value, its standard error and its bias, with NaN where the method gives none."""
type TierMethod = Callable[[np.ndarray], tuple[int, np.ndarray]]
"""Returns the number of tiers, and the tier of each bid."""


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def convert_to_auctions(bids: np.ndarray) -> Auctions:
    """Convert `bids`, which are by interval and bidder with NaN for an absent bidder."""
    bidders, intervals = (~np.isnan(bids.T)).nonzero()
    bid_micros = np.rint(bids[intervals, bidders] * 1e6).astype(np.int64)
    auctions, _ = build_auctions(bidders.searchsorted(np.arange(bids.shape[1] + 1)), intervals, bid_micros, 1)
    return auctions


def fit_values(auctions: Auctions, *, is_literal: bool = False) -> tuple[np.ndarray, ...]:
    estimates = estimate_values(auctions, is_literal=is_literal)
    return estimates.values, estimates.standard_errors, estimates.biases


def fit_values_with_scipy(auctions: Auctions, *, has_shared_ratios: bool) -> tuple[np.ndarray, ...]:
    """Optimise all q and λ together, from 1.5 times the mean bids and from 0.7. The result is not checked."""
    is_row = auctions.positions > 0
    bids = auctions.bids[is_row]
    next_bids = auctions.next_bids[is_row]
    positions = auctions.positions[is_row]
    # The parameter vector holds the values and then the ratios. Each row has an index into both parts.
    bidders, value_indexes = np.unique(auctions.bidders[is_row], return_inverse=True)
    ratio_keys = positions if has_shared_ratios else value_indexes * 100 + positions
    ratio_indexes = len(bidders) + np.unique(ratio_keys, return_inverse=True)[1]
    is_ratio = np.arange(ratio_indexes.max() + 1) >= len(bidders)
    mean_bids = np.bincount(value_indexes, bids) / np.bincount(value_indexes)
    initial = np.where(is_ratio, 0.7, 1.5 * np.resize(mean_bids, len(is_ratio)))
    lower_bounds = np.full(len(initial), 1e-6)
    upper_bounds = np.where(is_ratio, 1, np.inf)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        row_values = parameters[value_indexes]
        return row_values - parameters[ratio_indexes] * (row_values - next_bids) - bids

    def compute_jacobian(parameters: np.ndarray) -> np.ndarray:
        jacobian = np.zeros((len(bids), len(parameters)))
        jacobian[np.arange(len(bids)), value_indexes] = 1 - parameters[ratio_indexes]
        jacobian[np.arange(len(bids)), ratio_indexes] = next_bids - parameters[value_indexes]
        return jacobian

    def compute_error_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = compute_residuals(parameters)
        return residuals @ residuals, 2 * residuals @ compute_jacobian(parameters)

    if has_shared_ratios:
        solution = least_squares(compute_residuals, initial, compute_jacobian, (lower_bounds, upper_bounds)).x
    else:
        bounds = list(zip(lower_bounds, upper_bounds, strict=True))
        solution = minimize(compute_error_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
    values = np.full(len(auctions.starts) - 1, np.nan)
    values[bidders] = solution[: len(bidders)]
    return values, *np.full((2, len(values)), np.nan)


VALUE_METHODS: dict[str, ValueMethod] = {
    "default": fit_values,
    "literal": partial(fit_values, is_literal=True),
    "scipy L-BFGS-B, problem (6)": partial(fit_values_with_scipy, has_shared_ratios=False),
    "scipy least_squares, one λ a position": partial(fit_values_with_scipy, has_shared_ratios=True),
}


def run_value_trials(method: ValueMethod, seed_count: int, **simulation_options: Any) -> dict[str, str]:
    """Run `method` on `seed_count` simulated keywords, and return the formatted results by column name."""
    method(convert_to_auctions(simulate_auctions(np.random.default_rng(0)).bids))  # Loads the compiled kernels.
    trials = []
    seconds = 0.0
    for seed in range(seed_count):
        bids, truth = simulate_auctions(np.random.default_rng(seed), **simulation_options)
        auctions = convert_to_auctions(bids)
        start = time.process_time()
        estimates = method(auctions)
        seconds += time.process_time() - start
        trials.append((*estimates, truth["values"], np.arange(bids.shape[1]) != np.argmin(truth["values"])))
    values, standard_errors, biases, true_values, has_lower_rival = np.concatenate(trials, axis=1)

    has_value = ~np.isnan(values)
    errors = np.abs(values - true_values)[has_value]
    corrected_errors = np.abs(values - biases - true_values)[has_value]
    margins = Z_95 * standard_errors[has_value]
    relative_errors = errors / true_values[has_value]
    return {
        "Published": f"{has_value.mean():.1%}",
        "Of all but the lowest": f"{has_value[has_lower_rival > 0].mean():.1%}",
        "Median error": f"{np.percentile(relative_errors, 50):.2%}" if has_value.any() else "",
        "90th percentile": f"{np.percentile(relative_errors, 90):.2%}" if has_value.any() else "",
        "Within 1.96 errors": f"{(errors <= margins).mean():.0%}" if (standard_errors > 0).any() else "",
        "The same, less the bias": f"{(corrected_errors <= margins).mean():.0%}" if (biases < 0).any() else "",
        "ms a fit": f"{1000 * seconds / seed_count:.2f}",
    }


def benchmark_values(seed_count: int) -> None:
    """Print the accuracy in equilibrium, and then how often each method gives a value that bids cannot identify."""
    results = {name: run_value_trials(method, seed_count) for name, method in VALUE_METHODS.items()}
    results["default, 30 days"] = run_value_trials(fit_values, seed_count, interval_count=2880)
    results["default, 5% noise"] = run_value_trials(fit_values, seed_count, noise=0.05)
    print_header("Method", *results["default"])
    for name, result in results.items():
        print_row(name, *result.values())

    print_header("Published (median error)", *VALUE_METHODS)
    scenarios: dict[str, dict[str, Any]] = {behaviour: {"behaviour": behaviour} for behaviour in BEHAVIOURS[1:]}
    scenarios["fixed share, 10% noise"] = {"behaviour": "fixed share", "noise": 0.1}
    for name, options in scenarios.items():
        row = [run_value_trials(method, seed_count // 3, **options) for method in VALUE_METHODS.values()]
        print_row(name, *(f"{cell['Published']} ({cell['Median error']})".removesuffix(" ()") for cell in row))


def fit_tiers(bids: np.ndarray, *, is_literal: bool = False) -> tuple[int, np.ndarray]:
    boundaries = find_tier_boundaries(build_histogram(np.sort(bids)), is_literal=is_literal)
    return len(boundaries) + 1, boundaries.searchsorted(bids, "right")


def fit_tiers_with_scikit_learn(bids: np.ndarray) -> tuple[int, np.ndarray]:
    log_bids = np.log(bids)[:, None]
    mixtures = (GaussianMixture(size, random_state=0).fit(log_bids) for size in range(1, 7))
    best_mixture = min(mixtures, key=lambda mixture: mixture.bic(log_bids))
    return best_mixture.n_components, best_mixture.predict(log_bids)


TIER_METHODS: dict[str, TierMethod] = {
    "default": fit_tiers,
    "literal": partial(fit_tiers, is_literal=True),
    "GaussianMixture, BIC": fit_tiers_with_scikit_learn,
}
# A shape is a noise distribution and the share of each tier.
BASIC_SHAPES = {name: (name, TIER_SHARES) for name in NOISE_DISTRIBUTIONS} | {"one skewed tier": ("skewed", (1.0,))}
HARD_SHAPES = {"shares .85/.1/.05": ("normal", (0.85, 0.1, 0.05)), "five equal tiers": ("normal", (0.2,) * 5)}


def run_tier_trials(
    method: TierMethod, seed_count: int, bid_count: int, distribution: str, shares: tuple[float, ...]
) -> np.ndarray:
    """Return the share of trials with the true tier count, the mean adjusted Rand index, and the mean seconds."""
    trials = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        true_tiers = rng.choice(len(shares), bid_count, p=shares)
        bids = sample_tiered_bids(rng, true_tiers, distribution)
        start = time.process_time()
        tier_count, tiers = method(bids)
        seconds = time.process_time() - start
        trials.append((tier_count == len(shares), adjusted_rand_score(true_tiers, tiers), seconds))
    return np.mean(trials, axis=0)


def benchmark_tiers(seed_count: int) -> None:
    """Print how well each method recovers simulated tiers. With 30 bids, only the mean over shapes is shown."""
    fit_tiers(np.arange(1.0, 9))  # Loads the compiled kernels.
    print_header("Right count, adjusted Rand", "Bids", *TIER_METHODS)
    for bid_count in (30, 300, 3000):
        shapes = BASIC_SHAPES | HARD_SHAPES if bid_count > 30 else BASIC_SHAPES
        results = {
            name: [run_tier_trials(method, seed_count, bid_count, *shape) for method in TIER_METHODS.values()]
            for name, shape in shapes.items()
        }
        means = np.mean([results[name] for name in BASIC_SHAPES], axis=0)
        printed_results = results if bid_count > 30 else {}
        for name, row in (printed_results | {"mean of the first five": means}).items():
            print_row(name, bid_count, *(f"{accuracy:.0%}, {rand_index:.2f}" for accuracy, rand_index, _ in row))
        print_row("ms a fit", bid_count, *(f"{1000 * seconds:.1f}" for seconds in means[:, 2]))


def measure_replay(path: Path, directory: Path) -> tuple[float, float, float]:
    """Return the wall-clock seconds, the processor seconds and the peak megabytes of `replay`."""
    locations = ["--state", directory / "state", "--out", directory / "out"]
    command = [sys.executable, "-m", "marketrank.cli", "replay", path, *locations]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure_keyword(bid_count: int, keyword_count: int) -> tuple[float, float]:
    """Return the bytes that a keyword holds after a refresh, and that refresh's seconds, as means over keywords."""
    columns = simulate_events(bid_count, 0, keyword_count=1).columns
    settings = load_settings(None, {}, [])
    erasures = ErasureSet({kind.topic: BIDS.name for kind in BIDS.event_kinds})
    frame = {
        "ts": columns["ts"],
        "bidder_id": StringColumn.from_strings(columns["bidder_id"].tolist()),
        "bid": np.rint(columns["bid"] * 1e6).astype(np.int64),
    }

    def build_refreshed_scopes() -> tuple[list[Scope], float]:
        scopes = [Scope(BIDS, str(index), settings, None, erasures, ScopeTimeState()) for index in range(keyword_count)]
        for scope in scopes:
            scope.add_events("bids", frame)
        start = time.process_time()
        for scope in scopes:
            scope.refresh_synchronously()
            assert not scope.is_quarantined
        return scopes, (time.process_time() - start) / keyword_count

    seconds = min(build_refreshed_scopes()[1] for _ in range(2))
    tracemalloc.start()
    scopes, _ = build_refreshed_scopes()
    bytes_per_keyword = tracemalloc.get_traced_memory()[0] / len(scopes)
    tracemalloc.stop()
    return bytes_per_keyword, seconds


def benchmark_speed(event_count: int) -> None:
    """Print the memory and the refresh time of one keyword, and the throughput of `replay` on `event_count` bids."""
    print_header("Bids of a keyword", "KB held", "ms a refresh")
    for bid_count, keyword_count in ((1, 500), (100, 200), (2000, 50), (14_000, 10), (1_000_000, 1)):
        byte_count, seconds = measure_keyword(bid_count, keyword_count)
        # Large arrays are memory-mapped, which tracemalloc does not count.
        kilobytes = f"{byte_count / 1000:,.1f}" if bid_count <= 2000 else ""
        print_row(f"{bid_count:,}", kilobytes, f"{1000 * seconds:.2f}")

    print_header("Keywords", "Bids", "Bids a second", "Bids a second of processor time", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        for bid_count, keyword_count in ((2000, 4), (event_count, 200), (event_count, 2000), (event_count, 10_000)):
            path = Path(directory, f"{keyword_count}.csv")
            pyarrow.csv.write_csv(pa.table(simulate_events(bid_count, 0, keyword_count=keyword_count).columns), path)
            wall_seconds, cpu_seconds, megabytes = measure_replay(path, path.with_suffix(""))
            if bid_count == event_count:  # The first run only fills the cache of compiled kernels.
                rates = (f"{bid_count / seconds:,.0f}" for seconds in (wall_seconds, cpu_seconds))
                print_row(f"{keyword_count:,}", f"{bid_count:,}", *rates, f"{megabytes:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("values", "tiers", "speed"))
    parser.add_argument("--seeds", type=int, default=90, help="Keywords for values. Tiers get a third as many.")
    parser.add_argument("--events", type=int, default=2_000_000, help="Bids for each replay.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    benchmarks = {
        "values": partial(benchmark_values, arguments.seeds),
        "tiers": partial(benchmark_tiers, arguments.seeds // 3),
        "speed": partial(benchmark_speed, arguments.events),
    }
    with threadpool_limits(1):
        for benchmark_name, run_benchmark in benchmarks.items():
            if arguments.only in (None, benchmark_name):
                run_benchmark()
