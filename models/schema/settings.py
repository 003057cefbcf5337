"""Types and functions that the domains' settings share. Every command imports this, so it must not import NumPy."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

Days = Annotated[int, Meta(ge=1, le=36_500)]
Share = Annotated[float, Meta(ge=0, le=1)]


def validate_settings[S: Struct](settings: S) -> S:
    """Check the declared ranges, which a struct's constructor does not. Raise msgspec.ValidationError if one fails."""
    return msgspec.convert(msgspec.to_builtins(settings), type(settings))


def apply_overrides[S: Struct](settings: S, overrides: Struct | None) -> S:
    """Return `settings` with each field replaced that is not None in one scope's `overrides`."""
    values = structs.asdict(overrides) if overrides else {}
    return structs.replace(settings, **{name: value for name, value in values.items() if value is not None})


def collect_window_days(default_days: int | None, scope_settings: Mapping[str, Any]) -> dict[str | None, int | None]:
    """Return `window_days` by scope name, with `default_days` under the key None."""
    return {None: default_days} | {name: settings.window_days for name, settings in scope_settings.items()}
