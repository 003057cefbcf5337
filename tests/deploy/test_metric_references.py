"""Alert rules and Grafana panels refer only to metrics and labels that a process exports."""

import re
from functools import cache

import pytest

from marketrank.streams.monitoring import metrics

from support.events import DOMAINS
from support.monitoring import ALERTS, GRAFANA_DASHBOARD, GRAFANA_TARGETS

SERIES_SUFFIXES_BY_TYPE = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
TARGET_LABELS = {"job", "instance"}
"""The labels that Prometheus adds to every series."""
GROUPING_PATTERN = r"\b(?:by|on|without|ignoring) \((.*?)\)"
RANGE_PATTERN = r"\[.*?\]"
SELECTOR_PATTERN = r"\b(?!(?:or|and|unless|offset)\b)([a-z]\w*)\b(?!\s*\()(?:{(.*?)})?"
"""A name that is neither an operator nor a function, and its optional label matchers."""
MATCHER_LABEL_PATTERN = r'(\w+)[=!~]+"'
TEMPLATE_LABEL_PATTERN = r"{{ ?(?:\$labels\.)?(\w+)"


@cache
def get_exported_labels():
    """Return each series' label names. They come from the declarations, as a labelled metric may have no sample."""
    labels_by_series = {"up": TARGET_LABELS}
    for domain in DOMAINS.values():
        labels_by_series |= {f"marketrank_{gauge.name}": TARGET_LABELS for gauge in domain.gauges}
    for collector in metrics.REGISTRY._collector_to_names:
        label_names = TARGET_LABELS | set(getattr(collector, "_labelnames", ()))
        for family in collector.collect():
            for suffix in SERIES_SUFFIXES_BY_TYPE.get(family.type, [""]):
                labels_by_series[family.name + suffix] = label_names | {"le"} if suffix == "_bucket" else label_names
    return labels_by_series


def find_unknown_names(query, template):
    """Return the metrics and labels that are not exported, in a PromQL `query` and its legend or summary `template`."""
    exported_labels = get_exported_labels()
    unknown_names = set()
    available_labels = set()
    selector_text = re.sub(f"{GROUPING_PATTERN}|{RANGE_PATTERN}", "", query)
    for metric_name, matchers in re.findall(SELECTOR_PATTERN, selector_text):
        if metric_name in exported_labels:
            available_labels |= exported_labels[metric_name]
            unknown_names |= set(re.findall(MATCHER_LABEL_PATTERN, matchers)) - exported_labels[metric_name]
        else:
            unknown_names.add(metric_name)
    grouping_labels = re.findall(r"\w+", " ".join(re.findall(GROUPING_PATTERN, query)))
    template_labels = re.findall(TEMPLATE_LABEL_PATTERN, template)
    return unknown_names | ({*grouping_labels, *template_labels} - available_labels)


def test_alerts_and_panels_refer_only_to_exported_names():
    templates_by_query = {rule["expr"]: rule["annotations"]["summary"] for rule in ALERTS.values()}
    templates_by_query |= {target["expr"]: target["legendFormat"] for target in GRAFANA_TARGETS}
    variable_query = GRAFANA_DASHBOARD["templating"]["list"][1]["query"]
    metric_name, label_name = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable_query).groups()
    templates_by_query[f"sum by ({label_name}) ({metric_name})"] = ""
    for query, template in templates_by_query.items():
        assert find_unknown_names(query, template) == set(), query


@pytest.mark.parametrize(
    ("query", "template", "unknown_name"),
    [
        ("rate(marketrank_events[5m]) > 0", "", "marketrank_events"),
        ("marketrank_shards < shards", "", "shards"),
        ('marketrank_shards{job="a", topic!="b"}', "", "topic"),
        ("sum by (job, le) (marketrank_upkeep_seconds_sum)", "", "le"),
        ("marketrank_shards", "{{shard}}", "shard"),
        ("marketrank_shards", "{{ $labels.pod }} is idle", "pod"),
    ],
)
def test_the_check_detects_a_name_that_is_not_exported(query, template, unknown_name):
    assert find_unknown_names(query, template) == {unknown_name}
