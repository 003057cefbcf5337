"""The settings of the policy, which a domain's settings inherit. This module must not import NumPy."""

from typing import Self

from msgspec import Struct, structs

from ..schema.settings import apply_overrides


class ScopeFairnessSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The overrides of one scope. A field that is None inherits its value from `FairnessSettings`."""

    restricted: bool | None = None
    harmless_features: tuple[str, ...] | None = None
    allowed_features: tuple[str, ...] | None = None


class FairnessSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The attributes that are barred in every scope and in restricted scopes, and the exceptions."""

    protected_features: tuple[str, ...] = (
        "ethnicity",
        "race",
        "religion",
        "health",
        "disability",
        "sexual orientation",
        "politics",
    )
    restricted_features: tuple[str, ...] = (
        "age",
        "gender",
        "postcode",
        "marital status",
        "parental status",
        "citizenship",
        "veteran status",
        "first name",
        "graduation year",
    )
    restricted_categories: tuple[str, ...] = ("jobs", "housing", "credit")
    restricted: bool | None = None  # None restricts a scope whose name has no subject.
    harmless_features: tuple[str, ...] = ()
    allowed_features: tuple[str, ...] | None = None  # None allows every feature that is not barred.

    def apply_scope_settings(self, overrides: ScopeFairnessSettings | None) -> Self:
        """Return these settings with one scope's `overrides` applied.

        Only a scope's own `restricted = false` takes precedence over `restricted_categories`.
        """
        settings = apply_overrides(self, overrides)
        if overrides and overrides.restricted is False:
            return structs.replace(settings, restricted_categories=())
        return settings
