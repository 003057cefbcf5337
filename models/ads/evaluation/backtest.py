"""One category's backtest: learn rules from the events before a cutoff, and test them on the later pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from ...columnar.frame import HOUR_MS, Frame, take_rows
from ...schema.timestamp_parser import format_timestamps
from ..lending import look_up
from ..segment_record import ScopeRecord, get_record_key
from ..segments.pair_dataset import PairDataset
from ..segments.reference_rates import compute_category_references
from ..segments.scope_records import iter_scope_records
from ..segments.segmentation import LearnedRules, learn_rules, measure_rules
from ..segments.training_sample import SegmentTrainingSample
from ..targeting import parse_rules

PREDICTION_FIELDS = (
    "category",
    "advertiser_id",
    "line_item_id",
    "user_id",
    "ts",
    "source",
    "verdict",
    "rule",
    "rate",
    "converted",
)

_TRAINING_SHARE = 2 / 3
_MAX_HORIZON_SHARE = 1 / 3
_COLD_START_FOLD_COUNT = 5

# The segment that a record assigns to a pair, or -1, and that segment's published statistics.
_PREDICTION = np.dtype(
    [("segment_index", "i1"), ("is_target", "?"), ("is_avoided", "?"), ("score", "f8"), ("rate", "f8"), ("lift", "f8")]
)
_NO_SEGMENT = (-1, False, False, 1.0, np.nan, np.nan)


class CategoryBacktest(NamedTuple):
    """`item_records` is keyed by line item code in `test`. `predictions` has a row per test pair, by method.

    The methods `rules`, `without_reputation`, `literal` and `boosted` are trained on the whole category. `served` and
    `served_without_reputation` use each line item's record. `cold_start` is trained without the pair's advertiser or
    line item, whichever `cold_start_unit` names.
    """

    training: PairDataset
    test: PairDataset
    rules: LearnedRules
    category_record: ScopeRecord
    item_records: dict[int, ScopeRecord]
    predictions: dict[str, np.ndarray]
    cold_start_unit: str | None

    def iter_predictions(self) -> Iterator[tuple[Any, ...]]:
        """Yield the PREDICTION_FIELDS of each test pair."""
        graph = self.test.context.graph
        rows = self.test.rows
        for *key, item, segment_index, is_converted in zip(
            graph.advertisers.strings[rows["advertiser"]].tolist(),
            graph.items.strings[rows["item"]].tolist(),
            graph.users.strings[rows["user"]].tolist(),
            format_timestamps(rows["first_ts"]),
            rows["item"].tolist(),
            self.predictions["served"]["segment_index"].tolist(),
            self.test.labels.tolist(),
            strict=True,
        ):
            record = self.item_records[item]
            segment = record["segments"][segment_index] if segment_index >= 0 else {}
            segment_fields = map(segment.get, ("verdict", "text", "rate"))
            yield self.test.context.name, *key, record["source"], *segment_fields, int(is_converted)


class _ServedRecords(NamedTuple):
    """The records that look-ups return after training, and their predictions for the test pairs."""

    category_record: ScopeRecord
    item_records: dict[int, ScopeRecord]
    category_predictions: np.ndarray
    item_predictions: np.ndarray


def run_backtest(dataset: PairDataset, frames: list[Frame]) -> CategoryBacktest | str:
    """Backtest the category in `dataset`, which was built from `frames`. If that is impossible, return the reason."""
    start_times_ms = dataset.rows["first_ts"][dataset.rows["starts_with_exposure"]]
    if not len(start_times_ms) or start_times_ms.min() == start_times_ms.max():
        return "its impressions and clicks do not spread over time"
    first_ms = int(start_times_ms.min())
    cutoff_ms = max(int(np.quantile(start_times_ms, _TRAINING_SHARE, method="inverted_cdf")), first_ms + 1)
    shorter_period_ms = min(cutoff_ms - first_ms, dataset.context.window.stream_time_ms - cutoff_ms)
    training = _build_training_set(dataset, frames, cutoff_ms, shorter_period_ms)
    test = _build_test_set(dataset, training, cutoff_ms)
    if (rules := learn_rules(training)).reason:
        return f"before {format_timestamp(cutoff_ms)[:10]}, {rules.reason}"
    if not test.labels.any():
        return f"none of the {len(test):,} later pairs that are as old as the horizon converts"

    served = without_reputation = _serve_records(training, test, rules)
    if any(record["reputation_feature"] for record in (served.category_record, *served.item_records.values())):
        without_reputation = _serve_records(_drop_reputation(training), test)
    predictions = {
        "rules": served.category_predictions,
        "served": served.item_predictions,
        "without_reputation": without_reputation.category_predictions,
        "served_without_reputation": without_reputation.item_predictions,
        "literal": _predict_with_record(_learn_category_record(_override_settings(training, literal=True)), test),
        "boosted": _predict_with_boosting(training, test),
    }
    unit, predictions["cold_start"] = _predict_cold_start(training, test)
    return CategoryBacktest(training, test, rules, served.category_record, served.item_records, predictions, unit)


def format_timestamp(timestamp_ms: int) -> str:
    """Return `timestamp_ms` in ISO 8601."""
    return str(format_timestamps(np.array([timestamp_ms]))[0])


def _build_training_set(
    dataset: PairDataset, frames: list[Frame], cutoff_ms: int, shorter_period_ms: int
) -> PairDataset:
    """Return the pairs of the events before `cutoff_ms`.

    A pair has no label until the horizon has elapsed, so an estimated horizon is capped at a share of
    `shorter_period_ms`, the shorter of the training and the test period.
    """
    context = dataset.context
    frames = [take_rows(frame, (frame["ts"] < cutoff_ms).nonzero()[0]) for frame in frames]
    frames = [frame for frame in frames if len(frame["ts"])]
    window = context.window._replace(stream_time_ms=cutoff_ms - 1)
    training = PairDataset.from_frames(context.name, frames.copy, window, context.settings)
    training = _override_settings(training, literal=False)
    if context.settings.horizon_hours is None:
        horizon_ms = min(training.horizon_ms, _MAX_HORIZON_SHARE * shorter_period_ms)
        return _override_settings(training, horizon_hours=horizon_ms / HOUR_MS)
    return training


def _build_test_set(dataset: PairDataset, training: PairDataset, cutoff_ms: int) -> PairDataset:
    """Return the pairs that start at or after `cutoff_ms`, and have a label under the horizon of `training`."""
    test = replace(dataset, horizon_ms=training.horizon_ms)
    test = test.select_rows((test.is_labelled & (test.rows["first_ts"] >= cutoff_ms)).nonzero()[0])
    if not training.context.settings.reputation:
        return test
    # The two sets name the reputation differently if a feature with that name first appears after the cutoff.
    reputation = dataset.columns[dataset.context.reputation_feature]
    return replace(test, columns=dataset.columns | {training.context.reputation_feature: reputation})


def _override_settings(dataset: PairDataset, **overrides: Any) -> PairDataset:
    context = dataset.context._replace(settings=structs.replace(dataset.context.settings, **overrides))
    return replace(dataset, context=context).recompute_horizon()


def _drop_reputation(dataset: PairDataset) -> PairDataset:
    context = dataset.context
    encoders = {name: encoder for name, encoder in context.encoders.items() if name != context.reputation_feature}
    return replace(dataset, context=context._replace(encoders=encoders))


def _learn_category_record(dataset: PairDataset) -> ScopeRecord:
    return measure_rules(dataset, learn_rules(dataset), "category", compute_category_references(dataset)).record


def _predict_with_record(record: ScopeRecord, dataset: PairDataset) -> np.ndarray:
    """Return the _PREDICTION of `record` for each row of `dataset`."""
    by_segment = [
        (
            index,
            segment["verdict"] == "target",
            segment["verdict"] == "avoid",
            segment["tree_value"],
            segment["rate"],
            segment["lift"],
        )
        for index, segment in enumerate(record["segments"])
    ]
    return np.array([*by_segment, _NO_SEGMENT], _PREDICTION)[dataset.match_rules(parse_rules(record))]


def _serve_records(training: PairDataset, test: PairDataset, rules: LearnedRules | None = None) -> _ServedRecords:
    """Learn the records of all scopes from `training`, and apply them to `test` as a look-up would."""
    category = training.context.name
    records = {get_record_key(record): record for record in iter_scope_records(training, rules)}
    advertiser_ids = test.context.graph.advertisers.strings.tolist()
    item_ids = test.context.graph.items.strings.tolist()
    item_records = {}
    item_predictions = np.zeros(len(test), _PREDICTION)
    for item, indices in test.group_rows_by("item"):
        record = look_up(records.get, category, advertiser_ids[test.rows["advertiser"][indices[0]]], item_ids[item])
        assert record
        item_records[item] = record
        item_predictions[indices] = _predict_with_record(record, test.select_rows(indices))
    category_record = records[category, None, None]
    return _ServedRecords(category_record, item_records, _predict_with_record(category_record, test), item_predictions)


def _predict_with_boosting(training: PairDataset, test: PairDataset) -> np.ndarray:
    """Score `test` with scikit-learn's boosting on the rules' sample and codes: roughly an upper bound for rules."""
    sample = SegmentTrainingSample.from_dataset(training)
    features = sample.features + sample.reputation_features
    options: dict[str, Any] = {  # pyright infers too narrow types for these parameters.
        "categorical_features": [feature.encoding.is_nominal for feature in features],
        "early_stopping": False,
    }
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=150,
        max_depth=4,
        min_samples_leaf=50,
        l2_regularization=10,
        random_state=0,
        **options,
    )
    test_codes = [encoding.encode_column(test.get_column(encoding.feature)) for encoding, _ in features]
    predictions = np.zeros(len(test), _PREDICTION)
    with threadpool_limits(1):
        model.fit(np.column_stack([codes for _, codes in features]), sample.dataset.labels)
        predictions["score"] = model.decision_function(np.column_stack(test_codes))
    return predictions


def _predict_cold_start(training: PairDataset, test: PairDataset) -> tuple[str | None, np.ndarray]:
    """Cross-validate by advertiser, or by line item if there is one advertiser. Return the unit and the predictions.

    The unit is None if there is also only one line item.
    """
    predictions = np.zeros(len(test), _PREDICTION)
    for unit, field in (("advertiser", "advertiser"), ("line_item", "item")):
        training_ids = _list_row_ids(training, field)
        test_ids = _list_row_ids(test, field)
        distinct_ids = sorted({*training_ids, *test_ids})
        if len(distinct_ids) < 2:
            continue
        fold_by_id = {id_: index % _COLD_START_FOLD_COUNT for index, id_ in enumerate(distinct_ids)}
        training_folds = np.fromiter(map(fold_by_id.get, training_ids), np.int64)
        test_folds = np.fromiter(map(fold_by_id.get, test_ids), np.int64)
        for fold in np.unique(test_folds):
            record = _learn_category_record(training.select_rows((training_folds != fold).nonzero()[0]))
            indices = (test_folds == fold).nonzero()[0]
            predictions[indices] = _predict_with_record(record, test.select_rows(indices))
        return unit, predictions
    return None, predictions


def _list_row_ids(dataset: PairDataset, field: str) -> list[str]:
    """Return each row's advertiser id or line item id, for the `field` "advertiser" or "item"."""
    graph = dataset.context.graph
    ids = graph.advertisers.strings if field == "advertiser" else graph.items.strings
    return np.array(ids.tolist(), object)[dataset.rows[field]].tolist()
