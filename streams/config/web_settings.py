"""The `web` section of the settings: the listen address, access tokens and TLS."""

from typing import Annotated

from msgspec import Meta, Struct


class WebSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """An empty string means that the setting is unset."""

    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    advertise: Annotated[str, Meta(pattern=r"\A(https?://[^/?#@\s]+)?\Z")] = ""
    token: str = ""
    read_token: str = ""
    write_token: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
