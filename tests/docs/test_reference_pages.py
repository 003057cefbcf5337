"""The reference pages list what the code declares, and their links lead somewhere."""

import json
import re

import pytest

from marketrank.streams.domains import create_settings_loader
from marketrank.streams.monitoring import metrics

from support.events import DOMAINS, EVENT_KINDS, OUTPUTS, decode_events
from support.paths import REPOSITORY_ROOT

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")])


def read_page(name):
    return (REPOSITORY_ROOT / "docs" / f"{name}.md").read_text()


def read_section(page_name, heading):
    return read_page(page_name).split(f"## {heading}")[1].split("\n## ")[0]


def list_anchors(markdown):
    headings = re.findall(r"^#+ (.*)", markdown, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_listed_with_its_default():
    listed_defaults = dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", read_page("settings"), re.MULTILINE))
    defaults = create_settings_loader().defaults
    assert listed_defaults.keys() == defaults.keys()
    for key, default in defaults.items():
        if default not in (None, "") and not isinstance(default, tuple | dict):
            assert listed_defaults[key] == f"`{json.dumps(default).strip('"')}`"


def test_every_metric_is_listed():
    listed_names = re.findall(r"^\| `(\w+)` \|", read_section("monitoring", "Metrics"), re.MULTILINE)
    names = {gauge.name for domain in DOMAINS.values() for gauge in domain.gauges}
    for family in metrics.REGISTRY.collect():
        if not family.name.startswith("process_"):
            suffix = "_total" if family.type == "counter" else ""
            names.add(family.name.removeprefix("marketrank_") + suffix)
    assert sorted(listed_names) == sorted(names)


@pytest.mark.parametrize("topic", EVENT_KINDS)
def test_every_event_field_is_listed(topic):
    section = read_section("events", f"`{topic}`")
    assert [field for field in EVENT_KINDS[topic].fields if f"`{field}`" not in section] == []


@pytest.mark.parametrize("topic", EVENT_KINDS)
def test_the_example_event_is_accepted(topic):
    example = re.search(r"```json\n(.*)", read_section("events", f"`{topic}`"))[1]
    assert len(decode_events(topic, [json.loads(example)])["ts"]) == 1


def test_every_output_field_is_listed():
    text = read_page("outputs") + read_page("segments")
    names = [name for output in OUTPUTS.values() for name in (output.name, *output.field_types)]
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings_that_exist(path):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target_path = path.parent / (target or path.name)
        assert target_path.exists()
        if anchor:
            assert anchor in list_anchors(target_path.read_text())
