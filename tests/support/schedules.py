"""Feeds events to the engine on a random schedule of batches, refreshes and restarts."""

import asyncio
from functools import partial

from support.builders.event_generators import shuffle_into_batches
from support.embedded import run_embedded_runtime, score_batches
from support.events import EVENT_KINDS, decode_events


def score_on_random_schedule(state_directory, rng, events_by_topic, *assignments):
    """Return the outputs after three runs, as `serve`, `replay` and `serve`, of shuffled and duplicated events.

    Only the first run is given the shard count and the domains' windows, which the state must remember.
    """
    batches = shuffle_into_batches(rng, events_by_topic, rng.choice([3, 25]))
    first_cut, second_cut = sorted(rng.choices(range(len(batches) + 1), k=2))
    first_assignments = [*assignments, f"shards={rng.choice([1, 2, 7])}"]
    later_assignments = omit_domain_windows(assignments)
    post_first_batches = partial(_post_during_refreshes, batches[:first_cut], rng)
    post_last_batches = partial(_post_during_refreshes, batches[second_cut:], rng)
    run_embedded_runtime(state_directory, post_first_batches, *first_assignments)
    score_batches(state_directory, batches[first_cut:second_cut], *later_assignments)
    return run_embedded_runtime(state_directory, post_last_batches, *later_assignments)


def omit_domain_windows(assignments):
    """Return `assignments` without those like `ads.window_days=9`. A scope's own window is not remembered."""
    return [assignment for assignment in assignments if not assignment.partition(".")[2].startswith("window_days=")]


async def _post_during_refreshes(batches, rng, runtime):
    """Post each batch as `serve` does, and start refreshes at random, which run during the following posts."""
    refresh = asyncio.create_task(asyncio.sleep(0))
    for topic, events in batches:
        await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))
        if refresh.done() and rng.random() < 0.4:
            await refresh
            refresh = asyncio.create_task(rng.choice(list(runtime.runners.values())).run_refresh())
    await refresh
