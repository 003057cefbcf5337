"""The routes that are generated for an output: one record, many records, and a page of the top records by a field."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from fastapi import Depends, HTTPException, Query, Request, Response
from pydantic import Field, create_model

from ...models.columnar.frame import mask_equal
from ...models.columnar.string_column import StringColumn
from ...models.stats.top_k import select_top_page
from ..engine.domain import Domain
from ..engine.output_emitter import Output, OutputEmitter, encode_key
from .api import Api, ResolvedScope, ScopeResponse
from .json_schemas import get_output_record_type
from .request_types import MAX_IDS, Limit, Offset, RequestBody, RequiredId, Search

_READ_CHUNK_SIZE = 8192
"""A top query yields to the event loop after reading the values of this many records."""

Qualifier = RequiredId | None
"""A blank value is rejected. Treating it as None could return one customer's record to another."""


class Many(ScopeResponse):
    """`records` has an entry for each requested id, in order. It is null for an id without a record."""

    records: list[Any]


class Top(ScopeResponse):
    """One page of a ranking.

    `ranks` are among all of the scope's records, and equal values share a rank. `total` is the count over all pages.
    """

    total: int
    ranks: list[int]
    records: list[Any]


class _SortColumn(NamedTuple):
    """The value of one field for each record of a scope, in parallel arrays."""

    ids: StringColumn
    values: np.ndarray
    """NaN if the field is null or the id has no record."""
    qualifiers: StringColumn | None


def add_record_routes(api: Api, domain: Domain, output: Output) -> None:
    """Register `/v1/<output>`, `/v1/<output>/many` and, if `output` has a numeric field, `/v1/<output>/top`.

    The key of `output` must consist of a scope and an id.
    """
    _add_lookup_route(api, domain, output)
    _add_many_route(api, domain, output)
    _add_top_route(api, domain, output)


def _add_lookup_route(api: Api, domain: Domain, output: Output) -> None:
    scope_field, id_field = output.key_fields
    scope_parameter = Query(alias=scope_field)
    id_parameter = Query(alias=id_field)
    qualifier_dependency = _create_qualifier_dependency(output)

    @api.register_route("GET", f"/v1/{output.name}", get_output_record_type(output))
    async def get_record(
        request: Request,
        scope_name: Annotated[RequiredId, scope_parameter],
        record_id: Annotated[RequiredId, id_parameter],
        qualifier: Annotated[str | None, qualifier_dependency],
    ) -> Response:
        """Returns the record that was last published under this key."""
        resolved_scope = await api.resolve_scope(request, domain, scope_name)
        [record] = _read_records(resolved_scope, output, [record_id], [qualifier])
        if record is None:
            raise HTTPException(404, f"{output.name} has no such record")
        return resolved_scope.build_response(record)


def _add_many_route(api: Api, domain: Domain, output: Output) -> None:
    scope_field = output.key_fields[0]
    body_fields: dict[str, Any] = {scope_field: (RequiredId, ...), "ids": (list[RequiredId], Field(max_length=MAX_IDS))}
    if output.qualifier_field:
        body_fields[output.qualifier_field] = (Qualifier, Field(None, description=_describe_qualifier(output)))
    body_type = create_model(f"{output.name}-ids", __base__=RequestBody, **body_fields)
    response_type = _specialize_response_type(Many, output, get_output_record_type(output) | None)

    @api.register_route("POST", f"/v1/{output.name}/many", response_type)
    async def get_many_records(request: Request, body: body_type) -> Response:  # type: ignore[valid-type]
        """Returns the records of several ids in one scope."""
        resolved_scope = await api.resolve_scope(request, domain, getattr(body, scope_field))
        qualifier = getattr(body, output.qualifier_field) if output.qualifier_field else None
        records = _read_records(resolved_scope, output, body.ids, [qualifier] * len(body.ids))
        return resolved_scope.build_response(Many([msgspec.Raw(record) if record else None for record in records]))


