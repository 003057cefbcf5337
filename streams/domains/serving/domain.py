"""The declaration of the serving domain, with its gauges and notices."""

from collections.abc import Iterator, Mapping

from ....models.schema.event_window import DEFAULT_WINDOW_DAYS
from ....models.schema.settings import collect_window_days
from ....models.serving.settings import ServingSettings
from ....models.serving.simulator import simulate_events
from ...config.settings import Settings
from ...engine.domain import Domain, DomainGauge, RetrainingSpec, combine_as_ratio
from .events import DISPLAYS
from .outputs import CLICK_MODELS, ITEM_SCORES
from .processor import ServingProcessor, retrain_logit


def _get_configured_windows(settings: Settings) -> Mapping[str | None, int | None]:
    section = settings.get_section(ServingSettings)
    return collect_window_days(section.window_days, section.placements)


def _list_scope_notices(scope: str, processor: ServingProcessor) -> Iterator[str]:
    if item_count := processor.placement.unpooled_item_count:
        yield f"{scope}: items past those shown last, which are not scored user by user: {item_count:,}"


def _read_click_rate(processor: ServingProcessor) -> tuple[int, int]:
    totals = processor.placement.totals
    return totals.click_count, totals.display_count


def _read_propensity_share(processor: ServingProcessor) -> tuple[int, int]:
    totals = processor.placement.totals
    return totals.with_propensity_count, totals.display_count


SERVING = Domain[ServingProcessor](
    name="serving",
    event_kinds=(DISPLAYS,),
    outputs=(ITEM_SCORES, CLICK_MODELS),
    create_processor=ServingProcessor,
    simulate_events=simulate_events,
    retraining=RetrainingSpec(CLICK_MODELS, retrain_logit),
    default_window_days=DEFAULT_WINDOW_DAYS,
    get_configured_windows=_get_configured_windows,
    list_scope_notices=_list_scope_notices,
    gauges=(
        DomainGauge(
            "display_click_rate",
            "The share of the displays in the window that were clicked",
            _read_click_rate,
            combine_as_ratio,
        ),
        DomainGauge(
            "display_propensity_share",
            "The share of the displays in the window that were logged with a propensity",
            _read_propensity_share,
            combine_as_ratio,
        ),
        DomainGauge(
            "serving_items_left_out",
            "Items that exceed a placement's memory limit, and so have one click rate for all users",
            lambda processor: processor.placement.unpooled_item_count,
            sum,
        ),
    ),
)
