"""The settings of the bid models."""

from typing import Annotated

from msgspec import Meta, Struct

from ..schema.settings import Days, apply_overrides


class KeywordSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The overrides for one keyword. A field that is None inherits its value from `BidsSettings`."""

    window_days: Days | None = None


class BidsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `bids` section of the settings."""

    window_days: Days | None = None
    """None keeps the stored window."""
    interval_minutes: Annotated[int, Meta(ge=1, le=1440)] = 15
    """The length of one auction."""
    literal: bool = False
    """Whether to use the SAMSI report's methods as printed, for values and for tiers."""
    keywords: dict[str, KeywordSettings] = {}

    def resolve_for_scope(self, keyword: str) -> BidsSettings:
        """Return these settings with the overrides of `keyword` applied."""
        return apply_overrides(self, self.keywords.get(keyword))
