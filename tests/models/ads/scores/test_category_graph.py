"""The incremental update and the refresh of one category's scores."""

import pytest
from pytest import approx

from marketrank.models import Ads, AdsSettings
from marketrank.models.ads.scores.category_graph import CategoryGraph
from marketrank.streams.domains.ads.events import AD_EVENTS

from oracles.golden import make_ad_event, make_golden_ad_events
from support.events import START_MS, decode_events

GOLDEN_ITEM_SCORES = {"": 0, "A": 0.437465, "B": 0.536158, "C": 0.026378}


def add_events(graph, events):
    graph.add_events(AD_EVENTS.to_memory_frame(decode_events("ad-events", events)))


def get_item_scores(graph):
    return dict(zip(graph.items.strings.tolist(), graph.item_scores.rows, strict=True))


def test_a_refresh_gives_the_golden_scores_unrounded():
    graph = CategoryGraph()
    add_events(graph, make_golden_ad_events())
    graph.refresh_scores()
    user_scores = dict(zip(graph.converters.strings.tolist(), graph.converter_scores.rows["score"], strict=True))
    assert user_scores == approx({"u1": 1.749859, "u2": 0.536158, "u3": 0.536158, "u5": 0.052755}, abs=1e-6)
    assert get_item_scores(graph) == approx(GOLDEN_ITEM_SCORES, abs=1e-6)
    assert graph.solution.has_converged


def test_incremental_updates_alone_reach_the_golden_line_item_scores():
    graph = CategoryGraph()
    for event in reversed(make_golden_ad_events()):
        add_events(graph, [event])
        graph.update_scores()
    assert get_item_scores(graph) == approx(GOLDEN_ITEM_SCORES, abs=1e-6)


def test_a_heavy_user_whose_events_arrive_during_each_stage_of_a_refresh_is_counted_once():
    graph = CategoryGraph()
    events = [make_ad_event(START_MS + i, "conversion" if i % 2 else "click", "A") for i in range(1300)]
    add_events(graph, events[:1100])
    stages = (graph.prepare_heavy_user_refresh, events[1100:1200]), (graph.prepare_refresh, events[1200:])
    for prepare_stage, concurrent_events in stages:
        refresh = prepare_stage()
        add_events(graph, concurrent_events)
        graph.update_scores()
        refresh.apply_result(refresh.compute_result())
    graph.refresh_scores()
    assert graph.item_totals.rows[["users", "clicks", "conversions"]][1].tolist() == (1, 650, 650)
    assert graph.converter_scores.rows["score"].tolist() == [650]


@pytest.mark.parametrize(("item_count", "is_omitted"), [(316, False), (317, True), (6000, True)])
def test_a_user_with_returns_on_too_many_line_items_affects_no_score(item_count, is_omitted):
    events = [
        make_ad_event(START_MS, event_type, f"l{item}", "bot")
        for item in range(item_count)
        for event_type in ("click", "conversion")
    ]
    events += [event | {"user_id": "ann"} for event in events[:2]]
    graph = CategoryGraph()
    for batch in (events[:200], events[200:]):
        add_events(graph, batch)
        graph.refresh_scores()
    # With only ann in the matrix, her line item gets everything except the damping.
    assert (graph.item_scores.rows.max() == approx(0.95 + 0.05 / item_count)) == is_omitted
    assert graph.omitted_user_count == int(is_omitted)


def test_literal_scores_use_only_clicks_and_no_damping():
    events = []
    for user, item, event_type, value in (
        ("u1", "A", "click", 4),
        ("u2", "B", "click", 2),
        ("u1", "C", "impression", 50),
    ):
        events.append(make_ad_event(START_MS, event_type, item, user, cost=1))
        events.append(make_ad_event(START_MS, "conversion", item, user, value=value))
    ads = Ads(events, settings=AdsSettings(literal=True))
    assert [record["score"] for record in ads.line_items()] == [approx(1), 0, 0]
    assert [(record["user_id"], record["score"]) for record in ads.users()] == [("u1", approx(4))]
