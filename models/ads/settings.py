"""The parameters of the ad scores and the segment rules."""

from typing import Annotated

from msgspec import Meta, field

from ..fairness.settings import FairnessSettings, ScopeFairnessSettings
from ..schema.settings import Days, Share

Count = Annotated[int, Meta(ge=0)]
Hours = Annotated[float, Meta(ge=0, le=876_000)]
LookbackDays = Annotated[float, Meta(ge=0, le=36_500)]


class CategorySettings(ScopeFairnessSettings, frozen=True, forbid_unknown_fields=True):
    """The settings that one category may override. A field that is None inherits its value from `AdsSettings`."""

    window_days: Days | None = None
    click_lookback_days: LookbackDays | None = None
    impression_lookback_days: LookbackDays | None = None
    horizon_hours: Hours | None = None
    min_reach: Count | None = None
    min_conversions: Count | None = None
    recent_days: Days | None = None
    max_recent_share: Share | None = None


class AdsSettings(FairnessSettings, frozen=True, forbid_unknown_fields=True):
    """The settings under `ads`, which docs/settings.md describes. Greek letters are the thesis's symbols."""

    window_days: Days | None = None  # None keeps the stored window.
    click_lookback_days: LookbackDays = 7.0
    impression_lookback_days: LookbackDays = 1.0
    horizon_hours: Hours | None = None  # None takes the 95th percentile of the conversion delays.
    min_reach: Count = 50  # η
    min_conversions: Count = 5  # ζ
    recent_days: Days = 7  # σ
    max_recent_share: Share = 1.0  # ε
    min_advertisers: Annotated[int, Meta(ge=1)] = 3
    reputation: bool = True
    literal: bool = False
    categories: dict[str, CategorySettings] = field(default_factory=dict)

    def resolve_for_scope(self, category: str) -> AdsSettings:
        """Return these settings with the overrides of `category` applied."""
        return self.apply_scope_settings(self.categories.get(category))
