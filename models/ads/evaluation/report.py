"""Summarizes the categories' backtests: the thesis's three experiments, calibration, and the baseline methods."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...columnar.frame import HOUR_MS
from ...schema.fields import MICROS_PER_UNIT
from ...stats.bootstrap import Estimate, estimate_mean, estimate_statistic
from ...stats.confidence_intervals import ClusteredRate
from ...stats.rounding import round_statistic
from ..segments.rules import format_rule_text
from .backtest import CategoryBacktest, format_timestamp
from .report_types import (
    AdsReport,
    AvoidReport,
    CategoryReport,
    ColdStartReport,
    LiftCurve,
    PromiseReport,
    RefinementReport,
    SegmentReport,
    SkippedCategory,
)

REACH_PERCENTS = (1, 2, 5, 10, 20, 50, 100)
_CATEGORY_METHODS = ("rules", "without_reputation", "literal", "boosted")
_REFINEMENT_METHODS = ("rules", "served_without_reputation", "served")
_PROMISE_METHODS = ("rules", "served", "literal")
_MAX_REASONS_IN_ERROR = 5


class _TestedPairs(NamedTuple):
    """The test pairs of some categories. Each user's pairs are adjacent, so that the bootstrap resamples users.

    `categories` and `items` are dense group numbers, and `predictions` is keyed by method.
    """

    labels: np.ndarray
    costs: np.ndarray
    categories: np.ndarray
    items: np.ndarray
    predictions: dict[str, np.ndarray]

    @classmethod
    def from_backtests(cls, backtests: list[CategoryBacktest]) -> _TestedPairs:
        datasets = [backtest.test for backtest in backtests]
        user_hashes = [data.context.graph.users.strings.compute_hashes()[data.rows["user"]] for data in datasets]
        order = np.concatenate(user_hashes).argsort(kind="stable")
        categories = np.arange(len(datasets)).repeat(list(map(len, datasets)))[order]
        item_ranks = np.concatenate([data.context.graph.items.get_sort_ranks()[data.rows["item"]] for data in datasets])
        return cls(
            labels=np.concatenate([data.labels for data in datasets])[order].astype(float),
            costs=np.concatenate([data.rows["cost_micros"] / MICROS_PER_UNIT for data in datasets])[order],
            categories=categories,
            items=np.unique((categories << 32) + item_ranks[order], return_inverse=True)[1],
            predictions={
                method: np.concatenate([backtest.predictions[method] for backtest in backtests])[order]
                for method in backtests[0].predictions
            },
        )

    def estimate_lift(self, selection: np.ndarray, groups: np.ndarray) -> Estimate:
        """Compare the conversions of `selection`, a weight per row, with those of random rows of the same `groups`."""
        group_rates = (np.bincount(groups, self.labels) / np.maximum(np.bincount(groups), 1))[groups]
        return estimate_statistic(
            lambda selected, selected_expected, total, expected: selected / selected_expected * expected / total,
            selection * self.labels,
            selection * group_rates,
            self.labels,
            group_rates,
        )

    def estimate_lift_curve(self, method: str, groups: np.ndarray) -> LiftCurve:
        """Return the lift of each group's best-scored rows. Rows that tie at the cutoff are selected fractionally."""
        score_ranks = np.unique(-self.predictions[method]["score"], return_inverse=True)[1]
        ties, tie_indices, tie_sizes = np.unique((groups << 32) + score_ranks, return_inverse=True, return_counts=True)
        tie_groups = ties >> 32
        group_sizes = np.bincount(groups)
        better_row_counts = tie_sizes.cumsum() - tie_sizes - (group_sizes.cumsum() - group_sizes)[tie_groups]
        curve = {}
        for percent in REACH_PERCENTS:
            fractions = ((percent / 100 * group_sizes[tie_groups] - better_row_counts) / tie_sizes).clip(0, 1)
            curve[str(percent)] = self.estimate_lift(fractions[tie_indices], groups)
        return curve


def build_report(
    backtests: Mapping[str, CategoryBacktest | str], expired_event_count: int, window_days_for_all: int
) -> AdsReport:
    """Summarize `backtests`, in which a string is the reason why a category cannot be tested.

    `expired_event_count` events are older than their window, and `window_days_for_all` would include them all.
    Raises ValueError if no category can be tested.
    """
    completed = [backtest for backtest in backtests.values() if not isinstance(backtest, str)]
    skipped = [
        SkippedCategory(category=name, reason=reason) for name, reason in backtests.items() if isinstance(reason, str)
    ]
    if not completed:
        reasons = "; ".join(f"in {entry['category']!r}, {entry['reason']}" for entry in skipped[:_MAX_REASONS_IN_ERROR])
        advice = f". {format_window_advice(expired_event_count, window_days_for_all)}" if expired_event_count else ""
        raise ValueError(f"no category can be tested: {reasons or 'there are no events'}{advice}")
    pairs = _TestedPairs.from_backtests(completed)
    return AdsReport(
        tested_rows=len(pairs.labels),
        tested_conversions=int(pairs.labels.sum()),
        expired_events=expired_event_count,
        window_days_for_all=window_days_for_all,
        lift={method: pairs.estimate_lift_curve(method, pairs.categories) for method in _CATEGORY_METHODS},
        cold_start=_summarize_cold_start([backtest for backtest in completed if backtest.cold_start_unit]),
        refinement=_summarize_refinement(completed, pairs),
        avoid=_summarize_avoid(pairs),
        promises={method: _summarize_promises(pairs, method) for method in _PROMISE_METHODS},
        categories=list(map(_summarize_category, completed)),
        skipped=skipped,
    )


