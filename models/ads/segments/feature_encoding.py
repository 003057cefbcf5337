"""Encodes feature values as small integer codes for the learners, and decodes sets of codes into conditions."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...columnar.string_column import StringColumn
from .feature_column import FeatureColumn
from .rules import Condition
from .sql import FALSE_WORDS, TRUE_WORDS

MIN_LEVEL_SHARE = 0.002
_QUANTILES = np.array([0.01, *(np.arange(1, 32) / 32), 0.99])
_MAX_LEVELS = 250  # Codes must fit in a uint8.
_MAX_LIST_ENTRIES = 50
_MAX_FLAG_VALUES = 32
_MIN_LAWFUL_ROWS_PER_BARRED_ROW = 10
_WEIGHT_SCALE = 1024
_MISSING_CODE = 0
_OTHER_CODE = 1  # For a nominal feature: any level without a code of its own.
_CONTAINS_CODE = 2  # For a list feature: the list contains the entry.


class FeatureEncoding(NamedTuple):
    """Maps a feature's values to codes in `range(code_count)`. Code 0 means missing.

    `encode_values` returns a code for each distinct value of a column. `build_condition` takes a mask over the codes,
    and returns the condition that selects them.
    """

    feature: str
    code_count: int
    is_nominal: bool
    encode_values: Callable[[FeatureColumn], np.ndarray]
    build_condition: Callable[[np.ndarray], Condition]

    def encode_column(self, column: FeatureColumn) -> np.ndarray:
        """Return the code of each row of `column`."""
        return self.encode_values(column).astype(np.uint8)[column.codes]


Encoder = Callable[[str, FeatureColumn, np.ndarray], Iterator[FeatureEncoding]]
"""Fits any number of encodings, given a feature's name, its column in a sample, and the sample's weights."""


def select_encoder(column: FeatureColumn, is_barred: Callable[[str], bool], barred_share: float) -> Encoder:
    """Infer a feature's type from `column`, which must have all its values in the window.

    No condition will name a level for which `is_barred` is true. `barred_share` of the rows have such a level.
    """
    if column.is_list:
        return partial(fit_list_encodings, cache(is_barred))
    if not np.isnan(column.numbers[1:]).any():
        return fit_numeric_encoding
    if is_flag(column):
        values = sorted(column.values.tolist())
        false_values = tuple(value for value in values if value.lower() in FALSE_WORDS)
        true_values = tuple(value for value in values if value.lower() in TRUE_WORDS)
        return partial(fit_flag_encoding, false_values, true_values)
    return partial(fit_nominal_encoding, cache(is_barred), barred_share)


def is_flag(column: FeatureColumn) -> bool:
    """Return whether a database loader would convert `column` to booleans, and so lose its original strings."""
    if len(column.values) > _MAX_FLAG_VALUES:
        return False
    return {value.lower() for value in column.values.tolist()[1:]} <= TRUE_WORDS | FALSE_WORDS


def fit_numeric_encoding(feature: str, column: FeatureColumn, weights: np.ndarray) -> Iterator[FeatureEncoding]:
    """Bin at weighted quantiles. Every threshold is a value in `column`. Yields nothing if all rows are missing."""
    value_weights = _sum_weights_by_value(column, weights)
    present = value_weights[1:].nonzero()[0] + 1
    if not len(present):
        return
    present = present[column.numbers[present].argsort()]
    numbers = column.numbers[present]
    cumulative_weights = value_weights[present].cumsum()
    thresholds = np.unique(numbers[cumulative_weights.searchsorted(_QUANTILES * cumulative_weights[-1])])
    thresholds = thresholds[thresholds < numbers[-1]]

    def encode_values(column: FeatureColumn) -> np.ndarray:
        return np.where(np.isnan(column.numbers), _MISSING_CODE, thresholds.searchsorted(column.numbers) + 1)

    build_condition = partial(_build_range_condition, feature, thresholds.tolist())
    yield FeatureEncoding(feature, len(thresholds) + 2, False, encode_values, build_condition)


def fit_nominal_encoding(
    is_barred: Callable[[str], bool], barred_share: float, feature: str, column: FeatureColumn, weights: np.ndarray
) -> Iterator[FeatureEncoding]:
    """Give each frequent level a code, in alphabetical order, after the codes for "missing" and "other".

    Barred levels are "other". So are as many of the most frequent levels as it takes to outnumber them, so that every
    condition treats a barred level like those, and none selects or omits the barred levels alone.
    """
    value_weights = _sum_weights_by_value(column, weights)
    levels = _select_most_frequent(column.values, value_weights, _MAX_LEVELS, MIN_LEVEL_SHARE * value_weights.sum())
    levels = [level for level in levels if not is_barred(level)]
    if barred_share:
        level_weights = np.bincount(column.find_values_in(levels)[1:] + 1, value_weights[1:], len(levels) + 1)
        min_other_weight = _MIN_LAWFUL_ROWS_PER_BARRED_ROW * barred_share * level_weights.sum()
        # Index 0 is "other", so the running sum starts with its weight.
        by_weight = (-level_weights[1:]).argsort(kind="stable")
        merged_count = level_weights[np.r_[0, by_weight + 1]].cumsum().searchsorted(min_other_weight)
        levels = sorted(levels[index] for index in by_weight[merged_count:])

    def encode_values(column: FeatureColumn) -> np.ndarray:
        return np.r_[_MISSING_CODE, column.find_values_in(levels)[1:] + _OTHER_CODE + 1]

    has_other_levels = bool(np.count_nonzero(value_weights[1:]) > len(levels))
    build_condition = partial(_build_level_condition, feature, levels, has_other_levels)
    yield FeatureEncoding(feature, len(levels) + 2, True, encode_values, build_condition)


def fit_flag_encoding(
    false_values: tuple[str, ...],
    true_values: tuple[str, ...],
    feature: str,
    _column: FeatureColumn,
    _weights: np.ndarray,
) -> Iterator[FeatureEncoding]:
    """Encode all `false_values` as 1 and all `true_values` as 2."""

    def encode_values(column: FeatureColumn) -> np.ndarray:
        return (column.find_values_in(false_values) >= 0) + 2 * (column.find_values_in(true_values) >= 0)

    def build_condition(is_allowed: np.ndarray) -> Condition:
        allows_missing, allows_false, allows_true = is_allowed.tolist()
        values = (false_values if allows_false else ()) + (true_values if allows_true else ())
        if len(values) in (0, len(false_values) + len(true_values)):
            return _build_presence_condition(feature, allows_missing)
        return Condition(feature, "=" if len(values) == 1 else "in", allows_missing, values)

    yield FeatureEncoding(feature, 3, True, encode_values, build_condition)


def fit_list_encodings(
    is_barred: Callable[[str], bool], feature: str, column: FeatureColumn, weights: np.ndarray
) -> Iterator[FeatureEncoding]:
    """Yield a binary encoding for each of the most frequent list entries, except the barred ones."""
    value_codes, entry_codes, entries = column.list_entries
    entry_weights = np.bincount(entry_codes, _sum_weights_by_value(column, weights)[value_codes], len(entries))
    for entry in _select_most_frequent(entries.strings, entry_weights, _MAX_LIST_ENTRIES, min_weight=1):
        if not is_barred(entry):
            build_condition = partial(_build_membership_condition, feature, entry)
            yield FeatureEncoding(feature, 3, False, partial(_encode_membership, entry), build_condition)


def quantize_weights(weights: np.ndarray) -> np.ndarray:
    """Scale `weights` to whole numbers, whose floating-point sums are exact and so independent of order."""
    return (weights * _WEIGHT_SCALE).round()


def _sum_weights_by_value(column: FeatureColumn, weights: np.ndarray) -> np.ndarray:
    return np.bincount(column.codes, quantize_weights(weights), len(column.values))


def _select_most_frequent(values: StringColumn, weights: np.ndarray, max_count: int, min_weight: float) -> list[str]:
    """Return, sorted, the `max_count` non-missing `values` with the greatest weights. Ties are broken by value."""
    codes = (weights[1:] >= min_weight).nonzero()[0] + 1
    codes = codes[values.argsort_codes(codes)]
    return sorted(values[codes[(-weights[codes]).argsort(kind="stable")[:max_count]]].tolist())


def _encode_membership(entry: str, column: FeatureColumn) -> np.ndarray:
    return 1 + column.contains_entry(entry)


def _build_presence_condition(feature: str, allows_missing: bool) -> Condition:
    return Condition(feature, "is missing" if allows_missing else "is not missing", allows_missing)


def _build_range_condition(feature: str, thresholds: list[float], is_allowed: np.ndarray) -> Condition:
    allows_missing = bool(is_allowed[_MISSING_CODE])
    bins = is_allowed[1:].nonzero()[0]
    if len(bins) in (0, len(thresholds) + 1):
        return _build_presence_condition(feature, allows_missing)
    bounds = [None, *thresholds, None]
    return Condition(feature, "range", allows_missing, above=bounds[bins[0]], at_most=bounds[bins[-1] + 1])


def _build_level_condition(
    feature: str, levels: list[str], has_other_levels: bool, is_allowed: np.ndarray
) -> Condition:
    """Without other levels in the sample, "in" and "not in" are equivalent, so use the one with the shorter list."""
    allows_missing = bool(is_allowed[_MISSING_CODE])
    is_level_allowed = is_allowed[_OTHER_CODE + 1 :]
    is_negated = bool(is_allowed[_OTHER_CODE] if has_other_levels else 2 * is_level_allowed.sum() > len(levels))
    values = tuple(level for level, allowed in zip(levels, is_level_allowed, strict=True) if allowed != is_negated)
    if not values:
        return _build_presence_condition(feature, allows_missing)
    if len(values) == 1:
        return Condition(feature, "!=" if is_negated else "=", allows_missing, values)
    return Condition(feature, "not in" if is_negated else "in", allows_missing, values)


def _build_membership_condition(feature: str, entry: str, is_allowed: np.ndarray) -> Condition:
    requires_entry = bool(is_allowed[_CONTAINS_CODE])
    return Condition(feature, "has" if requires_entry else "lacks", not requires_entry, (entry,))
