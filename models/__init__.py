"""The models, their simulators and the library API. Nothing here uses Kafka, RocksDB, files or the wall clock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .ads.library import Ads as Ads
    from .ads.settings import AdsSettings as AdsSettings
    from .ads.settings import CategorySettings as CategorySettings
    from .bids.library import Bids as Bids
    from .bids.settings import BidsSettings as BidsSettings
    from .bids.settings import KeywordSettings as KeywordSettings
    from .labor.library import Labor as Labor
    from .labor.library import Ranked as Ranked
    from .labor.settings import LaborSettings as LaborSettings
    from .ratings.library import Ratings as Ratings
    from .ratings.settings import RatingsSettings as RatingsSettings
    from .schema.event_window import OutsideWindowWarning as OutsideWindowWarning
    from .schema.record_coercion import BadRecordError as BadRecordError
    from .serving.library import Serving as Serving
    from .serving.settings import PlacementSettings as PlacementSettings
    from .serving.settings import ServingSettings as ServingSettings

_MODULE_BY_EXPORT = {
    "Ads": "ads.library",
    "AdsSettings": "ads.settings",
    "CategorySettings": "ads.settings",
    "Bids": "bids.library",
    "BidsSettings": "bids.settings",
    "KeywordSettings": "bids.settings",
    "Labor": "labor.library",
    "Ranked": "labor.library",
    "LaborSettings": "labor.settings",
    "Serving": "serving.library",
    "ServingSettings": "serving.settings",
    "PlacementSettings": "serving.settings",
    "Ratings": "ratings.library",
    "RatingsSettings": "ratings.settings",
    "BadRecordError": "schema.record_coercion",
    "OutsideWindowWarning": "schema.event_window",
}
__all__ = sorted(_MODULE_BY_EXPORT)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    """Import a domain on first access, so that using one does not pay the import time of the others."""
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_EXPORT[name]}", __name__), name)