def format_window_advice(event_count: int, window_days: int) -> str:
    noun = "event" if event_count == 1 else "events"
    return f"The window leaves out {event_count:,} older {noun}: set ads.window_days={window_days} to use all"


def _summarize_cold_start(backtests: list[CategoryBacktest]) -> ColdStartReport | None:
    if not backtests:
        return None
    pairs = _TestedPairs.from_backtests(backtests)
    is_target = pairs.predictions["cold_start"]["is_target"]
    return ColdStartReport(
        newcomers=sorted({str(backtest.cold_start_unit) for backtest in backtests}),
        share=round_statistic(is_target.mean()),
        target_lift=pairs.estimate_lift(is_target, pairs.items),
        lift=pairs.estimate_lift_curve("cold_start", pairs.items),
    )


def _summarize_refinement(backtests: list[CategoryBacktest], pairs: _TestedPairs) -> RefinementReport:
    records = [record for backtest in backtests for record in backtest.item_records.values()]
    return RefinementReport(
        line_items=len(records),
        with_own_rules=sum(record["source"] == "line_item" for record in records),
        with_reputation=sum(bool(record["reputation_feature"]) for record in records),
        lift={method: pairs.estimate_lift_curve(method, pairs.items) for method in _REFINEMENT_METHODS},
    )


def _summarize_avoid(pairs: _TestedPairs) -> AvoidReport:
    is_avoided = pairs.predictions["served"]["is_avoided"]
    return AvoidReport(
        share=round_statistic(is_avoided.mean()),
        lift=pairs.estimate_lift(~is_avoided, pairs.items),
        spend_saved=estimate_statistic(np.divide, is_avoided * pairs.costs, pairs.costs),
        conversions_lost=estimate_statistic(np.divide, is_avoided * pairs.labels, pairs.labels),
    )


def _summarize_promises(pairs: _TestedPairs, method: str) -> PromiseReport:
    predictions = pairs.predictions[method]
    is_target = predictions["is_target"]
    promised_rates = np.where(is_target, predictions["rate"], 0)
    return PromiseReport(
        rows=int(is_target.sum()),
        promised_rate=estimate_mean(predictions["rate"][is_target])["value"],
        realised_rate=estimate_mean(pairs.labels[is_target]),
        promised_over_realised=estimate_statistic(np.divide, promised_rates, is_target * pairs.labels),
        promised_lift=estimate_mean(predictions["lift"][is_target])["value"],
        realised_lift=pairs.estimate_lift(is_target, pairs.categories),
    )


def _summarize_category(backtest: CategoryBacktest) -> CategoryReport:
    training = backtest.training
    test = backtest.test
    record = backtest.category_record
    pairs = _TestedPairs.from_backtests([backtest])
    return CategoryReport(
        category=training.context.name,
        start=format_timestamp(training.rows["first_ts"].min()),
        cut=format_timestamp(training.context.window.stream_time_ms + 1),
        end=format_timestamp(test.context.window.stream_time_ms),
        horizon_hours=round_statistic(training.horizon_ms / HOUR_MS),
        trained_rows=int(training.is_labelled.sum()),
        tested_rows=len(test),
        base_rate=record["base_rate"],
        realised_base_rate=round_statistic(test.labels.mean()),
        lift={method: pairs.estimate_lift_curve(method, pairs.categories) for method in _CATEGORY_METHODS},
        importances=record["importances"],
        excluded_features=record["excluded_features"],
        exclusions=record["exclusions"],
        segments=[_summarize_segment(backtest, index) for index in range(len(record["segments"]))],
    )


def _summarize_segment(backtest: CategoryBacktest, index: int) -> SegmentReport:
    segment = backtest.category_record["segments"][index]
    reputation_feature = backtest.training.context.reputation_feature
    mask = backtest.predictions["rules"]["segment_index"] == index
    rate = ClusteredRate.from_labels(backtest.test.rows["user"][mask], backtest.test.labels[mask])
    value = low = high = None
    if rate.row_count:
        value, low, high = map(round_statistic, (rate.rate, *rate.compute_interval()))
    return SegmentReport(
        verdict=segment["verdict"],
        text=segment["text"],
        reach=segment["reach"],
        share=segment["share"],
        path=[format_rule_text((split,), reputation_feature) for split in backtest.rules.leaves[index].path],
        promised={"value": segment["rate"], "low": segment["rate_low"], "high": segment["rate_high"]},
        realised={"value": value, "low": low, "high": high},
        tested_rows=rate.row_count,
    )
