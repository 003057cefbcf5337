"""Which ratings are accepted, and the rating scale of one catalog."""

from typing import NamedTuple

import numpy as np

from .settings import DEFAULT_LIKED_SHARE, RatingsSettings

_RATINGS_PER_OUTLIER = 1000


def is_accepted_rating(ratings: np.ndarray, settings: RatingsSettings) -> np.ndarray:
    """Return a mask of the `ratings` that are in the accepted range or mean "never again"."""
    low, high = settings.accepted_range
    return ((ratings >= low) & (ratings <= high)) | (ratings == settings.never_again_code)


class RatingScale(NamedTuple):
    """Predictions are clipped to [`low`, `high`]. A rating of at least `liked` means that the user liked the item."""

    low: float
    high: float
    liked: float

    @classmethod
    def from_ratings(cls, ratings: np.ndarray, settings: RatingsSettings) -> RatingScale:
        """Return the configured scale, or else infer one from the accepted `ratings`.

        >>> RatingScale.from_ratings(np.array([1.0, 5.0, 255.0]), RatingsSettings())
        RatingScale(low=1.0, high=5.0, liked=3.75)
        """
        low, high = settings.accepted_range
        liked = low + DEFAULT_LIKED_SHARE * (high - low)
        if not settings.scale and len(ordinary_ratings := ratings[ratings != settings.never_again_code]):
            # The highest thousandth is ignored, so that one 50 among thousands of stars does not make 5 a poor rating.
            index = len(ordinary_ratings) - 1 - len(ordinary_ratings) // _RATINGS_PER_OUTLIER
            robust_high = float(np.partition(ordinary_ratings, index)[index])
            liked = low + DEFAULT_LIKED_SHARE * (robust_high - low)
            low = float(ordinary_ratings.min())
            high = float(ordinary_ratings.max())
        return cls(low, high, liked if settings.liked is None else settings.liked)

    def replace_never_again(self, ratings: np.ndarray, settings: RatingsSettings) -> np.ndarray:
        """Return `ratings` with each "never again" replaced by the lowest rating."""
        return np.where(ratings == settings.never_again_code, self.low, ratings)
