"""The notices that a command prints about ad events that were omitted, unattributed, tied or merged."""

from collections import Counter
from collections.abc import Iterator, Mapping
from zoneinfo import ZoneInfo

from ....models.ads.date_only_duplicates import DateOnlyDuplicates
from ....models.ads.scores.category_graph import MAX_SEGMENTED_ITEMS
from ....models.columnar.frame import Frame
from ...config.settings import Settings
from .events import AD_EVENTS
from .processor import AdsProcessor

_NAMED_CATEGORY_COUNT = 3


def describe_exceeded_limits(category: str, processor: AdsProcessor) -> Iterator[str]:
    """Yield a notice for each size limit that `category` exceeds."""
    if count := processor.graph.omitted_item_count:
        yield f"{category}: line items past the {MAX_SEGMENTED_ITEMS:,} largest, with no segments record: {count:,}"
    if count := processor.graph.omitted_user_count:
        yield f"{category}: users with returns on too many line items to count towards their scores: {count:,}"


def describe_conversions(processors: Mapping[str, AdsProcessor]) -> Iterator[str]:
    """Yield a notice about the unattributed conversions of all categories, and one about the ties, if there are any."""
    if counts := +Counter({name: processor.graph.unattributed_count for name, processor in processors.items()}):
        yield (
            f"Conversions that could not be attributed to a line item: {_format_counts(counts)}. An order needs an "
            "earlier click within ads.click_lookback_days, or an impression within ads.impression_lookback_days. "
            "A refund needs an attributed order."
        )
    if counts := +Counter({name: processor.graph.tie_count for name, processor in processors.items()}):
        yield (
            f"Conversions whose latest copies have the same ts and different values: {_format_counts(counts)}. "
            "The greatest value stands. Give a correction a later ts."
        )


def _format_counts(counts: Counter[str]) -> str:
    largest = sorted(counts, key=lambda name: (-counts[name], name))[:_NAMED_CATEGORY_COUNT]
    entries = [f"{counts[name]:,} in {name!r}" for name in largest]
    if len(counts) > len(largest):
        entries.append("…")
    return f"{counts.total():,} ({', '.join(entries)})"


class DateOnlyCheck:
    """The InputCheck that reports the rows that are merged because they have only a date and no `event_id`."""

    def __init__(self, settings: Settings) -> None:
        time_zones = {source.time_zone for source in settings.sources.values() if source.kind == AD_EVENTS.topic}
        self._duplicates = DateOnlyDuplicates(map(ZoneInfo, time_zones - {"UTC"}))

    def add_events(self, topic: str, frame: Frame) -> None:
        self._duplicates.add_events(frame)

    def list_notices(self) -> list[str]:
        if not (count := self._duplicates.count_merged()):
            return []
        notice = (
            f"Rows of ad-events with a date-only ts and no event_id that were merged with an equal row of this input: "
            f"{count:,}. If they are separate events, give each an event_id or a time of day."
        )
        return [notice]
