"""The settings of the rating model."""

import math
from typing import Annotated, Self

from msgspec import Meta, Struct, structs

MAX_RATING = 10**6
MAX_TOP = 100
DEFAULT_ACCEPTED_RANGE = (0.0, 100.0)
"""The ratings that are accepted if no scale is set."""
DEFAULT_LIKED_SHARE = 0.75
"""The position of the lowest liked rating on the scale, if `liked` is not set."""
_DEFAULT_NEVER_AGAIN_CODE = 255.0

Rating = Annotated[float, Meta(ge=-MAX_RATING, le=MAX_RATING)]


class RatingsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of all catalogs."""

    scale: tuple[Rating, ...] = ()  # The lowest and the highest rating. If empty, each catalog's ratings set its scale.
    never_again: Rating | None = None  # None selects 255, unless that is on the scale.
    liked: Rating | None = None  # None selects three quarters of the scale.
    target: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    top: Annotated[int, Meta(ge=1, le=MAX_TOP)] = 10
    factors: Annotated[int, Meta(ge=0, le=128)] = 32
    literal: bool = False
    literal_l1: Annotated[float, Meta(gt=0, le=1)] = 0.4  # The L1 bound, divided by the root of the vector's length.

    def __post_init__(self) -> None:
        if not self.scale:
            return
        if len(self.scale) != 2 or self.scale[0] >= self.scale[1]:
            raise ValueError("Expected a scale of two numbers, the lowest rating and the highest")
        low, high = self.scale
        if self.never_again is not None and low <= self.never_again <= high:
            raise ValueError(f"Expected never_again off the scale of {low:g} to {high:g}, got {self.never_again:g}")
        if self.liked is not None and not low <= self.liked <= high:
            raise ValueError(f"Expected liked on the scale of {low:g} to {high:g}, got {self.liked:g}")

    @property
    def accepted_range(self) -> tuple[float, float]:
        """The lowest and the highest rating that is accepted, apart from `never_again_code`."""
        return (self.scale[0], self.scale[1]) if self.scale else DEFAULT_ACCEPTED_RANGE

    @property
    def never_again_code(self) -> float:
        """The rating that means "never again". If there is none it is NaN, which equals no rating."""
        if self.never_again is not None:
            return self.never_again
        low, high = self.accepted_range
        return float("nan") if low <= _DEFAULT_NEVER_AGAIN_CODE <= high else _DEFAULT_NEVER_AGAIN_CODE

    def normalize_settings(self) -> Self:
        """Return equivalent settings in the form that is hashed: `never_again` is set, and a default `liked` is not."""
        low, high = self.accepted_range
        is_default_liked = bool(self.scale) and self.liked == low + DEFAULT_LIKED_SHARE * (high - low)
        never_again = None if math.isnan(self.never_again_code) else self.never_again_code
        return structs.replace(self, never_again=never_again, liked=None if is_default_liked else self.liked)
