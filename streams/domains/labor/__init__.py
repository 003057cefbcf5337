"""The labor domain in the streaming engine: its events, outputs, processor and web routes."""

from typing import TYPE_CHECKING

from ....models.labor.settings import LaborSettings
from ...domain_plugin import DomainPlugin

if TYPE_CHECKING:
    from ...engine.domain import Domain
    from ...web.api import Api


def _load_domain() -> Domain:
    from .domain import LABOR

    return LABOR


def _add_routes(api: Api) -> None:
    from .routes import add_routes

    add_routes(api)


LABOR_PLUGIN = DomainPlugin(
    "labor", _load_domain, LaborSettings, _add_routes, scope_field="market", subjects=("worker", "employer")
)
