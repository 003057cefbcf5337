"""Short hashes of the settings that change outputs: one for each domain, and one for the sources.

Settings with the same effect have the same hash. For example, `serving.explore=0.02` equals leaving it unset, and a
category that repeats a value of `[ads]` changes nothing. Defaults are left out, so a release that adds a setting
changes no hash.
"""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct, structs

from ...state.journal import JournalHeader
from ..config.settings import Settings

SOURCES = "sources"
_HASH_LENGTH = 8  # Every output record carries one.


def hash_model_settings(settings: Settings, header: JournalHeader | None) -> dict[str, str]:
    """Return a hash for each domain that runs. The windows come from `header`, and without one are left out."""
    hashes = {}
    for domain in settings.domains:
        windows = _describe_windows(header, domain) if header else {}
        section = settings.domain_sections.get(domain)
        hashes[domain] = _hash_value([_describe_section(section) if section else {}, windows])
    return hashes


def hash_sources(settings: Settings) -> str:
    """Return a hash of the sources, which decide the events that a worker makes of its input."""
    sources = {name: structs.replace(source, files=()) for name, source in settings.sources.items()}
    descriptions = {name: _omit_defaults(source, type(source)()) for name, source in sources.items()}
    return _hash_value(descriptions)


def _describe_section(section: Any) -> dict[str, Any]:
    """Return a domain's non-default values, and under each scope's name its values if they differ from those."""
    description = _describe_values(section)
    scope_names = [name for value in structs.astuple(section) if isinstance(value, dict) for name in value]
    scopes = {name: _describe_values(section.resolve_for_scope(name)) for name in scope_names}
    return description | {f"/{name}": values for name, values in scopes.items() if values != description}


def _describe_values(section: Struct) -> dict[str, Any]:
    values = _omit_defaults(_normalize_section(section), _normalize_section(type(section)()))
    return {
        name: float(value) if type(value) is int else value
        for name, value in values.items()
        if name != "window_days" and not isinstance(value, dict)
    }


def _omit_defaults(section: Struct, defaults: Struct) -> dict[str, Any]:
    values = {name: _normalize_value(value) for name, value in structs.asdict(section).items()}
    return {name: value for name, value in values.items() if value != _normalize_value(getattr(defaults, name))}


def _normalize_value(value: Any) -> Any:
    """Every tuple in the settings is a set of names or an ascending range, so its order has no effect."""
    return sorted(set(value)) if isinstance(value, tuple) else value


def _normalize_section(section: Any) -> Struct:
    """Call the section's `normalize_settings`, which it has if some of its defaults follow from other settings."""
    return section.normalize_settings() if hasattr(section, "normalize_settings") else section


def _describe_windows(header: JournalHeader, domain: str) -> dict[str, int]:
    return {
        key: days
        for key, days in header.windows.items()
        if key == domain or (key.startswith(f"{domain}/") and days != header.windows.get(domain))
    }


def _hash_value(value: Any) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:_HASH_LENGTH]
