"""Garbage collection of replaced processors."""

import asyncio
import weakref

from marketrank.streams.engine.maintenance.memory_release import collect_until_freed


class SelfReferencingObject:
    def __init__(self):
        self.self_reference = self


def test_a_reference_cycle_is_collected_after_its_last_external_reference_is_dropped():
    async def drop_and_wait():
        instance = SelfReferencingObject()
        reference = weakref.ref(instance)
        collect_until_freed(reference, 0.001)
        await asyncio.sleep(0.01)
        del instance
        async with asyncio.timeout(60):
            while reference() is not None:
                await asyncio.sleep(0.01)

    asyncio.run(drop_and_wait())
