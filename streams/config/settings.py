"""The settings that every deployment has. Each domain adds a section of its own, and docs/settings.md lists all."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ...state.journal import MAX_SHARDS
from .kafka_settings import KafkaSettings
from .source_settings import RegistrySettings, SourceSettings
from .web_settings import WebSettings

DEFAULT_SHARDS = 4

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
RetentionDays = Annotated[int, Meta(ge=1, le=36_500)] | None
"""None is no limit. 0 is rejected, because it could mean either no limit or no events."""


class SettingsError(Exception):
    """A setting is unknown or has an invalid value."""


class CoreSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The settings that belong to no domain. Each field is a key that users can set."""

    app_id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,199}\Z")] = "marketrank"
    shards: Annotated[int, Meta(ge=1, le=MAX_SHARDS)] | None = None  # None keeps the stored count.
    domains: tuple[str, ...]
    refresh_seconds: Seconds = 5
    retrain_seconds: Seconds = 300
    watchdog_seconds: Annotated[float, Meta(ge=2, le=1e9)] = 300
    expiry_grace_days: Annotated[float, Meta(ge=0, le=36_500)] = 7
    stop_after_refusals: Annotated[int, Meta(ge=0, le=10**7)] = 1000
    log_format: Literal["text", "json"] = "text"
    web: WebSettings = WebSettings()
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings = RegistrySettings()
    sources: dict[str, SourceSettings] = {}


class Settings(CoreSettings, frozen=True, kw_only=True):
    """All settings of a process, as `SettingsLoader` returns them."""

    domain_sections: dict[str, Struct]
    """The section of each domain that has one, enabled or not, by the domain's name."""
    retention_days: dict[str, int] = {}
    """The limit by the wall clock of each domain that has one, by the domain's name."""

    def get_section[Section: Struct](self, section_type: type[Section]) -> Section:
        """Return the section of the domain whose plugin declares `section_type`."""
        for section in self.domain_sections.values():
            if isinstance(section, section_type):
                return section
        raise LookupError(f"no registered domain has a settings section of type {section_type.__name__}")
