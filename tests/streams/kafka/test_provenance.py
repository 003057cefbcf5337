"""Output records identify the build and settings that produced them, and differing settings are reported."""

import pytest

from marketrank.streams.version import VERSION

from oracles.golden import make_ad_event, make_application
from support.events import START_MS
from support.waiting import wait_until

pytestmark = pytest.mark.kafka


def wait_for_differing_sections(worker, expected_sections):
    wait_until(lambda: worker.fetch_json("/v1/workers").get("differing_settings") == expected_sections)


def test_output_records_and_metrics_have_the_version_and_the_settings_hash(app):
    with app.start_worker("domains=labor,ads", "shards=1", "ads.min_reach=9") as worker:
        worker.wait_until_ready()
        worker.post_events("applications", [make_application(1, "w", "hire")])
        worker.post_events("ad-events", [make_ad_event(START_MS, "click", "A")])
        worker.wait_until_settled()
        status = worker.fetch_json("/v1/status")
        assert worker.read_metric(f'marketrank_build_info{{version="{VERSION}"}}') == 1
    assert status["version"] == VERSION
    for output_name, domain_name in {"worker-scores": "labor", "line-item-scores": "ads", "segments": "ads"}.items():
        settings_hash = status["settings_hashes"][domain_name]
        expected_headers = (("version", VERSION.encode()), ("settings", settings_hash.encode()))
        assert {tuple(record.headers()) for record in app.read_records(output_name)} == {expected_headers}


def test_differing_settings_are_reported_until_one_worker_leaves(app):
    shared_settings = ("domains=labor,ads,bids", "shards=2")
    # The value for bids is its default, so only ads and labor differ.
    second_settings = ("labor.literal=true", "ads.window_days=90", "bids.interval_minutes=15")
    with app.start_worker(*shared_settings, "ads.window_days=30") as first:
        with app.start_worker(*shared_settings, *second_settings, state="second") as second:
            for worker in (first, second):
                wait_for_differing_sections(worker, ["ads", "labor"])
                wait_until(lambda worker=worker: "the settings of ads differ between workers" in worker.log_text)
                assert worker.read_metric("marketrank_differing_settings") == 2
            [log_line] = [line for line in first.log_text.splitlines() if "the settings of labor differ" in line]
            assert f":{first.port}" in log_line
            assert f":{second.port}" in log_line
            second.stop()
        wait_for_differing_sections(first, [])
