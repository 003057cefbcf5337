"""The settings of sources, which map a user's topics and files to events, and of the schema registry."""

from typing import Annotated

from msgspec import Meta, Struct

NonEmptyString = Annotated[str, Meta(min_length=1)]
ScalarValue = str | int | float | bool


class RegistrySettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"\A(https?://[^/?#@\s]+(/[^?#@\s]*)?)?\Z")] = ""
    username: str = ""
    password_file: str = ""
    ca_file: str = ""


class SourceSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One source, as documented in the manual. Each table but `categories` and `features` is keyed by field name."""

    kind: str = ""
    topics: tuple[Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,249}\Z")], ...] = ()
    files: tuple[NonEmptyString, ...] = ()
    format: Annotated[str, Meta(pattern=r"\A(json|framed-json|avro)\Z")] = "json"
    fields: dict[str, NonEmptyString] = {}
    constants: dict[str, ScalarValue | list[str]] = {}
    values: dict[str, dict[str, ScalarValue]] = {}
    skip: dict[str, list[ScalarValue]] = {}
    features: list[NonEmptyString] | dict[str, NonEmptyString] | None = None
    categories: dict[str, NonEmptyString] = {}
    units: dict[str, Annotated[str, Meta(pattern=r"\A(cents|cpm|micros)\Z")]] = {}
    decimal_mark: Annotated[str, Meta(pattern=r"\A[.,]?\Z")] = ""
    time_format: str = ""
    time_zone: NonEmptyString = "UTC"
