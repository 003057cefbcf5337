"""Groups the terms of a sample of profiles by feature, and counts them as the policy requires."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ...columnar.jit import compile_kernel
from ...columnar.string_column import StringColumn, hash_bytes
from ...fairness.level_counts import pack_rows, sample_level_counts
from ...fairness.one_hot import is_indicator, list_true_values
from ...fairness.screening import FeatureSummary
from ..feature_profiles import ProfileRows, ProfileTerms

_MAX_COMPARED_FLAGS = 256
_MEMBERSHIP_TOLERANCE = 0.005
_SEPARATOR = re.compile(r"[_.:/ -]")
_LIST_INDEX = re.compile(r"\[[0-9]+\]\Z")
_EQUALS = ord("=")
_OPEN_BRACKET = ord("[")
_CLOSE_BRACKET = ord("]")
_ZERO = ord("0")
_NINE = ord("9")
_COUNTS_DTYPE = np.dtype(
    [
        ("occurrences", "i8"),
        ("non_zero", "i8"),
        ("non_binary", "i8"),
        ("non_probability", "i8"),
        ("first_of_feature", "i8"),  # The occurrences that do not follow a term of the same feature.
        ("total", "f8"),
    ]
)


class SampledFeature(NamedTuple):
    """A feature's counts, the term of each level, and the codes of its terms. A single number has the level `1`."""

    summary: FeatureSummary
    level_terms: dict[str, str]
    term_codes: np.ndarray


def split_term(term: str) -> tuple[str, str | None]:
    """Return the feature and the level of `term`. A number has no level.

    >>> split_term("os=ios"), split_term("taste[0]")
    (('os', 'ios'), ('taste', None))
    """
    name, separator, level = term.partition("=")
    return _LIST_INDEX.sub("", name), level if separator else None


def hash_features(terms: StringColumn) -> np.ndarray:
    """Return a hash of the feature that `split_term` gives for each of `terms`."""
    return _hash_features(terms.data, terms.starts)


def summarize_features(sample: ProfileRows, feature_hashes: np.ndarray) -> dict[str, SampledFeature]:
    """Return the features of `sample` by name. `feature_hashes` is indexed by term code."""
    counts = np.zeros(len(feature_hashes), _COUNTS_DTYPE)
    _count_terms(sample.matrix, sample.codes, feature_hashes, counts)
    term_codes = counts["occurrences"].nonzero()[0]
    if not len(term_codes):
        return {}
    term_codes = term_codes[feature_hashes[term_codes].argsort()]
    sorted_hashes = feature_hashes[term_codes]
    features: dict[str, SampledFeature] = {}
    probability_totals: dict[str, float] = {}
    for codes in np.split(term_codes, (sorted_hashes[1:] != sorted_hashes[:-1]).nonzero()[0] + 1):
        terms = sample.term_names[codes]
        term_counts = counts[codes]
        [first_term] = terms[:1].tolist()
        name = split_term(first_term)[0]
        row_count = min(int(term_counts["first_of_feature"].sum()), len(sample.codes))
        level_counts: dict[str, float] = {}
        level_terms: dict[str, str] = {}
        if len(codes) == 1 and first_term == name:
            level_terms["1"] = name
            _, non_zero_count, non_binary_count, non_probability_count, _, total = term_counts[0].item()
            if not non_binary_count:
                level_counts = {"1": non_zero_count, "0": row_count - non_zero_count}
            elif not non_probability_count:
                probability_totals[name] = total
        else:
            for term, count in sorted(sample_level_counts(terms, term_counts["non_zero"]).items()):
                if (level := split_term(term)[1]) is not None:
                    level_counts[level] = level_counts.get(level, 0) + count
                    level_terms[level] = term
        features[name] = SampledFeature(FeatureSummary(row_count, level_counts), level_terms, codes)
    return features | _add_true_rows(sample, features) | _convert_memberships_to_flags(features, probability_totals)


