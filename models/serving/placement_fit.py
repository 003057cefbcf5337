"""A placement's fitted scheme and item statistics: an exact fit to a prefix of its log, plus incremental updates."""

from typing import NamedTuple

import numpy as np

from ..columnar.growable_table import GrowableTable
from ..fairness.policy import FeaturePolicy
from ..schema.stream_time import SAMPLE_SIZE, compute_stream_time
from .bayes_scheme import BayesScheme
from .display_log import RECENT_DISPLAY_COUNT, DisplayLog, compute_time_steps
from .encoding import Encoding
from .literal_scheme import LiteralScheme
from .scheme import OnlineScheme, TrainingBatch
from .screening.profile_screen import ProfileScreen
from .settings import STEP_MS, ServingSettings

_BATCH_ROWS = 1 << 15
_REFRESH_POOL_SHARE = 0.9
"""The share of the parameter pool that a fit may fill. The rest is for items that appear before the next refresh."""
_DECAY_MIN_GAP_MS = 4 * STEP_MS
"""A few displays this far ahead of the others are strays. One more step would clear the literal scheme's window."""
_ITEM_DTYPE = np.dtype([("ctr", "f8"), ("displays", "i8"), ("clicks", "i8"), ("features", "i4")])


class DisplayTotals(NamedTuple):
    """The numbers of a placement's displays: all, those with a click, and those with a logged propensity."""

    display_count: int = 0
    click_count: int = 0
    with_propensity_count: int = 0


def create_scheme(
    screen: ProfileScreen, sample_records: np.ndarray, settings: ServingSettings
) -> tuple[Encoding, OnlineScheme]:
    """Return an encoding of the lawful user features of `sample_records`, and an untrained scheme for its vectors."""
    encoding = screen.fit_encoding(sample_records["features"], settings.max_terms)
    if settings.scheme == "literal":
        if not encoding.memberships:  # The literal scheme cannot use free features.
            encoding = Encoding()
        return encoding, LiteralScheme(encoding.vector_size)
    return encoding, BayesScheme(
        encoding.vector_size,
        has_memberships=encoding.memberships,
        half_life_hours=settings.half_life_hours,
        optimism=settings.optimism,
    )


class PlacementFit:
    """The model of the first `record_count` records of `display_log`. It may be constructed on any thread.

    It is independent of the records' order of arrival until `learn_new_records` adds to it.

    Attributes:
        fitted_record_count: The number of records in the exact fit.
        screen: Removes the barred user features, as decided from the newest displays of the exact fit.
        item_statistics: By item code, the click rate for the average user, the counts and the newest feature profile.
        unpooled_item_count: The number of items that got no row in the scheme's parameter pool in the exact fit.
    """

    def __init__(
        self, display_log: DisplayLog, record_count: int, settings: ServingSettings, policy: FeaturePolicy
    ) -> None:
        displays, self._duplicate_rows = display_log.resolve_prefix(record_count)
        records = displays.records
        self.fitted_record_count = record_count
        self.item_statistics = GrowableTable(_ITEM_DTYPE)
        self.totals = DisplayTotals()
        self._display_log = display_log
        self._learned_record_count = record_count
        self._newest_times_ms: list[int] = records["ts"][-SAMPLE_SIZE:].tolist()

        recent_records = records[-RECENT_DISPLAY_COUNT:]
        self.screen = ProfileScreen(display_log.user_profiles, recent_records["features"], policy)
        self.encoding, self.scheme = create_scheme(self.screen, recent_records, settings)
        profile_codes = recent_records["features"] if record_count else np.zeros(1, np.int32)
        recent_users = self.encoding.encode_vectors(self.screen.screen_logged_profiles(profile_codes))
        self._average_user = recent_users.mean(axis=0, keepdims=True)

        item_codes = _sort_items_by_recency(records)
        pool = self.scheme.parameter_pool
        full_capacity = pool.capacity
        pool.capacity = int(_REFRESH_POOL_SHARE * full_capacity)
        pool.allocate_rows(item_codes)
        for start in range(0, len(records), _BATCH_ROWS):
            batch = displays.select_rows(slice(start, start + _BATCH_ROWS))
            self._learn_records(batch.records, np.ones(len(batch.records), bool), batch.is_clicked)
        pool.capacity = full_capacity
        self.unpooled_item_count = len(item_codes) - pool.allocated_count
        self._update_click_rates(item_codes)

    def take_duplicate_rows(self) -> np.ndarray:
        """Return the log rows that the fit found to be duplicates, and drop the reference to them."""
        duplicate_rows = self._duplicate_rows
        self._duplicate_rows = np.zeros(0, np.int64)
        return duplicate_rows

    def learn_new_records(self) -> None:
        """Learn from the records that were appended since the fit or the last call, in their order of arrival."""
        records = self._display_log.event_log.events.rows
        new_records = records[self._learned_record_count + 1 :]
        self._learned_record_count = len(records) - 1
        new_records = new_records[new_records["is_new_display"] | new_records["is_new_click"]]
        new_times_ms = np.sort(new_records["ts"][new_records["is_new_display"]])[-SAMPLE_SIZE:]
        self._newest_times_ms = sorted([*self._newest_times_ms, *new_times_ms.tolist()])[-SAMPLE_SIZE:]
        for start in range(0, len(new_records), _BATCH_ROWS):
            batch = new_records[start : start + _BATCH_ROWS]
            first_records = records[batch["first_row"]]
            self._learn_records(first_records, batch["is_new_display"], batch["is_new_click"])
            self._update_click_rates(np.unique(first_records["item"]).astype(np.int64))

    def _learn_records(self, records: np.ndarray, is_view: np.ndarray, is_click: np.ndarray) -> None:
        user_vectors = self.encoding.encode_vectors(self.screen.screen_logged_profiles(records["features"]))
        # A stray counts as if shown at stream time, so it has the weight 1 and does not decay any other display.
        stream_time_step = compute_stream_time(self._newest_times_ms, _DECAY_MIN_GAP_MS) // STEP_MS
        time_steps = np.minimum(compute_time_steps(records), stream_time_step)
        batch = TrainingBatch.from_arrays(records["item"], time_steps, user_vectors, is_view, is_click)
        self.scheme.learn_batch(batch)

        statistics = self.item_statistics.grow_to(int(batch.item_codes.max()) + 1)
        np.add.at(statistics["displays"], batch.item_codes[is_view], 1)
        np.add.at(statistics["clicks"], batch.item_codes[is_click], 1)
        has_features = records["item_features"] != 0
        # For a repeated item code, the last assignment wins.
        statistics["features"][batch.item_codes[has_features]] = records["item_features"][has_features]
        self.totals = DisplayTotals(
            self.totals.display_count + int(is_view.sum()),
            self.totals.click_count + int(is_click.sum()),
            self.totals.with_propensity_count + int((is_view & (records["propensity"] > 0)).sum()),
        )

    def _update_click_rates(self, item_codes: np.ndarray) -> None:
        click_rates, _ = self.scheme.score_items(item_codes, self._average_user)
        self.item_statistics.rows["ctr"][item_codes] = click_rates[0]


def _sort_items_by_recency(records: np.ndarray) -> np.ndarray:
    """Return the distinct item codes of the time-ordered `records`, the most recently shown first."""
    last_indexes = np.full(int(records["item"].max(initial=-1)) + 1, -1)
    last_indexes[records["item"]] = np.arange(len(records))  # For a repeated item code, the last assignment wins.
    return (-last_indexes).argsort(kind="stable")[: np.count_nonzero(last_indexes >= 0)]
