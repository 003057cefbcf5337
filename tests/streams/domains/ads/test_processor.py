"""Weighted HITS, the window, voids and attribution, through the embedded runtime."""

import json

import pytest
from pytest import approx

from marketrank.models.ads.scores.category_graph import HEAVY_USER_EVENT_COUNT
from marketrank.streams.domains.ads.events import AD_EVENTS

from oracles.golden import get_column, make_ad_event, make_golden_ad_events
from support.builders.ad_campaigns import ADS_ONLY, score_ad_events
from support.commands import replay_files
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, START_MS, decode_events, parse_records
from support.paths import require_real_data


def score_line_items(state_directory, events, *assignments, field="score"):
    return get_column(parse_records(score_ad_events(state_directory, events, *assignments), "line-item-scores"), field)


def score_users(state_directory, events):
    return get_column(parse_records(score_ad_events(state_directory, events), "user-scores"), "score")


def test_one_more_impression_gives_the_golden_shift(tmp_path):
    scores = score_line_items(tmp_path, make_golden_ad_events())
    assert scores == approx({"A": 0.437465, "B": 0.536158, "C": 0.026378}, abs=1e-6)
    scores = score_line_items(tmp_path, [make_ad_event(3, "impression", "A", "u1", cost=1)])
    assert scores == approx({"A": 0.401774, "B": 0.559922, "C": 0.038305}, abs=1e-6)


def test_records_are_rounded_and_formatted_as_documented(tmp_path):
    outputs = score_ad_events(tmp_path, make_golden_ad_events())
    assert outputs["user-scores"][0] == (
        b'{"category":"c","user_id":"u1","score":1.75,"last_ts":"1970-01-01T00:00:02.000Z"}'
    )
    assert outputs["line-item-scores"][0] == (
        b'{"category":"c","line_item_id":"A","advertiser_id":"adv","score":0.437465,'
        b'"users":3,"impressions":0,"clicks":3,"conversions":1,"cost":3.0,"value":4.0}'
    )
    assert outputs["advertiser-scores"] == [b'{"category":"c","advertiser_id":"adv","score":1.0,"users":5}']


@pytest.mark.parametrize("event_types", [["click"], ["click", "conversion"]])
def test_two_unconnected_equal_pairs_get_half_each(tmp_path, event_types):
    events = [make_ad_event(1, event_type, item, f"user of {item}") for event_type in event_types for item in "AB"]
    assert score_line_items(tmp_path, events) == {"A": 0.5, "B": 0.5}


@pytest.mark.parametrize(
    ("cost", "value", "expected_roi"),
    [
        pytest.param(None, None, 1, id="absent amounts count as 1"),
        pytest.param(0, 5, 5, id="a cost of 0 counts as 1"),
        pytest.param(0.0001, 5, 5000, id="the cost has a minimum"),
        pytest.param(3, 1, 0.333, id="rounded down"),
        pytest.param(0.001, 1e9, 1e9, id="capped"),
    ],
)
def test_the_only_users_score_is_their_roi(tmp_path, cost, value, expected_roi):
    events = [make_ad_event(1, "click", "A", cost=cost), make_ad_event(2, "conversion", "A", value=value)]
    assert score_users(tmp_path, events) == {"u": expected_roi}


def test_money_totals_do_not_overflow(tmp_path):
    events = [make_ad_event(1, "click", "A", f"u{user}", cost=1e9) for user in range(10_000)]
    assert score_line_items(tmp_path, events, field="cost") == {"A": 1e13}


@pytest.mark.parametrize(
    ("click_age_ms", "impression_age_ms", "expected_item"),
    [
        (7 * DAY_MS, 0, "clicked"),
        (7 * DAY_MS + 1, DAY_MS, "seen"),
        (-1, DAY_MS, "seen"),
        (7 * DAY_MS + 1, DAY_MS + 1, None),
    ],
)
def test_a_conversion_goes_to_the_last_click_or_else_impression_even_if_it_arrived_first(
    tmp_path, click_age_ms, impression_age_ms, expected_item
):
    score_ad_events(tmp_path, [make_ad_event(START_MS, "conversion")])
    exposures = [
        make_ad_event(START_MS - click_age_ms, "click", "clicked"),
        make_ad_event(START_MS - impression_age_ms, "impression", "seen"),
    ]
    expected = {item: int(item == expected_item) for item in ("clicked", "seen")}
    assert score_line_items(tmp_path, exposures, field="conversions") == expected


