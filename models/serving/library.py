"""The serving schemes as a library: learn from displays, choose among candidates, and replay a log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ..columnar.frame import ROW_ID, Frame, split_by_column
from ..protocol import run_refresh
from ..schema.event_window import WindowedEvents, warn_outside_window, warn_unmatched_scopes
from ..schema.fields import TimestampField
from ..schema.record_coercion import IdLike, coerce_column, coerce_frame, coerce_id, raise_for_rejected_rows
from ..schema.settings import validate_settings
from ..schema.stream_time import StreamTime
from ..stats.groups import GroupsLike
from .audit.item_audit import ServingAudit, audit_items
from .choice_request import ChoiceRequest
from .evaluation import LogitRecord, PlacementReport, ServingReport, evaluate_policies
from .events import DEFAULT_PLACEMENT, DISPLAY_FIELDS, get_time_keys, reject_zero_propensities
from .identity import CopyCounter, hash_event_ids
from .logit import Logit, fit_logit
from .output_records import ItemScore
from .placement import Placement
from .policy import Choice
from .replay import SCHEME_NAMES, PolicyReplay, replay_policies
from .settings import ServingSettings

PREDICTION_COLUMNS = (
    *("placement", "ts", "user_id", "item_id", "clicked", "propensity", "candidates"),
    *(f"{scheme}_{quantity}" for scheme in SCHEME_NAMES for quantity in ("ctr", "propensity")),
)


class Serving:
    """Click rates and choices for a set of displays. They equal those of the engine, but are not rounded.

    Args:
        displays: The first displays, as for `learn`.
        settings: The parameters of the schemes.
        seed: Makes the choices repeatable. Leave it unset in production.

    >>> shown = [{"ts": "2026-01-05", "event_id": n, "item_id": "AB"[n % 2], "os": "ios"} for n in range(200)]
    >>> serving = Serving([row | {"clicked": row["event_id"] % 10 == 1} for row in shown], seed=1)
    >>> choice = serving.choose(["A", "B"], {"os": "ios"})
    >>> choice.item_id, choice.propensity
    ('B', 0.99)
    """

    def __init__(self, displays: Any = (), *, settings: ServingSettings | None = None, seed: int | None = None) -> None:
        self._settings = validate_settings(settings or ServingSettings())
        self._rng = np.random.default_rng(seed)
        self._placements: dict[str, Placement] = {}
        self._windowed_events = WindowedEvents(get_time_keys, partial(_get_window_days, self._settings))
        self._names_to_refresh: set[str] = set()
        self._cached_logits: dict[str, Logit] = {}
        self._cached_replays: dict[str, PolicyReplay | str] = {}
        self.learn(displays)
        if self._placements:
            warn_unmatched_scopes("placements", self._settings.placements, self.placements)

    @classmethod
    def from_frames(
        cls, frames: Iterable[Frame], stream_times: Mapping[str, StreamTime], settings: ServingSettings
    ) -> Serving:
        """Create an instance from events that are already decoded. `stream_times` also account for erased events."""
        serving = cls(settings=settings)
        serving._windowed_events = WindowedEvents(get_time_keys, partial(_get_window_days, settings), stream_times)
        for frame in frames:
            serving._add_frame(frame)
        return serving

    @property
    def placements(self) -> list[str]:
        """The sorted names of the placements that have displays."""
        return sorted(self._placements)

    @property
    def outside_window(self) -> dict[str, int]:
        """The number of records that are older than the window, for each placement that has any."""
        return self._windowed_events.count_outside()

    def learn(self, displays: Any) -> None:
        """Add a pandas or polars data frame, or mappings, with the fields of the topic `displays`.

        Further columns are the user's features, or the item's if they are named `item_features.NAME`. The next choice
        applies the displays as an incremental update. Raises BadRecordError for an invalid record, and then adds none.
        """
        if frame := coerce_frame(displays, DISPLAY_FIELDS):
            reject_zero_propensities(frame, raise_for_rejected_rows)
            outside_counts = self._add_frame(CopyCounter().number_copies(frame))
            warn_outside_window(outside_counts)

    def settle(self) -> None:
        """Refresh the changed placements and refit their logits, so that `choose` is exact.

        The results of the other methods are always exact.
        """
        for name in self._names_to_refresh:
            run_refresh(self._placements[name].prepare_refresh())
            self._cached_logits.pop(name, None)
        self._names_to_refresh.clear()

    def choose(
        self,
        candidates: Sequence[IdLike],
        features: Mapping[str, Any] | None = None,
        *,
        placement: IdLike = DEFAULT_PLACEMENT,
        item_features: Mapping[Any, Mapping[str, Any]] | None = None,
        ts: Any = None,
    ) -> Choice:
        """Choose one of `candidates` for a user with `features`. The result has the propensity to log.

        Only the logit reads `item_features`, which are keyed by item id, and `ts`, which defaults to the stream time.
        Raises BadRecordError for an invalid argument.
        """
        name = coerce_id("placement", placement)
        if ts is not None:
            ts_ms = int(coerce_column("ts", TimestampField(), [ts])[0])
        else:
            ts_ms = self._windowed_events.get_window(name).stream_time_ms if name in self._placements else 0
        request = ChoiceRequest.from_arguments(candidates, features, item_features, ts_ms)
        if name not in self._placements:
            return Placement(name, self._settings).choose_item(request, None, self._rng.random())
        model = self._placements[name]
        if model.is_fitted:
            model.update_scores()
        else:
            run_refresh(model.prepare_refresh())
        logit = self._get_logit(name) if model.settings.scheme == "logit" else None
        return model.choose_item(request, logit, self._rng.random())

    def items(self) -> list[dict[str, Any]]:
        """Return the records of `item-scores`, in order of placement and item id."""
        self.settle()
        records = []
        for name in self.placements:
            item_ids = self._placements[name].display_log.item_ids
            item_codes = item_ids.get_sort_ranks().argsort()
            has_displays, scores = self._placements[name].get_item_scores(item_codes)
            columns = {field: values[has_displays].tolist() for field, values in scores.items()}
            columns["item_id"] = item_ids.strings[item_codes[has_displays]].tolist()
            columns["placement"] = [name] * len(columns["item_id"])
            rows = zip(*(columns[field] for field in ItemScore.__struct_fields__), strict=True)
            records += [dict(zip(ItemScore.__struct_fields__, row, strict=True)) for row in rows]
        return records

    def logit(self, placement: IdLike = DEFAULT_PLACEMENT) -> LogitRecord:
        """Return the lasso logit, its non-zero terms and the excluded user features, as in `click-models`."""
        name = coerce_id("placement", placement)
        if name not in self._placements:
            raise ValueError(f"placement: expected one of {self.placements}, got {name!r}")
        self.settle()
        return msgspec.json.decode(msgspec.json.encode(self._get_logit(name)))

    def evaluate(self) -> ServingReport:
        """Replay the log, and return the report of `marketrank evaluate serving --json`.

        Raises ValueError if no placement can be replayed.
        """
        reports: list[PlacementReport] = []
        skip_reasons: dict[str, str] = {}
        outside_counts = self.outside_window
        for name in self.placements:
            replay = self._get_replay(name)
            if isinstance(replay, str):
                skip_reasons[name] = replay
                continue
            reports.append(
                {
                    "placement": name,
                    "scheme": self._placements[name].settings.scheme,
                    "expired": outside_counts.get(name, 0),
                    **evaluate_policies(replay),
                    "exclusions": msgspec.to_builtins(replay.exclusions),
                    "logit": self.logit(name),
                }
            )
        if not reports:
            reason = next(iter(skip_reasons.values()), "there are no displays")
            raise ValueError(f"no placement can be replayed: {reason}")
        return {"placements": reports, "skipped": skip_reasons}

    def predictions(self) -> Iterator[tuple[Any, ...]]:
        """Yield a row of `PREDICTION_COLUMNS` for each replayed display. `ts` is in epoch milliseconds."""
        for name in self.placements:
            replay = self._get_replay(name)
            if isinstance(replay, str):
                continue
            records = replay.displays.records
            display_log = self._placements[name].display_log
            columns = [
                records["ts"],
                display_log.user_ids.strings[records["user"]],
                display_log.item_ids.strings[records["item"]],
                replay.displays.is_clicked.astype(int),
                np.where(np.isnan(replay.logged_propensities), np.array(None), replay.logged_propensities),
                replay.pool_sizes,
            ]
            for scheme in SCHEME_NAMES:
                columns += [replay.click_rates[scheme], replay.propensities[scheme]]
            yield from ((name, *row) for row in zip(*(column.tolist() for column in columns), strict=True))

    def audit(self, groups: GroupsLike) -> ServingAudit:
        """Return the report of `marketrank audit serving --json`. `groups` is {user_id: {attribute: value}}."""
        return audit_items(((name, self._placements[name].display_log) for name in self.placements), groups)

    def _add_frame(self, frame: Frame) -> dict[str, int]:
        """Add the records of `frame`, and return how many of them are outside the window, by placement."""
        outside_counts = {}
        for name, events in split_by_column(hash_event_ids(frame), "placement"):
            update = self._windowed_events.advance_window(name, events)
            outside_counts[name] = update.outside_count
            unexpired_frames = self._evict_if_expired(name, update.start_ms) if update.has_advanced else []
            for admitted_frame in [*update.frames, *unexpired_frames]:
                if name not in self._placements:
                    self._placements[name] = Placement(name, self._settings)
                self._placements[name].display_log.add_events(admitted_frame)
                self._names_to_refresh.add(name)
                self._cached_replays.pop(name, None)
        return outside_counts

    def _evict_if_expired(self, name: str, window_start_ms: int) -> list[Frame]:
        """If the placement has records before `window_start_ms`, remove it and return its other records."""
        if name not in self._placements:
            return []
        records = self._placements[name].display_log.event_log.events.rows[1:]
        if records["ts"].min() >= window_start_ms:
            return []
        frame = self._placements.pop(name).display_log.build_frame(records)
        del frame[ROW_ID]
        return self._windowed_events.select_events(name, [frame])

    def _get_logit(self, name: str) -> Logit:
        if name not in self._cached_logits:
            model = self._placements[name]
            displays = model.display_log.resolve_displays()
            self._cached_logits[name] = fit_logit(model.display_log, displays, model.settings, model.feature_policy)
        return self._cached_logits[name]

    def _get_replay(self, name: str) -> PolicyReplay | str:
        if name not in self._cached_replays:
            model = self._placements[name]
            self._cached_replays[name] = replay_policies(model.display_log, model.settings, model.feature_policy)
        return self._cached_replays[name]


def _get_window_days(settings: ServingSettings, placement: str) -> int | None:
    return settings.resolve_for_scope(placement).window_days
