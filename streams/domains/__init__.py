"""The domains, one package each, and the functions that combine them with the generic engine at startup.

Nothing below this package names a domain. A command loads the settings and the registry here, and passes them down:

>>> settings = load_settings(None, {}, ["domains=labor"])
>>> list(create_registry(settings).event_kinds)
['applications', 'reviews', 'erasures']
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.loader import SettingsLoader
from ..config.settings import Settings
from ..domain_plugin import DomainPlugin
from ..engine.domain import Domain
from ..engine.domain_registry import DomainRegistry
from ..engine.removal.erasures import ErasureTarget
from ..inputs.sources import build_sources

if TYPE_CHECKING:
    from ..web.api import Api

# Importing a plugin here registers its domain. Commands, schemas and routes list the domains in this order.
# isort: off
from .labor import LABOR_PLUGIN as LABOR_PLUGIN
from .ads import ADS_PLUGIN as ADS_PLUGIN
from .serving import SERVING_PLUGIN as SERVING_PLUGIN
from .ratings import RATINGS_PLUGIN as RATINGS_PLUGIN
from .bids import BIDS_PLUGIN as BIDS_PLUGIN
# isort: on

PLUGINS = tuple(value for value in globals().values() if isinstance(value, DomainPlugin))
DOMAIN_NAMES = tuple(plugin.name for plugin in PLUGINS)


def create_settings_loader() -> SettingsLoader:
    """Return a loader that knows the section of every registered domain."""
    return SettingsLoader({plugin.name: plugin.settings_type for plugin in PLUGINS})


def load_settings(config_path: Path | None, environment: Mapping[str, str], assignments: Sequence[str]) -> Settings:
    """Read the settings, as `SettingsLoader.load_settings` does, and check that their sources can work."""
    settings = create_settings_loader().load_settings(config_path, environment, assignments)
    if settings.sources:
        registry = create_registry(settings)
        build_sources(settings, registry.event_kinds, registry.outputs)
    return settings


def create_registry(settings: Settings | None = None) -> DomainRegistry:
    """Import the domains that `settings` enable, or all domains if there are no settings."""
    loaders = {plugin.name: plugin.load_domain for plugin in PLUGINS}
    targets = {plugin.name: ErasureTarget(plugin.scope_field, plugin.subjects) for plugin in PLUGINS}
    return DomainRegistry(loaders, settings.domains if settings else DOMAIN_NAMES, targets)


def load_domain(name: str) -> Domain:
    """Import the one domain `name`, which must be in `DOMAIN_NAMES`."""
    return PLUGINS[DOMAIN_NAMES.index(name)].load_domain()


def get_route_installers() -> dict[str, Callable[[Api], None]]:
    """Return the `add_routes` function of each domain that has one, by the domain's name."""
    return {plugin.name: plugin.add_routes for plugin in PLUGINS if plugin.add_routes}
