"""A process that cannot write to its state directory."""

import random
import resource

from oracles.golden import make_application
from support.embedded import TIMERS_DISABLED, score_batches
from support.events import START_MS, parse_records
from support.server_process import ServerProcess

MAX_FILE_BYTES = 300_000
"""The server's file size limit, which makes its writes fail as on a full disk."""


def test_a_full_disk_stops_the_process_and_loses_no_acknowledged_event(tmp_path):
    rng = random.Random(1)
    acknowledged_ids = set()
    with ServerProcess("serve", tmp_path / "state", settings=["domains=labor", *TIMERS_DISABLED]) as server:
        server.wait_until_ready()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
        while True:
            events = [make_application(START_MS, rng.randbytes(20).hex(), "hire", f"j{index}") for index in range(100)]
            response = server.post_events("applications", events)
            if response.status_code != 200:
                break
            acknowledged_ids.update(event["worker_id"] for event in events)
        assert response.status_code == 503
        assert server.process.wait(60) == 2
        assert "cannot write to the state " in server.log_text.splitlines()[-1]
        assert "Traceback" not in server.log_text

    records = parse_records(score_batches(tmp_path / "state", []), "worker-scores")
    assert acknowledged_ids
    assert acknowledged_ids <= {worker_id for _, worker_id in records}
