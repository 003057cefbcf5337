"""The entry of an output record that names an excluded feature or level, and the reason."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, structs

MAX_EXCLUSIONS = 300
_MAX_NAME_LENGTH = 100

Cause = Literal["name", "levels", "rare_level", "allow_list", "invalid_name"]


# The name and the docstring appear in the JSON Schemas of the outputs.
class Exclusion(Struct, frozen=True):
    """A feature that is not used. If `level` is set, only that level of the feature is not used."""

    feature: str
    level: str | None
    cause: Cause
    attribute: str | None
    reason: str

    @property
    def label(self) -> str:
        """The entry of `excluded_features`, such as "religion" or "interests has pregnancy"."""
        return self.feature if self.level is None else f"{self.feature} has {self.level}"[:_MAX_NAME_LENGTH]


def limit_exclusions(exclusions: Iterable[Exclusion]) -> list[Exclusion]:
    """Return the first MAX_EXCLUSIONS by name, with truncated names, so that a record fits in a Kafka message."""
    ordered = sorted(exclusions, key=lambda exclusion: (exclusion.feature, exclusion.level or ""))
    return [
        structs.replace(
            exclusion,
            feature=exclusion.feature[:_MAX_NAME_LENGTH],
            level=exclusion.level and exclusion.level[:_MAX_NAME_LENGTH],
        )
        for exclusion in ordered[:MAX_EXCLUSIONS]
    ]
