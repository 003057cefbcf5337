"""A journal record with a valid key and an undecodable value is never skipped."""

import pytest

from marketrank.state import journal

from support.kafka.two_shard_scenario import SETTINGS, compute_expected_outputs, post_and_settle, read_outputs
from support.waiting import wait_until

pytestmark = pytest.mark.kafka
CORRUPT_FRAME = b"MRF\x01garbage"


@pytest.fixture
def worker(app):
    with app.start_worker(*SETTINGS) as process:
        post_and_settle(process)
        yield process


def test_an_undecodable_record_stops_only_its_shard_until_it_is_repaired(app, worker):
    records = app.read_records("journal")
    [header] = {record.value() for record in records if record.key() == b"header" and record.partition() == 0}
    for key, corrupt_value, repaired_value in [
        (journal.make_frame_key("ad-events"), CORRUPT_FRAME, None),
        (journal.make_admin_request_key(), b"garbage", None),
        (b"mark/ads/d", b"garbage", None),
        (b"header", b"garbage", header),
    ]:
        app.produce_keyed("journal", [(key, corrupt_value)])
        wait_until(lambda: worker.http.get("/healthz").status_code == 503, 50)
        assert f"{key.decode()}' on {app.id}.journal partition 0" in worker.log_text.replace("\\'", "'")
        assert worker.fetch_json("/v1/status")["shards"] == [1]
        app.produce_keyed("journal", [(key, repaired_value)])
        worker.wait_until_settled()
        assert worker.http.get("/healthz").status_code == 200
    assert read_outputs(app) == compute_expected_outputs(app)


def test_an_export_fails_and_names_an_undecodable_frame(app, worker):
    key = journal.make_frame_key("ad-events")
    app.produce_keyed("journal", [(key, CORRUPT_FRAME)])
    result = app.run_command("export", "--out", app.directory / "export")
    assert result.returncode == 2
    assert key.decode() in result.stderr


def test_a_frame_of_a_later_format_stops_the_worker(app, worker):
    [offset] = app.produce_keyed("journal", [(journal.make_frame_key("ad-events"), b"MRF\x09")])
    assert worker.process.wait(60) == 2
    assert f"partition 0 offset {offset} has frame format 9" in worker.log_text.splitlines()[-1]
