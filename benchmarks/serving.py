"""Measures the serving schemes against simulated truth, mabwiser and scikit-learn, and their speed.

    uv run --with mabwiser python benchmarks/serving.py [--only market|lasso|coverage|speed|logs] [LOG...]

docs/serving.md has the results.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from process_driver import COMMAND, print_result, start_server, time_command, wait_for_field

from marketrank.models import ServingSettings
from marketrank.models.columnar.frame import ABSENT, DAY_MS, Frame
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.fairness.policy import FeaturePolicy
from marketrank.models.serving.choice_request import ChoiceRequest
from marketrank.models.serving.display_log import DisplayLog
from marketrank.models.serving.evaluation import evaluate_policies
from marketrank.models.serving.events import DEFAULT_PLACEMENT, PROPENSITY_UNIT
from marketrank.models.serving.logit import fit_logit
from marketrank.models.serving.placement import Placement
from marketrank.models.serving.policy import compute_propensities, sample_columns
from marketrank.models.serving.replay import ReplayBatch, replay_policies
from marketrank.models.serving.simulator import (
    CLUSTER_COUNT,
    POOL_SIZE,
    USERS_PER_STEP,
    StoryMarket,
    TrafficStep,
    simulate_interactions,
)

MARKET_STEP_COUNT = 100
STEPS_PER_LOGIT_FIT = 10
TUNING_SEEDS = (100, 101)
OPTIMISM_GRID = (0.0, 0.125, 0.25, 0.5)
ALPHA_GRID = (0.05, 0.1, 0.2, 0.4)
RIDGE_GRID = (1.0, 10.0, 30.0)
INTERACTION_COUNT = 95
COVERAGE_STEP_COUNT = 8
COVERAGE_LOGS_PER_SEED = 20
POST_BATCH_SIZE = 10_000
CHOICE_REQUEST_COUNT = 3000
FEATURE_POLICY = FeaturePolicy(DEFAULT_PLACEMENT, ServingSettings())


def encode_features(prefix: str, rows: np.ndarray) -> StringColumn:
    """Return each row as a JSON object with the keys `<prefix>0`, `<prefix>1` and so on."""
    row_type = msgspec.defstruct("Row", [f"{prefix}{k}" for k in range(CLUSTER_COUNT)])
    json_lines = msgspec.json.Encoder().encode_lines(map(row_type, *rows.T.tolist(), strict=True))
    return StringColumn.from_bytes(json_lines.replace(b"\n", b"\0"))


def build_frame(
    ts: np.ndarray,
    item_ids: StringColumn,
    is_clicked: np.ndarray,
    user_features: StringColumn,
    item_features: StringColumn,
    propensities: np.ndarray | None = None,
) -> Frame:
    """Return anonymous displays for `DisplayLog.add_events`."""
    return {
        "ts": ts,
        "item_id": item_ids,
        "clicked": is_clicked,
        "features": user_features,
        "item_features": item_features,
        "propensity": (
            np.full(len(ts), ABSENT)
            if propensities is None
            else np.rint(propensities * PROPENSITY_UNIT).astype(np.int64)
        ),
        "user_id": StringColumn.from_strings([""] * len(ts)),
        "event_id": np.zeros(len(ts), np.int64),
        "is_copy": np.zeros(len(ts), bool),
    }


class MarketPolicy(Protocol):
    """Serves the users of one step, and then learns their clicks."""

    def choose_items(self, step: TrafficStep) -> np.ndarray:
        """Return for each user an index into the step's pool."""
        ...

    def learn_clicks(self, step: TrafficStep, pool_indexes: np.ndarray, is_clicked: np.ndarray) -> None: ...


