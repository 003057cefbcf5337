"""Finds out which setting makes a broker reject a connection. Its probes send no password and no token."""

import asyncio
import ssl
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn
from aiokafka.protocol.admin import SaslHandShakeRequest

from ...config.settings import SettingsError
from .credentials import Credentials

_PROBE_TIMEOUT_SECONDS = 5
_OPENSSL_HOST_MISMATCH_CODES = (62, 64)


def explain_rejection(credentials: Credentials, address: str, error: BaseException) -> str | None:
    """Return a message for the user if `error` proves that the broker at `address` and `credentials` do not match.

    A closed connection proves nothing, because a broker that is starting or stopping closes connections too.
    """
    broker = f"Kafka at {address}"
    cause = error.__cause__ or error
    if isinstance(error, SettingsError):
        return str(error)
    if isinstance(error, errors.SaslAuthenticationFailed):
        if credentials.mechanism == "OAUTHBEARER":
            setting = "kafka.token_file" if credentials.settings.token_file else "kafka.token_url"
            return f"{broker} refused the token from {setting}: check its expiry, issuer, audience and scope"
        return (
            f"{broker} refused the {credentials.mechanism} password of {credentials.settings.username}: "
            "check kafka.username and kafka.password_file"
        )
    if isinstance(error, errors.IllegalSaslStateError):
        return f"{broker} does not use SASL: unset kafka.sasl, or give the port that does"
    if isinstance(cause, ssl.SSLCertVerificationError):
        if cause.verify_code in _OPENSSL_HOST_MISMATCH_CODES:
            return f"{broker} has a certificate for another host: use a name that it lists, or have it reissued"
        return (
            f"{broker} has an untrusted certificate ({cause.verify_message}): "
            "kafka.ca_file must hold the authority that signed it"
        )
    if isinstance(cause, ssl.SSLError) and any(alert in str(cause) for alert in ("CERTIFICATE", "UNKNOWN_CA")):
        if credentials.settings.cert_file:
            return (
                f"{broker} refused the client certificate: "
                "kafka.cert_file must be unexpired, and signed by an authority that the broker trusts"
            )
        return f"{broker} requires a client certificate: set kafka.cert_file and kafka.key_file"
    return None


async def probe_protocol_mismatch(credentials: Credentials, host: str, port: int) -> str | None:
    """Return a message for the user if the port uses another security protocol or mechanism than `credentials`."""
    broker = f"Kafka at {host}:{port}"
    mechanisms = await _probe_sasl_mechanisms(host, port, credentials.get_tls_context())
    if mechanisms and credentials.mechanism not in mechanisms:
        return f"{broker} requires SASL with {' or '.join(mechanisms)}: set kafka.sasl to that"
    if mechanisms is None and credentials.uses_tls and await _probe_sasl_mechanisms(host, port, None) is not None:
        return f"{broker} does not use TLS: give its TLS port, or set kafka.tls=false to send plain text"
    if mechanisms is None and not credentials.uses_tls and await _probe_tls(host, port):
        return f"{broker} requires TLS: set kafka.tls=true, and kafka.ca_file if its authority is a private one"
    return None


def describe_network_error(error: BaseException) -> str:
    """Return why a broker is unreachable, for the end of a message."""
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "connection timed out"
    return str(error) or "connection closed by the peer"


async def _probe_sasl_mechanisms(host: str, port: int, tls_context: ssl.SSLContext | None) -> list[str] | None:
    """Return the port's SASL mechanisms, which is an empty list without SASL, or None if no broker responds."""
    try:
        connection = await create_conn(
            host,
            port,
            security_protocol="SSL" if tls_context else "PLAINTEXT",
            ssl_context=tls_context,
            request_timeout_ms=_PROBE_TIMEOUT_SECONDS * 1000,
        )
        try:
            response: Any = await connection.send(SaslHandShakeRequest(""))
        finally:
            connection.close()
    except errors.KafkaError, OSError:
        return None
    return sorted(response.enabled_mechanisms)


async def _probe_tls(host: str, port: int) -> bool:
    """Return whether the port starts a TLS handshake."""
    # This context trusts no authority, so the handshake fails as soon as the server presents a certificate.
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        await asyncio.wait_for(asyncio.open_connection(host, port, ssl=tls_context), _PROBE_TIMEOUT_SECONDS)
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True
