"""One ad category's events and HITS scores, with their incremental update and their exact refresh."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...columnar.event_log import EventLog
from ...columnar.frame import DAY_MS, ROW_ID, Frame
from ...columnar.growable_table import GrowableTable
from ...columnar.id_interner import IdInterner, RecordInterner
from ...columnar.string_column import StringColumn
from ...protocol import run_refresh
from ..event_layout import AD_EVENT, CONVERSION, KIND, AdEventContext
from ..settings import AdsSettings
from . import hits
from .edges import UserEdges, build_edges
from .line_items import LineItemInterner
from .totals_delta import TotalsDelta

HEAVY_USER_EVENT_COUNT = 1000
"""A user with more events is heavy. Scoring a user reads all their events, so `update_scores` scores a heavy user only
after a conversion or a void, and at a limited rate. Their other events wait for the refresh."""
MAX_SEGMENTED_ITEMS = 10_000
_READ_CREDIT_PER_EVENT = 2  # The rate limit: each new event allows this many reads of heavy users' events.
_MAX_INCREMENTAL_USER_EVENTS = 250_000  # A user with more events is scored only by the refresh.
_INCREMENTAL_TOLERANCE = 1e-9
_MAX_INCREMENTAL_MULTIPLICATIONS = 500_000
_CONVERTER = np.dtype([("score", "f8"), ("last_ts", "i8"), ("user", "i8")])


class CategoryGraph:
    """The users and line items of a category, and their scores. `hits` gives the equations.

    The totals and M are integer sums over users, so they are updated exactly: a user's old contribution is subtracted
    and the new one added. Only a refresh's `compute_result` may run on another thread, and only one at a time.
    `Ads` has an example.
    """

    def __init__(self, settings: AdsSettings | None = None) -> None:
        """`settings` must be resolved for the category. With `literal`, only clicks link, and there is no damping."""
        self.settings = settings or AdsSettings()
        self.damping = 0.0 if self.settings.literal else hits.DAMPING
        self.users = IdInterner()
        self.advertisers = IdInterner(reserve_empty_id=True)
        self.items = LineItemInterner(self.advertisers)
        self.event_log = EventLog(AD_EVENT)
        self.converters = IdInterner()  # Users who have ever had a return.
        self.converter_scores = GrowableTable(_CONVERTER)
        self.item_totals = GrowableTable(hits.ITEM_TOTALS)
        self.item_scores = GrowableTable(np.float64)
        self.advertiser_user_counts = GrowableTable(np.int64)
        self.unattributed_count = 0
        self.tie_count = 0  # Conversions whose latest copies differ in value.
        self.omitted_user_count = 0  # Users who are omitted from M because they exceed hits.MAX_USER_CELLS.
        self.solution = hits.HitsSolution(np.zeros(0), 0.0)  # Of the last refresh.
        self._potential_converters = IdInterner()  # Users with a conversion or a void.
        # In `_kind_keys`, `item` is a code of `items.ids`. Only a new kind needs its code in `items` looked up.
        self._kind_keys = RecordInterner(KIND)
        self._kinds = GrowableTable(KIND)
        self._matrix_cells = RecordInterner(np.int64)
        self._matrix_entries = GrowableTable(np.int64)
        self._pending_heavy_users = np.zeros(0, np.int64)  # With a conversion or a void that is not in the totals.
        self._read_debt = 0
        self._add_kinds(self._kind_keys.records)

    @property
    def event_context(self) -> AdEventContext:
        return AdEventContext(
            self._kinds.rows,
            self.items.get_sort_ranks(),
            self.advertisers.get_sort_ranks(),
            self.settings.literal,
            round(self.settings.click_lookback_days * DAY_MS),
            round(self.settings.impression_lookback_days * DAY_MS),
        )

    @property
    def omitted_item_count(self) -> int:
        """The number of line items that get no `segments` record, because of MAX_SEGMENTED_ITEMS."""
        return max(0, int(np.count_nonzero(self.item_totals.rows["users"])) - MAX_SEGMENTED_ITEMS)

    def add_events(self, frame: Frame) -> None:
        """Append events without scoring them. `event_id` and `features` must be hashes, and ROW_ID is optional."""
        known_kind_count = len(self._kinds.rows)
        kinds = np.empty(len(frame["ts"]), KIND)
        kinds["item"] = self.items.ids.intern_ids(frame["line_item_id"])
        kinds["advertiser"] = self.advertisers.intern_ids(frame["advertiser_id"])
        kinds["type"] = frame["type"]
        kinds["value"] = frame["value"]
        users = self.users.intern_ids(frame["user_id"])
        self.event_log.append_events(
            users,
            row_id=frame.get(ROW_ID),
            kind=self._kind_keys.intern_records(kinds),
            id=frame["event_id"],
            ts=frame["ts"],
            cost=frame["cost"],
            features=frame["features"],
        )
        self._read_debt = max(0, self._read_debt - _READ_CREDIT_PER_EVENT * len(users))
        if len(converting_users := users[frame["type"] >= CONVERSION]):
            self._potential_converters.intern_ids(self.users.strings[converting_users])
            event_counts = self.event_log.groups.rows["size"][converting_users]
            is_pending = (event_counts > HEAVY_USER_EVENT_COUNT) & (event_counts <= _MAX_INCREMENTAL_USER_EVENTS)
            if is_pending.any():
                self._pending_heavy_users = np.union1d(self._pending_heavy_users, converting_users[is_pending])
        if len(new_kinds := self._kind_keys.records[known_kind_count:]):
            self._add_kinds(new_kinds)

    def may_change_scores(self, frame: Frame) -> bool:
        """Return whether `frame` has a conversion, a void, or an event of a user who has one."""
        return frame["type"].max() >= CONVERSION or self._potential_converters.find_codes(frame["user_id"]).max() >= 0

    def build_frame(self, users: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of `event_log` back to the form that `add_events` takes. `users` has each row's user code."""
        kinds = self._kind_keys.records[events["kind"]]
        return {
            "user_id": self.users.strings[users],
            "line_item_id": self.items.ids.strings[kinds["item"]],
            "advertiser_id": self.advertisers.strings[kinds["advertiser"]],
            "event_id": events["id"],
            **{name: kinds[name] for name in ("type", "value")},
            **{name: events[name] for name in ("ts", "cost", ROW_ID, "features")},
        }

    def update_scores(self) -> np.ndarray:
        """Apply the new events incrementally. Return the codes in `converters` of the users who were rescored."""
        heavy_users = self._pending_heavy_users[:0]
        if len(self._pending_heavy_users) and not self._read_debt:
            heavy_users = self._pending_heavy_users
            self._pending_heavy_users = heavy_users[:0]
            self._read_debt = int(self.event_log.groups.rows["size"][heavy_users].sum())
        converters = self._update_totals(heavy_users)
        if len(converters) or ((self.item_totals.rows["users"] > 0) != (self.item_scores.rows > 0)).any():
            self.update_item_scores()
        if len(converters):
            users = self.converter_scores.rows["user"][converters]
            heads = self.event_log.groups.rows["seen"][users]
            scores = self.compute_user_scores(users, heads, self.event_context, self.item_scores.rows)
            self.converter_scores.rows["score"][converters] = scores
        return converters

    def refresh_scores(self) -> None:
        """Run both stages of the refresh on the calling thread."""
        run_refresh(self.prepare_heavy_user_refresh())
        run_refresh(self.prepare_refresh())

    def prepare_heavy_user_refresh(self) -> HeavyUserRefresh:
        """Take the snapshot for the first stage of a refresh, which adds the heavy users' events to the totals."""
        pending_users = self.event_log.take_pending_groups()
        groups = self.event_log.groups.rows
        is_heavy = groups["size"][pending_users] > HEAVY_USER_EVENT_COUNT
        self.event_log.defer_groups(pending_users[~is_heavy])
        self._pending_heavy_users = self._pending_heavy_users[:0]
        chunks = [
            (users, groups["seen"][users], groups["head"][users])
            for users in self.event_log.split_into_chunks(pending_users[is_heavy])
        ]
        return HeavyUserRefresh(self, self.event_context, chunks)

    def prepare_refresh(self) -> ScoreRefresh:
        """Take the snapshot for the second stage of a refresh, which recomputes all scores exactly."""
        self._update_totals(heavy_users=self._pending_heavy_users[:0])
        users = self.converter_scores.rows["user"].copy()
        return ScoreRefresh(
            graph=self,
            context=self.event_context,
            event_count=len(self.event_log),
            matrix_cells=self._matrix_cells.records,
            matrix_entries=self._matrix_entries.rows.copy(),
            active_items=self._find_active_items(),
            users=users,
            heads=self.event_log.groups.rows["seen"][users],
        )

    def apply_delta(self, delta: TotalsDelta) -> np.ndarray:
        """Add `delta` to the totals and M. Return the codes in `converters` of its users who had or have a return."""
        edges = delta.edges
        self.event_log.groups.rows["seen"][delta.users] = delta.heads
        self.event_log.release_rows(delta.duplicate_positions)
        self.unattributed_count += delta.unattributed_count
        self.tie_count += delta.tie_count
        self.omitted_user_count += delta.omitted_user_count
        hits.accumulate_item_totals(edges, delta.signs, self.item_totals.rows)
        advertisers = self.item_totals.rows["advertiser"][edges["item"]]
        hits.accumulate_advertiser_users(
            delta.edge_starts, edges, delta.signs, advertisers, self.advertiser_user_counts.rows
        )
        if not len(users_with_return := edges["user"][edges["roi_millis"] > 0]):
            return delta.users[:0]
        cell_codes = self._matrix_cells.intern_records(delta.cells)
        np.add.at(self._matrix_entries.grow_to(len(self._matrix_cells.records)), cell_codes, delta.amounts)
        indices = np.unique(users_with_return % len(delta.users))
        codes = self.converters.intern_ids(self.users.strings[delta.users[indices]])
        converters = self.converter_scores.grow_to(len(self.converters))
        converters["user"][codes] = delta.users[indices]
        converters["last_ts"][codes] = delta.last_ts[indices]
        return codes

    def update_item_scores(self) -> None:
        """Approximate `item_scores` with a bounded number of iterations, starting from their current values."""
        items = self._find_active_items()
        scores = self.item_scores.rows
        matrix = hits.build_matrix(self._matrix_cells.records, self._matrix_entries.rows, items)
        iteration_cost = 1 + len(matrix.entries) + len(items)
        max_iterations = min(hits.MAX_ITERATIONS, 1 + _MAX_INCREMENTAL_MULTIPLICATIONS // iteration_cost)
        initial_scores = np.maximum(scores[items], hits.DAMPING / max(len(items), 1))
        solution = hits.solve_item_scores(matrix, initial_scores, self.damping, _INCREMENTAL_TOLERANCE, max_iterations)
        scores[:] = 0
        scores[items] = solution.item_scores

    def iter_user_edges(
        self, users: np.ndarray, heads: np.ndarray, context: AdEventContext
    ) -> Iterator[tuple[np.ndarray, UserEdges]]:
        """Yield chunks of `users`, each with its edges as of the log positions `heads`. Safe on any thread."""
        offset = 0
        for chunk in self.event_log.split_into_chunks(users):
            yield chunk, build_edges(self.event_log.gather_groups(heads[offset : offset + len(chunk)]), context)
            offset += len(chunk)

    def compute_user_scores(
        self, users: np.ndarray, heads: np.ndarray, context: AdEventContext, item_scores: np.ndarray
    ) -> np.ndarray:
        """Return the scores of `users` as of the log positions `heads`, given `item_scores`. Safe on any thread."""
        chunks = self.iter_user_edges(users, heads, context)
        scores = (hits.compute_user_scores(edges, item_scores, context.item_ranks) for _, edges in chunks)
        return np.concatenate([item_scores[:0], *scores])

    def select_segmented_items(self) -> np.ndarray:
        """Return a mask of the MAX_SEGMENTED_ITEMS line items with most users. Ties are broken by id."""
        order = np.lexsort((self.items.get_sort_ranks(), -self.item_totals.rows["users"]))
        return order.argsort() < MAX_SEGMENTED_ITEMS

    def find_sole_items(self) -> np.ndarray:
        """For each code of `items.ids`, return the only line item with that id and an edge, or else 0."""
        active_items = self._find_active_items()
        id_codes = self.items.id_codes[active_items]
        sole_items = np.zeros(len(self.items.ids), np.int64)
        sole_items[id_codes] = active_items
        if self.items.has_shared_ids:
            sole_items[np.bincount(id_codes, minlength=len(sole_items)) > 1] = 0
        return sole_items

    def get_user_score(self, user_id: StringColumn) -> float:
        """Return the score of the one user in `user_id`, or 0 for a user without a return."""
        [code] = self.converters.find_codes(user_id)
        return float(self.converter_scores.rows["score"][code]) if code >= 0 else 0.0

    def compute_advertiser_scores(self) -> np.ndarray:
        """Return the sum of each advertiser's line item scores, added in order of line item id."""
        items = self.items.get_sort_ranks().argsort()
        advertisers = self.item_totals.rows["advertiser"][items]
        return np.bincount(advertisers, self.item_scores.rows[items], len(self.advertisers))

    def _add_kinds(self, keys: np.ndarray) -> None:
        """Give the new rows of `_kind_keys` their line items, and grow the tables for those."""
        known_count = len(self._kinds.rows)
        kinds = self._kinds.grow_to(known_count + len(keys))[known_count:]
        kinds[:] = keys
        kinds["item"] = items = self.items.intern_keys(keys["item"], keys["advertiser"])
        self.item_totals.grow_to(len(self.items))["advertiser"][items] = self.items.advertiser_codes[items]
        self.item_scores.grow_to(len(self.items))
        self.advertiser_user_counts.grow_to(len(self.advertisers))

    def _find_active_items(self) -> np.ndarray:
        """Return the codes of the line items that have an edge."""
        return self.item_totals.rows["users"].nonzero()[0]

    def _update_totals(self, heavy_users: np.ndarray) -> np.ndarray:
        """Apply the new events of `heavy_users` and of all users who are not heavy. Return the affected converters."""
        pending_users = self.event_log.take_pending_groups()
        groups = self.event_log.groups.rows
        context = self.event_context
        is_deferred = groups["size"][pending_users] > HEAVY_USER_EVENT_COUNT
        if len(heavy_users):
            is_deferred &= ~np.isin(pending_users, heavy_users)
        self.event_log.defer_groups(pending_users[is_deferred])
        deltas = (
            TotalsDelta.from_users(self.event_log, users, groups["seen"][users], groups["head"][users], context)
            for users in self.event_log.split_into_chunks(pending_users[~is_deferred])
        )
        return np.concatenate([pending_users[:0], *map(self.apply_delta, deltas)])


class HeavyUserRefresh(NamedTuple):
    """The Refresh that adds heavy users' events to the totals. Each of `chunks` is (users, old heads, new heads)."""

    graph: CategoryGraph
    context: AdEventContext
    chunks: list[tuple[np.ndarray, np.ndarray, np.ndarray]]

    def compute_result(self) -> list[TotalsDelta]:
        event_log = self.graph.event_log
        return [TotalsDelta.from_users(event_log, *chunk, self.context).merge_cells() for chunk in self.chunks]

    def apply_result(self, result: list[TotalsDelta]) -> None:
        """Apply the deltas. Users who have had events since the snapshot stay pending."""
        event_log = self.graph.event_log
        for delta in result:
            self.graph.apply_delta(delta)
            event_log.defer_groups(delta.users[event_log.groups.rows["head"][delta.users] != delta.heads])


class ExactScores(NamedTuple):
    """`item_scores` is indexed by line item code, and `user_scores` by code in `CategoryGraph.converters`."""

    solution: hits.HitsSolution
    item_scores: np.ndarray
    user_scores: np.ndarray


class ScoreRefresh(NamedTuple):
    """The Refresh that solves HITS from uniform scores. `users` are the converters, and `heads` their log positions."""

    graph: CategoryGraph
    context: AdEventContext
    event_count: int
    matrix_cells: np.ndarray
    matrix_entries: np.ndarray
    active_items: np.ndarray
    users: np.ndarray
    heads: np.ndarray

    def compute_result(self) -> ExactScores:
        # Sorting by id makes the floating-point sums independent of the order in which the events arrived.
        items = self.active_items[self.context.item_ranks[self.active_items].argsort()]
        matrix = hits.build_matrix(self.matrix_cells, self.matrix_entries, items)
        order = np.lexsort((matrix.columns, matrix.rows))
        matrix = hits.SparseMatrix(*(array[order] for array in matrix))
        solution = hits.solve_item_scores(matrix, np.ones(len(items)) / len(items), self.graph.damping)
        item_scores = np.zeros(len(self.context.item_ranks))
        item_scores[items] = solution.item_scores
        user_scores = self.graph.compute_user_scores(self.users, self.heads, self.context, item_scores)
        return ExactScores(solution, item_scores, user_scores)

    def apply_result(self, result: ExactScores) -> None:
        """Install the scores. Users who were rescored since the snapshot keep their newer score."""
        graph = self.graph
        graph.solution = result.solution
        graph.item_scores.rows[: len(result.item_scores)] = result.item_scores
        unchanged = (graph.event_log.groups.rows["seen"][self.users] == self.heads).nonzero()[0]
        graph.converter_scores.rows["score"][unchanged] = result.user_scores[unchanged]
        if len(graph.event_log) > self.event_count:
            graph.update_item_scores()