class SchemePolicy:
    """A marketrank scheme."""

    def __init__(self, settings: ServingSettings, market: StoryMarket) -> None:
        self._placement = Placement(DEFAULT_PLACEMENT, settings)
        self._item_ids = StringColumn.from_strings(market.item_ids.tolist())
        self._item_features = encode_features("topic", market.topics)
        self._rng = np.random.default_rng(0)
        self._logit = None
        self._step_count = 0

    def choose_items(self, step: TrafficStep) -> np.ndarray:
        settings = self._placement.settings
        display_log = self._placement.display_log
        self._step_count += 1
        if settings.scheme == "logit" and self._step_count % STEPS_PER_LOGIT_FIT == 0:
            self._logit = fit_logit(display_log, display_log.resolve_displays(), settings, FEATURE_POLICY)
        user_features = encode_features("cluster", step.memberships)
        pool = step.item_indexes
        request = ChoiceRequest(self._item_ids[pool], self._item_features[pool], user_features, step.ts[0])
        scores = self._placement.score_candidates(request, self._logit).scores
        return sample_columns(compute_propensities(scores, settings.epsilon), self._rng.random(len(scores)))

    def learn_clicks(self, step: TrafficStep, pool_indexes: np.ndarray, is_clicked: np.ndarray) -> None:
        items = step.item_indexes[pool_indexes]
        user_features = encode_features("cluster", step.memberships)
        frame = build_frame(step.ts, self._item_ids[items], is_clicked, user_features, self._item_features[items])
        self._placement.display_log.add_events(frame)
        self._placement.update_scores()


class LinUcbPolicy:
    """mabwiser's LinUCB. It serves the items in turn until it has learned one step."""

    def __init__(self, alpha: float, ridge: float, market: StoryMarket) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        self._bandit = MAB(list(range(POOL_SIZE)), LearningPolicy.LinUCB(alpha, ridge))
        self._is_fitted = False

    def choose_items(self, step: TrafficStep) -> np.ndarray:
        pool = step.item_indexes.tolist()
        for arm in set(self._bandit.arms) - set(pool):
            self._bandit.remove_arm(arm)
        for arm in set(pool) - set(self._bandit.arms):
            self._bandit.add_arm(arm)
        if not self._is_fitted:
            return np.arange(len(step.ts)) % POOL_SIZE
        return np.array(self._bandit.predict(step.memberships)) - pool[0]

    def learn_clicks(self, step: TrafficStep, pool_indexes: np.ndarray, is_clicked: np.ndarray) -> None:
        self._bandit.partial_fit(step.item_indexes[pool_indexes], is_clicked.astype(int), step.memberships)
        self._is_fitted = True


type PolicyFactory = Callable[[StoryMarket], MarketPolicy]


def measure_click_rate(create_policy: PolicyFactory, seed: int) -> float:
    """Return the true click rate of the items that a policy serves in one market."""
    market = StoryMarket(MARKET_STEP_COUNT, seed)
    policy = create_policy(market)
    rng = np.random.default_rng([seed, 0, 2])
    step_rates = []
    for step in map(market.generate_step, range(MARKET_STEP_COUNT)):
        pool_indexes = policy.choose_items(step)
        click_rates = step.click_rates[np.arange(len(pool_indexes)), pool_indexes]
        policy.learn_clicks(step, pool_indexes, rng.random(len(pool_indexes)) < click_rates)
        step_rates.append(click_rates)
    return float(np.mean(step_rates))


def select_best_policy(policies: dict[str, PolicyFactory]) -> dict[str, PolicyFactory]:
    """Return the entry of `policies` with the highest click rate on `TUNING_SEEDS`."""
    name = max(policies, key=lambda name: sum(measure_click_rate(policies[name], seed) for seed in TUNING_SEEDS))
    return {name: policies[name]}


