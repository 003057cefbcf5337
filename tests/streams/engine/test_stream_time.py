"""A scope's window follows a stream time that a few misdated events, the strays, cannot move."""

import asyncio
import random
from functools import partial

import pytest

from support.builders.windowed_events import (
    add_and_count_scored,
    for_each_windowed_domain,
    get_click_count,
    list_stored_user_ids,
    make_click,
)
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, EVENT_KINDS, START_MS, decode_events


@for_each_windowed_domain
@pytest.mark.parametrize("stray_days", [[300], [300] * 3, [45, 120, 300], [35] * 8], ids=str)
def test_a_few_misdated_events_count_and_expire_nothing(tmp_path, domain, stray_days):
    assert add_and_count_scored(tmp_path, domain, [*range(30), *stray_days]) == 30 + len(stray_days)


@pytest.mark.parametrize("batches", [[[1, 2, 3], [275]], [[275], [1, 2, 3]], [[275], [1], [2], [3]]], ids=str)
def test_one_misdated_event_expires_none_of_three_in_any_order(tmp_path, batches):
    counts = [add_and_count_scored(tmp_path, "ads", days, "expiry_grace_days=1") for days in batches]
    assert counts[-1] == 4


def test_an_event_misdated_into_the_past_does_not_let_a_stray_move_the_window(tmp_path):
    assert add_and_count_scored(tmp_path, "ads", [-365, *range(20), 300]) == 21


def test_events_that_differ_only_in_event_id_each_move_stream_time(tmp_path):
    events = [make_click(day) for day in range(30)] + [make_click(100) | {"event_id": index} for index in range(50)]
    assert get_click_count(score_batches(tmp_path, [("ad-events", events)])) == 50


def test_a_duplicated_stray_is_one_event(tmp_path):
    events = [make_click(day) for day in (1, 2, 3)] + [make_click(300)] * 50
    assert get_click_count(score_batches(tmp_path, [("ad-events", events)])) == 4


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        pytest.param([0, 100], 1, id="two events"),
        pytest.param([0, 1, 2, 100, 101, 102], 3, id="as many new as old"),
        pytest.param(list(range(0, 70, 7)), 5, id="weekly"),
        pytest.param(list(range(0, 300, 45)), 1, id="rarer than the window"),
        pytest.param([0] * 500 + [100] * 9, 9, id="nine on one date after a pause"),
        pytest.param([0] * 6 + [20] * 6 + [40] * 6 + [60] * 6, 12, id="in bursts"),
        pytest.param([*range(30), 32], 28, id="after a weekend"),
    ],
)
def test_stream_time_advances_in_an_ordinary_scope(tmp_path, days, expected):
    assert add_and_count_scored(tmp_path, "ads", days) == expected


def test_stream_time_outlives_the_erased_event_that_set_it(tmp_path):
    erasure = {"ts": START_MS, "subject": "user", "id": "u"}
    score_batches(tmp_path, [("ad-events", [make_click(0)]), ("erasures", [erasure])], "shards=1")
    assert list_stored_user_ids(tmp_path) == []
    outputs = score_batches(tmp_path, [("ad-events", [make_click(-30, "late")])])
    assert list_stored_user_ids(tmp_path) == ["late"]
    assert not any(outputs.values())


def test_replay_names_a_scope_only_once_it_has_strays(replay_events):
    result = replay_events([make_click(day) for day in (1, 2, 3)])
    assert result.exit_code == 0
    assert "'shop'" not in result.stderr
    assert "'shop' has events up to 2026-10-28" in replay_events([make_click(300)]).stderr


async def post_during_refreshes(batches, rng, runtime):
    refresh = asyncio.create_task(asyncio.sleep(0))
    for topic, events in batches:
        await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))
        if rng.random() < 0.4:
            await refresh
            refresh = asyncio.create_task(runtime.runners[0].run_refresh())
    await refresh


@pytest.mark.parametrize("seed", range(12))
def test_strays_restarts_and_window_changes_in_any_order_give_the_outputs_of_one_replay(tmp_path, seed):
    rng = random.Random(seed)
    events = [
        make_click(rng.choice([0, 0, 0, 0, 25, 60, 200]) + rng.randrange(12), f"u{rng.randrange(5)}", rng.choice("abc"))
        for _ in range(rng.choice([8, 30, 90]))
    ]
    erasures = [{"ts": START_MS + rng.choice([5, 70, 300]) * DAY_MS, "subject": "user", "id": "u0"}]
    batches = [("ad-events", [event]) for event in events + rng.sample(events, len(events) // 3)]
    batches.append(("erasures", erasures))
    rng.shuffle(batches)

    for run_index, window_days in enumerate([*rng.choices([1, 5, 100], k=3), 9]):
        scenario = partial(post_during_refreshes, batches[run_index::4], rng)
        outputs = run_embedded_runtime(tmp_path / "live", scenario, "shards=1", f"ads.window_days={window_days}")

    expected = score_batches(tmp_path / "once", [("ad-events", events), ("erasures", erasures)], "ads.window_days=9")
    assert expected["line-item-scores"]
    assert outputs == expected
