"""Builds the records of a category, its advertisers and their line items.

A scope with enough conversions learns its own rules. Any other scope inherits the segments of its parent scope.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...stats.rounding import round_significant
from ..lending import NOT_LENDABLE_REASON, redact_money
from ..segment_record import ScopeRecord, replace_key, replace_segments
from .pair_dataset import PairDataset
from .reference_rates import build_avoid_details, compute_category_references, compute_holdout_rate
from .segmentation import LearnedRules, Segmentation, learn_rules, measure_rules

_MIN_CONVERSIONS_FOR_OWN_RULES = 200
_PRIOR_CONVERSIONS = 10
_MIN_ADVERTISER_ROWS = 50
_MIN_SMALL_ADVERTISER_SHARE = 0.01


class _ParentScope(NamedTuple):
    """A scope whose segments can be inherited. `rules` are those learned on exactly its rows, if any were."""

    row_count: int
    rules: LearnedRules | None
    segmentation: Segmentation

    def learn_child_rules(self, child: PairDataset) -> LearnedRules:
        """Learn rules on `child`, or reuse the parent's if `child` has all of its rows."""
        return self.rules if self.rules and len(child) == self.row_count else learn_rules(child)

    def inherit_segments(self, child: PairDataset, row_indices: np.ndarray) -> Segmentation:
        """Return the parent's segments, ranked for `child`, which consists of the parent's rows at `row_indices`."""
        return _rerank_segments(self.segmentation.record, self.segmentation.segment_indices[row_indices], child)


def iter_scope_records(dataset: PairDataset, category_rules: LearnedRules | None = None) -> Iterator[ScopeRecord]:
    """Yield the record of the category in `dataset`, then each advertiser's followed by those of its line items.

    Pass `category_rules` if they have already been learned.
    """
    if not len(dataset):
        return
    category = dataset.context.name
    graph = dataset.context.graph
    category_references = compute_category_references(dataset)
    is_lendable = _is_lendable(dataset)
    category_rules = category_rules or learn_rules(dataset)
    segmentation = measure_rules(dataset, category_rules, "category", category_references)
    yield replace_key(segmentation.record, (category, None, None)) | {"lendable": is_lendable}

    redacted = segmentation._replace(record=redact_money(segmentation.record))
    category_scope = _ParentScope(len(dataset), category_rules, redacted)
    advertiser_ids = graph.advertisers.strings.tolist()
    item_ids = graph.items.strings.tolist()
    is_segmented = graph.select_segmented_items()
    for advertiser, advertiser_rows in dataset.group_rows_by("advertiser"):
        advertiser_data = dataset.select_rows(advertiser_rows)
        if not is_segmented[advertiser_data.rows["item"]].any():
            continue
        # If the category is not lendable, its horizon and its rates would also disclose a competitor's data.
        may_inherit = is_lendable or len(advertiser_data) == len(dataset)
        if not may_inherit:
            advertiser_data = advertiser_data.recompute_horizon()
        references = category_references.copy() if is_lendable else {}
        references["advertiser"] = compute_holdout_rate(advertiser_data)
        scope = _segment_advertiser(
            advertiser_data, advertiser_rows, category_scope if may_inherit else None, references
        )
        yield replace_key(scope.segmentation.record, (category, advertiser_ids[advertiser], None))
        for item, item_rows in advertiser_data.group_rows_by("item"):
            if is_segmented[item]:
                record = _segment_line_item(advertiser_data.select_rows(item_rows), item_rows, scope, references)
                yield replace_key(record, (category, advertiser_ids[advertiser], item_ids[item]))


def _is_lendable(dataset: PairDataset) -> bool:
    """Return whether the category has `min_advertisers` advertisers that are large enough to anonymize each other.

    Tiny advertisers do not count: with only those, one advertiser could derive another's data by subtracting its own.
    """
    min_advertisers = dataset.context.settings.min_advertisers
    if min_advertisers == 1:
        return True
    row_counts = np.sort(np.bincount(dataset.rows["advertiser"][dataset.is_labelled]))[::-1]
    return bool(
        (row_counts >= _MIN_ADVERTISER_ROWS).sum() >= min_advertisers
        and row_counts[min_advertisers - 1 :].sum() >= _MIN_SMALL_ADVERTISER_SHARE * row_counts.sum()
    )