def compare_policies(seed_count: int) -> None:
    """Print each policy's click rate in the simulated market."""
    rates_by_policy: dict[str, list[float]] = {"random": [], "knowing the truth": []}
    for seed in range(seed_count):
        steps = map(StoryMarket(MARKET_STEP_COUNT, seed).generate_step, range(MARKET_STEP_COUNT))
        true_rates = np.array([step.click_rates for step in steps])
        rates_by_policy["random"].append(true_rates.mean())
        rates_by_policy["knowing the truth"].append(true_rates.max(axis=2).mean())

    bayes_grid: dict[str, PolicyFactory] = {
        f"bayes, optimism {optimism}": partial(SchemePolicy, ServingSettings(optimism=optimism))
        for optimism in OPTIMISM_GRID
    }
    lin_ucb_grid: dict[str, PolicyFactory] = {
        f"mabwiser LinUCB, alpha {alpha}, ridge {ridge}": partial(LinUcbPolicy, alpha, ridge)
        for alpha, ridge in product(ALPHA_GRID, RIDGE_GRID)
    }
    policies = {
        **{name: partial(SchemePolicy, ServingSettings(scheme=name)) for name in ("literal", "logit", "bayes")},
        "literal, explore 0.02": partial(SchemePolicy, ServingSettings(scheme="literal", explore=0.02)),
        **select_best_policy(bayes_grid),
        "mabwiser LinUCB, defaults": partial(LinUcbPolicy, 1, 1),
        **select_best_policy(lin_ucb_grid),
    }
    for name, create_policy in policies.items():
        rates_by_policy[name] = [measure_click_rate(create_policy, seed) for seed in range(seed_count)]

    bayes_rates = np.array(rates_by_policy["bayes"])
    for name, rates in rates_by_policy.items():
        ratio = bayes_rates.mean() / np.mean(rates)
        error = (bayes_rates / rates).std(ddof=1) / seed_count**0.5
        print_result(f"market: {name}", f"CTR {np.mean(rates):.4f}; bayes gets {ratio:.3f} ± {error:.3f} times that")


class LassoRun(NamedTuple):
    """The names of the interactions that one fit selected, and its CPU time."""

    interactions: set[str]
    cpu_seconds: float


def fit_marketrank_lasso(columns: dict[str, np.ndarray], clusters: np.ndarray, topics: np.ndarray) -> LassoRun:
    item_ids = StringColumn.from_strings(columns["item_id"].tolist())
    features = (encode_features("cluster", clusters), encode_features("topic", topics))
    display_log = DisplayLog()
    display_log.add_events(build_frame(columns["ts"], item_ids, columns["clicked"], *features))
    start_time = time.process_time()
    logit = fit_logit(display_log, display_log.resolve_displays(), ServingSettings(three_way=True), FEATURE_POLICY)
    return LassoRun({term.text for term in logit.terms if "×" in term.text}, time.process_time() - start_time)


def fit_liblinear_lasso(columns: dict[str, np.ndarray], clusters: np.ndarray, topics: np.ndarray) -> LassoRun:
    """Fit the same terms with the same penalties. Scaling a main effect by 10 divides its penalty by 10."""
    from sklearn.linear_model import LogisticRegression

    angles = 2 * np.pi * (columns["ts"] % DAY_MS) / DAY_MS
    user_factors = {"": 1} | {f"user cluster{k}": clusters[:, k] for k in range(CLUSTER_COUNT)}
    item_factors = {"": 1} | {f"item topic{k}": topics[:, k] for k in range(CLUSTER_COUNT)}
    time_factors = {"": 1, "time sin": np.sin(angles), "time cos": np.cos(angles)}
    terms = {
        " × ".join(filter(None, names)): user_factors[names[0]] * item_factors[names[1]] * time_factors[names[2]]
        for names in product(user_factors, item_factors, time_factors)
        if any(names)
    }
    design_matrix = np.column_stack(
        [(values - values.mean()) / values.std() * (1 if "×" in name else 10) for name, values in terms.items()]
    )
    labels = columns["clicked"]
    inverse_penalty = 2 / np.sqrt(2 * np.log(INTERACTION_COUNT) * len(labels) * labels.var())
    start_time = time.process_time()
    model = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="liblinear", intercept_scaling=100, random_state=0)
    model.fit(design_matrix, labels)
    interactions = {name for name, value in zip(terms, model.coef_[0], strict=True) if value and "×" in name}
    return LassoRun(interactions, time.process_time() - start_time)


