"""The progress that a runtime reports while it loads a shard."""

import asyncio

from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_application
from support.embedded import create_runtime, score_batches
from support.events import START_MS


class RecordingDict(dict):
    """Keeps every value that was ever assigned, because a short restore can end before the test sees its tracker."""

    def __init__(self):
        super().__init__()
        self.assigned_values = []

    def __setitem__(self, key, value):
        self.assigned_values.append(value)
        super().__setitem__(key, value)


def test_a_restore_counts_the_loaded_events_and_leaves_the_status_when_it_ends(tmp_path):
    events = [make_application(START_MS, f"w{index}", "hire") for index in range(50)]
    score_batches(tmp_path, [("applications", events)], "shards=1")
    trackers = RecordingDict()

    async def load_and_get_status(runtime):
        runtime.restore_trackers = trackers
        await runtime.load_shards()
        return await runtime.get_status()

    with open_store(tmp_path) as store:
        status = asyncio.run(load_and_get_status(create_runtime(store)))

    [tracker] = trackers.assigned_values
    assert tracker.get_status() == {"shard": 0, "stage": "loading", "done": 50, "total": None}
    assert status["restoring"] == []
