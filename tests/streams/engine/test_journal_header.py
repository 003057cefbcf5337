"""How the windows in the settings meet those that are stored in the journal's header."""

import pytest

from marketrank.state.errors import StateError
from marketrank.state.journal import HEADER_KEY, JOURNAL
from marketrank.streams.engine.embedded_runtime import open_store

from support.builders.windowed_events import (
    add_and_count_scored,
    make_bid,
    make_category_clicks,
    make_click,
    read_click_counts,
)
from support.commands import build_set_options, run_command
from support.embedded import score_batches
from support.events import write_json_lines


def test_a_journal_of_a_newer_format_is_refused(tmp_path):
    with open_store(tmp_path) as store:
        store.write_tables(0, {JOURNAL: {HEADER_KEY: b'{"id":"x","shards":4,"windows":{},"format":2}'}})
    with pytest.raises(StateError, match="the journal has format 2, and this release reads 1: upgrade it"):
        score_batches(tmp_path, [])


def test_the_window_of_a_scope_ends_with_its_setting(tmp_path):
    assert add_and_count_scored(tmp_path, "ads", range(30), "ads.categories.shop.window_days=3") == 3
    assert add_and_count_scored(tmp_path, "ads", []) == 30


def test_narrowing_a_window_is_logged(tmp_path, caplog):
    add_and_count_scored(tmp_path, "ads", range(30))
    add_and_count_scored(tmp_path, "ads", [], "ads.window_days=3")
    assert "the window of ads is narrowed from 30 to 3 days" in caplog.text


@pytest.mark.parametrize(
    ("events", "settings"),
    [([make_click(0) | {"ts": "soon"}], []), ([make_click(0)], ["domains=ads"])],
    ids=["every row is rejected", "a stored domain is disabled"],
)
def test_a_refused_replay_does_not_store_its_window(tmp_path, replay_events, events, settings):
    add_and_count_scored(tmp_path / "state", "ads", range(30))
    add_and_count_scored(tmp_path / "state", "bids", [0])
    assert replay_events(events, "ads.window_days=3", *settings).exit_code == 2
    assert add_and_count_scored(tmp_path / "state", "ads", []) == 30


def test_a_refused_restore_does_not_store_its_window(tmp_path, export_state, invoke_command):
    add_and_count_scored(tmp_path / "state", "ads", range(30))
    paths = export_state(tmp_path / "state", tmp_path / "backup")
    add_and_count_scored(tmp_path / "state", "bids", [0])
    options = build_set_options(["domains=ads", "ads.window_days=3"])
    assert invoke_command("replay", *paths, "--state", "state", "--out", "out", *options).exit_code == 2
    assert add_and_count_scored(tmp_path / "state", "ads", []) == 30


def test_replay_warns_about_settings_that_match_no_scope(tmp_path):
    path = write_json_lines(tmp_path / "events.jsonl", [make_click(0)])
    options = build_set_options(["ads.categories.shops.window_days=90", "ads.categories.shop.min_reach=1"])
    result = run_command("replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out", *options)
    assert result.returncode == 0
    assert result.stderr.count("match no event") == 1
    assert "ads/shops" in result.stderr


@pytest.mark.kafka
def test_a_refused_worker_does_not_store_its_window(app):
    with app.start_worker("domains=ads,bids", "shards=1") as worker:
        worker.wait_until_ready()
        app.produce_values("ad-events", make_category_clicks(range(30)))
        app.produce_values("bids", [make_bid(0)])
        worker.wait_until_settled()
        assert worker.stop() == 0
    with app.start_worker("domains=ads", "ads.window_days=3") as worker:
        assert worker.process.wait(120) == 2
    with app.start_worker("domains=ads,bids") as worker:
        worker.wait_until_ready().wait_until_settled()
    assert read_click_counts(app) == [30] * 8
