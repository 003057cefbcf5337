"""Selects the terms that a placement's models read, and encodes feature profiles as vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..columnar.jit import compile_kernel
from ..columnar.string_column import StringColumn
from ..stats.rounding import round_significant
from .feature_profiles import ProfileRows, ProfileTerms

_MIN_MEMBERSHIP_SHARE = 0.9
"""The share of the profiles whose values must sum to 1 for the terms to count as memberships."""
_SUM_TOLERANCE = 1 / 30
"""No sum of decimal fractions lies exactly on this bound, where the order of addition could change the result."""
_MAX_STANDARD_DEVIATIONS = 5.0
_MAX_SAMPLED_VALUES = 4_000_000
_SIGNIFICANT_DIGITS = 6

# The columns of the matrix of term statistics.
_COUNT = 0
_MEAN = 1
_SQUARED_DEVIATIONS = 2
_NON_BINARY_COUNT = 3


class _EncodingArrays(NamedTuple):
    term_hashes: np.ndarray
    centres: np.ndarray
    scales: np.ndarray


# The docstring and the field names are part of the JSON Schema of `click-models`.
@dataclass(frozen=True)
class Encoding:
    """A term's column is (value − centre) / scale, and 0 where it is absent. `length` is a row's typical length.

    Without terms, everyone is the one member of one cluster.
    """

    terms: tuple[str, ...] = ()
    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    memberships: bool = True
    length: float = 1.0

    @classmethod
    def from_sample(
        cls,
        sample: ProfileRows,
        max_term_count: int,
        min_occurrences: int = 1,
        is_barred_term: Callable[[str], bool] = lambda term: False,
    ) -> Encoding:
        """Return an encoding of the most frequent terms in `sample`, which is ordered by time.

        The terms are memberships if their values sum to 1 in nearly all non-empty profiles.
        """
        matrix, names, sample_codes = sample
        profile_sizes = matrix.starts[sample_codes + 1] - matrix.starts[sample_codes]
        newer_value_counts = profile_sizes[::-1].cumsum()[::-1] - profile_sizes
        used_codes = sample_codes[(newer_value_counts < _MAX_SAMPLED_VALUES) & (profile_sizes > 0)]
        if not len(used_codes):
            return cls()
        statistics, membership_count = _compute_term_statistics(matrix, used_codes, len(names))
        counts = statistics[:, _COUNT]
        if np.count_nonzero(counts) > 1:
            has_memberships = bool(membership_count >= _MIN_MEMBERSHIP_SHARE * len(used_codes))
        else:  # A single membership is 1 for every user, so users without the term would look like users with it.
            has_memberships = bool(membership_count >= len(sample_codes))

        is_eligible = counts >= min_occurrences
        if not has_memberships:  # A constant term carries no information.
            is_eligible &= (statistics[:, _SQUARED_DEVIATIONS] > 0) | (counts < len(sample_codes))
        term_codes = _select_frequent_terms(is_eligible.nonzero()[0], counts, names, max_term_count)
        term_codes = term_codes[~np.fromiter(map(is_barred_term, names[term_codes].tolist()), bool)]
        if not len(term_codes):
            return cls()
        return cls._from_statistics(names[term_codes], statistics[term_codes], has_memberships, len(used_codes))

    @classmethod
    def _from_statistics(
        cls, names: StringColumn, statistics: np.ndarray, has_memberships: bool, profile_count: int
    ) -> Encoding:
        """Standardize the numeric terms. Memberships and binary terms keep their values."""
        counts, means, squared_deviations, non_binary_counts = statistics.T
        is_numeric = (non_binary_counts > 0) & (not has_memberships)
        deviations = np.sqrt(squared_deviations / counts)
        centres = np.where(is_numeric & (deviations > 0), means, 0.0)
        scales = np.where(is_numeric, np.where(deviations > 0, deviations, abs(means)), 1.0).clip(1e-100)
        length = 1.0 if has_memberships else np.sqrt(np.where(is_numeric, counts, counts * means).sum() / profile_count)
        return cls(
            terms=tuple(names.tolist()),
            centres=_round_values(centres),
            scales=_round_values(scales),
            memberships=has_memberships,
            length=_round_values(np.array([length]))[0] or 1.0,
        )

    @property
    def vector_size(self) -> int:
        """The length of a row of `encode_vectors`."""
        has_constant = not self.memberships or not self.terms
        return len(self.terms) + int(has_constant)

    def encode_columns(self, profiles: ProfileRows) -> np.ndarray:
        """Return a matrix with a row for each profile and a column for each term.

        Memberships are normalized to sum to 1. A profile without any gets equal memberships.
        """
        columns = np.zeros((len(profiles.codes), len(self.terms)))
        _fill_columns(profiles.matrix, profiles.codes, self._arrays, self.memberships, columns)
        return columns

    def encode_vectors(self, profiles: ProfileRows) -> np.ndarray:
        """Return the schemes' user vector u for each profile.

        Free features are preceded by a constant. The constant and a typical row each contribute 1/2 to ‖u‖².
        """
        if not self.terms:
            return np.ones((len(profiles.codes), 1))
        columns = self.encode_columns(profiles)
        if self.memberships:
            return columns
        return np.hstack([np.ones((len(columns), 1)), columns / self.length]) * 0.5**0.5

    @cached_property
    def _arrays(self) -> _EncodingArrays:
        term_hashes = StringColumn.from_strings(self.terms).compute_hashes()
        return _EncodingArrays(term_hashes, np.array(self.centres, np.float64), np.array(self.scales, np.float64))


def _select_frequent_terms(codes: np.ndarray, counts: np.ndarray, names: StringColumn, max_count: int) -> np.ndarray:
    """Return the `max_count` most frequent of the term `codes`, ordered by name. Ties are broken by name."""
    if len(codes) > max_count:  # Sort by name only the terms that can be selected.
        codes = codes[counts[codes] >= np.partition(counts[codes], -max_count)[-max_count]]
    codes = codes[names.argsort_codes(codes)]
    return codes[np.sort((-counts[codes]).argsort(kind="stable")[:max_count])]


def _round_values(values: np.ndarray) -> tuple[float, ...]:
    return tuple(round_significant(values, _SIGNIFICANT_DIGITS).tolist())


@compile_kernel
def _compute_term_statistics(
    matrix: ProfileTerms, profile_codes: np.ndarray, term_count: int
) -> tuple[np.ndarray, int]:
    """Return the statistics of each term, by Welford's algorithm, and the number of profiles that are memberships."""
    statistics = np.zeros((term_count, 4))
    membership_count = 0
    for profile in profile_codes:
        total = 0.0
        for i in range(matrix.starts[profile], matrix.starts[profile + 1]):
            term = matrix.term_codes[i]
            value = matrix.values[i]
            deviation = value - statistics[term, _MEAN]
            statistics[term, _COUNT] += 1
            statistics[term, _MEAN] += deviation / statistics[term, _COUNT]
            statistics[term, _SQUARED_DEVIATIONS] += deviation * (value - statistics[term, _MEAN])
            statistics[term, _NON_BINARY_COUNT] += value != 0 and value != 1
            total += value if value >= 0 else np.inf
        membership_count += abs(total - 1) <= _SUM_TOLERANCE
    return statistics, membership_count


@compile_kernel
def _fill_columns(
    matrix: ProfileTerms,
    profile_codes: np.ndarray,
    encoding: _EncodingArrays,
    has_memberships: bool,
    columns: np.ndarray,
) -> None:
    """Fill the zeroed matrix `columns`. Terms are matched by hash, because term codes differ between interners."""
    term_hashes, centres, scales = encoding
    min_value = 0.0 if has_memberships else -_MAX_STANDARD_DEVIATIONS
    for row in range(len(profile_codes)):
        for i in range(matrix.starts[profile_codes[row]], matrix.starts[profile_codes[row] + 1]):
            term_hash = matrix.term_hashes[matrix.term_codes[i]]
            for k in range(len(term_hashes)):
                if term_hashes[k] == term_hash:
                    value = min((matrix.values[i] - centres[k]) / scales[k], _MAX_STANDARD_DEVIATIONS)
                    columns[row, k] = max(value, min_value)
                    break
        if has_memberships:
            total = 0.0
            for k in range(len(term_hashes)):
                total += columns[row, k]
            if abs(total - 1) > _SUM_TOLERANCE:
                for k in range(len(term_hashes)):
                    columns[row, k] = columns[row, k] / total if total else 1 / len(term_hashes)
