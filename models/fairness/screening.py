"""The input and the result of `FeaturePolicy.screen_features`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from .exclusion import Exclusion, limit_exclusions


class FeatureSummary(NamedTuple):
    """`row_count` rows have the feature, and `level_counts` has the rows of each text value or list entry.

    A numeric feature has no levels, unless its only values are "0" and "1". For a flag, `true_rows` is a bit set
    of the rows in which it is true, numbered alike for all flags. Without it, one-hot families are inferred from names.
    """

    row_count: float
    level_counts: Mapping[str, float] = MappingProxyType({})
    true_rows: int | None = None


class RareLevels(NamedTuple):
    """Barred `levels` that only `share` of a feature's rows have, so that the feature itself stays usable.

    A model must not distinguish such a row from one with `replacement`, the most frequent lawful level. For a member
    of a one-hot family, `levels` are its true values and `replacement` is the most frequent lawful member.
    """

    levels: frozenset[str]
    share: float
    replacement: str | None


class Screening(NamedTuple):
    """What a model must not use. `rare_levels` is keyed by feature, and `all_exclusions` is not truncated."""

    rare_levels: dict[str, RareLevels]
    all_exclusions: list[Exclusion]

    @property
    def excluded_features(self) -> frozenset[str]:
        """The features of which neither the values nor the presence may be used."""
        return frozenset(exclusion.feature for exclusion in self.all_exclusions if exclusion.level is None)

    @property
    def exclusions(self) -> list[Exclusion]:
        """The field `exclusions` of an output record."""
        return limit_exclusions(self.all_exclusions)
