"""The web routes of the serving domain: choose an item, and describe a placement's model.

The names of the classes and the route functions appear in the OpenAPI document.
"""

import random
import uuid
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from fastapi import HTTPException, Request, Response
from pydantic import Field

from ....models.fairness.exclusion import Exclusion
from ....models.schema.record_coercion import BadRecordError
from ....models.serving.choice_request import MAX_CANDIDATES, ChoiceRequest
from ....models.serving.events import DEFAULT_PLACEMENT
from ....models.serving.logit import Logit
from ....models.serving.placement import Placement
from ....models.serving.settings import SchemeName, ServingSettings
from ...wall_clock import get_wall_time_ms
from ...web.api import Api, ScopeResponse
from ...web.request_types import RequestBody, RequiredId
from .domain import SERVING
from .outputs import CLICK_MODELS, LOGIT_MODEL_NAME

_system_random = random.SystemRandom()
_LOGIT_CACHE_SIZE = 256


class Visit(RequestBody):
    """A request for a choice. `features` describe the user, and those that are barred have no effect.

    Only the logit reads `item_features`, which are keyed by item id. They default to the features last logged.
    """

    placement: RequiredId = DEFAULT_PLACEMENT
    candidates: Annotated[
        list[RequiredId], Field(min_length=1, max_length=MAX_CANDIDATES, json_schema_extra={"uniqueItems": True})
    ]
    features: dict[str, Any] | None = None
    item_features: Annotated[dict[str, dict[str, Any]], Field(max_length=MAX_CANDIDATES)] | None = None


class ScoredItem(msgspec.Struct):
    """A candidate. `ctr` is its expected click rate for the user, and `propensity` the probability of choosing it."""

    item_id: str
    ctr: float
    score: float
    propensity: float


class Chosen(ScopeResponse):
    """Show `item_id`, and log `event_id` and `propensity` with the display. `candidates` are in the order given."""

    event_id: str
    item_id: str
    propensity: float
    ctr: float
    scheme: SchemeName
    candidates: list[ScoredItem]


class PlacementModel(ScopeResponse):
    """A placement's scheme, the counts in its window, and the `terms` that it reads as memberships or free features.

    `exclusions` are the user features and levels that it does not read. More are barred if it is `restricted`.
    """

    scheme: SchemeName
    explore: float
    displays: int
    clicks: int
    with_propensity: int
    memberships: bool
    terms: tuple[str, ...]
    restricted: bool
    exclusions: list[Exclusion]


def add_routes(api: Api) -> None:
    """Register `/v1/choose` and `/v1/placement`."""

    @api.register_route("POST", "/v1/choose", Chosen)
    async def choose(request: Request, visit: Visit) -> Response:
        """Choose one of the candidates for this user. Nothing is stored. A placement without events picks at random."""
        resolved = await api.resolve_scope(request, SERVING, visit.placement)
        choice_request = _validate_visit(visit)
        logit = None
        if resolved.scope and not resolved.scope.is_quarantined:
            placement = resolved.processor.placement
            if placement.settings.scheme == "logit":
                [record] = resolved.get_published_records(CLICK_MODELS, (LOGIT_MODEL_NAME,))
                logit = _decode_logit(record) if record else None
        else:  # A page must show something, so a quarantined placement responds like a new one.
            placement = Placement(resolved.name, api.runtime.settings.get_section(ServingSettings))
        choice = placement.choose_item(choice_request, logit, _system_random.random())
        return resolved.build_response(
            Chosen(
                event_id=uuid.uuid4().hex,
                item_id=choice.item_id,
                propensity=choice.propensity,
                ctr=choice.ctr,
                scheme=choice.scheme,
                candidates=[ScoredItem(*candidate) for candidate in choice.candidates],
            )
        )

    @api.register_route("GET", "/v1/placement", PlacementModel)
    async def placement_model(request: Request, placement: RequiredId) -> Response:
        """Return a placement's scheme and totals, the user terms that it reads, and the features that it excludes."""
        resolved = await api.resolve_scope(request, SERVING, placement)
        model = resolved.processor.placement
        encoding = model.current_fit.encoding
        return resolved.build_response(
            PlacementModel(
                scheme=model.settings.scheme,
                explore=model.settings.epsilon,
                displays=model.totals.display_count,
                clicks=model.totals.click_count,
                with_propensity=model.totals.with_propensity_count,
                memberships=encoding.memberships,
                terms=encoding.terms,
                restricted=model.feature_policy.is_restricted,
                exclusions=model.current_fit.screen.exclusions,
            )
        )


def _validate_visit(visit: Visit) -> ChoiceRequest:
    try:
        return ChoiceRequest.from_arguments(visit.candidates, visit.features, visit.item_features, get_wall_time_ms())
    except BadRecordError as error:
        # The message may quote a lone surrogate, which the response could not encode.
        raise HTTPException(422, str(error).encode(errors="replace").decode()) from None


@lru_cache(_LOGIT_CACHE_SIZE)
def _decode_logit(record: bytes) -> Logit:
    return msgspec.json.decode(record, type=Logit)
