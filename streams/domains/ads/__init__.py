"""The ads domain in the streaming engine: its events, outputs, processor and web routes."""

from typing import TYPE_CHECKING

from ....models.ads.settings import AdsSettings
from ...domain_plugin import DomainPlugin

if TYPE_CHECKING:
    from ...engine.domain import Domain
    from ...web.api import Api


def _load_domain() -> Domain:
    from .domain import ADS

    return ADS


def _add_routes(api: Api) -> None:
    from .routes import add_routes

    add_routes(api)


ADS_PLUGIN = DomainPlugin("ads", _load_domain, AdsSettings, _add_routes, scope_field="category", subjects=("user",))