def compare_lassos(seed_count: int) -> None:
    """Print how many true interactions each solver finds, how many it selects, and its time."""
    for name, fit_lasso in {"marketrank": fit_marketrank_lasso, "scikit-learn, liblinear": fit_liblinear_lasso}.items():
        runs = []
        true_positive_count = 0
        for seed in range(seed_count):
            columns, truth, _ = simulate_interactions(50_000, seed)
            clusters = np.column_stack([columns[f"cluster{k}"] for k in range(CLUSTER_COUNT)])
            topics = np.column_stack([columns[f"item_features.topic{k}"] for k in range(CLUSTER_COUNT)])
            runs.append(fit_lasso(columns, clusters, topics))
            true_positive_count += len(runs[-1].interactions & set(truth["interactions"]))
        selected_counts = [len(run.interactions) for run in runs]
        print_result(
            f"lasso: {name}",
            f"finds {true_positive_count} of {4 * seed_count}, "
            f"keeps {min(selected_counts)} to {max(selected_counts)} of {INTERACTION_COUNT}, "
            f"{np.median([run.cpu_seconds for run in runs]):.2f} s a fit",
        )


def is_true_rate_covered(seed: int, skew: float) -> bool:
    """Return whether the default scheme's interval contains its true rate, on a log with propensities ∝ rate^`skew`."""
    market = StoryMarket(COVERAGE_STEP_COUNT, seed)
    rng = np.random.default_rng([seed, 0, 3])
    item_ids = StringColumn.from_strings(market.item_ids.tolist())
    no_features = StringColumn.from_strings([""] * USERS_PER_STEP)
    display_log = DisplayLog()
    true_rates = np.zeros((COVERAGE_STEP_COUNT * USERS_PER_STEP, len(item_ids)))
    for step_number, step in enumerate(map(market.generate_step, range(COVERAGE_STEP_COUNT))):
        propensities = step.click_rates**skew / (step.click_rates**skew).sum(axis=1, keepdims=True)
        pool_indexes = sample_columns(propensities, rng.random(USERS_PER_STEP))
        served_cells = (np.arange(USERS_PER_STEP), pool_indexes)
        is_clicked = rng.random(USERS_PER_STEP) < step.click_rates[served_cells]
        served_ids = item_ids[step.item_indexes[pool_indexes]]
        user_features = encode_features("cluster", step.memberships)
        frame = build_frame(step.ts, served_ids, is_clicked, user_features, no_features, propensities[served_cells])
        display_log.add_events(frame)
        true_rates[USERS_PER_STEP * step_number : USERS_PER_STEP * (step_number + 1), step.item_indexes] = (
            step.click_rates
        )
    indexes_by_code = np.array([item_ids.tolist().index(item_id) for item_id in display_log.item_ids.strings.tolist()])
    policy_rates = []

    def record_policy_rates(batch: ReplayBatch) -> None:
        candidate_rates = true_rates[batch.rows][:, indexes_by_code[batch.candidate_codes]]
        policy_rates.extend((batch.propensities["bayes"] * candidate_rates).sum(axis=1))

    replay = replay_policies(
        display_log, ServingSettings(), FEATURE_POLICY, includes_logit=False, on_batch=record_policy_rates
    )
    estimate = evaluate_policies(replay)["policies"]["bayes"]["ctr"]
    return estimate["low"] <= np.mean(policy_rates) <= estimate["high"]


