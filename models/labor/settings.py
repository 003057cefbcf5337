"""The settings of the labor models."""

from msgspec import Struct

from ..schema.settings import Share


class LaborSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `labor` section of the settings."""

    employer_weights: bool = True
    """Whether a job's rating changes are scaled by its employer's weight."""
    literal: bool = False
    """Whether to run algorithm 1 of the thesis as printed: K is divided by the pair count, and every weight is 1."""
    hybrid_stars_weight: Share = 0.5
    """The weight of the rank by stars in the `hybrid` method. The rank by rating gets the remainder."""
