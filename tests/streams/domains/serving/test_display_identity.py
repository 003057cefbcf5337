"""Which records are one display, when they come from files, HTTP or Kafka."""

import json
import random

import pytest

from support.commands import replay_files, run_command
from support.embedded import TIMERS_DISABLED, score_batches
from support.events import START_MS, parse_records, write_json_lines
from support.server_process import ServerProcess

SERVING_ONLY = "domains=serving"


def make_anonymous_displays():
    """Return 1,000 displays in ten distinct seconds, of which 50 are clicked."""
    return [{"ts": START_MS + 1000 * (index % 10), "item_id": "a", "clicked": index < 50} for index in range(1000)]


def get_counts(outputs):
    records = parse_records(outputs, "item-scores").values()
    return {record["item_id"]: (record["displays"], record["clicks"]) for record in records}


def test_equal_anonymous_rows_of_a_file_are_separate_and_loading_them_again_adds_none(tmp_path):
    displays = make_anonymous_displays()
    expected = replay_files(tmp_path, write_json_lines(tmp_path / "displays.jsonl", displays), settings=[SERVING_ONLY])
    assert get_counts(expected) == {"a": (1000, 50)}
    random.Random(0).shuffle(displays)
    rows = [f"{display['ts']},a,{display['clicked']}" for display in displays]
    (tmp_path / "shuffled.csv").write_text("\n".join(["ts,item_id,clicked", *rows]))
    assert replay_files(tmp_path, tmp_path / "shuffled.csv", settings=[SERVING_ONLY]) == expected


def test_copy_numbers_survive_an_export(tmp_path):
    path = write_json_lines(tmp_path / "displays.jsonl", make_anonymous_displays())
    expected = replay_files(tmp_path / "first", path, path, settings=[SERVING_ONLY])
    assert get_counts(expected) == {"a": (1000, 50)}
    assert run_command("export", "--state", tmp_path / "first/state", "--out", tmp_path / "backup").returncode == 0
    exported_paths = list((tmp_path / "backup").iterdir())
    assert replay_files(tmp_path / "second", *exported_paths, path, settings=[SERVING_ONLY]) == expected


def test_several_items_under_one_event_id_are_several_displays(tmp_path):
    views = [{"ts": START_MS, "event_id": "page", "item_id": item_id, "clicked": False} for item_id in "abc"]
    click = {"ts": START_MS + 5000, "event_id": "page", "item_id": "b", "clicked": True}
    outputs = score_batches(tmp_path, [("displays", [*views, click])])
    assert get_counts(outputs) == {"a": (1, 0), "b": (1, 1), "c": (1, 0)}
    assert parse_records(outputs, "click-models")["default", "logit"]["displays"] == 3


def test_equal_anonymous_events_of_a_post_are_separate_and_posting_them_again_adds_none(tmp_path):
    with ServerProcess("serve", tmp_path / "state", settings=[SERVING_ONLY, *TIMERS_DISABLED]) as server:
        server.wait_until_ready()
        for _ in range(2):
            assert server.post_events("displays", make_anonymous_displays() * 5).json()["accepted"] == 5000
        item = server.http.get("/v1/item-scores", params={"placement": "default", "item_id": "a"}).json()
    assert (item["displays"], item["clicks"]) == (5000, 250)


@pytest.mark.kafka
def test_each_kafka_record_is_a_display_and_redelivery_adds_none(app):
    displays = make_anonymous_displays()
    expected = replay_files(app.directory, write_json_lines(app.directory / "displays.jsonl", displays))["item-scores"]
    with app.start_worker(SERVING_ONLY) as worker:
        worker.wait_until_ready()
        app.produce_values("displays", displays, partitions=4)
        worker.wait_until_settled()
        assert worker.stop() == 0
    app.admin.delete_consumer_groups([app.id])[app.id].result()  # The next worker reads all input again.
    with app.start_worker(SERVING_ONLY) as worker:
        worker.wait_until_ready().wait_until_settled()
        assert worker.http.get("/v1/status").json()["accepted"] == 1000
    assert list(app.read_table("item-scores").values()) == expected


@pytest.mark.kafka
def test_copy_numbers_survive_send(app):
    path = write_json_lines(app.directory / "displays.jsonl", make_anonymous_displays())
    with app.start_worker(SERVING_ONLY) as worker:
        worker.wait_until_ready()
        assert run_command("send", path, path, "--brokers", app.brokers, "--set", f"app_id={app.id}").returncode == 0
        assert worker.post_events("displays", make_anonymous_displays()).status_code == 200
        worker.wait_until_settled()
    [item] = map(json.loads, app.read_table("item-scores").values())
    assert (item["displays"], item["clicks"]) == (1000, 50)
