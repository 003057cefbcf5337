"""Builds the OpenAPI document from FastAPI's request schemas and msgspec's response schemas."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from .api import Api, Problem
from .auth import EVENTS_PATH, UNAUTHENTICATED_PATHS

_ERROR_DESCRIPTIONS = {
    "400": "The body cannot be parsed",
    "401": "The token is missing or unknown",
    "403": "The token lacks the permission for this route, or the request is cross-origin",
    "404": "The scope, record or topic does not exist",
    "413": "The body is too large",
    "422": "A parameter or a field of the body is invalid, unknown or repeated",
    "503": "The data is temporarily unavailable, as during a restore. Retry the request",
}


def build_openapi_document(app: FastAPI, api: Api) -> dict[str, Any]:
    """Return the document for the routes of `app`, with the responses that `api.response_types` declares."""
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    json_types_by_route = {route: body_type for route, body_type in api.response_types.items() if body_type}
    (problem_schema, *body_schemas), response_components = msgspec.json.schema_components(
        [Problem, *json_types_by_route.values()], ref_template="#/components/schemas/{name}"
    )
    schemas_by_route = dict(zip(json_types_by_route, body_schemas, strict=True))
    for path, method in api.response_types:
        operation = document["paths"][path][method]
        operation["responses"] = _describe_responses(path, schemas_by_route.get((path, method)), problem_schema)
        if path not in UNAUTHENTICATED_PATHS:
            # The empty alternative stands for a loopback server without tokens.
            operation["security"] = [{"token": []}, {}]
    # `Problem` replaces FastAPI's schemas for validation errors.
    request_components = {
        name: schema for name, schema in document["components"]["schemas"].items() if "ValidationError" not in name
    }
    document["components"] = {
        "schemas": request_components | response_components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return document


def _describe_responses(
    path: str, body_schema: dict[str, Any] | None, problem_schema: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the Response Objects of the route at `path`, by status code."""
    responses = {"200": _describe_response("Success", body_schema)}
    if path not in UNAUTHENTICATED_PATHS:
        for status_code, description in _ERROR_DESCRIPTIONS.items():
            responses[status_code] = _describe_response(description, problem_schema)
    elif body_schema:
        responses["503"] = _describe_response("The probe failed", body_schema)
    if path.startswith(EVENTS_PATH):
        responses["422"] = _describe_response("No event was accepted", body_schema)
    return responses


def _describe_response(description: str, schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return a Response Object with a JSON body, or with a plain text body if `schema` is None."""
    content = {"application/json": {"schema": schema}} if schema else {"text/plain": {"schema": {"type": "string"}}}
    return {"description": description, "content": content}
