"""Connects one category's graph to the engine, and retrains the category's segments."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec
import numpy as np

from ....models.ads.scores.category_graph import CategoryGraph
from ....models.ads.scores.output_columns import USER_SCORE_DIGITS, build_advertiser_columns, build_item_columns
from ....models.ads.segment_record import get_record_key
from ....models.ads.segments.pair_dataset import PairDataset
from ....models.ads.segments.scope_records import iter_scope_records
from ....models.ads.settings import AdsSettings
from ....models.columnar.frame import Frame
from ....models.protocol import RefreshStage
from ....models.schema.event_window import EventWindow
from ....models.schema.timestamp_parser import format_timestamps
from ....models.stats.rounding import round_significant
from ....state.store import Records
from ...config.settings import Settings
from ...engine.output_emitter import FieldValues, OutputEmitter, encode_key
from .events import AD_EVENTS
from .line_item_emitters import QualifiedKeyEmitter, build_plain_key_emitter
from .outputs import ADVERTISER_SCORES, USER_SCORES

_SCORE_DIGITS = 6  # Significant digits of the scores of line items and advertisers.


class AdsProcessor:
    """The Processor of the category `scope`."""

    def __init__(self, scope: str, settings: Settings) -> None:
        self.graph = graph = CategoryGraph(settings.get_section(AdsSettings).resolve_for_scope(scope))
        self.event_logs = {AD_EVENTS.topic: graph.event_log}
        self.subject_ids = {"user": graph.users}
        self.refresh_stages: tuple[RefreshStage, ...] = (graph.prepare_heavy_user_refresh, graph.prepare_refresh)
        get_user_values = partial(_build_user_values, graph)
        get_item_values = partial(_build_rounded_values, build_item_columns, graph)
        get_advertiser_values = partial(_build_rounded_values, build_advertiser_columns, graph)
        self._qualified_key_emitter = QualifiedKeyEmitter(scope, graph, get_item_values)
        self.emitters: tuple[OutputEmitter, ...] = (
            OutputEmitter(USER_SCORES, scope, graph.converters, get_user_values, {"last_ts": format_timestamps}),
            build_plain_key_emitter(scope, graph, get_item_values),
            self._qualified_key_emitter,
            OutputEmitter(ADVERTISER_SCORES, scope, graph.advertisers, get_advertiser_values),
        )

    def add_events(self, topic: str, frame: Frame) -> None:
        self.graph.add_events(frame)

    def build_frame(self, topic: str, groups: np.ndarray, events: np.ndarray) -> Frame:
        return self.graph.build_frame(groups, events)

    def update_scores(self) -> Iterable[np.ndarray]:
        return (
            self.graph.update_scores(),
            np.arange(len(self.graph.items.ids)),
            self._qualified_key_emitter.list_changed_codes(),
            np.arange(len(self.graph.advertisers)),
        )


def train_segments(
    category: str, scan_topic: Callable[[str], Iterator[Frame]], window: EventWindow, settings: Settings
) -> Records:
    """Return the `segments` records of `category`, its advertisers and their line items."""
    category_settings = settings.get_section(AdsSettings).resolve_for_scope(category)
    dataset = PairDataset.from_frames(category, partial(scan_topic, AD_EVENTS.topic), window, category_settings)
    return {encode_key(get_record_key(record)): msgspec.json.encode(record) for record in iter_scope_records(dataset)}


def _build_user_values(graph: CategoryGraph, codes: np.ndarray) -> FieldValues:
    converters = graph.converter_scores.rows
    scores = converters["score"][codes]
    return scores > 0, {"score": round_significant(scores, USER_SCORE_DIGITS), "last_ts": converters["last_ts"][codes]}


def _build_rounded_values(
    build_columns: Callable[[CategoryGraph, np.ndarray], FieldValues], graph: CategoryGraph, codes: np.ndarray
) -> FieldValues:
    has_record, columns = build_columns(graph, codes)
    return has_record, columns | {"score": round_significant(columns["score"], _SCORE_DIGITS)}
