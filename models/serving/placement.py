"""One placement's model: the incremental update, the refresh, and the choice among candidates."""

from dataclasses import dataclass

import numpy as np

from ..fairness.policy import FeaturePolicy
from ..protocol import Refresh
from .choice_request import ChoiceRequest
from .display_log import DisplayLog
from .feature_profiles import FeatureProfiles
from .logit import Logit
from .placement_fit import DisplayTotals, PlacementFit
from .policy import CandidateScores, Choice, make_choice
from .settings import ServingSettings

_WARM_UP_RECORD_COUNT = 1000
"""Up to this many records, each incremental update refits the placement, so that its terms need no refresh."""


class Placement:
    """The displays and the current fit of one placement.

    It belongs to one thread. Only `fit_records`, and so `compute_result` of its refresh, may run on another.
    """

    def __init__(self, name: str, settings: ServingSettings) -> None:
        """`settings` are those of all placements, whose overrides for `name` are applied here."""
        self.settings = settings.resolve_for_scope(name)
        self.feature_policy = FeaturePolicy(name, self.settings)
        self.display_log = DisplayLog()
        self._fit: PlacementFit | None = None

    @property
    def current_fit(self) -> PlacementFit:
        """The installed fit. Before the first update or refresh, it is a fit to no records."""
        if self._fit is None:
            self._fit = self.fit_records(0)
        return self._fit

    @property
    def is_fitted(self) -> bool:
        """Whether a fit is installed."""
        return self._fit is not None

    @property
    def totals(self) -> DisplayTotals:
        """The counts of the displays that the fit has learned from."""
        return self._fit.totals if self._fit else DisplayTotals()

    @property
    def unpooled_item_count(self) -> int:
        """The number of items that are not scored per user, as of the last refresh."""
        return self._fit.unpooled_item_count if self._fit else 0

    def update_scores(self) -> np.ndarray:
        """Learn from the new records, and return the codes of their items."""
        warm_up_count = min(len(self.display_log.event_log), _WARM_UP_RECORD_COUNT)
        if not self._fit or self._fit.fitted_record_count < warm_up_count:
            self._fit = self.fit_records(warm_up_count)
        self._fit.learn_new_records()
        return self._take_pending_items()

    def prepare_refresh(self) -> Refresh[PlacementFit]:
        """Return a refresh that fits the placement exactly to the records so far."""
        self._take_pending_items()  # The records of all items are compared after a refresh.
        return _PlacementRefresh(self, len(self.display_log.event_log))

    def fit_records(self, record_count: int) -> PlacementFit:
        """Return an exact fit to the first `record_count` records, without installing it. It may run on any thread."""
        return PlacementFit(self.display_log, record_count, self.settings, self.feature_policy)

    def install_fit(self, fit: PlacementFit) -> None:
        """Replace the current fit, release the duplicates that `fit` found, and apply the records that it lacks."""
        self.display_log.event_log.release_rows(fit.take_duplicate_rows())
        self._fit = fit
        fit.learn_new_records()

    def get_item_scores(self, item_codes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return a mask of the items that have displays, and the items' columns. `ctr` is for the average user."""
        statistics = self.current_fit.item_statistics.grow_to(len(self.display_log.item_ids))[item_codes]
        return statistics["displays"] > 0, {name: statistics[name] for name in ("ctr", "displays", "clicks")}

    def choose_item(self, request: ChoiceRequest, logit: Logit | None, uniform_draw: float) -> Choice:
        """Choose an item for the single user of `request`. `uniform_draw` is a random number in [0, 1)."""
        scored = self.score_candidates(request, logit)
        return make_choice(request.item_ids.tolist(), scored, self.settings.epsilon, uniform_draw)

    def score_candidates(self, request: ChoiceRequest, logit: Logit | None) -> CandidateScores:
        """Score every candidate for every user.

        The logit scheme falls back to `bayes` without a fitted `logit`, and if `logit` reads a barred term, as one
        that was trained under other settings or by an earlier release may.
        """
        fit = self.current_fit
        item_codes = self.display_log.item_ids.find_codes(request.item_ids)
        request_profiles = FeatureProfiles()
        user_profile_codes = request_profiles.intern_objects(request.user_features)
        user_profiles = fit.screen.screen_request_profiles(request_profiles.select_rows(user_profile_codes))
        is_logit_requested = self.settings.scheme == "logit"
        if is_logit_requested and logit and not logit.reason and fit.screen.permits_encoding(logit.user_encoding):
            user_columns = logit.user_encoding.encode_columns(user_profiles)
            item_columns = self._encode_candidates(request, item_codes, request_profiles, logit)
            ts_ms = np.full(len(user_columns), request.ts_ms)
            click_rates = logit.predict_click_rates(user_columns, item_columns, ts_ms)
            return CandidateScores(click_rates, click_rates, "logit")
        user_vectors = fit.encoding.encode_vectors(user_profiles)
        click_rates, scores = fit.scheme.score_items(item_codes, user_vectors)
        return CandidateScores(click_rates, scores, "literal" if self.settings.scheme == "literal" else "bayes")

    def _encode_candidates(
        self, request: ChoiceRequest, item_codes: np.ndarray, request_profiles: FeatureProfiles, logit: Logit
    ) -> np.ndarray:
        """Return the logit's item columns, from the features in `request` or else from those last logged."""
        statistics = self.current_fit.item_statistics.grow_to(len(self.display_log.item_ids) or 1)
        logged_codes = np.where(item_codes < 0, 0, statistics["features"][item_codes])
        columns = logit.encode_items(request.item_ids, self.display_log.item_profiles, logged_codes)
        has_features = request.item_features.get_byte_lengths() > 0
        if has_features.any():
            request_codes = request_profiles.intern_objects(request.item_features)
            columns[has_features] = logit.encode_items(request.item_ids, request_profiles, request_codes)[has_features]
        return columns

    def _take_pending_items(self) -> np.ndarray:
        event_log = self.display_log.event_log
        item_codes = event_log.take_pending_groups()
        event_log.mark_scored(item_codes)
        return item_codes


@dataclass(frozen=True)
class _PlacementRefresh:
    """The log is append-only, so `record_count` is a snapshot of it."""

    placement: Placement
    record_count: int

    def compute_result(self) -> PlacementFit:
        return self.placement.fit_records(self.record_count)

    def apply_result(self, result: PlacementFit) -> None:
        self.placement.install_fit(result)
