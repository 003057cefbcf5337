"""Auto-Segmentation: learns one scope's audience rules, and measures them. docs/segments.md explains the method."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...columnar.frame import DAY_MS, HOUR_MS
from ...fairness.exclusion import Exclusion, limit_exclusions
from ...stats.rounding import round_statistic
from ..segment_record import ScopeRecord, SegmentEntry, create_empty_record, replace_segments
from .distillation import fit_distilled_tree
from .pair_dataset import CategoryContext, PairDataset
from .regression_tree import RegressionTree, TreeLeaf
from .rules import Condition, format_rule_text
from .sql import format_reputation_join, format_rule_sql
from .training_sample import SegmentTrainingSample

MIN_CONVERSIONS = 30
MAX_RULE_BYTES = 300_000  # A record must fit in one Kafka message.
_MIN_ROWS_PER_LABEL = 5


class LearnedRules(NamedTuple):
    """If `leaves` is empty, `reason` says why."""

    leaves: list[TreeLeaf]
    importances: dict[str, float]
    exclusions: list[Exclusion]
    reason: str | None


class Segmentation(NamedTuple):
    """A record without its key, and for each of the scope's rows the index of its segment in the record, or -1."""

    record: ScopeRecord
    segment_indices: np.ndarray


def learn_rules(dataset: PairDataset) -> LearnedRules:
    """Learn rules from the pairs of `dataset` that are not held out."""
    if reason := _describe_insufficient_data(dataset):
        return LearnedRules([], {}, [], reason)
    sample = SegmentTrainingSample.from_dataset(dataset)
    excluded = limit_exclusions(exclusion for exclusion in dataset.context.exclusions if _occurs_in(dataset, exclusion))
    tree = _fit_tree(dataset, sample)
    while oversized_feature := _find_oversized_feature(tree.leaves):
        sample = sample.drop_feature(oversized_feature)
        tree = _fit_tree(dataset, sample)
    if tree.leaves:
        return LearnedRules(_normalize_missing_flags(tree.leaves, dataset), tree.importances, excluded, None)
    if sample.features:
        return LearnedRules([], {}, excluded, "no feature tells converting users from others")
    return LearnedRules([], {}, excluded, "no usable feature varies, or its values are all too rare")


def measure_rules(
    dataset: PairDataset, rules: LearnedRules, source: str, references: Mapping[str, float]
) -> Segmentation:
    """Evaluate `rules` on `dataset` in their published form, and return the record with statistics and verdicts.

    `source` is the record's field of that name. `references` has the rates that verdicts compare with, by name.
    """
    context = dataset.context
    record = create_empty_record(source, context.window, round_statistic(dataset.horizon_ms / HOUR_MS), rules.reason)
    record["excluded_features"] = [exclusion.label for exclusion in rules.exclusions]
    record["exclusions"] = msgspec.to_builtins(rules.exclusions)
    if not _describe_insufficient_data(dataset):
        record["base_rate"] = round_statistic(dataset.labels[dataset.is_tested].mean())
    segment_indices = dataset.match_rules([leaf.rule for leaf in rules.leaves])
    if not rules.leaves:
        return Segmentation(record, segment_indices)
    record["importances"] = {feature: round_statistic(share) for feature, share in rules.importances.items()}
    if context.reputation_feature in rules.importances:
        record["reputation_feature"] = context.reputation_feature
    segments = _build_segments(dataset, rules.leaves, segment_indices, references)
    return Segmentation(replace_segments(record, segments), segment_indices)


def _build_segments(
    dataset: PairDataset, leaves: list[TreeLeaf], segment_indices: np.ndarray, references: Mapping[str, float]
) -> list[SegmentEntry]:
    from .verdicts import CandidateSegment, HoldoutPairs, assign_verdicts  # scipy takes a second to import.

    context = dataset.context
    rows = dataset.rows
    is_tested = dataset.is_tested
    recent_start_ms = context.window.stream_time_ms - context.settings.recent_days * DAY_MS
    is_recent = dataset.labels & (rows["converted_ts"] > recent_start_ms)
    holdout = HoldoutPairs(rows[is_tested], dataset.labels[is_tested], is_recent[is_tested])
    users = rows["user"].copy()  # A contiguous array is faster to mask.
    candidates = []
    for index, leaf in enumerate(leaves):
        mask = segment_indices == index
        candidates.append(CandidateSegment(leaf.value, _count_distinct_users(users[mask]), mask[is_tested]))
    results = assign_verdicts(candidates, holdout, references, bool(rows["has_value"].any()), context.settings)
    user_count = _count_distinct_users(users)
    return [
        {
            "verdict": result["verdict"],  # Listed here so that it is the first key.
            **_describe_leaf(leaf, context),
            "reach": candidate.reach,
            "share": round_statistic(candidate.reach / user_count),
            **result,
        }
        for leaf, candidate, result in zip(leaves, candidates, results, strict=True)
    ]


