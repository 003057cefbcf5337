"""Compiles the kernels before a live runtime starts, where compilation would delay events and heartbeats."""

import asyncio

from msgspec.structs import replace

from ...state.store import Store
from ..config.settings import Settings
from ..inputs.json_encoding import encode_simulated_events
from ..monitoring import metrics
from ..wall_clock import get_wall_time_ms
from .domain_registry import DomainRegistry
from .embedded_runtime import EmbeddedRuntime, open_store

_EVENTS_PER_DOMAIN = 2000


def warm_up_kernels(store: Store, settings: Settings, domains: DomainRegistry) -> None:
    """Process simulated events of each of `domains` in a temporary state, which is fast once the kernels are cached.

    `store` only provides the scratch directory.
    """

    async def process_simulated_events(runtime: EmbeddedRuntime) -> None:
        metrics.is_recording_enabled.set(False)  # A context variable, so this affects only the current task.
        await runtime.load_shards()
        for domain in domains.by_name.values():
            for kind, payloads in encode_simulated_events(domain, _EVENTS_PER_DOMAIN, 0):
                frame = kind.decode_payloads(payloads, get_wall_time_ms()).frame
                if frame:
                    await runtime.post_events(kind, frame)
        await runtime.runners[0].run_refresh()

    with store.create_scratch_directory() as state_directory, open_store(state_directory) as temporary_store:
        runtime = EmbeddedRuntime(temporary_store, replace(settings, shards=1, retention_days={}), domains)
        asyncio.run(process_simulated_events(runtime))
