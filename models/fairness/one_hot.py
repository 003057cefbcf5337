"""Finds families of indicator features, such as `g=Male` and `g=Female`, whose names hold one feature's levels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from .phrases import split_terms, split_words
from .screening import FeatureSummary
from .vocabulary import SUBJECT_WORDS

_TRUE_VALUES = frozenset(("1", "1.0", "true", "t", "yes", "y"))
_FALSE_VALUES = frozenset(("0", "0.0", "false", "f", "no", "n"))
_SEPARATOR = re.compile(r"[=_.:/ -]|(?<=[a-z])(?=[A-Z])")
_MIN_PARTITION_SHARE = 0.8
"""The share of the rows that flags must cover to be a family despite their names. An encoder may drop one level."""
_MIN_EXPECTED_OVERLAP = 3
"""Independent flags must be expected to share this many rows, or else their being disjoint may be chance."""
_NAMESPACE_WORDS = frozenset(split_terms(f"{SUBJECT_WORDS}, f, x, feat, feature, flag, col, attr, ctx, context"))
"""The last word of a prefix that unrelated flags share, as `is_male` and `is_mobile` do."""


class OneHotFamily(NamedTuple):
    """Indicators named `prefix`, a separator and a level. `features` and `level_counts` are keyed by that level.

    If `is_exclusive`, a row has at most one of the levels, so the absence of the others reveals a level.
    """

    prefix: str
    features: dict[str, str]
    level_counts: dict[str, float]
    is_exclusive: bool


def list_true_values(summary: FeatureSummary) -> list[str]:
    return [level for level in summary.level_counts if level.lower() in _TRUE_VALUES]


def iter_one_hot_families(summaries: Mapping[str, FeatureSummary]) -> Iterator[OneHotFamily]:
    """Yield, in order of prefix, each set of two or more indicators whose names share a prefix.

    Then yield, with an empty prefix, the sets that partition the rows.
    """
    true_counts = {
        feature: sum(summary.level_counts[value] for value in list_true_values(summary))
        for feature, summary in summaries.items()
        if is_indicator(summary)
    }
    members = defaultdict[str, dict[str, str]](dict)
    for feature in sorted(true_counts):
        for separator in _SEPARATOR.finditer(feature):
            members[feature[: separator.end()]][feature[separator.end() :]] = feature
    max_row_count = max((summary.row_count for summary in summaries.values()), default=0)
    for prefix, features in sorted(members.items()):
        if len(features) < 2:
            continue
        level_counts = {level: true_counts[feature] for level, feature in features.items()}
        true_count = sum(level_counts.values())
        row_count = max(summaries[feature].row_count for feature in features.values())
        if prefix.endswith("="):
            is_exclusive = True
        elif _NAMESPACE_WORDS.intersection(split_words(prefix)[-1:]):
            is_exclusive = true_count in (row_count, max_row_count)
        elif all(summaries[feature].true_rows is not None for feature in features.values()):
            row_sets = [summaries[feature].true_rows or 0 for feature in features.values()]
            is_exclusive = reduce(or_, row_sets).bit_count() == sum(rows.bit_count() for rows in row_sets)
        else:
            # Indicators that are absent instead of false do not reveal how many rows there are.
            is_sparse = all(summaries[feature].row_count == true_counts[feature] for feature in features.values())
            is_exclusive = is_sparse or true_count <= row_count
        yield OneHotFamily(prefix.rstrip("=_.:/ -"), features, level_counts, is_exclusive)
    for group in _group_disjoint_flags(summaries, true_counts, max_row_count):
        level_counts = {feature: true_counts[feature] for feature in group}
        row_count = max(summaries[feature].row_count for feature in group)
        if all(summaries[feature].row_count == true_counts[feature] for feature in group):
            row_count = max_row_count
        if len(group) > 1 and sum(level_counts.values()) >= _MIN_PARTITION_SHARE * row_count:
            yield OneHotFamily("", {feature: feature for feature in group}, level_counts, is_exclusive=True)


def _group_disjoint_flags(
    summaries: Mapping[str, FeatureSummary], true_counts: Mapping[str, float], row_count: float
) -> list[list[str]]:
    """Add each flag, the most frequent first, to the first group with which it shares no row."""
    groups: list[list[str]] = []
    row_sets: list[int] = []
    for feature in sorted(true_counts, key=lambda feature: (-true_counts[feature], feature)):
        if not (rows := summaries[feature].true_rows):
            continue
        for index, group in enumerate(groups):
            if rows & row_sets[index]:
                continue
            if rows.bit_count() * sum(true_counts[member] for member in group) >= _MIN_EXPECTED_OVERLAP * row_count:
                group.append(feature)
                row_sets[index] |= rows
                break
        else:
            groups.append([feature])
            row_sets.append(rows)
    return groups


def is_indicator(summary: FeatureSummary) -> bool:
    levels = summary.level_counts
    return bool(levels) and all(level.lower() in _TRUE_VALUES or level.lower() in _FALSE_VALUES for level in levels)
