"""The ad models as a library: from a data frame or records to scores, segments and a backtest."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ..columnar.frame import Frame
from ..columnar.id_interner import IdInterner
from ..columnar.string_column import StringColumn
from ..schema.event_window import WindowedEvents, warn_outside_window, warn_unmatched_scopes
from ..schema.record_coercion import IdLike, coerce_frame, coerce_id, coerce_id_column, raise_for_rejected_rows
from ..schema.settings import validate_settings
from ..schema.stream_time import NEVER, StreamTime
from ..stats.groups import GroupsLike
from .audit import AdsAudit, AuditedCategory, audit_segments
from .date_only_duplicates import DateOnlyDuplicates
from .evaluation.report_types import AdsReport
from .events import AD_FIELDS, get_time_keys, validate_events
from .lending import look_up
from .scores.category_graph import CategoryGraph
from .scores.output_columns import build_advertiser_columns, build_item_columns
from .segment_record import ScopeKey, ScopeRecord, SegmentEntry, create_empty_record, get_record_key, replace_key
from .segments.pair_dataset import PairDataset
from .segments.scope_records import iter_scope_records
from .settings import AdsSettings
from .targeting import choose, match

if TYPE_CHECKING:
    from .evaluation.backtest import CategoryBacktest


class Ads:
    """Scores and segments for a fixed set of events. They equal what the runtimes publish, but scores are not rounded.

    >>> ad = {"ts": "2026-01-05", "category": "games", "advertiser_id": "acme", "line_item_id": "spring"}
    >>> views = [ad | {"type": "impression", "user_id": n, "os": ["ios", "linux"][n % 2]} for n in range(400)]
    >>> ads = Ads(views + [view | {"type": "conversion"} for view in views[::2]])
    >>> [(segment["text"], segment["verdict"]) for segment in ads.segments("games", "acme", "autumn")["segments"]]
    [('os = ios', 'target'), ('os = linux', 'avoid')]
    >>> [ads.choose("games", "acme", reach=100)[field] for field in ("text", "reach", "rate")]
    ['os = ios', 200, 1.0]
    >>> ads.match("games", features={"os": "ios"})["verdict"], ads.match("games", user_id=7)["verdict"]
    ('target', 'avoid')
    """

    def __init__(self, events: Any, *, settings: AdsSettings | None = None) -> None:
        """`events` is a pandas or polars data frame, or an iterable of mappings, with the fields of `ad-events`.

        Additional columns are features. Raises BadRecordError for invalid data.
        """
        settings = validate_settings(settings or AdsSettings())
        frame = coerce_frame(events, AD_FIELDS)
        self._load_frames([validate_events(frame, raise_for_rejected_rows)] if frame else [], {}, settings)
        warn_outside_window(self.outside_window)
        warn_unmatched_scopes("categories", settings.categories, self.categories)

    @classmethod
    def from_frames(cls, frames: Iterable[Frame], stream_times: Mapping[str, StreamTime], settings: AdsSettings) -> Ads:
        """Build from validated `frames`. `stream_times` has each category's stream time, including erased events."""
        ads = cls.__new__(cls)
        ads._load_frames(frames, stream_times, settings)
        return ads

    @property
    def categories(self) -> list[str]:
        return list(self._frames)

    @property
    def outside_window(self) -> dict[str, int]:
        """The number of events that are older than the window, for each category that has any."""
        return self._events.count_outside()

    @property
    def unattributed_conversions(self) -> dict[str, int]:
        """The number of conversions and refunds that belong to no line item, for each category that has any."""
        return self._count_by_category(lambda category: self._get_graph(category).unattributed_count)

    @property
    def conversion_ties(self) -> dict[str, int]:
        """The number of conversions whose latest copies have one `ts` and different values, by category."""
        return self._count_by_category(lambda category: self._get_graph(category).tie_count)

    @property
    def merged_date_only_rows(self) -> dict[str, int]:
        """The number of rows at midnight UTC without an `event_id` that equal another row, by category."""

        def count_merged(category: str) -> int:
            duplicates = DateOnlyDuplicates()
            for frame in self._frames[category]:
                duplicates.add_events(frame)
            return duplicates.count_merged()

        return self._count_by_category(count_merged)

    def users(self) -> list[dict[str, Any]]:
        """Return the records of `user-scores` without `last_ts`, in order of category and id."""
        records = []
        for category in self._frames:
            graph = self._get_graph(category)
            scores = graph.converter_scores.rows["score"]
            records += _build_records(category, "user_id", graph.converters.strings, scores > 0, {"score": scores})
        return records

    def line_items(self) -> list[dict[str, Any]]:
        """Return the records of `line-item-scores`, in order of category, id and advertiser."""
        records = []
        for category in self._frames:
            graph = self._get_graph(category)
            codes = graph.items.get_sort_ranks().argsort()
            has_record, columns = build_item_columns(graph, codes)
            columns["advertiser_id"] = np.array(graph.advertisers.strings.tolist(), object)[columns["advertiser_id"]]
            records += _build_records(category, "line_item_id", graph.items.strings[codes], has_record, columns)
        return records

    def advertisers(self) -> list[dict[str, Any]]:
        """Return the records of `advertiser-scores`, in order of category and id."""
        records = []
        for category in self._frames:
            graph = self._get_graph(category)
            has_record, columns = build_advertiser_columns(graph, np.arange(len(graph.advertisers)))
            records += _build_records(category, "advertiser_id", graph.advertisers.strings, has_record, columns)
        return records

    def segments(
        self, category: IdLike, advertiser_id: IdLike | None = None, line_item_id: IdLike | None = None
    ) -> ScopeRecord:
        """Return the scope's record of `segments`. An id that is not in the events falls back to its parent scope."""
        return _copy_as_json(self._look_up_record(category, advertiser_id, line_item_id))

    def choose(
        self, category: IdLike, advertiser_id: IdLike | None = None, line_item_id: IdLike | None = None, *, reach: int
    ) -> dict[str, Any]:
        """Return the scope's best segments for `reach` users as one rule, with its expected conversion rate."""
        return choose(self.segments(category, advertiser_id, line_item_id), reach)

    def match(
        self,
        category: IdLike,
        advertiser_id: IdLike | None = None,
        line_item_id: IdLike | None = None,
        *,
        user_id: IdLike | None = None,
        features: Mapping[str, Any] | None = None,
    ) -> SegmentEntry | None:
        """Return the scope's segment that matches `user_id` or `features`, or None.

        With `user_id`, the user's score is the reputation, and `features` defaults to those of the user's newest event
        that has any. Raises ValueError if there are no features.
        """
        record = self._look_up_record(category, advertiser_id, line_item_id)
        reputation = 0.0
        if user_id is not None:
            user = coerce_id_column("user_id", user_id)
            reputation = self._get_graph(record["category"]).get_user_score(user)
            if features is None:
                features = _find_newest_features(self._frames[record["category"]], user)
        if features is None:
            raise ValueError(f"expected features, or the user_id of a user who has some in the window, got {user_id!r}")
        return _copy_as_json(match(record, features, reputation))

    def evaluate(self) -> AdsReport:
        """Return the report of `marketrank evaluate ads --json`. Raises ValueError if no category can be tested."""
        from .evaluation.report import build_report  # scikit-learn takes a second to import.

        return build_report(
            {category: self._get_backtest(category) for category in self._frames},
            expired_event_count=sum(count for name, count in self.outside_window.items() if name in self._frames),
            window_days_for_all=max(map(self._events.count_days_spanned, self._frames), default=0),
        )

    def audit(self, groups: GroupsLike) -> AdsAudit:
        """Return the report of `marketrank audit ads --json`. `groups` is {user_id: {attribute: value}}."""
        return audit_segments(map(AuditedCategory.from_dataset, map(self._get_dataset, self._frames)), groups)

    def predictions(self) -> Iterator[tuple[Any, ...]]:
        """Yield a row for each pair that the backtest tests, with the fields of `backtest.PREDICTION_FIELDS`."""
        for category in self._frames:
            if not isinstance(backtest := self._get_backtest(category), str):
                yield from backtest.iter_predictions()

    def _load_frames(
        self, frames: Iterable[Frame], stream_times: Mapping[str, StreamTime], settings: AdsSettings
    ) -> None:
        self._settings = settings
        self._events = WindowedEvents(
            get_time_keys, lambda category: settings.resolve_for_scope(category).window_days, stream_times
        )
        self._frames = {
            category: category_frames
            for category, category_frames in self._events.add_frames(frames, "category").items()
            if self._events.get_window(category).stream_time_ms > NEVER  # Voids alone do not make a category.
        }
        # Caches by category, filled on first use.
        self._datasets: dict[str, PairDataset] = {}
        self._records: dict[str, _LazyRecords] = {}
        self._backtests: dict[str, CategoryBacktest | str] = {}

    def _count_by_category(self, get_count: Callable[[str], int]) -> dict[str, int]:
        return {category: count for category in self._frames if (count := get_count(category))}

    def _get_dataset(self, category: str) -> PairDataset:
        if category not in self._frames:
            raise ValueError(f"category: expected one of {self.categories}, got {category!r}")
        if category not in self._datasets:
            self._datasets[category] = PairDataset.from_frames(
                category,
                self._frames[category].copy,
                self._events.get_window(category),
                self._settings.resolve_for_scope(category),
            )
        return self._datasets[category]

    def _get_graph(self, category: str) -> CategoryGraph:
        return self._get_dataset(category).context.graph

    def _look_up_record(
        self, category: IdLike, advertiser_id: IdLike | None, line_item_id: IdLike | None
    ) -> ScopeRecord:
        category = coerce_id("category", category)
        key = (
            category,
            None if advertiser_id is None else coerce_id("advertiser_id", advertiser_id),
            None if line_item_id is None else coerce_id("line_item_id", line_item_id),
        )
        if category not in self._records:
            self._records[category] = _LazyRecords(iter_scope_records(self._get_dataset(category)))
        if record := look_up(self._records[category].find_record, *key):
            return record
        reason = "no event in the window belongs to a line item"
        return replace_key(create_empty_record("category", self._events.get_window(category), None, reason), key)

    def _get_backtest(self, category: str) -> CategoryBacktest | str:
        from .evaluation.backtest import run_backtest  # scikit-learn takes a second to import.

        if category not in self._backtests:
            self._backtests[category] = run_backtest(self._get_dataset(category), self._frames[category])
        return self._backtests[category]


