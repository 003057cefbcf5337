"""The users' profiles of one placement as its models may read them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...columnar.growable_table import GrowableTable
from ...columnar.string_column import StringColumn
from ...fairness.policy import FeaturePolicy
from ...fairness.screening import FeatureSummary
from ..encoding import Encoding
from ..feature_profiles import FeatureProfiles, ProfileRows
from ..settings import MAX_TERM_COUNT
from .term_rules import DROP, KEEP, TermRules, apply_term_rules
from .term_summary import SampledFeature, hash_features, split_term, summarize_features

_MIN_UNENCODED_SHARE = 0.1
"""If this share of a feature's rows have a lawful level that gets no term, a barred level needs no replacement."""
_TRUE_LEVELS = ("1", "1.0", "true", "yes", "y", "t")


class _Replacement(NamedTuple):
    """The logged term that stands for the barred levels of a feature."""

    term: str
    feature: SampledFeature
    is_sibling: bool

    def find_code(self, sample: ProfileRows) -> int:
        codes = self.feature.term_codes
        [term_hash] = StringColumn.from_strings([self.term]).compute_hashes()
        return int(codes[sample.matrix.term_hashes[codes] == term_hash][0])


class ProfileScreen:
    """Removes the barred features from profiles, and replaces the barred levels of the others.

    An encoding shows a user whose level has no term as a row of zeros, which a model could learn to treat differently.
    So a barred level is read as its feature's most frequent lawful level, even if it first occurs after the sample.

    Args:
        profiles: The logged profiles. More may be added later.
        sample_codes: The profiles from which the policy decides. Every encoding must be fitted to some of these.
        policy: The placement's policy.

    Attributes:
        exclusions: What is left out of the sample, and why.
    """

    def __init__(self, profiles: FeatureProfiles, sample_codes: np.ndarray, policy: FeaturePolicy) -> None:
        self._profiles = profiles
        self._policy = policy
        sample = profiles.select_rows(sample_codes)
        feature_hashes = hash_features(sample.term_names)
        features = summarize_features(sample, feature_hashes)
        screening = policy.screen_features({name: feature.summary for name, feature in features.items()})
        self._screened_levels = {name: feature.level_terms.keys() for name, feature in features.items()}
        self._excluded_features = screening.excluded_features
        self._rare_levels = screening.rare_levels
        self.exclusions = screening.exclusions

        replacements = {name: match for name in features if (match := self._find_replacement(name, features))}
        self._replacement_indexes = {name: index for index, name in enumerate(replacements)}
        self._replacement_names = StringColumn.from_strings([match.term for match in replacements.values()])
        self._replacement_codes = np.array([match.find_code(sample) for match in replacements.values()], np.int64)
        self._is_sibling = np.array([match.is_sibling for match in replacements.values()], bool)
        self._excluded_hashes = _hash_sorted(self._excluded_features)
        self._replaceable_hashes = _hash_sorted(replacements)

        self._logged_rules = GrowableTable(np.int32)
        self._logged_feature_hashes = GrowableTable(np.int64)
        self._append_logged_rules(sample.term_names, feature_hashes)
        self._last_checked_terms: tuple[tuple[str, ...], bool] = ((), True)

    def fit_encoding(self, sample_codes: np.ndarray, max_term_count: int, min_occurrences: int = 1) -> Encoding:
        """Return an encoding of the most frequent lawful terms of the logged profiles `sample_codes`."""
        sample = self.screen_logged_profiles(sample_codes)
        return Encoding.from_sample(sample, max_term_count, min_occurrences, self._is_barred_term)

    def screen_logged_profiles(self, profile_codes: np.ndarray) -> ProfileRows:
        """Return the logged profiles `profile_codes` without anything that is barred."""
        rows = self._profiles.select_rows(profile_codes)
        if len(new_terms := rows.term_names[len(self._logged_rules.rows) :]):
            self._append_logged_rules(new_terms, hash_features(new_terms))
        rules = self._logged_rules.rows
        feature_hashes = self._logged_feature_hashes.rows
        return apply_term_rules(rows, TermRules(rules, feature_hashes, self._replacement_codes, self._is_sibling))

    def screen_request_profiles(self, rows: ProfileRows) -> ProfileRows:
        """Like `screen_logged_profiles`, for profiles whose term codes are not those of the log."""
        if not len(self._excluded_hashes) and not self._replacement_indexes:
            return rows
        rules = self._find_rules(rows.term_names, hash_features(rows.term_names))
        if (rules == KEEP).all():
            return rows
        names = StringColumn.concat_columns([rows.term_names, self._replacement_names])
        replacement_codes = np.arange(len(rows.term_names), len(names))
        extended_rows = ProfileRows(rows.matrix._replace(term_hashes=names.compute_hashes()), names, rows.codes)
        term_rules = TermRules(rules, hash_features(names), replacement_codes, self._is_sibling)
        return apply_term_rules(extended_rows, term_rules)

    def permits_encoding(self, encoding: Encoding) -> bool:
        """Return whether all terms of `encoding` are lawful. It may come from other settings, events or releases."""
        if self._last_checked_terms[0] != encoding.terms:
            is_permitted = not any(map(self._is_barred_term, encoding.terms)) and not self._has_barred_levels(encoding)
            self._last_checked_terms = (encoding.terms, is_permitted)
        return self._last_checked_terms[1]

    def _has_barred_levels(self, encoding: Encoding) -> bool:
        """Return whether a feature of `encoding` has levels that are barred only together, such as `M` and `F`.

        A feature whose levels were all in the sample is already decided, from their real counts.
        """
        level_counts: dict[str, dict[str, int]] = {}
        for feature, level in map(split_term, encoding.terms):
            if level is not None:
                level_counts.setdefault(feature, {})[level] = 1
        summaries = {
            feature: FeatureSummary(len(counts), counts)
            for feature, counts in level_counts.items()
            if counts.keys() - self._screened_levels.get(feature, ())
        }
        return bool(self._policy.screen_features(summaries).exclusions)

    def _is_barred_term(self, term: str) -> bool:
        feature, level = split_term(term)
        if feature in self._excluded_features:
            return True
        if feature not in self._screened_levels and self._policy.screen_name(feature):
            return True
        return level is not None and self._is_barred_level(feature, level)

    def _is_barred_level(self, feature: str, level: str) -> bool:
        if level not in self._screened_levels.get(feature, ()):
            return self._policy.is_barred_level(feature, level)
        return feature in self._rare_levels and level in self._rare_levels[feature].levels

    def _find_replacement(self, name: str, features: dict[str, SampledFeature]) -> _Replacement | None:
        """Return the replacement for the barred levels of the feature `name`, or None if it needs none."""
        rare_levels = self._rare_levels.get(name)
        if name in self._excluded_features:
            if not rare_levels or rare_levels.replacement is None:
                return None
            sibling = features[rare_levels.replacement]
            true_terms = [term for level, term in sibling.level_terms.items() if level.lower() in _TRUE_LEVELS]
            return _Replacement(true_terms[0], sibling, is_sibling=True) if true_terms else None

        summary, level_terms, _ = features[name]
        if name in level_terms.values():  # A number has no levels.
            return None
        barred_levels = rare_levels.levels if rare_levels else frozenset[str]()
        counts = summary.level_counts
        lawful_levels = sorted(level_terms.keys() - barred_levels, key=lambda level: (-counts[level], level))
        if not lawful_levels:
            return None
        # The users with a barred level join the larger group: the most frequent level, or the levels without a term.
        unencoded_count = summary.row_count - sum(
            counts.get(level, 0) for level in (*lawful_levels[:MAX_TERM_COUNT], *barred_levels)
        )
        has_unencoded_levels = len(lawful_levels) > MAX_TERM_COUNT
        min_unencoded_count = min(counts[lawful_levels[0]], _MIN_UNENCODED_SHARE * summary.row_count)
        if has_unencoded_levels and unencoded_count >= min_unencoded_count:
            return None
        return _Replacement(level_terms[lawful_levels[0]], features[name], is_sibling=False)

    def _append_logged_rules(self, terms: StringColumn, feature_hashes: np.ndarray) -> None:
        rules = self._find_rules(terms, feature_hashes)
        start = len(self._logged_rules.rows)
        self._logged_rules.grow_to(start + len(rules))[start:] = rules
        self._logged_feature_hashes.grow_to(start + len(rules))[start:] = feature_hashes

    def _find_rules(self, terms: StringColumn, feature_hashes: np.ndarray) -> np.ndarray:
        """Return the rule of each of `terms`. Only the terms of features that have a replacement are decoded."""
        rules = np.full(len(terms), KEEP, np.int32)
        rules[_find_members(feature_hashes, self._excluded_hashes)] = DROP
        codes = _find_members(feature_hashes, self._replaceable_hashes)
        for code, term in zip(codes.tolist(), terms[codes].tolist(), strict=True):
            feature, level = split_term(term)
            index = self._replacement_indexes[feature]
            if self._is_sibling[index]:
                is_replaced = level is None or level.lower() in _TRUE_LEVELS
            else:
                is_replaced = level is not None and self._is_barred_level(feature, level)
            if is_replaced:
                rules[code] = index
        return rules


def _hash_sorted(features: Iterable[str]) -> np.ndarray:
    # The separator keeps a name that ends in brackets whole.
    return np.sort(hash_features(StringColumn.from_strings([f"{feature}=" for feature in features])))


def _find_members(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return the indexes of the `hashes` that occur in `sorted_hashes`. On short arrays it is faster than `np.isin`."""
    return (sorted_hashes.searchsorted(hashes, "right") > sorted_hashes.searchsorted(hashes)).nonzero()[0]
