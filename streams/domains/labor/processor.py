"""Connects one market's models to the engine."""

from collections.abc import Iterable

import numpy as np

from ....models.columnar.frame import Frame
from ....models.labor.market import Market
from ....models.labor.settings import LaborSettings
from ....models.protocol import RefreshStage
from ...config.settings import Settings
from .events import APPLICATIONS, REVIEWS
from .outputs import create_emitters


class LaborProcessor:
    """The `Processor` of one market."""

    def __init__(self, scope: str, settings: Settings) -> None:
        self.market = Market(settings.get_section(LaborSettings))
        self._models_by_topic = {APPLICATIONS.topic: self.market, REVIEWS.topic: self.market.reviews}
        self.event_logs = {topic: model.event_log for topic, model in self._models_by_topic.items()}
        self.subject_ids = {"worker": self.market.worker_ids, "employer": self.market.employer_ids}
        self.refresh_stages: tuple[RefreshStage, ...] = (self.market.prepare_refresh,)
        self.emitters = create_emitters(scope, self.market)

    def add_events(self, topic: str, frame: Frame) -> None:
        """Append applications or reviews."""
        self._models_by_topic[topic].add_events(frame)

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        """Convert log rows to a frame. `groups` holds job codes for applications, and worker codes for reviews."""
        return self._models_by_topic[topic].build_frame(groups, events)

    def update_scores(self) -> Iterable[np.ndarray]:
        """Rescore the jobs and workers with new events, and return each emitter's changed codes."""
        return self.market.update_scores()
