"""Rewrites profiles by a rule for each term: keep it, drop it, or replace it by a lawful term."""

from typing import NamedTuple

import numpy as np

from ...columnar.jit import Scalar, compile_kernel
from ..feature_profiles import ProfileRows, ProfileTerms

KEEP = -1
DROP = -2
"""Any rule from 0 up is the index of the term's replacement."""
_MAX_REPEATED_TERM_COUNT = 1_000_000
"""If the profiles have more terms than this, each distinct profile is copied only once, to bound the memory."""


class TermRules(NamedTuple):
    """`rules` and `feature_hashes` are indexed by term code, and the other arrays by replacement."""

    rules: np.ndarray
    feature_hashes: np.ndarray
    replacement_codes: np.ndarray
    is_sibling: np.ndarray
    """Whether the replacement is another column of a one-hot family, and not another level of the same feature."""


def apply_term_rules(rows: ProfileRows, term_rules: TermRules) -> ProfileRows:
    """Return a rewritten copy of the profiles of `rows`.

    A level is replaced only where no other level of its feature remains, and is otherwise dropped from the list.
    """
    matrix = rows.matrix
    profile_codes = rows.codes
    output_codes = np.arange(len(profile_codes))
    term_count = _count_terms(matrix, profile_codes)
    if term_count > _MAX_REPEATED_TERM_COUNT:
        profile_codes, output_codes = np.unique(profile_codes, return_inverse=True)
        term_count = _count_terms(matrix, profile_codes)
    starts = np.zeros(len(profile_codes) + 1, np.int64)
    output = ProfileTerms(starts, np.empty(term_count, np.int32), np.empty(term_count), matrix.term_hashes)
    _rewrite_profiles(matrix, profile_codes, term_rules, output)
    return ProfileRows(output, rows.term_names, output_codes)


def _count_terms(matrix: ProfileTerms, profile_codes: np.ndarray) -> int:
    return int((matrix.starts[profile_codes + 1] - matrix.starts[profile_codes]).sum())


@compile_kernel
def _rewrite_profiles(
    matrix: ProfileTerms, profile_codes: np.ndarray, term_rules: TermRules, output: ProfileTerms
) -> None:
    end = 0
    for row, profile in enumerate(profile_codes):
        start = end
        needs_replacement = False
        for i in range(matrix.starts[profile], matrix.starts[profile + 1]):
            rule = term_rules.rules[matrix.term_codes[i]]
            if rule == KEEP:
                output.term_codes[end] = matrix.term_codes[i]
                output.values[end] = matrix.values[i]
                end += 1
            needs_replacement |= rule >= 0
        if needs_replacement:
            for i in range(matrix.starts[profile], matrix.starts[profile + 1]):
                rule = term_rules.rules[matrix.term_codes[i]]
                if rule >= 0 and matrix.values[i] > 0:
                    end = _insert_replacement(output, start, end, term_rules, rule, matrix.values[i])
        output.starts[row + 1] = end


@compile_kernel
def _insert_replacement(
    output: ProfileTerms, start: int, end: int, term_rules: TermRules, rule: Scalar, value: Scalar
) -> int:
    """Move `value` to the replacement `rule` in the profile from `start` to `end`, and return the profile's new end."""
    replacement_code = term_rules.replacement_codes[rule]
    feature_hash = term_rules.feature_hashes[replacement_code]
    if not term_rules.is_sibling[rule]:
        for i in range(start, end):
            if term_rules.feature_hashes[output.term_codes[i]] == feature_hash and output.values[i] != 0:
                return end
    write_index = start
    for i in range(start, end):
        term = output.term_codes[i]
        if output.term_hashes[term] == output.term_hashes[replacement_code]:
            value += output.values[i]
        elif not term_rules.is_sibling[rule] or term_rules.feature_hashes[term] != feature_hash:
            output.term_codes[write_index] = term
            output.values[write_index] = output.values[i]
            write_index += 1
    output.term_codes[write_index] = replacement_code
    output.values[write_index] = min(value, 1.0)
    return write_index + 1
