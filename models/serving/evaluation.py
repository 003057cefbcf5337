"""Off-policy estimates of each policy's click rate, and the types of the report of `evaluate serving`.

Li, Chu, Langford and Wang (2011) for uniform logs; Swaminathan and Joachims (2015) for self-normalized weights.
"""

from typing import Literal, TypedDict

import numpy as np

from ..stats.bootstrap import Estimate
from ..stats.confidence_intervals import ClusteredRate
from ..stats.rounding import round_statistic
from .logit import TimeTerm
from .replay import POLICY_NAMES, PolicyReplay
from .settings import SchemeName

MIN_EFFECTIVE_SIZE = 100
"""A policy with a smaller effective sample size gets no verdict."""
_MAX_UNIFORM_RANGE = 0.01
"""A log is uniform if the range of its propensities is at most this share of the greatest."""
_MIN_WEIGHT_TOLERANCE = 0.2
_STANDARD_ERRORS = 3

PolicyVerdict = Literal["better", "worse", "unclear"]


class WeightedEstimates(TypedDict):
    """The importance-weighted estimates of one policy's click rate."""

    ctr: Estimate
    ips: float | None
    snips: float | None
    effective_size: float


class PolicyReport(WeightedEstimates):
    """One policy's result. For a uniform log, `ctr` is the rate of the `matched` displays, and otherwise SNIPS."""

    matched: int | None
    verdict: PolicyVerdict | None


class PolicyEvaluation(TypedDict):
    """The properties of one placement's log, and each policy's result by name."""

    displays: int
    tested: int
    clicks: int
    logged_ctr: Estimate
    logging: Literal["uniform", "weighted"]
    has_propensities: bool
    propensities_fit: bool
    candidates: float
    fixed_pool: bool
    policies: dict[str, PolicyReport]


class TermRecord(TypedDict):
    """A `logit.Term` as JSON."""

    text: str
    user: str | None
    item: str | None
    time: TimeTerm | None
    coefficient: float
    effect: float


class EncodingRecord(TypedDict):
    """An `encoding.Encoding` as JSON."""

    terms: list[str]
    centres: list[float]
    scales: list[float]
    memberships: bool
    length: float


class ExclusionRecord(TypedDict):
    """A `fairness.exclusion.Exclusion` as JSON."""

    feature: str
    level: str | None
    cause: str
    attribute: str | None
    reason: str


class LogitRecord(TypedDict):
    """A `logit.Logit` as JSON."""

    displays: int
    clicks: int
    reason: str | None
    interactions: int
    intercept: float
    terms: list[TermRecord]
    user_encoding: EncodingRecord
    item_encoding: EncodingRecord
    by_id: bool
    excluded_features: list[str]
    exclusions: list[ExclusionRecord]


class PlacementReport(PolicyEvaluation):
    """One placement's part of the report. `expired` counts the records that are older than the window.

    `exclusions` are decided from all replayed displays, and those of `logit` from its training displays.
    """

    placement: str
    scheme: SchemeName
    expired: int
    exclusions: list[ExclusionRecord]
    logit: LogitRecord


class ServingReport(TypedDict):
    """The result of `Serving.evaluate`. `skipped` maps each placement that was not replayed to the reason."""

    placements: list[PlacementReport]
    skipped: dict[str, str]


def compute_weighted_estimates(weights: np.ndarray, is_clicked: np.ndarray) -> WeightedEstimates:
    """Return IPS = Σwy / n, SNIPS = Σwy / Σw and Kish's effective size (Σw)² / Σw², for weights w and clicks y.

    The interval of SNIPS is Wilson's. Its sample size is the smaller of Kish's and the one implied by the variance.
    """
    weight_sum = float(weights.sum())
    if not weight_sum:
        return {"ctr": _convert_to_estimate(None), "ips": None, "snips": None, "effective_size": 0.0}
    clicked_weight = float(weights[is_clicked].sum())
    snips = clicked_weight / weight_sum
    effective_size = weight_sum**2 / float((weights**2).sum())
    variance = float(((weights * (is_clicked - snips)) ** 2).sum()) / weight_sum**2
    sample_size = min(effective_size, snips * (1 - snips) / variance) if 0 < snips < 1 and variance else effective_size
    rate = ClusteredRate(clicked_weight, weight_sum, weight_sum / sample_size)  # pyright: ignore[reportArgumentType]
    return {
        "ctr": _convert_to_estimate(rate),
        "ips": round_statistic(clicked_weight / len(weights)),
        "snips": round_statistic(snips),
        "effective_size": round_statistic(effective_size),
    }


