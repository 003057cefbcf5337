"""When the scheduler runs a task, and when it defers it."""

import asyncio
from types import SimpleNamespace

from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.engine.maintenance import scheduler

from support.embedded import build_settings
from support.events import REGISTRY


def test_continuous_refreshes_defer_a_compaction_for_a_minute_at_most(tmp_path, monkeypatch):
    refreshing_runner = SimpleNamespace(refresh_progress=0)
    pending_states = []
    with open_store(tmp_path) as store:
        store.request_compaction()
        maintenance = scheduler.MaintenanceScheduler(store, {0: refreshing_runner}, build_settings(), REGISTRY)
        for seconds in (1000, 1059, 1060):
            monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda seconds=seconds: seconds))
            asyncio.run(maintenance.run_compaction())
            pending_states.append(store.needs_compaction)
    assert pending_states == [True, True, False]
