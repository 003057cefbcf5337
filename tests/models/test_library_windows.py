"""The library's classes apply the same window as the engine, and warn about the events that it excludes."""

import random

import pytest

from marketrank.models import Ads, AdsSettings, Bids, OutsideWindowWarning, Serving, ServingSettings
from marketrank.models.ads.settings import CategorySettings

from support.builders.windowed_events import make_bid, make_click, make_display


@pytest.mark.parametrize(
    ("model_class", "make_event", "scope"),
    [(Ads, make_click, "shop"), (Serving, make_display, "default"), (Bids, make_bid, "k")],
)
def test_the_library_reports_the_events_outside_the_window(model_class, make_event, scope):
    events = [make_event(day) for day in [*range(40), 300]]
    with pytest.warns(OutsideWindowWarning, match=f"10 in '{scope}'") as warnings:
        assert model_class(events).outside_window == {scope: 10}
    assert warnings[0].filename == __file__


def test_the_library_warns_about_settings_that_match_no_scope():
    with pytest.warns(UserWarning, match="'shops', which matches no event"):
        Ads([make_click(0)], settings=AdsSettings(categories={"shops": CategorySettings(window_days=90)}))


@pytest.mark.filterwarnings("ignore::marketrank.models.OutsideWindowWarning")
@pytest.mark.parametrize("seed", range(10))
def test_learning_displays_one_at_a_time_selects_the_same_window_as_all_at_once(seed):
    rng = random.Random(seed)
    displays = [make_display(rng.choice([0, 0, 0, 40, 200]) + rng.random() * 9, f"u{index}") for index in range(25)]
    settings = ServingSettings(window_days=5)
    serving = Serving(settings=settings)
    for display in displays:
        serving.learn([display])
    assert serving.items()
    assert serving.items() == Serving(displays, settings=settings).items()
