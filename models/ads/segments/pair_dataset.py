"""A scope's (user, line item) pairs with their features and labels: the data that rules are learned and tested on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from ...columnar.frame import HOUR_MS, Frame
from ...fairness.exclusion import MAX_EXCLUSIONS, Exclusion
from ...fairness.policy import FeaturePolicy
from ...fairness.screening import Screening
from ...schema.event_window import EventWindow
from ..events import HASHED_FIELDS
from ..scores.category_graph import CategoryGraph
from ..settings import AdsSettings
from .feature_column import FeatureColumn
from .feature_encoding import Encoder, fit_numeric_encoding, is_flag, select_encoder
from .feature_screening import find_rows_with_levels, screen_columns, screen_names
from .feature_table import AdFeatureTable
from .pairs import build_pairs, estimate_horizon_ms
from .reputation import build_reputation_column, choose_reputation_name
from .rules import Rule, find_first_matching_rule

MAX_FEATURES = 200

FrameScanner = Callable[[], Iterable[Frame]]
"""Returns the events in a category's window, in the same order on every call."""


class CategoryContext(NamedTuple):
    """The state that all scopes of a category share.

    `encoders` has an entry for each feature that rules may use. `has_barred_level` is a mask over the category's pairs.
    """

    name: str
    graph: CategoryGraph
    settings: AdsSettings
    window: EventWindow
    encoders: dict[str, Encoder]
    flag_features: set[str]
    exclusions: list[Exclusion]
    has_barred_level: np.ndarray
    reputation_feature: str


@dataclass(frozen=True, eq=False)
class PairDataset:
    """The pairs of a category, an advertiser or a line item.

    `rows` has dtype PAIR and is sorted by (user, line item). `columns` covers the whole category, and `column_indices`
    gives each row's index in them.
    """

    context: CategoryContext
    rows: np.ndarray
    column_indices: np.ndarray
    columns: dict[str, FeatureColumn]
    horizon_ms: int = 0

    @classmethod
    def from_frames(
        cls, name: str, scan_frames: FrameScanner, window: EventWindow, settings: AdsSettings
    ) -> PairDataset:
        """Build the dataset of the category `name`. `settings` must be resolved for that category.

        Calls `scan_frames` once, and a second time only if events tie for being the first of a pair.
        """
        graph = CategoryGraph(settings)
        features = AdFeatureTable()
        for frame in scan_frames():
            graph.add_events(frame | {field: frame[field].compute_hashes() for field in HASHED_FIELDS})
            features.add_objects(frame["features"])
        graph.refresh_scores()
        pairs = build_pairs(graph, _scan_lazily(scan_frames), settings.min_reach)

        event_counts = features.count_presence(pairs.has_counted_features)
        policy = FeaturePolicy(name, settings)
        name_exclusions = screen_names(event_counts, policy)
        by_frequency = sorted(event_counts, key=lambda feature: (-event_counts[feature], feature))
        candidates = [feature for feature in by_frequency if feature not in name_exclusions][:MAX_FEATURES]
        reported = [feature for feature in by_frequency if feature in name_exclusions][:MAX_EXCLUSIONS]
        columns = features.build_columns(candidates + reported, pairs.rows["event_index"], pairs.has_counted_features)
        screening = screen_columns(columns, pairs.rows, policy)
        exclusions = [name_exclusions[feature] for feature in reported]
        exclusions += [exclusion for exclusion in screening.all_exclusions if exclusion.feature not in name_exclusions]
        rare_levels = {feature: rare.levels for feature, rare in screening.rare_levels.items()}
        has_barred_level = find_rows_with_levels(columns, rare_levels, len(pairs.rows))

        usable = sorted(set(candidates) - screening.excluded_features)
        encoders = {feature: _select_encoder(feature, columns[feature], policy, screening) for feature in usable}
        reputation_feature = choose_reputation_name(event_counts)
        if settings.reputation:
            columns[reputation_feature] = build_reputation_column(graph, pairs)
            encoders[reputation_feature] = fit_numeric_encoding
        flag_features = {feature for feature in usable if is_flag(columns[feature])}
        context = CategoryContext(
            name, graph, settings, window, encoders, flag_features, exclusions, has_barred_level, reputation_feature
        )
        return cls(context, pairs.rows, np.arange(len(pairs.rows)), columns).recompute_horizon()

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, indices: np.ndarray) -> PairDataset:
        """Return the dataset of the rows at `indices`, which must be ascending. It keeps `horizon_ms`."""
        return replace(self, rows=self.rows.take(indices), column_indices=self.column_indices[indices])

    def group_rows_by(self, field: Literal["advertiser", "item"]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each distinct code in `field` with the indices of its rows."""
        if not len(self):
            return
        codes = self.rows[field]
        order = codes.argsort(kind="stable")
        for indices in np.split(order, np.diff(codes[order]).nonzero()[0] + 1):
            yield int(codes[indices[0]]), indices

    def recompute_horizon(self) -> PairDataset:
        """Return a copy whose horizon is `settings.horizon_hours` or, if that is None, estimated from `rows`."""
        hours = self.context.settings.horizon_hours
        return replace(self, horizon_ms=estimate_horizon_ms(self.rows) if hours is None else round(hours * HOUR_MS))

    def get_column(self, feature: str) -> FeatureColumn:
        """Return the values of `feature` for `rows`. An unknown feature is missing in every row."""
        if feature in self.columns:
            return self.columns[feature][self.column_indices]
        return FeatureColumn.from_strings([""])[np.zeros_like(self.column_indices)]

    def match_rules(self, rules: Sequence[Rule]) -> np.ndarray:
        """Return, for each row, the index of the first of `rules` that it matches, or -1."""
        features = {condition.feature for rule in rules for condition in rule}
        return find_first_matching_rule(rules, {feature: self.get_column(feature) for feature in features}, len(self))

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """Mask of the pairs that begin with an impression or a click, and whose horizon has elapsed."""
        has_elapsed = self.rows["first_ts"] + self.horizon_ms <= self.context.window.stream_time_ms
        return self.rows["starts_with_exposure"] & has_elapsed

    @property
    def is_training(self) -> np.ndarray:
        """Mask of the labelled pairs that rules are learned from. A pair with a barred level must affect no rule."""
        return self.is_labelled & ~self.rows["is_held_out"] & ~self.context.has_barred_level[self.column_indices]

    @property
    def is_tested(self) -> np.ndarray:
        """Mask of the labelled pairs of held-out users."""
        return self.is_labelled & self.rows["is_held_out"]

    @cached_property
    def labels(self) -> np.ndarray:
        """Mask of the labelled pairs that convert within the horizon."""
        return self.is_labelled & (self.rows["converted_ts"] <= self.rows["first_ts"] + self.horizon_ms)


def _scan_lazily(scan_frames: FrameScanner) -> Iterator[Frame]:
    """Defer the call of `scan_frames` until the first frame is requested."""
    yield from scan_frames()


def _select_encoder(feature: str, column: FeatureColumn, policy: FeaturePolicy, screening: Screening) -> Encoder:
    """The screening samples infrequent levels, but a line item's rules can name any, so each is checked when named."""
    rare = screening.rare_levels.get(feature)
    return select_encoder(column, partial(policy.is_barred_level, feature), rare.share if rare else 0.0)
