"""Settings from a file, from variables and from `--set`."""

import re

import pytest

from marketrank.models import AdsSettings, LaborSettings
from marketrank.streams.config.settings import SettingsError
from marketrank.streams.domains import load_settings


@pytest.fixture
def load_sources(tmp_path):
    def load_sources(*assignments, toml="", **variables):
        path = tmp_path / "settings.toml"
        path.write_text(toml, "utf-8")
        return load_settings(path, variables, assignments)

    return load_sources


def test_the_defaults_are_the_documented_ones():
    settings = load_settings(None, {"PATH": "/bin"}, [])
    assert (settings.app_id, settings.refresh_seconds, settings.retrain_seconds) == ("marketrank", 5, 300)
    assert (settings.web.host, settings.web.token) == ("127.0.0.1", "")


def test_the_three_sources_give_the_same_settings(load_sources):
    from_file = load_sources(toml='\ufeffshards = 2\nlabor.literal = true\n[ads]\nprotected_features = ["a b", "c"]\n')
    assert (
        from_file.shards,
        from_file.get_section(LaborSettings).literal,
        from_file.get_section(AdsSettings).protected_features,
    ) == (2, True, ("a b", "c"))
    assert from_file == load_sources("shards = 2", "labor.literal=true", "ads.protected_features=a b, c")
    assert from_file == load_sources(
        MARKETRANK_SHARDS="2", MARKETRANK_LABOR__LITERAL="true", MARKETRANK_ADS_PROTECTED_FEATURES='["a b", "c"]'
    )


def test_set_beats_a_variable_which_beats_the_file(load_sources):
    toml = "[ads]\nwindow_days = 1\nmin_reach = 9"
    variable = {"MARKETRANK_ADS_WINDOW_DAYS": "2"}
    assert load_sources(toml=toml, **variable).get_section(AdsSettings).window_days == 2
    ads = load_sources("ads.window_days=4", "ads.window_days=3", toml=toml, **variable).get_section(AdsSettings)
    assert (ads.window_days, ads.min_reach) == (3, 9)


def test_text_stays_text_however_it_looks(load_sources):
    settings = load_sources("app_id=007", "web.token=a=b==")
    assert (settings.app_id, settings.web.token) == ("007", "a=b==")


def test_a_list_can_be_emptied(load_sources):
    assert load_sources("ads.restricted_categories=").get_section(AdsSettings).restricted_categories == ()


@pytest.mark.parametrize(("text", "expected"), [("os", ("os",)), ("os, visits", ("os", "visits")), ("", ())])
def test_an_optional_list_of_a_scope_is_split_at_its_commas(load_sources, text, expected):
    section = load_sources(f"ads.categories.cars.allowed_features={text}").get_section(AdsSettings)
    assert section.resolve_for_scope("cars").allowed_features == expected


def test_a_category_overrides_only_what_it_sets(load_sources):
    toml = '[ads]\nmin_reach = 9\n[ads.categories."cars.used"]\nwindow_days = 7'
    ads = load_sources("ads.window_days=60", "ads.categories.toys.min_reach=0", toml=toml).get_section(AdsSettings)
    values = [
        (ads.resolve_for_scope(name).window_days, ads.resolve_for_scope(name).min_reach)
        for name in ("cars.used", "toys", "other")
    ]
    assert values == [(7, 9), (60, 0), (60, 9)]


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("shard", "shards"),
        ("ads.window", "ads.window_days"),
        ("add.window_days", "ads.window_days"),
        ("ads.categories.cars.window", "ads.categories.cars.window_days"),
        ("serving.placements.home.explor", "serving.placements.home.explore"),
        ("bids.keywords.shoes.window", "bids.keywords.shoes.window_days"),
        ("sources.shop.topic", "sources.shop.topics"),
    ],
)
def test_an_unknown_key_is_an_error_that_suggests_the_nearest(load_sources, key, suggestion):
    message = re.escape(f"unknown setting {key}; did you mean {suggestion}?")
    with pytest.raises(SettingsError, match=message):
        load_sources(f"{key}=1")
    with pytest.raises(SettingsError, match=message):
        load_sources(toml=f"{key} = 1")