def test_a_void_removes_a_published_score(tmp_path):
    events = [make_ad_event(1, "click", "A"), make_ad_event(2, "conversion", "A", event_id="x")]
    assert score_users(tmp_path, events) == {"u": 1}
    assert score_users(tmp_path, [make_ad_event(3, "void", event_id="x")]) == {}


def test_the_window_consists_of_whole_days(tmp_path):
    old_events = [make_ad_event(START_MS - 1, "click", "outside"), make_ad_event(START_MS, "click", "inside")]
    assert score_line_items(tmp_path, old_events).keys() == {"outside", "inside"}
    new_events = [make_ad_event(START_MS + 30 * DAY_MS - age_ms, "click", "new") for age_ms in (1, 2, 3)]
    assert score_line_items(tmp_path, new_events).keys() == {"inside", "new"}


def test_a_wider_window_admits_a_backfill_if_nothing_has_expired(tmp_path):
    score_batches(
        tmp_path, [("ad-events", [make_ad_event(START_MS + i, "click", "new")]) for i in range(20)], *ADS_ONLY
    )
    backfill = [make_ad_event(START_MS - 50 * DAY_MS, "click", "old")]
    assert score_line_items(tmp_path, backfill, "ads.window_days=99").keys() == {"old", "new"}


def test_a_category_can_override_the_window(tmp_path):
    events = [
        make_ad_event(START_MS + day * DAY_MS, "click", f"l{day}", category=category)
        for day in (0, 5)
        for category in ("short", "long")
    ]
    outputs = score_ad_events(tmp_path, events, "ads.categories.short.window_days=2")
    assert parse_records(outputs, "line-item-scores").keys() == {("short", "l5"), ("long", "l0"), ("long", "l5")}


def test_a_heavy_user_is_scored_at_a_conversion_and_not_at_each_impression(tmp_path):
    async def post_events(runtime):
        async def post_and_count_impressions(ts, event_type):
            await runtime.post_events(AD_EVENTS, decode_events("ad-events", [make_ad_event(ts, event_type, "A")]))
            return [json.loads(record)["impressions"] for record in runtime.scan_output_records("line-item-scores")]

        impressions = [make_ad_event(START_MS + i, "impression", "A") for i in range(HEAVY_USER_EVENT_COUNT)]
        await runtime.add_events(AD_EVENTS, decode_events("ad-events", impressions))
        assert await post_and_count_impressions(START_MS - 1, "impression") == []
        assert await post_and_count_impressions(START_MS, "conversion") == [HEAVY_USER_EVENT_COUNT + 1]
        assert await post_and_count_impressions(START_MS - 2, "impression") == [HEAVY_USER_EVENT_COUNT + 1]

    records = parse_records(run_embedded_runtime(tmp_path, post_events, *ADS_ONLY), "line-item-scores")
    assert get_column(records, "impressions") == {"A": HEAVY_USER_EVENT_COUNT + 2}


def test_replay_of_the_bank_data_gives_scores_and_segments(tmp_path):
    outputs = replay_files(tmp_path, require_real_data("bank.csv.gz"), settings=["ads.window_days=1000"])
    items = parse_records(outputs, "line-item-scores").values()
    # The data set has 45,211 calls, of which 5,289 led to a deposit.
    assert [sum(item[field] for item in items) for field in ("impressions", "conversions")] == [45_211, 5289]
    assert sum(item["score"] for item in items) == approx(1, abs=1e-5)
    assert len(outputs["user-scores"]) == 5289
    best_segment = parse_records(outputs, "segments")["deposits", None, None]["segments"][0]
    assert best_segment["verdict"] == "target"
    assert "poutcome = success" in best_segment["text"]
