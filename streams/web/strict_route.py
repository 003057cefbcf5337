"""Rejects the parameters that FastAPI would silently ignore: unknown ones, repeated ones and misplaced ones.

Some parameters restrict a response, such as `for_worker`. Ignoring a misspelled one would disclose what it hides.
"""

import json
import reprlib
from collections.abc import Callable, Collection, Coroutine, Iterable
from difflib import get_close_matches
from typing import Any

from fastapi import HTTPException, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from ..inputs.sources import normalize_column_name

_STRICT_PATH_PREFIX = "/v1/"
"""The probes and `/metrics` are exempt, because load balancers and scrapers add parameters of their own."""
_MAX_COMPARED_CHARACTERS = 64
_MIN_SIMILARITY = 0.5


class StrictRoute(APIRoute):
    """A route that checks the names in the query string and in the JSON body before it validates any value."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()
        if not self.path.startswith(_STRICT_PATH_PREFIX):
            return handle_request
        fields = get_flat_params(self.dependant)
        parameter_names = [field.alias for field in fields if isinstance(field.field_info, params.Query)]
        body_type: Any = self.body_field.field_info.annotation if self.body_field else None
        field_names = list(body_type.model_fields) if body_type else []

        async def handle_checked_request(request: Request) -> Response:
            query_names = [name for name, _ in request.query_params.multi_items()]
            if query_names and field_names and not parameter_names:
                raise HTTPException(422, _describe_misplaced_name(query_names[0], field_names))
            _check_names(query_names, parameter_names, "parameter")
            if field_names:
                _check_names(_list_json_keys(await request.body()), field_names, "field")
            elif parameter_names and (body := await request.body()):
                _check_unread_body(body, [name for name in parameter_names if name not in query_names])
            return await handle_request(request)

        return handle_checked_request


def _check_names(names: Iterable[str], known_names: Collection[str], noun: str) -> None:
    """Raise status 422 for the first of `names` that is repeated or not in `known_names`."""
    seen_names = set()
    for name in names:
        if name not in known_names:
            raise HTTPException(422, f"{_format_name(name)}: unknown {noun}; {_suggest_name(name, known_names)}")
        if name in seen_names:
            raise HTTPException(422, f"{name}: expected once, got it several times")
        seen_names.add(name)


def _check_unread_body(body: bytes, absent_names: Iterable[str]) -> None:
    """Raise status 422 if the `body` of a GET, in any syntax, has a parameter that its query string lacks."""
    text = normalize_column_name(body.decode(errors="replace"))
    for name in absent_names:
        if normalize_column_name(name) in text:
            raise HTTPException(422, f"{name}: expected in the query string, got it in the body")


def _describe_misplaced_name(name: str, field_names: Collection[str]) -> str:
    message = f"{_format_name(name)}: unknown parameter, because this route takes its parameters in the JSON body"
    return message if name in field_names else f"{message}; {_suggest_name(name, field_names)}"


def _suggest_name(name: str, known_names: Collection[str]) -> str:
    """Return the most similar of `known_names`, ignoring case and word separators, or else all of them.

    >>> _suggest_name("forWorker", ["worker_id", "for_worker"])
    'did you mean for_worker?'
    >>> _suggest_name("x", ["worker_id", "for_worker"])
    'expected one of worker_id, for_worker'
    """
    if not known_names:
        return "this route takes none"
    names_by_key = {normalize_column_name(known_name): known_name for known_name in known_names}
    key = normalize_column_name(name[:_MAX_COMPARED_CHARACTERS])
    if matches := get_close_matches(key, names_by_key, 1, _MIN_SIMILARITY):
        return f"did you mean {names_by_key[matches[0]]}?"
    return f"expected one of {', '.join(known_names)}"


def _format_name(name: str) -> str:
    """Quote and shorten `name` unless it is short and printable. An unpaired surrogate is not printable."""
    is_plain = 0 < len(name) <= _MAX_COMPARED_CHARACTERS and name.isprintable() and name == name.strip()
    return name if is_plain else reprlib.repr(name)


def _list_json_keys(body: bytes) -> list[str]:
    """Return the top-level keys of `body`, with repetitions, or none unless it is a JSON object."""
    try:
        members = json.loads(body, object_pairs_hook=tuple)
    except ValueError, RecursionError:  # FastAPI reports a malformed body.
        return []
    return [key for key, _ in members] if isinstance(members, tuple) else []
