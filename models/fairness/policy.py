"""Decides which features and levels the models of one scope may use."""

from collections.abc import Callable, Collection, Iterable, Mapping

from .exclusion import Cause, Exclusion
from .matcher import get_matcher
from .one_hot import OneHotFamily, iter_one_hot_families, list_true_values
from .scope_names import has_subject
from .screening import FeatureSummary, RareLevels, Screening
from .settings import FairnessSettings

MAX_RARE_SHARE = 0.01
"""A feature is excluded if its barred levels occur in a greater share of the rows that have it."""
_MAX_REPORTED_LEVELS = 10
_MAX_EXAMPLE_LENGTH = 40

ConcentrationTest = Callable[[Mapping[str, Collection[str]]], bool]
"""Takes levels by feature, and returns whether they are frequent in a part of the scope that uses the same model."""


class FeaturePolicy:
    """The policy of the scope named `scope`. `settings` must be resolved for that scope.

    >>> features = {"g": FeatureSummary(9, {"Male": 5, "Female": 4}), "userAge": FeatureSummary(9)}
    >>> for exclusion in FeaturePolicy("IAB4", FairnessSettings()).screen_features(features).exclusions:
    ...     print(f"{exclusion.feature}: {exclusion.reason}")
    g: levels such as 'Male' indicate gender, which is barred because the scope is about jobs
    userAge: the name indicates age, which is barred because the scope is about jobs
    >>> FeaturePolicy("shoes", FairnessSettings()).screen_features(features).exclusions
    []
    """

    def __init__(self, scope: str, settings: FairnessSettings) -> None:
        self._restriction = _describe_restriction(scope, settings)
        self._protected_attributes = settings.protected_features
        restricted_attributes = settings.restricted_features if self._restriction else ()
        # Sorted, because the order of a setting's entries must not change any output.
        self._matcher = get_matcher((*sorted(settings.protected_features), *sorted(restricted_attributes)))
        self._harmless_entries = _casefold_all(settings.harmless_features)
        allowed = settings.allowed_features
        self._allowed_features = None if allowed is None else _casefold_all(allowed)

    @property
    def is_restricted(self) -> bool:
        """Whether `restricted_features` are barred as well as `protected_features`."""
        return self._restriction is not None

    def screen_name(self, feature: str) -> Exclusion | None:
        """Return the exclusion that follows from the name `feature` alone, or None."""
        if feature.casefold() not in self._harmless_entries:
            name, _, level = feature.partition("=")
            attribute = None if name.casefold() in self._harmless_entries else self._matcher.match_name(name)
            if attribute := attribute or (level and self._match_level(name, level)):
                return self._build_exclusion(feature, "name", "the name indicates", attribute)
        if not self._is_allowed(feature):
            return Exclusion(feature, None, "allow_list", None, "it is not in allowed_features")
        return None

    def is_barred_level(self, feature: str, level: str) -> bool:
        """Return whether `level` is barred regardless of the other levels of `feature`, as `Male` is and `M` is not."""
        return self._match_level(feature, level) is not None

    def screen_features(
        self, summaries: Mapping[str, FeatureSummary], is_concentrated: ConcentrationTest = lambda _: False
    ) -> Screening:
        """Screen the names and the levels of all features. Levels for which `is_concentrated` holds are not rare."""
        exclusions = {feature: exclusion for feature in summaries if (exclusion := self.screen_name(feature))}
        rare_levels: dict[str, RareLevels] = {}
        for family in iter_one_hot_families(summaries):
            family_screening = self._screen_family(family, summaries, is_concentrated)
            exclusions = {exclusion.feature: exclusion for exclusion in family_screening.all_exclusions} | exclusions
            rare_levels |= family_screening.rare_levels
        all_exclusions = list(exclusions.values())
        for feature in sorted(summaries.keys() - exclusions.keys()):
            level_screening = self._screen_levels(feature, summaries[feature], is_concentrated)
            all_exclusions += level_screening.all_exclusions
            rare_levels |= level_screening.rare_levels
        return Screening(rare_levels, all_exclusions)

    def _screen_levels(self, feature: str, summary: FeatureSummary, is_concentrated: ConcentrationTest) -> Screening:
        counts = summary.level_counts
        attributes = self._match_levels(feature, summary)
        if not attributes:
            return Screening({}, [])
        levels = _sort_by_count(attributes, counts)
        share = sum(counts[level] for level in levels) / summary.row_count
        if share > MAX_RARE_SHARE or is_concentrated({feature: levels}):
            finding = f"levels such as {levels[0][:_MAX_EXAMPLE_LENGTH]!r} indicate"
            return Screening({}, [self._build_exclusion(feature, "levels", finding, attributes[levels[0]])])
        replacement = next(iter(_sort_by_count(counts.keys() - attributes.keys(), counts)), None)
        exclusions = [
            self._build_exclusion(feature, "rare_level", "this rare level indicates", attributes[level], level)
            for level in levels[:_MAX_REPORTED_LEVELS]
        ]
        return Screening({feature: RareLevels(frozenset(levels), share, replacement)}, exclusions)

    def _screen_family(
        self, family: OneHotFamily, summaries: Mapping[str, FeatureSummary], is_concentrated: ConcentrationTest
    ) -> Screening:
        """Exclude the barred members of `family`, and the others too if their absence would reveal those."""
        counts = family.level_counts
        attributes = {
            level: attribute
            for level, attribute in self._match_levels(family.prefix, FeatureSummary(0, counts)).items()
            if family.features[level].casefold() not in self._harmless_entries
        }
        levels = _sort_by_count(attributes, counts)
        exclusions = [
            self._build_exclusion(family.features[level], "name", "the name indicates", attributes[level])
            for level in levels
        ]
        barred_count = sum(counts[level] for level in levels)
        if not barred_count or not family.is_exclusive:
            return Screening({}, exclusions)
        members = [family.features[level] for level in levels]
        true_values = {feature: frozenset(list_true_values(summaries[feature])) for feature in members}
        siblings = [family.features[level] for level in _sort_by_count(counts.keys() - attributes.keys(), counts)]
        share = barred_count / sum(counts.values())
        if share <= MAX_RARE_SHARE and not is_concentrated(true_values):
            rare_levels = {feature: RareLevels(values, share, siblings[0]) for feature, values in true_values.items()}
            return Screening(rare_levels, exclusions)
        finding = f"it is one-hot encoded with {members[0][:_MAX_EXAMPLE_LENGTH]!r}, and so indicates"
        exclusions += [
            self._build_exclusion(feature, "levels", finding, attributes[levels[0]])
            for feature in siblings
            if feature.casefold() not in self._harmless_entries
        ]
        return Screening({}, exclusions)

    def _match_level(self, feature: str, level: str) -> str | None:
        return None if self._is_harmless_level(feature, level) else self._matcher.match_level(feature, level)

    def _match_levels(self, feature: str, summary: FeatureSummary) -> dict[str, str]:
        attributes = self._matcher.match_levels(feature, summary.level_counts, summary.row_count)
        return {level: name for level, name in attributes.items() if not self._is_harmless_level(feature, level)}

    def _is_harmless_level(self, feature: str, level: str) -> bool:
        return not self._harmless_entries.isdisjoint((f"{feature}={level}".casefold(), f"{feature}=*".casefold()))

    def _is_allowed(self, feature: str) -> bool:
        """An entry `device` of the allow-list also covers the inner `device.os` and the one-hot `device=phone`."""
        if self._allowed_features is None:
            return True
        name = feature.casefold()
        parents = (name[:index] for index, character in enumerate(name) if character in ".=")
        return name in self._allowed_features or not self._allowed_features.isdisjoint(parents)

    def _build_exclusion(
        self, feature: str, cause: Cause, finding: str, attribute: str, level: str | None = None
    ) -> Exclusion:
        extent = "in every scope" if attribute in self._protected_attributes else f"because {self._restriction}"
        return Exclusion(feature, level, cause, attribute, f"{finding} {attribute}, which is barred {extent}")


def _describe_restriction(scope: str, settings: FairnessSettings) -> str | None:
    """Return why `scope` is restricted, or None if it is not."""
    if subject := get_matcher(tuple(sorted(settings.restricted_categories))).match_name(scope):
        return f"the scope is about {subject}"
    if settings.restricted:
        return "the scope has restricted = true"
    if settings.restricted is None and settings.restricted_categories and not has_subject(scope):
        return "the scope's name states no subject, and it lacks restricted = false"
    return None


def _sort_by_count(levels: Iterable[str], counts: Mapping[str, float]) -> list[str]:
    """Return `levels`, the most frequent first. Ties are broken by name."""
    return sorted(levels, key=lambda level: (-counts[level], level))


def _casefold_all(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.casefold() for name in names)
