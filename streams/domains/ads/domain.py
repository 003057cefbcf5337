"""The ads domain: impressions, clicks and conversions in; HITS scores and segments out."""

from collections.abc import Mapping

from ....models.ads.scores.category_graph import MAX_SEGMENTED_ITEMS
from ....models.ads.settings import AdsSettings
from ....models.ads.simulator import simulate_events
from ....models.schema.event_window import DEFAULT_WINDOW_DAYS
from ....models.schema.settings import collect_window_days
from ...config.settings import Settings
from ...engine.domain import Domain, DomainGauge, RetrainingSpec
from .events import AD_EVENTS
from .notices import DateOnlyCheck, describe_conversions, describe_exceeded_limits
from .outputs import ADVERTISER_SCORES, LINE_ITEM_SCORES, SEGMENTS, USER_SCORES
from .processor import AdsProcessor, train_segments

_GAUGES: tuple[DomainGauge[AdsProcessor], ...] = (
    DomainGauge(
        "hits_residual",
        "The largest last L1 change of a HITS solve",
        lambda processor: processor.graph.solution.residual,
        max,
    ),
    DomainGauge(
        "hits_unconverged_categories",
        "Categories whose last HITS solve ran out of steps",
        lambda processor: not processor.graph.solution.has_converged,
        sum,
    ),
    DomainGauge(
        "unattributed_conversions",
        "Conversions in the window that belong to no line item",
        lambda processor: processor.graph.unattributed_count,
        sum,
    ),
    DomainGauge(
        "conversion_ties",
        "Conversions in the window whose latest copies have the same ts and different values",
        lambda processor: processor.graph.tie_count,
        sum,
    ),
    DomainGauge(
        "line_items_left_out",
        f"Line items past the {MAX_SEGMENTED_ITEMS:,} largest of their category, which have no segments record",
        lambda processor: processor.graph.omitted_item_count,
        sum,
    ),
    DomainGauge(
        "ad_users_left_out",
        "Users with returns on too many line items to count towards the line items' scores",
        lambda processor: processor.graph.omitted_user_count,
        sum,
    ),
)


def _get_configured_windows(settings: Settings) -> Mapping[str | None, int | None]:
    section = settings.get_section(AdsSettings)
    return collect_window_days(section.window_days, section.categories)


ADS = Domain[AdsProcessor](
    name="ads",
    event_kinds=(AD_EVENTS,),
    outputs=(USER_SCORES, LINE_ITEM_SCORES, ADVERTISER_SCORES, SEGMENTS),
    create_processor=AdsProcessor,
    simulate_events=simulate_events,
    retraining=RetrainingSpec(SEGMENTS, train_segments),
    default_window_days=DEFAULT_WINDOW_DAYS,
    get_configured_windows=_get_configured_windows,
    can_change_scores=lambda processor, frame: processor.graph.may_change_scores(frame),
    gauges=_GAUGES,
    list_scope_notices=describe_exceeded_limits,
    list_summary_notices=describe_conversions,
    create_input_check=DateOnlyCheck,
)
