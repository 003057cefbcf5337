"""Runs the engine inside the test's own process."""

import asyncio

from marketrank.streams.domains import create_registry, load_settings
from marketrank.streams.engine.embedded_runtime import EmbeddedRuntime, open_store

from support.events import EVENT_KINDS, OUTPUTS, decode_events

TIMERS_DISABLED = ("refresh_seconds=100000", "retrain_seconds=100000")
"""Settings under which no periodic refresh or retraining starts during a test."""


def build_settings(*assignments):
    """Return the default settings, changed by `key=value` assignments."""
    return load_settings(None, {}, assignments)


def create_runtime(store, *assignments):
    settings = build_settings(*assignments)
    return EmbeddedRuntime(store, settings, create_registry(settings))


def run_embedded_runtime(state_directory, scenario, *assignments):
    """Await `scenario(runtime)` on the state, let the outputs settle, and return each output's lines of JSON."""

    async def run_scenario(runtime):
        await runtime.load_shards()
        await scenario(runtime)
        await runtime.settle_outputs(lambda: None, lambda: None)
        return {name: list(runtime.scan_output_records(name)) for name in OUTPUTS}

    with open_store(state_directory) as store:
        return asyncio.run(run_scenario(create_runtime(store, *assignments)))


def score_batches(state_directory, batches, *assignments):
    """Add (topic, events) batches to the state, as `replay` does, and return each output's lines of JSON.

    `events` is a list of dicts, or a stored frame, such as that of a cutoff.
    """

    async def add_batches(runtime):
        for topic, events in batches:
            if events:
                frame = events if isinstance(events, dict) else decode_events(topic, events)
                await runtime.add_events(EVENT_KINDS[topic], frame)

    return run_embedded_runtime(state_directory, add_batches, *assignments)
