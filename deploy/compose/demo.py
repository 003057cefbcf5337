"""Sends simulated events to the Compose stack: `demo.py BROKERS`.

It first sends a backlog of historical events, so that segments can be trained soon, and then live events for an
hour. It stops after that because the workers store every event. Its scopes start with `demo-`, to separate them from
real ones.
"""

import asyncio
import sys

import numpy as np

from marketrank.cli.session import open_session
from marketrank.models.ads.simulator import simulate_events as simulate_ad_events
from marketrank.models.labor.simulator import simulate_events as simulate_applications
from marketrank.models.simulation import Simulation
from marketrank.streams.config.settings import Settings
from marketrank.streams.domains import create_registry
from marketrank.streams.inputs.json_encoding import encode_columns, iter_simulated_columns
from marketrank.streams.kafka.client.cluster import Cluster
from marketrank.streams.kafka.commands.event_sender import open_event_sender
from marketrank.streams.wall_clock import get_wall_time_ms

LIVE_SECONDS = 3600
SEND_INTERVAL_SECONDS = 0.5
SEED = 1
HISTORICAL_AD_EVENT_COUNT = 120_000
AD_EVENTS_PER_SECOND = 80
HISTORICAL_APPLICATION_COUNT = 30_000
APPLICATIONS_PER_SECOND = 20

Columns = dict[str, np.ndarray]


def shift_timestamps(main_topic: str, simulation: Simulation, historical_count: int) -> dict[str, Columns]:
    """Return the columns of each topic of `simulation`, with its timeline moved to the present.

    The first `historical_count` events of `main_topic` keep their spacing and end now. The others are spread evenly
    over the next `LIVE_SECONDS`. Events of side topics keep their position relative to those of `main_topic`.
    """
    simulated_ms = simulation.columns["ts"]
    now_ms = get_wall_time_ms()
    historical_ms = simulated_ms[:historical_count] - simulated_ms[historical_count] + now_ms
    live_ms = np.linspace(now_ms, now_ms + LIVE_SECONDS * 1000, len(simulated_ms) - historical_count)
    shifted_ms = np.concatenate([historical_ms, live_ms])
    columns_by_topic = {main_topic: simulation.columns} | simulation.side_topics
    return {
        topic: columns | {"ts": np.interp(columns["ts"], simulated_ms, shifted_ms).astype(np.int64)}
        for topic, columns in columns_by_topic.items()
    }


def simulate_demo_events() -> dict[str, Columns]:
    """Return the columns of all events to send by topic, in chronological order."""
    ad_event_count = HISTORICAL_AD_EVENT_COUNT + AD_EVENTS_PER_SECOND * LIVE_SECONDS
    application_count = HISTORICAL_APPLICATION_COUNT + APPLICATIONS_PER_SECOND * LIVE_SECONDS
    ads_simulation = simulate_ad_events(ad_event_count, SEED, ("demo-travel", "demo-electronics"))
    labor_simulation = simulate_applications(application_count, SEED, ("demo-design", "demo-software"))
    return {
        **shift_timestamps("ad-events", ads_simulation, HISTORICAL_AD_EVENT_COUNT),
        **shift_timestamps("applications", labor_simulation, HISTORICAL_APPLICATION_COUNT),
    }


async def send_demo_events(brokers: str, settings: Settings) -> None:
    """Send each simulated event once the wall clock has passed its timestamp."""
    registry = create_registry(settings)
    unsent_columns_by_topic = simulate_demo_events()
    async with open_event_sender(Cluster(brokers, settings, registry), settings) as send_events:
        print(f"Sending simulated events for {LIVE_SECONDS // 60} minutes")
        while any(len(columns["ts"]) for columns in unsent_columns_by_topic.values()):
            for topic, columns in unsent_columns_by_topic.items():
                kind = registry.event_kinds[topic]
                due_count = np.searchsorted(columns["ts"], get_wall_time_ms())
                due_columns = {name: column[:due_count] for name, column in columns.items()}
                for batch_columns in iter_simulated_columns(due_columns):
                    await send_events(kind, encode_columns(kind, batch_columns))
                unsent_columns_by_topic[topic] = {name: column[due_count:] for name, column in columns.items()}
            await asyncio.sleep(SEND_INTERVAL_SECONDS)


if __name__ == "__main__":
    with open_session(None, None) as session_settings:
        asyncio.run(send_demo_events(sys.argv[1], session_settings))