def _add_top_route(api: Api, domain: Domain, output: Output) -> None:
    sortable_fields = [
        name
        for name, field_type in output.field_types.items()
        if field_type in (int, float, float | None) and name not in output.omitted_if_zero
    ]
    if not sortable_fields:
        return
    scope_parameter = Query(alias=output.key_fields[0])
    sort_parameter = Query(json_schema_extra={"enum": [*sortable_fields]})
    qualifier_dependency = _create_qualifier_dependency(output)
    response_type = _specialize_response_type(Top, output, get_output_record_type(output))

    @api.register_route("GET", f"/v1/{output.name}/top", response_type)
    async def get_top_records(
        request: Request,
        scope_name: Annotated[RequiredId, scope_parameter],
        qualifier: Annotated[str | None, qualifier_dependency],
        by: Annotated[str, sort_parameter] = sortable_fields[0],
        search: Search = "",
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Response:
        """Returns a page of the scope's records in descending order of the field `by`.

        Ties are broken by id. Records in which the field is null are omitted.
        """
        if by not in sortable_fields:
            raise HTTPException(422, f"by: expected one of {', '.join(sortable_fields)}")
        resolved_scope = await api.resolve_scope(request, domain, scope_name)
        ids, values, qualifiers = await _read_sort_column(resolved_scope, output, by)
        if qualifiers is not None and qualifier is not None:
            values[~mask_equal(qualifiers, qualifier)] = np.nan
        page = slice(offset, offset + limit)
        return await build_top_page_response(
            resolved_scope, output, ids, values, itemgetter(by), search, page, qualifiers
        )


def _specialize_response_type(base_type: type[ScopeResponse], output: Output, record_type: Any) -> type:
    """Return a subclass of `base_type` for OpenAPI, such as `job-scores-top`, with `records: list[record_type]`."""
    return msgspec.defstruct(
        f"{output.name}-{base_type.__name__.lower()}",
        [("records", list[record_type])],
        bases=(base_type,),
        namespace={"__doc__": inspect.getdoc(base_type)},
    )


def _describe_qualifier(output: Output) -> str:
    return f"Only records with this value. A lookup requires it if several records share the {output.key_fields[1]}"


def _create_qualifier_dependency(output: Output) -> Any:
    """Return a FastAPI dependency for the query parameter `output.qualifier_field`. It is None if there is none."""
    qualifier_parameter = Query(alias=output.qualifier_field, description=_describe_qualifier(output))

    async def read_qualifier(qualifier: Annotated[Qualifier, qualifier_parameter] = None) -> str | None:
        return qualifier

    async def omit_qualifier() -> None:
        return None

    return Depends(read_qualifier if output.qualifier_field else omit_qualifier)


def _read_records(
    resolved_scope: ResolvedScope, output: Output, ids: Sequence[str], qualifiers: Sequence[str | None]
) -> list[bytes | None]:
    """Return the published record of each id, or None. Raises status 422 for an ambiguous id without a qualifier.

    A record's key is (scope, id), unless several records share the id: then each has (scope, id, qualifier).
    """
    records = resolved_scope.get_published_records(output, *((record_id,) for record_id in ids))
    if not output.qualifier_field:
        return records
    for index, (record_id, qualifier, record) in enumerate(zip(ids, qualifiers, records, strict=True)):
        if qualifier is not None:
            if record is None or msgspec.json.decode(record)[output.qualifier_field] != qualifier:
                [records[index]] = resolved_scope.get_published_records(output, (record_id, qualifier))
        elif record is None and _has_qualified_records(resolved_scope, output, record_id):
            cause = f"required, because several records have the {output.key_fields[1]} {record_id!r}"
            raise HTTPException(422, f"{output.qualifier_field}: {cause}")
    return records


def _has_qualified_records(resolved_scope: ResolvedScope, output: Output, record_id: str) -> bool:
    shard = resolved_scope.runner.shard
    key_prefix = encode_key((resolved_scope.name, record_id)).removesuffix(b"]") + b","
    return next(shard.store.scan_records(shard.index, output.name, key_prefix), None) is not None


async def build_top_page_response(
    resolved_scope: ResolvedScope,
    output: Output,
    ids: StringColumn,
    values: np.ndarray,
    get_sort_value: Callable[[dict[str, Any]], Any],
    search: str,
    page: slice,
    qualifiers: StringColumn | None = None,
) -> Response:
    """Rank `ids` by their in-memory `values`, and respond with the published records of the slice `page`.

    Only ids that contain `search` are listed, and equal ids keep their order. `get_sort_value` returns the
    counterpart of `values` from a decoded record, or None.
    """
    indexes, ranks, total = await asyncio.to_thread(select_top_page, ids, values, search, page)
    page_qualifiers = [None] * len(indexes) if qualifiers is None else qualifiers[indexes].tolist()
    encoded_records = _read_records(resolved_scope, output, ids[indexes].tolist(), page_qualifiers)
    decoded_records = [msgspec.json.decode(record) for record in encoded_records if record]
    # `values` can be one commit ahead of the published records, so sort again by the values in the response.
    records = [record for record in decoded_records if get_sort_value(record) is not None]
    records.sort(key=lambda record: -get_sort_value(record))
    return resolved_scope.build_response(Top(total, ranks.tolist()[: len(records)], records))


async def _read_sort_column(resolved_scope: ResolvedScope, output: Output, field_name: str) -> _SortColumn:
    """Read `field_name` of all of a scope's records. If they have qualifiers, they are sorted by qualifier."""
    emitters = [emitter for emitter in resolved_scope.processor.emitters if emitter.output is output]
    if emitters:
        # If the output has an emitter for qualified keys, it comes last and covers every record.
        return await _read_emitter_column(emitters[-1], field_name)
    # An output without an emitter comes from retraining, and is small enough to scan.
    records = list(resolved_scope.runner.shard.published_records.scan_records(output, resolved_scope.name))
    ids = StringColumn.from_strings([record[output.key_fields[1]] for record in records])
    return _SortColumn(ids, np.array([record[field_name] for record in records], np.float64), None)


async def _read_emitter_column(emitter: OutputEmitter, field_name: str) -> _SortColumn:
    ids = emitter.ids.strings
    qualifiers = emitter.get_qualifiers()
    values = np.empty(len(ids))
    for start in range(0, len(ids), _READ_CHUNK_SIZE):
        codes = np.arange(start, min(start + _READ_CHUNK_SIZE, len(ids)))
        has_record, values_by_field = emitter.get_field_values(codes)
        values[codes] = np.where(has_record, values_by_field[field_name], np.nan)
        await asyncio.sleep(0)
    if qualifiers is None:
        return _SortColumn(ids, values, None)
    order = qualifiers.argsort_codes(np.arange(len(qualifiers)))
    return _SortColumn(ids[order], values[order], qualifiers[order])
