"""The declaration of the bids domain, with its windows, notices and gauges."""

from collections.abc import Iterator, Mapping

from ....models.bids.auctions import MAX_POSITIONS
from ....models.bids.settings import BidsSettings
from ....models.bids.simulator import simulate_events
from ....models.schema.event_window import DEFAULT_WINDOW_DAYS
from ....models.schema.settings import collect_window_days
from ...config.settings import Settings
from ...engine.domain import Domain, DomainGauge, combine_as_ratio
from .events import BID_EVENTS
from .outputs import BID_TIERS, BIDDER_VALUES
from .processor import BidsProcessor


def _get_configured_windows(settings: Settings) -> Mapping[str | None, int | None]:
    section = settings.get_section(BidsSettings)
    return collect_window_days(section.window_days, section.keywords)


def _list_scope_notices(scope: str, processor: BidsProcessor) -> Iterator[str]:
    if bid_count := processor.keyword.fit.left_out_count:
        yield f"{scope}: bids below position {MAX_POSITIONS}, which count for tiers but not for values: {bid_count:,}"


BIDS = Domain[BidsProcessor](
    name="bids",
    event_kinds=(BID_EVENTS,),
    outputs=(BIDDER_VALUES, BID_TIERS),
    create_processor=BidsProcessor,
    simulate_events=simulate_events,
    default_window_days=DEFAULT_WINDOW_DAYS,
    get_configured_windows=_get_configured_windows,
    list_scope_notices=_list_scope_notices,
    gauges=(
        DomainGauge(
            "bidders_valued_ratio",
            "The share of the records of bidder-values that have a value",
            lambda processor: (processor.keyword.fit.valued_count, len(processor.keyword.fit.bidders)),
            combine_as_ratio,
        ),
        DomainGauge(
            "tiered_keywords",
            "Keywords with more than one price tier",
            lambda processor: len(processor.keyword.fit.tiers) > 1,
            sum,
        ),
        DomainGauge(
            "bids_left_out",
            f"Bids below position {MAX_POSITIONS} of their auction, which do not count for values",
            lambda processor: processor.keyword.fit.left_out_count,
            sum,
        ),
    ),
)
