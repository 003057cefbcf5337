"""Applies the protected-attribute policy to the feature columns of a category's pairs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np

from ...fairness.exclusion import Exclusion
from ...fairness.level_counts import pack_rows, sample_level_counts
from ...fairness.one_hot import is_indicator, list_true_values
from ...fairness.policy import FeaturePolicy
from ...fairness.screening import FeatureSummary, Screening
from .feature_column import FeatureColumn

# Barred levels are concentrated in an advertiser or a line item that has both this many rows and this share of them.
_MIN_CONCENTRATED_ROWS = 5
_MIN_CONCENTRATED_SHARE = 0.1


def screen_names(features: Collection[str], policy: FeaturePolicy) -> dict[str, Exclusion]:
    """Return the exclusions that follow from the names of `features`, by feature.

    They include the names that no SQL column can have: the empty name, and names that differ only by case.
    """
    counts = Counter(feature.lower() for feature in features)
    exclusions = {}
    for feature in features:
        if exclusion := policy.screen_name(feature):
            exclusions[feature] = exclusion
        elif not feature or counts[feature.lower()] > 1:
            reason = "the name differs from another only by case, which SQL ignores" if feature else "the name is empty"
            exclusions[feature] = Exclusion(feature, None, "invalid_name", None, reason)
    return exclusions


def screen_columns(columns: Mapping[str, FeatureColumn], rows: np.ndarray, policy: FeaturePolicy) -> Screening:
    """Screen the levels of `columns`, which have a row for each of the pairs `rows`.

    Advertisers and line items inherit the category's rules, so a level is rare only if it is rare in each of them.
    """
    summaries = {feature: _summarize_column(column) for feature, column in columns.items()}
    return policy.screen_features(summaries, partial(_is_concentrated, columns, rows))


def find_rows_with_levels(
    columns: Mapping[str, FeatureColumn], levels_by_feature: Mapping[str, Iterable[str]], row_count: int
) -> np.ndarray:
    """Return a mask of the rows that have any of the levels, as a value or as a list entry."""
    mask = np.zeros(row_count, bool)
    for feature, levels in levels_by_feature.items():
        column = columns[feature]
        has_level = column.contains_any_entry(levels) if column.is_list else column.find_values_in(levels) >= 0
        mask |= has_level[column.codes]
    return mask


def _summarize_column(column: FeatureColumn) -> FeatureSummary:
    value_counts = np.bincount(column.codes, minlength=len(column.values))
    value_counts[0] = 0
    row_count = int(value_counts.sum())
    if column.is_list:
        value_codes, entry_codes, entries = column.list_entries
        entry_counts = np.bincount(entry_codes, value_counts[value_codes], len(entries))
        entry_counts[0] = 0
        return FeatureSummary(row_count, sample_level_counts(entries.strings, entry_counts))
    numbers = column.numbers[1:]
    if not np.isnan(numbers).any() and not np.isin(numbers, (0, 1)).all():
        return FeatureSummary(row_count)
    summary = FeatureSummary(row_count, sample_level_counts(column.values, value_counts))
    if not is_indicator(summary):
        return summary
    is_true = column.find_values_in(list_true_values(summary)) >= 0
    return summary._replace(true_rows=pack_rows(is_true[column.codes]))


def _is_concentrated(
    columns: Mapping[str, FeatureColumn], rows: np.ndarray, levels_by_feature: Mapping[str, Collection[str]]
) -> bool:
    has_level = find_rows_with_levels(columns, levels_by_feature, len(rows))
    has_feature = np.logical_or.reduce([columns[feature].codes > 0 for feature in levels_by_feature])
    if np.array_equal(has_feature, has_level):  # An indicator that is absent instead of false applies to every row.
        has_feature[:] = True
    for field in ("advertiser", "item"):
        barred_counts = np.bincount(rows[field], has_level)
        min_counts = np.maximum(_MIN_CONCENTRATED_ROWS, _MIN_CONCENTRATED_SHARE * np.bincount(rows[field], has_feature))
        if (barred_counts >= min_counts).any():
            return True
    return False
