"""Assembles the ASGI application, and maps exceptions to HTTP responses."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from ...state.errors import StateError
from ..engine.committer import RunnerStoppedError
from ..engine.runtime import Runtime, UnavailableError
from ..version import VERSION
from .api import Api, Problem, build_json_response
from .auth import AuthMiddleware
from .event_routes import add_event_routes
from .forwarding import ForwardedError
from .metrics_exposition import initialize_metric_series
from .openapi import build_openapi_document
from .record_routes import add_record_routes
from .status_routes import add_status_routes
from .strict_route import StrictRoute
from .window_check import add_time_states_route

_DASHBOARD_DIRECTORY = Path(__file__).with_name("dashboard")
_HANDLED_ERRORS = (
    ForwardedError,
    RequestValidationError,
    ClientDisconnect,
    UnavailableError,
    RunnerStoppedError,
    StateError,
)

RouteInstallers = Mapping[str, Callable[[Api], None]]
"""The function that adds a domain's own routes, by the domain's name."""


def create_web_app(runtime: Runtime, route_installers: RouteInstallers) -> AuthMiddleware:
    """Return the application for `runtime`, with the generic routes and those of its enabled domains."""
    # Swagger UI and ReDoc are disabled because they load scripts from a CDN. /openapi.json is still served.
    app = FastAPI(title="marketrank", version=VERSION, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.router.route_class = StrictRoute
    api = Api(app, runtime)
    for domain in runtime.domains.by_name.values():
        for output in domain.outputs:
            if len(output.key_fields) == 2:
                add_record_routes(api, domain, output)
        if domain.name in route_installers:
            route_installers[domain.name](api)
    add_time_states_route(api)
    add_event_routes(api)
    add_status_routes(api)
    initialize_metric_series(runtime.domains)
    app.openapi = cache(lambda: build_openapi_document(app, api))
    app.add_route("/", lambda _: FileResponse(_DASHBOARD_DIRECTORY / "index.html"), include_in_schema=False)
    app.mount("/dashboard", StaticFiles(directory=_DASHBOARD_DIRECTORY))
    for error_type in _HANDLED_ERRORS:
        app.add_exception_handler(error_type, _handle_error)
    return AuthMiddleware(app, runtime.settings.web)


async def _handle_error(_: Request, error: Exception) -> Response:
    match error:
        case ForwardedError():
            return error.response
        case RequestValidationError():
            return build_json_response(Problem(_describe_validation_error(error.errors()[0])), 422)
        case ClientDisconnect():
            # The response is never delivered, but without a handler uvicorn would log a traceback.
            return Response(status_code=400)
        case _:
            return build_json_response(Problem(str(error) or "the shard is being restored"), 503, {"Retry-After": "1"})


def _describe_validation_error(error: dict[str, Any]) -> str:
    """Format one of pydantic's errors as `field.path: cause`."""
    location = [] if error["type"] == "json_invalid" else error["loc"][1:]
    field_path = ".".join(map(str, location)) or "body"
    cause = "required, but missing" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
    message = f"{field_path}: {cause[:1].lower()}{cause[1:]}"
    # The message may quote unpaired surrogates from the request, which UTF-8 cannot encode.
    return message.encode(errors="replace").decode()
