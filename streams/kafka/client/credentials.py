"""The TLS and SASL credentials of a Kafka client. Their files are read at each use, so that they can be rotated.

No error message includes the path of a secret, because a user may have entered the secret itself as the path.
"""

import re
import ssl
import time
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider

from ...config.kafka_settings import KafkaSettings
from ...config.settings import SettingsError

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")

_TLS_FILE_SETTINGS = ("ca_file", "cert_file", "key_file", "key_password_file")
_SETTING_DEPENDENCIES = {
    "key_file": "cert_file",
    "key_password_file": "cert_file",
    "token_scope": "token_url",
    **dict.fromkeys(("username", "password_file", "token_file", "token_url", "token_extensions"), "sasl"),
}
_TOKEN_URL_PATTERN = re.compile(
    r"(https://([\w.-]+|\[[\da-f:]+\])|http://(localhost|127\.0\.0\.1|\[::1\]))(:\d+)?(/\S*)?"
)
_TOKEN_TIMEOUT_SECONDS = 10
_TOKEN_REFRESH_FRACTION = 0.8  # A token is replaced after this fraction of its lifetime.


class _TokenResponse(msgspec.Struct):
    """The body of a successful response from an OAuth token endpoint."""

    access_token: str
    expires_in: float = 60


class Credentials(AbstractTokenProvider):
    """Validates `KafkaSettings` and loads the secrets that it names. Non-retriable errors are `SettingsError`s."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.mechanism = settings.sasl.upper()
        is_tls_implied = bool(settings.sasl or settings.ca_file or settings.cert_file)
        self.uses_tls = is_tls_implied if settings.tls is None else settings.tls
        self._tls_context: ssl.SSLContext | None = None
        self._tls_file_contents: list[bytes] = []
        self._token = ""
        self._token_refresh_time = 0.0
        self._validate_settings()

    @property
    def protocol(self) -> str:
        """The value of Kafka's `security.protocol`."""
        transport = "SSL" if self.uses_tls else "PLAINTEXT"
        return f"SASL_{transport}" if self.mechanism else transport

    def read_password(self) -> str:
        """Return the content of `kafka.password_file`, or an empty string if that is not set."""
        return self._read_secret("password_file")

    def get_tls_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the broker's certificate and host name, or None without TLS."""
        if not self.uses_tls:
            return None
        contents = [self._read_file(name) for name in _TLS_FILE_SETTINGS]
        # The context is cached, because loading the system's certificate authorities takes tens of milliseconds.
        if contents != self._tls_file_contents:
            self._tls_context = self._load_tls_context()
            self._tls_file_contents = contents
        return self._tls_context

    async def token(self) -> str:  # type: ignore[override]
        """Return an OAuth token. Raises `ConnectionError` while `kafka.token_url` is unavailable."""
        if self.settings.token_file:
            return self._read_secret("token_file")
        if time.monotonic() >= self._token_refresh_time:
            response = await self._request_token()
            self._token = response.access_token
            self._token_refresh_time = time.monotonic() + _TOKEN_REFRESH_FRACTION * response.expires_in
        return self._token

    def invalidate_token(self) -> None:
        """Make the next call of `token` request a new token."""
        self._token_refresh_time = 0

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions that aiokafka sends with the token."""
        return dict(pair.split("=", 1) for pair in self.settings.token_extensions)

    def _validate_settings(self) -> None:
        """Reject incomplete settings, and any that would have no effect, since the user relies on them for security."""
        settings = self.settings
        if self.mechanism not in ("", *MECHANISMS):
            raise SettingsError(f"bad setting kafka.sasl: expected {', '.join(MECHANISMS)}, got {settings.sasl!r}")
        for name, required_name in _SETTING_DEPENDENCIES.items():
            if getattr(settings, name) and not getattr(settings, required_name):
                raise SettingsError(f"kafka.{name} is set, so kafka.{required_name} must be too")
        if not self.uses_tls and (settings.ca_file or settings.cert_file):
            raise SettingsError("kafka.tls is false, so kafka.ca_file and kafka.cert_file must be unset")
        if self.mechanism == "OAUTHBEARER":
            if bool(settings.token_file) == bool(settings.token_url):
                raise SettingsError("OAUTHBEARER needs either kafka.token_file or kafka.token_url")
        elif settings.token_file or settings.token_url or settings.token_extensions:
            raise SettingsError(f"the kafka.token_* settings are for OAUTHBEARER, but kafka.sasl is {self.mechanism}")
        if settings.token_url and not _TOKEN_URL_PATTERN.fullmatch(settings.token_url):
            raise SettingsError("bad setting kafka.token_url: expected https://host/path, with no user or password")
        if self.mechanism and not settings.token_file and not (settings.username and settings.password_file):
            raise SettingsError(f"{self.mechanism} needs kafka.username and kafka.password_file")
        self.read_password()
        self._read_secret("token_file")
        self.get_tls_context()

    def _read_file(self, name: str) -> bytes:
        """Return the content of the file that the setting `name` names, or empty bytes if it is not set."""
        path = getattr(self.settings, name)
        try:
            return Path(path).read_bytes() if path else b""
        except OSError as error:
            raise SettingsError(f"cannot read the file that kafka.{name} names: {error.strerror}") from None

    def _read_secret(self, name: str) -> str:
        try:
            lines = self._read_file(name).decode("utf-8-sig").strip("\r\n").splitlines()
        except UnicodeDecodeError:
            lines = []
        if getattr(self.settings, name) and len(lines) != 1:
            raise SettingsError(f"the file that kafka.{name} names must hold the secret alone, as one line of UTF-8")
        return "".join(lines)

    def _load_tls_context(self) -> ssl.SSLContext:
        settings = self.settings
        try:
            context = ssl.create_default_context(cafile=settings.ca_file or None)
        except OSError:
            raise SettingsError("the file that kafka.ca_file names holds no certificate in PEM form") from None
        if settings.cert_file:
            password = self._read_secret("key_password_file")
            try:  # If `password` were None, OpenSSL would prompt for one on the terminal.
                context.load_cert_chain(settings.cert_file, settings.key_file or None, password)
            except OSError:
                raise SettingsError(
                    "kafka.cert_file and kafka.key_file must hold a certificate and its own key in PEM form, "
                    "and kafka.key_password_file the key's password if it has one"
                ) from None
        return context

    async def _request_token(self) -> _TokenResponse:
        """Request a token with OAuth's client credentials grant (RFC 6749, section 4.4)."""
        import httpx

        settings = self.settings
        tls_context = ssl.create_default_context()
        if settings.ca_file:
            tls_context.load_verify_locations(settings.ca_file)
        form = {"grant_type": "client_credentials"}
        if settings.token_scope:
            form["scope"] = settings.token_scope
        basic_auth = (quote_plus(settings.username), quote_plus(self.read_password()))
        may_use_proxy = settings.token_url.startswith("https:")  # A proxy could read an unencrypted request.
        try:
            async with httpx.AsyncClient(
                verify=tls_context, timeout=_TOKEN_TIMEOUT_SECONDS, trust_env=may_use_proxy
            ) as client:
                response = await client.post(settings.token_url, data=form, auth=basic_auth)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SettingsError(
                    "the certificate of kafka.token_url is not trusted: add its authority to kafka.ca_file"
                ) from None
            raise ConnectionError(f"kafka.token_url does not answer ({type(error).__name__})") from None
        if response.is_server_error or response.status_code in (408, 429):
            raise ConnectionError(f"kafka.token_url answered with status {response.status_code}")
        try:
            return msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
        except msgspec.DecodeError:
            raise SettingsError(
                f"kafka.token_url gave {settings.username} no token (status {response.status_code}): "
                "check it, kafka.username, kafka.password_file and kafka.token_scope"
            ) from None
