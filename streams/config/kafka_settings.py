"""The `kafka` section of the settings: the session timeout, TLS and authentication."""

from typing import Annotated

from msgspec import Meta, Struct


class KafkaSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Secrets are never settings: the `*_file` fields name the files that hold them."""

    session_seconds: Annotated[float, Meta(ge=6, le=300)] = 15
    tls: bool | None = None  # None follows from the other settings.
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    key_password_file: str = ""
    sasl: str = ""
    username: str = ""
    password_file: str = ""
    token_file: str = ""
    token_url: str = ""
    token_scope: str = ""
    token_extensions: tuple[Annotated[str, Meta(pattern=r"\A[A-Za-z]+=[ -~]+\Z")], ...] = ()
