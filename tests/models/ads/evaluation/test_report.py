"""The statistics of the ads backtest."""

from datetime import datetime

import pytest

from marketrank.models import Ads
from marketrank.models.ads.evaluation.backtest import PREDICTION_FIELDS

from support.builders.ad_campaigns import BACKTEST_RATES, generate_backtest_campaign
from support.events import DAY_MS, START_MS


@pytest.fixture(scope="module")
def events():
    return generate_backtest_campaign()


@pytest.fixture(scope="module")
def ads(events):
    return Ads(events)


@pytest.fixture(scope="module")
def report(ads):
    return ads.evaluate()


@pytest.fixture(scope="module")
def predictions(ads):
    return [dict(zip(PREDICTION_FIELDS, row, strict=True)) for row in ads.predictions()]


@pytest.fixture(scope="module")
def later_clicks(events, report):
    """The clicks after the report's cutoff, each with its `label`."""
    [category] = report["categories"]
    cutoff_ms = datetime.fromisoformat(category["cut"]).timestamp() * 1000
    converters = {event["user_id"] for event in events if event["type"] == "conversion"}
    clicks = [event for event in events if event["type"] == "click" and event["ts"] >= cutoff_ms]
    return [click | {"label": click["user_id"] in converters} for click in clicks]


@pytest.fixture(scope="module")
def reversed_ads():
    """The same training events as `ads`, but after the cutoff the best `os` is the worst."""

    def get_probability(os, ts):
        return BACKTEST_RATES[os] if ts < START_MS + 18 * DAY_MS else 0.45 - BACKTEST_RATES[os]

    return Ads(generate_backtest_campaign(get_probability))


def compute_rate(clicks, os=None):
    labels = [click["label"] for click in clicks if os in (None, click["features"]["os"])]
    return sum(labels) / len(labels)


def compute_ios_lift(clicks):
    return compute_rate(clicks, "ios") / compute_rate(clicks)


def test_the_last_third_of_the_pairs_is_tested(later_clicks, predictions):
    assert len(later_clicks) == pytest.approx(1500, abs=1)
    expected = {click["user_id"]: click["label"] for click in later_clicks}
    assert {row["user_id"]: row["converted"] for row in predictions} == expected


@pytest.mark.parametrize("method", ["rules", "literal", "boosted"])
def test_the_lift_is_that_of_the_best_pairs_after_the_cutoff(report, later_clicks, method):
    assert report["lift"][method]["10"]["value"] == pytest.approx(compute_ios_lift(later_clicks), rel=1e-5)
    assert report["lift"][method]["100"]["value"] == 1


def test_the_promised_rate_is_the_published_one_and_the_realised_rate_the_later_one(report, later_clicks):
    promise = report["promises"]["rules"]
    published_rate = report["categories"][0]["segments"][0]["promised"]["value"]
    assert promise["promised_rate"] == published_rate == pytest.approx(0.4, abs=0.08)
    assert promise["realised_rate"]["value"] == pytest.approx(compute_rate(later_clicks, "ios"), rel=1e-5)


def test_cold_start_finds_a_target_that_all_advertisers_share(report, later_clicks):
    assert report["cold_start"]["target_lift"]["value"] == pytest.approx(compute_ios_lift(later_clicks), rel=0.05)


def test_avoid_gives_the_shares_of_the_dropped_pairs(report, predictions):
    dropped_labels = [row["converted"] for row in predictions if row["verdict"] == "avoid"]
    assert dropped_labels
    dropped_share = len(dropped_labels) / len(predictions)
    lost_share = sum(dropped_labels) / sum(row["converted"] for row in predictions)
    assert report["avoid"]["spend_saved"]["value"] == pytest.approx(dropped_share, rel=1e-5)
    assert report["avoid"]["conversions_lost"]["value"] == pytest.approx(lost_share, rel=1e-5)
    assert report["avoid"]["lift"]["value"] == pytest.approx((1 - lost_share) / (1 - dropped_share), rel=0.02)


def test_events_after_the_cutoff_change_no_prediction(ads, reversed_ads):
    expected = [row[:-1] for row in ads.predictions()]
    assert expected
    assert [row[:-1] for row in reversed_ads.predictions()] == expected


def test_the_report_shows_that_rates_changed_after_the_cutoff(reversed_ads):
    report = reversed_ads.evaluate()
    assert report["lift"]["rules"]["10"]["high"] < 1
    assert report["promises"]["rules"]["promised_over_realised"]["low"] > 3


def test_cold_start_learns_nothing_from_the_tested_advertiser(events):
    events = [event | {"features": {event["advertiser_id"]: event["features"]["os"]}} for event in events]
    report = Ads(events).evaluate()
    assert report["cold_start"]["lift"]["10"]["value"] == pytest.approx(1)
    assert report["lift"]["rules"]["10"]["low"] > 2


def test_with_long_delays_the_horizon_is_capped_so_that_both_periods_have_labelled_pairs():
    events = generate_backtest_campaign(draw_delay_ms=lambda rng: int(rng.expovariate(1 / (6 * DAY_MS))))
    [category] = Ads(events).evaluate()["categories"]
    assert category["horizon_hours"] == pytest.approx(72, abs=1)
    assert (category["trained_rows"], category["tested_rows"]) == pytest.approx((2500, 1000), abs=5)