def evaluate_policies(replay: PolicyReplay) -> PolicyEvaluation:
    """Estimate each policy's click rate, and compare it with the logged rate.

    A log without propensities is assumed to be uniform. In a log with propensities, only the displays that have one are
    tested.
    """
    has_propensity = ~np.isnan(replay.logged_propensities)
    has_any_propensity = bool(has_propensity.any())
    is_tested = has_propensity if has_any_propensity else ~has_propensity
    logged_propensities = (replay.logged_propensities if has_any_propensity else 1 / replay.pool_sizes)[is_tested]
    is_clicked = replay.displays.is_clicked[is_tested]
    is_consistent = _are_propensities_consistent(logged_propensities, replay.pool_sizes[is_tested])
    has_equal_propensities = bool(np.ptp(logged_propensities) <= _MAX_UNIFORM_RANGE * logged_propensities.max())
    is_uniform = is_consistent and (has_equal_propensities or not has_any_propensity)
    logged_rate = ClusteredRate(int(is_clicked.sum()), len(is_clicked))

    policies: dict[str, PolicyReport] = {}
    for name in POLICY_NAMES:
        weights = replay.propensities[name][is_tested] / logged_propensities
        report: PolicyReport = {**compute_weighted_estimates(weights, is_clicked), "matched": None, "verdict": None}
        if is_uniform:
            is_matched = replay.is_matched[name][is_tested]
            matched_count = int(is_matched.sum())
            report["ctr"] = _convert_to_estimate(ClusteredRate(int(is_clicked[is_matched].sum()), matched_count))
            report["effective_size"] = float(matched_count)
            report["matched"] = matched_count
        if is_consistent and report["effective_size"] >= MIN_EFFECTIVE_SIZE:
            report["verdict"] = _compare_with_logged_rate(report["ctr"], logged_rate.rate)
        policies[name] = report
    return {
        "displays": len(is_tested),
        "tested": logged_rate.row_count,
        "clicks": logged_rate.conversion_count,
        "logged_ctr": _convert_to_estimate(logged_rate),
        "logging": "uniform" if is_uniform else "weighted",
        "has_propensities": has_any_propensity,
        "propensities_fit": is_consistent,
        "candidates": round_statistic(replay.pool_sizes.mean()),
        "fixed_pool": replay.has_fixed_pool,
        "policies": policies,
    }


def _are_propensities_consistent(propensities: np.ndarray, pool_sizes: np.ndarray) -> bool:
    """Return whether the uniform policy's importance weights average 1, as they must if the log explored every item."""
    weights = 1 / (propensities * pool_sizes)
    tolerance = max(_MIN_WEIGHT_TOLERANCE, _STANDARD_ERRORS * weights.std() / len(weights) ** 0.5)
    return bool(abs(weights.mean() - 1) <= tolerance)


def _compare_with_logged_rate(click_rate: Estimate, logged_rate: float) -> PolicyVerdict:
    if (click_rate["low"] or 0) > logged_rate:
        return "better"
    if (click_rate["high"] or 0) < logged_rate:
        return "worse"
    return "unclear"


def _convert_to_estimate(rate: ClusteredRate | None) -> Estimate:
    if rate is None or not rate.row_count:
        return {"value": None, "low": None, "high": None}
    low, high = rate.compute_interval()
    return {"value": round_statistic(rate.rate), "low": round_statistic(low), "high": round_statistic(high)}
