"""The input of the ratings domain: users' ratings of items."""

from ....models.columnar.frame import Frame
from ....models.ratings.events import RATING_FIELDS, reject_off_scale_ratings
from ....models.ratings.settings import RatingsSettings
from ...config.settings import Settings
from ...inputs.event_kind import EventKind, RejectRows


def _check_scale(frame: Frame, reject_rows: RejectRows, settings: Settings) -> None:
    reject_off_scale_ratings(frame, reject_rows, settings.get_section(RatingsSettings))


RATING_EVENTS = EventKind(
    "ratings",
    RATING_FIELDS,
    scope_field="catalog",
    erasure_fields={"user": "user_id"},
    check_with_settings=_check_scale,
)