def _segment_advertiser(
    dataset: PairDataset, row_indices: np.ndarray, parent: _ParentScope | None, references: Mapping[str, float]
) -> _ParentScope:
    """Learn or inherit an advertiser's segments. Without a `parent`, _MIN_CONVERSIONS_FOR_OWN_RULES does not apply."""
    rules = None
    if not parent or dataset.labels.sum() >= _MIN_CONVERSIONS_FOR_OWN_RULES:
        rules = parent.learn_child_rules(dataset) if parent else learn_rules(dataset)
        if rules.leaves or not parent:
            rules = rules._replace(reason=rules.reason and f"{rules.reason}, and {NOT_LENDABLE_REASON}")
            return _ParentScope(len(dataset), rules, measure_rules(dataset, rules, "advertiser", references))
    return _ParentScope(len(dataset), rules, _adjust_verdicts(dataset, parent.inherit_segments(dataset, row_indices)))


def _segment_line_item(
    dataset: PairDataset, row_indices: np.ndarray, parent: _ParentScope, references: Mapping[str, float]
) -> ScopeRecord:
    if dataset.labels.sum() >= _MIN_CONVERSIONS_FOR_OWN_RULES and (rules := parent.learn_child_rules(dataset)).leaves:
        return measure_rules(dataset, rules, "line_item", references).record
    return parent.inherit_segments(dataset, row_indices).record


def _rerank_segments(record: ScopeRecord, segment_indices: np.ndarray, child: PairDataset) -> Segmentation:
    """Multiply each `tree_value` of `record` by (observed + 10) / (expected + 10) conversions of `child`, and sort.

    The expected conversions distribute the child's total in proportion to the tree values, so a child with a uniformly
    low rate keeps the parent's order.
    """
    segments = record["segments"]
    if not segments:
        return Segmentation(record, segment_indices)
    is_counted = child.is_labelled & (segment_indices >= 0)
    values = np.array([segment["tree_value"] for segment in segments])
    row_counts = np.bincount(segment_indices[is_counted], minlength=len(segments))
    conversions = np.bincount(segment_indices[is_counted & child.labels], minlength=len(segments))
    expected = conversions.sum() * row_counts * values / ((row_counts * values).sum() or 1)
    values = round_significant(values * (conversions + _PRIOR_CONVERSIONS) / (expected + _PRIOR_CONVERSIONS), 6)
    updated = [
        segment | {"tree_value": value, "own_rows": row_count, "own_conversions": conversion_count}
        for segment, value, row_count, conversion_count in zip(
            segments, values.tolist(), row_counts.tolist(), conversions.tolist(), strict=True
        )
    ]
    order = (-values).argsort(kind="stable")
    new_indices = np.r_[order.argsort(), -1]  # Index -1, for no segment, maps to itself.
    return Segmentation(replace_segments(record, [updated[index] for index in order]), new_indices[segment_indices])


def _adjust_verdicts(dataset: PairDataset, inherited: Segmentation) -> Segmentation:
    """Adjust the category's verdicts to one advertiser's audience and conversion rate (recommendation 3.3.3)."""
    settings = dataset.context.settings
    labels = dataset.labels[dataset.is_labelled]
    is_measurable = len(labels) > settings.min_reach and labels.sum() >= settings.min_conversions
    advertiser_rate = float(labels.mean()) if is_measurable else 0.0
    segments = []
    for index, segment in enumerate(inherited.record["segments"]):
        has_rows = (inherited.segment_indices == index).any()
        verdict = segment["verdict"]
        avoid = segment["avoid"]
        if verdict == "target" and (not has_rows or segment["rate"] < advertiser_rate or segment["tree_value"] <= 1):
            verdict = "neutral"
        if verdict == "neutral" and has_rows and segment["tree_value"] < 1:
            references = {"advertiser": advertiser_rate}
            avoid = build_avoid_details(references, segment["rate"], segment["rate_high"], segment["conversions"])
        segments.append(segment | {"verdict": "avoid" if avoid else verdict, "avoid": avoid})
    return inherited._replace(record=inherited.record | {"segments": segments})
