"""The web routes of the labor domain: ranking applicants, a worker's ledger, and skills.

Class names, and the docstrings of classes and handlers, appear in the OpenAPI document.
"""

from datetime import datetime
from typing import Annotated

import msgspec
import numpy as np
from fastapi import HTTPException, Request, Response
from pydantic import Field

from ....models.columnar.string_column import StringColumn
from ....models.labor.applicant_ranking import find_codes, rank_applicants_by_score
from ....models.labor.ledger import build_ledger
from ....models.labor.market import Market
from ....models.labor.output_records import RATING_DECIMALS
from ....models.labor.settings import LaborSettings
from ....models.stats.rounding import round_decimals, round_statistic
from ...web.api import Api, ScopeResponse
from ...web.record_routes import Limit, Offset, Search, Top, build_top_page_response
from ...web.request_types import MAX_IDS, OptionalId, RequestBody, RequiredId
from .domain import LABOR
from .outputs import WORKER_SCORES


class Job(RequestBody):
    market: RequiredId
    applicants: Annotated[list[RequiredId], Field(max_length=MAX_IDS)]
    employer_id: OptionalId = None


class Applicant(msgspec.Struct):
    worker_id: str
    score: float
    chance: float
    known: bool


class Ranking(ScopeResponse):
    applicants: list[Applicant]


class Entry(msgspec.Struct, omit_defaults=True):
    job_id: str
    ts: datetime
    action: str
    applicants: int
    change: float
    rating: float
    employer_id: str | msgspec.UnsetType | None = msgspec.UNSET
    rivals: dict[str, str] | msgspec.UnsetType = msgspec.UNSET


class Ledger(ScopeResponse):
    """`entries` are the newest of all `jobs`, in the order of play."""

    jobs: int
    entries: list[Entry]


class Skill(msgspec.Struct):
    skill: str
    workers: int


class Skills(ScopeResponse):
    skills: list[Skill]


def add_routes(api: Api) -> None:
    """Register the labor domain's routes on `api`."""

    @api.register_route("POST", "/v1/rank", Ranking)
    async def rank_applicants(request: Request, job: Job) -> Response:
        """A new job's applicants by the hire model, best first, each with their chance of the hire."""
        resolved = await api.resolve_scope(request, LABOR, job.market)
        # In a market without events, every applicant is ranked as a newcomer.
        market = resolved.processor.market if resolved.scope else Market(LaborSettings())
        [employer] = find_codes(market.employer_ids, StringColumn.from_strings([job.employer_id or ""])).tolist()
        ranking = rank_applicants_by_score(
            market, job.applicants, lambda workers: market.hire_model.score_applicants(workers, employer)
        )
        # Adding 0.0 turns -0.0 into 0.0.
        applicants = [
            Applicant(worker_id, round_statistic(score) + 0.0, round_statistic(chance), is_known)
            for worker_id, score, chance, is_known in ranking
        ]
        return resolved.build_response(Ranking(applicants))

    @api.register_route("GET", "/v1/ledger", Ledger)
    async def get_ledger(
        request: Request, market: RequiredId, worker_id: RequiredId, for_worker: bool = False, limit: Limit = 200
    ) -> Response:
        """The jobs behind a rating. With `for_worker` it names no employer or rival, and does not reveal a `hide`."""
        resolved = await api.resolve_scope(request, LABOR, market)
        model = resolved.processor.market
        codes = find_codes(model.worker_ids, StringColumn.from_strings([worker_id]))
        if not model.mask_known_workers(codes)[0]:
            raise HTTPException(404, "the market has no such worker")
        job_count, entries = build_ledger(model, codes[0], for_worker=for_worker, max_entries=limit)
        return resolved.build_response(Ledger(job_count, [Entry(**entry) for entry in entries]))

    @api.register_route("GET", "/v1/skills", Skills)
    async def list_skills(request: Request, market: RequiredId, limit: Limit = 200) -> Response:
        """The skills in which most workers have a rating."""
        resolved = await api.resolve_scope(request, LABOR, market)
        model = resolved.processor.market
        skill_names = model.skill_lists.skill_names
        worker_counts = np.bincount(model.skill_profiles.skills, minlength=len(skill_names))
        by_worker_count = np.lexsort((skill_names.get_sort_ranks(), -worker_counts))
        codes = by_worker_count[: min(limit, np.count_nonzero(worker_counts))]
        top_skills = map(Skill, skill_names.strings[codes].tolist(), worker_counts[codes].tolist(), strict=True)
        return resolved.build_response(Skills(list(top_skills)))

    @api.register_route("GET", "/v1/skills/top", Top)
    async def list_top_workers_in_skill(
        request: Request,
        market: RequiredId,
        skill: RequiredId,
        search: Search = "",
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Response:
        """A page of `worker-scores`, by the rating in one skill."""
        resolved = await api.resolve_scope(request, LABOR, market)
        model = resolved.processor.market
        profiles = model.skill_profiles
        [skill_code] = model.skill_lists.skill_names.find_codes(StringColumn.from_strings([skill]))
        rows = (profiles.skills == skill_code).nonzero()[0]
        worker_ids = model.worker_ids.strings[profiles.starts.searchsorted(rows, "right") - 1]
        ratings = round_decimals(profiles.ratings[rows], RATING_DECIMALS)
        page = slice(offset, offset + limit)
        return await build_top_page_response(
            resolved, WORKER_SCORES, worker_ids, ratings, lambda record: record["skills"].get(skill), search, page
        )
