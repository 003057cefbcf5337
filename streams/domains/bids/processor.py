"""Connects one keyword's model to the engine."""

from collections.abc import Iterable

import numpy as np

from ....models.bids.keyword import Keyword
from ....models.bids.settings import BidsSettings
from ....models.columnar.frame import Frame
from ....models.protocol import RefreshStage
from ...config.settings import Settings
from .events import BID_EVENTS
from .outputs import create_emitters

_NO_CODES = np.zeros(0, np.int64)


class BidsProcessor:
    """The `Processor` of one keyword. It has slots because a deployment may hold very many keywords."""

    __slots__ = ("emitters", "event_logs", "keyword", "refresh_stages", "subject_ids")

    def __init__(self, scope: str, settings: Settings) -> None:
        self.keyword = Keyword(settings.get_section(BidsSettings))
        self.event_logs = {BID_EVENTS.topic: self.keyword.event_log}
        self.subject_ids = {"bidder": self.keyword.bidder_ids}
        self.refresh_stages: tuple[RefreshStage, ...] = (self.keyword.prepare_refresh,)
        self.emitters = create_emitters(scope, self.keyword)

    def add_events(self, topic: str, frame: Frame) -> None:
        """Append bids."""
        self.keyword.add_events(frame)

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        """Convert log rows to a frame. `groups` holds bidder codes."""
        return self.keyword.build_frame(groups, events)

    def update_scores(self) -> Iterable[np.ndarray]:
        """Return no codes for either emitter, because only a refresh changes a keyword's records."""
        return _NO_CODES, _NO_CODES
