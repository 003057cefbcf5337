"""Once settled, the outputs depend only on the set of accepted events and the settings."""

import random

import pytest

from support.builders import event_generators
from support.embedded import score_batches
from support.schedules import omit_domain_windows, score_on_random_schedule


def test_the_order_of_events_changes_no_byte(sampled_scenario):
    rng = sampled_scenario.create_rng()
    batches = [(topic, rng.sample(events, len(events))) for topic, events in sampled_scenario.inputs.items()]
    assert sampled_scenario.score_in_new_state(batches[::-1]) == sampled_scenario.expected_outputs


def test_duplicates_change_no_byte(sampled_scenario):
    batches = list(sampled_scenario.inputs.items())
    assert sampled_scenario.score_in_new_state(batches * 2) == sampled_scenario.expected_outputs


def test_the_shard_count_changes_no_byte(sampled_scenario):
    outputs = sampled_scenario.score_in_new_state(sampled_scenario.inputs.items(), shard_count=7)
    assert outputs == sampled_scenario.expected_outputs


def test_any_schedule_of_batches_refreshes_and_restarts_gives_the_same_bytes(scenario, tmp_path):
    outputs = score_on_random_schedule(tmp_path, scenario.create_rng(), scenario.inputs, *scenario.settings)
    assert outputs == scenario.expected_outputs


@pytest.mark.parametrize("seed", range(8))
def test_any_schedule_gives_the_same_bytes_when_domains_share_shards_and_scopes_are_tiny(seed, tmp_path):
    rng = random.Random(seed)
    events = {
        "applications": event_generators.generate_applications(rng, rng.choice([5, 60, 400])),
        "reviews": event_generators.generate_reviews(rng, rng.choice([0, 8, 150])),
        "ad-events": event_generators.generate_ad_events(rng, rng.choice([5, 100, 700])),
        "erasures": event_generators.generate_erasures(rng, rng.choice([0, 2, 6])),
    }
    expected = score_batches(tmp_path / "once", events.items(), "ads.window_days=9")
    assert any(expected.values())
    assert score_on_random_schedule(tmp_path / "scheduled", rng, events, "ads.window_days=9") == expected


def test_reopening_a_state_changes_no_byte(sampled_scenario, tmp_path):
    score_batches(tmp_path, sampled_scenario.inputs.items(), *sampled_scenario.settings)
    outputs = score_batches(tmp_path, [], *omit_domain_windows(sampled_scenario.settings))
    assert outputs == sampled_scenario.expected_outputs
