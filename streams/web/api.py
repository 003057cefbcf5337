"""The interface on which all routes are built: route registration, scope resolution and JSON responses.

A route about one scope resolves it, reads from it and builds the response:

    @api.register_route("GET", "/v1/skills", Skills)
    async def list_skills(request: Request, market: RequiredId) -> Response:
        resolved_scope = await api.resolve_scope(request, LABOR, market)
        return resolved_scope.build_response(Skills(count_skills(resolved_scope.processor)))
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
from fastapi import FastAPI, HTTPException, Request, Response

from ...models.schema.stream_time import NEVER
from ...models.schema.timestamp_parser import format_timestamps
from ..engine.domain import Domain, Processor
from ..engine.output_emitter import Output, encode_key
from ..engine.pending_work import REFRESH_TASK, RETRAINING_TASK
from ..engine.runtime import Runtime, UnavailableError
from ..engine.scope import Scope
from ..engine.shard_runner import ShardRunner
from ..inputs.event_kind import get_shard_index
from .forwarding import ForwardedError, RequestForwarder


class Problem(msgspec.Struct):
    """The body of an error response."""

    detail: str


class Freshness(msgspec.Struct):
    """How current a scope's results are.

    `newest_event` is the time of the scope's newest event. `pass_seconds` and `retraining_seconds` are how long the
    oldest pending change has waited for a refresh and for a retraining.
    """

    newest_event: str | None
    pass_seconds: float
    retraining_seconds: float


class ScopeResponse(msgspec.Struct, kw_only=True):
    """The base class of response bodies about one scope. `ResolvedScope.build_response` sets `freshness`."""

    freshness: Freshness | None = None


class ResolvedScope[ProcessorType: Processor = Any](NamedTuple):
    """A scope whose shard this process owns. `scope` is None if the shard has no scope called `name`."""

    name: str
    runner: ShardRunner
    scope: Scope | None

    @property
    def processor(self) -> ProcessorType:
        """The scope's in-memory model. Raises status 404 for an unknown scope, and 503 for a quarantined one."""
        if not self.scope:
            raise HTTPException(404, "no event has named this scope")
        if self.scope.is_quarantined:
            raise UnavailableError("this scope is quarantined because its scoring failed: see the owner's log")
        return cast(ProcessorType, self.scope.processor)

    @property
    def freshness(self) -> Freshness:
        if not self.scope:
            return Freshness(newest_event=None, pass_seconds=0, retraining_seconds=0)
        newest_ms = self.scope.stream_time.newest_ms
        return Freshness(
            newest_event=format_timestamps(np.array([newest_ms]))[0] if newest_ms > NEVER else None,
            pass_seconds=round(self.scope.get_wait_seconds(REFRESH_TASK), 3),
            retraining_seconds=round(self.scope.get_wait_seconds(RETRAINING_TASK), 3),
        )

    def get_published_records(self, output: Output, *key_suffixes: tuple[str | None, ...]) -> list[bytes | None]:
        """Return the JSON record of `output`, or None, for each key. A suffix is a key's fields after the scope."""
        shard = self.runner.shard
        keys = [encode_key((self.name, *key_suffix)) for key_suffix in key_suffixes]
        if len(keys) == 1:
            # `get_value` holds the GIL, which is faster than releasing it and then competing with a refresh for it.
            return [shard.store.get_value(shard.index, output.name, keys[0])]
        return shard.store.get_values(shard.index, output.name, keys)

    def build_response(self, body: object) -> Response:
        """Return `body` as JSON with the freshness headers. A `ScopeResponse` also gets its `freshness` field."""
        freshness = self.freshness
        if isinstance(body, ScopeResponse):
            body.freshness = freshness
        headers = {
            f"marketrank-{field_name.replace('_', '-')}": str(value)
            for field_name, value in msgspec.structs.asdict(freshness).items()
            if value is not None
        }
        return build_json_response(body, headers=headers)


class Api:
    """Registers routes on `app`, and gives their handlers access to `runtime` and to the other workers."""

    def __init__(self, app: FastAPI, runtime: Runtime) -> None:
        self._app = app
        self.runtime = runtime
        self.forwarder = RequestForwarder(runtime.settings)
        self.response_types: dict[tuple[str, str], Any] = {}
        """The type of each documented route's response body, by path and lowercase method."""

    def register_route(
        self, method: str, path: str, response_type: Any, **route_options: Any
    ) -> Callable[[Callable[..., Any]], Any]:
        """Return a decorator that registers a handler. Its docstring is the route's description in OpenAPI.

        `response_type` is the msgspec type of the response body, or None for plain text. It is used only for
        OpenAPI. `route_options` are passed to `FastAPI.api_route`.
        """
        if route_options.get("include_in_schema", True):
            self.response_types[path, method.lower()] = response_type
        operation_id = path.removeprefix("/v1/").replace("/{topic}", "").strip("/").replace("/", "-")
        return self._app.api_route(
            path, methods=[method], name=operation_id, operation_id=operation_id, response_model=None, **route_options
        )

    async def resolve_scope[ProcessorType: Processor](
        self, request: Request, domain: Domain[ProcessorType], scope_name: str
    ) -> ResolvedScope[ProcessorType]:
        """Return the scope `scope_name` of `domain`, if this process owns its shard.

        Otherwise forward `request` to the owner and raise ForwardedError with its response. Raises UnavailableError
        if the shard has no owner, or if `request` was already forwarded once.
        """
        shard_index = get_shard_index(scope_name, self.runtime.shard_count or 1)
        is_forwarded = self.forwarder.is_forwarded(request)
        if runner := self.runtime.runners.get(shard_index):
            return ResolvedScope(scope_name, runner, runner.shard.scopes.get((domain.name, scope_name)))
        owner_address = None if is_forwarded else self.runtime.get_owner_address(shard_index)
        if not owner_address:
            raise UnavailableError(f"shard {shard_index} is being restored")
        raise ForwardedError(await self.forwarder.forward_request(owner_address, request))


def build_json_response(body: object, status_code: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Encode `body` with msgspec. A `bytes` body must already be JSON, and is sent unchanged."""
    content = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return Response(content, status_code, headers, "application/json")
