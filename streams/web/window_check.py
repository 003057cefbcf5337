"""Counts the posted events that are older than their scope's window, for the `outside_window` field of a receipt.

A window depends on the scope's time state, which only the shard's owner has. Workers fetch it from each other
through an internal route.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from fastapi import HTTPException, Request, Response

from ...models.columnar.frame import Frame
from ...state.journal import ScopeTimeState
from ..engine.domain import Domain
from ..engine.runtime import Runtime, UnavailableError
from ..engine.window_report import WindowReport, get_latest_start_ms
from ..inputs.event_kind import EventKind, get_shard_index
from .api import Api, build_json_response
from .auth import EVENTS_PATH

_TIME_STATES_PATH = EVENTS_PATH + "{topic}/marks"
"""It is under `EVENTS_PATH` because the forwarded credentials of a producer may grant only write access."""


def add_time_states_route(api: Api) -> None:
    """Register the internal route, which accepts only requests from other workers."""

    @api.register_route("POST", _TIME_STATES_PATH, None, include_in_schema=False)
    async def get_time_states(topic: str, request: Request) -> Response:
        """Takes a JSON array of scope names, and returns the time state of each that this worker owns."""
        domain = api.runtime.domains.by_topic.get(topic)
        if not domain or not api.forwarder.is_forwarded(request):
            raise HTTPException(404)
        try:
            scope_names = msgspec.json.decode(await request.body(), type=list[str])
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        return build_json_response(_get_local_time_states(api.runtime, domain, scope_names))


async def count_outside_window(api: Api, request: Request, kind: EventKind, frame: Frame) -> int | None:
    """Return how many events of `frame` are older than their window, or None if a scope's owner is unavailable."""
    runtime = api.runtime
    if not kind.get_time_keys:
        return 0
    domain = runtime.domains.by_topic[kind.topic]
    min_window_days = min((runner.shard.get_min_window_days(domain) for runner in runtime.runners.values()), default=1)
    if frame["ts"].min() >= get_latest_start_ms(min_window_days):
        return 0  # The fast path for live traffic: recent events are inside every window.
    report = WindowReport(kind)
    report.add_events(frame)
    scope_names = report.list_scopes(min_window_days)
    time_states = _get_local_time_states(runtime, domain, scope_names)
    remote_scope_names = [name for name in scope_names if name not in time_states]
    fetches = [
        _fetch_time_states(api, request, kind, address, owned_names)
        for address, owned_names in _group_by_owner(runtime, remote_scope_names).items()
    ]
    for remote_time_states in await asyncio.gather(*fetches):
        time_states |= remote_time_states
    if len(time_states) != len(scope_names):
        return None
    return report.count_outside(time_states).total()


def _get_local_time_states(runtime: Runtime, domain: Domain, scope_names: Iterable[str]) -> dict[str, ScopeTimeState]:
    """Return the time state of each of `scope_names` whose shard this process owns."""
    time_states = {}
    for scope_name in scope_names:
        if runner := runtime.runners.get(get_shard_index(scope_name, runtime.shard_count or 1)):
            time_states[scope_name] = runner.shard.get_time_state(domain, scope_name)
    return time_states


def _group_by_owner(runtime: Runtime, scope_names: Iterable[str]) -> dict[str, list[str]]:
    """Group `scope_names` by the address of the other worker that owns each. Scopes without one are omitted."""
    names_by_address = defaultdict[str, list[str]](list)
    for scope_name in scope_names:
        if address := runtime.get_owner_address(get_shard_index(scope_name, runtime.shard_count)):
            names_by_address[address].append(scope_name)
    return names_by_address


async def _fetch_time_states(
    api: Api, request: Request, kind: EventKind, address: str, scope_names: list[str]
) -> dict[str, ScopeTimeState]:
    """Return the time states that the worker at `address` has for `scope_names`, or none if the request fails."""
    path = _TIME_STATES_PATH.format(topic=kind.topic)
    try:
        response = await api.forwarder.forward_request(address, request, path, msgspec.json.encode(scope_names))
    except UnavailableError:
        return {}
    if response.status_code != 200:
        return {}
    return msgspec.json.decode(response.body, type=dict[str, ScopeTimeState])
