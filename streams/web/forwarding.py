"""Forwards HTTP requests to the other workers of a deployment."""

import ssl
from functools import cached_property

import httpx
from fastapi import Request, Response

from ..config.settings import Settings
from ..engine.runtime import UnavailableError

_FORWARDED_HEADER = "marketrank-forwarded"
"""Marks a forwarded request. Its value is the sender's `app_id`."""
_COPIED_REQUEST_HEADERS = (b"authorization", b"content-type")
_COPIED_RESPONSE_HEADER_PREFIXES = ("content-type", "retry-after", "marketrank-")
_REQUEST_TIMEOUT_SECONDS = 5
_KEEPALIVE_SECONDS = 2
"""Shorter than the server's keep-alive timeout, so that the server never closes a connection as it is reused."""


class ForwardedError(Exception):
    """Aborts a handler whose request another worker has served. The app's exception handler returns `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


class RequestForwarder:
    """An HTTP client for requests between workers. It has no token of its own, and passes on the caller's."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def is_forwarded(self, request: Request) -> bool:
        """Return whether another worker sent `request`, in which case it must not be forwarded again.

        Raises UnavailableError if the sender has a different `app_id`.
        """
        sender_app_id = request.headers.get(_FORWARDED_HEADER)
        if sender_app_id not in (None, self._settings.app_id):
            raise UnavailableError("a worker's address leads to another deployment: set its web.advertise")
        return sender_app_id is not None

    async def forward_request(
        self, address: str, request: Request, path: str = "", body: bytes | None = None
    ) -> Response:
        """Send `request` to the worker at `address`, optionally with another `path` or `body`, and return the response.

        Raises UnavailableError on a connection error or a timeout.
        """
        request_headers = [(name, value) for name, value in request.headers.raw if name in _COPIED_REQUEST_HEADERS]
        request_headers.append((_FORWARDED_HEADER.encode(), self._settings.app_id.encode()))
        try:
            response = await self._client.request(
                request.method,
                address + (path or request.url.path),
                params=tuple(request.query_params.multi_items()),
                headers=request_headers,
                content=await request.body() if body is None else body,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(f"the worker at {address} did not answer: {error!r}") from None
        response_headers = {
            name: value for name, value in response.headers.items() if name.startswith(_COPIED_RESPONSE_HEADER_PREFIXES)
        }
        return Response(response.content, response.status_code, response_headers)

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        web_settings = self._settings.web
        return httpx.AsyncClient(
            timeout=_REQUEST_TIMEOUT_SECONDS,
            trust_env=False,
            verify=create_ssl_context(web_settings.ca_file or web_settings.cert_file),
            limits=httpx.Limits(keepalive_expiry=_KEEPALIVE_SECONDS),
        )


def create_ssl_context(ca_file: str) -> ssl.SSLContext:
    """Return a client context that trusts each certificate in `ca_file`, even one that is not a root.

    If `ca_file` is empty, the context uses the system's trust store.
    """
    context = ssl.create_default_context(cafile=ca_file or None)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
