"""The lasso logit (the SAMSI report's section 4.1): how features of user, item and time of day affect clicks."""

from itertools import product
from typing import Literal

import msgspec
import numpy as np

from ..columnar.frame import DAY_MS, HOUR_MS
from ..columnar.string_column import StringColumn
from ..fairness.exclusion import Exclusion
from ..fairness.policy import FeaturePolicy
from ..stats.rounding import round_statistic
from .display_log import RECENT_DISPLAY_COUNT, DisplayLog, ResolvedDisplays
from .encoding import Encoding
from .feature_profiles import FeatureProfiles
from .lasso import TermFactors, compute_probabilities, fit_lasso, sum_weighted_terms
from .screening.profile_screen import ProfileScreen
from .settings import ServingSettings

MIN_OUTCOME_COUNT = 20
"""A fit needs this many displays with a click, and this many without."""
_MIN_TERM_OCCURRENCES = 20
_MAIN_EFFECT_PENALTY_DIVISOR = 10
_MIN_EFFECT = 1e-9

TimeTerm = Literal["sin", "cos"]
_TIME_TERMS: tuple[TimeTerm | None, ...] = (None, "sin", "cos")


# The class name and the docstring are part of the JSON Schema of `click-models`.
class Term(msgspec.Struct, frozen=True):
    """The product of up to three columns. `effect` is the change in log odds for one standard deviation of it."""

    text: str
    user: str | None
    item: str | None
    time: TimeTerm | None
    coefficient: float
    effect: float


class Logit(msgspec.Struct, frozen=True):
    """A fitted logit, with everything that prediction needs. Its fields are those of a `click-models` record.

    Attributes:
        displays: The number of training displays, of which `clicks` were clicked.
        reason: Why no model could be fitted, or None.
        interactions: The number of candidate interaction terms.
        terms: The main effects and interactions with a non-zero coefficient, by descending absolute effect.
        by_id: Whether item ids are used as features, because the displays had no item features.
        exclusions: The user features and levels that the protected-attribute policy left out, and why.
        excluded_features: Their labels, as in `segments`.
    """

    displays: int
    clicks: int
    reason: str | None = None
    interactions: int = 0
    intercept: float = 0.0
    terms: list[Term] = []
    user_encoding: Encoding = Encoding()
    item_encoding: Encoding = Encoding()
    by_id: bool = False
    excluded_features: list[str] = []
    exclusions: list[Exclusion] = []

    def encode_items(self, item_ids: StringColumn, profiles: FeatureProfiles, profile_codes: np.ndarray) -> np.ndarray:
        """Return the item columns for items with these ids and feature profiles."""
        if self.by_id:
            profiles, profile_codes = _convert_ids_to_profiles(item_ids)
        return self.item_encoding.encode_columns(profiles.select_rows(profile_codes))

    def predict_click_rates(self, user_columns: np.ndarray, item_columns: np.ndarray, ts_ms: np.ndarray) -> np.ndarray:
        """Return click rates of shape (users, items). `ts_ms` has a time for each user."""
        user_indexes = {name: index for index, name in enumerate((None, *self.user_encoding.terms))}
        item_indexes = {name: index for index, name in enumerate((None, *self.item_encoding.terms))}
        time_indexes = {name: index for index, name in enumerate(_TIME_TERMS)}
        indexes = [(user_indexes[term.user], item_indexes[term.item], time_indexes[term.time]) for term in self.terms]
        coefficients = np.array([term.coefficient for term in self.terms])

        user, item, time = _build_factors(user_columns, item_columns, ts_ms)
        pairs = TermFactors(user.repeat(len(item), 0), np.tile(item, (len(user), 1)), time.repeat(len(item), 0))
        term_sums = sum_weighted_terms(pairs, np.array(indexes, np.int64).reshape(-1, 3), coefficients)
        return compute_probabilities(self.intercept + term_sums.reshape(len(user), len(item)))


def fit_logit(
    display_log: DisplayLog, displays: ResolvedDisplays, settings: ServingSettings, policy: FeaturePolicy
) -> Logit:
    """Screen the user features of the newest `RECENT_DISPLAY_COUNT` of `displays`, and fit the logit to those."""
    profile_codes = displays.records["features"][-RECENT_DISPLAY_COUNT:]
    screen = ProfileScreen(display_log.user_profiles, profile_codes, policy)
    return fit_screened_logit(display_log, displays, settings, screen)


