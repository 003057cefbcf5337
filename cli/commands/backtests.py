"""Loads each domain's backtest from event files, for `evaluate`. Only the domain under test is imported."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ...streams.config.settings import Settings
from ..errors import CommandError
from ..inputs.event_files import EventFiles
from ..inputs.input_reader import InputReader

if TYPE_CHECKING:
    from ...models.ads.library import Ads
    from ...models.serving.library import Serving


class DomainBacktest[Report](NamedTuple):
    """A domain's library model with its events loaded, and the functions that present its report."""

    compute_report: Callable[[], Report]
    """Raises ValueError if the events contain nothing to test."""
    iter_predictions: Callable[[], Iterable[Sequence[object]]]
    prediction_columns: Sequence[str]
    render_html_report: Callable[[Report, list[str]], str]
    print_report: Callable[[Report], None]


def read_ads(reader: InputReader, settings: Settings) -> Ads:
    """Read all files of `reader` into the library's model."""
    from ...models.ads.library import Ads
    from ...models.ads.settings import AdsSettings
    from ...streams.domains.ads.events import AD_EVENTS

    files = EventFiles(reader, AD_EVENTS)
    stream_times = files.compute_stream_times(AD_EVENTS)
    return Ads.from_frames(files.iter_admitted_frames(AD_EVENTS), stream_times, settings.get_section(AdsSettings))


def read_serving(reader: InputReader, settings: Settings) -> Serving:
    """Read all files of `reader` into the library's model."""
    from ...models.serving.library import Serving
    from ...models.serving.settings import ServingSettings
    from ...streams.domains.serving.events import DISPLAYS

    files = EventFiles(reader, DISPLAYS)
    stream_times = files.compute_stream_times(DISPLAYS)
    frames = files.iter_admitted_frames(DISPLAYS)
    return Serving.from_frames(frames, stream_times, settings.get_section(ServingSettings))


def _load_labor_backtest(reader: InputReader, settings: Settings, by: Sequence[str]) -> DomainBacktest:
    from ..inputs.labor_files import read_labor
    from ..reports.labor_html import render_html_report
    from ..reports.labor_terminal import print_report

    labor = read_labor(reader, by, settings)
    prediction_columns = ("market", "job_id", "worker_id", "rating", "hire_score")
    return DomainBacktest(labor.evaluate, labor.predictions, prediction_columns, render_html_report, print_report)


def _load_ads_backtest(reader: InputReader, settings: Settings) -> DomainBacktest:
    from ...models.ads.evaluation.backtest import PREDICTION_FIELDS
    from ..reports.ads_html import render_html_report
    from ..reports.ads_terminal import print_report

    ads = read_ads(reader, settings)
    return DomainBacktest(ads.evaluate, ads.predictions, PREDICTION_FIELDS, render_html_report, print_report)


def _load_serving_backtest(reader: InputReader, settings: Settings) -> DomainBacktest:
    from ...models.serving.library import PREDICTION_COLUMNS
    from ..reports.serving_html import render_html_report
    from ..reports.serving_terminal import print_report

    serving = read_serving(reader, settings)
    return DomainBacktest(serving.evaluate, serving.predictions, PREDICTION_COLUMNS, render_html_report, print_report)


def _load_ratings_backtest(reader: InputReader, settings: Settings, holdout: float) -> DomainBacktest:
    from ...models.ratings.evaluation import PREDICTION_COLUMNS
    from ...models.ratings.library import Ratings
    from ...models.ratings.settings import RatingsSettings
    from ...streams.domains.ratings.events import RATING_EVENTS
    from ..reports.ratings_html import render_html_report
    from ..reports.ratings_terminal import print_report

    if not 0 < holdout < 1:
        raise CommandError(f"--holdout: expected a share above 0 and below 1, got {holdout}")
    frames = EventFiles(reader, RATING_EVENTS).iter_admitted_frames(RATING_EVENTS)
    ratings = Ratings.from_frames(frames, settings.get_section(RatingsSettings))
    compute_report = partial(ratings.evaluate, holdout)
    iter_predictions = partial(ratings.predictions, holdout)
    return DomainBacktest(compute_report, iter_predictions, PREDICTION_COLUMNS, render_html_report, print_report)


BACKTEST_LOADERS: dict[str, Callable[..., DomainBacktest]] = {
    "labor": _load_labor_backtest,
    "ads": _load_ads_backtest,
    "serving": _load_serving_backtest,
    "ratings": _load_ratings_backtest,
}
"""By domain name. Each takes the reader, the settings, and the options that only its command has."""
