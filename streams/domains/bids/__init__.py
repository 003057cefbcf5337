"""The bids domain in the streaming engine: its events, outputs, processor and web routes."""

from typing import TYPE_CHECKING

from ....models.bids.settings import BidsSettings
from ...domain_plugin import DomainPlugin

if TYPE_CHECKING:
    from ...engine.domain import Domain
    from ...web.api import Api


def _load_domain() -> Domain:
    from .domain import BIDS

    return BIDS


def _add_routes(api: Api) -> None:
    from .routes import add_routes

    add_routes(api)


BIDS_PLUGIN = DomainPlugin("bids", _load_domain, BidsSettings, _add_routes, scope_field="keyword", subjects=("bidder",))
