"""Opens every connection to a broker with the current credentials, and keeps the reason why one was rejected.

An aiokafka client would keep its initial credentials permanently, and report every failure as "unable to bootstrap".
Importing this module therefore replaces `aiokafka.client.create_conn`.
"""

import logging
import math
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

import aiokafka.client
from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator, create_conn
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from ...config.settings import SettingsError
from .connection_diagnosis import describe_network_error, explain_rejection, probe_protocol_mismatch
from .credentials import Credentials

RETRIABLE_ERRORS = (errors.KafkaError, OSError)
"""The errors after which a retry may succeed. `TimeoutError` is an `OSError`."""

_DENIED_RESOURCES: dict[type[BaseException], str] = {
    errors.TopicAuthorizationFailedError: "the topic",
    errors.GroupAuthorizationFailedError: "the group",
    errors.TransactionalIdAuthorizationFailed: "the transactional id",
    errors.ClusterAuthorizationFailedError: "writing",
}
_PERMISSION_HINT = "`marketrank doctor` checks a worker's, and docs/security.md lists every command's"
_SESSION_RENEWAL_FRACTION = 0.8  # A connection is replaced after this fraction of its SASL session's lifetime.

log = logging.getLogger(__name__)


class ClusterAccessError(errors.KafkaError):
    """The cluster is unreachable or denies access, which an operator can fix while the client retries.

    Its message is complete and meant for the user, so `str` and `repr` omit the class name.
    """

    def __str__(self) -> str:
        return self.args[0]

    __repr__ = __str__


class ConnectionFactory:
    """Opens the connections of all clients of one `Cluster`."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.last_failure = ""
        """A message that explains the most recent failed connection."""
        self._has_authenticated = False
        """Whether the credentials have ever worked. After that, a rejection may be a rotation in progress."""
        self._rejections_by_address: dict[str, str] = {}

    @property
    def client_options(self) -> dict[str, Any]:
        """The options that make a client use this factory, since it passes `ssl_context` to `create_conn` unread."""
        return {"ssl_context": self}

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Replace a client's errors with ones that name their cause.

        Raises `SettingsError` if the credentials were rejected and have never worked, and `ClusterAccessError` for a
        missing permission or an unreachable cluster.
        """
        try:
            yield
        except RETRIABLE_ERRORS as error:
            if self._rejections_by_address and not self._has_authenticated:
                raise SettingsError(next(iter(self._rejections_by_address.values()))) from None
            if resource := _DENIED_RESOURCES.get(type(error)):
                names = "".join(f" {name}" for name in error.args).rstrip()
                raise ClusterAccessError(f"we lack a permission for {resource}{names}: {_PERMISSION_HINT}") from error
            if isinstance(error, errors.KafkaConnectionError) and "Unable to bootstrap" in str(error):
                raise ClusterAccessError(self.last_failure or str(error)) from error
            raise

    async def open_connection(self, host: str, port: int, **options: Any) -> AIOKafkaConnection:
        """Connect and authenticate. Raises only `RETRIABLE_ERRORS`, since any other error ends aiokafka's tasks."""
        address = f"{host}:{port}"
        try:
            connection = await self._connect_with_credentials(host, port, options)
        except (SettingsError, *RETRIABLE_ERRORS) as error:
            reason = await self._diagnose_failure(host, port, error)
            self.last_failure = reason or f"Kafka at {address} cannot be reached: {describe_network_error(error)}"
            if not reason:
                raise
            if self._has_authenticated and reason not in self._rejections_by_address.values():
                log.warning("%s", reason)
            self._rejections_by_address[address] = reason
            raise ClusterAccessError(reason) from None
        self._rejections_by_address.pop(address, None)
        # A bootstrap connection does not count, because the broker's advertised address may still reject the client.
        is_bootstrap = "on_close" not in options
        self._has_authenticated |= not is_bootstrap
        return connection

    async def _connect_with_credentials(self, host: str, port: int, options: dict[str, Any]) -> AIOKafkaConnection:
        credentials = self.credentials
        security_options = {
            "security_protocol": credentials.protocol,
            "ssl_context": credentials.get_tls_context(),
            "sasl_mechanism": credentials.mechanism,
            "sasl_plain_username": credentials.settings.username,
            "sasl_plain_password": credentials.read_password(),
            "sasl_oauth_token_provider": credentials,
        }
        connection = _SessionAwareConnection(host, port, **options | security_options)
        connection.credentials = credentials
        try:
            await connection.connect()
            if not self._has_authenticated:
                # A port that requires SASL closes an unauthenticated connection only at its first real request.
                await connection.send(MetadataRequest([]))
        except BaseException:
            connection.close()
            raise
        return connection

    async def _diagnose_failure(self, host: str, port: int, error: BaseException) -> str | None:
        """Return which setting caused `error`, or None if there is no evidence that a setting did."""
        if reason := explain_rejection(self.credentials, f"{host}:{port}", error):
            return reason
        if self._has_authenticated or isinstance(error, TimeoutError | ConnectionRefusedError):
            return None
        return await probe_protocol_mismatch(self.credentials, host, port)


class _SessionAwareConnection(AIOKafkaConnection):
    """Closes itself between two requests before its SASL session expires, after which a request would fail."""

    credentials: Credentials
    _renewal_time = math.inf

    def connected(self) -> bool:
        if time.monotonic() > self._renewal_time and not self._requests:
            self.close()
        return super().connected()

    def send(self, request: Any, expect_response: bool = True) -> Any:
        response = super().send(request, expect_response)
        return self._record_session_lifetime(response) if isinstance(request, SaslAuthenticateRequest) else response

    def authenticator_oauth(self) -> OAuthAuthenticator:
        return _StrictOAuthAuthenticator(self.credentials)

    async def _record_session_lifetime(self, pending_response: Awaitable[Any]) -> Any:
        response = await pending_response
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._renewal_time = time.monotonic() + _SESSION_RENEWAL_FRACTION * lifetime_ms / 1000
        return response


class _StrictOAuthAuthenticator(OAuthAuthenticator):
    """Fails on a challenge, with which a broker rejects a token (RFC 7628). aiokafka treats a challenge as success."""

    def __init__(self, credentials: Credentials) -> None:
        super().__init__(sasl_oauth_token_provider=credentials)
        self._credentials = credentials

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            self._credentials.invalidate_token()
            raise errors.SaslAuthenticationFailed
        return await super().step(payload)


async def _create_connection(host: str, port: int, **options: Any) -> AIOKafkaConnection:
    """Replace `create_conn` for clients with `ConnectionFactory.client_options`, and leave other clients unchanged."""
    factory = options.get("ssl_context")
    if isinstance(factory, ConnectionFactory):
        return await factory.open_connection(host, port, **options)
    return await create_conn(host, port, **options)


aiokafka.client.create_conn = _create_connection  # type: ignore[attr-defined]
