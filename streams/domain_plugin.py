"""How a domain's package announces itself, without importing its models.

Every command reads the settings of all domains, but imports the models and routes of the enabled domains only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from .engine.domain import Domain
    from .web.api import Api


@dataclass(frozen=True)
class DomainPlugin:
    """The entry points of one domain. Its functions import the domain's modules when they are called."""

    name: str
    """The domain's name in the setting `domains`, and the name of its section of the settings."""
    load_domain: Callable[[], Domain]
    """Returns the domain's declaration. It must be a module-level function, because subprocesses get it by pickle."""
    settings_type: type[Struct] | None = None
    """The domain's section of the settings, if it has one. Every field needs a default."""
    add_routes: Callable[[Api], None] | None = None
    """Adds the domain's own web routes. Each output gets its look-up and top-list routes without this."""
    scope_field: str = ""
    """The `scope_field` of the domain's event kinds. Erasures may name it, even while the domain is disabled."""
    subjects: tuple[str, ...] = ()
    """The subjects in the `erasure_fields` and `blanking_fields` of the domain's event kinds."""
