"""A running worker republishes an output topic that was deleted."""

import pytest

from oracles.golden import make_application, make_golden_applications
from support.embedded import score_batches
from support.kafka.two_shard_scenario import (
    SETTINGS,
    compute_expected_outputs,
    create_journal,
    post_and_settle,
    read_outputs,
)
from support.waiting import wait_until

pytestmark = pytest.mark.kafka


def test_a_deleted_output_is_recreated_and_republished_without_new_events(app):
    create_journal(app)
    expected = compute_expected_outputs(app)
    with app.start_worker(*SETTINGS) as worker:
        post_and_settle(worker)
        for name in ("line-item-scores", "segments"):
            app.delete_topic(name)
        wait_until(lambda: app.list_topics().keys() >= expected.keys())
        wait_until(lambda: read_outputs(app) == expected, 60)
        assert "was recreated" in worker.log_text


def test_an_output_that_an_administrator_recreates_is_republished_at_the_next_commit(app):
    events = make_golden_applications()
    later_events = [make_application(9, "E", "hire", "j5")]
    with app.start_worker() as worker:
        worker.wait_until_ready().post_events("applications", events)
        worker.wait_until_settled()
        app.delete_topic("job-scores")
        app.create_topic("job-scores", 4, cleanup_policy="compact")
        worker.post_events("applications", later_events)
        worker.wait_until_settled()
    expected = score_batches(app.directory / "replay", [("applications", events + later_events)])
    assert expected["job-scores"]
    assert app.read_outputs() == expected
