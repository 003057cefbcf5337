"""The settings of the serving schemes."""

from typing import Annotated, Literal, Self

from msgspec import Meta, field, structs

from ..fairness.settings import FairnessSettings, ScopeFairnessSettings
from ..schema.settings import Days, Share

STEP_MS = 300_000
"""The length of a time step. The schemes count time in the SAMSI report's steps of five minutes."""
MAX_TERM_COUNT = 64
"""The greatest value of `max_terms`."""
_DEFAULT_EPSILON = 0.02

Hours = Annotated[float, Meta(ge=0.1, le=1e12)]
SchemeName = Literal["bayes", "literal", "logit"]


class PlacementSettings(ScopeFairnessSettings, frozen=True, forbid_unknown_fields=True):
    """The overrides of one placement. A field that is None inherits its value from `ServingSettings`."""

    window_days: Days | None = None
    scheme: SchemeName | None = None
    half_life_hours: Hours | None = None
    explore: Share | None = None


class ServingSettings(FairnessSettings, frozen=True, forbid_unknown_fields=True):
    """The settings of all placements, and the overrides of single ones by name."""

    window_days: Days | None = None  # None keeps the stored window.
    scheme: SchemeName = "bayes"
    half_life_hours: Hours = 8
    explore: Share | None = None  # The exploration probability ε. None selects the scheme's default.
    optimism: Annotated[float, Meta(ge=0, le=10)] = 0.5
    max_terms: Annotated[int, Meta(ge=1, le=MAX_TERM_COUNT)] = 32
    three_way: bool = False
    placements: dict[str, PlacementSettings] = field(default_factory=dict)

    @property
    def epsilon(self) -> float:
        """The effective exploration probability. By default the literal scheme does not explore, as in the report."""
        if self.explore is not None:
            return self.explore
        return 0.0 if self.scheme == "literal" else _DEFAULT_EPSILON

    def resolve_for_scope(self, placement: str) -> ServingSettings:
        """Return these settings with the overrides of `placement` applied."""
        return self.apply_scope_settings(self.placements.get(placement))

    def normalize_settings(self) -> Self:
        """Return equivalent settings in the form that is hashed, in which `explore` is always set."""
        return structs.replace(self, explore=self.epsilon)