def fit_screened_logit(
    display_log: DisplayLog, displays: ResolvedDisplays, settings: ServingSettings, screen: ProfileScreen
) -> Logit:
    """Fit the logit to the newest `RECENT_DISPLAY_COUNT` of `displays`, which must be in the sample of `screen`.

        log(ctr / (1 − ctr)) = intercept + Σ coefficient · user term · item term · time term

    A term has one or two of these factors, or up to three with `settings.three_way`. With n displays, the click rate m
    and P interactions, an interaction has the L1 penalty √(2 ln P · n·m(1 − m)) / 2, and a main effect a tenth of that.
    With too few outcomes, the result has a `reason` and no terms.
    """
    displays = displays.select_rows(slice(-RECENT_DISPLAY_COUNT, None))
    records = displays.records
    is_clicked = displays.is_clicked
    display_count = len(records)
    click_count = int(is_clicked.sum())
    excluded_features = [exclusion.label for exclusion in screen.exclusions]
    if min(click_count, display_count - click_count) < MIN_OUTCOME_COUNT:
        reason = f"it needs {MIN_OUTCOME_COUNT} displays with a click, and as many without"
        return Logit(
            display_count, click_count, reason, excluded_features=excluded_features, exclusions=screen.exclusions
        )

    user_encoding = screen.fit_encoding(records["features"], settings.max_terms, _MIN_TERM_OCCURRENCES)
    user_columns = user_encoding.encode_columns(screen.screen_logged_profiles(records["features"]))
    item_encoding, item_columns = _fit_item_encoding(display_log.item_profiles, records["item_features"], settings)
    uses_item_ids = not item_encoding.terms
    if uses_item_ids:
        item_codes, item_indexes = np.unique(records["item"], return_inverse=True)
        profiles, profile_codes = _convert_ids_to_profiles(display_log.item_ids.strings[item_codes])
        item_encoding, item_columns = _fit_item_encoding(profiles, profile_codes[item_indexes], settings)

    user_names = (None, *user_encoding.terms)
    item_names = (None, *item_encoding.terms)
    # A time trend that is fitted to a few minutes would be extrapolated to the whole day.
    time_names = _TIME_TERMS if records["ts"][-1] - records["ts"][0] >= HOUR_MS else _TIME_TERMS[:1]
    terms = np.array(list(product(range(len(user_names)), range(len(item_names)), range(len(time_names)))))
    factor_counts = np.count_nonzero(terms, axis=1)
    is_candidate = (factor_counts > 0) & (factor_counts <= (3 if settings.three_way else 2))
    terms = terms[is_candidate]
    is_main_effect = factor_counts[is_candidate] == 1
    interaction_count = int((~is_main_effect).sum())

    click_rate = click_count / display_count
    # The penalty is 1/C in scikit-learn's parametrization.
    penalty = np.sqrt(2 * np.log(max(interaction_count, 2)) * display_count * click_rate * (1 - click_rate)) / 2
    penalties = np.where(is_main_effect, penalty / _MAIN_EFFECT_PENALTY_DIVISOR, penalty)
    fit = fit_lasso(_build_factors(user_columns, item_columns, records["ts"]), terms, penalties, is_clicked)
    selected_terms = [
        _build_term(user_names[user], item_names[item], time_names[time], coefficient, effect)
        for (user, item, time), coefficient, effect in zip(terms, fit.coefficients, fit.effects, strict=True)
        if abs(effect) > _MIN_EFFECT
    ]
    return Logit(
        displays=display_count,
        clicks=click_count,
        interactions=interaction_count,
        intercept=round_statistic(fit.intercept),
        terms=sorted(selected_terms, key=lambda term: -abs(term.effect)),
        user_encoding=user_encoding,
        item_encoding=item_encoding,
        by_id=uses_item_ids,
        excluded_features=excluded_features,
        exclusions=screen.exclusions,
    )


def _fit_item_encoding(
    profiles: FeatureProfiles, profile_codes: np.ndarray, settings: ServingSettings
) -> tuple[Encoding, np.ndarray]:
    """Return an encoding of the item profiles, and their columns. They describe no person, so none is screened."""
    sample = profiles.select_rows(profile_codes)
    encoding = Encoding.from_sample(sample, settings.max_terms, _MIN_TERM_OCCURRENCES)
    return encoding, encoding.encode_columns(sample)


def _build_term(user: str | None, item: str | None, time: TimeTerm | None, coefficient: float, effect: float) -> Term:
    factor_names = {"user": user, "item": item, "time": time}
    text = " × ".join(f"{group} {name}" for group, name in factor_names.items() if name is not None)
    return Term(text, user, item, time, round_statistic(coefficient), round_statistic(effect))


def _build_factors(user_columns: np.ndarray, item_columns: np.ndarray, ts_ms: np.ndarray) -> TermFactors:
    angles = ts_ms % DAY_MS * (2 * np.pi / DAY_MS)
    time_columns = np.column_stack([np.sin(angles), np.cos(angles)])
    matrices = (user_columns, item_columns, time_columns)
    return TermFactors(*(np.hstack([np.ones((len(matrix), 1)), matrix]) for matrix in matrices))


def _convert_ids_to_profiles(item_ids: StringColumn) -> tuple[FeatureProfiles, np.ndarray]:
    """Return profiles with the single term `id=<item id>`, and each item's profile code.

    The id is part of the feature's name, because as a value it could be parsed as a number or a list.
    """
    json_lines = msgspec.json.Encoder().encode_lines([{f"id={item_id}": 1} for item_id in item_ids.tolist()])
    profiles = FeatureProfiles()
    return profiles, profiles.intern_objects(StringColumn.from_bytes(json_lines.replace(b"\n", b"\0")))
