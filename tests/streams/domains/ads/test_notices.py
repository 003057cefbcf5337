"""The notices and gauges about merged rows, unattributed conversions, ties and exceeded limits."""

import pytest
from msgspec import structs

from marketrank.models import Ads
from marketrank.streams.config.source_settings import SourceSettings
from marketrank.streams.domains.ads.domain import ADS
from marketrank.streams.domains.ads.events import AD_EVENTS
from marketrank.streams.engine.domain import refresh_processor

from oracles.golden import make_ad_event
from support.builders.ad_campaigns import ADS_ONLY, ORDER_EVENTS, make_click, make_conversion
from support.commands import run_command
from support.embedded import build_settings, run_embedded_runtime
from support.events import START_MS, decode_events, write_json_lines


def collect_notices_and_gauges(state_directory, events):
    """Add `events` to the state. Return the run's notices, and the values of the domain's gauges by name."""
    frame = decode_events("ad-events", events)
    input_check = ADS.create_input_check(build_settings())
    input_check.add_events("ad-events", frame)
    runtimes = []

    async def add_events(runtime):
        runtimes.append(runtime)
        await runtime.add_events(AD_EVENTS, frame)

    run_embedded_runtime(state_directory, add_events, *ADS_ONLY)
    processors = {scope.name: scope.processor for scope in runtimes[0].scopes}
    gauges = {
        gauge.name: gauge.combine_readings([gauge.read_scope(processor) for processor in processors.values()])
        for gauge in ADS.gauges
    }
    return [*input_check.list_notices(), *ADS.list_summary_notices(processors)], gauges


def generate_anomalies():
    """In each of 12 categories: two merged clicks, one tie and two unattributed conversions."""
    events = [*ORDER_EVENTS, make_click(0), make_click(0), make_conversion(0, 30, "T1")]
    events += [make_conversion(20, 9), make_conversion(21, 9)]
    return [event | {"category": f"c{index}"} for event in events for index in range(12)]


def test_notices_and_gauges_sum_over_categories(tmp_path):
    (merged, unattributed, ties), gauges = collect_notices_and_gauges(tmp_path, generate_anomalies())
    assert "merged with an equal row of this input: 24." in merged
    assert "attributed to a line item: 24 (2 in 'c0', 2 in 'c1', 2 in 'c10', …)" in unattributed
    assert "ads.click_lookback_days" in unattributed
    assert "different values: 12 (" in ties
    assert (gauges["unattributed_conversions"], gauges["conversion_ties"]) == (24, 12)


def test_a_second_run_on_the_same_input_gives_the_same_notices_and_gauges(tmp_path):
    notices, gauges = collect_notices_and_gauges(tmp_path, generate_anomalies())
    assert len(notices) == 3
    assert collect_notices_and_gauges(tmp_path, generate_anomalies()) == (notices, gauges)


def test_replay_prints_the_notices(tmp_path):
    events = [*ORDER_EVENTS, make_click(0), make_conversion(0, 30, "T1"), make_conversion(20, 9)]
    path = write_json_lines(tmp_path / "in.jsonl", events)
    result = run_command("replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out")
    printed = " ".join(result.stderr.split())
    for expected in ("equal row of this input: 1.", "to a line item: 1 (1 in 'c')", "different values: 1 (1 in 'c')"):
        assert expected in printed


def test_only_rows_without_an_id_or_a_time_of_day_count_as_merged():
    events = [make_click(0), make_click(1), make_click(0, "B"), make_click(0, user_id="other")]
    events += [make_click(0, features={"os": "ios"})]
    events += [make_click(0.5), make_click(2, event_id="x")] * 2
    assert Ads(events).merged_date_only_rows == {"c": 1}


@pytest.mark.parametrize(("time_zone", "expected_count"), [("Asia/Kolkata", 1), ("Europe/Berlin", 0)])
def test_midnight_in_a_sources_time_zone_is_date_only(time_zone, expected_count):
    sources = {"shop": SourceSettings(kind="ad-events", time_zone=time_zone)}
    input_check = ADS.create_input_check(structs.replace(build_settings(), sources=sources))
    frame = decode_events("ad-events", [make_ad_event("2026-03-01T00:00:00+05:30", "click", "A")])
    for _ in range(2):
        input_check.add_events("ad-events", frame)
    assert len(input_check.list_notices()) == expected_count


@pytest.mark.parametrize(("item_count", "expected_endings"), [(316, []), (317, [": 1"])])
def test_a_user_with_returns_on_too_many_line_items_is_reported(item_count, expected_endings):
    events = [
        make_ad_event(START_MS, event_type, f"l{item}")
        for item in range(item_count)
        for event_type in ("click", "conversion")
    ]
    processor = ADS.create_processor("c", build_settings())
    processor.add_events("ad-events", AD_EVENTS.to_memory_frame(decode_events("ad-events", events)))
    refresh_processor(processor)
    assert [notice[-3:] for notice in ADS.list_scope_notices("c", processor)] == expected_endings
