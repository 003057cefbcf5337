"""A catalog's current ratings as training data that is independent of their order of arrival."""

from typing import NamedTuple

import numpy as np

from ..columnar.string_column import StringColumn
from ..schema.fields import MICROS_PER_UNIT
from .rating_log import RatingIndex
from .scale import RatingScale, is_accepted_rating
from .settings import RatingsSettings


class RatingDataset(NamedTuple):
    """Ratings in order of (ts, user, item). Users and items are indexed in order of id.

    Attributes:
        ratings: The ratings, with "never again" replaced by the lowest rating of `scale`.
        user_codes: By user index, the user's code in the rating log.
        item_codes: By item index, the item's code in the rating log.
        item_seeds: By item index, a hash of the item's id.
    """

    ts: np.ndarray
    user_indexes: np.ndarray
    item_indexes: np.ndarray
    ratings: np.ndarray
    user_codes: np.ndarray
    item_codes: np.ndarray
    item_seeds: np.ndarray
    scale: RatingScale

    @classmethod
    def from_index(
        cls, index: RatingIndex, user_ids: StringColumn, item_ids: StringColumn, settings: RatingsSettings
    ) -> RatingDataset:
        """Return the current ratings of `index`, without those that `settings` no longer accept."""
        is_included = np.zeros(len(index.events), bool)
        is_included[index.slots] = True
        is_included[0] = False  # Empty slots refer to the unused row 0.
        is_included &= is_accepted_rating(index.events["rating"] / MICROS_PER_UNIT, settings)
        events = index.events.take(is_included.nonzero()[0])
        user_codes = user_ids.argsort_codes(np.arange(len(user_ids)))
        item_codes = item_ids.argsort_codes(np.arange(len(item_ids)))
        user_indexes = user_codes.argsort()[events["user"]]
        item_indexes = item_codes.argsort()[events["item"]]
        order = _sort_by_time(events["ts"].copy(), user_indexes << 32 | item_indexes)
        ratings = events["rating"][order] / MICROS_PER_UNIT
        scale = RatingScale.from_ratings(ratings, settings)
        return cls(
            ts=events["ts"][order],
            user_indexes=user_indexes[order],
            item_indexes=item_indexes[order],
            ratings=scale.replace_never_again(ratings, settings),
            user_codes=user_codes,
            item_codes=item_codes,
            item_seeds=item_ids.compute_hashes()[item_codes],
            scale=scale,
        )

    @property
    def rating_count(self) -> int:
        """The number of rows."""
        return len(self.ts)

    def select_rows(self, rows: slice) -> RatingDataset:
        """Return the ratings at `rows`, with the same user and item indexes."""
        return self._replace(
            ts=self.ts[rows],
            user_indexes=self.user_indexes[rows],
            item_indexes=self.item_indexes[rows],
            ratings=self.ratings[rows],
        )

    def compute_moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation by which ratings are standardized. The latter is never 0."""
        if not self.rating_count:
            return (self.scale.low + self.scale.high) / 2, 1.0
        deviation = float(self.ratings.std())
        return float(self.ratings.mean()), deviation if deviation > 1e-9 else 1.0


def _sort_by_time(ts: np.ndarray, pair_keys: np.ndarray) -> np.ndarray:
    """Return the order of (ts, pair key). Ratings mostly arrive in time order, so only ties are sorted by both keys."""
    order = ts.argsort(kind="stable")
    equals_next = np.diff(ts[order]) == 0
    is_tied = (np.append(equals_next, False) | np.append(False, equals_next))[: len(ts)]
    tied_rows = order[is_tied]
    order[is_tied] = tied_rows[np.lexsort((pair_keys[tied_rows], ts[tied_rows]))]
    return order
