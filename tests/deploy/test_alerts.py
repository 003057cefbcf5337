"""Runs every alert rule through promtool's unit tests."""

import re
from typing import NamedTuple

import pytest
import yaml

from support.monitoring import ALERTS, DEPLOY_DIRECTORY, run_promtool
from support.paths import REPOSITORY_ROOT


class AlertCase(NamedTuple):
    """Input series for one alert, as values in promtool's expanding notation by selector, with one sample a minute.

    A selector omits the prefix `marketrank_`. It belongs to worker a, or to worker b if it starts with `b:`.
    """

    firing_minute: int
    """The time by which `firing_series` must fire the alert."""
    labels: dict[str, str]
    firing_series: dict[str, str]
    near_misses: list[dict[str, str]]
    """Sets of series that come close to the alert's condition, and must not fire it."""


JOB_LABELS = {"job": "marketrank"}
WORKER_A_LABELS = JOB_LABELS | {"instance": "a"}
CONSTANT_ZERO = "0x500"
INCREASING = "0+60x500"

CASES = {
    "NoWorkers": AlertCase(
        firing_minute=3,
        labels={},
        firing_series={"up": CONSTANT_ZERO, "b:up": CONSTANT_ZERO},
        near_misses=[{"up": CONSTANT_ZERO, "b:up": "1x500"}],
    ),
    "WorkerDown": AlertCase(
        firing_minute=6,
        labels=WORKER_A_LABELS,
        firing_series={"up": CONSTANT_ZERO, "b:up": "1x500"},
        near_misses=[{"up": "0 0 0 1 0 0 0"}],
    ),
    "WorkerRestarting": AlertCase(
        firing_minute=10,
        labels=WORKER_A_LABELS,
        firing_series={"process_start_time_seconds": "1 1 2 2 3 3 4x9"},
        near_misses=[{"process_start_time_seconds": "1 1 2 2 3x9"}],
    ),
    "WorkerUnhealthy": AlertCase(
        firing_minute=4,
        labels=WORKER_A_LABELS,
        firing_series={"healthy": CONSTANT_ZERO},
        near_misses=[{"healthy": "1 1 1 0 0"}],
    ),
    "ShardsUnscored": AlertCase(
        firing_minute=16,
        labels=JOB_LABELS,
        firing_series={
            "shards": "2x500",
            "deployment_shards": "4x500",
            "b:shards": "1x500",
            "b:deployment_shards": "4x500",
        },
        near_misses=[
            {"shards": "2x500", "deployment_shards": "4x500", "b:shards": "0x9 2x500", "b:deployment_shards": "4x500"}
        ],
    ),
    "InputStuck": AlertCase(
        firing_minute=11,
        labels=JOB_LABELS,
        firing_series={"input_lag_records": "7x500"},
        near_misses=[
            {"input_lag_records": "7x500", "events_total": CONSTANT_ZERO, "b:events_total": INCREASING},
            {"input_lag_records": CONSTANT_ZERO, "events_total": CONSTANT_ZERO},
        ],
    ),
    "InputLagging": AlertCase(
        firing_minute=11,
        labels=JOB_LABELS,
        firing_series={"input_lag_seconds": "301x500", "b:input_lag_seconds": CONSTANT_ZERO},
        near_misses=[{"input_lag_seconds": "299x500", "b:input_lag_seconds": "299x500"}],
    ),
    "ScoringLagging": AlertCase(
        firing_minute=16,
        labels=WORKER_A_LABELS,
        firing_series={"journal_lag_records": "1001x500"},
        near_misses=[{"journal_lag_records": "5000x9 900x500"}],
    ),
    "TopicStopped": AlertCase(
        firing_minute=10,
        labels=JOB_LABELS,
        firing_series={"stopped_topics": "1 1 1 1 0 1 1 1 1 0 1"},
        near_misses=[{"stopped_topics": "0 0 0 1 1 0x500"}],
    ),
    "EventsRefused": AlertCase(
        firing_minute=12,
        labels=JOB_LABELS | {"topic": "reviews"},
        firing_series={
            'events_total{topic="reviews",outcome="refused"}': "0+6x500",
            'events_total{topic="reviews",outcome="accepted"}': "0+94x500",
            'events_total{topic="reviews",outcome="skipped"}': "0+9000x500",
            'events_total{topic="ad-events",outcome="accepted"}': "0+9000x500",
        },
        near_misses=[
            {
                'events_total{topic="reviews",outcome="refused"}': "0+4x500",
                'b:events_total{topic="reviews",outcome="accepted"}': "0+96x500",
            }
        ],
    ),
    "EventsOutsideWindow": AlertCase(
        firing_minute=60,
        labels=JOB_LABELS | {"topic": "bids"},
        firing_series={
            'outside_window_events_total{topic="bids"}': "0x30 12x500",
            'b:events_total{topic="bids",outcome="accepted"}': "0+18x500",
            'b:events_total{topic="bids",outcome="refused"}': "0+9000x500",
            'events_total{topic="ad-events",outcome="accepted"}': "0+9000x500",
        },
        near_misses=[
            {
                'outside_window_events_total{topic="bids"}': "0x30 12x500",
                'events_total{topic="bids",outcome="accepted"}': "0+21x500",
            },
            {
                'outside_window_events_total{topic="bids"}': "0x30 9x500",
                'events_total{topic="bids",outcome="accepted"}': "0x30 9x500",
            },
        ],
    ),
    "SettingsDiffer": AlertCase(
        firing_minute=16,
        labels=JOB_LABELS,
        firing_series={"differing_settings": "1x500", "b:differing_settings": CONSTANT_ZERO},
        near_misses=[{"differing_settings": "1x9 0x500", "b:differing_settings": CONSTANT_ZERO}],
    ),
    "FailuresRepeating": AlertCase(
        firing_minute=32,
        labels=WORKER_A_LABELS | {"part": "shard"},
        firing_series={'failures_total{part="shard"}': INCREASING},
        near_misses=[{'failures_total{part="shard"}': "0+60x5 300x500"}],
    ),
    "ScopeFailed": AlertCase(
        firing_minute=11,
        labels=WORKER_A_LABELS,
        firing_series={"failed_scopes": "1x500"},
        near_misses=[{"failed_scopes": "1x5 0x500"}],
    ),
    "PassOverdue": AlertCase(
        firing_minute=17,
        labels=WORKER_A_LABELS | {"domain": "ads", "task": "pass"},
        firing_series={'model_age_seconds{domain="ads",task="pass"}': INCREASING},
        near_misses=[{'model_age_seconds{task="pass"}': "599x500", 'model_age_seconds{task="retraining"}': INCREASING}],
    ),
    "RetrainingOverdue": AlertCase(
        firing_minute=67,
        labels=WORKER_A_LABELS | {"domain": "ads", "task": "retraining"},
        firing_series={'model_age_seconds{domain="ads",task="retraining"}': INCREASING},
        near_misses=[{'model_age_seconds{task="retraining"}': "3599x500"}],
    ),
    "NoRoomToErase": AlertCase(
        firing_minute=16,
        labels=WORKER_A_LABELS,
        firing_series={"state_free_bytes": "9e9x500", "state_bytes": "10e9x500"},
        near_misses=[{"state_free_bytes": "9e9x500", "state_bytes": "8e9x500", "b:state_bytes": "10e9x500"}],
    ),
    "DiskAlmostFull": AlertCase(
        firing_minute=6,
        labels=WORKER_A_LABELS,
        firing_series={"state_free_bytes": "5e8x500"},
        near_misses=[{"state_free_bytes": "6e8x500"}],
    ),
    "ErasureOverdue": AlertCase(
        firing_minute=182,
        labels=WORKER_A_LABELS,
        firing_series={
            "scrub_owed": "1x500",
            'upkeep_seconds_count{task="scrub"}': INCREASING,
            'failures_total{part="scrub"}': INCREASING,
        },
        near_misses=[
            {
                "scrub_owed": "1x500",
                'upkeep_seconds_count{task="scrub"}': INCREASING,
                'failures_total{part="scrub"}': CONSTANT_ZERO,
            },
            {"scrub_owed": "1x60 0 1x500"},
        ],
    ),
    "ErasureUnmatched": AlertCase(
        firing_minute=400,
        labels=JOB_LABELS,
        firing_series={"unmatched_erasure_scopes": "1x400", "b:unmatched_erasure_scopes": "0x380 1x20"},
        near_misses=[
            # A scope that was reported over 6 hours ago has moved to another worker.
            {"unmatched_erasure_scopes": "1x299 0x100", "b:unmatched_erasure_scopes": "0x299 1x100"},
        ],
    ),
    "HitsUnconverged": AlertCase(
        firing_minute=31,
        labels=WORKER_A_LABELS,
        firing_series={"hits_unconverged_categories": "1x500"},
        near_misses=[{"hits_unconverged_categories": "1x9 0 1x99"}],
    ),
    "RankingAtChance": AlertCase(
        firing_minute=361,
        labels=WORKER_A_LABELS,
        firing_series={"ranking_accuracy_ratio": "0.49x500"},
        near_misses=[{"ranking_accuracy_ratio": "0.55x500", "b:ranking_accuracy_ratio": " ".join(["NaN"] * 500)}],
    ),
}


