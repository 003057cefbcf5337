"""The labor models as a library: from a data frame or records to scores, rankings, ledgers and a backtest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ..columnar.frame import Frame, split_by_column
from ..columnar.id_interner import IdInterner
from ..protocol import run_refresh
from ..schema.fields import IdField, LabelField
from ..schema.record_coercion import BadRecordError, IdLike, coerce_column, coerce_frame, coerce_id_column
from ..schema.settings import validate_settings
from ..stats.groups import GroupsLike, coerce_groups
from ..stats.ranking_metrics import fit_inverse_temperature
from .action_resolution import select_newest_codes
from .applicant_ranking import Ranked, find_codes, rank_applicants_by_score
from .audit import AuditComparison, audit_groups
from .evaluation import LaborReport, evaluate_markets
from .events import APPLICATION_FIELDS, DEFAULT_MARKET, REVIEW_FIELDS
from .ledger import LedgerEntry, build_ledger
from .market import Market
from .ranking_methods import JobQuery, RankingMethods
from .settings import LaborSettings
from .skill_ratings import compute_weighted_means

LABEL_PREFIX = "by:"
"""Starts the name of each frame column that holds the values of a breakdown column."""
_PREDICTION_BATCH_ROWS = 1 << 16


class Labor:
    """The labor scores of a fixed set of events. They equal the published scores, but are not rounded.

    >>> actions = {"ann": "hire", "bo": "interview", "cy": "hide"}
    >>> labor = Labor([{"ts": "2026-01-05", "job_id": 1, "worker_id": w, "action": a} for w, a in actions.items()])
    >>> [(worker["worker_id"], worker["rating"]) for worker in labor.workers()]
    [('ann', 17.0), ('bo', 1.0), ('cy', -15.0)]
    >>> [(ranked.worker_id, ranked.known) for ranked in labor.rank(["cy", "new", "ann"])]
    [('ann', True), ('new', False), ('cy', True)]
    >>> [(entry["action"], entry["change"]) for entry in labor.ledger("cy", for_worker=True)]
    [('not selected', -16.0)]
    """

    def __init__(
        self, applications: Any, reviews: Any = (), *, by: Sequence[str] = (), settings: LaborSettings | None = None
    ) -> None:
        """Score `applications` and `reviews`. Each is a pandas or polars data frame, or an iterable of mappings.

        `by` names the columns of `applications` that `evaluate` breaks its results down by.
        Raises BadRecordError for an invalid row, and ValueError for a column of `by` that has no value.
        """
        if not hasattr(applications, "columns"):
            applications = list(applications)  # It is read twice.
        by = [by] if isinstance(by, str) else by
        settings = validate_settings(settings or LaborSettings())
        application_frames = []
        if application_frame := coerce_frame(applications, APPLICATION_FIELDS):
            labels = coerce_frame(applications, dict.fromkeys(by, LabelField())) or {}
            label_columns = {LABEL_PREFIX + name: values for name, values in labels.items()}
            application_frames.append(application_frame | label_columns)
        try:
            review_frame = coerce_frame(reviews, REVIEW_FIELDS)
        except BadRecordError as error:
            raise BadRecordError(f"reviews, {error}") from None
        self._load_frames(application_frames, [review_frame] if review_frame else [], by, settings)

    @classmethod
    def from_frames(
        cls, applications: Iterable[Frame], reviews: Iterable[Frame], by: Sequence[str], settings: LaborSettings
    ) -> Labor:
        """Score events that are already validated. Each name in `by` needs a frame column `LABEL_PREFIX` + name."""
        labor = cls.__new__(cls)
        labor._load_frames(applications, reviews, by, settings)
        return labor

    def workers(self) -> list[dict[str, Any]]:
        """Return every worker's `worker-scores` record without `last_ts`, in order of market and id.

        >>> Labor([], [{"ts": "2026-01-05", "job_id": 1, "worker_id": "ann", "stars": 4}]).workers()[0]["stars"]
        4.0
        """
        records = []
        for market_name, methods in self._methods_by_market.items():
            market = methods.market
            codes = market.worker_ids.strings.argsort_codes(np.arange(len(market.worker_ids)))
            codes = codes[market.mask_known_workers(codes)]
            rows = market.scores.workers[codes]
            columns = {
                "market": [market_name] * len(codes),
                "worker_id": market.worker_ids.strings[codes].tolist(),
                "hire_score": market.hire_model.compute_published_scores(codes).tolist(),
                **{field: rows[field].tolist() for field in ("rating", "jobs", "hires")},
                "skills": market.list_skill_ratings(codes),
                "stars": [None if math.isnan(mean) else mean for mean in market.reviews.mean_stars[codes].tolist()],
            }
            records += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return records

    def rank(
        self,
        applicants: Iterable[IdLike],
        employer_id: IdLike | None = None,
        skills: Sequence[str] | str = (),
        *,
        method: str = "hire_model",
        market: IdLike = DEFAULT_MARKET,
    ) -> list[Ranked]:
        """Rank the `applicants` to a new job by `method`: best first, ties in order of id, with chances that sum to 1.

        >>> actions = {"ann": "hire", "bo": "reject"}
        >>> labor = Labor([{"ts": "2026-01-05", "job_id": 1, "worker_id": w, "action": a} for w, a in actions.items()])
        >>> [(ranked.worker_id, ranked.score) for ranked in labor.rank(["bo", "new", "ann"], method="workerrank")]
        [('ann', 17.0), ('new', 1.0), ('bo', -15.0)]
        >>> [ranked.chance for ranked in labor.rank(["new", "newer"], employer_id="acme")]
        [0.5, 0.5]
        """
        methods = self._get_methods(market)
        if method not in methods.by_name:
            raise ValueError(f"method: expected one of {', '.join(methods.by_name)}, got {method!r}")
        if isinstance(applicants, str):
            raise BadRecordError(f"applicants: expected several ids, got the text {applicants!r}")
        applicants = list(applicants)
        worker_ids = coerce_column("applicants", IdField(), applicants).tolist() if applicants else []
        employer_ids = coerce_column("employer_id", IdField(default=""), [employer_id])
        [employer] = find_codes(methods.market.employer_ids, employer_ids).tolist()
        [skills_json] = coerce_column("skills", APPLICATION_FIELDS["skills"], [skills]).tolist()
        required_skills = msgspec.json.decode(skills_json or "[]")

        def score_workers(workers: np.ndarray) -> np.ndarray:
            return methods.by_name[method].score_job(JobQuery(workers, employer, required_skills))

        inverse_temperature = self._get_inverse_temperature(str(market), method)
        return rank_applicants_by_score(methods.market, worker_ids, score_workers, inverse_temperature)

    def ledger(
        self, worker_id: IdLike, *, for_worker: bool = False, market: IdLike = DEFAULT_MARKET
    ) -> list[LedgerEntry]:
        """Return the jobs behind a worker's rating. With `for_worker`, name no rival and do not reveal a `hide`.

        >>> actions = {"ann": "hire", "bo": "hide"}
        >>> labor = Labor([{"ts": "2026-01-05", "job_id": 1, "worker_id": w, "action": a} for w, a in actions.items()])
        >>> [(entry["job_id"], entry["change"], entry["rating"], entry["rivals"]) for entry in labor.ledger("ann")]
        [('1', 16.0, 17.0, {'bo': 'hide'})]
        """
        model = self._get_methods(market).market
        [worker] = find_codes(model.worker_ids, coerce_id_column("worker_id", worker_id))
        _, entries = build_ledger(model, worker, for_worker=for_worker)
        return entries

    def skill_weights(self, market: IdLike = DEFAULT_MARKET) -> dict[str, float]:
        """Return, by skill, the log odds of a hire per 100 points of the rating in that skill.

        >>> job = [{"ts": "2026-01-05", "worker_id": "ann", "action": "hire", "skills": "sql"}]
        >>> job += [{"ts": "2026-01-05", "worker_id": "bo", "action": "reject"}]
        >>> Labor([event | {"job_id": n} for n in range(5) for event in job]).skill_weights()["sql"] > 0
        True
        """
        return dict(self._get_methods(market).skill_weights)

    def skill_importances(self, market: IdLike = DEFAULT_MARKET) -> dict[str, float]:
        """Return, by job id, the weighted mean of the job's importances in its skills. Jobs with none are omitted.

        >>> job = [{"ts": "2026-01-05", "worker_id": "ann", "action": "hire", "skills": "sql"}]
        >>> job += [{"ts": "2026-01-05", "worker_id": "bo", "action": "reject"}]
        >>> Labor([event | {"job_id": n} for n in (1, 2) for event in job]).skill_importances()
        {'2': 1.0}
        """
        methods = self._get_methods(market)
        tournaments = methods.history.skill_tournaments
        job_codes = methods.history.job_codes
        skill_names = methods.market.skill_lists.skill_names.strings.tolist()
        weights = np.array([methods.skill_weights.get(skill, 0.0) for skill in skill_names])
        has_importance = ~np.isnan(tournaments.importances)
        means = compute_weighted_means(
            tournaments.importances[has_importance],
            weights[tournaments.skills[has_importance]],
            tournaments.job_indexes[has_importance],
            len(job_codes),
        )
        has_mean = ~np.isnan(means)
        job_ids = methods.market.job_ids.strings[job_codes[has_mean]].tolist()
        return dict(zip(job_ids, means[has_mean].tolist(), strict=True))

    def predictions(self) -> Iterator[tuple[str, str, str, float, float]]:
        """Yield (market, job_id, worker_id, rating, hire_score) for each application, as of just before its job.

        >>> job = [{"ts": "2026-01-05", "worker_id": w, "action": a} for w, a in [("ann", "hire"), ("bo", "reject")]]
        >>> [row[1:4] for row in Labor([event | {"job_id": n} for n in (1, 2) for event in job]).predictions()]
        [('1', 'ann', 1.0), ('1', 'bo', 1.0), ('2', 'ann', 17.0), ('2', 'bo', -15.0)]
        """
        for market_name, methods in self._methods_by_market.items():
            history = methods.history
            job_indexes = history.job_indexes
            for start in range(0, len(job_indexes), _PREDICTION_BATCH_ROWS):
                rows = slice(start, start + _PREDICTION_BATCH_ROWS)
                job_ids = methods.market.job_ids.strings[history.job_codes[job_indexes[rows]]].tolist()
                yield from zip(
                    [market_name] * len(job_ids),
                    job_ids,
                    methods.market.worker_ids.strings[history.jobs.applications["worker"][rows]].tolist(),
                    history.prior_ratings[rows].tolist(),
                    history.prior_hire_scores[rows].tolist(),
                    strict=True,
                )

    def evaluate(self) -> LaborReport:
        """Return the report that `marketrank evaluate labor --json` prints. Raises ValueError if no job can be tested.

        >>> job = [{"ts": "2026-01-05", "worker_id": w, "action": a} for w, a in [("ann", "hire"), ("bo", "reject")]]
        >>> report = Labor([event | {"job_id": n} for n in range(5) for event in job]).evaluate()
        >>> report["tested_jobs"], [report["methods"][name]["map"]["value"] for name in ("hire_model", "random")]
        (3, [1.0, 0.75])
        """
        return evaluate_markets(
            [(methods, self._labels_by_market[name]) for name, methods in self._methods_by_market.items()]
        )

    def audit(self, groups: GroupsLike) -> list[AuditComparison]:
        """Return each group's share of workers above the median score. `groups` is {worker_id: {attribute: value}}.

        >>> actions = {1: "hire", 2: "reject"}
        >>> labor = Labor([{"ts": "2026-01-05", "job_id": 1, "worker_id": w, "action": a} for w, a in actions.items()])
        >>> by_rating, by_hire_score = labor.audit({1: {"age": "under 40"}, 2: {"age": "40 and over"}})
        >>> [(row["group"], row["share"]) for row in by_rating["groups"]]
        [({'age': '40 and over'}, 0.0), ({'age': 'under 40'}, 1.0)]
        """
        return audit_groups(self.workers(), coerce_groups("worker_id", groups))

    def _load_frames(
        self, applications: Iterable[Frame], reviews: Iterable[Frame], by: Sequence[str], settings: LaborSettings
    ) -> None:
        markets = defaultdict[str, Market](lambda: Market(settings))
        label_frames = defaultdict[str, list[Frame]](list)
        for market_name, frame in _split_by_market(applications):
            markets[market_name].add_events(frame)
            if by:
                names = ["ts", "job_id", *(LABEL_PREFIX + column for column in by)]
                label_frames[market_name].append({name: frame[name] for name in names})
        for market_name, frame in _split_by_market(reviews):
            markets[market_name].reviews.add_events(frame)
        if not markets:
            markets[DEFAULT_MARKET] = Market(settings)
        for market in markets.values():
            run_refresh(market.prepare_refresh())

        self._methods_by_market = {name: RankingMethods(markets[name]) for name in sorted(markets)}
        self._inverse_temperatures: dict[tuple[str, str], float] = {}
        self._labels_by_market = _build_labels_by_market(markets, label_frames, by)

    def _get_methods(self, market: IdLike) -> RankingMethods:
        market_name = str(market)
        if market_name not in self._methods_by_market:
            raise ValueError(f"market: expected one of {list(self._methods_by_market)}, got {market_name!r}")
        return self._methods_by_market[market_name]

    def _get_inverse_temperature(self, market_name: str, method: str) -> float:
        """Return the factor that turns the scores of `method` into log odds, fitted to the market's past hires."""
        if method == "hire_model":  # Its scores are log odds already.
            return 1.0
        if (market_name, method) not in self._inverse_temperatures:
            methods = self._methods_by_market[market_name]
            history = methods.history
            is_used = history.is_decided[history.job_indexes]
            scores = methods.get_historical_scores(method).scores
            self._inverse_temperatures[market_name, method] = fit_inverse_temperature(
                scores[is_used], history.job_indexes[is_used], history.is_hired[is_used]
            )
        return self._inverse_temperatures[market_name, method]


