"""What a refresh changes in memory and in the outputs."""

import gc
import weakref

import pytest

from marketrank.streams.engine.embedded_runtime import open_store

from oracles.golden import make_ad_event, make_golden_applications
from support.builders.mixed_events import generate_mixed_events
from support.embedded import run_embedded_runtime, score_batches
from support.events import EVENT_KINDS, decode_events


@pytest.fixture
def disabled_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_the_ids_from_before_an_erasure_are_freed_without_a_garbage_collection(tmp_path):
    async def post_events(runtime, topic, events):
        await runtime.post_events(EVENT_KINDS[topic], decode_events(topic, events))

    async def erase_and_refresh(runtime):
        await post_events(runtime, "applications", make_golden_applications())
        await post_events(runtime, "ad-events", [make_ad_event(1, "click", "A", "D")])
        references = [weakref.ref(ids) for scope in runtime.scopes for ids in scope.processor.subject_ids.values()]
        erasures = [{"ts": 9, "subject": subject, "id": "D"} for subject in ("worker", "user")]
        await post_events(runtime, "erasures", erasures)
        await runtime.maintenance_scheduler.run_refreshes()
        assert [reference() for reference in references] == [None] * 3

    run_embedded_runtime(tmp_path, erase_and_refresh)


def test_the_records_of_a_scope_without_events_are_tombstoned(tmp_path):
    tables = {"job-scores": {b'["a","j"]': b"{}", b'["b","j"]': b"{}"}, "segments": {b'["c",null,null]': b"{}"}}
    with open_store(tmp_path) as store:
        store.write_tables(0, tables)
    outputs = score_batches(tmp_path, [])
    assert (outputs["job-scores"], outputs["segments"]) == ([], [])


def test_changed_model_settings_take_effect_on_the_stored_events(tmp_path):
    batches = generate_mixed_events(3).items()
    settings = ("labor.employer_weights=false", "ads.min_reach=0")
    expected = score_batches(tmp_path / "new", batches, *settings)
    assert score_batches(tmp_path / "existing", batches) != expected
    assert score_batches(tmp_path / "existing", [], *settings) == expected
