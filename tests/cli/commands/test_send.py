"""`send` rejects events that no worker would read."""

import json

import pytest

from support.builders.sample_events import BID, HIRE
from support.events import START_MS, write_json_lines
from support.waiting import wait_until

pytestmark = pytest.mark.kafka


@pytest.fixture
def applications_path(tmp_path):
    return write_json_lines(tmp_path / "applications.jsonl", [HIRE])


@pytest.fixture
def bids_path(tmp_path):
    return write_json_lines(tmp_path / "bids.jsonl", [BID])


def test_a_mistyped_app_id_is_rejected_with_a_suggestion_and_creates_no_topic(app, applications_path):
    app.create_topic("journal", 1)
    result = app.run_command("send", applications_path, settings=[f"app_id={app.id}x"])
    assert (result.returncode, result.stdout) == (2, "")
    assert f"Did you mean app_id {app.id}" in result.stderr
    assert list(app.list_topics()) == ["journal"]


def test_input_topics_without_a_journal_still_need_create(app, applications_path):
    assert app.run_command("send", applications_path, "--create").returncode == 0
    assert app.run_command("send", applications_path).returncode == 2
    assert len(app.read_records("applications")) == 1


def test_without_a_consumer_group_a_domain_without_topics_is_rejected(app, bids_path):
    for name in ("journal", "applications"):
        app.create_topic(name, 1)
    assert app.run_command("send", bids_path).returncode == 2
    assert sorted(app.list_topics()) == ["applications", "journal"]


def test_a_disabled_domain_is_rejected_despite_its_topic_while_workers_are_up_or_down(
    app, applications_path, bids_path
):
    app.create_topic("bids", 1)
    clock_record = {"domain": "bids", "scope": "shoes", "clock_ms": START_MS}
    clocks_path = write_json_lines(app.directory / "clocks.jsonl", [clock_record])
    with app.start_worker("domains=labor", "shards=1") as worker:
        worker.wait_until_settled()
        result_while_up = app.run_command("send", clocks_path, bids_path)
        assert worker.stop() == 0
    result_while_down = app.run_command("send", bids_path, applications_path)
    assert (result_while_up.returncode, result_while_up.stdout) == (2, "0 sent, 1 refused\n")
    assert (result_while_down.returncode, result_while_down.stdout) == (3, "1 sent, 1 refused\n")
    assert "add bids to its workers' setting domains" in result_while_down.stderr
    assert app.read_records("bids") == []
    assert [key for key in app.read_table("journal") if key.startswith((b"order/", b"mark/"))] == []
    application_records = wait_until(lambda: app.read_records("applications"))
    assert json.loads(application_records[0].value())["worker_id"] == HIRE["worker_id"]
