"""The progress of a shard's restore, for the status route, the log, the metrics and the watchdog."""

import logging
import time
from typing import Literal, TypedDict

from ..monitoring import metrics

_LOG_INTERVAL_SECONDS = 10

logger = logging.getLogger(__name__)

RestoreStage = Literal["fencing", "copying", "loading", "publishing"]


# One entry of `restoring` in the status. A docstring would appear in the OpenAPI document.
class RestoreStatus(TypedDict):
    shard: int
    stage: RestoreStage
    done: int
    total: int | None


class RestoreTracker:
    """Counts offsets while a shard is copied from Kafka, and events while it is loaded into memory."""

    def __init__(self, shard_index: int) -> None:
        self.step_count = 0
        """Grows with any progress, in any stage."""
        self._shard_index = shard_index
        self._stage: RestoreStage = "fencing"
        self._completed_count = 0
        self._total_count: int | None = None
        self._last_log_time = time.monotonic()

    def begin_stage(self, stage: RestoreStage, total_count: int | None = None) -> None:
        """Start counting from 0 for `stage`, which ends at `total_count` if that is known."""
        self._stage = stage
        self._completed_count = 0
        self._total_count = total_count

    def record_progress(self, count: int) -> None:
        """Add `count` offsets or events to the current stage. A `count` of 0 is still progress for the watchdog."""
        self._completed_count += count
        self.step_count += 1
        metrics.RESTORED.labels(self._stage).inc(count)
        if time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            progress = f"{self._completed_count:,}"
            if self._total_count:
                progress += f" of {self._total_count:,}"
            logger.info("shard %d is %s: %s", self._shard_index, self._stage, progress, extra=self.get_status())

    def get_status(self) -> RestoreStatus:
        """Return the current stage and its progress."""
        return {
            "shard": self._shard_index,
            "stage": self._stage,
            "done": self._completed_count,
            "total": self._total_count,
        }
