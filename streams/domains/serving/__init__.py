"""The serving domain in the streaming engine: its events, outputs, processor and web routes."""

from typing import TYPE_CHECKING

from ....models.serving.settings import ServingSettings
from ...domain_plugin import DomainPlugin

if TYPE_CHECKING:
    from ...engine.domain import Domain
    from ...web.api import Api


def _load_domain() -> Domain:
    from .domain import SERVING

    return SERVING


def _add_routes(api: Api) -> None:
    from .routes import add_routes

    add_routes(api)


SERVING_PLUGIN = DomainPlugin(
    "serving", _load_domain, ServingSettings, _add_routes, scope_field="placement", subjects=("user",)
)