def build_rule_test(alert_name, minute, values_by_selector, expected_alerts):
    """Return an entry of `tests` in a promtool test file."""
    input_series = []
    for selector, values in values_by_selector.items():
        instance, metric_name, labels = re.fullmatch(r"(?:(b):)?(\w+)(?:{(.*)})?", selector).groups("")
        if metric_name != "up" and not metric_name.startswith("process_"):
            metric_name = f"marketrank_{metric_name}"
        series = f'{metric_name}{{job="marketrank",instance="{instance or "a"}",{labels}}}'
        input_series.append({"series": series, "values": values})
    expectation = {"alertname": alert_name, "eval_time": f"{minute}m", "exp_alerts": expected_alerts}
    return {"interval": "1m", "input_series": input_series, "alert_rule_test": [expectation]}


@pytest.mark.parametrize("alert_name", ALERTS)
def test_an_alert_fires_on_its_fault_and_not_on_a_near_miss(alert_name, tmp_path):
    rule = ALERTS[alert_name]
    case = CASES[alert_name.removeprefix("Marketrank")]
    assert case.near_misses
    annotations = {
        key: re.sub(r"{{ \$labels\.(\w+) }}", lambda match: case.labels[match[1]], template)
        for key, template in rule["annotations"].items()
    }
    firing_alert = {"exp_labels": case.labels | rule["labels"], "exp_annotations": annotations}
    tests = [build_rule_test(alert_name, case.firing_minute, case.firing_series, [firing_alert])]
    tests += [build_rule_test(alert_name, case.firing_minute, series, []) for series in case.near_misses]
    test_path = tmp_path / "test.yml"
    test_path.write_text(yaml.dump({"rule_files": [str(DEPLOY_DIRECTORY / "alerts.yml")], "tests": tests}))

    exit_status, output = run_promtool("test", "rules", test_path)

    assert exit_status == 0, output


def test_promtool_accepts_the_configuration_and_the_rules():
    exit_status, output = run_promtool("check", "config", DEPLOY_DIRECTORY / "prometheus.yml")
    assert exit_status == 0, output
    assert f"{len(CASES)} rules found" in output


def test_the_runbook_has_exactly_one_entry_for_each_alert():
    runbook_text = (REPOSITORY_ROOT / "docs" / "monitoring.md").read_text()
    assert re.findall(r"^### (.*)", runbook_text, re.MULTILINE) == list(ALERTS)


def test_each_alert_links_to_its_runbook_entry():
    for alert_name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{alert_name.lower()}"
