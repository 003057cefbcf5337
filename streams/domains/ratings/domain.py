"""The declaration of the ratings domain, with its gauges and notices."""

from collections.abc import Iterator

from ....models.ratings.simulator import simulate_events
from ...engine.domain import Domain, DomainGauge, combine_as_ratio
from .events import RATING_EVENTS
from .outputs import ITEM_RECOMMENDATIONS
from .processor import RatingsProcessor


def _list_scope_notices(scope: str, processor: RatingsProcessor) -> Iterator[str]:
    catalog = processor.catalog
    if catalog.off_scale_count:
        yield f"{scope}: stored ratings that are now off the scale, and not learnt: {catalog.off_scale_count:,}"
    reason = catalog.current_fit.calibration.reason
    if len(catalog.rating_log) and reason:
        yield f"{scope}: nothing is recommended: {reason}"


def _read_precision(processor: RatingsProcessor) -> tuple[float, int]:
    """Return the numbers of liked pairs and of all pairs at or above the cutoff, at calibration."""
    point = processor.catalog.current_fit.calibration.at_cutoff
    return (point.precision * point.pairs, point.pairs) if point else (0, 0)


def _lacks_cutoff(processor: RatingsProcessor) -> bool:
    return len(processor.catalog.rating_log) > 0 and processor.catalog.current_fit.calibration.cutoff is None


RATINGS = Domain[RatingsProcessor](
    name="ratings",
    event_kinds=(RATING_EVENTS,),
    outputs=(ITEM_RECOMMENDATIONS,),
    create_processor=RatingsProcessor,
    simulate_events=simulate_events,
    list_scope_notices=_list_scope_notices,
    gauges=(
        DomainGauge(
            "recommendation_precision_ratio",
            "The share that was liked, of the newest ratings that had been predicted above the cutoff",
            _read_precision,
            combine_as_ratio,
        ),
        DomainGauge(
            "catalogs_without_cutoff",
            "Catalogs that recommend nothing, because no cutoff reaches the target",
            _lacks_cutoff,
            sum,
        ),
        DomainGauge(
            "ratings_off_scale",
            "Stored ratings that are not learnt from, because the scale has changed",
            lambda processor: processor.catalog.off_scale_count,
            sum,
        ),
    ),
)
