"""The web routes of the ads domain: the segments of any scope, an audience of a given reach, and a user's segment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
import numpy as np
from fastapi import HTTPException, Query, Request, Response

from ....models.ads.lending import look_up
from ....models.ads.output_records import Segment
from ....models.ads.scores.category_graph import CategoryGraph
from ....models.ads.segment_record import ScopeKey, ScopeRecord
from ....models.ads.targeting import choose, match
from ....models.columnar.event_log import RELEASED
from ....models.columnar.frame import ROW_ID
from ....models.columnar.string_column import StringColumn
from ...engine.runtime import UnavailableError
from ...web.api import Api, ResolvedScope, ScopeResponse
from ...web.json_schemas import get_output_record_type
from ...web.request_types import OptionalId, RequestBody, RequiredId
from .domain import ADS
from .events import AD_EVENTS
from .outputs import SEGMENTS, USER_SCORES

AdvertiserId = RequiredId | None
"""An empty string is rejected. Treating it as None would disclose the platform's own view to an advertiser."""


class Audience(ScopeResponse):
    """`audience` is the chosen segments as one rule, from the record with this `source` and `version`."""

    source: str
    version: str
    audience: dict[str, Any]


class User(RequestBody):
    """Without `features`, those of the user's newest event that has any. The user's score is their reputation."""

    category: RequiredId
    advertiser_id: AdvertiserId = None
    line_item_id: OptionalId = None
    user_id: OptionalId = None
    features: dict[str, Any] | None = None


class Match(ScopeResponse):
    source: str
    version: str
    segment: Segment | None


def add_routes(api: Api) -> None:
    """Register `/v1/segments`, `/v1/audience` and `/v1/match`."""

    @api.register_route("GET", "/v1/segments", get_output_record_type(SEGMENTS))
    async def get_segments(
        request: Request, category: RequiredId, advertiser_id: AdvertiserId = None, line_item_id: OptionalId = None
    ) -> Response:
        """The rules of a category, an advertiser or a line item. An unknown id falls back to its parent scope."""
        scope = await api.resolve_scope(request, ADS, category)
        return scope.build_response(_look_up_record(scope, advertiser_id, line_item_id))

    @api.register_route("GET", "/v1/audience", Audience)
    async def choose_audience(
        request: Request,
        category: RequiredId,
        reach: Annotated[int, Query(ge=1, le=10**12)],
        advertiser_id: AdvertiserId = None,
        line_item_id: OptionalId = None,
    ) -> Response:
        """The best segments that together have `reach` users, joined into one rule."""
        scope = await api.resolve_scope(request, ADS, category)
        record = _look_up_record(scope, advertiser_id, line_item_id)
        return scope.build_response(Audience(record["source"], record["version"], choose(record, reach)))

    @api.register_route("POST", "/v1/match", Match)
    async def match_user(request: Request, user: User) -> Response:
        """The segment that matches `user_id` or `features`."""
        if user.user_id is None and user.features is None:
            raise HTTPException(422, "user_id: required, unless there are features")
        scope = await api.resolve_scope(request, ADS, user.category)
        record = _look_up_record(scope, user.advertiser_id, user.line_item_id)
        features = await _read_newest_features(scope, user.user_id or "") if user.features is None else user.features
        [score_record] = scope.get_published_records(USER_SCORES, (user.user_id,))
        reputation = msgspec.json.decode(score_record)["score"] if score_record else 0.0
        with _translate_value_errors():
            segment: Any = match(record, features, reputation)
        return scope.build_response(Match(record["source"], record["version"], segment))


def _look_up_record(scope: ResolvedScope, advertiser_id: str | None, line_item_id: str | None) -> ScopeRecord:
    def get_published_record(key: ScopeKey) -> ScopeRecord | None:
        [encoded] = scope.get_published_records(SEGMENTS, key[1:])
        if not encoded:
            return None
        record = msgspec.json.decode(encoded)
        record.setdefault("exclusions", [])  # A record of an earlier release lacks it until its next retraining.
        return record

    with _translate_value_errors():
        record = look_up(get_published_record, scope.name, advertiser_id, line_item_id)
    if record is None:
        raise HTTPException(404, "the category has no events, or has not been through a retraining yet")
    return record


async def _read_newest_features(scope: ResolvedScope, user_id: str) -> dict[str, Any]:
    """Read from disk the features of the user's newest event that has any. Memory holds only their hash."""
    graph: CategoryGraph = scope.processor.graph
    codes = graph.users.find_codes(StringColumn.from_strings([user_id]))
    if codes[0] < 0:
        raise HTTPException(404, "the category has no such user: send their features instead")
    events = graph.event_log.gather_groups(graph.event_log.groups.rows["head"][codes]).events
    events = events[(events["features"] != 0) & (events[ROW_ID] != RELEASED)]
    if not len(events):
        return {}
    newest = events[np.lexsort((events["features"], events["ts"]))[-1]]
    event = await scope.runner.read_stored_event(AD_EVENTS.topic, int(newest[ROW_ID]))
    if event is None:
        raise UnavailableError("the frame with the user's newest event is being rewritten")
    # Decoding floats as strings keeps every digit.
    return msgspec.json.Decoder(float_hook=str).decode(event["features"].to_bytes_list()[0])


@contextmanager
def _translate_value_errors() -> Iterator[None]:
    """Convert a ValueError into a response with status 422."""
    try:
        yield
    except ValueError as error:
        raise HTTPException(422, str(error).removeprefix("row 0: ")) from None
