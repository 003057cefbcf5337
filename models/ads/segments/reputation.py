"""Reputation as a feature: the user's score before the UTC day of a pair's first event."""

from collections.abc import Iterable

import numpy as np

from ...columnar.frame import DAY_MS, Frame, take_rows
from ...stats.rounding import round_significant
from ..scores.category_graph import CategoryGraph
from ..scores.output_columns import USER_SCORE_DIGITS
from .feature_column import FeatureColumn
from .pairs import CategoryPairs

_MIN_CONVERSION_RATIO = 1.2
_MIN_STANDARD_DEVIATIONS = 3.0


def choose_reputation_name(features: Iterable[str]) -> str:
    """Return a name for the reputation feature that differs from all `features`, ignoring case."""
    existing_names = {feature.lower() for feature in features}
    name = "reputation"
    while name in existing_names:
        name = f"marketrank_{name}"
    return name


def build_reputation_column(graph: CategoryGraph, pairs: CategoryPairs) -> FeatureColumn:
    """Return each pair's reputation, rounded as in `user-scores`."""
    rows = pairs.rows
    converted = rows[rows["has_conversion"]]
    first_conversion_days = np.full(len(graph.users), np.iinfo(np.int64).max)
    np.minimum.at(first_conversion_days, converted["user"], converted["converted_ts"] // DAY_MS)
    # Any other pair has a reputation of 0.
    indices = (rows["first_ts"] // DAY_MS > first_conversion_days[rows["user"]]).nonzero()[0]
    scores = _replay_scores(graph, _gather_history(graph, pairs), rows[indices]) if len(indices) else np.zeros(0)
    values, value_indices = np.unique(round_significant(scores, USER_SCORE_DIGITS), return_inverse=True)
    distinct = FeatureColumn.from_strings(["0.0", *map(repr, values.tolist())])
    codes = np.full(len(rows), distinct.codes[0], np.min_scalar_type(len(distinct.values)))
    codes[indices] = distinct.codes[1:][value_indices]
    return FeatureColumn(codes, distinct.values)


def is_reputation_informative(
    has_reputation: np.ndarray, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> bool:
    """Return whether the `rows` with a reputation convert significantly more or less than `scores` predicts.

    Reputation correlates with the features, and becomes more frequent towards the end of the window. The expected
    conversions are therefore scaled to each day's total. The observed ones must differ from them by a factor of
    _MIN_CONVERSION_RATIO, plus _MIN_STANDARD_DEVIATIONS.
    """
    day_indices = np.unique(rows["first_ts"] // DAY_MS, return_inverse=True)[1]
    observed = weights * labels
    expected = weights * scores
    expected *= (np.bincount(day_indices, observed) / np.bincount(day_indices, expected))[day_indices]
    user_indices = np.diff(rows["user"][has_reputation], prepend=-1).astype(bool).cumsum()
    for sign, ratio in ((1, _MIN_CONVERSION_RATIO), (-1, 1 / _MIN_CONVERSION_RATIO)):
        excess = np.bincount(user_indices, observed[has_reputation] - ratio * expected[has_reputation])
        variance = max(float(np.square(excess).sum()), ratio * float(expected[has_reputation].sum()))
        if sign * excess.sum() > _MIN_STANDARD_DEVIATIONS * variance**0.5:
            return True
    return False


def _gather_history(graph: CategoryGraph, pairs: CategoryPairs) -> Frame:
    """Return the events that past scores depend on, sorted by `ts`.

    They are those of the converters and of each line item's earliest user, because the number of line items sets the
    damping. Each copy of a conversion keeps its own `ts`, so that a correction cannot leak into an earlier score.
    """
    rows = pairs.rows
    days = rows["first_ts"] // DAY_MS
    first_days = np.full(len(graph.items), days.max())
    np.minimum.at(first_days, rows["item"], days)
    first_day_rows = rows[days == first_days[rows["item"]]]
    earliest_users = first_day_rows["user"][np.unique(first_day_rows["item"], return_index=True)[1]]
    users = np.union1d(rows["user"][rows["has_conversion"]], earliest_users)
    groups = graph.event_log.gather_groups(graph.event_log.groups.rows["head"][users])
    indices = pairs.is_in_history[groups.positions - 1].nonzero()[0]
    indices = indices[groups.events["ts"][indices].argsort()]
    return graph.build_frame(groups.repeat_per_event(users)[indices], groups.events[indices])


def _replay_scores(graph: CategoryGraph, history: Frame, rows: np.ndarray) -> np.ndarray:
    """Replay `history` day by day into a new graph, and return each row's user score at the start of its day."""
    days = rows["first_ts"] // DAY_MS
    order = days.argsort()
    scores = np.zeros(len(rows))
    past_graph = CategoryGraph(graph.settings)
    replayed_count = 0
    for indices in np.split(order, np.diff(days[order]).nonzero()[0] + 1):
        stop = int(history["ts"].searchsorted(days[indices[0]] * DAY_MS))
        if stop > replayed_count:
            past_graph.add_events(take_rows(history, slice(replayed_count, stop)))
            past_graph.refresh_scores()
            replayed_count = stop
        codes = past_graph.converters.find_codes(graph.users.strings[rows["user"][indices]])
        scores[indices[codes >= 0]] = past_graph.converter_scores.rows["score"][codes[codes >= 0]]
    return scores