def _add_true_rows(sample: ProfileRows, features: dict[str, SampledFeature]) -> dict[str, SampledFeature]:
    """Return the most frequent flags with their `true_rows`, from which the policy finds one-hot families."""
    names = [name for name, feature in features.items() if is_indicator(feature.summary)]
    names = sorted(names, key=lambda name: (-features[name].summary.row_count, name))[:_MAX_COMPARED_FLAGS]
    if len(names) < 2:
        return {}
    flag_by_term = np.full(len(sample.term_names), -1)
    for index, name in enumerate(names):
        summary, level_terms, codes = features[name]
        true_terms = {level_terms.get(level) for level in list_true_values(summary)}
        flag_by_term[codes[[term in true_terms for term in sample.term_names[codes].tolist()]]] = index
    starts = sample.matrix.starts[sample.codes]
    sizes = sample.matrix.starts[sample.codes + 1] - starts
    rows = np.arange(len(sizes)).repeat(sizes)
    entries = np.arange(len(rows)) + (starts - (sizes.cumsum() - sizes))[rows]
    flags = flag_by_term[sample.matrix.term_codes[entries]]
    is_true = (flags >= 0) & (sample.matrix.values[entries] != 0)
    masks = np.zeros((len(names), len(sizes)), bool)
    masks[flags[is_true], rows[is_true]] = True
    return {
        name: features[name]._replace(summary=features[name].summary._replace(true_rows=pack_rows(mask)))
        for name, mask in zip(names, masks, strict=True)
    }


def _convert_memberships_to_flags(
    features: dict[str, SampledFeature], probability_totals: dict[str, float]
) -> dict[str, SampledFeature]:
    """Return the probabilities that share a prefix and sum to 1 as flags, which are set in their share of the rows.

    As in a one-hot family, each of them is the complement of the others.
    """
    families = defaultdict[str, list[str]](list)
    for name in sorted(probability_totals):
        for separator in _SEPARATOR.finditer(name):
            families[name[: separator.end()]].append(name)
    flags = {}
    for names in families.values():
        row_count = int(max(features[name].summary.row_count for name in names))
        cumulative_totals = np.cumsum([0, *(probability_totals[name] for name in names)])
        if len(names) < 2 or abs(cumulative_totals[-1] / row_count - 1) > _MEMBERSHIP_TOLERANCE:
            continue
        true_counts = np.diff((cumulative_totals * row_count / cumulative_totals[-1]).round())
        for name, true_count in zip(names, true_counts.tolist(), strict=True):
            summary = FeatureSummary(row_count, {"1": true_count, "0": row_count - true_count})
            flags[name] = features[name]._replace(summary=summary)
    return flags


@compile_kernel
def _hash_features(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(starts) - 1, np.int64)
    for term in range(len(hashes)):
        start = starts[term]
        end = start
        while data[end] and data[end] != _EQUALS:
            end += 1
        if end > start and data[end - 1] == _CLOSE_BRACKET:
            bracket = end - 2
            while bracket >= start and _ZERO <= data[bracket] <= _NINE:
                bracket -= 1
            if start <= bracket < end - 2 and data[bracket] == _OPEN_BRACKET:
                end = bracket
        hashes[term] = hash_bytes(data, start, end)
    return hashes


@compile_kernel
def _count_terms(
    matrix: ProfileTerms, profile_codes: np.ndarray, feature_hashes: np.ndarray, counts: np.ndarray
) -> None:
    """Add the terms of the profiles to `counts`. The terms of one feature are adjacent in a profile."""
    for profile in profile_codes:
        start = matrix.starts[profile]
        for i in range(start, matrix.starts[profile + 1]):
            term = matrix.term_codes[i]
            value = matrix.values[i]
            term_counts = counts[term]
            term_counts["occurrences"] += 1
            term_counts["non_zero"] += value != 0
            term_counts["non_binary"] += value != 0 and value != 1
            term_counts["non_probability"] += not 0 <= value <= 1
            term_counts["total"] += value
            if i == start or feature_hashes[term] != feature_hashes[matrix.term_codes[i - 1]]:
                term_counts["first_of_feature"] += 1