def _occurs_in(dataset: PairDataset, exclusion: Exclusion) -> bool:
    """Return whether a row has the excluded feature or level. A record must not disclose those of another scope."""
    column = dataset.get_column(exclusion.feature)
    if exclusion.level is None:
        return bool(column.codes.any())
    return bool(column.contains_entry(exclusion.level)[column.codes].any())


def _describe_insufficient_data(dataset: PairDataset) -> str | None:
    """Return the reason why rules cannot be learned from `dataset`, or None if they can."""
    labels = dataset.labels
    is_held_out = dataset.rows["is_held_out"]
    if (conversion_count := labels.sum()) < MIN_CONVERSIONS:
        return f"{conversion_count} conversions follow an impression or click; rules need {MIN_CONVERSIONS}"
    training_labels = labels[dataset.is_training]
    if min(training_labels.sum(), (~training_labels).sum()) < _MIN_ROWS_PER_LABEL or not labels[is_held_out].any():
        return "too few users convert, or too few do not, to learn on some and test on others"
    return None


def _fit_tree(dataset: PairDataset, sample: SegmentTrainingSample) -> RegressionTree:
    if dataset.context.settings.literal:
        from .literal_tree import fit_literal_tree  # scikit-learn takes a second to import.

        return fit_literal_tree(dataset, sample)
    return fit_distilled_tree(sample)


def _find_oversized_feature(leaves: list[TreeLeaf]) -> str | None:
    """If the rules' JSON, text and SQL exceed MAX_RULE_BYTES, return the feature that contributes most bytes."""
    byte_counts = Counter[str]()
    for leaf in leaves:
        for condition in leaf.rule:
            forms = [condition, condition.format_text(), format_rule_sql((condition,))]
            byte_counts[condition.feature] += len(msgspec.json.encode(forms))
    return byte_counts.most_common(1)[0][0] if byte_counts.total() > MAX_RULE_BYTES else None


def _normalize_missing_flags(leaves: list[TreeLeaf], dataset: PairDataset) -> list[TreeLeaf]:
    """Clear `missing` for features that every row has, which shortens the text. Treat a missing reputation as 0."""
    used_features = {condition.feature for leaf in leaves for condition in leaf.rule}
    complete_features = {feature for feature in used_features if dataset.get_column(feature).codes.all()}

    def normalize_condition(condition: Condition) -> Condition:
        if condition.feature == dataset.context.reputation_feature:
            return msgspec.structs.replace(condition, missing=condition.above is None)
        if condition.feature in complete_features:
            return msgspec.structs.replace(condition, missing=False)
        return condition

    return [
        TreeLeaf(value, tuple(map(normalize_condition, rule)), tuple(map(normalize_condition, path)))
        for value, rule, path in leaves
    ]


def _describe_leaf(leaf: TreeLeaf, context: CategoryContext) -> dict[str, Any]:
    reputation_conditions = [condition for condition in leaf.rule if condition.feature == context.reputation_feature]
    return {
        "text": format_rule_text(leaf.rule, context.reputation_feature),
        "rule": msgspec.json.decode(msgspec.json.encode(leaf.rule)),
        "sql": format_rule_sql(leaf.rule, context.flag_features),
        "join": format_reputation_join(context.name, context.reputation_feature) if reputation_conditions else None,
        "retargeting": any(not condition.missing for condition in reputation_conditions),
        "tree_value": round_statistic(leaf.value),
    }


def _count_distinct_users(users: np.ndarray) -> int:
    """Count the distinct codes in `users`, in which equal codes must be adjacent."""
    return int(np.count_nonzero(np.diff(users, prepend=-1)))
