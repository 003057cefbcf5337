"""The durability of the runtime without Kafka."""

from unittest.mock import Mock, call, patch

from oracles.golden import make_golden_applications
from support.embedded import run_embedded_runtime
from support.events import EVENT_KINDS, decode_events


def test_a_post_is_synced_to_disk_before_it_returns(tmp_path):
    async def post_applications(runtime):
        frame = decode_events("applications", make_golden_applications())
        with patch.object(runtime.store, "_database", Mock(wraps=runtime.store._database)) as database:
            await runtime.post_events(EVENT_KINDS["applications"], frame)
        assert database.write.called
        assert database.mock_calls[-1] == call.flush_wal(True)

    run_embedded_runtime(tmp_path, post_applications)