def _split_by_market(frames: Iterable[Frame]) -> Iterator[tuple[str, Frame]]:
    for frame in frames:
        yield from split_by_column(frame, "market")


def _build_labels_by_market(
    markets: Mapping[str, Market], label_frames: Mapping[str, list[Frame]], by: Sequence[str]
) -> dict[str, dict[str, np.ndarray]]:
    """Return each market's job labels for the columns in `by`, and for `market` if there are several markets."""
    labels_by_market: dict[str, dict[str, np.ndarray]] = {name: {} for name in markets}
    if len(markets) > 1:
        for name, market in markets.items():
            labels_by_market[name]["market"] = np.full(len(market.job_ids), name, object)
    for name, frames in label_frames.items():
        for column in by:
            labels_by_market[name][column] = _resolve_job_labels(markets[name], frames, LABEL_PREFIX + column)
    for column in by:
        if not any(labels[column].any() for labels in labels_by_market.values() if column in labels):
            raise ValueError(f"by: no application has a value in the column {column!r}")
    return labels_by_market


def _resolve_job_labels(market: Market, frames: list[Frame], column: str) -> np.ndarray:
    """Return, by job code, the value in `column` of the job's event with the greatest (ts, value), or ""."""
    labels = IdInterner(reserve_empty_id=True)
    job_codes = np.concatenate([market.job_ids.find_codes(frame["job_id"]) for frame in frames])
    ts_ms = np.concatenate([frame["ts"] for frame in frames])
    label_codes = np.concatenate([labels.intern_ids(frame[column]) for frame in frames])
    newest_codes = select_newest_codes(job_codes, len(market.job_ids), ts_ms, label_codes, labels.strings)
    return np.array(labels.strings.tolist(), object)[newest_codes]
