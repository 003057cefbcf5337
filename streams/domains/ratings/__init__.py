"""The ratings domain in the streaming engine: its events, outputs, processor and web routes."""

from typing import TYPE_CHECKING

from ....models.ratings.settings import RatingsSettings
from ...domain_plugin import DomainPlugin

if TYPE_CHECKING:
    from ...engine.domain import Domain
    from ...web.api import Api


def _load_domain() -> Domain:
    from .domain import RATINGS

    return RATINGS


def _add_routes(api: Api) -> None:
    from .routes import add_routes

    add_routes(api)


RATINGS_PLUGIN = DomainPlugin(
    "ratings", _load_domain, RatingsSettings, _add_routes, scope_field="catalog", subjects=("user",)
)