class _LazyRecords:
    """Consumes a category's records only up to the requested key, because each may require learning rules."""

    def __init__(self, records: Iterator[ScopeRecord]) -> None:
        self._remaining = records
        self._by_key: dict[ScopeKey, ScopeRecord] = {}

    def find_record(self, key: ScopeKey) -> ScopeRecord | None:
        while key not in self._by_key and (record := next(self._remaining, None)):
            self._by_key[get_record_key(record)] = record
        return self._by_key.get(key)


def _copy_as_json(value: Any) -> Any:
    """Return a deep copy of `value`, so that the caller cannot modify a cached record."""
    return msgspec.json.decode(msgspec.json.encode(value))


def _find_newest_features(frames: list[Frame], user_id: StringColumn) -> Any:
    """Return the JSON text of the features of the user's newest event that has any, or None."""
    interner = IdInterner()
    interner.intern_ids(user_id)
    events: list[tuple[int, str]] = []
    for frame in frames:
        rows = (interner.find_codes(frame["user_id"]) == 0).nonzero()[0]
        events += zip(frame["ts"][rows].tolist(), frame["features"][rows].tolist(), strict=True)
    return max(((ts, features) for ts, features in events if features not in ("", "{}")), default=(0, None))[1]


def _build_records(
    category: str, id_field: str, ids: StringColumn, has_record: np.ndarray, columns: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    """Return a dict for each row of `columns` for which `has_record` is true, sorted by `ids`."""
    codes = has_record.nonzero()[0]
    codes = codes[ids.argsort_codes(codes)]
    lists = {id_field: ids[codes].tolist()} | {name: column[codes].tolist() for name, column in columns.items()}
    return [dict(zip(lists, row, strict=True), category=category) for row in zip(*lists.values(), strict=True)]
