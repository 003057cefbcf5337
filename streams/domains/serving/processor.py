"""Connects one placement's model to the engine, and retrains its logit."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec
import numpy as np

from ....models.columnar.frame import Frame
from ....models.fairness.policy import FeaturePolicy
from ....models.protocol import RefreshStage
from ....models.schema.event_window import EventWindow
from ....models.serving.logit import fit_logit
from ....models.serving.placement import Placement
from ....models.serving.recent_displays import load_recent_displays
from ....models.serving.settings import ServingSettings
from ....models.stats.rounding import round_significant
from ....state.store import Records
from ...config.settings import Settings
from ...engine.output_emitter import FieldValues, OutputEmitter, encode_key
from .events import DISPLAYS
from .outputs import CLICK_MODELS, ITEM_SCORES, LOGIT_MODEL_NAME

_CLICK_RATE_DIGITS = 6


class ServingProcessor:
    """The `Processor` of one placement."""

    def __init__(self, scope: str, settings: Settings) -> None:
        self.placement = Placement(scope, settings.get_section(ServingSettings))
        display_log = self.placement.display_log
        self.event_logs = {DISPLAYS.topic: display_log.event_log}
        self.subject_ids = {"user": display_log.user_ids}
        self.refresh_stages: tuple[RefreshStage, ...] = (self.placement.prepare_refresh,)
        self.emitters: tuple[OutputEmitter, ...] = (
            OutputEmitter(ITEM_SCORES, scope, display_log.item_ids, partial(_get_item_fields, self.placement)),
        )

    def add_events(self, topic: str, frame: Frame) -> None:
        """Append the display records in `frame`."""
        self.placement.display_log.add_events(frame)

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the display log back to a frame."""
        return self.placement.display_log.build_frame(events)

    def update_scores(self) -> Iterable[np.ndarray]:
        """Learn from the new records, and return the codes of their items."""
        return (self.placement.update_scores(),)


def retrain_logit(
    scope: str, scan_events: Callable[[str], Iterator[Frame]], window: EventWindow, settings: Settings
) -> Records:
    """Fit the logit to the placement's newest displays. Return its `click-models` record, or none without displays."""
    display_log, displays = load_recent_displays(partial(scan_events, DISPLAYS.topic))
    if not len(displays.records):
        return {}
    placement_settings = settings.get_section(ServingSettings).resolve_for_scope(scope)
    logit = fit_logit(display_log, displays, placement_settings, FeaturePolicy(scope, placement_settings))
    record = CLICK_MODELS.record_type(scope, LOGIT_MODEL_NAME, *msgspec.structs.astuple(logit))
    return {encode_key((scope, LOGIT_MODEL_NAME)): msgspec.json.encode(record)}


def _get_item_fields(placement: Placement, item_codes: np.ndarray) -> FieldValues:
    has_displays, columns = placement.get_item_scores(item_codes)
    return has_displays, columns | {"ctr": round_significant(np.ascontiguousarray(columns["ctr"]), _CLICK_RATE_DIGITS)}
