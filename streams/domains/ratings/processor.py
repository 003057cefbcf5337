"""Connects one catalog's model to the engine."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import numpy as np

from ....models.columnar.frame import Frame
from ....models.columnar.string_column import StringColumn
from ....models.protocol import RefreshStage
from ....models.ratings.catalog import RatingCatalog
from ....models.ratings.output_records import Recommended
from ....models.ratings.settings import RatingsSettings
from ...config.settings import Settings
from ...engine.output_emitter import FieldValues, OutputEmitter
from .events import RATING_EVENTS
from .outputs import ITEM_RECOMMENDATIONS


class RatingsProcessor:
    """The `Processor` of one catalog."""

    def __init__(self, scope: str, settings: Settings) -> None:
        self.catalog = RatingCatalog(settings.get_section(RatingsSettings))
        rating_log = self.catalog.rating_log
        self.event_logs = {RATING_EVENTS.topic: rating_log.event_log}
        self.subject_ids = {"user": rating_log.user_ids}
        self.refresh_stages: tuple[RefreshStage, ...] = (self.catalog.prepare_refresh,)
        get_fields = partial(_get_user_fields, self.catalog)
        formatters = {"items": partial(_format_recommendations, self.catalog)}
        self.emitters: tuple[OutputEmitter, ...] = (
            OutputEmitter(ITEM_RECOMMENDATIONS, scope, rating_log.user_ids, get_fields, formatters),
        )

    def add_events(self, topic: str, frame: Frame) -> None:
        """Append the ratings in `frame`."""
        self.catalog.add_events(frame)

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the rating log, whose groups are user codes, back to a frame."""
        return self.catalog.rating_log.build_frame(groups, events)

    def update_scores(self) -> Iterable[np.ndarray]:
        """Learn the new ratings, and return the codes of their users."""
        return (self.catalog.update_scores(),)


def _get_user_fields(catalog: RatingCatalog, user_codes: np.ndarray) -> FieldValues:
    """Return the users' fields as numbers.

    `items` holds the user code, which `_format_recommendations` expands. The unpublished `items_hash` makes the emitter
    notice a changed list.
    """
    rows = catalog.recommendations.take(user_codes)
    row_hashes = StringColumn(rows.view(np.uint8), np.arange(len(user_codes) + 1) * rows.itemsize).compute_hashes()
    rating_counts = catalog.rating_log.rating_counts.rows[user_codes]
    return rating_counts > 0, {"items": user_codes, "items_hash": row_hashes, "ratings": rating_counts}


def _format_recommendations(catalog: RatingCatalog, user_codes: np.ndarray) -> list[list[Recommended]]:
    rows = catalog.recommendations.take(user_codes)
    is_listed = rows["items"] >= 0
    item_ids = catalog.rating_log.item_ids.strings[rows["items"][is_listed]].tolist()
    items = list(map(Recommended, item_ids, rows["ratings"][is_listed].tolist(), strict=True))
    return [items[start:stop] for start, stop in pairwise([0, *is_listed.sum(axis=1).cumsum().tolist()])]