def test_an_unknown_variable_or_empty_table_is_an_error(load_sources):
    with pytest.raises(SettingsError, match=r"MARKETRANK_SHARD .*MARKETRANK_SHARDS"):
        load_sources(MARKETRANK_SHARD="1")
    with pytest.raises(SettingsError, match="unknown setting labour"):
        load_sources(toml="[labour]")


@pytest.mark.parametrize(
    "assignment",
    [
        *("shards=0", "shards=1.5", "shards=many", "shards=", "refresh_seconds=0", "refresh_seconds=nan"),
        *("retrain_seconds=inf", "app_id=a/b", "labor.literal=maybe", "ads=1", "ads.window_days=-1"),
        "ads.categories.cars.window_days=0",
    ],
)
def test_a_bad_value_is_an_error_that_names_the_key_and_the_value(load_sources, assignment):
    key, value = assignment.split("=")
    with pytest.raises(SettingsError, match=f"^bad setting {key}: expected .*, got '{value}'$"):
        load_sources(assignment)


@pytest.mark.parametrize("assignment", ["shards", "=1"])
def test_set_needs_a_key_and_a_value(load_sources, assignment):
    with pytest.raises(SettingsError, match="key=value"):
        load_sources(assignment)


def test_a_file_that_is_missing_or_not_toml_is_an_error(load_sources, tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml", {}, [])
    with pytest.raises(SettingsError, match=r"settings\.toml.*line 1"):
        load_sources(toml="shards: 2")


def test_a_source_can_be_given_with_set(load_sources):
    assignments = [
        "kind=applications",
        "topics=a,b",
        "fields.ts=when.utc",
        "values.action.won=hire",
        "skip.meta.test=1,true",
    ]
    toml = """[sources.ats]
    kind = "applications"
    topics = ["a", "b"]
    fields.ts = "when.utc"
    values.action.won = "hire"
    skip."meta.test" = ["1", "true"]"""
    assert load_sources(*(f"sources.ats.{assignment}" for assignment in assignments)) == load_sources(toml=toml)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("topic = 'a'", "unknown setting sources.s.topic; did you mean sources.s.topics"),
        ("format = 'xml'", "sources.s.format: expected .*avro"),
        ("format = 'avro'", "sources.s.format: avro needs registry.url"),
        ("topics = ['marketrank.journal']", "sources.s.topics: marketrank.journal is already used"),
        ("topics = ['a']\n[sources.t]\nkind = 'reviews'\ntopics = ['a']", "sources.t.topics: a is .* the source s"),
        ("[sources.t]\nkind = 'clicks'", "sources.t.kind: expected one of applications"),
        ("[sources.reviews]\nkind = 'reviews'", "sources.reviews.kind: a source needs another name"),
        ("fields.worker = 'id'", "sources.s.fields.worker: expected one of ts, job_id"),
        ("topics = ['a']\nfields = {ts = 'a', job_id = 'a.b'}", "sources.s.fields: no record can be read at all of"),
        ("constants.action = 'won'", "sources.s.constants.action: expected one of reject"),
        ("constants.market = true", "sources.s.constants.market: "),
        ("values.action.viewed = 'skip'", "sources.s.values.action.viewed: .* list the value in skip.action"),
        ("units.ts = 'cpm'", "sources.s.units.ts: "),
        ("categories.a = 'cars'", "sources.s.categories: applications have no category"),
        ("time_zone = 'Mars/Olympus'", "sources.s.time_zone: expected a name"),
        ("time_format = 'dd/MM/yyyy'", "sources.s.time_format: expected seconds"),
        ("time_format = '%d/%m %H:%M'", "sources.s.time_format: "),
        ("time_format = '%d/%m/%Y %I:%M'", "sources.s.time_format: "),
    ],
)
def test_a_source_that_cannot_work_is_an_error_that_names_the_key(load_sources, line, message):
    with pytest.raises(SettingsError, match=message):
        load_sources(toml=f"[sources.s]\nkind = 'applications'\n{line}")


@pytest.mark.parametrize(
    "line",
    ["registry.url = 'https://me:4711@host'", "web.token = 4711", "registry.password = 4711", "registry = 'x:4711'"],
)
def test_an_error_never_repeats_what_may_be_a_secret(load_sources, line):
    with pytest.raises(SettingsError, match=line.split()[0]) as caught:
        load_sources(toml=line)
    assert "4711" not in str(caught.value)
