"""ASGI middleware for token authentication, origin checks, request size limits and security headers."""

import base64
import ipaddress
import secrets
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..config.web_settings import WebSettings

EVENTS_PATH = "/v1/events/"
"""The prefix of the routes that need the write token. All other authenticated routes need the read token."""
UNAUTHENTICATED_PATHS = ("/healthz", "/readyz", "/metrics")
MAX_BODY_BYTES = 16 << 20
"""The limit on a request body under `EVENTS_PATH`."""
MAX_QUERY_BYTES = 1 << 20
"""The limit on any other request body."""
_SECURITY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class AuthMiddleware:
    """Rejects unauthorized and oversized requests, and adds security headers to every response.

    A token is required on all but `UNAUTHENTICATED_PATHS` if any token is configured, or if `settings.host` is not
    a loopback address. A browser never adds a bearer token by itself, so a request that a bearer token authorizes
    may have any origin. Every other request must be same-origin, which prevents cross-site request forgery.
    """

    def __init__(self, app: ASGIApp, settings: WebSettings) -> None:
        self._app = app
        self._read_tokens = _encode_tokens(settings.token, settings.read_token)
        self._write_tokens = _encode_tokens(settings.token, settings.write_token)
        self._needs_token = bool(self._read_tokens or self._write_tokens) or not _is_loopback(settings.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        is_write = scope["path"].startswith(EVENTS_PATH)
        rejection = None if scope["path"] in UNAUTHENTICATED_PATHS else self._check_access(request, is_write)
        max_body_bytes = MAX_BODY_BYTES if is_write else MAX_QUERY_BYTES
        handler = rejection or self._app
        await handler(scope, _limit_body_size(request, receive, max_body_bytes), _add_security_headers(send))

    def _check_access(self, request: Request, is_write: bool) -> JSONResponse | None:
        """Return the error response for `request`, or None if it is allowed."""
        scheme, token = _parse_authorization(request)
        if self._needs_token:
            valid_tokens = self._write_tokens if is_write else self._read_tokens
            if not _matches_any_token(token, valid_tokens):
                return self._reject_token(request, token, is_write)
            if scheme == "bearer":
                return None
        if _is_same_origin(request, needs_loopback_host=not self._needs_token):
            return None
        return JSONResponse({"detail": "requests by another name or from another origin need a bearer token"}, 403)

    def _reject_token(self, request: Request, token: bytes, is_write: bool) -> JSONResponse:
        """Return 403 if `token` grants only the other permission, and 401 if it is missing or unknown."""
        permission = "write" if is_write else "read"
        if _matches_any_token(token, self._read_tokens + self._write_tokens):
            return JSONResponse({"detail": f"this route needs the {permission} token"}, 403)
        if self._write_tokens if is_write else self._read_tokens:
            detail = "send the token as 'Authorization: Bearer ...'"
        else:
            detail = f"set web.token or web.{permission}_token to use this route"
        # On a Basic challenge, a browser prompts for the token as a password and adds it to the dashboard's requests.
        challenge = "Bearer" if request.url.path.startswith("/v1/") else 'Basic realm="marketrank", charset="UTF-8"'
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": challenge})


def _limit_body_size(request: Request, receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to raise status 413 if the declared or the received body size exceeds `max_bytes`."""
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        if int(request.headers.get("content-length", 0)) <= max_bytes:
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes <= max_bytes:
                return message
        raise HTTPException(413, f"expected a body of at most {max_bytes} bytes")

    return receive_within_limit


def _add_security_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
        await send(message)

    return send_with_headers


def _encode_tokens(*tokens: str) -> list[bytes]:
    """Return the non-blank `tokens` as UTF-8, without surrounding whitespace."""
    return [token.strip().encode() for token in tokens if token.strip()]


def _parse_authorization(request: Request) -> tuple[str, bytes]:
    """Return the lowercase scheme and the bearer token or Basic password. The token is empty if there is neither."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    scheme = scheme.lower()
    if scheme == "bearer":
        return scheme, credentials.encode("latin-1")
    if scheme == "basic":
        try:
            return scheme, base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return scheme, b""
    return scheme, b""


def _matches_any_token(token: bytes, valid_tokens: list[bytes]) -> bool:
    return any(secrets.compare_digest(token, valid_token) for valid_token in valid_tokens)


def _is_same_origin(request: Request, *, needs_loopback_host: bool) -> bool:
    """Return whether the Origin header is absent or matches the Host header.

    `needs_loopback_host` prevents DNS rebinding, in which another site resolves its own name to this machine.
    """
    host = request.headers.get("host", "")
    if needs_loopback_host:
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if not _is_loopback(hostname):
            return False
    return request.headers.get("origin") in (None, f"http://{host}", f"https://{host}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
