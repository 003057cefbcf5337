"""The routes that describe a process or a whole deployment: probes, metrics, workers, scopes and dead letters."""

import asyncio
from collections import Counter

import msgspec
from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ..engine.runtime import Runtime, Status, UnavailableError
from ..inputs.dead_letters import get_rejection_cause
from .api import Api, Freshness, ResolvedScope, build_json_response
from .metrics_exposition import render_metrics
from .request_types import Limit


class Health(msgspec.Struct):
    """`problems` is empty exactly when `healthy` is true."""

    healthy: bool
    problems: list[str]


class Readiness(msgspec.Struct):
    """`ready` is true once every shard that is assigned to the process is restored."""

    ready: bool


class Member(msgspec.Struct):
    """One worker of the group. If its status could not be fetched, `status` is null and `error` has the reason."""

    address: str
    status: Status | None
    error: str | None = None


class Workers(msgspec.Struct):
    """The group's workers. `differing_settings` lists the domains, or `sources`, whose settings differ among them."""

    shards: int
    workers: list[Member]
    differing_settings: list[str]


class ScopeSummary(msgspec.Struct):
    """One scope, with the index of its shard and its event count."""

    domain: str
    scope: str
    shard: int
    events: int
    freshness: Freshness


class Scopes(msgspec.Struct):
    """The scopes of the shards whose indexes are in `shards`."""

    shards: list[int]
    scopes: list[ScopeSummary]


class Letter(msgspec.Struct):
    """A rejected record. `text` may be truncated, and `size` is the record's full length in bytes."""

    source: tuple[str | int, ...]
    reason: str
    text: str
    size: int


class Letters(msgspec.Struct):
    """Dead letters, newest first, and their count by cause.

    `erased` counts the further ones among them that are withheld, because they name an erased person.
    """

    letters: list[Letter]
    causes: dict[str, int]
    erased: int


def add_status_routes(api: Api) -> None:
    """Register the probes, `/metrics`, `/v1/status`, `/v1/workers`, `/v1/scopes` and `/v1/dead-letters`."""
    runtime = api.runtime

    @api.register_route("GET", "/healthz", Health)
    async def get_health() -> Response:
        """Returns 200 while the process makes progress, and otherwise 503."""
        problems = runtime.problems
        return build_json_response(Health(not problems, problems), 503 if problems else 200)

    @api.register_route("GET", "/readyz", Readiness)
    async def get_readiness() -> Response:
        """Returns 200 once the process has restored its state, and 503 until then."""
        return build_json_response(Readiness(runtime.is_ready), 200 if runtime.is_ready else 503)

    @api.register_route("GET", "/metrics", None)
    async def get_metrics() -> Response:
        """Returns this process's metrics in Prometheus's text format."""
        return Response(render_metrics(runtime), media_type=CONTENT_TYPE_LATEST)

    @api.register_route("GET", "/v1/status", Status)
    async def get_status() -> Response:
        """Returns this process's status.

        `settled` means that no input is unread, and that its shards have no pending frame, refresh or retraining.
        """
        return build_json_response(await runtime.get_status())

    @api.register_route("GET", "/v1/workers", Workers)
    async def list_workers(request: Request) -> Response:
        """Returns the status of each worker in the group."""
        addresses = sorted({runtime.address, *runtime.worker_addresses})
        members = await asyncio.gather(*(_fetch_member(api, request, address) for address in addresses))
        return build_json_response(Workers(runtime.shard_count, members, runtime.list_differing_settings()))

    @api.register_route("GET", "/v1/scopes", Scopes)
    async def list_scopes(request: Request) -> Response:
        """Returns every scope that has events, sorted by domain and name."""
        if api.forwarder.is_forwarded(request):
            return build_json_response(_list_local_scopes(runtime))
        return build_json_response(await _fetch_all_scopes(api, request))

    @api.register_route("GET", "/v1/dead-letters", Letters)
    async def list_dead_letters(request: Request, limit: Limit = 100) -> Response:
        """Returns the newest rejected records. Without Kafka, these are records that were posted to this process."""
        # A worker without a shard has no erasures.
        if (
            not runtime.runners
            and not api.forwarder.is_forwarded(request)
            and (address := runtime.get_owner_address(0))
        ):
            return await api.forwarder.forward_request(address, request)
        dead_letters, erased_count = await runtime.list_dead_letters(limit)
        entries = [Letter(record.source, record.reason, record.text, record.size) for record in dead_letters]
        cause_counts = Counter(get_rejection_cause(record.reason) for record in dead_letters)
        return build_json_response(Letters(entries, dict(cause_counts.most_common()), erased_count))


async def _fetch_from_worker[Body](api: Api, request: Request, address: str, path: str, body_type: type[Body]) -> Body:
    """Return the decoded response to `path` from the worker at `address`. Raises UnavailableError unless it is 200."""
    response = await api.forwarder.forward_request(address, request, path)
    if response.status_code != 200:
        raise UnavailableError(f"the worker at {address} answered with status {response.status_code}")
    return msgspec.json.decode(response.body, type=body_type)


async def _fetch_member(api: Api, request: Request, address: str) -> Member:
    try:
        if address == api.runtime.address:
            return Member(address, await api.runtime.get_status())
        return Member(address, await _fetch_from_worker(api, request, address, "/v1/status", Status))
    except (UnavailableError, msgspec.DecodeError) as error:
        return Member(address, None, str(error))


def _list_local_scopes(runtime: Runtime) -> Scopes:
    summaries = []
    for shard_index, runner in runtime.runners.items():
        for (domain_name, scope_name), scope in runner.shard.scopes.items():
            if scope.event_count or scope.is_quarantined:
                freshness = ResolvedScope(scope_name, runner, scope).freshness
                summaries.append(ScopeSummary(domain_name, scope_name, shard_index, scope.event_count, freshness))
    return Scopes(sorted(runtime.runners), summaries)


async def _fetch_all_scopes(api: Api, request: Request) -> Scopes:
    """Merge the scopes of all workers. Raises UnavailableError if any shard is missing from their responses."""
    runtime = api.runtime
    local_scopes = _list_local_scopes(runtime)
    owner_addresses = {runtime.get_owner_address(shard_index) for shard_index in range(runtime.shard_count)}
    remote_scopes = await asyncio.gather(
        *(_fetch_from_worker(api, request, address, "/v1/scopes", Scopes) for address in owner_addresses if address)
    )
    responses = [local_scopes, *remote_scopes]
    shard_indexes = list(range(runtime.shard_count or 1))
    missing_indexes = set(shard_indexes).difference(*(response.shards for response in responses))
    if missing_indexes:
        raise UnavailableError(f"shard {min(missing_indexes)} is being restored")
    # During a rebalance, two workers may report the same scope.
    summaries = {(summary.domain, summary.scope): summary for response in responses for summary in response.scopes}
    return Scopes(shard_indexes, [summaries[key] for key in sorted(summaries)])
