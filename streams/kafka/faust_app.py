"""The Faust app: one agent for the input, one for each shard's journal partition, and the maintenance timers.

The agents' channels carry whole fetches from the worker's aiokafka consumers. docs/architecture.md explains why.
"""

from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import faust

from ..engine.maintenance.scheduler import Timer
from .ingest import Ingestor, InputFetch
from .shard_task import JournalFetch


class _AppWithoutTransport(faust.App):
    """Runs agents and timers, but not Faust's own consumer, sensors or web server."""

    class BootStrategy(faust.App.BootStrategy):
        enable_kafka = False
        enable_sensors = False
        enable_web = False


class FaustApp:
    """Passes input fetches to `ingestor` and journal fetches to their shard tasks, and runs `timers`.

    An exception from `ingestor` goes to `on_fatal_error`, because Faust would restart the agent and lose the fetch.
    """

    def __init__(
        self,
        app_id: str,
        shard_count: int,
        ingestor: Ingestor,
        timers: list[Timer],
        data_directory: Path,
        on_fatal_error: Callable[[BaseException], None],
    ) -> None:
        self._app: Any = _AppWithoutTransport(app_id, datadir=data_directory, web_enabled=False)
        # Under a backlog a fetch takes megabytes, so a channel holds only one, and blocks its consumer when it is full.
        self._input_channel = self._app.channel(maxsize=1)
        self._journal_channels = [self._app.channel(maxsize=1) for _ in range(shard_count)]

        async def process_input_fetches(fetches: AsyncIterable[InputFetch]) -> None:
            has_failed = False
            async for fetch in fetches:
                if has_failed:
                    continue
                try:
                    await ingestor.process_fetch(fetch)
                except Exception as error:
                    has_failed = True
                    on_fatal_error(error)

        async def process_journal_fetches(fetches: AsyncIterable[JournalFetch]) -> None:
            async for fetch in fetches:
                fetch.shard_task.process_fetch(fetch)

        self._app.agent(self._input_channel, name="ingest")(process_input_fetches)
        for shard, channel in enumerate(self._journal_channels):
            self._app.agent(channel, name=f"shard-{shard}")(process_journal_fetches)
        for interval_seconds, callback in timers:
            self._app.timer(interval_seconds, traced=False)(callback)

    async def start_agents(self) -> None:
        """Start the agents and the timers."""
        self._app.flow_control.resume()
        await self._app.start()

    async def stop_agents(self) -> None:
        """Stop the agents and the timers."""
        await self._app.stop()

    def get_ingest_sink(self) -> Callable[[InputFetch], Awaitable[None]]:
        """Return a function that queues a fetch for the ingest agent, and waits while the channel is full."""
        return partial(_put_fetch, self._input_channel)

    def get_shard_sink(self, shard: int) -> Callable[[JournalFetch], Awaitable[None]]:
        """Return a function that queues a fetch for the agent of `shard`, and waits while the channel is full."""
        return partial(_put_fetch, self._journal_channels[shard])


async def _put_fetch(channel: Any, fetch: InputFetch | JournalFetch) -> None:
    await channel.put(fetch)