def measure_coverage(seed_count: int) -> None:
    """Print how often the 95% interval contains the true rate, for three logging policies."""
    log_count = COVERAGE_LOGS_PER_SEED * seed_count
    for name, skew in (("uniform logs", 0), ("logs that favour good items", 1), ("logs that favour bad items", -1)):
        coverage = np.mean([is_true_rate_covered(seed, skew) for seed in range(log_count)])
        print_result(f"coverage: {name}", f"{coverage:.1%} of {log_count} intervals")


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_replay_speed(directory: Path, event_count: int) -> None:
    for file_format in ("csv", "jsonl"):
        path = directory / f"displays.{file_format}"
        time_command("simulate", "serving", "--events", event_count, "--out", path)
        start_cpu_seconds = get_children_cpu_seconds()
        wall_seconds = time_command("replay", path, "--state", directory / file_format, "--out", directory / "out")
        cpu_seconds = get_children_cpu_seconds() - start_cpu_seconds
        print_result(
            f"replay of {event_count:,} displays, {file_format}",
            f"{event_count / wall_seconds:,.0f} a second, {event_count / cpu_seconds:,.0f} a CPU second",
        )


def measure_choice_latency(scheme: str, json_lines: list[bytes]) -> None:
    with start_server("serve", "--set", f"serving.scheme={scheme}", "--set", "retrain_seconds=1") as (http, process):
        for start in range(0, len(json_lines), POST_BATCH_SIZE):
            content = b"\n".join(json_lines[start : start + POST_BATCH_SIZE])
            http.post("/v1/events/displays", content=content).raise_for_status()
        wait_for_field(http, "/v1/status", "settled")
        connection = HTTPConnection("127.0.0.1", http.base_url.port)
        request = {"placement": "front-page", "candidates": [f"story{number}" for number in range(24, 24 + POOL_SIZE)]}
        latencies_ms = []
        start_cpu_seconds = sum(process.cpu_times()[:2])
        for line in json_lines[:CHOICE_REQUEST_COUNT]:
            body = json.dumps(request | {"features": json.loads(line)["features"]}).encode()
            start_time = time.perf_counter()
            connection.request("POST", "/v1/choose", body, {"content-type": "application/json"})
            response = connection.getresponse().read()
            latencies_ms.append(1000 * (time.perf_counter() - start_time))
            assert json.loads(response)["scheme"] == scheme
        cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - start_cpu_seconds) / len(latencies_ms)
    p50, p99 = np.percentile(latencies_ms, [50, 99])
    print_result(
        f"choose among {POOL_SIZE} over HTTP, {scheme}",
        f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, {cpu_ms:.2f} ms of server CPU",
    )


def measure_speed(event_count: int) -> None:
    """Print the throughput of `replay`, and the latency of `/v1/choose`."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        sample_path = directory / "sample.jsonl"
        time_command("simulate", "serving", "--events", 50_000, "--out", sample_path)
        time_command("replay", sample_path, "--state", directory / "warm-up", "--out", directory / "out")
        measure_replay_speed(directory, event_count)
        json_lines = sample_path.read_bytes().splitlines()
    for scheme in ("bayes", "logit"):
        measure_choice_latency(scheme, json_lines)


def evaluate_logs(paths: list[Path]) -> None:
    """Print each policy's estimates for each file of displays."""
    for path in paths:
        result = subprocess.run([*COMMAND, "evaluate", "serving", path, "--json"], check=True, capture_output=True)
        for placement in json.loads(result.stdout)["placements"]:
            for name, policy in placement["policies"].items():
                estimates = ", ".join(f"{key} {policy[key]}" for key in ("ips", "snips", "effective_size", "verdict"))
                print_result(f"{path.name}: {name}", estimates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="files of displays to evaluate")
    parser.add_argument("--only", choices=("market", "lasso", "coverage", "speed", "logs"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    benchmarks = {
        "market": partial(compare_policies, options.seeds),
        "lasso": partial(compare_lassos, options.seeds),
        "coverage": partial(measure_coverage, options.seeds),
        "speed": partial(measure_speed, options.events),
        "logs": partial(evaluate_logs, options.logs),
    }
    for name, run_benchmark in benchmarks.items():
        if options.only in (None, name):
            run_benchmark()


if __name__ == "__main__":
    main()
